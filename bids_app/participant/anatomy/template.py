"""The brain that everyone is aligned to, with its tissue probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import NormalDist

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.images import FWHM_PER_SIGMA, Volume
from bids_app.inputs.images import UNREADABLE
from bids_app.participant.anatomy.morphology import fill_holes
from bids_app.runtime.resources import TEMPLATE

MENINGES_MM = 2.0


@dataclass(frozen=True)
class Template:
    t1w: Volume
    """Zero outside the brain."""
    gm: Volume
    wm: Volume

    @classmethod
    def load(cls, paths: Mapping[str, Path]) -> "Template":
        t1w, gm, wm = (read_template_image(paths[name]) for name in TEMPLATE)
        for name, tissue in zip(TEMPLATE[1:], (gm, wm), strict=True):
            if not tissue.same_grid(t1w):
                raise DataError(
                    f"{paths[name]} is not on the grid of {paths[TEMPLATE[0]]} (shapes "
                    f"{tissue.data.shape} and {t1w.data.shape}; the affines must agree too). "
                    "Resample it to that grid."
                )
        # Probabilities are stored as fractions, percentages or bytes.
        return cls(t1w, gm.like(gm.data / gm.data.max()), wm.like(wm.data / wm.data.max()))

    @cached_property
    def mask(self) -> Volume:
        return fill_holes(self.t1w.like(self.t1w.data > 0))

    @property
    def icv_ml(self) -> float:
        """The brain with a layer of fluid and dura around it."""
        # A blurred edge falls to Φ(−1) at one SD, which needs no whole number of voxels.
        blurred = self.mask.trim(3 * MENINGES_MM).smooth(MENINGES_MM * FWHM_PER_SIGMA)
        return blurred.like(blurred.data > NormalDist().cdf(-1)).total_ml

    @property
    def has_skull(self) -> bool:
        """Whether much of the T1w image is neither grey nor white matter."""
        return self.mask.total_ml > 1.6 * (self.gm.total_ml + self.wm.total_ml)


def read_template_image(path: Path) -> Volume:
    remedy = "Replace the file, or delete it and fetch it again."
    try:
        image = Volume.load(path)
    except UNREADABLE as error:
        raise DataError(f"The template {path} cannot be read ({error}). {remedy}") from error
    if image.data.ndim != 3 or not 0 < image.data.max() < np.inf:
        raise DataError(f"The template {path} is blank, holds NaN or is not 3D. {remedy}")
    return image

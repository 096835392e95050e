"""A person's brain by tissue, which alignment and tracking both lean on."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bids_app.formats.images import Volume

MARGIN_MM = 6.0


@dataclass(frozen=True)
class Tissues:
    """Fractions on one grid. All are zero outside the brain."""

    gm: Volume
    wm: Volume
    csf: Volume

    @classmethod
    def load(cls, paths: Mapping[str, Path]) -> "Tissues":
        """From the roles ``gm``, ``wm`` and ``csf``, cropped to the brain."""
        gm, wm, csf = (Volume.load(paths[name]) for name in ("gm", "wm", "csf"))
        box = gm.like(gm.data + wm.data + csf.data).box(MARGIN_MM)
        return cls(gm.crop(box), wm.crop(box), csf.crop(box))

"""fMRIPrep's brain and tissues in place of our own, in the form that `StepCache` runs."""

from pathlib import Path
from typing import Any

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.inputs.derivatives.maps import read_map
from bids_app.participant.anatomy import extraction, quality
from bids_app.participant.anatomy.pose import find_pose
from bids_app.participant.anatomy.reading import read_t1w
from bids_app.participant.anatomy.steps import MARGIN_MM, TISSUES
from bids_app.participant.anatomy.template import Template
from bids_app.runtime.cache import Paths

REMEDY = "Run fMRIPrep or sMRIPrep again for this person."
PURE = 0.9


def adopt_brain(inputs: Paths, outputs: Paths) -> dict[str, Any]:
    template, image = Template.load(inputs), read_t1w(inputs["given/t1w"])
    mask = image.like(_fractions(inputs["given/mask"], image) > 0.5)
    if not image.data[mask.data].any():
        raise DataError(f"{inputs['given/mask']} holds no brain. {REMEDY}")
    mask.save(outputs["mask"], np.uint8)
    brain = image.like(image.data * mask.data).crop(mask.box(MARGIN_MM))
    brain.save(outputs["brain"])
    pose = find_pose(brain, template.t1w)
    return {
        "pose": pose.tolist(),
        "stripped": extraction.is_stripped(image, template, pose),
        "blank_fraction": float(np.mean(image.data[mask.data] == 0)),
    }


def adopt_tissue(inputs: Paths, outputs: Paths) -> dict[str, float]:
    mask = Volume.load(inputs["mask"])
    brain = Volume.load(inputs["brain"]).uncrop(mask)
    brain.save(outputs["preproc"], np.uint16)
    tissues = {n: mask.like(_fractions(inputs[f"given/{n}"], mask) * mask.data) for n in TISSUES}
    pure = [brain.data[tissue.data > PURE * tissue.data.max()] for tissue in tissues.values()]
    if not all(map(len, pure)) or not pure[0].mean() < pure[1].mean() < pure[2].mean():
        raise DataError(
            f"{inputs['given/gm']} and the maps beside it are empty or mislabelled: white matter "
            f"is not brighter than grey matter, and grey than fluid. {REMEDY}"
        )
    for name, tissue in tissues.items():
        tissue.save(outputs[name], np.uint8)
    _, grey, white = pure
    return {f"{name}_ml": tissue.total_ml for name, tissue in tissues.items()} | {
        "cjv": float((grey.std() + white.std()) / (white.mean() - grey.mean())),
        "cut_area_cm2": quality.cut_area_cm2(mask.like(tissues["gm"].data + tissues["wm"].data)),
    }


def _fractions(path: Path, grid: Volume) -> np.ndarray:
    image = read_map(path)
    if not image.same_grid(grid):
        raise DataError(f"{path} is not on the grid of the T1w image beside it. {REMEDY}")
    return np.clip(np.nan_to_num(image.data), 0, 1)

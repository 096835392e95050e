"""The workflow's steps, from files to files, in the form that `StepCache` runs."""

from typing import Any

import numpy as np

from bids_app.formats.images import Volume
from bids_app.participant.anatomy import extraction, quality
from bids_app.participant.anatomy.averaging import average_runs
from bids_app.participant.anatomy.bias import correct_bias
from bids_app.participant.anatomy.normalisation import carry, jacobian, normalise
from bids_app.participant.anatomy.pose import find_pose
from bids_app.participant.anatomy.registration import Warp
from bids_app.participant.anatomy.segmentation import segment
from bids_app.participant.anatomy.template import Template
from bids_app.runtime.cache import Paths

TISSUES = ("csf", "gm", "wm")
MARGIN_MM = 6.0


def extract_brain(inputs: Paths, outputs: Paths, *, sloppy: bool, seed: int) -> dict[str, Any]:
    template = Template.load(inputs)
    runs = [path for role, path in inputs.items() if role.startswith("run")]
    image = average_runs(runs, seed=seed)
    pose = find_pose(image, template.t1w)
    stripped = extraction.is_stripped(image, template, pose)
    if stripped:
        mask = extraction.mask_of_stripped(image, template, pose)
    else:
        mask = extraction.mask_of_head(image, template, pose, sloppy=sloppy, seed=seed)
    mask.save(outputs["mask"], np.uint8)
    box = mask.box(MARGIN_MM)
    image, mask = image.crop(box), mask.crop(box)
    brain = correct_bias(image, mask)
    brain.like(brain.data * mask.data).save(outputs["brain"])
    return {
        "pose": pose.tolist(),
        "stripped": stripped,
        "blank_fraction": float(np.mean(image.data[mask.data] == 0)),
    }


def register(
    inputs: Paths, outputs: Paths, *, pose: list[list[float]], sloppy: bool, seed: int
) -> dict[str, Any]:
    template = Template.load(inputs)
    matrix = normalise(
        template.t1w,
        Volume.load(inputs["brain"]),
        np.array(pose),
        outputs["forward"],
        outputs["inverse"],
        sloppy=sloppy,
        seed=seed,
    )
    icv_ml = template.icv_ml * float(np.linalg.det(matrix))
    return {"matrix": matrix.tolist(), "icv_ml": icv_ml}


def classify_tissue(inputs: Paths, outputs: Paths) -> dict[str, float]:
    template, warp = Template.load(inputs), Warp(inputs["inverse"])
    brain, mask = Volume.load(inputs["brain"]), Volume.load(inputs["mask"])
    found = segment(brain, warp.pull(template.gm, brain), warp.pull(template.wm, brain))
    found.corrected.uncrop(mask).save(outputs["preproc"], np.uint16)
    tissues = dict(zip(TISSUES, (found.csf, found.gm, found.wm), strict=True))
    for name, tissue in tissues.items():
        tissue.uncrop(mask).save(outputs[name], np.uint8)
    return {f"{name}_ml": tissue.total_ml for name, tissue in tissues.items()} | {
        "cjv": float((found.sds[1] + found.sds[2]) / abs(found.means[2] - found.means[1])),
        "cut_area_cm2": quality.cut_area_cm2(
            brain.like(found.gm.data + found.wm.data).uncrop(mask)
        ),
    }


def modulate(inputs: Paths, outputs: Paths, *, spaces: list[str], tissues: list[str]) -> float:
    """Carry the brain and its tissue to each space. Returns the worst relative change of volume."""
    native = {name: Volume.load(inputs[name]).trim(MARGIN_MM) for name in ("preproc", *tissues)}
    errors = []
    for space in spaces:
        grid = Volume.load(inputs[f"{space}/grid"])
        warp = Warp(*(inputs[role] for role in (f"{space}/bridge", "forward") if role in inputs))
        carry(native["preproc"], warp, grid).save(outputs[f"{space}/preproc"], np.uint16)
        stretch = jacobian(warp, grid).data
        for name in tissues:
            modulated = grid.like(carry(native[name], warp, grid).data * stretch)
            modulated.save(outputs[f"{space}/{name}"])
            errors.append(abs(modulated.total_ml / native[name].total_ml - 1))
    return max(errors)


def smooth(inputs: Paths, outputs: Paths, *, fwhm_mm: float) -> None:
    for role, path in inputs.items():
        Volume.load(path).smooth(fwhm_mm).save(outputs[role])


def check_alignment(
    inputs: Paths, outputs: Paths, *, matrix: list[list[float]]
) -> dict[str, float]:
    brain = Volume.load(inputs["preproc"]).trim(MARGIN_MM)
    gm = Volume.load(inputs["gm"])
    tissue = gm.like(gm.data + Volume.load(inputs["wm"]).data).trim()
    warp = Warp(inputs["forward"])
    return quality.alignment(Template.load(inputs), brain, tissue, warp, np.array(matrix))

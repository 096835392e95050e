"""From the corrected series to values on the skeleton, in the form that `StepCache` runs."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_app.formats.images import Volume
from bids_app.formats.series import Series
from bids_app.methods.skeleton import Projection
from bids_app.participant.anatomy.registration import Warp
from bids_app.participant.diffusion.normalisation import normalise_fa, prepare_fa
from bids_app.participant.diffusion.signal.tensor import fit_tensor
from bids_app.runtime.cache import Paths

PARAMETERS = ("fa", "md", "ad", "rd")


def fit_tensors(inputs: Paths, outputs: Paths, *, b0_threshold: float) -> None:
    tensors = fit_tensor(Series.load(inputs["dwi"], b0_threshold), Volume.load(inputs["mask"]))
    for name in PARAMETERS:
        getattr(tensors, name).save(outputs[name])
    tensors.direction.save(outputs["direction"])


def register(inputs: Paths, outputs: Paths, *, sloppy: bool, seed: int) -> dict[str, float]:
    template, fa = Volume.load(inputs["template"]), Volume.load(inputs["fa"])
    return normalise_fa(
        template, fa, outputs["forward"], outputs["inverse"], sloppy=sloppy, seed=seed
    )


def project(inputs: Paths, outputs: Paths) -> dict[str, float]:
    """Warp each map, then read all of them where FA peaks across the skeleton. Zero is missing."""
    template = Volume.load(inputs["template"])
    skeleton, tubular = (Volume.load(inputs[role]).data > 0 for role in ("skeleton", "tubular"))
    box, brain = template.box(), template.data > 0
    points = Warp(inputs["forward"]).points(template.crop(box))[:, brain[box]].T
    native = {name: Volume.load(inputs[name]) for name in PARAMETERS}
    native["fa"] = prepare_fa(native["fa"])
    voxels = apply_affine(np.linalg.inv(native["fa"].affine), points).T
    covered = Volume.load(inputs["covered"]).data
    seen = ndimage.map_coordinates(covered, voxels, order=0, mode="grid-constant") > 0

    def warp(values: np.ndarray) -> np.ndarray:
        # The edge of the field of view is no edge of the brain, so values must not fade there.
        nearest = ndimage.distance_transform_edt(covered == 0, None, False, True)
        filled = values[tuple(nearest)]
        warped = np.zeros(brain.shape, np.float32)
        warped[brain] = seen * ndimage.map_coordinates(filled, voxels, order=1, mode="nearest")
        return warped

    fa = warp(native["fa"].data)
    projection = Projection(template.data, skeleton, tubular, voxel_mm=float(template.voxel_mm[0]))
    sources = projection.sources(fa)
    present = fa[skeleton] > 0
    for name, image in native.items():
        warped = fa if name == "fa" else warp(image.data)
        template.like(warped).save(outputs[f"{name}/warped"], np.uint16)
        projected = np.zeros_like(warped)
        projected[skeleton] = present * warped.ravel()[sources]
        template.like(projected).save(outputs[f"{name}/skeleton"])
    rows = np.searchsorted(np.flatnonzero(brain), sources)
    np.save(outputs["points"], np.where(present[:, None], points[rows], np.nan))
    return {
        "skeleton_coverage": float(present.mean()),
        "skeleton_fa": float(fa.ravel()[sources][present].sum() / max(present.sum(), 1)),
    }

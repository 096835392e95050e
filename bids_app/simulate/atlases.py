"""The FA template and the atlas of the synthetic heads."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.formats.images import Volume
from bids_app.formats.series import Gradients
from bids_app.simulate import heads
from bids_app.simulate.diffusion import even_gradients, simulate_run

SIDES, ROWS, LEVELS = ("L", "R"), ("back", "middle", "front"), ("low", "high")


def write_diffusion_resources(folder: Path) -> dict[str, Path]:
    """With `heads.write_template`'s, all that ``--resource`` needs for `fa` and the DK matrix."""
    paths = heads.write_template(folder)
    paths["atlas-template"] = paths["t1w-template"]
    paths |= {name: folder / f"{name}.nii.gz" for name in ("fa-template", "dk-atlas")}
    paths["dk-labels"] = folder / "dk-labels.csv"
    true_fa(None).save(paths["fa-template"])

    gm = Volume.load(paths["gm-template"])
    x, y, z = map(heads.to_voxels, heads.sample_points(heads.TEMPLATE_SHAPE, gm.affine))
    sector = (x > 0) * 6 + np.digitize(y, (-26, 26)) * 2 + (z > 10) + 1
    is_deep = (abs(x) < 36) & (abs(y) < 24) & (abs(z + 10) < 14)
    gm.like((gm.data > 0.3) * np.where(is_deep, 13 + (x > 0), sector)).save(paths["dk-atlas"])
    regions = [(row + level, side, "cortex") for side, row, level in product(SIDES, ROWS, LEVELS)]
    regions += [("nucleus", side, "subcortex") for side in SIDES]
    table = pd.DataFrame(regions, range(1, 15), ["label", "hemisphere", "structure"])
    table.to_csv(paths["dk-labels"], index_label="id")
    return paths


def true_fa(seed: int | None, fibre_scale: float = 1.0) -> Volume:
    """The FA that a head's signal has without noise, on the template's grid."""
    run = simulate_run(
        seed=seed,
        gradients=even_gradients(12),
        fibre_scale=fibre_scale,
        noise_sd=0,
        shape=heads.TEMPLATE_SHAPE,
        affine=heads.centred_grid(heads.TEMPLATE_SHAPE),
    )
    brain = run.data[..., 0] > 500
    tensors = _tensors(np.log(run.data[brain][:, :1] / run.data[brain][:, 1:]), run.gradients[1:])
    spread = tensors - np.eye(3) * np.trace(tensors, axis1=1, axis2=2)[:, None, None] / 3
    fa = np.zeros(brain.shape, np.float32)
    fa[brain] = np.sqrt(1.5 * (spread**2).sum(axis=(1, 2)) / (tensors**2).sum(axis=(1, 2)))
    # Real grey matter is never quite isotropic, and zero would mean outside the brain.
    return Volume(np.maximum(fa, 0.06) * brain, run.affine)


def _tensors(attenuation: np.ndarray, gradients: Gradients) -> np.ndarray:
    outer = np.einsum("n,ni,nj->nij", gradients.bvals, gradients.directions, gradients.directions)
    return (attenuation @ np.linalg.pinv(outer.reshape(-1, 9)).T).reshape(-1, 3, 3)

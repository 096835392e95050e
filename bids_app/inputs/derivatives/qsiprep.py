"""QSIPrep's gradient tables, confounds and account of what it did."""

import re

import numpy as np
import pandas as pd

from bids_app.errors import DataError
from bids_app.formats.series import Encoding, Gradients, bvec_axes
from bids_app.inputs.acquisition import Acquisition
from bids_app.inputs.derivatives.preps import Prepared
from bids_app.inputs.diffusion import RunFile
from bids_app.inputs.gradients import read_bvals, read_bvecs
from bids_app.inputs.images import opened

REMEDY = "Run QSIPrep again for this visit."
MOTION = [*(f"{kind}_{x}" for kind in ("trans", "rot") for x in "xyz"), "framewise_displacement"]


def read_acquisition(prepared: Prepared, b0_threshold: float) -> Acquisition:
    """From headers and tables alone. Its `distortion` is in QSIPrep's words, if they are there."""
    path = prepared.files["dwi"]
    with opened(path, REMEDY) as img:
        if img.ndim != 4:
            raise DataError(f"{path} has shape {img.shape}, not that of a series. {REMEDY}")
    gradients = Gradients.of(*_read_table(prepared, img.affine, img.shape[3]), b0_threshold)
    if gradients.weighted.all():
        raise DataError(
            f"{path} has no unweighted volume: its lowest b-value is {gradients.bvals.min():g}. "
            "If that is meant as one, raise --b0-threshold."
        )
    read_confounds(prepared)
    size = int(np.prod(img.shape[:3])), abs(float(np.linalg.det(img.affine)))
    run = RunFile(path, gradients, Encoding(), 2, *size, None, "")
    return Acquisition([run], _distortion(prepared), [], None, [])


def read_confounds(prepared: Prepared) -> pd.DataFrame:
    """Under our names. QSIPrep does not list the slices that it replaced."""
    path = prepared.files["confounds"]
    try:
        table = pd.read_csv(path, sep="\t")
        motion = table.reindex(columns=MOTION).astype(float)
    except ValueError as error:
        raise DataError(f"{path} cannot be read ({error}). {REMEDY}") from error
    if motion["framewise_displacement"].isna().all():
        raise DataError(f"{path} has no framewise_displacement. {REMEDY}")
    return motion.assign(run=table.get("original_file", prepared.files["dwi"].name))


def _read_table(
    prepared: Prepared, affine: np.ndarray, n_volumes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The b-values, and directions in RAS."""
    path = prepared.files["table"]
    if path.suffix == ".bvec":
        bvals = read_bvals(prepared.files["bval"], n_volumes)
        # These follow the voxel axes, without the negation of the first that BIDS asks for.
        axes = bvec_axes(affine) * [-np.sign(np.linalg.det(affine)), 1, 1]
        return bvals, read_bvecs(path, bvals, np.inf) @ axes.T
    try:
        table = np.loadtxt(path, ndmin=2)
    except ValueError as error:
        raise DataError(f"{path} is not a table of numbers ({error}). {REMEDY}") from error
    if table.shape != (n_volumes, 4) or not (table[:, 3] >= 0).all():
        raise DataError(
            f"{path} has {len(table)} rows of {table.shape[1]}, but the image needs {n_volumes} "
            f"rows of a direction and a b-value. {REMEDY}"
        )
    return table[:, 3], np.nan_to_num(table[:, :3])


def _distortion(prepared: Prepared) -> str:
    page = prepared.files.get("summary")
    text = page.read_text(encoding="utf-8", errors="replace") if page else ""
    stated = re.search(r"Susceptibility distortion correction: *([^<\n]+)", text)
    return stated[1].strip() if stated else "not stated"

"""The table of each volume's movement."""

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import stats
from scipy.spatial.transform import Rotation

from bids_app.formats.series import Run
from bids_app.participant.diffusion.alignment.merging import Merged

POWER_RADIUS_MM = 50.0
CHANCE = 0.01


def tabulate(merged: Merged, runs: list[Run], centre: np.ndarray) -> pd.DataFrame:
    """The movement of the brain's centre and the turn about it, along the scanner's RAS."""
    shifts = np.array([apply_affine(pose, centre) - centre for pose in merged.poses])
    angles = Rotation.from_matrix(merged.poses[:, :3, :3]).as_euler("xyz")
    starts = np.cumsum([0] + [len(run.gradients) for run in runs])
    eddy = np.zeros(len(shifts))
    for run, own in zip(runs, map(slice, starts[:-1], starts[1:]), strict=True):
        if run.encoding.axis is not None:
            axis = run.affine[:3, run.encoding.axis] / run.volume(0).voxel_mm[run.encoding.axis]
            eddy[own] = _following_gradient(shifts[own] @ axis, run)
            shifts[own] -= np.outer(eddy[own], axis)

    steps = np.diff(np.hstack([shifts, POWER_RADIUS_MM * angles]), axis=0, prepend=0)
    displacement = abs(steps).sum(axis=1)
    displacement[starts[:-1]] = np.nan
    names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    return pd.DataFrame(np.hstack([shifts, angles]), columns=names).assign(
        framewise_displacement=displacement, outlier_slices=merged.outlier_slices, eddy_shift=eddy
    )


def _following_gradient(shifts: np.ndarray, run: Run) -> np.ndarray:
    """The part of `shifts` that is proportional to the gradient, if chance cannot explain it.

    A uniform eddy-current field moves the image as the head would, but the head does not follow
    the gradient table. Differences are fitted, because heads drift.
    """
    table = run.gradients
    amplitudes = table.directions * (np.sqrt(table.bvals) * table.weighted)[:, None]
    design, changes = (np.diff(a[table.weighted], axis=0) for a in (amplitudes, shifts))
    spare = len(changes) - 3
    if spare > 0:
        slopes = np.linalg.lstsq(design, changes)[0]
        explained, left = np.sum((design @ slopes) ** 2), np.sum((changes - design @ slopes) ** 2)
        if explained / 3 > stats.f.isf(CHANCE, 3, spare) * left / spare:
            return amplitudes @ slopes
    return np.zeros(len(shifts))

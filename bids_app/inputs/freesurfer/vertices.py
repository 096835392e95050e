"""Thickness from a subject's own mesh to fsaverage4, through the registered sphere."""

from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.spatial import KDTree

from bids_app.errors import DataError
from bids_app.formats.morphometry import HEMISPHERES
from bids_app.formats.surface import Fsaverage4
from bids_app.inputs.freesurfer.stats import REMEDY

SURFACE_FILES = tuple(
    f"surf/{s}.{kind}" for s in HEMISPHERES for kind in ("sphere.reg", "thickness")
)
# In radii of the sphere: about the distance between two of fsaverage4's vertices.
REACH = 0.08


def has_surfaces(path: Path) -> bool:
    return all((path / name).is_file() for name in SURFACE_FILES)


def read_vertices(path: Path, surface: Fsaverage4) -> np.ndarray:
    rows = [
        resample(*_hemisphere(path / "surf", side), target)
        for side, target in zip(HEMISPHERES, surface.spheres, strict=True)
    ]
    return np.where(surface.cortex, rows, np.nan).astype(np.float32)


def resample(values: np.ndarray, sphere: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each target's mean over its nearest source and every unused source to which it is nearest.

    Zeros mark the subject's own medial wall, and would thin the cortex beside it if they counted.
    """
    measured = values > 0
    values, sphere, target = values[measured], _unit(sphere[measured]), _unit(target)
    distance, forward = KDTree(sphere, balanced_tree=False).query(target)
    unused = np.ones(len(values), bool)
    unused[forward] = False
    _, reverse = KDTree(target).query(sphere[unused])
    totals = values[forward] + np.bincount(reverse, values[unused], len(target))
    counts = 1 + np.bincount(reverse, minlength=len(target))
    return np.where(distance <= REACH, totals / counts, np.nan)


def _unit(points: np.ndarray) -> np.ndarray:
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _hemisphere(folder: Path, side: str) -> tuple[np.ndarray, np.ndarray]:
    thickness, registered = folder / f"{side}.thickness", folder / f"{side}.sphere.reg"
    try:
        values = nib.freesurfer.read_morph_data(thickness).astype(float)
        sphere = nib.freesurfer.read_geometry(registered)[0]
    except (ValueError, IndexError) as error:
        raise DataError(f"{thickness} or {registered.name} is damaged. {REMEDY}") from error
    if len(values) != len(sphere):
        raise DataError(
            f"{thickness} has {len(values):,} values, but {registered.name} has {len(sphere):,} "
            f"vertices. {REMEDY}"
        )
    if 2 * np.count_nonzero(values > 0) <= len(values):
        raise DataError(f"{thickness} is zero at most vertices. {REMEDY}")
    radii = np.linalg.norm(sphere, axis=1)
    if not np.ptp(radii) < 0.1 * radii.mean():
        raise DataError(f"{registered} is not a sphere about the origin. {REMEDY}")
    return values, sphere

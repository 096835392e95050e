"""The fsaverage4 surface, in FreeSurfer's order of vertices, and values on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scipy.spatial import KDTree

from bids_app.errors import DataError
from bids_app.formats.images import FWHM_PER_SIGMA
from bids_app.formats.morphometry import HEMISPHERES
from bids_app.runtime.resources import nilearn_file

SURFACE_RESOURCES = tuple(f"{kind}-{side}" for kind in ("sphere", "aparc") for side in HEMISPHERES)
NOT_CORTEX = ("unknown", "corpuscallosum")


def fsaverage5(kind: str) -> list[Any]:
    """For each hemisphere the arrays of ``pial``, ``white``, ``infl``, ``sphere`` or ``thick``."""
    files = (nilearn_file(f"fsaverage5/{kind}_{side}.gii.gz") for side in ("left", "right"))
    return [_arrays(path) for path in files]


@dataclass(frozen=True)
class Fsaverage4:
    """Arrays have a row for each hemisphere, left first."""

    spheres: np.ndarray
    """(2, 2562, 3), of radius 100."""
    faces: np.ndarray
    in_fsaverage5: np.ndarray
    """(2, 2562): each vertex's number in fsaverage5 and in fsaverage, which is not its own."""
    regions5: np.ndarray
    """(2, 10242): the region, such as ``lh_bankssts``, of each of fsaverage5's. Empty if none."""

    @classmethod
    def load(cls, files: Mapping[str, Path]) -> "Fsaverage4":
        spheres, faces = zip(*(_arrays(files[f"sphere-{s}"]) for s in HEMISPHERES), strict=True)
        pairs = zip(fsaverage5("sphere"), spheres, strict=True)
        distances, numbers = zip(*(KDTree(fine[0]).query(own) for fine, own in pairs), strict=True)
        if np.max(distances) > 0.1:
            raise DataError(f"{files['sphere-lh']} and its fellow are not fsaverage spheres.")
        regions = []
        for side in HEMISPHERES:
            labels, _, names = nib.freesurfer.read_annot(files[f"aparc-{side}"])
            named = ["" if n.decode() in NOT_CORTEX else f"{side}_{n.decode()}" for n in names]
            regions.append(np.array([*named, ""])[labels])
        return cls(np.array(spheres), np.array(faces), np.array(numbers), np.array(regions))

    def coarse(self, values: np.ndarray) -> np.ndarray:
        """From (2, vertices, ...) of fsaverage5 or fsaverage."""
        return np.array(
            [own[numbers] for own, numbers in zip(values, self.in_fsaverage5, strict=True)]
        )

    @property
    def regions(self) -> np.ndarray:
        return self.coarse(self.regions5)

    @property
    def cortex(self) -> np.ndarray:
        return self.regions != ""

    def smooth(self, values: np.ndarray, fwhm_mm: float) -> np.ndarray:
        """A Gaussian along the surface, over the values that are not NaN."""
        smoothed = values.copy()
        for own, sphere, (middle, faces) in zip(
            smoothed, self.spheres, fsaverage5("white"), strict=True
        ):
            known = np.isfinite(own)
            # Distances on the sphere are shrunk to those of a surface with the brain's area.
            edges = middle[faces[:, 1:]] - middle[faces[:, :1]]
            area = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1).sum() / 2
            points = sphere[known] / np.linalg.norm(sphere[known], axis=1, keepdims=True)
            apart = np.arccos(np.clip(points @ points.T, -1, 1)) * np.sqrt(area / (4 * np.pi))
            weights = np.exp(-0.5 * (apart * FWHM_PER_SIGMA / max(fwhm_mm, 0.5)) ** 2)
            own[known] = weights @ own[known] / weights.sum(axis=1)
        return smoothed


def save_shape(path: Path, values: np.ndarray, side: str) -> None:
    """One hemisphere's value at each vertex, as GIFTI."""
    structure = {"AnatomicalStructurePrimary": "CortexLeft" if side == "lh" else "CortexRight"}
    array = nib.gifti.GiftiDataArray(values.astype(np.float32), "NIFTI_INTENT_SHAPE")
    nib.GiftiImage(meta=nib.gifti.GiftiMetaData(structure), darrays=[array]).to_filename(path)


def _arrays(path: Path) -> Any:
    img: Any = nib.load(path)
    return img.agg_data()

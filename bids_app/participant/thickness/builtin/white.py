"""A first white surface of each hemisphere, from a threshold that follows the local contrast."""

import numpy as np
from nibabel.affines import apply_affine
from skimage.measure import marching_cubes

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.participant.anatomy.morphology import fill_holes, largest_piece
from bids_app.participant.thickness.builtin.mesh import Mesh
from bids_app.participant.thickness.builtin.sampling import window_mean
from bids_app.participant.tissues import Tissues

PURE = 0.9
WINDOW_MM = 15.0
DENOISING_FWHM_MM = 1.2
SHARPENING_FWHM_MM = 2.5
NEARLY_ZERO = 1e-3


def tissue_levels(t1w: Volume, tissues: Tissues) -> np.ndarray:
    """The intensities of pure fluid, grey matter and white matter."""
    maps = (tissues.csf.data, tissues.gm.data, tissues.wm.data)
    return np.array([np.median(t1w.data[own >= PURE * own.max()]) for own in maps])


def whiteness(t1w: Volume, tissues: Tissues, levels: np.ndarray) -> Volume:
    """-0.5 at the intensity of the grey matter nearby, and 0.5 at that of the white."""

    def nearby(tissue: Volume, overall: float) -> np.ndarray:
        pure = (tissue.data >= PURE).astype(np.float32)
        total, weight = (window_mean(t1w.like(v), WINDOW_MM) for v in (pure * t1w.data, pure))
        return (total + 0.01 * overall) / (weight + 0.01)

    grey, white = nearby(tissues.gm, float(levels[1])), nearby(tissues.wm, float(levels[2]))
    contrast = np.maximum(white - grey, float(levels[2] - levels[1]) / 4)
    scaled = t1w.like(np.clip((t1w.data - grey) / contrast, -0.25, 1.25) - 0.5)
    # Blur dims the thin blades of white matter in gyri, which an unsharp mask brings back.
    denoised = scaled.smooth(DENOISING_FWHM_MM)
    return t1w.like(2 * denoised.data - denoised.smooth(SHARPENING_FWHM_MM).data)


def white_surface(field: Volume, hemisphere: np.ndarray, core: np.ndarray) -> Mesh:
    """The closed surface at which `field` is zero, around the largest piece with `core` filled."""
    piece = field.like(hemisphere & (core | (field.data > 0)))
    if not piece.data.any():
        raise DataError(
            "One hemisphere has no white matter. Check that the T1w image shows the whole brain, "
            "or leave it out with --bids-filter-file."
        )
    box = piece.box()
    solid = np.pad(fill_holes(largest_piece(piece.crop(box))).data, 1)
    own = field.crop(box)
    # A voxel that changed sides keeps the surface about half a voxel away.
    values = np.pad(own.data, 1)
    size = np.where((values > 0) == solid, np.maximum(abs(values), NEARLY_ZERO), 0.5)
    voxels, faces, _, _ = marching_cubes(np.where(solid, size, -size).astype(np.float32), 0.0)
    mirrored = np.linalg.det(own.affine) < 0
    return Mesh.of(apply_affine(own.affine, voxels - 1), faces if mirrored else faces[:, ::-1])

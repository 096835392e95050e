"""Images read at points and averaged in windows."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_app.formats.images import Volume
from bids_app.participant.anatomy.registration import Warp


def sample(volume: Volume, points: np.ndarray, order: int = 1) -> np.ndarray:
    """At (..., 3) millimetres. Beyond the grid, its edge goes on."""
    voxels = np.moveaxis(apply_affine(np.linalg.inv(volume.affine), points), -1, 0)
    return ndimage.map_coordinates(volume.data, voxels, order=order, mode="nearest")


def centres(grid: Volume) -> np.ndarray:
    return apply_affine(grid.affine, np.moveaxis(np.indices(grid.data.shape), 0, -1))


def window_mean(volume: Volume, width_mm: float) -> np.ndarray:
    """Two passes of a box, which unlike a Gaussian costs the same at any width."""
    size = 2 * np.rint(width_mm / volume.voxel_mm / 2).astype(int) + 1
    return ndimage.uniform_filter(ndimage.uniform_filter(volume.data, size), size)


def respaced(volume: Volume, voxel_mm: float) -> Volume:
    """On cubic voxels along its own axes, so that an image that has them is not blurred."""
    steps = voxel_mm / volume.voxel_mm
    if np.allclose(steps, 1, atol=0.01):
        return volume
    shape = np.ceil(volume.data.shape / steps).astype(int)
    grid = Volume(np.empty(shape, np.float32), volume.affine @ np.diag([*steps, 1]))
    return volume.blur_to(voxel_mm).onto(grid)


class SampledWarp:
    """A warp that is evaluated once on a coarse grid, and interpolated from there."""

    def __init__(self, warp: Warp, grid: Volume) -> None:
        self._axes = [grid.like(axis) for axis in warp.points(grid)]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return np.stack([sample(axis, points) for axis in self._axes], axis=-1)

    def carry(self, labels: Volume) -> Volume:
        """To the coarse grid."""
        landed = np.stack([axis.data for axis in self._axes], axis=-1)
        return self._axes[0].like(sample(labels, landed, order=0))

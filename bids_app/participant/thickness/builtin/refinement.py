"""A last, local registration of the template to the middle of a brain, by demons."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from bids_app.formats.images import Volume
from bids_app.participant.thickness.builtin.sampling import centres, sample, window_mean

WINDOW_MM = 10.0
# Contrast below this share of the image's own is noise, and is not scaled up.
CONTRAST_FLOOR = 0.2
# In voxels: the smoothing of each move, and of their sum.
FLUID_SD, ELASTIC_SD = 2.0, 0.7


def refine(
    fixed: Volume, moving: Volume, warp: Callable[[np.ndarray], np.ndarray], iterations: int
) -> Callable[[np.ndarray], np.ndarray]:
    """A better `warp` from the points of `fixed`, which has cubic voxels, to those of `moving`."""
    target = _standardised(fixed)
    source = _standardised(fixed.like(sample(moving, warp(centres(fixed)))))
    voxels = np.indices(target.shape, np.float32)
    shift, target_slope = np.zeros_like(voxels), np.array(np.gradient(target))
    for _ in range(iterations):
        moved = ndimage.map_coordinates(source, voxels + shift, order=1, mode="nearest")
        slope, error = (target_slope + np.gradient(moved)) / 2, target - moved
        move = slope * error / ((slope**2).sum(axis=0) + error**2 + 1e-2)
        shift += 2 * ndimage.gaussian_filter(move, FLUID_SD, truncate=2.5, axes=(1, 2, 3))
        shift = ndimage.gaussian_filter(shift, ELASTIC_SD, truncate=2.5, axes=(1, 2, 3))
    shift_mm = [fixed.like(axis) for axis in np.tensordot(fixed.affine[:3, :3], shift, 1)]
    return lambda points: warp(points + np.stack([sample(v, points) for v in shift_mm], axis=-1))


def _standardised(image: Volume) -> np.ndarray:
    """Scanners differ in each nucleus's contrast, so only the local pattern is compared."""
    detail = image.data - window_mean(image, WINDOW_MM)
    variance = window_mean(image.like(detail**2), WINDOW_MM)
    return detail / np.sqrt(variance + CONTRAST_FLOOR**2 * image.data.var())

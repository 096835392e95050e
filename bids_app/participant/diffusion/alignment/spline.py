"""Cubic B-splines at scattered points, with the slopes that SciPy's interpolation does not give."""

import numpy as np
from numba import njit
from scipy import ndimage

from bids_app.formats.images import FWHM_PER_SIGMA, Volume

# Of the cubic B-spline itself, in squared voxels.
SPLINE_VARIANCE = 1 / 3


def sharp(image: Volume) -> Volume:
    """The coefficients of the spline that passes through every voxel."""
    return image.like(ndimage.spline_filter(image.data, 3, np.float32, mode="mirror"))


def blurred(image: Volume, fwhm_mm: float) -> Volume:
    """The coefficients of a spline that blurs by `fwhm_mm`, or by 1.4 voxels if that is more."""
    variance = (fwhm_mm / FWHM_PER_SIGMA / image.voxel_mm) ** 2 - SPLINE_VARIANCE
    sigma = np.sqrt(np.maximum(variance, 0))
    return image.like(
        ndimage.gaussian_filter(image.data, sigma, output=np.float32, mode="nearest", truncate=3)
    )


def evaluate(coefficients: np.ndarray, voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values (n) and slopes (3, n) at `voxels` (3, n). Beyond the grid its edge is repeated."""
    result = np.empty((4, voxels.shape[1]), np.float32)
    _evaluate(
        np.ascontiguousarray(coefficients, np.float32),
        np.ascontiguousarray(voxels, np.float32),
        result,
    )
    return result[0], result[1:]


def basis(n_knots: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrices from coefficients along one axis to values and slopes at `positions`."""
    voxels = np.outer([1, 0, 0], positions)
    columns = [evaluate(knot[:, None, None], voxels) for knot in np.eye(n_knots)]
    return np.array([c[0] for c in columns]).T, np.array([c[1][0] for c in columns]).T


@njit(cache=True, nogil=True, fastmath=True)
def _taps(position: float, size: int) -> tuple:
    last = size - 1
    position = min(position, last) if position > 0 else 0.0
    knot = max(min(int(position), last - 1), 0)
    t = position - knot
    s = 1 - t
    after = knot + 2 if knot + 2 <= last else max(last - 1, 0)
    return (
        (min(abs(knot - 1), last), knot, min(knot + 1, last), after),
        (s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6),
        (-s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2),
    )


@njit(cache=True, nogil=True, fastmath=True)
def _evaluate(coefficients: np.ndarray, voxels: np.ndarray, result: np.ndarray) -> None:
    for point in range(voxels.shape[1]):
        xs, wx, dx = _taps(voxels[0, point], coefficients.shape[0])
        ys, wy, dy = _taps(voxels[1, point], coefficients.shape[1])
        zs, wz, dz = _taps(voxels[2, point], coefficients.shape[2])
        value = along_x = along_y = along_z = 0.0
        for i in range(4):
            plane = plane_y = plane_z = 0.0
            for j in range(4):
                line = line_z = 0.0
                for k in range(4):
                    knot = coefficients[np.uint32(xs[i]), np.uint32(ys[j]), np.uint32(zs[k])]
                    line += wz[k] * knot
                    line_z += dz[k] * knot
                plane += wy[j] * line
                plane_y += dy[j] * line
                plane_z += wy[j] * line_z
            value += wx[i] * plane
            along_x += dx[i] * plane
            along_y += wx[i] * plane_y
            along_z += wx[i] * plane_z
        result[0, point], result[1, point] = value, along_x
        result[2, point], result[3, point] = along_y, along_z

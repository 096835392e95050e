"""The cubic millimetres that hold the skeleton, and those that each streamline passes through."""

import numpy as np
from numba import njit

from bids_app.participant.connectome.tractography.streamlines import Streamlines


class SkeletonCells:
    """Cells lie between whole millimetres of the person's world. Skeleton voxels may share one."""

    def __init__(self, skeleton_points: np.ndarray) -> None:
        covered = np.isfinite(skeleton_points).all(axis=1)
        places = np.floor(skeleton_points[covered]).astype(np.int64)
        self._corner = places.min(axis=0, initial=0)
        places -= self._corner
        self._numbers = np.full(places.max(axis=0, initial=0) + 1, -1, np.int32)
        flat = np.ravel_multi_index(tuple(places.T), self._numbers.shape)
        occupied, cells = np.unique(flat, return_inverse=True)
        self._numbers.flat[occupied] = np.arange(len(occupied))
        self.of_voxels = np.full(len(covered), -1, np.int32)
        self.of_voxels[covered] = cells

    def crossed(self, lines: Streamlines, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells along the `wanted` streamlines, and how many each of those crosses."""
        starts, stops = lines.offsets[:-1][wanted], lines.offsets[1:][wanted]
        points = (lines.points - self._corner).astype(np.float64, copy=False)
        # A step enters a new cell no more often than it crosses a whole millimetre.
        most = len(starts) + int(abs(np.diff(np.floor(points), axis=0)).sum())
        cells, counts = np.empty(most, np.int32), np.zeros(len(starts), np.int32)
        _walk(points, starts, stops, self._numbers, cells, counts)
        return cells[: counts.sum()].copy(), counts


@njit(cache=True, nogil=True, forceinline=True, error_model="numpy")
def _exit_time(cell: int, start: float, stop: float) -> float:
    """How far along a step it leaves `cell` along one axis; 2 if it does not."""
    if cell == np.floor(stop):
        return 2.0
    return (cell + (stop > start) - start) / (stop - start)


@njit(cache=True, nogil=True)
def _walk(
    points: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    numbers: np.ndarray,
    cells: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Go from cell to cell through their faces, so that not even a clipped corner is missed."""
    n, (nx, ny, nz) = 0, numbers.shape
    for line in range(len(starts)):
        at = starts[line]
        i, j = int(np.floor(points[at, 0])), int(np.floor(points[at, 1]))
        k = int(np.floor(points[at, 2]))
        entered = True
        while True:
            if entered and 0 <= i < nx and 0 <= j < ny and 0 <= k < nz and numbers[i, j, k] >= 0:
                cells[n] = numbers[i, j, k]
                n += 1
                counts[line] += 1
            if at + 1 == stops[line]:
                break
            x = _exit_time(i, points[at, 0], points[at + 1, 0])
            y = _exit_time(j, points[at, 1], points[at + 1, 1])
            z = _exit_time(k, points[at, 2], points[at + 1, 2])
            entered = min(x, y, z) < 2
            if not entered:
                at += 1
            elif x <= y and x <= z:
                i += 1 if points[at + 1, 0] > points[at, 0] else -1
            elif y <= z:
                j += 1 if points[at + 1, 1] > points[at, 1] else -1
            else:
                k += 1 if points[at + 1, 2] > points[at, 2] else -1

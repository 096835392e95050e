"""Tract-based spatial statistics (Smith et al. 2006): the skeleton, and projection onto it.

Arrays have cubic voxels. Inside, a voxel is a flat index into the brain's padded box, and a
direction is the difference between two such indices.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import ndimage

# x varies fastest, which settles ties as FSL does. Offsets i and 26 - i are opposite.
OFFSETS = np.array(list(product((-1, 0, 1), repeat=3)))[:, ::-1]
CENTRE = 13
SLOPE_LIMIT_PER_MM = 0.1
RIDGE_REACH_MM = 2.0
SEARCH_SIGMA_MM = 10.0
SEARCH_REACH_MM = 3 * SEARCH_SIGMA_MM

# Some of the skeleton's voxels, a candidate for each, and its weight.
Candidates = tuple[np.ndarray, np.ndarray, np.ndarray]


def skeletonise(mean_fa: np.ndarray, threshold: float = 0.2, voxel_mm: float = 1.0) -> np.ndarray:
    """The voxels above `threshold` where FA peaks across the tract."""
    grid = _Grid(mean_fa, mean_fa > 0, voxel_mm)
    voxels = np.flatnonzero(grid.fa > max(threshold, 0))
    across, fa = grid.steps[grid.perpendiculars(voxels)], grid.fa[voxels]
    ridge = np.ones(len(voxels), bool)
    for step in range(1, grid.ridge_reach + 1):
        ridge &= (fa >= grid.fa[voxels + step * across]) & (fa > grid.fa[voxels - step * across])
    skeleton = np.zeros(mean_fa.shape, bool)
    skeleton.flat[grid.original(voxels[ridge])] = True
    return skeleton


class Projection:
    """Where each skeleton voxel looks for a person's own tract centre.

    The search runs across the sheet, or in `tubular` voxels over the axial plane. It stays in the
    brain (``mean_fa > 0``) and stops where another part of the skeleton becomes nearer.
    """

    def __init__(
        self,
        mean_fa: np.ndarray,
        skeleton: np.ndarray,
        tubular: np.ndarray | None = None,
        voxel_mm: float = 1.0,
    ) -> None:
        skeleton = skeleton > 0
        tubular = np.zeros_like(skeleton) if tubular is None else tubular > 0
        if not mean_fa.shape == skeleton.shape == tubular.shape:
            shapes = f"{mean_fa.shape}, {skeleton.shape} and {tubular.shape}"
            raise ValueError(f"The mean FA and its masks must share a grid, but are {shapes}.")
        self._shape, self._own = skeleton.shape, np.flatnonzero(skeleton)
        grid = _Grid(mean_fa, (mean_fa > 0) | skeleton, voxel_mm)
        on_skeleton = grid.cut(skeleton)
        voxels = np.flatnonzero(on_skeleton)
        free = (grid.fa > 0) & ~on_skeleton
        distance = ndimage.distance_transform_edt(free.reshape(grid.shape)).ravel()
        in_tube = tubular[skeleton]
        self._table: list[Candidates] = []
        for search, members in ((_across_sheet, ~in_tube), (_around_tube, in_tube)):
            rows = np.flatnonzero(members)
            for live, found, squared_steps in search(grid, distance, voxels[rows]):
                weight = np.exp(-squared_steps * (voxel_mm / SEARCH_SIGMA_MM) ** 2 / 2)
                kept = grid.fa[found] > 0
                self._table.append((rows[live[kept]], grid.original(found[kept]), weight[kept]))

    def sources(self, fa: np.ndarray) -> np.ndarray:
        """For each skeleton voxel in C order, the flat C index of the voxel that it reads.

        A voxel whose `fa` is NaN is never chosen for another, and itself looks no further.
        """
        if fa.shape != self._shape:
            raise ValueError(f"The FA map is {fa.shape}, but the skeleton is {self._shape}.")
        values, sources = fa.ravel(), self._own.copy()
        best = values[sources].astype(float)
        for rows, found, weight in self._table:
            weighted = values[found] * weight
            better = weighted > best[rows]
            best[rows[better]], sources[rows[better]] = weighted[better], found[better]
        return sources


class _Grid:
    """The mean FA around `extent`, flat, in enough zeros that a neighbour needs no bounds check."""

    def __init__(self, mean_fa: np.ndarray, extent: np.ndarray, voxel_mm: float) -> None:
        if mean_fa.ndim != 3 or not np.isfinite(mean_fa).all() or not extent.any():
            raise ValueError("The mean FA must be a finite 3D array with some positive values.")
        self.voxel_mm, self._whole = voxel_mm, mean_fa.shape
        self.ridge_reach = max(round(RIDGE_REACH_MM / voxel_mm), 1)
        self.search_reach = round(SEARCH_REACH_MM / voxel_mm)
        self._margin = max(self.ridge_reach, 2)
        (self._box,) = ndimage.find_objects(extent.view(np.uint8))
        self.shape = tuple(span.stop - span.start + 2 * self._margin for span in self._box)
        self.strides = np.array([self.shape[1] * self.shape[2], self.shape[2], 1])
        self.steps = OFFSETS @ self.strides
        self.fa = np.maximum(self.cut(mean_fa), 0).astype(np.float32)

    def cut(self, array: np.ndarray) -> np.ndarray:
        return np.pad(array[self._box], self._margin).ravel()

    def original(self, voxels: np.ndarray) -> np.ndarray:
        indices = zip(np.unravel_index(voxels, self.shape), self._box, strict=True)
        shifted = tuple(index + span.start - self._margin for index, span in indices)
        return np.asarray(np.ravel_multi_index(shifted, self._whole))

    def holds(self, voxels: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        moved = np.transpose(np.unravel_index(voxels, self.shape)) + offsets
        return ((moved >= 0) & (moved < self.shape)).all(axis=1)

    def perpendiculars(self, voxels: np.ndarray) -> np.ndarray:
        """Rows of `OFFSETS`: the commonest direction across the tract in each voxel's box."""
        needed = np.zeros(self.fa.size, bool)
        for step in self.steps:
            needed[voxels + step] = True
        neighbours = np.flatnonzero(needed & (self.fa > 0))
        axes = np.full(self.fa.size, CENTRE, np.uint8)
        for chunk in np.array_split(neighbours, len(neighbours) // 8192 + 1):
            found = self._local_perpendiculars(chunk)
            axes[chunk] = np.minimum(found, 26 - found)
        votes = np.zeros((len(voxels), CENTRE + 1), np.uint8)
        starts = np.arange(0, votes.size, CENTRE + 1)
        for step in self.steps:
            votes.reshape(-1)[starts + axes[voxels + step]] += 1
        # A vote goes to a direction and to its opposite, and no direction is its own opposite.
        votes[:, CENTRE] *= 2
        return votes.argmax(axis=1)

    def _local_perpendiculars(self, voxels: np.ndarray) -> np.ndarray:
        """Uphill on a tract's flank, and the direction of sharpest curvature at its centre."""
        box = self.fa[voxels[:, None] + self.steps]
        pull = box @ OFFSETS.astype(np.float32) / box.sum(axis=1, keepdims=True)
        slope = np.linalg.norm(pull, axis=1)
        uphill = np.round(pull / np.maximum(slope, 1e-9)[:, None]) @ [1, 3, 9]
        bends = 2 * box[:, [CENTRE]] - box[:, CENTRE:] - box[:, CENTRE::-1]
        bends[:, 1:] *= (OFFSETS[CENTRE + 1 :] ** 2).sum(axis=1) ** -0.7
        on_flank = slope > SLOPE_LIMIT_PER_MM * self.voxel_mm
        return CENTRE + np.where(on_flank, uphill.astype(int), bends.argmax(axis=1))


def _across_sheet(grid: _Grid, distance: np.ndarray, voxels: np.ndarray) -> Iterator[Candidates]:
    perpendiculars = OFFSETS[grid.perpendiculars(voxels)]
    for offsets in (perpendiculars, -perpendiculars):
        live = np.flatnonzero(offsets.any(axis=1))
        steps, squares = offsets @ grid.strides, (offsets**2).sum(axis=1)
        for count in range(1, grid.search_reach):
            live = live[grid.holds(voxels[live], count * offsets[live])]
            found = voxels[live] + count * steps[live]
            rising = distance[found] >= distance[found - steps[live]]
            live = live[rising]
            yield live, found[rising], count**2 * squares[live]


def _around_tube(grid: _Grid, distance: np.ndarray, voxels: np.ndarray) -> Iterator[Candidates]:
    reach = range(-grid.search_reach, grid.search_reach + 1)
    for y, x in product(reach, reach):
        radius = np.hypot(x, y)
        if not radius or not len(voxels):
            continue
        # The ray goes one step beyond the candidate, which must not lie on a watershed.
        ray = np.outer(np.arange(1, int(radius + 0.1) + 2), [x, y, 0]) / radius
        steps = np.round(ray).astype(int) @ grid.strides
        live = np.arange(len(voxels))
        last = distance[voxels + steps[0]]
        for step in steps[1:]:
            now = distance.take(voxels[live] + step, mode="clip")
            live, last = live[now >= last], now[now >= last]
            if not len(live):
                break
        else:
            live = live[grid.holds(voxels[live], np.array([x, y, 0]))]
            found = voxels[live] + grid.strides @ [x, y, 0]
            yield live, found, np.full(len(live), radius**2)

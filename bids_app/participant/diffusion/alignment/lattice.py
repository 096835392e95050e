"""The knots of a smooth field, and the regular points at which it is fitted."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from nibabel.affines import from_matvec
from scipy import sparse

from bids_app.formats.images import Volume
from bids_app.participant.anatomy.morphology import dilate
from bids_app.participant.diffusion.alignment import spline
from bids_app.participant.diffusion.alignment.frames import Points
from bids_app.participant.diffusion.alignment.head import Head

# The brain was outlined in a distorted image, and may truly lie this much further out.
REACH_MM = 9.0
FINEST_MM = 2.0
# A uniform field cannot be told from a movement. This faint pull to zero decides for the movement.
RIDGE = 2e-6


@dataclass(frozen=True)
class Level:
    fwhm_mm: float
    knot_mm: float
    tension: float
    """The cost of the field's slope, against squared differences of images that are near 1."""
    stiffness: float
    """The cost of its curvature, in mm²."""
    steps: int = 5


class Lattice:
    def __init__(self, head: Head, level: Level) -> None:
        region = dilate(head.surroundings.crop(head.surroundings.box(REACH_MM)), REACH_MM)
        extent = np.subtract(region.data.shape, 1)
        strides = np.maximum(max(level.fwhm_mm / 2, FINEST_MM) / region.voxel_mm, 1)
        spacing = np.maximum(level.knot_mm / region.voxel_mm, strides)
        samples, knots = _centred(extent, strides, 0), _centred(extent, spacing, 3)
        grid, self.knots = (_grid(region, axes) for axes in (samples, knots))
        self.points = Points.of_grid(grid, head.centre)
        self.inside = region.onto(grid, order=0).data.ravel()
        self._grid, self._shape = grid, grid.data.shape
        self._bases = [
            spline.basis(len(own), (at - own[0]) / apart)
            for own, at, apart in zip(knots, samples, spacing, strict=True)
        ]
        points_per_knot = np.prod(spacing / strides)
        self.penalty = (_roughness(self.knots, level) * points_per_knot).astype(np.float32)

    def adopt(self, field: Volume | None) -> Volume:
        """The same field on these knots."""
        if field is None:
            return self.knots
        values = Points.of_grid(self.knots, self.points.centre).read(field)[0]
        return spline.sharp(self.knots.like(values.reshape(self.knots.data.shape)))

    def smooth(self, values: np.ndarray, fwhm_mm: float) -> np.ndarray:
        return self._grid.like(values.reshape(self._shape)).smooth(fwhm_mm).data.ravel()

    def nearest_axis(self, direction: np.ndarray) -> tuple[int, float]:
        """The axis closest to `direction`, and how many knots a millimetre along it passes."""
        knots = np.linalg.solve(self.knots.affine[:3, :3], direction)
        axis = int(abs(knots * self.knots.voxel_mm).argmax())
        return axis, float(knots[axis])

    def spread(self, knots: np.ndarray, slope_axis: int | None = None) -> np.ndarray:
        """The field at the points, or its slope."""
        return _separably(self._matrices(slope_axis), knots.reshape(self.knots.data.shape))

    def gather(self, values: np.ndarray, slope_axis: int | None, power: int = 1) -> np.ndarray:
        """The transpose of `spread`, with its entries raised to `power`."""
        matrices = [matrix.T**power for matrix in self._matrices(slope_axis)]
        return _separably(matrices, values.reshape(self._shape))

    def _matrices(self, slope_axis: int | None) -> list[np.ndarray]:
        return [pair[axis == slope_axis] for axis, pair in enumerate(self._bases)]


def _centred(extent: np.ndarray, spacing: np.ndarray, extra: int) -> list[np.ndarray]:
    counts = np.maximum(np.floor(extent / spacing + 1e-3).astype(int) + 1 + extra, 2)
    return [
        length / 2 + apart * (np.arange(count) - (count - 1) / 2)
        for length, apart, count in zip(extent, spacing, counts, strict=True)
    ]


def _grid(region: Volume, axes: list[np.ndarray]) -> Volume:
    to_voxels = from_matvec(np.diag([a[1] - a[0] for a in axes]), [a[0] for a in axes])
    return Volume(np.zeros([len(a) for a in axes], np.float32), region.affine @ to_voxels)


def _separably(matrices: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    for matrix in matrices:
        values = values.reshape(matrix.shape[1], -1).T @ matrix.T
    return values.ravel()


def _roughness(knots: Volume, level: Level) -> sparse.csr_array:
    shape = knots.data.shape
    laplacian = sparse.csr_array((knots.data.size,) * 2)
    for axis, apart in enumerate(knots.voxel_mm):
        differences = sparse.csr_array(np.diff(np.eye(shape[axis]), axis=0) / apart)
        factors = [sparse.eye_array(n) for n in shape]
        factors[axis] = differences.T @ differences
        laplacian += reduce(sparse.kron, factors)
    ridge = RIDGE * sparse.eye_array(knots.data.size)
    return (level.tension * laplacian + level.stiffness * laplacian @ laplacian + ridge).tocsr()

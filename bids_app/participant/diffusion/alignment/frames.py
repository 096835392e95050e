"""Where a point of the still, undistorted head appears in one acquired volume.

The head moves rigidly. Its signal is then displaced along the phase-encoding axis by the
susceptibility field, which travels with the head, and by that volume's eddy currents.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from bids_app.formats.images import Volume
from bids_app.participant.diffusion.alignment import spline

# Rotations and eddy currents are counted by the millimetres that they move a point this far out.
RADIUS_MM = 70.0
N_RIGID, N_LINEAR, N_EDDY = 6, 3, 8
LEAST_STRETCH = 0.05


def _harmonics() -> tuple[np.ndarray, np.ndarray]:
    """A field whose sources lie outside the head has three linear and five quadratic terms."""
    forms = np.zeros((N_EDDY, 3, 3), np.float32)
    for form, (i, j) in zip(forms[N_LINEAR:], ((0, 1), (0, 2), (1, 2)), strict=False):
        form[i, j] = form[j, i] = 1
    forms[-2:] = np.diag([1, -1, 0]), np.diag([-1, -1, 2]) / np.sqrt(3)
    return np.eye(N_EDDY, 3, dtype=np.float32), forms


LINEAR, QUADRATIC = _harmonics()


def transform(matrix: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    matrix = matrix.astype(np.float32)
    return matrix[:3, :3] @ xyz + matrix[:3, 3:]


def rigid_matrix(step: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """A translation, and a rotation about `centre`, both in millimetres."""
    rotation = Rotation.from_rotvec(step[3:N_RIGID] / RADIUS_MM).as_matrix()
    return from_matvec(rotation, step[:3] + centre - rotation @ centre)


class Points:
    """Places in the head, (3, n) in millimetres, with what every volume needs to know of them."""

    def __init__(self, xyz: np.ndarray, centre: np.ndarray) -> None:
        self.xyz, self.centre = xyz.astype(np.float32), centre
        self._shifts: dict[int, tuple[Volume, np.ndarray, np.ndarray]] = {}

    @classmethod
    def of_grid(cls, grid: Volume, centre: np.ndarray) -> "Points":
        voxels = np.indices(grid.data.shape, np.float32).reshape(3, -1)
        return cls(transform(grid.affine, voxels), centre)

    @classmethod
    def within(cls, mask: Volume, count: int, centre: np.ndarray, seed: int) -> "Points":
        """Between the voxels, so that no pose is favoured for needing less interpolation."""
        rng = np.random.default_rng(seed)
        voxels = np.array(np.nonzero(mask.data))
        chosen = voxels[:, np.linspace(0, voxels.shape[1] - 1, count).astype(int)]
        return cls(transform(mask.affine, chosen + rng.uniform(-0.5, 0.5, chosen.shape)), centre)

    @cached_property
    def offsets(self) -> np.ndarray:
        return ((self.xyz - self.centre[:, None]) / RADIUS_MM).astype(np.float32)

    @cached_property
    def harmonics(self) -> np.ndarray:
        squares = [((form @ self.offsets) * self.offsets).sum(axis=0) for form in QUADRATIC]
        return LINEAR @ self.offsets + np.array(squares)

    def read(self, coefficients: Volume) -> tuple[np.ndarray, np.ndarray]:
        """A spline's values, and its slopes along the world's axes."""
        to_voxels = np.linalg.inv(coefficients.affine).astype(np.float32)
        values, slopes = spline.evaluate(coefficients.data, transform(to_voxels, self.xyz))
        return values, to_voxels[:3, :3].T @ slopes

    def shift(self, coefficients: Volume) -> tuple[np.ndarray, np.ndarray]:
        """`read`, remembered for all the volumes of a run."""
        if id(coefficients) not in self._shifts:
            self._shifts[id(coefficients)] = (coefficients, *self.read(coefficients))
        return self._shifts[id(coefficients)][1:]


@dataclass(frozen=True)
class Frame:
    image: Volume
    """Voxels as acquired. `sample` takes them for spline coefficients: see `sharp`, `blurred`."""
    axis: int | None = None
    pose: np.ndarray = field(default_factory=lambda: np.eye(4))
    """From the head's world to this image's."""
    shift: Volume | None = None
    """Spline coefficients in the head's world: millimetres towards higher indices of `axis`."""
    eddy: np.ndarray = field(default_factory=lambda: np.zeros(N_EDDY))
    endless: bool = False
    """Whether its edge is known to go on, as the zeros around a stripped brain do."""

    def sharp(self) -> "Frame":
        return replace(self, image=spline.sharp(self.image))

    def blurred(self, fwhm_mm: float) -> "Frame":
        return replace(self, image=spline.blurred(self.image, fwhm_mm))

    def moved(self, matrix: np.ndarray) -> "Frame":
        return replace(self, pose=self.pose @ matrix)

    @property
    def direction(self) -> np.ndarray:
        """Of phase encoding, as a unit vector in the head's world; zero if it is not known."""
        if self.axis is None:
            return np.zeros(3, np.float32)
        step = self.pose[:3, :3].T @ self.image.affine[:3, self.axis]
        return (step / np.linalg.norm(step)).astype(np.float32)

    def locate(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The voxels at which `points` appear, and how much the image is stretched there."""
        voxels = transform(np.linalg.solve(self.image.affine, self.pose), points.xyz)
        stretch = np.ones(voxels.shape[1], np.float32)
        if self.axis is None:
            return voxels, stretch
        voxel_mm = float(self.image.voxel_mm[self.axis])
        if self.shift is not None:
            values, slopes = points.shift(self.shift)
            voxels[self.axis] += values / voxel_mm
            stretch += self.direction @ slopes
        if self.eddy.any():
            eddy = self.eddy.astype(np.float32)
            voxels[self.axis] += eddy @ points.harmonics / voxel_mm
            stretch += _harmonic_slopes(eddy, self.direction, points)
        return voxels, np.maximum(stretch, LEAST_STRETCH)

    def depth(self, voxels: np.ndarray) -> np.ndarray:
        """How many voxels inside the outermost voxel centres; negative beyond them."""
        if self.endless:
            return np.ones(voxels.shape[1], np.float32)
        last = np.array(self.image.data.shape, np.float32)[:, None] - 1
        return np.minimum(voxels, last - voxels).min(axis=0)

    def sample(self, points: Points) -> "Sample":
        voxels, stretch = self.locate(points)
        raw, slopes = spline.evaluate(self.image.data, voxels)
        to_voxels = np.linalg.solve(self.image.affine, self.pose)[:3, :3].astype(np.float32)
        slopes = to_voxels.T @ slopes * stretch
        return Sample(raw * stretch, slopes, stretch, voxels, self.depth(voxels))


@dataclass(frozen=True)
class Sample:
    values: np.ndarray
    """Multiplied by the stretch, which gives back the signal that the distortion spread out."""
    slopes: np.ndarray
    stretch: np.ndarray
    voxels: np.ndarray
    depth: np.ndarray

    @property
    def trust(self) -> np.ndarray:
        """Fades towards the edge of the image, where the spline lacks neighbours."""
        return np.clip(self.depth, 0, 1)


def rigid_derivatives(slopes: np.ndarray, points: Points) -> np.ndarray:
    """Of sampled values, by the six entries of a step of `rigid_matrix`."""
    (x, y, z), (u, v, w) = points.offsets, slopes
    return np.array([u, v, w, y * w - z * v, z * u - x * w, x * v - y * u])


def eddy_derivatives(
    values: np.ndarray, slopes: np.ndarray, direction: np.ndarray, points: Points
) -> np.ndarray:
    stretching = _harmonic_slopes(np.eye(N_EDDY, dtype=np.float32), direction, points)
    return (direction @ slopes) * points.harmonics + values * stretching


def _harmonic_slopes(amounts: np.ndarray, direction: np.ndarray, points: Points) -> np.ndarray:
    constant, linear = amounts @ (LINEAR @ direction), 2 * amounts @ (QUADRATIC @ direction)
    return (constant[..., None] + linear @ points.offsets) / RADIUS_MM

"""Diffusion-weighted volumes with their gradients, which are always held in the world's axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scipy.linalg import polar

from bids_app.formats.images import Volume, sidecar

B0_THRESHOLD = 100.0
TENSOR_B = (500, 1600)
# Where only the displacement matters, any one readout time gives the same.
NOMINAL_READOUT_S = 0.05
# Scanners report one shell's b-values a few per cent apart.
SHELL_GAP = 80.0


@dataclass(frozen=True)
class Gradients:
    bvals: np.ndarray
    """As measured, in s/mm². An unweighted volume's need not be 0."""
    directions: np.ndarray
    """(n, 3) unit vectors in RAS. An unweighted volume's may be zero."""
    weighted: np.ndarray

    @classmethod
    def of(
        cls, bvals: np.ndarray, directions: np.ndarray, b0_threshold: float = B0_THRESHOLD
    ) -> "Gradients":
        bvals = np.asarray(bvals, float)
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        return cls(bvals, directions / np.where(lengths, lengths, 1), bvals > b0_threshold)

    @classmethod
    def join(cls, tables: Sequence["Gradients"]) -> "Gradients":
        columns = zip(*((t.bvals, t.directions, t.weighted) for t in tables), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.bvals)

    def __getitem__(self, volumes: np.ndarray | slice) -> "Gradients":
        return Gradients(self.bvals[volumes], self.directions[volumes], self.weighted[volumes])

    @property
    def shells(self) -> np.ndarray:
        """Each volume's shell, named by its mean b-value; 0 for the unweighted."""
        ordered = np.sort(self.bvals[self.weighted])
        shells = np.zeros(len(self), int)
        for members in np.split(ordered, np.flatnonzero(np.diff(ordered) > SHELL_GAP) + 1):
            if members.size:
                shells[self.weighted & np.isin(self.bvals, members)] = round(members.mean())
        return shells

    def turned(self, rotation: np.ndarray) -> "Gradients":
        """Apply one 3 × 3 matrix to every direction, or a stack of them, one to each."""
        directions = (rotation @ self.directions[:, :, None])[:, :, 0]
        return Gradients(self.bvals, directions, self.weighted)


def bvec_axes(affine: np.ndarray) -> np.ndarray:
    """The rotation or reflection from the rows of an image's ``.bvec`` file to RAS.

    The rows follow the voxel axes, with the first negated if the affine's determinant is positive.
    """
    axes = polar(affine[:3, :3] / nib.affines.voxel_sizes(affine))[0]
    return axes * [-np.sign(np.linalg.det(axes)), 1, 1]


@dataclass(frozen=True)
class Series:
    data: np.ndarray
    """(x, y, z, volumes) float32, finite, in any memory order."""
    affine: np.ndarray
    gradients: Gradients

    def volume(self, index: int) -> Volume:
        return Volume(self.data[..., index], self.affine)

    def mean(self, volumes: np.ndarray) -> Volume:
        return Volume(self.data[..., volumes].mean(axis=-1), self.affine)

    @property
    def b0(self) -> Volume:
        return self.mean(~self.gradients.weighted)

    def save(self, path: Path) -> None:
        """Write the image and, beside it, its ``.bval`` and ``.bvec``."""
        Volume(self.data, self.affine).save(path)
        bval, bvec = gradient_files(path)
        np.savetxt(bval, self.gradients.bvals[None], "%g")
        np.savetxt(bvec, (self.gradients.directions @ bvec_axes(self.affine)).T + 0.0, "%.6f")

    @staticmethod
    def load(path: Path, b0_threshold: float = B0_THRESHOLD) -> "Series":
        """Read what `save` wrote. Users' files go through `bids_app.inputs.diffusion`."""
        stored: Any = nib.load(path)
        img = nib.as_closest_canonical(stored)  # as `Volume.load` does, so that grids agree
        bvals, bvecs = (np.loadtxt(file, ndmin=2) for file in gradient_files(path))
        directions = bvecs.T @ bvec_axes(stored.affine).T
        gradients = Gradients.of(bvals[0], directions, b0_threshold)
        return Series(img.get_fdata(dtype=np.float32, caching="unchanged"), img.affine, gradients)


def gradient_files(image: Path) -> tuple[Path, Path]:
    return sidecar(image).with_suffix(".bval"), sidecar(image).with_suffix(".bvec")


@dataclass(frozen=True)
class Encoding:
    """How a run was read out. Runs with equal encodings share one susceptibility distortion."""

    axis: int | None = None
    """The array axis of phase encoding."""
    polarity: int = 0
    """1 or -1, as BIDS's ``j`` and ``j-`` are to that axis; 0 if the sidecar does not say."""
    readout_s: float | None = None
    """A field of f Hz moves signal by polarity × f × readout_s voxels along the axis."""
    label: str = ""
    """The ``dir`` entity, where the polarity is unknown. It tells runs apart, and no more."""


@dataclass(frozen=True)
class Run(Series):
    """One acquisition on the scanner's grid, its axes reordered to lie closest to RAS."""

    name: str
    encoding: Encoding
    slice_axis: int
    table_axes: np.ndarray
    """From the rows of the user's ``.bvec`` to RAS."""


@dataclass(frozen=True)
class FieldMap:
    magnitude: Volume
    values: Volume
    """In Hz, or if `echo_gap_s` is set a phase difference in radians, still wrapped."""
    echo_gap_s: float | None = None

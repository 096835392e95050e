"""The grid and the conventions in which FSL is given its images."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from bids_app.formats.images import Volume
from bids_app.formats.series import NOMINAL_READOUT_S, Run
from bids_app.participant.diffusion.alignment.frames import Frame, Points


class FslGrid:
    """The first run's voxels, left-handed and with the slices last: LAS, for an axial scan.

    On a left-handed grid FSL's axes are the array's, for gradients and phase encoding alike.
    """

    def __init__(self, first: Run) -> None:
        self.own = first.volume(0)
        self._order = [axis for axis in range(3) if axis != first.slice_axis] + [first.slice_axis]
        affine = first.affine[:, [*self._order, 3]]
        self._flip = -1 if np.linalg.det(affine) > 0 else 1
        self.shape = np.array(first.data.shape)[self._order]
        corner = [(self.shape[0] - 1) * (self._flip < 0), 0, 0]
        self.affine = affine @ from_matvec(np.diag([self._flip, 1, 1]), corner)
        self.voxel_mm = self.own.voxel_mm[self._order]

    def take(self, image: Volume) -> np.ndarray:
        """eddy reads one file, so an image on another grid has to be interpolated for it."""
        if not image.same_grid(self.own):
            points = Points.of_grid(self.own, np.zeros(3))
            values = Frame(image).sharp().sample(points).values
            image = self.own.like(np.maximum(values, 0).reshape(self.own.data.shape))
        return image.data.transpose(self._order)[:: self._flip]

    def write(self, path: Path, images: list[Volume], gains: list[float] | None = None) -> None:
        data = np.empty((*self.shape, len(images)), np.float32, order="F")
        for index, (image, gain) in enumerate(zip(images, gains or [1] * len(images), strict=True)):
            data[..., index] = self.take(image) * gain
        Volume(data if len(images) > 1 else data[..., 0], self.affine).save(path)

    def read(self, path: Path) -> np.ndarray:
        """Back in the first run's order of axes."""
        img: Any = nib.load(path)
        data = img.get_fdata(dtype=np.float32, caching="unchanged")[:: self._flip]
        return np.nan_to_num(data, copy=False).transpose(
            *np.argsort(self._order), *range(3, data.ndim)
        )

    def row(self, run: Run) -> list[float]:
        """A line of the acquisition file: the signed axis of phase encoding, and the readout time.

        Where the polarity is not known, no result depends on the sign.
        """
        assert run.encoding.axis is not None
        step = run.affine[:3, run.encoding.axis] * (run.encoding.polarity or 1)
        along = np.linalg.solve(self.affine[:3, :3], step)
        axis = abs(along * self.voxel_mm).argmax()
        # A hertz moves signal by one of the run's own voxels for each second of readout.
        readout_s = (run.encoding.readout_s or NOMINAL_READOUT_S) * np.linalg.norm(step)
        vector = np.eye(3)[axis] * np.sign(along[axis]) + 0.0
        return [*vector, readout_s / self.voxel_mm[axis]]

    def pose(self, parameters: np.ndarray) -> np.ndarray:
        """From a row of eddy's parameters: millimetres, then radians about the image's centre."""
        # FSL turns the axes rather than the object, and multiplies Rx Ry Rz.
        rotation = Rotation.from_euler("XYZ", -parameters[3:6]).as_matrix()
        centre = (self.shape - 1) * self.voxel_mm / 2
        moved = from_matvec(rotation, parameters[:3] + centre - rotation @ centre)
        to_world = self.affine / [*self.voxel_mm, 1]
        return to_world @ moved @ np.linalg.inv(to_world)

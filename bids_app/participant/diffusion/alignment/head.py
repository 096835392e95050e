"""The region of the first run in which images are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bids_app.formats.images import Volume
from bids_app.participant.anatomy.morphology import dilate
from bids_app.participant.diffusion.alignment.frames import Frame, Points, transform

# The brain's outline is its strongest feature, so the dark beyond it has to be seen too.
MARGIN_MM = 6.0
SHADING_FWHM_MM = 40.0
SHADING_VOXEL_MM = 8.0
SHADING_POINTS = 8000


@dataclass(frozen=True)
class Head:
    brain: Volume
    seed: int
    sloppy: bool = False

    @cached_property
    def centre(self) -> np.ndarray:
        return self.brain.centre

    @cached_property
    def surroundings(self) -> Volume:
        return dilate(self.brain, MARGIN_MM)

    @cached_property
    def voxels(self) -> Points:
        return Points.of_grid(self.brain, self.centre)

    def points(self, count: int, *, margin: bool = True) -> Points:
        region = self.surroundings if margin else self.brain
        return Points.within(region, count // 2 if self.sloppy else count, self.centre, self.seed)

    def resample(self, frame: Frame) -> Volume:
        values = frame.sharp().sample(self.voxels).values
        return self.brain.like(np.maximum(values, 0).reshape(self.brain.data.shape))

    def resample_mean(self, frames: list[Frame]) -> Volume:
        return self.brain.like(np.mean([self.resample(frame).data for frame in frames], axis=0))

    def shading(self, frames: Sequence[Frame]) -> Volume:
        """Spline coefficients of the brain's mean brightness nearby, as `frames` show it."""
        points = self.points(SHADING_POINTS, margin=False)
        grid = self.brain.grid(SHADING_VOXEL_MM, SHADING_VOXEL_MM)
        cells = tuple(np.rint(transform(np.linalg.inv(grid.affine), points.xyz)).astype(int))
        total, count = np.zeros((2, *grid.data.shape))
        for frame in frames:
            sample = frame.sample(points)
            np.add.at(total, cells, sample.values * sample.trust)
            np.add.at(count, cells, sample.trust)
        overall = total.sum() / count.sum() if total.sum() > 0 else 1.0
        total, count = (grid.like(sums).smooth(SHADING_FWHM_MM).data for sums in (total, count))
        doubt = 0.01 * count.max() or 1.0
        return grid.like(np.maximum((total + doubt * overall) / (count + doubt), overall / 100))

    def flatten(self, frame: Frame) -> Frame:
        """Divided by its shading, so that the brain is near 1 throughout."""
        shading, image = self.shading([frame]), frame.image
        voxels = Points.of_grid(image, self.centre)
        level = voxels.read(Volume(shading.data, frame.pose @ shading.affine))[0]
        return replace(frame, image=image.like(image.data / level.reshape(image.data.shape)))

"""The region of the first run in which images are compared."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bids_app.formats.images import Volume
from bids_app.participant.anatomy.morphology import dilate
from bids_app.participant.diffusion.alignment import spline
from bids_app.participant.diffusion.alignment.frames import Frame, Points

# The brain's outline is its strongest feature, so the dark beyond it has to be seen too.
MARGIN_MM = 6.0
SHADING_FWHM_MM = 40.0
SHADING_VOXEL_MM = 8.0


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
        return self.brain.like(sum(self.resample(frame).data for frame in frames) / len(frames))

    def shading(self, image: Volume) -> Volume:
        """Spline coefficients of the brain's mean brightness nearby, in an image on its grid."""
        total, share = (
            image.like(values * self.brain.data).coarsen(SHADING_VOXEL_MM).smooth(SHADING_FWHM_MM)
            for values in (image.data, np.float32(1))
        )
        doubt, overall = 0.01, image.data[self.brain.data].mean() or 1.0
        return total.like((total.data + doubt * overall) / (share.data + doubt))

    def flatten(self, image: Volume) -> Volume:
        """Divided by its shading, so that the brain is near 1 throughout."""
        shading = self.voxels.read(spline.blurred(self.shading(image), 0))[0]
        return replace(image, data=image.data / shading.reshape(image.data.shape))

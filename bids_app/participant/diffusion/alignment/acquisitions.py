"""One image for each run, by which runs are placed in the head and matched in brightness."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.series import Gradients, Run
from bids_app.participant.diffusion.alignment.frames import Frame
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.rigid import N_POINTS, Contrast, place, register

# More would add little to a mean that only guides the alignment.
MOST_AVERAGED = 8
GAIN_FWHM_MM = 8.0
LEAST_OVERLAP = 0.25
GREATEST_TURN_DEGREES = 35.0


@dataclass(frozen=True)
class Acquisition:
    run: Run
    shells: np.ndarray
    """Of its volumes, named alike in all runs."""
    frame: Frame
    """The mean of its lowest shell."""
    gain: float = 1.0
    """The factor that gives it the first run's brightness."""

    @property
    def mm_per_hz(self) -> float:
        encoding = self.run.encoding
        if encoding.axis is None or not encoding.readout_s:
            return 0.0
        voxel_mm = float(self.frame.image.voxel_mm[encoding.axis])
        return encoding.polarity * encoding.readout_s * voxel_mm

    def mean(self, shell: int) -> Frame:
        if shell == self.shells.min():
            return self.frame
        return replace(self.frame, image=self.run.mean(self.shells == shell))

    def volume(self, index: int) -> Frame:
        return replace(self.frame, image=self.run.volume(index))

    def with_frame(self, **changes: np.ndarray | Volume) -> "Acquisition":
        return replace(self, frame=replace(self.frame, **changes))  # type: ignore[arg-type]

    def in_field(self, hz: Volume) -> "Acquisition":
        return self.with_frame(shift=hz.like(hz.data * np.float32(self.mm_per_hz)))


def gather(runs: list[Run], head: Head) -> list[Acquisition]:
    """Each run placed rigidly, with no regard yet to distortion."""
    joined = Gradients.join([run.gradients for run in runs]).shells
    by_run = np.split(joined, np.cumsum([len(run.gradients) for run in runs])[:-1])
    found: list[Acquisition] = []
    for run, shells in zip(runs, by_run, strict=True):
        lowest = np.flatnonzero(shells == shells.min())
        image = run.mean(lowest) if shells.min() else run.volume(lowest[0])
        if (blank := np.flatnonzero(~run.data.any(axis=(0, 1, 2)))).size:
            raise DataError(
                f"{run.name} has nothing but zeros in volume {blank[0] + 1}. Convert the series "
                "again, or remove that volume and its column of the gradient table."
            )
        frame = Frame(image, run.encoding.axis)
        if found:
            frame = _place(frame, found[0].frame.image, head, run.name)
        if not shells.min():
            frame = _steady_mean(frame, run, lowest[1:MOST_AVERAGED], head)
        found.append(Acquisition(run, shells, frame))
    return found


def settle(acquisitions: list[Acquisition], head: Head) -> list[Acquisition]:
    """Place the later runs again, now that each has its shift, and match their brightness."""
    settled = acquisitions[:1]
    if len(acquisitions) > 1:
        fixed = Contrast(head.resample(settled[0].frame), head)
    for acquisition in acquisitions[1:]:
        placed = replace(acquisition, frame=register(acquisition.frame, fixed, head, (8.0, 0.0)))
        settled.append(replace(placed, gain=_gain(placed, settled, head)))
    return settled


def _place(frame: Frame, first: Volume, head: Head, name: str) -> Frame:
    frame = place(frame, Contrast(first, head), head)
    overlap = (frame.sample(head.points(N_POINTS, margin=False)).depth > -0.5).mean()
    if overlap < LEAST_OVERLAP:
        raise DataError(
            f"{name} covers {overlap:.0%} of the brain in the first run, too little to align "
            "them. Check its header's position, or leave it out with --bids-filter-file."
        )
    degrees = np.degrees(Rotation.from_matrix(frame.pose[:3, :3]).magnitude())
    if degrees > GREATEST_TURN_DEGREES:
        raise DataError(
            f"{name} could not be aligned to the first run: the best fit turns the head by "
            f"{degrees:.0f}°. Check its header's orientation, or leave it out with "
            "--bids-filter-file."
        )
    return frame


def _steady_mean(frame: Frame, run: Run, others: np.ndarray, head: Head) -> Frame:
    """Averaged with the run's `others`, each moved to where the head is in `frame`."""
    if not others.size:
        return frame
    brain = frame.image.like(head.brain.onto(frame.image, np.linalg.inv(frame.pose), 0).data > 0)
    own = replace(head, brain=brain)
    fixed = Contrast(frame.image, own)
    moved = [register(Frame(run.volume(index)), fixed, own, (10.0, 0.0)) for index in others]
    return replace(frame, image=own.resample_mean([Frame(frame.image), *moved]))


def _gain(acquisition: Acquisition, earlier: list[Acquisition], head: Head) -> float:
    """The median ratio in the brain, in the lowest shell shared with an earlier run; else 1."""
    points = head.points(N_POINTS, margin=False)
    for shell in np.unique(acquisition.shells):
        for other in earlier:
            if shell in other.shells:
                known, own = (
                    a.mean(shell).blurred(GAIN_FWHM_MM).sample(points) for a in (other, acquisition)
                )
                both = (known.depth > 0) & (own.depth > 0) & (own.values > 0)
                if both.any():
                    return other.gain * float(np.median(known.values[both] / own.values[both]))
    return 1.0

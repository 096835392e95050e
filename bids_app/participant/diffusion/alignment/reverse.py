"""The field under which images of opposite phase encoding agree."""

from dataclasses import replace

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.participant.diffusion.alignment.acquisitions import Acquisition, settle
from bids_app.participant.diffusion.alignment.field import FieldFit, Target, fit_field
from bids_app.participant.diffusion.alignment.frames import Frame
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.lattice import Lattice, Level

LEVELS = (
    Level(16, 20, 0.003, 1.0),
    Level(10, 12, 0.003, 0.5),
    Level(6, 8, 0.003, 0.2),
    Level(3, 5, 0.003, 0.1),
    Level(0, 4, 0.003, 0.1, steps=4),
)


def comparable(acquisitions: list[Acquisition], head: Head) -> list[tuple[Acquisition, Frame]]:
    """Images of equal brightness, of the lowest shell that was acquired with both polarities."""
    known = settle([a for a in acquisitions if a.mm_per_hz], head)
    for shell in np.unique(np.concatenate([a.shells for a in known])):
        having = [a for a in known if shell in a.shells]
        signs = {(a.run.encoding.axis, a.run.encoding.polarity) for a in having}
        if any((axis, -polarity) in signs for axis, polarity in signs):
            frames = [a.mean(shell) for a in having]
            return [
                (a, replace(f, image=f.image.like(f.image.data * np.float32(a.gain))))
                for a, f in zip(having, frames, strict=True)
            ]
    raise DataError(
        f"{', '.join(a.run.name for a in known)} have opposite phase encoding but no b-value in "
        "common, so they cannot be compared. Add an unweighted volume of each direction, or "
        "leave one direction out with --bids-filter-file."
    )


def fit_reverse(pairs: list[tuple[Acquisition, Frame]], head: Head) -> Volume:
    """Spline coefficients of the field in Hz."""
    shading = head.shading([frame for _, frame in pairs])
    brightness = float(np.median(shading.data))
    frames = [replace(f, image=f.image.like(f.image.data / brightness)) for _, f in pairs]
    mm_per_hz = np.array([a.mm_per_hz for a, _ in pairs])
    unit = abs(mm_per_hz).max()

    def make_target(lattice: Lattice, _: float) -> Target:
        evenness = (brightness / lattice.points.read(shading)[0]) ** 2 * 2 / len(frames)

        def against_mean(values: np.ndarray, trust: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            mean = (values * trust).sum(axis=0) / np.maximum(trust.sum(axis=0), 1e-9)
            return values - mean, trust * evenness

        return against_mean

    levels = LEVELS[:3] if head.sloppy else LEVELS
    start = FieldFit(frames, mm_per_hz / unit)
    field = fit_field(start, head, levels, make_target, first_is_fixed=True).field
    assert field
    return field.like(field.data / np.float32(unit))

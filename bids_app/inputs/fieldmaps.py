"""Which of a visit's field maps belong to a diffusion run, and reading a gradient-echo one."""

from dataclasses import dataclass
from math import tau
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.errors import DataError, MissingInputError
from bids_app.formats.images import Volume
from bids_app.formats.series import FieldMap
from bids_app.inputs.images import opened
from bids_app.inputs.sidecars import entities, listed, metadata

REMEDY = "Correct that, or pass --ignore fieldmaps."
HZ_PER_UNIT = {"hz": 1.0, "rad/s": 1 / tau, "t": 42.577e6}
ECHO_GAP_S = (0.0002, 0.02)
# What scanners store for half a turn of phase.
HALF_TURNS = (2048, 3142, 4096, 32768)
LEADING = ("epi", "fieldmap", "phasediff", "phase1")


@dataclass(frozen=True)
class FieldMapFiles:
    magnitude: Path
    values: list[Path]
    """One image, or the phases of two echoes."""
    hz_per_unit: float | None = None
    echo_gap_s: float | None = None

    def read(self) -> FieldMap:
        magnitude, first, *later = (_volume(path) for path in (self.magnitude, *self.values))
        if self.hz_per_unit:
            return FieldMap(magnitude, first.like(first.data * self.hz_per_unit))
        if later and not later[0].same_grid(first):
            raise DataError(f"{self.values[1]} is not on the grid of the first echo. {REMEDY}")
        phases = list(map(_radians, (first, *later), self.values))
        phase = phases[1] - phases[0] if later else phases[0]
        return FieldMap(magnitude, first.like((phase + tau / 2) % tau - tau / 2), self.echo_gap_s)


def linked(fmaps: list[Path], run: Path) -> list[Path]:
    """The field maps that name `run` in ``IntendedFor``, or that its ``B0FieldSource`` names."""
    sources = set(map(str, listed(metadata(run).get("B0FieldSource"))))

    def belongs(fields: dict[str, Any]) -> bool:
        targets = (str(target).replace("\\", "/") for target in listed(fields.get("IntendedFor")))
        named = any(entities(Path(target)) == entities(run) for target in targets)
        return named or bool(sources & set(map(str, listed(fields.get("B0FieldIdentifier")))))

    return [p for p in fmaps if entities(p)["suffix"] in LEADING and belongs(metadata(p))]


def inspect_fieldmap(path: Path, fmaps: list[Path]) -> FieldMapFiles:
    """`path` is a ``fieldmap``, ``phasediff`` or ``phase1`` image, and `fmaps` hold its fellows."""

    def checked(image: Path) -> Path:
        with opened(image, REMEDY):
            return image

    def fellow(*suffixes: str) -> Path:
        for suffix in suffixes:
            for other in fmaps:
                if entities(other) == entities(path) | {"suffix": suffix}:
                    return checked(other)
        raise MissingInputError(f"{path} has no {suffixes[0]} image beside it. {REMEDY}")

    fields, suffix = metadata(checked(path)), entities(path)["suffix"]
    magnitude = fellow("magnitude1", "magnitude", "magnitude2")
    units = str(fields.get("Units")).lower()
    if suffix == "fieldmap" or (suffix == "phasediff" and units in HZ_PER_UNIT):
        if units not in HZ_PER_UNIT:
            raise DataError(f"The sidecar of {path} must give Units as Hz, rad/s or T. {REMEDY}")
        return FieldMapFiles(magnitude, [path], hz_per_unit=HZ_PER_UNIT[units])
    values = [path] if suffix == "phasediff" else [path, fellow("phase2")]
    times = [fields.get("EchoTime1"), fields.get("EchoTime2")]
    if suffix == "phase1":
        times = [metadata(echo).get("EchoTime") for echo in values]
    try:
        gap = float(np.diff(np.array(times, float))[0])
    except (TypeError, ValueError):
        gap = np.nan
    if not ECHO_GAP_S[0] <= gap <= ECHO_GAP_S[1]:
        raise DataError(
            f"The sidecar of {path} gives the echo times as {times}. They must be in seconds, "
            f"the second {ECHO_GAP_S[0]:g} to {ECHO_GAP_S[1]:g} s after the first. {REMEDY}"
        )
    return FieldMapFiles(magnitude, values, echo_gap_s=gap)


def _volume(path: Path) -> Volume:
    with opened(path, REMEDY) as img:
        both_echoes = img.ndim == 4 and entities(path)["suffix"].startswith("magnitude")
        image = Volume.from_nifti(img.slicer[..., 0] if both_echoes else img)
    if image.data.ndim != 3 or not np.ptp(values := np.nan_to_num(image.data, posinf=0, neginf=0)):
        raise DataError(f"{path} is blank or is not one 3D volume. {REMEDY}")
    return image.like(values)


def _radians(phase: Volume, path: Path) -> np.ndarray:
    """A scanner's own units span one turn, which the noise outside the head fills."""
    low, high = float(phase.data.min()), float(phase.data.max())
    if max(-low, high) <= tau * 1.01:
        return phase.data
    for half in HALF_TURNS:
        centre = half if low >= 0 else 0
        if 0.97 <= max(-low, high - centre) / half <= 1.001:
            return (phase.data - centre) / half * tau / 2
    raise DataError(
        f"{path} runs from {low:g} to {high:g}, which is neither radians nor a scanner's whole "
        f"range of phase. Convert it to radians, or give its Units as Hz. {REMEDY}"
    )

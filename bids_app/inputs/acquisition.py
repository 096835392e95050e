"""A visit's diffusion runs and field maps, and the correction of distortion that they allow."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.series import NOMINAL_READOUT_S, TENSOR_B, Gradients
from bids_app.inputs.diffusion import RunFile, inspect_run
from bids_app.inputs.fieldmaps import FieldMapFiles, inspect_fieldmap, linked
from bids_app.inputs.sidecars import entities, inherited

ECHO_TIME_TOLERANCE = 0.1


@dataclass(frozen=True)
class Acquisition:
    runs: list[RunFile]
    """Those that are merged. The first has an unweighted volume."""
    distortion: str
    """How susceptibility is corrected: ``reverse``, ``fieldmap``, ``t1w`` or ``none``."""
    references: list[RunFile]
    """Those whose unweighted volumes only help to find the field."""
    fieldmap: FieldMapFiles | None
    notes: list[str]

    @property
    def gradients(self) -> Gradients:
        """At best: until the images are read, any volume without a direction may be unweighted."""
        table = Gradients.join([run.gradients for run in self.runs])
        return replace(table, weighted=np.concatenate([run.directed for run in self.runs]))

    @property
    def images(self) -> list[Path]:
        mapped = [self.fieldmap.magnitude, *self.fieldmap.values] if self.fieldmap else []
        return [*(run.path for run in self.runs + self.references), *mapped]

    @property
    def files(self) -> list[Path]:
        """Everything that the result depends on."""
        beside = (inherited(p, x) for p in self.images for x in (".bval", ".bvec", ".json"))
        return [*self.images, *(path for paths in beside for path in paths)]


def read_acquisition(
    dwi: list[Path], fmaps: list[Path], *, has_t1w: bool, b0_threshold: float
) -> Acquisition:
    """From headers and sidecars alone, so that a fault shows before any work starts."""
    runs, spare = _order([inspect_run(path, b0_threshold) for path in dwi], b0_threshold)
    runs, notes = _of_one_contrast(runs)
    notes += _unmatched(runs)
    belonging = list(dict.fromkeys(path for run in runs for path in linked(fmaps, run.path)))
    spare += [inspect_run(p, b0_threshold) for p in belonging if entities(p)["suffix"] == "epi"]
    notes += [run.doubt for run in runs + spare if run.doubt]
    notes += [_unknown_direction(run) for run in runs + spare if not run.encoding.polarity]
    if fmaps and not belonging:
        notes.append("No field map names these runs in IntendedFor or B0FieldSource.")

    spare = [run for run in spare if run.encoding.polarity and not run.directed.all()]
    if all(run.encoding.readout_s for run in runs) and _opposed(runs):
        spare = [run for run in spare if run.encoding.readout_s]
    signed = all(run.encoding.polarity for run in runs)
    if signed and _opposed(runs + spare):
        timed = _with_readouts(runs + spare, notes)
        return Acquisition(timed[: len(runs)], "reverse", timed[len(runs) :], None, notes)
    if echoes := [path for path in belonging if entities(path)["suffix"] != "epi"]:
        echo = echoes[0]
        if doubts := [run.doubt for run in runs if run.doubt]:
            raise DataError(f"{doubts[0]} Correct it, or pass --ignore fieldmaps.")
        if signed and all(run.encoding.readout_s for run in runs):
            notes += [f"{p.name} is not used: {echo.name} serves all runs." for p in echoes[1:]]
            return Acquisition(runs, "fieldmap", [], inspect_fieldmap(echo, fmaps), notes)
        notes.append(
            f"{echo.name} is not used: it needs each run's PhaseEncodingDirection and "
            "TotalReadoutTime."
        )
    if has_t1w and all(run.encoding.axis is not None for run in runs):
        return Acquisition(runs, "t1w", [], None, notes)
    return Acquisition(_alike(runs, notes), "none", [], None, notes)


def _order(files: list[RunFile], b0_threshold: float) -> tuple[list[RunFile], list[RunFile]]:
    """The runs to merge, led by one with an unweighted volume, and the unweighted series left."""
    runs = [file for file in files if file.directed.any()]
    runs.sort(key=_precedence)
    spare = [file for file in files if not file.directed.any()]
    if not runs:
        raise DataError(
            f"{files[0].path} has no volume with a direction and a b-value over {b0_threshold:g} "
            "s/mm², nor has any other run of the visit. Check the .bval and .bvec files, or pass "
            "--anat-only."
        )
    first = next((file for file in spare if file.encoding == runs[0].encoding), None)
    if first and runs[0].gradients.weighted.all():
        return [first, *runs], [file for file in spare if file is not first]
    if runs[0].directed.all():
        raise DataError(
            f"{runs[0].path} has no unweighted volume: its lowest b-value is "
            f"{runs[0].gradients.bvals.min():g}. If that is meant as one, raise --b0-threshold."
        )
    return runs, spare


def _precedence(run: RunFile) -> tuple:
    """The leading run sets the grid and the echo time, so it should be the best for a tensor."""
    strong = run.gradients.bvals[run.directed].min() > TENSOR_B[1]
    return run.gradients.weighted.all(), run.directed.all(), strong, -run.directed.sum()


def _of_one_contrast(runs: list[RunFile]) -> tuple[list[RunFile], list[str]]:
    """Another echo time weights the tissues otherwise, which no one gain can undo."""
    lead, kept, notes = next(run for run in runs if run.directed.any()), [], []
    for run in runs:
        times = run.echo_time_s, lead.echo_time_s
        if times[0] and times[1] and abs(times[0] / times[1] - 1) > ECHO_TIME_TOLERANCE:
            if run is runs[0]:
                raise DataError(
                    f"{lead.path} has no unweighted volume, and {run.path.name} has another echo "
                    "time. Tensors need one with the same."
                )
            notes.append(
                f"{run.path.name} is left out: its EchoTime is {times[0]:g}, and that of "
                f"{lead.path.name} is {times[1]:g}."
            )
            continue
        kept.append(run)
        if abs(run.voxel_mm3 / runs[0].voxel_mm3 - 1) > 0.05:
            notes.append(f"{run.path.name} is resampled to the voxels of {runs[0].path.name}.")
    return kept, notes


def _unmatched(runs: list[RunFile]) -> list[str]:
    shells = Gradients.join([run.gradients for run in runs]).shells
    starts = np.cumsum([0, *(len(run.gradients) for run in runs)])
    return [
        f"{run.path.name} shares no b-value with an earlier run, so its brightness cannot be "
        "matched. If the scanner scaled it otherwise, FA and diffusivity are wrong."
        for run, start, end in zip(runs[1:], starts[1:], starts[2:], strict=False)
        if not np.isin(shells[start:end], shells[:start]).any()
    ]


def _opposed(runs: list[RunFile]) -> bool:
    known = {(run.encoding.axis, run.encoding.polarity) for run in runs if run.encoding.polarity}
    return any((axis, -polarity) in known for axis, polarity in known)


def _unknown_direction(run: RunFile) -> str:
    found = "no phase encoding" if run.encoding.axis is None else "only PhaseEncodingAxis"
    return (
        f"The sidecar of {run.path.name} gives {found}. Without PhaseEncodingDirection neither a "
        "reversed run nor a field map can correct it."
    )


def _with_readouts(runs: list[RunFile], notes: list[str]) -> list[RunFile]:
    untimed = [run for run in runs if not run.encoding.readout_s]
    if not untimed:
        return runs
    if len(untimed) < len(runs):
        fault = (
            untimed[0].doubt or f"The sidecar of {untimed[0].path.name} has no TotalReadoutTime."
        )
        raise DataError(f"{fault} It is needed beside those of the other runs. Correct it.")
    notes.append("The opposite runs have no usable readout time, and were taken to share one.")
    return [replace(r, encoding=replace(r.encoding, readout_s=NOMINAL_READOUT_S)) for r in runs]


def _alike(runs: list[RunFile], notes: list[str]) -> list[RunFile]:
    """Runs that are distorted in different ways would blur each other."""
    sizes = Counter[tuple]()
    ways = [(run.encoding.axis, run.encoding.polarity, run.encoding.label) for run in runs]
    for run, way in zip(runs, ways, strict=True):
        sizes[way] += int(run.directed.sum())
    with_b0 = [way for run, way in zip(runs, ways, strict=True) if not run.directed.all()]
    best = max(with_b0, key=sizes.__getitem__)
    kept = [run for run, way in zip(runs, ways, strict=True) if way == best]
    notes += [
        f"{run.path.name} is left out: it is encoded otherwise than {kept[0].path.name}, and "
        "nothing allows their distortions to be corrected."
        for run, way in zip(runs, ways, strict=True)
        if way != best
    ]
    return [replace(run, encoding=kept[0].encoding) for run in kept]

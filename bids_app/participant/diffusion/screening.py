"""Read each run and check it alone: merged with sound ones, its faults would pass unseen."""

from dataclasses import dataclass, field, replace

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.series import Run
from bids_app.inputs.diffusion import RunFile
from bids_app.inputs.images import REMEDY
from bids_app.participant.diffusion.signal import levels
from bids_app.participant.diffusion.signal.gradient_check import TableFault, check_gradients
from bids_app.participant.diffusion.signal.mask import brain_mask

LEAST_BRAIN_ML = 200


@dataclass
class Screening:
    fix_gradients: bool
    notes: list[str] = field(default_factory=list)
    events: set[str] = field(default_factory=set)
    """What happened to any run, for the methods text."""
    n_dropped: int = 0
    drifts: list[float] = field(default_factory=list)

    def read(self, file: RunFile) -> Run:
        run, notes = file.read()
        self.notes += notes
        mask = brain_mask(run)
        if mask.total_ml < LEAST_BRAIN_ML:
            raise DataError(f"{file.path} shows only {mask.total_ml:.0f} mL of brain. {REMEDY}")
        run = self._even_levels(run, mask)
        return self.check_table(file, run, mask) if run.gradients.weighted.any() else run

    def _even_levels(self, run: Run, mask: Volume) -> Run:
        run, dark = levels.drop_dark_volumes(run, mask)
        self.n_dropped += len(dark)
        if dark.size:
            numbers = ", ".join(map(str, dark + 1))
            self._note("dropped", run, f"volumes that lost most signal were left out ({numbers}).")
        run, n_bridged = levels.bridge_unweighted_slices(run, mask)
        if n_bridged:
            words = (
                f"{n_bridged} unweighted slices had lost signal, and took their neighbours' mean."
            )
            self._note("bridged", run, words)
        run, drift = levels.remove_drift(run, mask)
        if np.isfinite(drift):
            self.drifts.append(abs(drift))
            self.events.add("drift")
        return run

    def check_table(self, file: RunFile, run: Run, mask: Volume, table: str = ".bvec") -> Run:
        fault = check_gradients(run, mask)
        unfit = f"The gradient table of {file.path} does not fit its fibres"
        if fault == "unfit":
            raise DataError(
                f"{unfit}, and no flip or swap of its rows mends it. Its columns may be out of "
                f"order or another scan's, or motion has ruined the run. {REMEDY}"
            )
        if fault == "unclear":
            words = "the data cannot tell whether the gradient table is right. Look at the fibres."
            self._note("unchecked", run, words)
        if not isinstance(fault, TableFault):
            return run
        if not self.fix_gradients:
            raise DataError(
                f"{unfit}. The likely fix to the {table} file: {fault.words}. Make it, or pass "
                "--fix-gradients."
            )
        self._note("mended", run, f"the gradient table did not fit, and was mended: {fault.words}.")
        return replace(run, gradients=run.gradients.turned(fault.rotation))

    def _note(self, event: str, run: Run, words: str) -> None:
        self.events.add(event)
        self.notes.append(f"{run.name}: {words}")

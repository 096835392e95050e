"""The built-in engine: deconvolve, track, filter, and trace again what the filter kept."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bids_app.formats.images import Volume
from bids_app.formats.series import Series
from bids_app.participant.connectome.tractography import rules
from bids_app.participant.connectome.tractography.compartments import WHITE, Compartments
from bids_app.participant.connectome.tractography.filtering import select
from bids_app.participant.connectome.tractography.fixels import Fixels, find_fixels, list_visits
from bids_app.participant.connectome.tractography.orientations import fit_harmonics, tabulate
from bids_app.participant.connectome.tractography.streamlines import (
    Streamlines,
    Tractogram,
    offsets_of,
)
from bids_app.participant.connectome.tractography.tracking import Tracker
from bids_app.runtime.parallel import parallel_map

ATTEMPTS_PER_TASK = 4000
ATTEMPTS_AT_ONCE = 32 * ATTEMPTS_PER_TASK


@dataclass(frozen=True)
class Candidates:
    """What the filter needs of the accepted streamlines."""

    attempts: np.ndarray
    visits: np.ndarray
    offsets: np.ndarray


def run_builtin(
    series: Series,
    mask: Volume,
    compartments: Compartments,
    *,
    lmax: int,
    n_seeds: int,
    n_streamlines: int,
    seed: int,
) -> Tractogram:
    field = tabulate(fit_harmonics(series, mask, compartments, lmax), mask, lmax)
    fixels = find_fixels(field, compartments.share(WHITE, mask)[mask.data])
    tracker = Tracker.of(field, compartments, seed)
    candidates = gather(tracker, fixels, n_seeds)
    selection = select(candidates.visits, candidates.offsets, fixels, n_streamlines)
    facts = {
        "seeds_tried": candidates.attempts[-1] + 1,
        "streamlines_after_filter": len(selection.kept),
        "density_misfit_before": selection.misfit_before,
        "density_misfit_after": selection.misfit_after,
    }
    return Tractogram(retrace(tracker, candidates.attempts[selection.kept]), facts)


def gather(tracker: Tracker, fixels: Fixels, n_seeds: int) -> Candidates:
    """The first `n_seeds` attempts that are accepted."""

    def attempt(numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        accepted, lines = tracker.trace(numbers)
        return accepted, *list_visits(lines, tracker.field, fixels)

    # A bytearray grows in place, where joining arrays would need the memory twice.
    attempts, counts, visits = [], [], bytearray()
    n_tried = n_accepted = 0
    while n_accepted < n_seeds:
        size = min(max(n_seeds - n_accepted, ATTEMPTS_PER_TASK), ATTEMPTS_AT_ONCE)
        for accepted, met, n_met in parallel_map(attempt, _tasks(n_tried + np.arange(size))):
            attempts.append(accepted)
            counts.append(n_met)
            visits.extend(met.data)
            n_accepted += len(accepted)
        n_tried += size
        if n_accepted * rules.MAX_TRIES_PER_STREAMLINE < n_tried:
            raise rules.too_few_accepted(n_accepted, n_tried)
    offsets = offsets_of(np.concatenate(counts)[:n_seeds])
    words = np.frombuffer(visits, np.uint32)[: offsets[-1]]
    return Candidates(np.concatenate(attempts)[:n_seeds], words, offsets)


def retrace(tracker: Tracker, attempts: np.ndarray) -> Iterator[Streamlines]:
    for start in range(0, len(attempts), ATTEMPTS_AT_ONCE):
        tasks = _tasks(attempts[start : start + ATTEMPTS_AT_ONCE])
        yield from (lines for _, lines in parallel_map(tracker.trace, tasks))


def _tasks(attempts: np.ndarray) -> list[np.ndarray]:
    return np.split(attempts, range(ATTEMPTS_PER_TASK, len(attempts), ATTEMPTS_PER_TASK))

"""Removal of streamlines until their density follows that of the fibres (Smith et al., 2013).

The cost is the weighted sum over fixels of (scale × streamline length − fibre density)². For its
length, a streamline lowers it most by leaving if the mean excess along it is highest.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from bids_app.participant.connectome.tractography.fixels import LENGTH_BITS, LENGTH_MASK, Fixels
from bids_app.runtime.parallel import parallel_map

# Of those that are left, the share that one round considers for removal.
SHARE_PER_ROUND = 0.08
BLOCK_STREAMLINES = 200_000
# The columns of the table of fixels, which a visit then reads from one cache line.
WEIGHT, DENSITY, LENGTH = range(3)


@dataclass(frozen=True)
class Selection:
    kept: np.ndarray
    """The numbers of the streamlines, in order."""
    misfit_before: float
    misfit_after: float
    """The cost, as a share of what it would be with no streamlines."""


def select(visits: np.ndarray, offsets: np.ndarray, fixels: Fixels, n_kept: int) -> Selection:
    table = np.column_stack([fixels.weight, fixels.density, np.zeros(len(fixels.weight))])
    _add_lengths(visits, table)
    before = _misfit(table)
    kept = np.arange(len(offsets) - 1)
    while len(kept) > n_kept:
        kept = _remove_some(visits, offsets, table, kept, len(kept) - n_kept)
    return Selection(kept, before, _misfit(table))


def _remove_some(
    visits: np.ndarray, offsets: np.ndarray, table: np.ndarray, kept: np.ndarray, most: int
) -> np.ndarray:
    scale = _scale(table)
    blocks = np.split(kept, range(BLOCK_STREAMLINES, len(kept), BLOCK_STREAMLINES))
    excess = np.concatenate(
        parallel_map(lambda lines: _excesses(visits, offsets, table, scale, lines), blocks)
    )
    rank = int(len(kept) * (1 - SHARE_PER_ROUND))
    bar = np.partition(excess, rank)[rank]
    worst = np.flatnonzero(excess >= bar)
    worst = worst[np.argsort(-excess[worst], kind="stable")]
    removed = _remove_above(visits, offsets, table, scale, kept[worst], bar, most)
    return np.delete(kept, worst[removed])


def _scale(table: np.ndarray) -> float:
    weight, density, length = table.T
    return float(np.sum(weight * density) / max(np.sum(weight * length), 1e-9))


def _misfit(table: np.ndarray) -> float:
    weight, density, length = table.T
    cost = np.sum(weight * (_scale(table) * length - density) ** 2)
    return float(cost / max(np.sum(weight * density**2), 1e-9))


@njit(cache=True, nogil=True)
def _add_lengths(visits: np.ndarray, table: np.ndarray) -> None:
    for visit in visits:
        table[visit >> LENGTH_BITS, LENGTH] += visit & LENGTH_MASK


@njit(cache=True, nogil=True)
def _excess(visits: np.ndarray, start: int, stop: int, table: np.ndarray, scale: float) -> float:
    """A streamline that meets no fibres has nothing to speak for it, and goes first."""
    total = weights = 0.0
    for at in range(start, stop):
        visit = visits[np.uint64(at)]
        fixel, length = np.uint32(visit >> LENGTH_BITS), float(visit & LENGTH_MASK)
        weight = table[fixel, WEIGHT] * length
        total += weight * (scale * (table[fixel, LENGTH] - length / 2) - table[fixel, DENSITY])
        weights += weight
    return total / weights if weights else np.inf


@njit(cache=True, nogil=True)
def _excesses(
    visits: np.ndarray, offsets: np.ndarray, table: np.ndarray, scale: float, lines: np.ndarray
) -> np.ndarray:
    excess = np.empty(len(lines))
    for n, line in enumerate(lines):
        excess[n] = _excess(visits, offsets[line], offsets[line + 1], table, scale)
    return excess


@njit(cache=True, nogil=True)
def _remove_above(
    visits: np.ndarray,
    offsets: np.ndarray,
    table: np.ndarray,
    scale: float,
    lines: np.ndarray,
    bar: float,
    most: int,
) -> np.ndarray:
    """Each removal lowers its neighbours' excess, so each is judged again when its turn comes."""
    removed = np.zeros(len(lines), np.bool_)
    for n, line in enumerate(lines):
        start, stop = offsets[line], offsets[line + 1]
        if most and (n == 0 or _excess(visits, start, stop, table, scale) >= bar):
            for at in range(start, stop):
                table[visits[at] >> LENGTH_BITS, LENGTH] -= visits[at] & LENGTH_MASK
            removed[n], most = True, most - 1
    return removed

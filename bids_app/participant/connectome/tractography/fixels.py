"""The bundles within each voxel (fixels), and how far each streamline runs along them."""

from typing import NamedTuple

import numpy as np
from numba import njit

from bids_app.participant.connectome.tractography.orientations import (
    BLOCK_VOXELS,
    LEVELS_PER_UNIT,
    Orientations,
)
from bids_app.participant.connectome.tractography.sphere import N_AXES, axes, peaks
from bids_app.participant.connectome.tractography.stepping import coordinate
from bids_app.participant.connectome.tractography.streamlines import Streamlines, offsets_of

MIN_PEAK = 0.1
MIN_WHITE = 0.01
# A visit is one 32-bit word: the fixel, then the length in it.
LENGTH_BITS = 8
LENGTH_MASK = 2**LENGTH_BITS - 1
UNITS_PER_MM = 8


class Fixels(NamedTuple):
    first: np.ndarray
    """Where the fixels of each row of `Orientations` start, and where the last end."""
    directions: np.ndarray
    density: np.ndarray
    """The integral of the lobe."""
    weight: np.ndarray
    """How far the density is to be trusted."""


def find_fixels(field: Orientations, white: np.ndarray) -> Fixels:
    """`white` is the share of white matter in each voxel of the mask."""
    white = np.concatenate([[0], white])
    useful, found = np.flatnonzero(white > MIN_WHITE), []
    for block in np.array_split(useful, len(useful) // BLOCK_VOXELS + 1):
        amplitudes = field.amplitudes[block]
        voxels, tips = np.nonzero(peaks(amplitudes) & (amplitudes >= MIN_PEAK * LEVELS_PER_UNIT))
        found.append([block[voxels], tips])
    rows, tips = np.hstack(found)
    first = offsets_of(np.bincount(rows, minlength=len(white)))
    sampled = axes().astype(np.float32)
    sums = _sum_lobes(field.amplitudes, first, sampled[tips], sampled)
    density = sums * 4 * np.pi / N_AXES / LEVELS_PER_UNIT
    return Fixels(first, sampled[tips], density, white[rows] ** 2)


def list_visits(
    lines: Streamlines, field: Orientations, fixels: Fixels
) -> tuple[np.ndarray, np.ndarray]:
    """All streamlines' visits to fixels, and how many each one makes."""
    visits, counts = np.empty(len(lines.points), np.uint32), np.zeros(len(lines), np.int32)
    _visit(lines.points, lines.offsets, field, fixels.first, fixels.directions, visits, counts)
    return visits[: counts.sum()].copy(), counts


@njit(cache=True, nogil=True, forceinline=True)
def _nearest(directions: np.ndarray, start: int, stop: int, u: float, v: float, w: float) -> int:
    best, closest = -1, np.float32(-1)
    for fixel in range(start, stop):
        along = abs(directions[fixel, 0] * u + directions[fixel, 1] * v + directions[fixel, 2] * w)
        if along > closest:
            best, closest = fixel, along
    return best


@njit(cache=True, nogil=True)
def _sum_lobes(
    amplitudes: np.ndarray, first: np.ndarray, directions: np.ndarray, sampled: np.ndarray
) -> np.ndarray:
    sums = np.zeros(len(directions))
    for row in range(len(amplitudes)):
        if first[row] < first[row + 1]:
            for axis in range(N_AXES):
                u, v, w = sampled[axis, 0], sampled[axis, 1], sampled[axis, 2]
                fixel = _nearest(directions, first[row], first[row + 1], u, v, w)
                sums[fixel] += amplitudes[row, axis]
    return sums


@njit(cache=True, nogil=True)
def _visit(
    points: np.ndarray,
    offsets: np.ndarray,
    field: Orientations,
    first: np.ndarray,
    directions: np.ndarray,
    visits: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Each step counts in the voxel of its middle, for the fixel most nearly along it."""
    n, half = 0, np.float32(0.5)
    for line in range(len(counts)):
        previous = -1
        for at in range(offsets[line], offsets[line + 1] - 1):
            x, y, z = points[at, 0], points[at, 1], points[at, 2]
            u, v, w = points[at + 1, 0] - x, points[at + 1, 1] - y, points[at + 1, 2] - z
            x, y, z = x + half * u, y + half * v, z + half * w
            row = field.rows[
                int(coordinate(field, 0, x, y, z) + half),
                int(coordinate(field, 1, x, y, z) + half),
                int(coordinate(field, 2, x, y, z) + half),
            ]
            fixel = _nearest(directions, first[row], first[row + 1], u, v, w)
            if fixel < 0:
                continue
            length = int(np.sqrt(u * u + v * v + w * w) * UNITS_PER_MM + half)
            if fixel == previous and (visits[n - 1] & LENGTH_MASK) + length <= LENGTH_MASK:
                visits[n - 1] += length
            else:
                visits[n] = (fixel << LENGTH_BITS) + length
                n, previous = n + 1, fixel
                counts[line] += 1

"""One step of a streamline: a turn drawn from the fibre orientations just ahead of it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from bids_app.participant.connectome.tractography.orientations import LEVELS_PER_UNIT, Orientations
from bids_app.participant.connectome.tractography.rules import MAX_TURN_DEGREES, MIN_AMPLITUDE
from bids_app.participant.connectome.tractography.sphere import N_AXES, axes

CUTOFF = np.float32(MIN_AMPLITUDE * LEVELS_PER_UNIT)
MAX_DRAWS = 150
ONE = np.float32(1)


class Cones(NamedTuple):
    """A heading is an axis of the sphere, plus N_AXES if it points the opposite way."""

    vectors: np.ndarray
    turns: np.ndarray
    """(headings, n, 2): each heading that is within reach, and the axis halfway to it."""
    n_turns: np.ndarray


@cache
def cones() -> Cones:
    vectors = np.vstack([axes(), -axes()])
    within = vectors @ vectors.T >= np.cos(np.radians(MAX_TURN_DEGREES))
    counts = within.sum(axis=1)
    turns = np.zeros((len(vectors), counts.max(), 2), np.uint16)
    # Two axes can be equally near halfway. Always taking the first would bend streamlines its way.
    jitter = np.random.default_rng(0).normal(0, 1e-3, (*turns.shape[:2], 3))
    for heading, count in enumerate(counts):
        ends = np.flatnonzero(within[heading])
        halfway = vectors[heading] + vectors[ends] + jitter[heading, :count]
        turns[heading, :count] = np.column_stack([ends, abs(halfway @ axes().T).argmax(axis=1)])
    return Cones(vectors.astype(np.float32), turns, counts)


@njit(cache=True, nogil=True, forceinline=True)
def draw(state: Any) -> tuple[Any, Any, Any]:
    """SplitMix64. Returns the next state and two numbers in [0, 1)."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    high, low = np.int64(bits >> np.uint64(32)), np.int64(bits & np.uint64(0xFFFFFFFF))
    return state, high * 2.0**-32, low * 2.0**-32


@njit(cache=True, nogil=True, forceinline=True)
def coordinate(field: Orientations, axis: int, x: Any, y: Any, z: Any) -> Any:
    """A point's place along an axis of the table's grid. Beyond it, in the empty margin."""
    m = field.to_voxels
    place = m[axis, 0] * x + m[axis, 1] * y + m[axis, 2] * z + m[axis, 3]
    return min(max(place, np.float32(0)), np.float32(field.rows.shape[axis] - 1.001))


@njit(cache=True, nogil=True, forceinline=True)
def surroundings(field: Orientations, x: Any, y: Any, z: Any) -> tuple[Any, Any]:
    """The rows of the eight voxels around a point, and their trilinear weights."""
    u, v, w = (
        coordinate(field, 0, x, y, z),
        coordinate(field, 1, x, y, z),
        coordinate(field, 2, x, y, z),
    )
    i, j, k = np.uint32(u), np.uint32(v), np.uint32(w)
    u, v, w = u - np.float32(i), v - np.float32(j), w - np.float32(k)
    a, b, c, d = (ONE - u) * (ONE - v), (ONE - u) * v, u * (ONE - v), u * v
    r = field.rows
    rows = (
        r[i, j, k], r[i, j + 1, k], r[i + 1, j, k], r[i + 1, j + 1, k],
        r[i, j, k + 1], r[i, j + 1, k + 1], r[i + 1, j, k + 1], r[i + 1, j + 1, k + 1],
    )  # fmt: skip
    s = ONE - w
    return rows, (a * s, b * s, c * s, d * s, a * w, b * w, c * w, d * w)


@njit(cache=True, nogil=True, forceinline=True, fastmath={"reassoc", "contract"})
def interpolate(table: np.ndarray, around: Any, column: int) -> Any:
    rows, weights = around
    total = np.float32(0)
    for corner in range(8):
        total += weights[corner] * np.float32(table[np.uint32(rows[corner]), np.uint32(column)])
    return total


@njit(cache=True, nogil=True, forceinline=True)
def first_heading(field: Orientations, around: Any, state: Any) -> tuple[Any, int]:
    """Any heading along which there are fibres, or -1."""
    for _ in range(MAX_DRAWS):
        state, pick, _ = draw(state)
        heading = int(pick * 2 * N_AXES)
        if interpolate(field.amplitudes, around, heading % N_AXES) >= CUTOFF:
            return state, heading
    return state, -1


@njit(cache=True, nogil=True, forceinline=True)
def next_heading(
    field: Orientations, cone: Cones, around: Any, heading: int, state: Any
) -> tuple[Any, int, Any]:
    """The heading at the end of the next arc, or -1, and the amplitude along it.

    An arc's probability is middle^(1/2) × end^(1/8), the weights that iFOD2 gives those parts.
    """
    top = interpolate(field.highest, around, 0)
    if top >= CUTOFF:
        ceiling = top**5
        for _ in range(MAX_DRAWS):
            state, pick, chance = draw(state)
            turn = np.uint32(pick * cone.n_turns[heading])
            onward = int(cone.turns[heading, turn, 0])
            middle = interpolate(field.amplitudes, around, cone.turns[heading, turn, 1])
            end = interpolate(field.amplitudes, around, onward % N_AXES)
            # One branch, not three: the processor cannot guess any of them.
            if (min(middle, end) >= CUTOFF) & (chance**8 * ceiling < middle**4 * end):
                return state, onward, end
    return state, -1, top

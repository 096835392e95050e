"""Anatomically constrained probabilistic tracking (Smith et al., 2012), with backtracking.

A streamline depends only on the run's seed and on the number of its attempt. So it need not be
stored while the filter decides: it is traced again if it is kept.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit

from bids_app.participant.connectome.tractography.compartments import (
    CORTEX,
    DEEP_GREY,
    OUTSIDE,
    WHITE,
    Compartments,
)
from bids_app.participant.connectome.tractography.orientations import Orientations
from bids_app.participant.connectome.tractography.rules import (
    MAX_LENGTH_MM,
    MIN_LENGTH_MM,
    STEP_MM,
    too_few_accepted,
)
from bids_app.participant.connectome.tractography.sphere import N_AXES
from bids_app.participant.connectome.tractography.stepping import (
    Cones,
    cones,
    draw,
    first_heading,
    next_heading,
    surroundings,
)
from bids_app.participant.connectome.tractography.streamlines import Streamlines

# The last step at each end may be half as long, and reaches a little into grey matter.
MIN_STEPS = round(MIN_LENGTH_MM / STEP_MM) + 1
MAX_STEPS = round(MAX_LENGTH_MM / STEP_MM)
HALF_STEP = np.float32(STEP_MM / 2)
MAX_RETREATS = 24
RETREATS_PER_STEP = 2


@dataclass(frozen=True)
class Tracker:
    field: Orientations
    classes: np.ndarray
    corner: np.ndarray
    """The outer corner of the first cell of `classes`, in millimetres."""
    seeds: np.ndarray
    """(n, 3): the cells of white matter."""
    key: np.uint64

    @classmethod
    def of(cls, field: Orientations, compartments: Compartments, seed: int) -> "Tracker":
        classes = compartments.classes
        corner = (classes.affine[:3, 3] - 0.5).astype(np.float32)
        seeds = np.ascontiguousarray(np.argwhere(compartments.seeds.data), np.int16)
        if not len(seeds):
            raise too_few_accepted(0, 0)
        key = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
        return cls(field, classes.data, corner, seeds, key)

    def trace(self, attempts: np.ndarray) -> tuple[np.ndarray, Streamlines]:
        """The numbers of the attempts that were accepted, and their streamlines."""
        points = np.empty((len(attempts) * (MAX_STEPS + 1), 3), np.float32)
        offsets = np.zeros(len(attempts) + 1, np.int64)
        states = attempts.astype(np.uint64) * np.uint64(0xD1342543DE82EF95) + self.key
        _trace(self.field, cones(), self.classes, self.corner, self.seeds, states, points, offsets)
        lines = Streamlines(points[: offsets[-1]].copy(), np.unique(offsets))
        return attempts[np.diff(offsets) > 0], lines


@njit(cache=True, nogil=True)
def _trace(
    field: Orientations,
    cone: Cones,
    classes: np.ndarray,
    corner: np.ndarray,
    seeds: np.ndarray,
    states: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Fill `points` and `offsets`. A rejected attempt takes up no points."""
    halves = np.empty((2, MAX_STEPS + 2, 3), np.float32)
    headings = np.empty(MAX_STEPS + 2, np.int64)
    for attempt, state in enumerate(states):
        start = offsets[attempt + 1] = offsets[attempt]
        state, pick, _ = draw(state)
        for axis in range(3):
            state, within, _ = draw(state)
            place = corner[axis] + seeds[int(pick * len(seeds)), axis] + within
            halves[0, 0, axis] = halves[1, 0, axis] = place
        around = surroundings(field, halves[0, 0, 0], halves[0, 0, 1], halves[0, 0, 2])
        state, heading = first_heading(field, around, state)
        if heading < 0:
            continue
        headings[0] = heading
        state, back = _extend(field, cone, classes, corner, halves[0], headings, MAX_STEPS, state)
        if back == 0:
            continue
        headings[0], room = (heading + N_AXES) % (2 * N_AXES), MAX_STEPS - back
        state, forth = _extend(field, cone, classes, corner, halves[1], headings, room, state)
        if forth == 0 or back + forth < MIN_STEPS:
            continue
        for step in range(-back, forth + 1):
            for axis in range(3):
                points[start + back + step, axis] = halves[int(step > 0), abs(step), axis]
        offsets[attempt + 1] = start + back + forth + 1


@njit(cache=True, nogil=True)
def _extend(
    field: Orientations,
    cone: Cones,
    classes: np.ndarray,
    corner: np.ndarray,
    path: np.ndarray,
    headings: np.ndarray,
    max_steps: int,
    state: Any,
) -> tuple[Any, int]:
    """Track from the first point of `path`. Returns the steps taken to a valid end, or 0."""
    vectors = cone.vectors
    steps = furthest = retreats = 0
    weakest_step, weakest = 0, np.float32(np.inf)  # in deep grey matter
    while steps < max_steps:
        x, y, z, heading = path[steps, 0], path[steps, 1], path[steps, 2], headings[steps]
        u, v, w = vectors[heading, 0], vectors[heading, 1], vectors[heading, 2]
        around = surroundings(field, x + HALF_STEP * u, y + HALF_STEP * v, z + HALF_STEP * w)
        state, heading, amplitude = next_heading(field, cone, around, heading, state)
        if heading >= 0:
            u, v, w = u + vectors[heading, 0], v + vectors[heading, 1], w + vectors[heading, 2]
            scale = HALF_STEP / np.sqrt(u * u + v * v + w * w)
            # Looking halfway too keeps a step from leaping over a thin sheet of tissue.
            for _ in range(2):
                x, y, z = x + scale * u, y + scale * v, z + scale * w
                tissue = classes[int(x - corner[0]), int(y - corner[1]), int(z - corner[2])]
                if tissue != WHITE and tissue != DEEP_GREY:
                    break
            steps += 1
            path[steps, 0], path[steps, 1], path[steps, 2], headings[steps] = x, y, z, heading
            if tissue in (CORTEX, OUTSIDE):
                return state, steps
            if tissue == DEEP_GREY:
                if amplitude < weakest:
                    weakest_step, weakest = steps, amplitude
                continue
            # What enters a nucleus ends there, where the fibres along it were fewest.
            if weakest_step:
                return state, weakest_step
            if tissue == WHITE:
                continue
        elif weakest_step:
            return state, steps

        # It ran into fluid or out of fibres. Go back, further after each failure to get past.
        if steps > furthest:
            furthest, retreats = steps, 0
        steps = furthest - 1 - retreats // RETREATS_PER_STEP
        retreats += 1
        if steps < 0 or retreats > MAX_RETREATS:
            break
    return state, 0

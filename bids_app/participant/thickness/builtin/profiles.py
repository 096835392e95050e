"""The two edges of the cortex, found in the intensities along each normal of the white surface."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.spatial import KDTree

from bids_app.formats.images import Volume
from bids_app.participant.thickness.builtin.mesh import Mesh
from bids_app.participant.thickness.builtin.sampling import sample

STEP_MM = 1 / 3
# In steps: the profile's reach into white matter and out of it, and the inner edge's freedom.
INWARD, OUTWARD, FREEDOM = 7, 20, 4
# A blurred edge has faded this many steps beyond its middle.
TAIL = 4
# A rise of this share of the grey-white contrast is the opposite bank, or dura.
RISE = 0.2
# A dip with this share of fluid is no noise, so any rise after it counts.
SURELY_FLUID = 0.4
# Blur alone makes 1 mm of grey where white matter meets fluid, as at the wall of a ventricle.
THINNEST_MM, THICKEST_MM = 1.2, 5.0
# Rounds of averaging over neighbours. The Gaussian that n rounds make has an SD of √n / 2 mm.
NARROW, WIDE = 4, 40
PASSES = 3


@dataclass(frozen=True)
class Ribbon:
    """A row for each vertex of the white surface."""

    inner: np.ndarray
    outer: np.ndarray
    normals: np.ndarray

    @property
    def middle(self) -> np.ndarray:
        return (self.inner + self.outer) / 2

    @property
    def has_grey(self) -> np.ndarray:
        return np.linalg.norm(self.outer - self.inner, axis=1) >= THINNEST_MM

    def thickness(self, cortex: np.ndarray) -> np.ndarray:
        """At `cortex`: the mean of the shortest ways from each edge to the other."""
        inner, outer = self.inner[cortex], self.outer[cortex]
        ways = [
            KDTree(end, balanced_tree=False).query(start, distance_upper_bound=THICKEST_MM)[0]
            for start, end in ((inner, outer), (outer, inner))
        ]
        return np.minimum(ways, THICKEST_MM).mean(axis=0)


def find_ribbon(t1w: Volume, white: Mesh, cortex: np.ndarray, levels: np.ndarray) -> Ribbon:
    """`cortex` marks the vertices that face it. `levels` are of fluid, grey and white matter."""
    white = white.faired(2)
    normals, weights = white.normals(NARROW), cortex + np.float32(1e-4)
    offsets = STEP_MM * np.arange(-INWARD, OUTWARD + 1)
    profiles = np.column_stack([sample(t1w, white.points + mm * normals) for mm in offsets])
    # Averaging along the sheet removes noise without blurring either edge.
    profiles = white.average(profiles, weights, NARROW)
    bright = white.average(profiles[:, : INWARD + 1].max(axis=1), weights, NARROW)
    grey, rows = np.full_like(bright, levels[1]), np.arange(len(bright))
    least_contrast = float(levels[2] - levels[1]) / 4
    for _ in range(PASSES - 1):
        # Myelin brightens some cortex, so its own intensity is read halfway through it.
        middle = _edges(profiles, bright, grey, float(levels[0])).mean(axis=1)
        below, beyond = middle.astype(int), middle % 1
        found = (1 - beyond) * profiles[rows, below] + beyond * profiles[rows, below + 1]
        grey = np.minimum(white.average(found, weights, WIDE), bright - least_contrast)
    edges = STEP_MM * (_edges(profiles, bright, grey, float(levels[0])) - INWARD)
    inner, outer = white.average(edges, weights, NARROW).T[..., None]
    return Ribbon(white.points + inner * normals, white.points + outer * normals, normals)


@njit(cache=True, nogil=True)
def _edges(profiles: np.ndarray, white: np.ndarray, grey: np.ndarray, fluid: float) -> np.ndarray:
    edges = np.empty((len(profiles), 2), np.float32)
    for n in range(len(profiles)):
        inner = _crossing(profiles[n], (white[n] + grey[n]) / 2)
        outer = _end_of_grey(profiles[n], int(inner) + 1, white[n], grey[n], fluid)
        edges[n, 0], edges[n, 1] = inner, max(inner, outer)
    return edges


@njit(cache=True, nogil=True)
def _crossing(profile: np.ndarray, level: float) -> float:
    """Where the profile falls through `level`, next to the first surface."""
    at = INWARD
    while at > INWARD - FREEDOM and profile[at] < level:
        at -= 1
    while at < INWARD + FREEDOM and profile[at + 1] >= level:
        at += 1
    if profile[at] >= level > profile[at + 1]:
        return at + (profile[at] - level) / (profile[at] - profile[at + 1])
    return float(at)


@njit(cache=True, nogil=True)
def _end_of_grey(profile: np.ndarray, start: int, white: float, grey: float, fluid: float) -> float:
    """The darkest point before the next bank, less all the fluid on the way there.

    Blur moves fluid about but keeps its sum, so this holds in a sulcus narrower than a voxel.
    """
    darkest, end, fluid_steps, before, in_fluid = profile[start], float(start), 0.0, 0.0, 0
    doubt = 1.0
    for at in range(start + 1, len(profile)):
        if profile[at] > darkest + doubt * RISE * (white - grey) or in_fluid == TAIL:
            break
        share = min(max((grey - profile[at]) / max(grey - fluid, 1e-6), 0.0), 1.0)
        fluid_steps += (before + share) / 2
        before = share
        if in_fluid or share > 0.5:
            in_fluid += 1
        if profile[at] < darkest:
            darkest, end = profile[at], at - fluid_steps
            doubt = max(1 - share / SURELY_FLUID, 0.0)
    return end

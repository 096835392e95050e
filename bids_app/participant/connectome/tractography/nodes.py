"""An atlas fitted to a person's grey matter, and the region in which a streamline ends."""

from itertools import product

import numpy as np
from nibabel.affines import apply_affine
from numba import njit

from bids_app.formats.images import Volume
from bids_app.participant.tissues import Tissues

REACH_MM = 4.5
# A label that fell in a fissure or a gyrus's core fits either side, so those on grey come first.
HANDICAP_MM = 1.5
TIE_MM = 0.05
MIN_GREY = 0.25
END_RADIUS_MM = 2.0


def place_nodes(labels: Volume, tissues: Tissues, deep: Volume, *, into_white_mm: float) -> Volume:
    """Give grey matter the nearest label along the grey ribbon, then spread into white matter.

    A region belongs to the part of `deep` that holds most of it, and spreads only in that part.
    """
    atlas, parts = (np.rint(volume.data).astype(np.int32) for volume in (labels, deep))
    n_parts, labelled = parts.max() + 1, atlas > 0
    pairs = atlas[labelled] * n_parts + parts[labelled]
    home = np.bincount(pairs, minlength=(atlas.max() + 1) * n_parts).reshape(-1, n_parts).argmax(1)
    gm, wm = tissues.gm.data, tissues.wm.data
    solid = gm + wm >= 0.5
    # The thalamus looks white, so a deep region is taken at the atlas's word.
    own = solid & (home[atlas] > 0)
    atlas[~own & (home[atlas] != parts)] = 0
    grey = (gm >= wm) & (gm >= MIN_GREY) | own | solid & (parts > 0)

    reach = max(REACH_MM, HANDICAP_MM + labels.voxel_mm.max())
    start = np.where(grey, 0, HANDICAP_MM)
    nodes = _spread(labels.like(atlas), start, grey, parts, home, reach) * grey
    if into_white_mm > 0:
        nodes = _spread(labels.like(nodes), 0, solid & ~grey, parts, home, into_white_mm)
    return labels.like(nodes)


def _spread(
    labels: Volume,
    start_mm: np.ndarray | float,
    passable: np.ndarray,
    parts: np.ndarray,
    home: np.ndarray,
    reach_mm: float,
) -> np.ndarray:
    """Label the `passable` voxels that a path of at most `reach_mm` through them leads to."""
    nodes = np.ascontiguousarray(np.pad(labels.data, 1))
    # Ties are common on a grid, and would all go to the label on the left.
    start_mm = start_mm - TIE_MM * np.random.default_rng(0).random(labels.data.shape, np.float32)
    distance = np.where(labels.data > 0, start_mm, reach_mm + 1e-3).astype(np.float32)
    moves = np.array([move for move in product((-1, 0, 1), repeat=3) if any(move)])
    free = np.flatnonzero(np.pad(passable & (labels.data == 0), 1))
    _relax(
        nodes.ravel(),
        np.pad(distance, 1).ravel(),
        free,
        np.pad(parts, 1).ravel()[free],
        home,
        moves @ nodes.strides // nodes.itemsize,
        np.linalg.norm(moves @ labels.affine[:3, :3].T, axis=1),
    )
    return nodes[1:-1, 1:-1, 1:-1]


@njit(cache=True, nogil=True)
def _relax(
    nodes: np.ndarray,
    distance: np.ndarray,
    free: np.ndarray,
    parts: np.ndarray,
    home: np.ndarray,
    moves: np.ndarray,
    moves_mm: np.ndarray,
) -> None:
    changed = True
    while changed:
        changed = False
        for n, voxel in enumerate(free):
            for move in range(len(moves)):
                source = voxel + moves[move]
                through = distance[source] + moves_mm[move]
                node = nodes[source]
                if node and through < distance[voxel] - 1e-4 and home[node] == parts[n]:
                    nodes[voxel], distance[voxel], changed = node, through, True


class NodeFinder:
    """The nearest labelled voxel within `radius_mm` of a point, as tck2connectome finds it."""

    def __init__(self, nodes: Volume) -> None:
        self.radius_mm = max(END_RADIUS_MM, float(nodes.voxel_mm.max()))
        self._labels = np.ascontiguousarray(np.rint(nodes.data), np.uint16)
        self._affine = nodes.affine
        self._span = self.radius_mm * np.linalg.norm(np.linalg.inv(nodes.affine[:3, :3]), axis=1)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The node at each of the (..., 3) points, or 0."""
        voxels = apply_affine(np.linalg.inv(self._affine), points.reshape(-1, 3))
        low = np.ceil(voxels - self._span).clip(0).astype(np.int64)
        high = np.minimum(np.floor(voxels + self._span) + 1, self._labels.shape).astype(np.int64)
        linear = np.ascontiguousarray(self._affine[:3, :3])
        found = _nearest_label(self._labels, linear, voxels, low, high, self.radius_mm)
        return found.reshape(points.shape[:-1])


@njit(cache=True, nogil=True)
def _nearest_label(
    labels: np.ndarray,
    linear: np.ndarray,
    voxels: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    radius_mm: float,
) -> np.ndarray:
    found = np.zeros(len(voxels), np.uint16)
    for n in range(len(voxels)):
        nearest = radius_mm**2
        for i in range(low[n, 0], high[n, 0]):
            for j in range(low[n, 1], high[n, 1]):
                for k in range(low[n, 2], high[n, 2]):
                    if labels[i, j, k]:
                        u, v, w = i - voxels[n, 0], j - voxels[n, 1], k - voxels[n, 2]
                        squared = 0.0
                        for a in range(3):
                            squared += (linear[a, 0] * u + linear[a, 1] * v + linear[a, 2] * w) ** 2
                        if squared < nearest:
                            found[n], nearest = labels[i, j, k], squared
    return found

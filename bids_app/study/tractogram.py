"""Which streamlines pass through each skeleton voxel, and which nodes they join."""

from dataclasses import dataclass

import numpy as np
from numba import njit


@dataclass(frozen=True)
class TractogramIndex:
    """Streamlines are listed by cell: the person's cubic millimetre that holds a skeleton voxel."""

    skeleton_voxels: np.ndarray
    """Each skeleton voxel's flat index in the template's grid."""
    cells: np.ndarray
    """Each skeleton voxel's cell, or -1 where the scan does not cover it."""
    offsets: np.ndarray
    """Where each cell's list starts in `gaps`, and where the last ends."""
    gaps: np.ndarray
    """Differences between the rising numbers of a cell's streamlines, starting from -1.

    Each takes 7 bits a byte, lowest first. The eighth bit says that more follow.
    """
    ends: dict[str, np.ndarray]
    """For each atlas, (streamlines, 2) nodes counted from 1; 0 where an end is in none."""
    n_nodes: dict[str, int]

    @classmethod
    def build(
        cls,
        skeleton_voxels: np.ndarray,
        cells: np.ndarray,
        crossed: np.ndarray,
        n_crossed: np.ndarray,
        ends: dict[str, np.ndarray],
        n_nodes: dict[str, int],
    ) -> "TractogramIndex":
        """`crossed` lists the cells of one streamline after another, `n_crossed` of them each."""
        ends = {atlas: np.sort(pairs, axis=1).astype(np.uint16) for atlas, pairs in ends.items()}
        # Streamlines that join the same nodes run together, so their gaps fit in single bytes.
        keys = [
            column
            for atlas in sorted(ends, key=n_nodes.__getitem__)
            for column in ends[atlas].T[::-1]
        ]
        order = np.lexsort(keys) if keys else np.arange(len(n_crossed))
        stops = np.cumsum(n_crossed, dtype=np.int64)
        spans = crossed, (stops - n_crossed)[order], stops[order]

        sizes = np.zeros(cells.max(initial=-1) + 1, np.int64)
        _encode(*spans, sizes, np.empty(0, np.uint8))
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        gaps = np.empty(offsets[-1], np.uint8)
        _encode(*spans, offsets[:-1].copy(), gaps)
        ordered = {atlas: pairs[order] for atlas, pairs in ends.items()}
        return cls(skeleton_voxels, cells, offsets, gaps, ordered, dict(n_nodes))

    def network(self, voxels: np.ndarray, atlas: str) -> np.ndarray:
        """Nodes × nodes counts of the streamlines through any of `voxels`, each counted once.

        `voxels` are positions in `skeleton_voxels`, or a mask over them.
        """
        cells = np.unique(self.cells[voxels]) if len(voxels) else self.cells[:0]
        cells, ends = cells[cells >= 0], self.ends[atlas]
        passing = np.zeros(len(ends), bool)
        _mark(self.gaps, self.offsets[cells], self.offsets[cells + 1], passing)
        return count_edges(ends.compress(passing, axis=0), self.n_nodes[atlas])


def count_edges(ends: np.ndarray, n_nodes: int) -> np.ndarray:
    """A symmetric matrix with a zero diagonal, from (streamlines, 2) nodes counted from 1."""
    size = n_nodes + 1
    pairs = ends[:, 0].astype(np.intp) * size + ends[:, 1]
    counts = np.bincount(pairs, minlength=size**2).reshape(size, size)[1:, 1:]
    np.fill_diagonal(counts, 0)
    return counts + counts.T


@njit(cache=True, nogil=True)
def _encode(
    crossed: np.ndarray, starts: np.ndarray, stops: np.ndarray, places: np.ndarray, gaps: np.ndarray
) -> None:
    """Write each cell's list from its place onwards. With no room in `gaps`, only measure it."""
    previous = np.full(len(places), -1)
    for line in range(len(starts)):
        for at in range(starts[line], stops[line]):
            cell = crossed[at]
            gap, previous[cell] = line - previous[cell], line
            while gap:
                if len(gaps):
                    gaps[places[cell]] = (gap & 127) | (128 if gap > 127 else 0)
                places[cell] += 1
                gap >>= 7


@njit(cache=True, nogil=True, boundscheck=True)
def _mark(gaps: np.ndarray, starts: np.ndarray, stops: np.ndarray, passing: np.ndarray) -> None:
    for cell in range(len(starts)):
        line, shift = -1, 0
        for at in range(starts[cell], stops[cell]):
            line += (gaps[at] & 127) << shift
            if gaps[at] > 127:
                shift += 7
            else:
                passing[line], shift = True, 0

"""What is kept of streamlines as they go by: their nodes, their skeleton cells and a sample."""

import numpy as np

from bids_app.formats.images import Volume
from bids_app.participant.connectome.tractography.cells import SkeletonCells
from bids_app.participant.connectome.tractography.nodes import NodeFinder
from bids_app.participant.connectome.tractography.streamlines import Streamlines
from bids_app.study.tractogram import TractogramIndex, count_edges

SAMPLE_SIZE = 5000


class Tally:
    def __init__(
        self, nodes: dict[str, Volume], n_nodes: dict[str, int], skeleton_points: np.ndarray
    ) -> None:
        self.sample: list[np.ndarray] = []
        self._n_nodes = {atlas: n_nodes[atlas] for atlas in nodes}
        self._finders = {atlas: NodeFinder(labels) for atlas, labels in nodes.items()}
        self._cells = SkeletonCells(skeleton_points)
        self._ends: dict[str, list[np.ndarray]] = {atlas: [] for atlas in nodes}
        self._lengths: list[np.ndarray] = []
        self._joining: list[np.ndarray] = []
        self._crossed: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, lines: Streamlines) -> None:
        # Seeds come in random order, so the first streamlines are a fair sample.
        room = min(SAMPLE_SIZE - len(self.sample), len(lines))
        self.sample += [lines[n].copy() for n in range(room)]
        self._lengths.append(lines.lengths_mm)
        joining = np.zeros(len(lines), bool)
        for atlas, find in self._finders.items():
            self._ends[atlas].append(ends := find(lines.ends))
            joining |= ends.all(axis=1) & (ends[:, 0] != ends[:, 1])
        # A streamline that is an edge of no atlas adds to no network, so the index leaves it out.
        self._joining.append(joining)
        self._crossed.append(self._cells.crossed(lines, joining))

    @property
    def ends(self) -> dict[str, np.ndarray]:
        return {atlas: np.concatenate(batches) for atlas, batches in self._ends.items()}

    def matrices(self) -> dict[str, np.ndarray]:
        return {atlas: count_edges(ends, self._n_nodes[atlas]) for atlas, ends in self.ends.items()}

    def index(self, skeleton_voxels: np.ndarray) -> TractogramIndex:
        joining = np.concatenate(self._joining)
        crossed, n_crossed = map(np.concatenate, zip(*self._crossed, strict=True))
        ends = {atlas: pairs[joining] for atlas, pairs in self.ends.items()}
        cells = self._cells.of_voxels
        return TractogramIndex.build(
            skeleton_voxels, cells, crossed, n_crossed, ends, self._n_nodes
        )

    def facts(self) -> dict[str, float]:
        lengths = np.concatenate(self._lengths)
        facts = {"streamlines_kept": len(lengths), "mean_length_mm": lengths.mean(dtype=float)}
        for atlas, matrix in self.matrices().items():
            facts[f"share_in_nodes_{atlas}"] = self.ends[atlas].all(axis=1).mean()
            facts[f"unconnected_nodes_{atlas}"] = np.sum(~matrix.any(axis=1))
        return facts

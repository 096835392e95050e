"""The volumes of one b-value, from all runs, as far as they have been aligned."""

from dataclasses import dataclass, replace

import numpy as np

from bids_app.participant.diffusion.alignment.frames import Frame, Points, Sample
from bids_app.participant.diffusion.alignment.prediction import fill, fit_precision
from bids_app.runtime.parallel import parallel_map

# A lost slice weighs on whatever is interpolated within this many slices of it.
REACH = 0.9


@dataclass(frozen=True)
class Shell:
    volumes: np.ndarray
    """Their places in the merged series."""
    frames: list[Frame]
    gradients: np.ndarray
    """Unit vectors in the scanner's world; zero for the unweighted."""
    runs: np.ndarray
    slice_axes: np.ndarray
    dropouts: list[np.ndarray]
    """The lost slices of each volume."""

    @property
    def directions(self) -> np.ndarray:
        """The gradients as the head met them."""
        turns = np.array([frame.pose[:3, :3] for frame in self.frames])
        return np.einsum("vij,vi->vj", turns, self.gradients)

    def moved(self, matrix: np.ndarray) -> "Shell":
        return replace(self, frames=[frame.moved(matrix) for frame in self.frames])

    def sample(self, points: Points) -> list[Sample]:
        return parallel_map(lambda frame: frame.sample(points), self.frames)

    def patched(self, index: int) -> Frame:
        """Lost slices bridged by their neighbours, so that they darken nothing around them."""
        frame, lost, axis = self.frames[index], self.dropouts[index], self.slice_axes[index]
        if not lost.size:
            return frame
        data = frame.image.data.copy()
        slices = np.moveaxis(data, axis, 0)
        kept = np.setdiff1d(np.arange(len(slices)), lost)
        for number in lost:
            nearest = kept[np.argsort(abs(kept - number), kind="stable")[:2]]
            slices[number] = slices[nearest].mean(axis=0)
        return replace(frame, image=frame.image.like(data))

    def near_dropout(self, index: int, voxels: np.ndarray) -> np.ndarray:
        near = np.zeros(voxels.shape[1], bool)
        for number in self.dropouts[index]:
            near |= abs(voxels[self.slice_axes[index]] - number) < REACH
        return near

    def missing(self, samples: list[Sample], depth: float) -> np.ndarray:
        return np.array(
            [(s.depth < depth) | self.near_dropout(i, s.voxels) for i, s in enumerate(samples)]
        )

    def complete(self, values: np.ndarray, missing: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Fill the gaps in `values` by a model of the points `among` them. Returns the model."""
        whole = among & ~missing.any(axis=0)
        learnt = whole if whole.sum() >= among.sum() / 10 else among
        every = max(learnt.sum() // 20_000, 1)
        precision = fit_precision(
            values[:, np.flatnonzero(learnt)[::every]], self.directions, self.runs
        )
        fill(values, missing, precision)
        return precision


def even_out(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """The factor for each volume that brings it to the shell's brightness, and that to 1."""
    present = ~missing
    typical = (values * present).sum(axis=0) / np.maximum(present.sum(axis=0), 1)
    own, expected = (values * present).sum(axis=1), present @ typical / (typical.mean() or 1)
    return np.divide(expected, own, out=np.zeros(len(own)), where=own > 0).astype(np.float32)

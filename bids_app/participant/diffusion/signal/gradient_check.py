"""Detecting a gradient table whose rows are flipped or swapped, from the images alone.

A fibre continues in the direction in which it points (Schilling et al. 2019). A faulty table turns
every tensor alike, so one fit serves all 24 candidates: only the step to the neighbour differs.
"""

from dataclasses import dataclass
from itertools import permutations, product
from typing import Literal

import numpy as np
from scipy import ndimage

from bids_app.formats.images import Volume
from bids_app.formats.series import Gradients, Run, Series
from bids_app.participant.anatomy.morphology import erode
from bids_app.participant.diffusion.signal.tensor import Tensors, fit_tensor, tensor_obstacle

# The new order of the rows, and the row then negated. Negating all three changes nothing.
EDITS = list(product(permutations(range(3)), (None, 0, 1, 2)))
RIM_MM = 5.0
STEP_MM = 6.0
MOST_VOXELS = 8000
# Neighbouring voxels are not independent evidence, so they are pooled in blocks.
BLOCK_MM = 16.0
FEWEST_BLOCKS = 20
LEAST_Z = 3.5
UNFIT_Z, UNFIT_SHARE = 5.0, 0.85
TISSUE_DIFFUSIVITY = 8e-4

Verdict = Literal["right", "unclear", "unfit"]


@dataclass(frozen=True)
class TableFault:
    rotation: np.ndarray
    """In RAS: ``run.gradients.turned(rotation)`` mends the table."""
    words: str
    """The edit of the user's ``.bvec`` that does the same."""
    coherence_given: float
    coherence_mended: float
    z: float
    """The lead of the mended table over its closest rival, in standard errors."""


def check_gradients(run: Run, mask: Volume) -> TableFault | Verdict:
    """The edit that clearly fits best, or why there is none.

    A table is ``unfit`` if edits beat it clearly but none beats the others, as when its columns are
    out of order.
    """
    series = _with_baseline(run)
    inner = erode(mask, RIM_MM)
    if tensor_obstacle(series.gradients) or not inner.data.any():
        return "unclear"
    rotations = [run.table_axes @ _matrix(*edit) @ run.table_axes.T for edit in EDITS]
    tensors = fit_tensor(series, inner)
    if not tensors.fa.data.any():
        return "unclear"
    scores = _block_coherence(_trusted_fa(series, tensors), tensors.direction.data, rotations)
    if scores.shape[1] < FEWEST_BLOCKS:
        return "unclear"
    totals = scores.sum(axis=1)
    best = totals.argmax()
    # Motion or a shuffled table can put several edits well above the given one, but none alone.
    z = min(_z(scores[best] - other) for other in np.delete(scores, best, axis=0))
    if z < LEAST_Z:
        beaten = _z(scores[best] - scores[0]) >= UNFIT_Z and totals[0] < UNFIT_SHARE * totals[best]
        return "unfit" if beaten else "unclear"
    if best == 0:
        return "right"
    return TableFault(
        rotations[best], _words(*EDITS[best]), float(totals[0]), float(totals[best]), z
    )


def _with_baseline(run: Run) -> Series:
    """Directions do not depend on the unweighted signal, so a plausible one can stand in."""
    if not run.gradients.weighted.all():
        return run
    shells = run.gradients.shells
    baseline = run.mean(shells == shells.min()).data * np.exp(shells.min() * TISSUE_DIFFUSIVITY)
    data = np.concatenate([run.data, baseline[..., None]], axis=3, dtype=np.float32)
    unweighted = Gradients.of(np.zeros(1), np.zeros((1, 3)))
    return Series(data, run.affine, Gradients.join([run.gradients, unweighted]))


def _trusted_fa(series: Series, tensors: Tensors) -> Volume:
    """FA, lowered at edges and in fluid, where motion makes an anisotropy of its own."""
    fitted, mean = tensors.fa.data > 0, series.mean(series.gradients.weighted)
    slope = np.linalg.norm(np.gradient(mean.data, *mean.voxel_mm), axis=0)[fitted]
    edge = slope / np.maximum(mean.data[fitted], 1e-3 * mean.data.max())
    md = tensors.md.data[fitted]
    doubt = (1 + (edge / (2 * np.median(edge) or 1)) ** 2) * np.maximum(md / np.median(md), 1) ** 2
    trusted = tensors.fa.data.copy()
    trusted[fitted] /= doubt
    return mean.like(trusted)


def _block_coherence(fa: Volume, directions: np.ndarray, rotations: list[np.ndarray]) -> np.ndarray:
    """(rotations, blocks). A row sums to 1 for straight uniform fibres, and to 0 for noise."""
    voxels = np.argwhere(fa.data > 0)
    voxels = voxels[fa.data[*voxels.T] >= np.median(fa.data[*voxels.T])]
    voxels = voxels[:: -(-len(voxels) // MOST_VOXELS)]
    own, weights = directions[*voxels.T], fa.data[*voxels.T]
    _, blocks = np.unique(voxels * fa.voxel_mm // BLOCK_MM, axis=0, return_inverse=True)
    # The step clears the voxel itself, whose noise would agree with it.
    step = max(STEP_MM, 2 * fa.voxel_mm.max()) * np.linalg.inv(fa.affine[:3, :3])
    offsets = np.stack([own @ (step @ rotation).T for rotation in rotations])
    points = np.moveaxis(voxels + np.stack([offsets, -offsets]), -1, 0)
    agreement = np.zeros(points.shape[1:])
    for i, j in zip(*np.triu_indices(3), strict=True):
        element = fa.data * (directions[..., i] * directions[..., j] - (i == j) / 3)
        there = ndimage.map_coordinates(element, points, order=1, mode="grid-constant")
        agreement += (1 if i == j else 2) * own[:, i] * own[:, j] * there
    scores = 1.5 * agreement.mean(axis=0) * weights / (weights**2).sum()
    return np.stack([np.bincount(blocks.ravel(), row) for row in scores])


def _z(gains: np.ndarray) -> float:
    return float(gains.mean() * np.sqrt(len(gains)) / (gains.std(ddof=1) or np.inf))


def _matrix(order: tuple[int, ...], negated: int | None) -> np.ndarray:
    return np.diag([-1.0 if row == negated else 1.0 for row in range(3)])[:, np.argsort(order)]


def _words(order: tuple[int, ...], negated: int | None) -> str:
    moved = [row for row in range(3) if order[row] != row]
    steps = []
    if len(moved) == 2:
        a, b = moved
        steps.append(f"swap rows {a + 1} and {b + 1} ({'xyz'[a]} and {'xyz'[b]})")
    elif moved:
        numbers, names = (", ".join(labels[row] for row in order) for labels in ("123", "xyz"))
        steps.append(f"put the rows in the order {numbers} ({names})")
    if negated is not None:
        steps.append(f"negate {'the new ' if moved else ''}row {negated + 1} ({'xyz'[negated]})")
    return ", then ".join(steps)

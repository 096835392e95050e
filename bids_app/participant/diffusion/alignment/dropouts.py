"""Finding slices whose signal was lost to movement during diffusion encoding."""

from dataclasses import replace

import numpy as np
from scipy.stats import median_abs_deviation

from bids_app.participant.diffusion.alignment.frames import Frame
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.prediction import from_others
from bids_app.participant.diffusion.alignment.shell import Shell, even_out
from bids_app.runtime.parallel import parallel_map

N_POINTS = 40_000
LIMIT_SD = 4.0
LEAST_LOSS = 0.08
# Of the brain's largest slice. Less says too little.
LEAST_AREA = 0.1
ROUNDS = 4


def find_dropouts(shell: Shell, head: Head) -> Shell:
    if len(shell.frames) < 3:
        return shell
    points = head.points(N_POINTS, margin=False)
    samples = parallel_map(lambda frame: Frame.sharp(frame).sample(points), shell.frames)
    observed = np.array([sample.values for sample in samples])
    positions = np.array([s.voxels[a] for s, a in zip(samples, shell.slice_axes, strict=True)])
    slices = np.rint(positions).astype(int).clip(0)
    # Midway between two slices, a value belongs to both.
    telling = (abs(positions - slices) < 0.25) & [sample.depth > -0.25 for sample in samples]

    shell = replace(shell, dropouts=[np.empty(0, int)] * len(samples))
    for attempt in range(ROUNDS):
        missing = shell.missing(samples, depth=-0.5)
        measured = observed * even_out(observed, missing)[:, None]
        if attempt:
            values = measured.copy()
            precision = shell.complete(values, missing, np.ones(values.shape[1], bool))
            predicted = from_others(precision) @ values
        else:  # gross losses would spoil the predictions of every other volume
            predicted = np.broadcast_to(np.median(measured, axis=0), measured.shape)
        lost = _outliers(_losses(measured, predicted, slices, telling), shell.runs)
        found = [np.flatnonzero(row) for row in lost]
        if attempt and all(map(np.array_equal, found, shell.dropouts)):
            break
        shell = replace(shell, dropouts=found)
    return shell


def _losses(
    measured: np.ndarray, predicted: np.ndarray, slices: np.ndarray, telling: np.ndarray
) -> np.ma.MaskedArray:
    """The share of its predicted signal that each slice of each volume lacks."""
    shape = (len(slices), slices[telling].max(initial=0) + 1)
    cells = (np.arange(shape[0])[:, None] * shape[1] + slices)[telling]
    area, found, expected = (
        np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (None, measured[telling], predicted[telling])
    )
    small = (area < LEAST_AREA * area.max(axis=1, keepdims=True)) | (expected <= 0)
    ratios = np.ma.masked_array(found / np.where(small, 1, expected), small)
    return 1 - ratios / np.ma.median(ratios, axis=1, keepdims=True)


def _outliers(losses: np.ma.MaskedArray, runs: np.ndarray) -> np.ndarray:
    lost = np.zeros(losses.shape, bool)
    if losses.count():
        overall = median_abs_deviation(losses.compressed(), scale="normal")
        for run in np.unique(runs):
            own = losses[runs == run]
            # Slices with little brain, or with one large tract, vary more than the others.
            spread = 1.4826 * np.ma.median(abs(own), axis=0).filled(0) if len(own) > 4 else 0
            limit = np.maximum(LIMIT_SD * np.maximum(spread, overall), LEAST_LOSS)
            lost[runs == run] = own.filled(0) > limit
    return lost

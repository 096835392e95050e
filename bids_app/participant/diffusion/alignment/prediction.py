"""Predicting the volumes of a shell from one another, by a Gaussian process on the sphere."""

import numpy as np
from scipy.special import eval_legendre

ORDERS = (2, 4, 6)
# This power of the cosine is what repeats of a direction share beyond those orders.
NARROW = 200
ROUNDS = 40


def fit_precision(values: np.ndarray, directions: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The inverse covariance between the volumes of `values` (volumes, points).

    A point's mean over the volumes is left free. The variances of noise, of each run's own level
    and of each order of spherical harmonics maximise the restricted likelihood.
    """
    cosines = np.clip(directions @ directions.T, -1, 1)
    angular = [*(eval_legendre(order, cosines) for order in ORDERS), cosines**NARROW]
    kernels = np.array(
        [np.eye(len(runs)), runs[:, None] == runs, *angular * bool(directions.any())]
    )
    centred = values.astype(float) - values.mean(axis=0)
    covariance = centred @ centred.T / values.shape[1]
    total = np.trace(covariance) / len(runs) or 1.0
    variances = np.full(len(kernels), total / len(kernels))
    for _ in range(ROUNDS):
        precision = _free_of_mean(np.tensordot(variances, kernels, 1))
        found = np.tensordot(kernels, precision @ covariance @ precision)
        expected = np.tensordot(kernels, precision)
        variances *= np.clip(found / np.maximum(expected, 1e-9 / total), 0.1, 10)
        # Denoised repeats predict each other almost exactly, and would drown out all else.
        variances[0] = max(variances[0], 0.1 * total)
    return _free_of_mean(np.tensordot(variances, kernels, 1))


def from_others(precision: np.ndarray) -> np.ndarray:
    """The matrix that predicts each volume from all but itself."""
    return (np.eye(len(precision)) - precision / np.diag(precision)[:, None]).astype(np.float32)


def fill(values: np.ndarray, missing: np.ndarray, precision: np.ndarray) -> None:
    """Overwrite what is `missing` with its prediction, at each point where anything is left."""
    (gaps,) = np.nonzero(missing.any(axis=0) & ~missing.all(axis=0))
    patterns = np.packbits(missing[:, gaps], axis=0)
    order = np.lexsort(patterns)
    changes = np.flatnonzero(np.diff(patterns[:, order], axis=1).any(axis=0)) + 1
    for alike in np.split(gaps[order], changes) if gaps.size else ():
        lost = missing[:, alike[0]]
        rows, block = precision[lost], values[:, alike]
        block[lost] = -np.linalg.solve(rows[:, lost], rows[:, ~lost]) @ block[~lost]
        values[:, alike] = block


def _free_of_mean(covariance: np.ndarray) -> np.ndarray:
    inverse = np.linalg.inv(covariance)
    sums = inverse.sum(axis=0)
    return inverse - np.outer(sums, sums) / sums.sum()

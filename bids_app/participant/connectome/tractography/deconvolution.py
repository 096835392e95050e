"""Multi-tissue constrained spherical deconvolution (Jeurissen et al., 2014)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from bids_app.errors import DataError
from bids_app.formats.series import Gradients
from bids_app.participant.connectome.tractography.sphere import axes, degrees, harmonics
from bids_app.runtime.parallel import parallel_map

MIN_DIRECTIONS = 12
DISTINCT_DEGREES = 8.0
# Forbidding negative lobes determines somewhat more coefficients than there are directions.
COEFFICIENTS_PER_DIRECTION = 1.5
ITERATIONS = 100
PENALTY = 0.1
RELAXATION = 1.8
BLOCK_VOXELS = 1024


@dataclass(frozen=True)
class Responses:
    """Each tissue's signal, with a row for each shell from b = 0 upwards."""

    fibre: np.ndarray
    """(shells, lmax / 2 + 1) Legendre coefficients in the cosine of the angle to the fibre."""
    isotropic: np.ndarray
    """(shells, tissues)"""

    @property
    def lmax(self) -> int:
        return 2 * (self.fibre.shape[1] - 1)


def count_directions(gradients: Gradients) -> int:
    """Repeats and opposites count once, even if head motion has turned them a little."""
    distinct = np.empty((0, 3))
    for direction in gradients.directions[gradients.weighted]:
        if (abs(distinct @ direction) < np.cos(np.radians(DISTINCT_DEGREES))).all():
            distinct = np.vstack([distinct, direction])
    return len(distinct)


def choose_lmax(gradients: Gradients) -> int:
    count = count_directions(gradients)
    if count < MIN_DIRECTIONS or gradients.weighted.all():
        raise DataError(
            f"The series has {count} distinct gradient directions and "
            f"{np.sum(~gradients.weighted)} unweighted volumes, but tractography needs "
            f"{MIN_DIRECTIONS} and 1. Leave the connectome out of --measures."
        )
    return max(n for n in (4, 6, 8) if len(degrees(n)) <= COEFFICIENTS_PER_DIRECTION * count)


def shell_rows(gradients: Gradients) -> np.ndarray:
    """Each volume's row in `Responses`."""
    return np.unique(gradients.shells, return_inverse=True)[1]


def forward_model(gradients: Gradients, responses: Responses) -> np.ndarray:
    """From a voxel's harmonics, then its isotropic fractions, to its signal."""
    rows, degree = shell_rows(gradients), degrees(responses.lmax)
    kernel = responses.fibre[rows][:, degree // 2] * 4 * np.pi / (2 * degree + 1)
    basis = harmonics(gradients.directions, responses.lmax)
    return np.hstack([basis * kernel, responses.isotropic[rows]])


def deconvolve(signal: np.ndarray, gradients: Gradients, responses: Responses) -> np.ndarray:
    """Fit (voxels, volumes) by least squares with nothing negative. Returns the harmonics.

    All voxels share their matrices, so the alternating direction method of multipliers turns the
    fit into a few products of large matrices.
    """
    model = forward_model(gradients, responses)
    n_harmonics = len(degrees(responses.lmax))
    on_sphere = harmonics(axes(), responses.lmax) * np.sqrt(4 * np.pi / len(axes()))
    bounds = block_diag(on_sphere, np.eye(responses.isotropic.shape[1]))
    # The anisotropic signal sets the scale, since the rest is fitted within a few iterations.
    penalty = PENALTY * np.square(model[:, 1:6]).sum(axis=0).mean() + 1e-9 * np.square(model).sum()
    inverse = np.linalg.inv(model.T @ model + penalty * bounds.T @ bounds)
    from_signal = (model @ inverse).astype(np.float32)
    from_slack = (penalty * bounds @ inverse).astype(np.float32)
    to_bounds = np.ascontiguousarray(RELAXATION * bounds.T, np.float32)

    def fit(start: int) -> np.ndarray:
        unconstrained = signal[start : start + BLOCK_VOXELS] @ from_signal
        # Its positive part is the feasible estimate, and its negative part the multiplier.
        state = np.zeros((len(unconstrained), len(bounds)), np.float32)
        for _ in range(ITERATIONS):
            solution = unconstrained + abs(state) @ from_slack
            state -= RELAXATION * np.maximum(state, 0)
            state += solution @ to_bounds
        return solution[:, :n_harmonics]

    return np.concatenate(parallel_map(fit, range(0, len(signal), BLOCK_VOXELS)))

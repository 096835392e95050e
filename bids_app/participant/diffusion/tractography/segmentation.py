"""Tissues from the diffusion images alone, for a person with no T1w image."""

import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_normal

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.series import Series
from bids_app.participant.diffusion.tissues import Tissues

ROUNDS = 8
# The template is only roughly in place, so it rules nothing out.
PRIOR_FLOOR = 0.01
MIN_DIFFUSIVITY = 1e-4


def tissues_from_diffusion(
    series: Series, mask: Volume, fa: Volume, md: Volume, prior: Tissues
) -> Tissues:
    """A Gaussian mixture of anisotropy, diffusivity (mm²/s) and unweighted brightness.

    `prior` holds the template's tissues on the grid of `series`. It keeps crossing fibres, whose
    anisotropy is as low as the cortex's, in the white matter.
    """
    grid = series.b0
    inside = mask.onto(grid, order=0).data > 0
    gm, wm, csf, anisotropy, diffusivity = (
        image.onto(grid, order=0).data[inside] for image in (prior.gm, prior.wm, prior.csf, fa, md)
    )
    if not (wm > 0.5).any():
        raise DataError(
            "The template's white matter lies outside the diffusion images' brain mask. Check the "
            "mask and the registration, or add a T1w image."
        )
    expected = np.column_stack([gm, wm, np.maximum(csf, 1 - gm - wm)]).clip(0) + PRIOR_FLOOR
    expected /= expected.sum(axis=1, keepdims=True)
    b0 = grid.data[inside]
    features = np.column_stack(
        [
            np.sqrt(anisotropy.clip(0, 1)),
            np.log(diffusivity.clip(MIN_DIFFUSIVITY)),
            np.log((b0 / b0.mean()).clip(0.05)),
        ]
    ).astype(float)

    shares = expected**4
    for _ in range(ROUNDS):
        evidence = np.column_stack([_log_density(features, weights) for weights in shares.T])
        shares = softmax(evidence + np.log(expected), axis=1) + 1e-12
    maps = np.zeros((3, *inside.shape), np.float32)
    maps[:, inside] = shares.T
    return Tissues(*map(grid.like, maps))


def _log_density(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    spread = np.cov(features.T, aweights=weights, ddof=0) + 1e-4 * np.eye(features.shape[1])
    return multivariate_normal.logpdf(features, np.average(features, 0, weights), spread)

"""Tissues from the diffusion images alone, for a person with no T1w image."""

import numpy as np
from scipy.special import expit

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.series import Series
from bids_app.participant.tissues import Tissues

ROUNDS = 8
# The template is only roughly in place, so it rules nothing out.
PRIOR_FLOOR = 0.01
# Fluid's diffusivity as a tensor fit sees it falls with b, so the scan's own highest stands for it.
FLUID_QUANTILE = 0.99
MIN_FLUID_TO_TISSUE = 2.0
# Anisotropy and brightness follow one another more than a Gaussian says, and count in part.
EVIDENCE_WEIGHT = 0.5


def tissues_from_diffusion(
    series: Series, mask: Volume, fa: Volume, md: Volume, prior: Tissues
) -> Tissues:
    """Fluid by its diffusivity; white against grey by anisotropy and unweighted brightness.

    `prior` holds the template's tissues. It keeps crossing fibres, whose anisotropy is as low as
    the cortex's, in the white matter. The result lies on the grid of `series`.
    """
    grid = series.b0
    inside = mask.onto(grid, order=0).data > 0
    gm, wm, anisotropy, diffusivity = (
        image.onto(grid, order=0).data[inside] for image in (prior.gm, prior.wm, fa, md)
    )
    if not (wm > 0.5).any():
        raise DataError(
            "The template's white matter lies outside the diffusion images' brain mask. Check the "
            "mask and the registration, or add a T1w image."
        )
    low, high = np.quantile(diffusivity, [0.5, FLUID_QUANTILE])
    solid = np.interp(diffusivity, [low, max(high, MIN_FLUID_TO_TISSUE * low)], [1, 0])

    brightness = np.log((grid.data[inside] / grid.data[inside].mean()).clip(0.05))
    features = np.column_stack([np.sqrt(anisotropy.clip(0, 1)), brightness]).astype(float)
    odds = np.log((wm.clip(0) + PRIOR_FLOOR) / (gm.clip(0) + PRIOR_FLOOR))
    # White matter mixed with fluid looks grey, so such voxels are left to the template.
    trust = solid**4
    white = expit(odds)
    for _ in range(ROUNDS):
        evidence = _discriminant(features, trust * white, trust * (1 - white))
        white = expit(odds + EVIDENCE_WEIGHT * trust * evidence)
    maps = np.zeros((3, *inside.shape), np.float32)
    maps[:, inside] = solid * (1 - white), solid * white, 1 - solid
    return Tissues(*map(grid.like, maps))


def _discriminant(features: np.ndarray, white: np.ndarray, grey: np.ndarray) -> np.ndarray:
    """The log likelihood ratio of two Gaussians with one covariance, fitted with these weights."""
    means = [np.average(features, 0, weights) for weights in (white, grey)]
    spread = sum(w.sum() * np.cov(features.T, aweights=w, ddof=0) for w in (white, grey))
    spread = spread / np.sum(white + grey) + 1e-4 * np.eye(features.shape[1])
    return (features - np.mean(means, axis=0)) @ np.linalg.solve(spread, means[0] - means[1])

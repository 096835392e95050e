"""The signals of one bundle, of fluid and of grey matter, estimated from the person's own scan."""

import numpy as np
from scipy.special import eval_legendre

from bids_app.formats.series import Gradients
from bids_app.participant.connectome.tractography.deconvolution import (
    Responses,
    deconvolve,
    shell_rows,
)
from bids_app.participant.connectome.tractography.sphere import axes, harmonics, neighbours, peaks

MAX_CANDIDATES = 6000
SINGLE_FIBRE_SHARE = 0.04
FLUID_SHARE = 0.005
MIN_VOXELS = 20
ROUNDS = 3
# In mm²/s. They only start the search for voxels of one bundle.
AXIAL_DIFFUSIVITY, RADIAL_DIFFUSIVITY = 1.7e-3, 0.3e-3


def estimate_responses(
    signal: np.ndarray, gradients: Gradients, white: np.ndarray, grey: np.ndarray, lmax: int
) -> Responses:
    """`signal` is (voxels, volumes) in the brain; `white` and `grey` are their fractions."""
    rows = shell_rows(gradients)
    means = np.column_stack([signal[:, rows == row].mean(axis=1) for row in np.unique(rows)])
    isotropic = [_fluid(means)]
    # Shells tell apart as many tissues as there are of them, counting b = 0.
    if means.shape[1] > 2:
        isotropic.append(np.median(means[_purest(grey)], axis=0))

    candidates = _purest(white)
    candidates = candidates[:: -(-len(candidates) // MAX_CANDIDATES)]
    fibre = _first_guess(np.median(means[candidates], axis=0), np.unique(gradients.shells), lmax)
    responses, signal = Responses(fibre, np.column_stack(isotropic)), signal[candidates]
    brightness = np.maximum(means[candidates, 0], 0.5 * fibre[0, 0])
    for _ in range(ROUNDS):
        amplitudes = deconvolve(signal, gradients, responses) @ harmonics(axes(), lmax).T
        second, first = np.sort(amplitudes * peaks(amplitudes), axis=1)[:, -2:].clip(1e-9).T
        # A high peak with no rival (Tournier et al., 2013), and not merely a bright voxel.
        chosen = _top(np.sqrt(first / brightness) * (1 - second / first) ** 2, SINGLE_FIBRE_SHARE)
        cosines = _main_directions(amplitudes[chosen]) @ gradients.directions.T
        fibre = np.zeros_like(fibre)
        fibre[0, 0] = signal[chosen][:, rows == 0].mean()
        for row in range(1, len(fibre)):
            fibre[row] = _legendre_fit(
                cosines[:, rows == row], signal[chosen][:, rows == row], lmax
            )
        responses = Responses(fibre, responses.isotropic)
    return responses


def _top(scores: np.ndarray, share: float) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[: max(round(share * len(scores)), MIN_VOXELS)]


def _purest(fraction: np.ndarray) -> np.ndarray:
    return np.flatnonzero(fraction >= 0.8 * fraction.max())


def _fluid(means: np.ndarray) -> np.ndarray:
    """The voxels that lose most signal, among those bright enough not to be noise."""
    bright = means[means[:, 0] >= np.median(means[:, 0])]
    loss = 1 - bright[:, 1:].mean(axis=1) / np.maximum(bright[:, 0], 1e-9)
    return bright[_top(loss, FLUID_SHARE)].mean(axis=0)


def _first_guess(means: np.ndarray, bvals: np.ndarray, lmax: int) -> np.ndarray:
    cosines = np.linspace(0, 1, 50)
    profiles = np.exp(-np.outer(bvals, cosines**2) * (AXIAL_DIFFUSIVITY - RADIAL_DIFFUSIVITY))
    shapes = np.array([_legendre_fit(cosines, profile, lmax) for profile in profiles])
    return shapes * (means / shapes[:, 0])[:, None]


def _main_directions(amplitudes: np.ndarray) -> np.ndarray:
    """Each highest peak, placed between the sampled axes by the amplitudes around it."""
    best = amplitudes.argmax(axis=1)
    around = np.column_stack([best, neighbours()[best]])
    heights = np.take_along_axis(amplitudes, around, 1)
    weights = heights - heights.min(axis=1, keepdims=True) + 1e-9
    weights[:, 1:] *= around[:, 1:] != best[:, None]
    signs = np.sign(np.einsum("vnk,vk->vn", axes()[around], axes()[best]))
    directions = np.einsum("vn,vnk->vk", weights * signs, axes()[around])
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _legendre_fit(cosines: np.ndarray, values: np.ndarray, lmax: int) -> np.ndarray:
    design = eval_legendre(np.arange(0, lmax + 1, 2), cosines.reshape(-1, 1))
    return np.linalg.lstsq(design, values.ravel())[0]

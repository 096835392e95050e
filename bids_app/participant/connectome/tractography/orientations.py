"""Fibre orientation distributions as look-up tables, for tracking and for filtering."""

from typing import NamedTuple

import numpy as np

from bids_app.formats.images import Volume
from bids_app.formats.series import Series
from bids_app.participant.connectome.tractography.compartments import CORTEX, WHITE, Compartments
from bids_app.participant.connectome.tractography.deconvolution import deconvolve
from bids_app.participant.connectome.tractography.response import estimate_responses
from bids_app.participant.connectome.tractography.sphere import N_AXES, axes, harmonics

# Amplitudes are held as bytes, so that the table of a whole brain stays near the processor.
LEVELS_PER_UNIT = 100
BLOCK_VOXELS = 20_000


class Orientations(NamedTuple):
    amplitudes: np.ndarray
    """(1 + voxels, N_AXES) uint8. Row 0 is empty and stands for everything outside the mask."""
    highest: np.ndarray
    """(1 + voxels, 1): the largest amplitude of each row."""
    rows: np.ndarray
    """Each voxel's row, on the series' grid with an empty voxel added on every side."""
    to_voxels: np.ndarray
    """(3, 4), from millimetres to that grid."""


def fit_harmonics(
    series: Series, mask: Volume, compartments: Compartments, lmax: int
) -> np.ndarray:
    """(voxels of `mask`, coefficients) in the world's axes."""
    signal = series.data[mask.data]
    white, grey = (compartments.share(tissue, mask)[mask.data] for tissue in (WHITE, CORTEX))
    responses = estimate_responses(signal, series.gradients, white, grey, lmax)
    return deconvolve(signal, series.gradients, responses)


def tabulate(coefficients: np.ndarray, mask: Volume, lmax: int) -> Orientations:
    basis = (LEVELS_PER_UNIT * harmonics(axes(), lmax).T).astype(np.float32)
    amplitudes = np.zeros((len(coefficients) + 1, N_AXES), np.uint8)
    for start in range(0, len(coefficients), BLOCK_VOXELS):
        block = slice(start, start + BLOCK_VOXELS)
        amplitudes[1:][block] = (coefficients[block] @ basis).round().clip(0, 255)
    rows = np.zeros(mask.data.shape, np.int32)
    rows[mask.data] = np.arange(1, len(amplitudes))
    to_voxels = np.linalg.inv(mask.affine)[:3].astype(np.float32)
    to_voxels[:, 3] += 1
    highest = amplitudes.max(axis=1, keepdims=True)
    return Orientations(amplitudes, highest, np.pad(rows, 1), to_voxels)

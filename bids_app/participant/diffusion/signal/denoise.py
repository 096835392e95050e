"""MP-PCA (Veraart et al. 2016): dropping the local principal components that look like noise."""

from functools import partial
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bids_app.runtime.parallel import parallel_map

SMALLEST_SIDE = 5
# A patch costs the cube of this number, and above it gains little from another that overlaps it.
MANY_VOLUMES = 64


def denoise(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The denoised (x, y, z, volumes) array, and each voxel's noise SD.

    Patches overlap by about half, and each voxel averages the estimates of all that hold it.
    Voxels that are zero in every volume were not measured, and stay zero.
    """
    side = SMALLEST_SIDE
    while side**3 < data.shape[3]:
        side += 2
    sides, stride = np.minimum(side, data.shape[:3]), side // 2 + (data.shape[3] > MANY_VOLUMES)
    starts = [
        np.unique([*range(0, last, stride), last]) for last in np.subtract(data.shape[:3], sides)
    ]
    windows = sliding_window_view(data, (*sides, data.shape[3]))[:, :, :, 0]
    total = np.zeros(data.shape, np.float32)
    weights, noise = np.zeros((2, *data.shape[:3]), np.float32)

    def add_row(x: int, y: int) -> None:
        patches = windows[x, y, starts[2]].astype(float, order="C")
        estimates, ranks, sds = _truncate(patches.reshape(len(patches), -1, data.shape[3]))
        # A patch that keeps fewer components keeps less noise (Manjón et al. 2013).
        trusts = 1 / (1 + ranks)
        estimates = (estimates * trusts[:, None, None]).astype(np.float32).reshape(patches.shape)
        for z, estimate, trust, sd in zip(starts[2], estimates, trusts, sds, strict=True):
            box = np.s_[x : x + sides[0], y : y + sides[1], z : z + sides[2]]
            total[box] += estimate
            weights[box] += trust
            noise[box] += trust * sd

    # Rows this far apart share no voxel, so threads neither collide nor reorder a sum.
    apart = -(-side // stride) + 1
    for x, phase in product(starts[0], range(apart)):
        parallel_map(partial(add_row, x), starts[1][phase::apart])
    total /= weights[..., None]
    return total, noise / weights


def _truncate(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For (patches, voxels, volumes): the signal, its number of components, and the noise SD."""
    measured = patches.any(axis=2, keepdims=True)
    counts = measured.sum(axis=1)
    means = patches.sum(axis=1, keepdims=True) / np.maximum(counts, 1)[:, None] * measured
    centred = patches - means
    powers, components = np.linalg.eigh(centred.mT @ centred)
    ranks, variances = _split_spectrum(np.maximum(powers[:, ::-1], 0), counts - 1)
    order = np.arange(ranks.max())
    kept = components[:, :, -1 - order] * (order < ranks[:, None, None])
    return centred @ kept @ kept.mT + means, ranks, np.sqrt(variances)


def _split_spectrum(powers: np.ndarray, freedom: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fewest leading `powers` that leave a tail no wider than the Marchenko-Pastur law's.

    Each signal component takes a row and a column from the noise (Cordero-Grande et al. 2019).
    """
    volumes = powers.shape[1]
    signal = np.arange(volumes)
    short = np.minimum(freedom, volumes)
    cells = np.maximum(freedom - signal, 1) * (volumes - signal)
    by_mean = np.cumsum(powers[:, ::-1], axis=1)[:, ::-1] / cells
    smallest = np.take_along_axis(powers, np.maximum(short - 1, 0), axis=1)
    by_width = (powers - smallest) / (4 * np.sqrt(cells))
    ranks = (by_width <= by_mean).argmax(axis=1)
    return ranks, by_mean[np.arange(len(ranks)), ranks]

"""Removing Gibbs ringing by local sub-voxel shifts (Kellner et al. 2016)."""

import numpy as np
from numba import njit
from scipy import fft

from bids_app.runtime.parallel import parallel_map

# In voxels. The smallest come first, and win ties.
SHIFTS = np.array(sorted(np.arange(-20, 21) / 40, key=abs), np.float32)
# Oscillation is measured from the first to the fourth neighbour on either side.
REACH = 4


def remove_ringing(data: np.ndarray, slice_axis: int) -> np.ndarray:
    """Unring each slice of an (x, y, z, volumes) array."""
    result = np.empty(data.shape, np.float32, order="F")
    slices, outputs = (np.moveaxis(array, (3, slice_axis), (0, 1)) for array in (data, result))
    rows, columns = slices.shape[2:]
    down, across, share = _shifters(rows), _shifters(columns), _share(rows, columns)

    def unring(volume: int) -> None:
        images = np.ascontiguousarray(slices[volume], np.float32)
        parts = fft.irfft2(fft.rfft2(images) * share, (rows, columns))
        for output, first, second in zip(outputs[volume], parts, images - parts, strict=True):
            output[:] = _along_columns(first, down) + _along_columns(second.T, across).T

    parallel_map(unring, range(len(slices)))
    return result


def _share(rows: int, columns: int) -> np.ndarray:
    """How much of each spatial frequency is treated along the first axis and not the second."""
    first = 1 + np.cos(2 * np.pi * fft.fftfreq(rows))[:, None] + 1e-9
    second = 1 + np.cos(2 * np.pi * fft.rfftfreq(columns)) + 1e-9
    return (second / (first + second)).astype(np.float32)


def _shifters(length: int) -> np.ndarray:
    """Matrices that resample a periodic line at each shift, with `REACH` more samples each end.

    At the sizes of diffusion images one matrix product is faster than an FFT for each shift.
    """
    frequencies = fft.rfftfreq(length)
    ramps = np.exp(2j * np.pi * np.outer(SHIFTS, frequencies))
    ramps[1:, frequencies == 0.5] = 0  # a real line has no phase to shift there
    lags = np.subtract.outer(np.arange(-REACH, length + REACH), np.arange(length)) % length
    return fft.irfft(ramps, length)[:, lags].reshape(-1, length).astype(np.float32)


def _along_columns(image: np.ndarray, shifters: np.ndarray) -> np.ndarray:
    return _calmest((shifters @ image).reshape(len(SHIFTS), -1), SHIFTS, image.shape[1]).reshape(
        image.shape
    )


@njit(cache=True, nogil=True)
def _calmest(shifted: np.ndarray, shifts: np.ndarray, width: int) -> np.ndarray:
    """Interpolate each voxel from the shifted image that oscillates least on one side of it.

    Images are flat, with rows of `width`. Loops run over slices from 0, which lets them vectorise.
    """
    size = shifted.shape[1] - 2 * REACH * width
    result = np.zeros(size, np.float32)
    least = np.full(size, np.inf, np.float32)
    swing = np.empty(size + (REACH + 1) * width, np.float32)
    after = swing[(REACH + 1) * width :]
    for index in range(len(shifts)):
        a = shifted[index]
        b, c, d = a[width:], a[2 * width :], a[3 * width :]
        for i in range(len(swing)):
            swing[i] = abs(a[i] - b[i]) + abs(b[i] - c[i]) + abs(c[i] - d[i])
        own = a[REACH * width :]
        other = a[(REACH - 1 if shifts[index] > 0 else REACH + 1) * width :]
        fraction = abs(shifts[index])
        for i in range(size):
            calm, value = min(swing[i], after[i]), own[i] + fraction * (other[i] - own[i])
            result[i] = value if calm < least[i] else result[i]
            least[i] = min(calm, least[i])
    return result

"""The diffusion tensor by weighted least squares, and the maps made from it."""

from dataclasses import dataclass

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.series import TENSOR_B, Gradients, Series
from bids_app.runtime.parallel import parallel_map

# Below, the signal has hardly decayed. Above, its decay is no longer exponential.
# With fewer weighted volumes, the noise of a fit outweighs the bias of a higher shell.
ENOUGH_VOLUMES = 15
# The smallest singular value of the directions' design. Six well-spread ones give about 0.6.
LEAST_SPREAD = 0.1
# Of a voxel's brightest sample.
FAINTEST_SIGNAL = 1e-4
VOXELS_PER_CHUNK = 4096
ROWS, COLUMNS = np.triu_indices(3)
SYMMETRIC = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])


@dataclass(frozen=True)
class Tensors:
    """All are zero outside the mask. Diffusivities are in mm²/s."""

    fa: Volume
    md: Volume
    ad: Volume
    rd: Volume
    direction: Volume
    """(x, y, z, 3): the main eigenvector in RAS."""


def tensor_volumes(gradients: Gradients) -> np.ndarray:
    """The unweighted volumes and the low shells, with as few higher ones as a fit needs."""
    shells = gradients.shells
    low, high = TENSOR_B
    for limit in (high, *np.unique(shells[shells > high])):
        chosen = shells <= limit
        enough = gradients.weighted[chosen].sum() >= ENOUGH_VOLUMES
        if (
            enough
            and shells[chosen].max(initial=0) >= low
            and not tensor_obstacle(gradients[chosen])
        ):
            break
    return chosen


def tensor_obstacle(gradients: Gradients) -> str:
    """Why no tensor can be fitted, or nothing if one can."""
    if not gradients.weighted.any():
        return "there is no diffusion-weighted volume"
    if gradients.weighted.all():
        return f"there is no unweighted volume (the lowest b-value is {gradients.bvals.min():g})"
    products = _products(gradients.directions[gradients.weighted])
    independent = np.linalg.matrix_rank(products, tol=LEAST_SPREAD)
    if independent < 6:
        return f"a tensor needs 6 independent gradient directions, and there are {independent}"
    return ""


def fit_tensor(series: Series, mask: Volume) -> Tensors:
    if obstacle := tensor_obstacle(series.gradients):
        raise DataError(f"No tensor can be fitted: {obstacle}. Check the .bval and .bvec files.")
    chosen = tensor_volumes(series.gradients)
    design = _design(series.gradients[chosen])
    voxels = np.argwhere(mask.data)
    maps = np.zeros((7, *mask.data.shape), np.float32)

    def fit(start: int) -> None:
        x, y, z = voxels[start : start + VOXELS_PER_CHUNK].T
        maps[:, x, y, z] = _measures(_solve(design, series.data[x, y, z][:, chosen]))

    parallel_map(fit, range(0, len(voxels), VOXELS_PER_CHUNK))
    return Tensors(*(Volume(m, series.affine) for m in (*maps[:4], np.moveaxis(maps[4:], 0, -1))))


def _products(directions: np.ndarray) -> np.ndarray:
    return directions[:, ROWS] * directions[:, COLUMNS] * np.where(ROWS == COLUMNS, 1, 2)


def _design(gradients: Gradients) -> np.ndarray:
    """From the six elements, in µm²/ms, and the log of the unweighted signal to log signals."""
    products = _products(gradients.directions)
    products[~gradients.directions.any(axis=1)] = (ROWS == COLUMNS) / 3
    return np.column_stack([-gradients.bvals[:, None] / 1000 * products, np.ones(len(gradients))])


def _solve(design: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """Tensors (voxels, 3, 3), weighting by the squared signals that an unweighted fit predicts."""
    signals = signals.astype(float)
    signals[signals.max(axis=1) <= 0] = 1
    signals /= signals.max(axis=1, keepdims=True)
    # A sample clipped to zero was faint, not infinitely so, and must not rule the logarithms.
    faintest = signals.min(axis=1, keepdims=True, where=signals > FAINTEST_SIGNAL, initial=1)
    logs = np.log(np.maximum(signals, faintest))
    predicted = logs @ np.linalg.pinv(design).T @ design.T
    weights = np.exp(2 * np.clip(predicted, np.log(FAINTEST_SIGNAL), 1))
    normal = weights @ (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    fitted = np.linalg.solve(normal.reshape(-1, 7, 7), ((weights * logs) @ design)[:, :, None])
    return fitted[:, SYMMETRIC, 0] / 1000


def _measures(tensors: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(tensors)
    values = np.maximum(values, 0)
    size = np.linalg.norm(values, axis=1)
    fa = np.sqrt(4.5) * values.std(axis=1) / np.where(size, size, 1)
    md, ad, rd = values.mean(axis=1), values[:, 2], values[:, :2].mean(axis=1)
    return np.vstack([np.minimum(fa, 1), md, ad, rd, vectors[:, :, 2].T * (size > 0)])

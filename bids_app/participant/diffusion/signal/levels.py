"""Faults in a run's brightness that comparing its slices with their predictions cannot show."""

from dataclasses import replace

import numpy as np
from scipy.stats import median_abs_deviation

from bids_app.formats.images import Volume
from bids_app.formats.series import Run
from bids_app.participant.anatomy.morphology import dilate

# Wide enough that a head which moves stays inside.
MARGIN_MM = 10.0
LEAST_AREA = 0.3
LEAST_LOSS, LIMIT_SD = 0.1, 5.0
LOST_SLICE = 0.75


def drop_dark_volumes(run: Run, mask: Volume) -> tuple[Run, np.ndarray]:
    """The run without the volumes that lost signal in most slices, and their numbers from 0."""
    levels, shells = _slice_levels(run, mask)[1], run.gradients.shells
    dark = np.zeros(len(shells), bool)
    for shell in np.unique(shells):
        own = levels[:, shells == shell]
        usual = np.median(own, axis=1) if own.shape[1] > 2 else own.max(axis=1)
        losses = 1 - np.median(own / usual[:, None], axis=0)
        spread = median_abs_deviation(losses, scale="normal") if len(losses) > 4 else LEAST_LOSS / 2
        dark[shells == shell] = losses > max(LEAST_LOSS, LIMIT_SD * spread)
    if dark.any():
        run = replace(run, data=run.data[..., ~dark], gradients=run.gradients[~dark])
    return run, np.flatnonzero(dark)


def bridge_unweighted_slices(run: Run, mask: Volume) -> tuple[Run, int]:
    """Replace lost slices of one or two unweighted volumes, which nothing could outvote later."""
    weighted = run.gradients.weighted
    if (~weighted).sum() > 2 or not weighted.any():
        return run, 0
    numbers, levels = _slice_levels(run, mask)
    ratios = levels[:, ~weighted] / np.median(levels[:, weighted], axis=1, keepdims=True)
    rows, columns = np.nonzero(ratios[1:-1] < LOST_SLICE * np.minimum(ratios[:-2], ratios[2:]))
    if not rows.size:
        return run, 0
    data = run.data.copy(order="K")
    slices = np.moveaxis(data, run.slice_axis, 0)
    for number, volume in zip(numbers[rows + 1], np.flatnonzero(~weighted)[columns], strict=True):
        slices[number, ..., volume] = slices[[number - 1, number + 1], ..., volume].mean(axis=0)
    return replace(run, data=data), len(rows)


def remove_drift(run: Run, mask: Volume) -> tuple[Run, float]:
    """Divide by a line through the unweighted volumes' brightness (Vos et al. 2017).

    Also returns the relative change over the run: NaN unless three of them span half of it.
    """
    (plain,), count = np.nonzero(~run.gradients.weighted), len(run.gradients)
    if not 3 <= len(plain) < count or np.ptp(plain) < count / 2:
        return run, np.nan
    levels = _slice_levels(run, mask)[1][:, plain]
    brightness = np.median(levels / np.median(levels, axis=1, keepdims=True), axis=0)
    line = np.polyval(np.polyfit(plain, brightness, 1), np.arange(count))
    return replace(run, data=run.data * (line[0] / line).astype(np.float32)), line[-1] / line[0] - 1


def _slice_levels(run: Run, mask: Volume) -> tuple[np.ndarray, np.ndarray]:
    """The slices that hold much of the brain, and their mean in each volume."""
    areas = np.moveaxis(mask.data, run.slice_axis, 0).sum(axis=(1, 2))
    (numbers,) = np.nonzero(areas >= LEAST_AREA * areas.max())
    near, slices = (
        np.moveaxis(a, run.slice_axis, 0) for a in (dilate(mask, MARGIN_MM).data, run.data)
    )
    levels = np.array([slices[number][near[number]].mean(axis=0) for number in numbers])
    return numbers, np.maximum(levels, 1e-6 * levels.max())

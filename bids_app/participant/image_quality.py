"""Six measures of a T1w image's quality, as MRIQC defines them."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import xlogy

from bids_app.formats.images import Volume
from bids_app.participant.anatomy.morphology import dilate, erode, largest_piece
from bids_app.participant.tissues import Tissues

MAD_PER_SD = 0.6744897501960817
COARSE_MM = 3.0
SCALP_BRIGHTNESS = 0.25
"""Of the way from air to the brain's median."""
LEAST_AIR_SHARE = 0.25


class _Spread(NamedTuple):
    median: float
    sd: float
    mad: float
    voxels: float


def image_quality(
    raw: Volume, corrected: Volume, mask: Volume, tissues: Tissues, *, stripped: bool
) -> dict[str, float]:
    """All are on the grid of `raw`. What cannot be measured has no key."""
    brain = mask.data > 0
    inside = corrected.data[brain].astype(np.float64)
    order = np.argsort(inside)
    csf, gm, wm = (
        _spread(inside[order], tissue.data[brain][order])
        for tissue in (tissues.csf, tissues.gm, tissues.wm)
    )
    contrast = np.abs(wm.median - gm.median)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = [t.median / (t.sd * np.sqrt(t.voxels / (t.voxels - 1))) for t in (csf, gm, wm)]
        found = {
            "cjv": (wm.mad + gm.mad) / contrast,
            "snr": np.mean(ratios),
            "fwhm": _smoothness(raw.data, mask.like(brain)),
        }
        if not stripped:
            head, air, acquired = _surroundings(raw, brain)
            # The bias field is known only in the brain. Outside, its typical value stands in.
            image = raw.data * np.float32(np.median(inside) / np.median(raw.data[brain]))
            image[brain] = inside
            noise = image[air].std(dtype=np.float64) if air.any() else 0
            found["cnr"] = contrast / np.sqrt(noise**2 + gm.sd**2 + wm.sd**2)
            found["efc"] = _entropy_focus(image[acquired])
            if air.any():
                found["fber"] = (np.median(image[head]) / np.median(image[acquired & ~head])) ** 2
    return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def _spread(ascending: np.ndarray, fractions: np.ndarray) -> _Spread:
    """Weighted by the tissue's fraction; the MAD is over the voxels that it mostly fills."""
    cumulative = np.cumsum(fractions, dtype=np.float64)
    if not (count := cumulative[-1]) > 1:
        return _Spread(*np.full(4, np.nan))
    median = ascending[np.searchsorted(cumulative, count / 2)]
    mean = np.average(ascending, weights=fractions)
    sd = np.sqrt(np.average((ascending - mean) ** 2, weights=fractions))
    mad = np.median(np.abs(ascending[fractions > fractions.max() / 2] - median)) / MAD_PER_SD
    return _Spread(median, sd, mad, count)


def _smoothness(values: np.ndarray, brain: Volume) -> float:
    """In voxels: the Gaussian that would give white noise this correlation between neighbours."""
    box = brain.box()
    values, inside = values[box], brain.data[box]
    variance, widths = values[inside].var(dtype=np.float64), []
    for axis in range(3):
        along, within = np.moveaxis(values, axis, 0), np.moveaxis(inside, axis, 0)
        steps = np.diff(along, axis=0)[within[1:] & within[:-1]]
        correlation = 1 - steps.var(dtype=np.float64) / (2 * variance)
        widths.append(np.sqrt(-2 * np.log(2) / np.log(correlation)))
    return float(np.mean(widths))


def _entropy_focus(values: np.ndarray) -> float:
    """0 if one voxel has all the energy, 1 if all have the same."""
    shares = values / np.float32(np.sqrt(np.square(values).sum(dtype=np.float64)))
    root = np.sqrt(values.size)
    return float(xlogy(shares, shares).sum(dtype=np.float64) / (root * np.log(1 / root)))


def _surroundings(raw: Volume, brain: np.ndarray) -> tuple[np.ndarray, ...]:
    """The head, the air about its upper half unless it was zeroed, and all but blocks of zeros."""
    acquired = ndimage.minimum_filter(ndimage.maximum_filter(raw.data > 0, 3), 3)
    steps = np.maximum(np.round(COARSE_MM / raw.voxel_mm), 1).astype(int)
    every = tuple(slice(step // 2, None, step) for step in steps)
    coarse = Volume(
        ndimage.uniform_filter(raw.data, steps)[every], raw.affine @ np.diag([*steps, 1])
    )
    outline = _head(coarse, brain[every], acquired[every]).data
    nearest = [
        np.minimum(np.arange(fine) // step, size - 1)
        for fine, step, size in zip(brain.shape, steps, outline.shape, strict=True)
    ]
    head = outline[np.ix_(*nearest)]
    # Lower down there are the face, the neck and the ghosts of moving eyes.
    above = ~head
    above[..., : round(np.nonzero(brain[every])[2].mean() * steps[2])] = False
    air = above & acquired
    if np.count_nonzero(air) <= LEAST_AIR_SHARE * np.count_nonzero(above):
        air[:] = False
    return head, air, acquired


def _head(image: Volume, brain: np.ndarray, acquired: np.ndarray) -> Volume:
    darkest = np.percentile(image.data[acquired], 5)
    bright = image.data > darkest + SCALP_BRIGHTNESS * (np.median(image.data[brain]) - darkest)
    # The dark skull parts the scalp from the brain, and is bridged.
    closed = erode(dilate(image.like(bright | brain), 4 * COARSE_MM), 4 * COARSE_MM)
    in_plane = ndimage.generate_binary_structure(3, 1) & [False, True, False]
    filled = image.like(ndimage.binary_fill_holes(closed.data, in_plane))
    return dilate(largest_piece(filled), 1.5 * COARSE_MM)

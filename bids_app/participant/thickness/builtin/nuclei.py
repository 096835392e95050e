"""The subcortical structures: atlases say roughly where, and the intensities say to which edge."""

from collections.abc import Callable

import numpy as np

from bids_app.formats.images import Volume
from bids_app.formats.morphometry import SUBCORTICAL
from bids_app.participant.thickness.builtin.refinement import refine
from bids_app.participant.thickness.builtin.sampling import centres, respaced, sample

REGISTRATION_MM = 1.5
# How far an atlas's edge may be from the person's, after registration.
DOUBT_FWHM_MM = 3.0
TISSUE_FLOOR = 0.05
NEIGHBOUR_WEIGHT = 2.0
ITERATIONS = 6


def segment_nuclei(
    t1w: Volume,
    levels: np.ndarray,
    template: Volume,
    opinions: list[Volume],
    to_atlas: Callable[[np.ndarray], np.ndarray],
    *,
    sloppy: bool,
) -> Volume:
    """Label a block of a brain from 1, in the order of `SUBCORTICAL`."""
    warp = refine(respaced(t1w, REGISTRATION_MM), template, to_atlas, 5 if sloppy else 30)
    landed = warp(centres(t1w))
    priors = _priors([t1w.like(sample(atlas, landed, order=0)) for atlas in opinions])
    near = priors.sum(axis=0) > 0.01
    priors = priors[:, near]
    around = _tissue_priors(sample(template, landed[near]), template)
    priors = np.vstack([around * np.maximum(1 - priors.sum(axis=0), 0.01), priors])
    labels = np.zeros(near.shape, np.uint8)
    labels[near] = _classify(t1w.data[near], priors, near, levels).argmax(axis=0)
    return t1w.like(labels)


def _priors(opinions: list[Volume]) -> np.ndarray:
    priors = np.zeros((len(SUBCORTICAL), *opinions[0].data.shape), np.float32)
    for number, prior in enumerate(priors, start=1):
        votes = opinions[0].like(np.mean([own.data == number for own in opinions], axis=0))
        if votes.data.any():
            box = votes.box(2 * DOUBT_FWHM_MM)
            # Each atlas is drawn generously, so the square trusts mainly what all agree on.
            prior[box] = votes.crop(box).smooth(DOUBT_FWHM_MM).data ** 2
    return priors


def _tissue_priors(values: np.ndarray, template: Volume) -> np.ndarray:
    """Fluid, grey and white matter, by the template's intensities."""
    levels = np.percentile(template.data[template.data > 0], [2, 40, 85])
    shares = np.array([np.interp(values, levels, own) for own in np.eye(3)]) + TISSUE_FLOOR
    return (shares / shares.sum(axis=0)).astype(np.float32)


def _classify(
    values: np.ndarray, priors: np.ndarray, near: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """From the priors of three tissues and the structures, the posteriors of none and of each."""
    index = np.pad(np.cumsum(near).reshape(near.shape) * near, 1)
    sides = [np.roll(index, way, axis)[index > 0] for axis in range(3) for way in (-1, 1)]
    posterior, support = priors**2, np.float32(1)
    for _ in range(ITERATIONS):
        weights = posterior + 1e-12
        means = weights @ values / weights.sum(axis=1)
        errors = (values - means[:, None]) ** 2
        variances = (weights * errors).sum(axis=1) / weights.sum(axis=1)
        variances = np.maximum(variances, ((levels[2] - levels[1]) / 10) ** 2)[:, None]
        likelihood = np.exp(-errors / variances / 2) / np.sqrt(variances / variances.min())
        posterior = priors * support * (likelihood + 1e-6)
        posterior /= posterior.sum(axis=0)
        merged = np.vstack([posterior[:3].sum(axis=0), posterior[3:]])
        padded = np.pad(merged, [(0, 0), (1, 0)])
        agreeing = sum(padded[:, side] for side in sides) / len(sides)
        support = np.exp(NEIGHBOUR_WEIGHT * agreeing)[[0, 0, *range(len(merged))]]
    return merged

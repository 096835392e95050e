"""The subcortical structures: an atlas says roughly where, and the intensities to which edge."""

import numpy as np
from scipy import ndimage

from bids_app.formats.images import Volume
from bids_app.formats.morphometry import SUBCORTICAL
from bids_app.participant.thickness.builtin.refinement import refine
from bids_app.participant.thickness.builtin.sampling import SampledWarp, centres, respaced, sample

MARGIN_MM = 8.0
REGISTRATION_MM = 1.5
# How far the atlas's edge may be from the person's, after registration.
DOUBT_FWHM_MM = 3.0
# Where pure fluid, grey matter and white matter lie among the template's intensities.
TISSUE_PERCENTILES = (2, 40, 85)
TISSUE_FLOOR = 0.02
NEIGHBOUR_WEIGHT = 1.0
ITERATIONS = 6
DESPECKLING_SD_MM = 0.7


def segment_nuclei(
    t1w: Volume, template: Volume, structures: Volume, to_atlas: SampledWarp, *, sloppy: bool
) -> Volume:
    """Label a brain as `structures` labels `template`: from 1, in the order of `SUBCORTICAL`."""
    block = t1w.crop(t1w.covering(to_atlas.carry(structures).trim(MARGIN_MM)))
    warp = refine(respaced(block, REGISTRATION_MM), template, to_atlas, 5 if sloppy else 30)
    landed, structures = warp(centres(block)), structures.trim(MARGIN_MM)
    near = sample(structures.like(structures.data > 0).smooth(DOUBT_FWHM_MM), landed) > 0.01
    priors = np.array([sample(prior, landed[near]) for prior in _priors(template, structures)])
    labels, best = np.zeros(near.shape, np.uint8), np.zeros(near.shape, np.float32)
    for number, posterior in enumerate(_classify(block.data, near, priors)):
        share = np.full(near.shape, number == 0, np.float32)
        share[near] = posterior
        share = ndimage.gaussian_filter(share, DESPECKLING_SD_MM / block.voxel_mm)
        labels[share > best], best = number, np.maximum(share, best)
    return block.like(labels).uncrop(t1w)


def _priors(template: Volume, structures: Volume) -> list[Volume]:
    """Of fluid, other grey matter and white matter, and then of each structure."""

    def doubted(values: np.ndarray) -> np.ndarray:
        return structures.like(values).smooth(DOUBT_FWHM_MM).data

    own = [doubted(structures.data == number + 1) for number in range(len(SUBCORTICAL))]
    # What a structure may give way to is what lies around it, beyond its own blurred edge.
    outside = ~ndimage.binary_dilation(structures.data > 0)
    levels = np.percentile(template.data[template.data > 0], TISSUE_PERCENTILES)
    values = template.onto(structures).data
    around = np.array([doubted(outside * np.interp(values, levels, row)) for row in np.eye(3)])
    shares = (around + 1e-6) / (around + 1e-6).sum(axis=0) + TISSUE_FLOOR
    others = shares / shares.sum(axis=0) * np.maximum(1 - np.sum(own, axis=0), 0.01)
    return [structures.like(prior) for prior in (*others, *own)]


def _classify(image: np.ndarray, near: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """At the voxels `near`, the posterior of no structure and then of each."""
    values, voxels = image[near] / image[near].mean(), np.argwhere(near)
    # The thalamus brightens towards its outer edge, so a class's mean is a plane.
    design = np.column_stack([np.ones(len(values)), voxels - voxels.mean(axis=0)])
    index = np.pad(np.cumsum(near).reshape(near.shape) * near, 1)
    sides = [np.roll(index, way, axis)[index > 0] for axis in range(3) for way in (-1, 1)]
    posterior, support = priors**2, np.ones_like(priors)
    for _ in range(ITERATIONS):
        likelihood = np.array([_likelihood(values, design, own + 1e-12) for own in posterior])
        posterior = priors * support * likelihood
        posterior /= posterior.sum(axis=0)
        merged = np.vstack([posterior[:3].sum(axis=0), posterior[3:]])
        padded = np.pad(merged, [(0, 0), (1, 0)])
        agreeing = np.mean([padded[:, side] for side in sides], axis=0)
        support = np.exp(NEIGHBOUR_WEIGHT * agreeing)[[0, 0, *range(len(merged))]]
    return merged


def _likelihood(values: np.ndarray, design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Under the Gaussian that a weighted regression fits, with a floor for outliers."""
    weighted = design.T * weights
    errors = (values - design @ np.linalg.lstsq(weighted @ design, weighted @ values)[0]) ** 2
    variance = max(np.average(errors, weights=weights), 0.01**2)
    return (np.exp(-errors / variance / 2) / np.sqrt(variance) + 1e-4).astype(np.float32)

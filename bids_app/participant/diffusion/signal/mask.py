"""Finding the brain in diffusion-weighted volumes, without an anatomical image."""

import numpy as np
from scipy import ndimage

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.series import Run, Series
from bids_app.participant.anatomy.morphology import dilate, erode, fill_holes, largest_piece

SHADING_FWHM_MM = 30.0
# Of the brightness of the brain nearby.
TISSUE_LEVEL = 0.5
# Scalp, optic nerves and nasal mucosa are thinner than twice this, and the brainstem is thicker.
BRIDGE_RADIUS_MM = 5.0
SULCUS_RADIUS_MM = 6.0
ROUNDS = 3
LARGEST_BRAIN_ML = 3000


def brain_mask(series: Series) -> Volume:
    image = _even_contrast(series)
    name = series.name if isinstance(series, Run) else "the diffusion series"
    core = _core(image.like(image.data > bright_level(image.data)), name)
    for _ in range(ROUNDS):
        tissue = image.like(image.data > TISSUE_LEVEL * _brightness(image, core))
        core = _core(tissue, name)
    # The extra voxel brings back the crowns of the gyri, which the erosion rounded off.
    reach = dilate(core, BRIDGE_RADIUS_MM + image.voxel_mm.min())
    return _close(largest_piece(image.like(tissue.data & reach.data)))


def bright_level(values: np.ndarray) -> float:
    """A threshold between air and head: midway between their means, on a square-root scale."""
    roots = np.sqrt(np.maximum(values, 0))
    level = roots.mean()
    for _ in range(10):
        bright = roots > level
        if bright.all() or not bright.any():
            break
        level = (roots[bright].mean() + roots[~bright].mean()) / 2
    return float(level**2)


def _even_contrast(series: Series) -> Volume:
    """Fluid is bright without diffusion weighting and dark with it; the product evens it out."""
    shells = series.gradients.shells
    means = [np.maximum(series.mean(shells == b).data, 0) for b in np.unique(shells)[:2]]
    return Volume(np.sqrt(means[0]) * np.sqrt(means[-1]), series.affine)


def _core(tissue: Volume, name: str) -> Volume:
    core = erode(tissue, max(BRIDGE_RADIUS_MM, tissue.voxel_mm.min()))
    if not 0 < core.total_ml < LARGEST_BRAIN_ML:
        raise DataError(
            f"No brain was found in {name}: no solid region of a brain's size stands out. "
            "Look at the images, and convert the series again or leave it out."
        )
    return largest_piece(core)


def _brightness(image: Volume, core: Volume) -> np.ndarray:
    """The local geometric mean in `core`, which far from it gives way to the overall mean."""
    logs = np.log(image.data, where=core.data, out=np.zeros_like(image.data))
    overall, doubt = logs[core.data].mean(), 0.002
    total = image.like(logs).smooth(SHADING_FWHM_MM).data + doubt * overall
    return np.exp(total / (core.smooth(SHADING_FWHM_MM).data + doubt))


def _close(brain: Volume) -> Volume:
    roomy = brain.trim(SULCUS_RADIUS_MM + brain.voxel_mm.max())
    closed = erode(dilate(roomy, SULCUS_RADIUS_MM), SULCUS_RADIUS_MM)
    # Where the field of view cuts a ventricle open, it is a hole only within the axial slices.
    in_plane = ndimage.generate_binary_structure(2, 1)[:, :, None]
    filled = fill_holes(closed.like(ndimage.binary_fill_holes(closed.data, in_plane)))
    return brain.like(filled.onto(brain, order=0).data > 0)

"""Numbers that show whether a scan's mask, registration and segmentation can be trusted."""

from math import inf

import numpy as np

from bids_app.formats.images import Volume
from bids_app.participant.anatomy.morphology import dilate
from bids_app.participant.anatomy.normalisation import carry, jacobian
from bids_app.participant.anatomy.registration import Warp
from bids_app.participant.anatomy.template import Template
from bids_app.participant.limits import Limit

# Two healthy brains' outlines lie closer than this after an affine registration.
MISFIT_MM = 6.0
LIMITS = {
    "mask_misfit_ml": Limit(-inf, 25, "The brain mask does not have the shape of a brain"),
    "blank_fraction": Limit(-inf, 0.03, "Part of the brain holds no signal"),
    "cut_area_cm2": Limit(-inf, 20, "The field of view cuts through the brain"),
    "template_correlation": Limit(0.7, inf, "The registration to the template failed"),
    "smallest_jacobian": Limit(0.01, inf, "The warp folds or crushes part of the brain"),
    "modulation_error": Limit(-inf, 0.02, "Tissue was lost or gained on the way to the template"),
    "cjv": Limit(-inf, 1.2, "Grey and white matter cannot be told apart"),
    "icv_ml": Limit(700, 2400, "The head's size is implausible"),
}


def cut_area_cm2(tissue: Volume) -> float:
    """The area of tissue that lies in the outermost slices of the image."""
    return sum(
        float(tissue.data.take([0, -1], axis).sum() * tissue.voxel_ml * 10 / size)
        for axis, size in enumerate(tissue.voxel_mm)
    )


def alignment(
    template: Template, brain: Volume, tissue: Volume, warp: Warp, matrix: np.ndarray
) -> dict[str, float]:
    """Compare a person with the template on a fixed grid, whatever the output's resolution."""
    grid = template.mask.trim().grid(3.0, margin_mm=24)
    t1w, inside = (v.blur_to(3.0).onto(grid).data for v in (template.t1w, template.mask))
    # The outline alone would correlate any two brains, so only voxels within it count.
    within = inside > 0.99
    warped = carry(brain, warp, grid).data
    # By the affine part alone: the warp could force a wrong mask into shape.
    own_mask, own_tissue = (
        grid.like(v.onto(grid, matrix).data > 0.5) for v in (brain.like(brain.data > 0), tissue)
    )
    expected = grid.like(inside > 0.5)
    missing = expected.data & ~dilate(own_mask, MISFIT_MM).data
    # Scraps that an earlier stripping left do no harm unless they are taken for tissue.
    extra = own_tissue.data & ~dilate(expected, MISFIT_MM).data
    return {
        "mask_misfit_ml": grid.like(missing | extra).total_ml,
        "template_correlation": float(np.corrcoef(warped[within], t1w[within])[0, 1]),
        "smallest_jacobian": float(jacobian(warp, grid).data[within].min()),
    }

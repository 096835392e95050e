"""Preparing a person's FA map and warping it to the template, as the first steps of TBSS."""

from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.participant.anatomy.morphology import dilate, erode
from bids_app.participant.anatomy.normalisation import jacobian
from bids_app.participant.anatomy.pose import find_pose
from bids_app.participant.anatomy.registration import RegistrationError, Warp, fit_matrix, fit_warp

WHITE_MATTER_FA = 0.2
COARSE_MM, FINE_MM = 4.0, 2.0
ITERATIONS = (15, 4)
# A gap in the brain that could hold a ball this large was not scanned, and is not anatomy.
GAP_RADIUS_MM = 8.0
# The pose search expects its first image to be the smaller, by about this much.
POSE_ENLARGEMENT = 1.2
# Further starts, in degrees, until one convinces. None turns the head over: a header that wrong
# may have swapped left and right too, and should fail.
TURNS = np.vstack([np.zeros(3), 45 * np.eye(3), -45 * np.eye(3)])
CONVINCING_MATCH = 0.55


def prepare_fa(fa: Volume) -> Volume:
    """Limit FA to 0..1, and dim the bright rim that noise and motion leave around a brain.

    An outermost voxel is capped at the mean of its inner neighbours. Unlike TBSS's erosion, this
    keeps tracts that reach the surface. The edge of the image is not a surface.
    """
    values = np.clip(np.nan_to_num(fa.data), 0, 1).astype(np.float32)
    inner = ndimage.binary_erosion(ndimage.binary_fill_holes(values > 0), border_value=1)
    total, share = (ndimage.uniform_filter(a, 3, np.float64) for a in (values * inner, inner))
    cap = np.divide(total, share, out=np.zeros_like(total), where=share > 0.5 / 27)
    return fa.like(np.where(inner, values, np.minimum(values, cap.astype(np.float32))))


def normalise_fa(
    template: Volume, fa: Volume, forward: Path, inverse: Path, *, sloppy: bool, seed: int
) -> dict[str, float]:
    """Write the warps between the template and `fa`, as fitted, and return quality measures."""
    fa = prepare_fa(fa)
    if not (fa.data > WHITE_MATTER_FA).any():
        raise DataError(
            f"FA is nowhere above {WHITE_MATTER_FA}, so there is no white matter to register. "
            "Check the b-values and look at the diffusion images."
        )
    template = template.trim()
    matrix = _fit_affine(template, fa, seed)
    voxel_mm = COARSE_MM if sloppy else FINE_MM
    fixed, moving = (image.coarsen(voxel_mm, margin_mm=6) for image in (template, fa.trim()))
    # Cut the template where the scan is cut, or the scan would be stretched to fill it.
    scanned = _scanned(fixed, fa, matrix)
    fixed = fixed.like(fixed.data * scanned.data).trim(6)
    iterations = (5,) if sloppy else ITERATIONS
    fit_warp(fixed, moving, matrix, forward, inverse, iterations=iterations, seed=seed)
    return _quality(fixed, fa, Warp(forward))


def _fit_affine(template: Volume, fa: Volume, seed: int) -> np.ndarray:
    """The template is fitted to the person, because only the template is sure to be whole."""
    fixed, moving = (image.coarsen(COARSE_MM, margin_mm=8) for image in (fa.trim(), template))
    brain = fixed.like(fa.like(fa.data > 0).onto(fixed).data > 0.9)
    best, best_match = None, -np.inf
    for turn in TURNS:
        guess = from_matvec(POSE_ENLARGEMENT * Rotation.from_rotvec(turn, degrees=True).as_matrix())
        start = find_pose(template, Volume(fa.data, guess @ fa.affine)) @ guess
        try:
            matrix = fit_matrix(fixed, moving, start, kind="Affine", seed=seed, mask=brain)
        except RegistrationError:
            continue
        match = _correlation(fixed, moving.onto(fixed, matrix), brain.data)
        if match > best_match:
            best, best_match = matrix, match
        if match > CONVINCING_MATCH:
            break
    if best is None:
        raise RegistrationError("The FA map overlaps the template from no starting position.")
    return np.linalg.inv(best)


def _scanned(template: Volume, fa: Volume, matrix: np.ndarray) -> Volume:
    """How much of each voxel of the template lies in the scan."""
    in_view, in_brain = (
        fa.like(region).onto(template, matrix).data
        for region in (np.ones_like(fa.data), fa.data > 0)
    )
    gaps = erode(template.like((template.data > 0) & (in_brain < 0.5)), GAP_RADIUS_MM)
    if not gaps.data.any():
        return template.like(in_view)
    return template.like(np.where(dilate(gaps, 2 * GAP_RADIUS_MM).data, in_brain, in_view))


def _quality(template: Volume, fa: Volume, warp: Warp) -> dict[str, float]:
    covered = warp.pull(fa.like(fa.data > 0), template).data > 0.99
    white = covered & (template.data > WHITE_MATTER_FA)
    return {
        "template_correlation": _correlation(template, warp.pull(fa, template), white),
        "smallest_jacobian": float(jacobian(warp, template).data[white].min(initial=1)),
    }


def _correlation(first: Volume, second: Volume, where: np.ndarray) -> float:
    one, other = first.data[where], second.data[where]
    if not (where.any() and np.ptp(one) and np.ptp(other)):
        return 0.0
    return float(np.corrcoef(one, other)[0, 1])

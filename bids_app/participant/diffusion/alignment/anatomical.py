"""Rigid alignment of diffusion images to the T1w."""

from itertools import product

import numpy as np
from nibabel.affines import from_matvec

from bids_app.formats.images import Volume
from bids_app.participant.anatomy.morphology import erode, fill_holes
from bids_app.participant.diffusion.alignment import spline
from bids_app.participant.diffusion.alignment.frames import RADIUS_MM, Frame, Points, rigid_matrix
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.rigid import fit_rigid, regress

T1W_SCORE_LIMIT = 0.7
"""Alignments that score less have failed."""
# A slab may belong above or below the brain's centre, and heads differ most in how they nod.
LIFTS_MM = (-20, 0, 20)
NODS_DEGREES = (-25, 0, 25)
INSET_MM = 8.0
SEARCH_MM, N_FINALISTS = 12.0, 3


def align_to_t1w(
    b0: Volume, weighted: Volume, t1w: Volume, head: Head, start: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """The matrix from the head's world to the T1w's, and its `t1w_score`."""
    images = _flatten(b0, weighted, head)
    # The margin keeps the dark around the brain in view, and the T1w's edge from being repeated.
    t1w = t1w.trim(SEARCH_MM).coarsen(max(b0.voxel_mm.min() / 1.5, t1w.voxel_mm.min()))
    poses = _starts(t1w, head) if start is None else [start]
    for fwhm_mm, n_points, n_kept in ((SEARCH_MM, 3000, N_FINALISTS), (6, 6000, 1), (0, 30_000, 1)):
        points = head.points(n_points)
        features = _features(images, points, fwhm_mm)
        moving = _moving(t1w, max(fwhm_mm, 1.4 * b0.voxel_mm.mean()))
        poses = [pose @ fit_rigid([moving.moved(pose)], points, features) for pose in poses]
        poses.sort(key=lambda pose: -_correlation(moving.moved(pose), points, features))
        poses = poses[:n_kept]
    return poses[0], t1w_score(b0, weighted, t1w, head, poses[0])


def t1w_score(b0: Volume, weighted: Volume, t1w: Volume, head: Head, pose: np.ndarray) -> float:
    """The correlation of the T1w with its best prediction from the two images.

    Only the inside of both brains counts, since any two outlines can be made to agree.
    """
    inside = erode(fill_holes(head.brain.like(t1w.onto(head.brain, pose).data > 0)), INSET_MM)
    shared = inside.like(inside.data & erode(head.brain, INSET_MM).data)
    if shared.total_ml < head.brain.total_ml / 10:
        return 0.0
    points = Points.within(shared, 30_000, head.centre, head.seed)
    features = _features(_flatten(b0, weighted, head), points, 0)
    return _correlation(_moving(t1w, 1.4 * b0.voxel_mm.mean()).moved(pose), points, features)


def _flatten(b0: Volume, weighted: Volume, head: Head) -> tuple[Volume, Volume]:
    return head.flatten(Frame(b0)).image, head.flatten(Frame(weighted)).image


def _moving(t1w: Volume, fwhm_mm: float) -> Frame:
    """Endless, so that a wrong pose is charged for the points that it leaves outside."""
    return Frame(spline.blurred(t1w, fwhm_mm), endless=True)


def _starts(t1w: Volume, head: Head) -> list[np.ndarray]:
    """The headers' own, and several that lay the brains' centres together."""
    centred = from_matvec(np.eye(3), t1w.like(t1w.data > 0).centre - head.centre)
    return [np.eye(4)] + [
        centred @ rigid_matrix(np.array([0, 0, lift, RADIUS_MM * nod, 0, 0]), head.centre)
        for lift, nod in product(LIFTS_MM, np.radians(NODS_DEGREES))
    ]


def _features(images: tuple[Volume, Volume], points: Points, fwhm_mm: float) -> np.ndarray:
    """A cubic in both brightnesses: one tells fluid from tissue, the other the brain from air."""
    a, b = (np.tanh(points.read(spline.blurred(image, fwhm_mm))[0] / 2) for image in images)
    return np.array([a**i * b**j for i in range(4) for j in range(4 - i)], float)


def _correlation(moving: Frame, points: Points, features: np.ndarray) -> float:
    values = moving.sample(points).values.astype(float)
    left = values - regress(features, values, np.ones(len(values)))
    return float(np.sqrt(max(1 - left.var() / values.var(), 0))) if values.var() else 0.0

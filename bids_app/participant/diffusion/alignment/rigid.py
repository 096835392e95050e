"""Rigid registration across contrasts: the moving image is regressed on features of the fixed."""

from collections.abc import Sequence

import numpy as np

from bids_app.formats.images import Volume
from bids_app.participant.diffusion.alignment import spline
from bids_app.participant.diffusion.alignment.frames import (
    Frame,
    Points,
    rigid_derivatives,
    rigid_matrix,
)
from bids_app.participant.diffusion.alignment.head import Head

# In multiples of the brain's mean brightness, from air to fluid.
BRIGHTNESS_KNOTS = np.array([0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.3, 1.7, 2.3, 3.5])
OUTLINE_MM = 24.0
CONTEXT_MM = 9.0
N_POINTS = 12_000
LONGEST_STEP_MM = 8.0
SETTLED_MM = 0.01


class Contrast:
    """An image in the head's world, to which images of any other contrast can be aligned."""

    def __init__(self, image: Volume, head: Head) -> None:
        self.image, self.head = head.flatten(Frame(image)).image, head

    def fit(
        self, frames: Sequence[Frame], points: Points, fwhm_mm: float, iterations: int = 20
    ) -> np.ndarray:
        """The common move of `frames`, which are blurred by `fwhm_mm` already."""
        shading = points.read(self.head.shading(frames))[0]
        return fit_rigid(frames, points, self._features(points, fwhm_mm), iterations, shading)

    def _features(self, points: Points, fwhm_mm: float) -> np.ndarray:
        """Any function of brightness, and what tells tissue from an edge that is as bright.

        Between fluid and skull an unweighted image passes through the brightness of tissue.
        Mistaking the one for the other shifts a weighted image by millimetres. No feature has a
        direction, so none can stand in for a movement.
        """
        near, slopes = points.read(spline.blurred(self.image, fwhm_mm))
        wide = points.read(spline.blurred(self.image, np.hypot(fwhm_mm, CONTEXT_MM)))[0]
        levels = [np.interp(near, BRIGHTNESS_KNOTS, k) for k in np.eye(len(BRIGHTNESS_KNOTS))]
        steepness = np.linalg.norm(slopes, axis=0)
        context = (np.tanh(wide / 2), np.tanh(wide / 2) ** 2, steepness)
        mixed = [np.tanh(near / 2) ** power * term for power in range(3) for term in context]
        return np.vstack([levels, mixed, points.harmonics * np.minimum(near, 1)]).astype(float)


def regress(features: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The part of `values` (..., n) that `features` (k, n) explain, by weighted least squares."""
    features = features.astype(float, copy=False)
    weighted = features * weights
    inverse = np.linalg.pinv(weighted @ features.T, 1e-10, hermitian=True)
    return values @ weighted.T @ inverse @ features


def robust_weights(residuals: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Cauchy's, on the scale of twice the root mean square."""
    variance = trust @ residuals**2 / (trust.sum() or 1)
    return trust / (1 + residuals**2 / (4 * variance or 1))


def adapt_boost(boost: float, step: np.ndarray, previous: np.ndarray | None, most: float) -> float:
    """The factor for a Gauss-Newton step, from how much of the one before is still to go.

    Detail that only one image has makes steps too short, and smooth predictions too long.
    """
    if previous is None or not previous.any():
        return boost
    remaining = np.vdot(step, previous) / np.vdot(previous, previous)
    return float(np.clip(boost / max(1 - remaining, 0.25), 0.25, most))


def fit_rigid(
    frames: Sequence[Frame],
    points: Points,
    features: np.ndarray,
    iterations: int = 20,
    shading: np.ndarray | float = 1.0,
) -> np.ndarray:
    """The one move of all `frames` after which `features` explain the most of their mean."""
    matrix, boost, previous = np.eye(4), 1.0, None
    for _ in range(iterations):
        step = _step([frame.moved(matrix) for frame in frames], points, features, shading)
        boost = adapt_boost(boost, step, previous, most=4)
        length = boost * float(np.linalg.norm(step))
        shortened = boost * LONGEST_STEP_MM / max(length, LONGEST_STEP_MM)
        matrix, previous = matrix @ rigid_matrix(shortened * step, points.centre), step
        if length < SETTLED_MM:
            break
    return matrix


def register(frame: Frame, fixed: Contrast, head: Head, levels_mm: Sequence[float]) -> Frame:
    points = head.points(N_POINTS)
    for fwhm_mm in levels_mm:
        frame = frame.moved(fixed.fit([frame.blurred(fwhm_mm)], points, fwhm_mm))
    return frame


def place(frame: Frame, fixed: Contrast, head: Head) -> Frame:
    """`register`, for an image that may lie centimetres away."""
    # From afar, a model that can explain any contrast can also explain a wrong pose.
    points = head.points(N_POINTS // 4)
    outline = np.minimum(points.read(spline.blurred(fixed.image, OUTLINE_MM))[0], 1)
    features = np.array([np.ones_like(outline), outline])
    frame = frame.moved(fit_rigid([frame.blurred(OUTLINE_MM)], points, features))
    return register(frame, fixed, head, (12.0, 6.0, 0.0))


def _step(
    frames: Sequence[Frame], points: Points, features: np.ndarray, shading: np.ndarray | float
) -> np.ndarray:
    values, slopes, seen = np.zeros(points.xyz.shape[1]), np.zeros(points.xyz.shape), 0.0
    for frame in frames:
        sample = frame.sample(points)
        values, slopes, seen = values + sample.values, slopes + sample.slopes, seen + sample.trust
    values, slopes = values / shading, slopes / shading
    trust = (seen / np.maximum(np.max(seen), 1e-6)) ** 4
    weights = robust_weights(values - regress(features, values, trust), trust)
    derivatives = rigid_derivatives(slopes, points)
    both = np.vstack([values, derivatives])
    left = both - regress(features, both, weights)
    residuals, free = left[0], left[1:]
    # The unexplained share is minimised. The unexplained amount is least in empty air.
    centred = values - weights @ values / (weights.sum() or 1)
    share = weights @ residuals**2 / (weights @ centred**2 or 1)
    gradient = derivatives @ (weights * (residuals - share * centred))
    return -np.linalg.lstsq((free * weights) @ free.T, gradient, 1e-8)[0]

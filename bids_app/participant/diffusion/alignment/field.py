"""A smooth displacement along the phase-encoding axis, fitted together with the head's poses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from bids_app.formats.images import Volume
from bids_app.participant.diffusion.alignment.frames import (
    N_RIGID,
    Frame,
    Points,
    Sample,
    rigid_derivatives,
    rigid_matrix,
)
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.lattice import Lattice, Level

Target = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From the images' values and how far each is trusted, to their residuals and weights."""

SOLVER_STEPS = 25
SETTLED = 0.005


@dataclass(frozen=True)
class FieldFit:
    frames: list[Frame]
    scales: np.ndarray
    """Each frame's shift is the field times its scale."""
    field: Volume | None = None

    def shifted(self) -> list[Frame]:
        assert self.field
        return [
            replace(frame, shift=self.field.like(self.field.data * np.float32(scale)))
            for frame, scale in zip(self.frames, self.scales, strict=True)
        ]


def fit_field(
    fit: FieldFit,
    head: Head,
    levels: Sequence[Level],
    make_target: Callable[[Lattice, float], Target],
    *,
    first_is_fixed: bool,
) -> FieldFit:
    """Gauss-Newton, from coarse to fine. `make_target` is given each level's lattice and blur."""
    images = [frame.image for frame in fit.frames]
    for level in levels:
        lattice = Lattice(head, level)
        target = make_target(lattice, level.fwhm_mm)
        frames = [
            replace(frame, image=image).blurred(level.fwhm_mm)
            if level.fwhm_mm
            else replace(frame, image=image).sharp()
            for frame, image in zip(fit.frames, images, strict=True)
        ]
        fit = FieldFit(frames, fit.scales, lattice.adopt(fit.field))
        fit = _descend(fit, lattice, target, level.steps, first_is_fixed)
    frames = [replace(f, image=image) for f, image in zip(fit.frames, images, strict=True)]
    return replace(fit, frames=frames)


def _descend(
    fit: FieldFit, lattice: Lattice, target: Target, n_steps: int, first_is_fixed: bool
) -> FieldFit:
    def observe(fit: FieldFit) -> tuple[list[Sample], np.ndarray, np.ndarray]:
        points = Points(lattice.points.xyz, lattice.points.centre)
        samples = [frame.sample(points) for frame in fit.shifted()]
        values, trust = np.array([(s.values, s.trust) for s in samples]).swapaxes(0, 1)
        return samples, *target(values, trust * lattice.inside)

    def cost(fit: FieldFit, residuals: np.ndarray, weights: np.ndarray) -> float:
        assert fit.field
        knots = fit.field.data.ravel()
        return float((weights * residuals**2).sum() + knots @ (lattice.penalty @ knots))

    samples, residuals, weights = observe(fit)
    for _ in range(n_steps):
        before = cost(fit, residuals, weights)
        step = _solve(fit, lattice, samples, residuals, weights, first_is_fixed)
        for length in (1, 0.5, 0.2):
            trial = _advance(fit, length * step, lattice.points.centre)
            seen = observe(trial)
            if (after := cost(trial, seen[1], weights)) < before:
                fit, (samples, residuals, weights) = trial, seen
                break
        if after >= (1 - SETTLED) * before:
            break
    return fit


def _advance(fit: FieldFit, step: np.ndarray, centre: np.ndarray) -> FieldFit:
    assert fit.field
    knots, moves = np.split(step, [fit.field.data.size])
    frames = [
        frame.moved(rigid_matrix(move, centre))
        for frame, move in zip(fit.frames, moves.reshape(-1, N_RIGID), strict=True)
    ]
    field = fit.field.like(fit.field.data + knots.reshape(fit.field.data.shape))
    return FieldFit(frames, fit.scales, field)


def _solve(
    fit: FieldFit,
    lattice: Lattice,
    samples: list[Sample],
    residuals: np.ndarray,
    weights: np.ndarray,
    first_is_fixed: bool,
) -> np.ndarray:
    """The step of the knots, followed by each frame's rigid one."""
    assert fit.field
    n_knots = fit.field.data.size
    scales = fit.scales.astype(np.float32)[:, None]
    weights, residuals = weights.astype(np.float32), residuals.astype(np.float32)
    # An image changes with the field by sliding along its slope, and by being stretched.
    sliding = scales * [f.direction @ s.slopes for f, s in zip(fit.frames, samples, strict=True)]
    axes, signs = zip(*(lattice.nearest_axis(f.direction) for f in fit.frames), strict=True)
    stretching = scales * [a * s.values / s.stretch for a, s in zip(signs, samples, strict=True)]
    moving = np.array([rigid_derivatives(s.slopes, lattice.points) for s in samples])
    moving[0] *= not first_is_fixed
    along = {axis: np.equal(axes, axis) for axis in set(axes)}

    def forward(step: np.ndarray) -> np.ndarray:
        knots, moves = step[:n_knots], step[n_knots:].reshape(-1, 1, N_RIGID)
        change = sliding * lattice.spread(knots) + (moves @ moving)[:, 0]
        for axis, frames in along.items():
            change[frames] += stretching[frames] * lattice.spread(knots, axis)
        if first_is_fixed:  # the images are compared with their own mean, which moves with them
            change -= (weights * change).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-9)
        return change

    def backward(change: np.ndarray, power: int = 1) -> np.ndarray:
        knots = lattice.gather((sliding**power * change).sum(axis=0), None, power)
        for axis, frames in along.items():
            knots += lattice.gather((stretching**power * change)[frames].sum(axis=0), axis, power)
        moves = (moving if power == 1 else moving**power) @ change[:, :, None]
        return np.concatenate([knots, moves.ravel()])

    def penalty(knots: np.ndarray) -> np.ndarray:
        return np.pad(lattice.penalty @ knots, (0, N_RIGID * len(samples)))

    diagonal = backward(weights, power=2) + 1e-9
    diagonal[:n_knots] += lattice.penalty.diagonal()
    shape = (len(diagonal),) * 2
    hessian = LinearOperator(
        shape, lambda s: backward(weights * forward(s)) + penalty(s[:n_knots]), dtype=np.float32
    )
    gradient = backward(weights * residuals) + penalty(fit.field.data.ravel())
    scaling = LinearOperator(shape, lambda step: step / diagonal, dtype=np.float32)
    return cg(hessian, -gradient, rtol=0.02, maxiter=SOLVER_STEPS, M=scaling)[0]

"""Head motion and eddy currents of every volume."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from bids_app.formats.images import Volume
from bids_app.participant.diffusion.alignment.dropouts import find_dropouts
from bids_app.participant.diffusion.alignment.frames import (
    N_EDDY,
    N_LINEAR,
    N_RIGID,
    Points,
    eddy_derivatives,
    rigid_derivatives,
    rigid_matrix,
)
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.prediction import fit_precision, from_others
from bids_app.participant.diffusion.alignment.rigid import Contrast, adapt_boost
from bids_app.participant.diffusion.alignment.shell import Shell, even_out
from bids_app.runtime.parallel import parallel_map

# Blur in millimetres, the number of points, and the most steps.
LEVELS = ((12.0, 3000, 5), (6.0, 6000, 10), (0.0, 16_000, 12))
SETTLED_MM = 0.03
# Neighbouring points share their errors, so however many are drawn, they count as this many.
INDEPENDENT_POINTS = 2000
# The size expected of each eddy term: the part proportional to the gradient, and the rest.
PROPORTIONAL_MM = np.repeat([1.0, 0.2], [N_LINEAR, N_EDDY - N_LINEAR])
IRREGULAR_MM = np.repeat([0.1, 0.03], [N_LINEAR, N_EDDY - N_LINEAR])
STEP_MM = 3.0
MOST_BOOST = 1.5


def align_shell(shell: Shell, head: Head, b0: Volume) -> Shell:
    """Bring the volumes together, and their mean to `b0`, which is corrected already."""
    fixed = Contrast(b0, head)
    for level, (fwhm_mm, n_points, n_steps) in enumerate(LEVELS):
        if level == len(LEVELS) - 1:
            shell = find_dropouts(shell, head)
        points = head.points(n_points)
        blurred = _blur(shell, fwhm_mm)
        boost, previous = 1.0, None
        for _ in range(n_steps if len(shell.frames) > 1 else 0):
            steps = _solve(blurred, points, coarse=level == 0)
            boost = adapt_boost(boost, steps, previous, MOST_BOOST if level else 1)
            blurred, previous = _advance(blurred, boost * steps, points.centre), steps
            if abs(steps).max() < SETTLED_MM:
                break
        blurred = blurred.moved(fixed.fit(blurred.frames, points, fwhm_mm, iterations=8))
        pairs = zip(blurred.frames, shell.frames, strict=True)
        shell = replace(shell, frames=[replace(new, image=old.image) for new, old in pairs])
    return shell


def _blur(shell: Shell, fwhm_mm: float) -> Shell:
    frames = parallel_map(lambda i: shell.patched(i).blurred(fwhm_mm), range(len(shell.frames)))
    return replace(shell, frames=frames)


def _solve(shell: Shell, points: Points, *, coarse: bool) -> np.ndarray:
    """One Gauss-Newton step of all volumes at once.

    Moved one at a time, each would follow its neighbours on the sphere, and errors that they
    share would hardly shrink.
    """
    with_eddy = not coarse and bool(shell.gradients.any())
    hessian, gradient = _normal_equations(shell, points, coarse, with_eddy)
    n_volumes, n_terms = gradient.shape
    # A change common to all volumes brings them no closer, so the images get no say in it.
    gradient -= gradient.mean(axis=0)
    hessian -= hessian.mean(axis=0, keepdims=True)
    hessian -= hessian.mean(axis=2, keepdims=True)

    same_run = shell.runs[:, None] == shell.runs
    proportional = shell.gradients @ shell.gradients.T * same_run
    for term, amounts in enumerate(np.array([f.eddy for f in shell.frames]).T[: n_terms - N_RIGID]):
        prior = np.linalg.inv(
            PROPORTIONAL_MM[term] ** 2 * proportional + IRREGULAR_MM[term] ** 2 * np.eye(n_volumes)
        )
        hessian[:, N_RIGID + term, :, N_RIGID + term] += prior
        gradient[:, N_RIGID + term] += prior @ amounts
    system = hessian.reshape(gradient.size, -1)
    system[np.diag_indices(gradient.size)] += STEP_MM**-2
    steps = -linalg.lu_solve(linalg.lu_factor(system, overwrite_a=True), gradient.ravel())
    return np.pad(steps.reshape(gradient.shape), [(0, 0), (0, N_RIGID + N_EDDY - n_terms)])


def _advance(shell: Shell, steps: np.ndarray, centre: np.ndarray) -> Shell:
    frames = [
        replace(frame.moved(rigid_matrix(step, centre)), eddy=frame.eddy + step[N_RIGID:])
        for frame, step in zip(shell.frames, steps, strict=True)
    ]
    return replace(shell, frames=frames)


def _normal_equations(
    shell: Shell, points: Points, coarse: bool, with_eddy: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Of the process's likelihood: (volumes, terms, volumes, terms) and (volumes, terms)."""
    samples = shell.sample(points)
    missing = shell.missing(samples, depth=0.25)
    values = np.array([sample.values for sample in samples])
    scales = even_out(values, missing)
    values *= scales[:, None]
    slopes = np.array([sample.slopes for sample in samples]) * scales[:, None, None]
    # Far from alignment, a model of direction would explain some of the misalignment away.
    model = replace(shell, gradients=0 * shell.gradients, runs=0 * shell.runs) if coarse else shell
    model.complete(values, missing, np.ones(values.shape[1], bool))

    # Where the signal depends most on direction, it says least of position: the model is fitted
    # again, to the points that it will be used on.
    spread, tissue = values.var(axis=0), values.mean(axis=0) >= values.mean() / 2
    usual = np.quantile(spread[tissue], 0.25) or 1
    weights = ~missing.all(axis=0) / (1 + spread / usual) ** (1 if coarse else 2)
    roots = np.sqrt(weights / (weights.mean() or 1)).astype(np.float32)
    precision = fit_precision(values * roots, model.directions, model.runs)
    roots *= np.sqrt(INDEPENDENT_POINTS / len(roots))
    residuals = precision.astype(np.float32) @ values

    # A volume's own slopes share its noise, which would pull it to wherever the noise is least.
    others = from_others(precision)
    slopes, values = np.tensordot(others, slopes, 1), others @ values
    derivatives = np.empty((len(values), N_RIGID + N_EDDY * with_eddy, len(roots)), np.float32)
    for index, (own, frame) in enumerate(zip(derivatives, shell.frames, strict=True)):
        own[:N_RIGID] = rigid_derivatives(slopes[index], points)
        if with_eddy:
            own[N_RIGID:] = eddy_derivatives(values[index], slopes[index], frame.direction, points)
            # Brightness was evened out, so a change in it is no evidence.
            level = values[index] * weights
            gain = own[N_RIGID:] @ level / (values[index] @ level or 1)
            own[N_RIGID:] -= np.outer(gain, values[index])
        own *= roots * ~missing[index]
    gradient = np.einsum("vtp,vp->vt", derivatives, residuals * roots).astype(float)
    rows = derivatives.reshape(gradient.size, -1)
    hessian = (rows @ rows.T).reshape(*gradient.shape, *gradient.shape)
    return hessian * precision[:, None, :, None], gradient

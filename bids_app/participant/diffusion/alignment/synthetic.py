"""The displacement under which a run agrees with an image made from the T1w's tissues."""

import numpy as np

from bids_app.formats.images import Volume
from bids_app.participant.anatomy.morphology import dilate
from bids_app.participant.diffusion.alignment import spline
from bids_app.participant.diffusion.alignment.acquisitions import Acquisition
from bids_app.participant.diffusion.alignment.field import FieldFit, Target, fit_field
from bids_app.participant.diffusion.alignment.frames import Frame
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.lattice import Lattice, Level
from bids_app.participant.diffusion.alignment.rigid import regress, robust_weights
from bids_app.participant.tissues import Tissues

LEVELS = (Level(12, 20, 0.02, 4.0, steps=10), Level(8, 14, 0.02, 3.0), Level(5, 10, 0.02, 2.0))
# Stripping leaves out some of the fluid around the brain, and nothing is known of what is beyond.
RIM_MM, KNOWN_MM = 3.0, 8.0
LOCAL_MM = 20.0
WIDER_MM = (0.0, 6.0, 12.0)


def fit_to_tissues(
    acquisitions: list[Acquisition], t1w: Volume, tissues: Tissues, to_t1w: np.ndarray, head: Head
) -> list[Acquisition]:
    """Give each run its shift. Runs of one encoding share theirs."""
    maps, known = _maps(t1w, tissues, to_t1w, head)

    def make_target(lattice: Lattice, fwhm_mm: float) -> Target:
        points = lattice.points
        fwhm_mm = max(fwhm_mm, 1.4 * head.brain.voxel_mm.mean())
        # With wider copies of the tissues, an edge can be softer or lie further out all round.
        blurs = [(part, np.hypot(fwhm_mm, more)) for more in WIDER_MM for part in maps]
        parts = np.array([points.read(spline.blurred(*blur))[0] for blur in blurs])
        inside = points.read(known)[0]
        features = np.vstack([parts, np.ones_like(inside), points.harmonics * parts[:3].sum(0)])

        def unexplained(values: np.ndarray, trust: np.ndarray) -> np.ndarray:
            # Tissue is not equally bright everywhere, and must not be stretched until it is.
            fitted = regress(features, values, trust)
            found, expected = (lattice.smooth(trust * v, LOCAL_MM) + 0.02 for v in (values, fitted))
            return values - fitted * found / np.maximum(expected, 0.02)

        def against_tissues(values: np.ndarray, trust: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            trust = trust * inside
            residuals = list(map(unexplained, values, trust))
            weights = np.array(list(map(robust_weights, residuals, trust)))
            return np.array(residuals), weights / len(values)

        return against_tissues

    fitted: dict[int, Frame] = {}
    for encoding in dict.fromkeys(a.run.encoding for a in acquisitions):
        members = [i for i, a in enumerate(acquisitions) if a.run.encoding == encoding]
        frames = [head.flatten(acquisitions[i].frame) for i in members]
        # A weighted image shows the brain's outline without the fluid around it.
        for member in (acquisitions[i] for i in members):
            frames += [head.flatten(member.mean(shell)) for shell in np.unique(member.shells)[1:2]]
        voxel_mm = np.array([frame.image.voxel_mm[frame.axis] for frame in frames])
        start = FieldFit(frames, voxel_mm / voxel_mm[0])
        levels = LEVELS[:2] if head.sloppy else LEVELS
        fit = fit_field(start, head, levels, make_target, first_is_fixed=False)
        fitted |= dict(zip(members, fit.shifted(), strict=False))

    # The fit moved every run towards the T1w, but the head's world is the first run's.
    drift, placed = fitted[0].pose, []
    for index, acquisition in enumerate(acquisitions):
        pose, shift = fitted[index].pose, fitted[index].shift
        assert shift
        shift = Volume(shift.data, drift @ shift.affine)
        placed.append(acquisition.with_frame(pose=pose @ np.linalg.inv(drift), shift=shift))
    return placed


def _maps(
    t1w: Volume, tissues: Tissues, to_t1w: np.ndarray, head: Head
) -> tuple[list[Volume], Volume]:
    """What the brightness of a run is regressed on, and where, in the head's world."""
    grid = t1w.trim(2 * KNOWN_MM).grid(max(head.brain.voxel_mm.min() / 1.5, t1w.voxel_mm.min()))
    gm, wm, csf, bright = (
        part.blur_to(grid.voxel_mm[0]).onto(grid).data
        for part in (tissues.gm, tissues.wm, tissues.csf, t1w)
    )
    brain = grid.like(gm + wm + csf > 0.5)
    rim = np.clip(dilate(brain, RIM_MM).data - (gm + wm + csf), 0, 1)
    affine = np.linalg.solve(to_t1w, grid.affine)
    maps = [Volume(part, affine) for part in (gm, wm, csf, rim, bright / bright.max())]
    return maps, Volume(dilate(brain, KNOWN_MM).data.astype(np.float32), affine)

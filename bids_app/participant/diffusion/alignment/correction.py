"""Motion, eddy currents and susceptibility, from a visit's runs to one corrected series."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bids_app.formats.images import Volume
from bids_app.formats.series import FieldMap, Run, Series
from bids_app.participant.diffusion.alignment import builtin, fsl
from bids_app.participant.diffusion.alignment.acquisitions import Acquisition, gather, settle
from bids_app.participant.diffusion.alignment.anatomical import align_to_t1w
from bids_app.participant.diffusion.alignment.confounds import tabulate
from bids_app.participant.diffusion.alignment.fieldmap import place_fieldmap
from bids_app.participant.diffusion.alignment.frames import Frame
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.reverse import comparable, fit_reverse
from bids_app.participant.diffusion.alignment.synthetic import fit_to_tissues
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.participant.tissues import Tissues


@dataclass(frozen=True)
class Correction:
    series: Series
    """All runs in order, on the first run's grid, placed in the T1w's world if there is one."""
    to_t1w: np.ndarray
    """From the first run's world to the T1w's."""
    covered: Volume
    """Where enough volumes had data for a tensor."""
    confounds: pd.DataFrame
    displacement_mm: Volume
    """How far susceptibility moved the first run's signal towards higher indices of its axis."""
    before: list[Volume]
    """The mean unweighted image of each encoding, on the series' grid."""
    after: list[Volume]
    t1w_score: float
    """To be held against `T1W_SCORE_LIMIT`. NaN without a T1w."""


def correct(
    runs: list[Run],
    *,
    references: list[Run],
    distortion: str,
    fieldmap: FieldMap | None,
    t1w: tuple[Volume, Tissues] | None,
    engine: str,
    sloppy: bool,
    seed: int,
    originals: list[Run] | None = None,
) -> Correction:
    """`distortion` is reverse, fieldmap, t1w or none. `references` serve only to find the field.

    Motion is estimated from the `originals`, the runs before denoising, if they are given.
    """
    head = Head(brain_mask(runs[0]), seed, sloppy)
    acquisitions = gather([*runs, *references], head)
    to_t1w, score = None, np.nan
    if distortion == "t1w":
        assert t1w
        to_t1w, _ = align_to_t1w(*_contrasts(runs[0]), t1w[0], head)
        own = fit_to_tissues(acquisitions[: len(runs)], *t1w, to_t1w, head)
        acquisitions = own + acquisitions[len(runs) :]
    elif distortion != "none":
        if distortion == "fieldmap":
            assert fieldmap
            hz = place_fieldmap(fieldmap, acquisitions[0], head)
        else:
            fit = fsl.run_topup if engine == "fsl" else fit_reverse
            hz = fit(comparable(acquisitions, head), head)
        acquisitions = [acquisition.in_field(hz) for acquisition in acquisitions]
    acquisitions = settle(acquisitions, head)
    if engine == "fsl":
        merged = fsl.run_eddy(acquisitions[: len(runs)], head)
    else:
        merged = builtin.correct_volumes(acquisitions[: len(runs)], originals or runs, head)

    series = merged.series
    if t1w:
        brain = brain_mask(series).data & merged.covered.data
        corrected = replace(head, brain=head.brain.like(brain))
        to_t1w, score = align_to_t1w(*_contrasts(series), t1w[0], corrected, to_t1w)
    to_t1w = np.eye(4) if to_t1w is None else to_t1w
    affine = to_t1w @ series.affine
    shift = acquisitions[0].frame.shift
    displacement = head.voxels.shift(shift)[0] if shift else np.zeros(head.brain.data.size)
    before, after = _by_encoding(acquisitions, series, head)
    return Correction(
        Series(series.data, affine, series.gradients.turned(to_t1w[:3, :3])),
        to_t1w,
        Volume(merged.covered.data, affine),
        tabulate(merged, runs, head.centre),
        Volume(displacement.reshape(head.brain.data.shape).astype(np.float32), affine),
        [Volume(image, affine) for image in before],
        [Volume(image, affine) for image in after],
        score,
    )


def _contrasts(series: Series) -> tuple[Volume, Volume]:
    weighted = series.gradients.weighted
    return series.b0, series.mean(weighted) if weighted.any() else series.b0


def _by_encoding(
    acquisitions: list[Acquisition], series: Series, head: Head
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each encoding's lowest shell, where the headers put it and where the correction did."""
    starts = np.cumsum([0] + [len(a.shells) for a in acquisitions])
    before, after = [], []
    for encoding in dict.fromkeys(a.run.encoding for a in acquisitions):
        alike = [i for i, a in enumerate(acquisitions) if a.run.encoding == encoding]
        lowest = min(acquisitions[i].shells.min() for i in alike)
        pairs = []
        for index in alike:
            a = acquisitions[index]
            if (volumes := np.flatnonzero(a.shells == lowest)).size:
                if starts[index] < len(series.gradients):
                    corrected = series.mean(starts[index] + volumes).data
                else:
                    corrected = a.gain * head.resample(a.frame).data
                pairs.append((a.gain * head.resample(Frame(a.run.mean(volumes))).data, corrected))
        raw, corrected = np.mean(pairs, axis=0)
        before.append(raw)
        after.append(corrected)
    return before, after

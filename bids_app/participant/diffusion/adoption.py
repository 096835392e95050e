"""QSIPrep's corrected series in place of our own, in the form that `StepCache` runs."""

from dataclasses import replace
from typing import Any

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.group import write_table
from bids_app.formats.images import Volume, save_volumes
from bids_app.formats.series import Series
from bids_app.inputs.derivatives.maps import read_map
from bids_app.inputs.derivatives.preps import Prepared
from bids_app.inputs.derivatives.qsiprep import REMEDY, read_confounds
from bids_app.inputs.diffusion import RunFile
from bids_app.participant.anatomy.morphology import fill_holes
from bids_app.participant.diffusion.alignment.anatomical import align_to_t1w
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.preprocessing import describe_series, load_anatomy
from bids_app.participant.diffusion.screening import LEAST_BRAIN_ML, Screening
from bids_app.participant.diffusion.signal.quality import neighbour_correlation
from bids_app.runtime.cache import Paths

MARGIN_MM = 12.0


def adopt(
    prepared: Prepared,
    file: RunFile,
    inputs: Paths,
    outputs: Paths,
    *,
    fix_gradients: bool,
    sloppy: bool,
    seed: int,
    **also_in_the_key: Any,
) -> dict[str, Any]:
    """No value is interpolated: the header and the gradients alone move to our T1w's world."""
    run, notes = file.read()
    mask = read_map(prepared.files["mask"])
    if not mask.same_grid(run.b0):
        raise DataError(f"{prepared.files['mask']} is not on the grid of its series. {REMEDY}")
    # QSIPrep's mask comes from the T1w image, and may reach beyond what was scanned.
    covered = fill_holes(mask.like(run.b0.data > 0))
    mask = mask.like((mask.data > 0.5) & covered.data)
    if mask.total_ml < LEAST_BRAIN_ML:
        raise DataError(f"{file.path} shows only {mask.total_ml:.0f} mL of brain. {REMEDY}")
    box = mask.box(MARGIN_MM)
    mask, covered = mask.crop(box), covered.crop(box)
    run = replace(run, data=run.data[box], affine=mask.affine)
    screening = Screening(fix_gradients, notes)
    run = screening.check_table(file, run, mask, prepared.files["table"].suffix)

    to_t1w, score = np.eye(4), np.nan
    if anatomy := load_anatomy(inputs):
        weighted = run.mean(run.gradients.weighted)
        to_t1w, score = align_to_t1w(run.b0, weighted, anatomy[0], Head(mask, seed, sloppy))
        np.savetxt(outputs["to_t1w"], to_t1w, "%.6f")
    series = Series(run.data, to_t1w @ run.affine, run.gradients.turned(to_t1w[:3, :3]))
    series.save(outputs["dwi"])
    for role, image in (("mask", mask), ("covered", covered)):
        Volume(image.data, series.affine).save(outputs[role], np.uint8)
    confounds = read_confounds(prepared)
    write_table(outputs["confounds"], confounds)
    save_volumes(outputs["previews"], {"b0": series.b0})
    quality = {
        "mean_fd_mm": confounds["framewise_displacement"].mean(),
        "max_fd_mm": confounds["framewise_displacement"].max(),
        "neighbour_correlation": neighbour_correlation(series, mask),
        "t1w_alignment": score,
        "brain_ml": mask.total_ml,
    }
    return describe_series(series, screening, quality)

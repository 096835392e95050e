"""From a visit's raw runs to one corrected series, in the form that `StepCache` runs."""

from dataclasses import replace
from typing import Any

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.group import write_table
from bids_app.formats.images import Volume, save_volumes
from bids_app.formats.series import Run, Series
from bids_app.inputs.acquisition import Acquisition
from bids_app.inputs.diffusion import RunFile
from bids_app.inputs.images import REMEDY
from bids_app.participant.diffusion.alignment import Correction, correct
from bids_app.participant.diffusion.signal import clean
from bids_app.participant.diffusion.signal.gradient_check import TableFault, check_gradients
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.participant.diffusion.signal.quality import neighbour_correlation
from bids_app.participant.diffusion.signal.shading import remove_bias
from bids_app.participant.diffusion.signal.tensor import tensor_obstacle, tensor_volumes
from bids_app.participant.diffusion.tissues import Tissues
from bids_app.runtime.cache import Paths

LEAST_BRAIN_ML = 200


def preprocess(
    acquisition: Acquisition,
    inputs: Paths,
    outputs: Paths,
    *,
    denoise: str,
    eddy: str,
    fix_gradients: bool,
    sloppy: bool,
    seed: int,
    **also_in_the_key: Any,
) -> dict[str, Any]:
    notes: list[str] = []
    tables: list[str] = []
    runs = [_read_checked(file, fix_gradients, notes, tables) for file in acquisition.runs]
    if runs[0].gradients.weighted.all():
        raise DataError(f"{acquisition.runs[0].path} has no unweighted volume. {REMEDY}")
    shown = int(np.argmax([run.gradients.weighted.any() for run in runs]))
    example = int(runs[shown].gradients.bvals.argmax())
    raw = runs[shown].mean(np.array([example]))
    noise = []
    for index, run in enumerate(runs):
        runs[index], sd = clean(run, engine=denoise)
        noise.append(sd)
    cleaned = runs[shown].mean(np.array([example]))
    references = [_unweighted(file.read()[0]) for file in acquisition.references]
    snr = (
        _b0_level(runs[shown]) / noise[shown]
        if not runs[shown].gradients.weighted.all()
        else np.nan
    )
    sizes = [len(run.gradients) for run in runs]

    done = correct(
        runs,
        references=[clean(run, engine=denoise)[0] for run in references if len(run.gradients)],
        distortion=acquisition.distortion,
        fieldmap=acquisition.fieldmap.read() if acquisition.fieldmap else None,
        t1w=_anatomy(inputs),
        engine=eddy,
        sloppy=sloppy,
        seed=seed,
    )
    del runs, run
    if fault := tensor_obstacle(done.series.gradients):
        raise DataError(f"{acquisition.runs[0].path} cannot be processed: {fault.rstrip('.')}.")
    mask = brain_mask(done.series)
    mask = mask.like(mask.data & done.covered.data)
    series = remove_bias(done.series, mask)

    series.save(outputs["dwi"])
    mask.save(outputs["mask"], np.uint8)
    done.covered.save(outputs["covered"], np.uint8)
    done.displacement_mm.save(outputs["displacement"])
    names = np.repeat([file.path.name for file in acquisition.runs], sizes)
    write_table(outputs["confounds"], done.confounds.assign(bval=series.gradients.bvals, run=names))
    if "to_t1w" in outputs:
        np.savetxt(outputs["to_t1w"], done.to_t1w, "%.6f")
    previews = {"raw": raw, "cleaned": cleaned}
    previews = {name: Volume(v.data, done.to_t1w @ v.affine) for name, v in previews.items()}
    for stage, volumes in (("before", done.before), ("after", done.after)):
        previews |= {f"{stage} {index + 1}": volume for index, volume in enumerate(volumes)}
    save_volumes(outputs["previews"], previews | {"b0": series.b0})

    quality = _quality(done, series, mask, sizes) | {"b0_snr": snr}
    shells = series.gradients.shells
    return {
        "notes": notes,
        "tables": tables,
        "quality": {name: float(value) for name, value in quality.items() if np.isfinite(value)},
        "shells": np.column_stack(np.unique(shells, return_counts=True)).tolist(),
        "tensor_shells": np.unique(shells[tensor_volumes(series.gradients)]).tolist(),
        "voxel_mm": mask.voxel_mm.round(2).tolist(),
        "denoised": bool(np.isfinite(noise).all()),
    }


def _read_checked(file: RunFile, fix: bool, notes: list[str], tables: list[str]) -> Run:
    """Each run is checked alone: merged with right ones, a wrong table would pass."""
    run, mended = file.read()
    notes += mended
    mask = brain_mask(run)
    if mask.total_ml < LEAST_BRAIN_ML:
        raise DataError(f"{file.path} shows only {mask.total_ml:.0f} mL of brain. {REMEDY}")
    fault = check_gradients(run, mask) if run.gradients.weighted.any() else "right"
    if fault == "unfit":
        raise DataError(
            f"The gradient table of {file.path} does not fit its fibres, and no flip or swap of "
            "its rows mends it. Its columns may be out of order or another scan's, or motion has "
            f"ruined the run. {REMEDY}"
        )
    if fault == "unclear":
        tables.append("unchecked")
        notes.append(
            f"{run.name}: the data cannot tell whether the gradient table is right. Look at the "
            "fibre directions."
        )
    if not isinstance(fault, TableFault):
        return run
    if not fix:
        raise DataError(
            f"The gradient table of {file.path} does not fit its fibres. The likely fix to the "
            f".bvec file: {fault.words}. Make it, or pass --fix-gradients."
        )
    tables.append("mended")
    notes.append(f"{run.name}: the gradient table did not fit, and was mended: {fault.words}.")
    return replace(run, gradients=run.gradients.turned(fault.rotation))


def _anatomy(inputs: Paths) -> tuple[Volume, Tissues] | None:
    if "t1w" not in inputs:
        return None
    tissues = Tissues.load(inputs)
    return Volume.load(inputs["t1w"]).onto(tissues.gm, order=0), tissues


def _unweighted(run: Run) -> Run:
    plain = ~run.gradients.weighted
    return replace(run, data=run.data[..., plain], gradients=run.gradients[plain])


def _b0_level(run: Run) -> float:
    b0 = run.b0.data
    return float(np.median(b0[b0 > b0.mean()]))


def _quality(done: Correction, series: Series, mask: Volume, sizes: list[int]) -> dict[str, float]:
    displacement, outliers = (
        done.confounds[n] for n in ("framewise_displacement", "outlier_slices")
    )
    return {
        "mean_fd_mm": displacement.mean(),
        "max_fd_mm": displacement.max(),
        "outlier_slices": outliers.sum(),
        "outlier_slices_per_volume": outliers.mean(),
        "neighbour_correlation": neighbour_correlation(series, mask),
        "run_agreement": _run_agreement(series, mask, sizes),
        "largest_distortion_mm": np.percentile(abs(done.displacement_mm.data[mask.data]), 99.9),
        "t1w_alignment": done.t1w_score,
        "brain_ml": mask.total_ml,
    }


def _run_agreement(series: Series, mask: Volume, sizes: list[int]) -> float:
    """The lowest correlation between two runs' unweighted images."""
    runs, plain = np.repeat(np.arange(len(sizes)), sizes), ~series.gradients.weighted
    b0s = [series.mean(plain & (runs == run)).data[mask.data] for run in np.unique(runs[plain])]
    return float(np.corrcoef(b0s).min()) if len(b0s) > 1 else np.nan

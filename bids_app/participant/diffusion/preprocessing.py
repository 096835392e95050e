"""From a visit's raw runs to one corrected series, in the form that `StepCache` runs."""

from dataclasses import replace
from typing import Any

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.group import write_table
from bids_app.formats.images import Volume, save_volumes
from bids_app.formats.series import Run, Series
from bids_app.inputs.acquisition import Acquisition
from bids_app.inputs.images import REMEDY
from bids_app.participant.diffusion.alignment import Correction, correct
from bids_app.participant.diffusion.screening import Screening
from bids_app.participant.diffusion.signal import clean
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.participant.diffusion.signal.quality import neighbour_correlation
from bids_app.participant.diffusion.signal.shading import remove_bias
from bids_app.participant.diffusion.signal.tensor import tensor_obstacle, tensor_volumes
from bids_app.participant.tissues import Tissues
from bids_app.runtime.cache import Paths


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
    screening = Screening(fix_gradients)
    originals = [screening.read(file) for file in acquisition.runs]
    if originals[0].gradients.weighted.all():
        raise DataError(f"{acquisition.runs[0].path} has no unweighted volume. {REMEDY}")
    runs, noise = zip(*(clean(run, engine=denoise) for run in originals), strict=True)
    shown = int(np.argmax([run.gradients.weighted.any() for run in runs]))
    example = runs[shown].gradients.bvals.argmax(keepdims=True)
    previews = {"raw": originals[shown].mean(example), "cleaned": runs[shown].mean(example)}
    references = [_unweighted(file.read()[0]) for file in acquisition.references]
    sizes = [len(run.gradients) for run in runs]
    screened = {
        "b0_snr": _b0_level(runs[0]) / noise[0],
        "dropped_volumes_share": screening.n_dropped / (screening.n_dropped + sum(sizes)),
        "signal_drift": max(screening.drifts, default=np.nan),
    }

    done = correct(
        list(runs),
        originals=originals,
        references=[clean(run, engine=denoise)[0] for run in references if len(run.gradients)],
        distortion=acquisition.distortion,
        fieldmap=acquisition.fieldmap.read() if acquisition.fieldmap else None,
        t1w=load_anatomy(inputs),
        engine=eddy,
        sloppy=sloppy,
        seed=seed,
    )
    del runs, originals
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
    previews = {name: Volume(v.data, done.to_t1w @ v.affine) for name, v in previews.items()}
    for stage, volumes in (("before", done.before), ("after", done.after)):
        previews |= {f"{stage} {index + 1}": volume for index, volume in enumerate(volumes)}
    save_volumes(outputs["previews"], previews | {"b0": series.b0})

    quality = _quality(done, series, mask, sizes) | screened
    facts = describe_series(series, screening, quality)
    return facts | {"denoised": bool(np.isfinite(noise).all())}


def describe_series(
    series: Series, screening: Screening, quality: dict[str, float]
) -> dict[str, Any]:
    shells = series.gradients.shells
    return {
        "notes": screening.notes,
        "events": sorted(screening.events),
        "quality": {name: float(value) for name, value in quality.items() if np.isfinite(value)},
        "shells": np.column_stack(np.unique(shells, return_counts=True)).tolist(),
        "tensor_shells": np.unique(shells[tensor_volumes(series.gradients)]).tolist(),
        "voxel_mm": series.volume(0).voxel_mm.round(2).tolist(),
    }


def load_anatomy(inputs: Paths) -> tuple[Volume, Tissues] | None:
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

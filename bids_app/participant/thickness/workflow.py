"""From a visit's T1w images, or its FreeSurfer subject, to thickness and subcortical volumes."""

import logging
from functools import partial
from os.path import relpath
from pathlib import Path
from typing import Any

from bids_app.errors import DataError
from bids_app.formats.morphometry import HEMISPHERES
from bids_app.formats.record import ScanRecord, list_figures
from bids_app.formats.surface import SURFACE_RESOURCES
from bids_app.formats.thickness import LONGITUDINAL, REGIONAL
from bids_app.inputs.freesurfer import is_longitudinal, subject_files
from bids_app.participant.anatomy import workflow as anatomy
from bids_app.participant.anatomy.quality import LIMITS as T1W_LIMITS
from bids_app.participant.anatomy.wording import segmentation_methods
from bids_app.participant.derivatives import Derivative, pick, write_sidecars
from bids_app.participant.limits import Limit, failures
from bids_app.participant.t1w_quality import add_image_quality
from bids_app.participant.thickness import figures, recon, steps, wording
from bids_app.participant.thickness.outputs import name_derivatives
from bids_app.participant.thickness.plan import ThicknessPlan
from bids_app.runtime.cache import Paths
from bids_app.study.scan import Scan

log = logging.getLogger(__name__)

PACKAGE = "bids_app.participant.thickness"
LIMITS = {"mean_thickness_mm": Limit(1.5, 3.8, "The cortex's thickness is implausible")}


def measure_cortex(plan: ThicknessPlan, scan: Scan, t1w: list[Path]) -> ScanRecord:
    """The built-in engine, which shares the segmentation and registration of the tissue maps."""
    stripped, segmented = anatomy.segment(plan.anatomy, scan, t1w)
    shared = anatomy.name_files(plan.anatomy, scan)
    shared = pick(shared, ["preproc", "gm", "wm", "csf", "forward", "inverse"])
    derivatives = name_derivatives(plan, scan, t1w, has_vertices=True)
    outputs = _unsmoothed(derivatives)
    outputs["subcortical/names"] = outputs["subcortical"].with_suffix("").with_suffix(".tsv")
    try:
        found = plan.cache(scan.name, f"{PACKAGE}.builtin", f"{PACKAGE}.steps").run(
            "thickness",
            steps.measure,
            inputs=shared | plan.resources,
            outputs=outputs,
            settings={"sloppy": plan.anatomy.sloppy, "seed": plan.anatomy.seed},
        )
    except DataError as error:
        raise DataError(f"{t1w[0]}: {error}") from error
    found["quality"]["icv_ml"] = segmented["icv_ml"]
    record = _finish(plan, scan, t1w, derivatives, found, pick(shared, ["preproc"]))
    record.quality_failures += failures(segmented, T1W_LIMITS)
    record.methods[:0] = segmentation_methods(
        plan.anatomy, len(t1w), stripped, plan.anatomy.given(scan)
    )
    return record


def run_freesurfer(
    plan: ThicknessPlan, scan: Scan, t1w: list[Path], subjects_dir: Path, licence: Path | None
) -> ScanRecord:
    subject = recon.run_recon_all(t1w, subjects_dir, scan.name, licence)
    return read_freesurfer(plan, scan, t1w, subject)


def read_freesurfer(plan: ThicknessPlan, scan: Scan, t1w: list[Path], subject: Path) -> ScanRecord:
    sources = {Path(relpath(path, subject)).as_posix(): path for path in subject_files(subject)}
    has_vertices = all(f"surf/{side}.sphere.reg" in sources for side in HEMISPHERES)
    derivatives = name_derivatives(plan, scan, t1w, has_vertices=has_vertices)
    found = plan.cache(scan.name, "bids_app.inputs.freesurfer", f"{PACKAGE}.steps").run(
        "thickness",
        partial(steps.resample, subject),
        inputs=sources | plan.resources,
        outputs=_unsmoothed(derivatives),
        settings={},
    )
    record = _finish(plan, scan, t1w, derivatives, found, {})
    record.variant = f"FreeSurfer {found['version'].partition('.')[0]}".strip()
    record.versions["FreeSurfer"] = found["version"] or "unknown"
    if not has_vertices:
        record.notes.append(f"{subject} has no sphere.reg, so there are regional values only.")
    if is_longitudinal(subject):
        record.variant += ", longitudinal"
        record.notes.append(LONGITUDINAL)
        record.methods.append(LONGITUDINAL)
    for note in record.notes:
        log.warning("%s", note)
    return record


def _unsmoothed(derivatives: dict[str, Derivative]) -> dict[str, Path]:
    return {role: file.path for role, file in derivatives.items() if "/smoothed" not in role}


def _finish(
    plan: ThicknessPlan,
    scan: Scan,
    t1w: list[Path],
    derivatives: dict[str, Derivative],
    found: dict[str, Any],
    background: Paths,
) -> ScanRecord:
    layout, cache = plan.layout, plan.cache(scan.name, f"{PACKAGE}.steps")
    surface, files = pick(plan.resources, SURFACE_RESOURCES), _unsmoothed(derivatives)
    if "lh/smoothed" in derivatives:
        smoothed = {side: derivatives[f"{side}/smoothed"].path for side in HEMISPHERES}
        cache.run(
            "surface-smoothing",
            steps.smooth,
            inputs=surface | pick(files, HEMISPHERES),
            outputs={f"{side}/smoothed": path for side, path in smoothed.items()},
            settings={"fwhm_mm": plan.smoothing_fwhm_mm},
        )
        files |= smoothed
    else:
        cache.discard("surface-smoothing")
    write_sidecars(cache, "thickness-sidecars", derivatives)
    drawn = {
        name: layout.figure(scan, name) for name in ("surface", *["ribbon"] * bool(background))
    }
    drawing = (f"{PACKAGE}.figures", "bids_app.reports.slices", "bids_app.reports.surfaces")
    plan.cache(scan.name, *drawing).run(
        "thickness-figures",
        figures.draw_thickness,
        inputs=surface | files | dict(background),
        outputs=drawn,
        settings={},
    )
    quality = found["quality"]
    vertices = {"thickness": files["lh"]} if "lh" in files else {}
    tables = pick(files, [role for role in ("volumes", *HEMISPHERES) if role in files])
    record = ScanRecord(
        *scan,
        workflow="thickness",
        measures={
            n: layout.relative(p) for n, p in (vertices | {REGIONAL: files["regions"]}).items()
        },
        masks=dict.fromkeys(vertices, layout.relative(plan.geometry)),
        geometry="thickness",
        secondary=[REGIONAL] * bool(vertices),
        files={role: layout.relative(path) for role, path in tables.items()},
        head_size_ml=quality.get("icv_ml"),
        processing=plan.processing,
        measure_processing={n: {"smoothing_fwhm_mm": plan.smoothing_fwhm_mm} for n in vertices},
        quality=quality,
        quality_failures=failures(quality, LIMITS),
        summary=wording.summary(plan, quality),
        figures=list_figures(layout, figures.CAPTIONS, drawn),
        methods=wording.methods(plan, found["version"], bool(vertices)),
    )
    return add_image_quality(record, plan.anatomy, t1w, plan.mriqc)

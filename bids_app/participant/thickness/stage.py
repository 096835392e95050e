"""Choose the tool that measures thickness, and check what it needs before any work starts."""

import logging
from functools import partial
from pathlib import Path

from bids_app.errors import MissingInputError, UsageError, UserError
from bids_app.formats.bundles import save_bundle
from bids_app.formats.record import read_records
from bids_app.formats.surface import SURFACE_RESOURCES, Fsaverage4
from bids_app.formats.thickness import FREESURFER, vertex_geometry
from bids_app.inputs.dataset import VisitImages
from bids_app.inputs.derivatives import Sources
from bids_app.inputs.freesurfer import find_subjects, read_subject, visit_doubt
from bids_app.participant.anatomy.plan import AnatomyPlan
from bids_app.participant.bridge import make_bridge
from bids_app.participant.stage import Stage, Visits, fill, names
from bids_app.participant.thickness import builtin, recon, workflow
from bids_app.participant.thickness.plan import BUILTIN, ThicknessPlan
from bids_app.runtime import machine
from bids_app.runtime.cache import Paths
from bids_app.runtime.resources import locate
from bids_app.settings import Settings
from bids_app.study.scan import Scan

log = logging.getLogger(__name__)

BUILTIN_GB = 1.4


def thickness_stage(
    settings: Settings,
    anatomy: AnatomyPlan,
    visits: Visits,
    invalid: dict[Scan, UserError],
    sources: Sources,
) -> Stage:
    """A FreeSurfer folder among ``--derivatives`` serves everyone, so that no study is mixed."""
    given = {
        scan: subject
        for folder in sources.get("freesurfer", [])
        for scan, subject in find_subjects(folder).items()
    }
    runs_freesurfer = settings.engines["surface"] == "freesurfer"
    plan = _prepare(
        settings,
        anatomy,
        FREESURFER if given or runs_freesurfer else BUILTIN,
        sources.get("mriqc", []),
    )
    if settings.fs_subjects_dir and not runs_freesurfer:
        log.warning(
            "--fs-subjects-dir has no effect without --engine surface=freesurfer. To use the "
            "subjects in it, give it to --derivatives."
        )
    subjects_dir = settings.fs_subjects_dir or settings.output_dir / "sourcedata" / "freesurfer"
    subjects = {
        scan: subject for scan in visits if (subject := _subject_of(scan, given, settings.bids_dir))
    }
    unfinished = runs_freesurfer and any(
        scan not in subjects and not recon.is_finished(subjects_dir, scan.name, images.t1w)
        for scan, images in visits.items()
        if all(path.exists() for path in images.t1w)
    )
    version = recon.check_freesurfer(settings.fs_license_file)["FreeSurfer"] if unfinished else ""

    def add(stage: Stage, scan: Scan, images: VisitImages) -> None:
        gb, inputs = anatomy.memory_gb(images.t1w), names(images.t1w)
        if plan.tool == BUILTIN:
            anatomy.given(scan)  # one that fMRIPrep lacks is refused now
            job, gb = partial(workflow.measure_cortex, plan, scan, images.t1w), max(gb, BUILTIN_GB)
        elif scan in subjects:
            read_subject(subjects[scan], None)  # a failed one is refused now
            job = partial(workflow.read_freesurfer, plan, scan, images.t1w, subjects[scan])
            inputs = str(subjects[scan])
        elif runs_freesurfer:
            where = subjects_dir, settings.fs_license_file
            job = partial(workflow.run_freesurfer, plan, scan, images.t1w, *where)
            gb = max(gb, recon.memory_gb(version) if version else 0)
        else:
            raise MissingInputError(
                f"No FreeSurfer subject in --derivatives is named {scan.name}. Add it there, or "
                "pass --engine surface=freesurfer to make it."
            )
        stage.add(scan, job, inputs, gb)

    stage = Stage("thickness", ["thickness"], machine.memory_gb(settings.mem))
    return fill(stage, visits, invalid, add)


def _subject_of(scan: Scan, given: dict[Scan, Path], bids_dir: Path) -> Path | None:
    person = Scan(scan.participant_id)
    return given.get(scan) or (None if visit_doubt(person, bids_dir) else given.get(person))


def _prepare(
    settings: Settings, anatomy: AnatomyPlan, tool: str, mriqc: list[Path]
) -> ThicknessPlan:
    for record in read_records(anatomy.layout):
        if record.workflow == "thickness" and record.processing.get("tool", tool) != tool:
            raise UsageError(
                f"{anatomy.layout.root} holds the thickness of {record.scan.name} as measured by "
                f"{record.processing['tool']}, and this run would use {tool}. Pass the same "
                "--engine and --derivatives again, or choose another output folder."
            )
    needed = [*SURFACE_RESOURCES, *("atlas-template", *builtin.RESOURCES) * (tool == BUILTIN)]
    resources = locate(dict(settings.resource), needed)
    if tool == BUILTIN:
        resources |= make_bridge(anatomy, resources["atlas-template"], dry_run=settings.dry_run)
    plan = ThicknessPlan(anatomy, tool, resources, settings.thickness.smoothing_fwhm_mm, mriqc)
    if not settings.dry_run:
        plan.cache("templates").run(
            "fsaverage4",
            _write_geometry,
            inputs={name: resources[name] for name in SURFACE_RESOURCES},
            outputs={"json": plan.geometry, "npz": plan.geometry.with_suffix(".npz")},
            settings={},
        )
    return plan


def _write_geometry(inputs: Paths, outputs: Paths) -> None:
    save_bundle(outputs["json"], vertex_geometry(Fsaverage4.load(inputs)))

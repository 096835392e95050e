"""From a visit's T1w images to modulated, smoothed maps of grey and white matter."""

from pathlib import Path

from bids_app.errors import DataError, MissingInputError
from bids_app.formats.record import ScanRecord, list_figures
from bids_app.participant.anatomy import adoption, figures, steps, wording
from bids_app.participant.anatomy.outputs import name_images, name_warps
from bids_app.participant.anatomy.plan import AnatomyPlan, prepare
from bids_app.participant.anatomy.quality import LIMITS
from bids_app.participant.anatomy.registration import RegistrationError
from bids_app.participant.anatomy.segmentation import ContrastError
from bids_app.participant.derivatives import pick, raw_uri, write_sidecars
from bids_app.participant.limits import failures
from bids_app.runtime.cache import Paths
from bids_app.study.scan import Scan

__all__ = ["AnatomyPlan", "name_files", "prepare", "process", "segment"]

NATIVE = ("mask", "preproc", *steps.TISSUES)


def name_files(plan: AnatomyPlan, scan: Scan) -> dict[str, Path]:
    images = {role: image.path for role, image in name_images(plan, scan, []).items()}
    brain = plan.layout.private / scan.name / "brain.nii.gz"
    return images | name_warps(plan, scan) | {"brain": brain}


def segment(plan: AnatomyPlan, scan: Scan, t1w: list[Path]) -> tuple[bool, dict[str, float]]:
    """The steps that any use of a T1w image needs: was it stripped, and how did they go?"""
    runs = {f"run{index}": path for index, path in enumerate(t1w)}
    try:
        found = _segment_and_register(plan, scan, runs, name_files(plan, scan))
    except MissingInputError as error:  # what can do without a T1w image goes on, as for a bad one
        raise DataError(str(error)) from error
    except ContrastError as error:
        raise DataError(
            f"{t1w[0]} is not a T1-weighted brain, or is not oriented as its header says: white "
            "matter is not brighter than grey matter, and grey than fluid. Check the image, or "
            "leave it out with --bids-filter-file."
        ) from error
    except RegistrationError as error:
        raise DataError(
            f"{t1w[0]} could not be aligned to the template ({error}). Check that it shows a whole "
            "brain and that the work folder has room, or leave it out with --bids-filter-file."
        ) from error
    images = name_images(plan, scan, list(map(raw_uri, t1w)))
    write_sidecars(plan.cache(scan.name), "t1w-sidecars", {role: images[role] for role in NATIVE})
    return found


def process(plan: AnatomyPlan, scan: Scan, t1w: list[Path]) -> ScanRecord:
    """Run the steps that are not up to date."""
    stripped, quality = segment(plan, scan, t1w)
    files, images = name_files(plan, scan), name_images(plan, scan, list(map(raw_uri, t1w)))
    quality["modulation_error"] = _make_maps(plan, scan, files)
    maps = {role: image for role, image in images.items() if role not in NATIVE}
    write_sidecars(plan.cache(scan.name), "map-sidecars", maps)
    given = plan.given(scan)
    drawn = _draw(plan, scan, given.files["t1w"] if given else t1w[0], files)
    main, relative = plan.targets[0], plan.layout.relative
    return ScanRecord(
        *scan,
        workflow="anatomy",
        measures={name: relative(files[f"{main.name}/{name}/smoothed"]) for name in plan.measures},
        masks={name: relative(main.mask(name)) for name in plan.measures},
        background=relative(main.t1w),
        space=plan.space,
        head_size_ml=quality["icv_ml"],
        processing=plan.processing,
        variant=given.release if given else "",
        quality=quality,
        quality_failures=failures(quality, LIMITS),
        summary=wording.summary(plan, quality, len(t1w), stripped, given),
        figures=list_figures(plan.layout, figures.CAPTIONS, drawn),
        methods=wording.methods(plan, len(t1w), stripped, given),
        versions={given.tool: given.version} if given and given.version else {},
    )


def _segment_and_register(
    plan: AnatomyPlan, scan: Scan, runs: Paths, files: Paths
) -> tuple[bool, dict[str, float]]:
    cache, effort = plan.cache(scan.name), {"sloppy": plan.sloppy, "seed": plan.seed}
    given = plan.given(scan)
    theirs = {f"given/{role}": path for role, path in given.files.items()} if given else {}
    brain = cache.run(
        "brain",
        adoption.adopt_brain if given else steps.extract_brain,
        inputs={**plan.template, **(theirs or runs)},
        outputs=pick(files, ["brain", "mask"]),
        settings={} if given else effort,
    )
    registration = cache.run(
        "registration",
        steps.register,
        inputs=plan.template | pick(files, ["brain"]),
        outputs=pick(files, ["forward", "inverse"]),
        settings=effort | {"pose": brain["pose"]},
    )
    tissue = cache.run(
        "segmentation",
        adoption.adopt_tissue if given else steps.classify_tissue,
        inputs=plan.template | theirs | pick(files, ["brain", "mask", "inverse"]),
        outputs=pick(files, ["preproc", *steps.TISSUES]),
        settings={},
    )
    alignment = cache.run(
        "alignment",
        steps.check_alignment,
        inputs=plan.template | pick(files, ["preproc", "gm", "wm", "forward"]),
        outputs={},
        settings={"matrix": registration["matrix"]},
    )
    others = {"icv_ml": registration["icv_ml"], "blank_fraction": brain["blank_fraction"]}
    return brain["stripped"], alignment | tissue | others


def _make_maps(plan: AnatomyPlan, scan: Scan, files: Paths) -> float:
    cache, spaces = plan.cache(scan.name), [target.name for target in plan.targets]
    maps = [f"{space}/{tissue}" for space in spaces for tissue in plan.measures]
    error = cache.run(
        "modulation",
        steps.modulate,
        inputs=pick(files, ["preproc", "forward", *plan.measures])
        | {f"{target.name}/grid": target.t1w for target in plan.targets}
        | {f"{t.name}/bridge": t.bridge(plan.space) for t in plan.targets if t.standard},
        outputs=pick(files, [*maps, *(f"{space}/preproc" for space in spaces)]),
        settings={"spaces": spaces, "tissues": plan.measures},
    )
    cache.run(
        "smoothing",
        steps.smooth,
        inputs=pick(files, maps),
        outputs={role: files[f"{role}/smoothed"] for role in maps},
        settings={"fwhm_mm": plan.smoothing_fwhm_mm},
    )
    return error


def _draw(plan: AnatomyPlan, scan: Scan, raw: Path, files: Paths) -> dict[str, Path]:
    cache, main = plan.cache(scan.name, "bids_app.reports.slices"), plan.targets[0]
    drawn = {name: plan.layout.figure(scan, name) for name in figures.CAPTIONS}
    cache.run(
        "anatomy-figures",
        figures.draw_anatomy,
        inputs=plan.template
        | pick(files, ["mask", "preproc", "gm", "wm"])
        | {"raw": raw, "warped": files[f"{main.name}/preproc"]},
        outputs=pick(drawn, ["mask", "tissue", "registration"]),
        settings={},
    )
    cache.run(
        "map-figure",
        figures.draw_maps,
        inputs={name: files[f"{main.name}/{name}/smoothed"] for name in plan.measures}
        | {"grid": main.t1w},
        outputs=pick(drawn, ["maps"]),
        settings={},
    )
    return drawn

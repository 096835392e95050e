"""From a visit's corrected series to its tractogram's index and a matrix for each atlas."""

from bids_app.errors import DataError
from bids_app.formats.record import ScanRecord, list_figures
from bids_app.inputs.atlases import DK
from bids_app.participant.anatomy import workflow as anatomy
from bids_app.participant.connectome import figures, steps, wording
from bids_app.participant.connectome.outputs import name_derivatives, name_files
from bids_app.participant.connectome.plan import ConnectomePlan
from bids_app.participant.derivatives import pick, write_sidecars
from bids_app.participant.diffusion import outputs as diffusion
from bids_app.participant.diffusion.workflow import CORRECTED, t1w_files
from bids_app.runtime.cache import Paths
from bids_app.study.scan import Scan

PACKAGE = "bids_app.participant.connectome"


def process(plan: ConnectomePlan, scan: Scan) -> ScanRecord:
    """Run the steps that are not up to date, after the diffusion workflow has run on the visit."""
    layout = plan.diffusion.layout
    before = ScanRecord.load(layout.record(scan, "diffusion"))
    if before.error:
        raise DataError("Its diffusion images could not be processed.")
    t1w = layout.root / before.files["t1w"] if "t1w" in before.files else None
    given = diffusion.name_files(plan.diffusion, scan, t1w) | plan.diffusion.template.files
    if t1w:
        given |= t1w_files(plan.diffusion, scan)
        given["t1w_inverse"] = anatomy.name_files(plan.diffusion.anatomy, scan)["inverse"]
    derivatives = name_derivatives(plan, scan, t1w, given["dwi"])
    files = given | plan.bridge | dict(name_files(plan, scan, derivatives))
    quality = _track(plan, scan, files, _place_nodes(plan, scan, files))
    write_sidecars(plan.diffusion.cache(scan.name), "connectome-sidecars", derivatives)

    drawn = {name: layout.figure(scan, name) for name in figures.CAPTIONS}
    per_atlas = _roles(plan, "nodes", "table", "matrix")
    plan.diffusion.cache(scan.name, f"{PACKAGE}.figures", "bids_app.reports.slices").run(
        "connectome-figures",
        figures.draw_connectome,
        inputs=pick(files, ["fa", "wm", "sample", *per_atlas]),
        outputs=drawn,
        settings={"atlases": list(plan.atlases)},
    )
    atlases = {"connectome" + f"-{name}" * (name != DK): name for name in plan.atlases}
    return ScanRecord(
        *scan,
        workflow="connectome",
        measures={m: layout.relative(files[f"{name}/matrix"]) for m, name in atlases.items()},
        masks={m: layout.relative(files[f"{name}/table"]) for m, name in atlases.items()},
        geometry="edges",
        secondary=list(atlases)[1:],
        files={"index": layout.relative(files["index"])},
        processing=plan.processing,
        measure_processing={m: {"atlas": plan.atlases[name]} for m, name in atlases.items()},
        variant=f"{before.variant}, tissues from {'the T1w image' if t1w else 'diffusion'}",
        quality=quality,
        quality_failures=before.quality_failures,
        summary=wording.summary(plan, quality, bool(t1w)),
        figures=list_figures(layout, figures.CAPTIONS, drawn),
        methods=wording.corrections(before.methods) + wording.methods(plan, quality, bool(t1w)),
        digest=before.digest,
        versions=before.versions | plan.versions,
    )


def _roles(plan: ConnectomePlan, *kinds: str) -> list[str]:
    return [f"{name}/{kind}" for name in plan.atlases for kind in kinds]


def _place_nodes(plan: ConnectomePlan, scan: Scan, files: Paths) -> dict[str, int]:
    code = (f"{PACKAGE}.steps", "bids_app.inputs.atlases", "bids_app.participant.tissues")
    cache = plan.diffusion.cache(
        scan.name, *code, f"{PACKAGE}.tractography.nodes", f"{PACKAGE}.tractography.segmentation"
    )
    has_t1w = "t1w" in files
    if has_t1w:
        cache.discard("dwi-tissues")
    else:
        cache.run(
            "dwi-tissues",
            steps.segment,
            inputs=plan.diffusion.anatomy.template
            | pick(files, [*CORRECTED, "fa", "md", "inverse", "from_atlas"]),
            outputs=pick(files, steps.TISSUES),
            settings={"b0_threshold": plan.diffusion.b0_threshold},
        )
    route = ["t1w_inverse", "to_atlas"] if has_t1w else ["inverse"]
    return cache.run(
        "nodes",
        steps.parcellate,
        inputs=plan.sources
        | pick(files, [*steps.TISSUES, *route, "covered", "forward", "template"]),
        outputs=pick(files, ["deep", *_roles(plan, "nodes", "names", "table")]),
        settings={"atlases": list(plan.atlases)},
    )


def _track(
    plan: ConnectomePlan, scan: Scan, files: Paths, n_nodes: dict[str, int]
) -> dict[str, float]:
    code = (
        f"{PACKAGE}.steps",
        f"{PACKAGE}.tractography",
        "bids_app.participant.tissues",
        "bids_app.formats.tractogram",
    )
    needed = [*CORRECTED, *steps.TISSUES, "deep", "points", "skeleton", *_roles(plan, "nodes")]
    kept = ["tractogram"] * ("tractogram" in files)
    return plan.diffusion.cache(scan.name, *code).run(
        "tracking",
        steps.track,
        inputs=pick(files, needed),
        outputs=pick(files, ["index", "sample", *kept, *_roles(plan, "matrix")]),
        settings=plan.tracking
        | {
            "n_nodes": n_nodes,
            "b0_threshold": plan.diffusion.b0_threshold,
            "programs": plan.versions,
            "seed": plan.diffusion.anatomy.seed,
        },
    )

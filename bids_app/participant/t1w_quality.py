"""A visit's image quality measures: MRIQC's own if they are given, and else ours."""

from collections.abc import Sequence
from pathlib import Path

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.record import ScanRecord
from bids_app.inputs.mriqc import read_mriqc
from bids_app.participant.anatomy import workflow as anatomy
from bids_app.participant.anatomy.reading import read_t1w
from bids_app.participant.derivatives import pick
from bids_app.participant.image_quality import image_quality
from bids_app.participant.tissues import Tissues
from bids_app.runtime.cache import Paths
from bids_app.study.scan import Scan

SEGMENTED = ("preproc", "mask", "gm", "wm", "csf")


def process_anatomy(
    plan: anatomy.AnatomyPlan, scan: Scan, t1w: list[Path], mriqc: Sequence[Path]
) -> ScanRecord:
    return add_image_quality(anatomy.process(plan, scan, t1w), plan, t1w, mriqc)


def add_image_quality(
    record: ScanRecord, plan: anatomy.AnatomyPlan, t1w: list[Path], mriqc: Sequence[Path]
) -> ScanRecord:
    try:
        record.quality |= _assess(plan, record.scan, t1w, mriqc)
    except DataError as error:  # another tool's result stands without the raw image
        record.notes.append(f"The image's quality could not be measured. {error}")
    return record


def _assess(
    plan: anatomy.AnatomyPlan, scan: Scan, t1w: list[Path], mriqc: Sequence[Path]
) -> dict[str, float]:
    """The names' prefix keeps the two sources apart, since they differ."""
    if theirs := read_mriqc(mriqc, t1w[0]):
        return {f"mriqc_{name}": value for name, value in theirs.items()}
    stripped, _ = anatomy.segment(plan, scan, t1w)
    ours = plan.cache(scan.name, __name__, "bids_app.participant.image_quality").run(
        "image-quality",
        _measure,
        inputs=pick(anatomy.name_files(plan, scan), SEGMENTED) | {"raw": t1w[0]},
        outputs={},
        settings={"stripped": stripped},
    )
    return {f"image_{name}": value for name, value in ours.items()}


def _measure(inputs: Paths, outputs: Paths, *, stripped: bool) -> dict[str, float]:
    raw = read_t1w(inputs["raw"])
    corrected, mask, *tissues = (
        volume if volume.same_grid(raw) else volume.onto(raw)
        for volume in (Volume.load(inputs[role]) for role in SEGMENTED)
    )
    brain = mask.like(mask.data > 0.5)
    return image_quality(raw, corrected, brain, Tissues(*tissues), stripped=stripped)

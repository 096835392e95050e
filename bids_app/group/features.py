"""Choose the skeleton voxels or the nodes to analyse, when not every scan covers all of them.

A scan that is cut much shorter than the others is left out, so that it costs nobody else a feature.
"""

from dataclasses import replace

import numpy as np
from nibabel.affines import voxel_sizes

from bids_app.errors import DataError
from bids_app.formats.layout import OutputLayout
from bids_app.formats.matrices import read_nodes
from bids_app.formats.measures import intact, joint_methods, read_image, records_of, unread
from bids_app.formats.record import ScanRecord
from bids_app.inputs.roles import listing
from bids_app.methods.skeleton import skeletonise
from bids_app.runtime.parallel import parallel_map
from bids_app.runtime.progress import track
from bids_app.settings import Settings
from bids_app.study.geometry import Edges, Geometry, Skeleton
from bids_app.study.measure import Measure
from bids_app.study.model import SavedModel
from bids_app.study.scan import Scan
from bids_app.study.study import Study

# The share of people who must have a feature. For the rest it is a missing value.
SHARED_BY = 0.9
LOGARITHM = "Connectomes were analysed as log(1 + streamline count)."
SAMPLE_SKELETON = (
    "The skeleton was that of the discovery sample's mean FA, at FA > 0.2, not the template's."
)


def settle_features(
    layout: OutputLayout,
    records: list[ScanRecord],
    study: Study,
    name: str,
    settings: Settings,
    model: SavedModel | None = None,
) -> None:
    """Narrow the study's measure to the features that its people share, or to those of `model`."""
    measure, (sample, _) = study.measures[name], study.sample(name)
    geometry = measure.geometry
    if not isinstance(geometry, Skeleton | Edges) or not len(sample):
        return
    if model and (model.processing != measure.processing):
        return  # applying the model refuses this, and says why
    own = records_of(records, name)
    noun = "nodes" if isinstance(geometry, Edges) else "skeleton voxels"
    people = [own[measure.scans[int(row)]] for row in sample.people["row"]]
    wanted = model.geometry if model else geometry
    present = np.array(
        parallel_map(
            lambda record: _present(layout, record, name, wanted),
            people,
            description=f"Checking the coverage of {name}",
        )
    )
    fitted = sample.people["discovery"].to_numpy(bool)
    if not (model or fitted.any()):
        return
    usual = np.ones(present.shape[1], bool) if model else present[fitted].mean(axis=0) >= 0.5
    coverage = present[:, usual].sum(axis=1) / max(usual.sum(), 1)
    enough = coverage >= settings.min_coverage
    short = {
        record.scan: f"covers only {share:.0%} of the {noun} that "
        + ("the model reads" if model else "most scans cover")
        + "; see --min-coverage"
        for record, share, kept in zip(people, coverage, enough, strict=True)
        if not kept
    }
    if short:
        names = listing([scan.name for scan in short])
        study.notes.append(f"{name}: left out for covering too few of the {noun}: {names}.")
    measure, kept = _without(measure, short), fitted & enough
    if not model and kept.any():
        chosen = [record for record, keep in zip(people, kept, strict=True) if keep]
        shared = present[kept].mean(axis=0) >= SHARED_BY
        if not shared.all():
            study.notes.append(_shrinkage(name, noun, shared, present[kept], chosen))
        wanted = _narrowed(geometry, shared)
        if isinstance(geometry, Skeleton) and settings.skeleton == "sample":
            wanted = _sample_skeleton(layout, chosen, geometry)
    of_sample = isinstance(wanted, Skeleton) and wanted.of_sample
    study.measures[name] = replace(
        measure,
        geometry=wanted,
        data=unread(len(measure.scans), wanted),
        methods=joint_methods([record for record in people if record.scan not in short])
        + [SAMPLE_SKELETON] * of_sample
        + [LOGARITHM] * isinstance(wanted, Edges),
    )


def _present(layout: OutputLayout, record: ScanRecord, name: str, geometry: Geometry) -> np.ndarray:
    if isinstance(geometry, Edges):
        with intact(path := layout.root / record.masks[name]):
            return read_nodes(path)[geometry.nodes].to_numpy()
    assert isinstance(geometry, Skeleton)
    path = layout.root / (
        record.files["fa/warped"] if geometry.of_sample else record.measures["fa"]
    )
    with intact(path):
        return read_image(path)[geometry.mask] > 0


def _without(measure: Measure, reasons: dict[Scan, str]) -> Measure:
    scans = [scan for scan in measure.scans if scan not in reasons]
    return replace(measure, scans=scans, unusable=measure.unusable | reasons)


def _narrowed(geometry: Skeleton | Edges, kept: np.ndarray) -> Geometry:
    if kept.sum() < 2:
        raise DataError(
            "The scans have next to no part of the brain in common. Look at the participants' "
            "reports, and raise --min-coverage."
        )
    if isinstance(geometry, Edges):
        return Edges.between([n for n, keep in zip(geometry.nodes, kept, strict=True) if keep])
    return replace(geometry, mask=geometry.volume(kept) > 0)


def _shrinkage(
    name: str, noun: str, shared: np.ndarray, present: np.ndarray, people: list[ScanRecord]
) -> str:
    lacking = (~present[:, ~shared]).mean(axis=1)
    blamed = [people[i].scan.name for i in np.argsort(-lacking, kind="stable") if lacking[i] > 0]
    return (
        f"{name}: {shared.sum():,} of {len(shared):,} {noun} are analysed. Each of the others is "
        f"missing from over {1 - SHARED_BY:.0%} of scans, most of all from {listing(blamed, 3)}."
    )


def _sample_skeleton(
    layout: OutputLayout, people: list[ScanRecord], template: Skeleton
) -> Skeleton:
    total, count = np.zeros((2, *template.mask.shape), np.float32)
    for record in track(people, len(people), "Averaging FA"):
        fa = read_image(layout.root / record.files["fa/warped"])
        total += fa
        count += fa > 0
    mean = np.where(count >= SHARED_BY * len(people), total / np.maximum(count, 1), 0)
    mask = skeletonise(mean, voxel_mm=float(voxel_sizes(template.affine)[0]))
    return replace(template, mask=mask, background=mean, of_sample=True)

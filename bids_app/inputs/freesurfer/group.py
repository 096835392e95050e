"""A study's FreeSurfer output as measures, with no participant level."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.errors import DataError
from bids_app.formats.morphometry import HEMISPHERES, SUBCORTICAL, Morphometry
from bids_app.formats.surface import Fsaverage4
from bids_app.formats.thickness import (
    FREESURFER,
    LONGITUDINAL,
    REGIONAL,
    vertex_geometry,
    vertex_row,
)
from bids_app.inputs.freesurfer.folders import find_subjects, is_longitudinal, visit_doubt
from bids_app.inputs.freesurfer.subject import MOST_MISSING, fault, read_subject
from bids_app.inputs.freesurfer.tables import FEATURES, find_tables, in_study, read_tables
from bids_app.inputs.freesurfer.vertices import has_surfaces
from bids_app.inputs.measures import MAX_MISSING_SHARE
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.inputs.roles import listing
from bids_app.study.geometry import Regions
from bids_app.study.measure import Measure
from bids_app.study.regions import DESIKAN_KILLIANY
from bids_app.study.scan import Scan
from bids_app.study.study import HEAD_SIZE

log = logging.getLogger(__name__)

THICKNESS = "thickness"
CORTEX = {
    f"{word} cortex": [name for name in DESIKAN_KILLIANY if name.startswith(side)]
    for side, word in zip(HEMISPHERES, ("left", "right"), strict=True)
}


def read_group(
    path: Path, phenotypes: Phenotypes, surface: Callable[[], Fsaverage4]
) -> dict[str, Measure]:
    """From a SUBJECTS_DIR, a table or a folder of tables. Empty if `path` is none of these."""
    if subjects := find_subjects(path):
        measures = _from_subjects(
            path, _by_scan(path, subjects, phenotypes), surface, phenotypes.settings.bids_dir
        )
    elif tables := find_tables(path):
        measures = [_from_tables(path, tables, phenotypes)]
    else:
        return {}
    scans = {*measures[0].scans, *measures[0].unusable}
    if both := sorted(s for s in scans if s.session_id and Scan(s.participant_id) in scans):
        raise DataError(
            f"{path} has {both[0].name}, and {both[0].participant_id} without a visit. Name the "
            "visit of every subject, as in sub-01_ses-pre."
        )
    return {measure.name: measure for measure in measures}


def _by_scan(path: Path, subjects: dict[Scan, Path], phenotypes: Phenotypes) -> dict[Scan, Path]:
    found: dict[Scan, Path] = {}
    scans = in_study(list(subjects), phenotypes, path)
    for scan, folder in zip(scans, subjects.values(), strict=True):
        if found.setdefault(scan, folder) != folder:
            raise DataError(f"{found[scan]} and {folder.name} are both {scan.name}. Move one away.")
    return dict(sorted(found.items()))


def _from_subjects(
    path: Path, subjects: dict[Scan, Path], surface: Callable[[], Fsaverage4], bids_dir: Path
) -> list[Measure]:
    faults = {
        scan: fault(folder) or visit_doubt(scan, bids_dir) for scan, folder in subjects.items()
    }
    unusable = {scan: cause for scan, cause in faults.items() if cause}
    finished = {scan: folder for scan, folder in subjects.items() if scan not in unusable}
    # A few stray spheres must not shrink the study to their owners.
    spheres = sum(map(has_surfaces, finished.values()))
    mesh = surface() if 2 * spheres > len(finished) else None
    people: dict[Scan, Morphometry] = {}
    for scan, folder in finished.items():
        try:
            people[scan] = read_subject(folder, mesh)
        except DataError as error:
            unusable[scan] = str(error).replace(f"{folder}/", "").rstrip(".")
    if not people:
        scan, cause = next(iter(unusable.items()))
        raise DataError(f"{path} has no finished subject. In {scan.name}, {cause}.")

    rows = [own.regions | own.volumes | {HEAD_SIZE: own.icv_ml} for own in people.values()]
    longitudinal = {scan for scan in people if is_longitudinal(subjects[scan])}
    versions = {scan: own.version for scan, own in people.items()}
    regional = _regional(list(people), pd.DataFrame(rows), versions, longitudinal, unusable)
    if mesh is None or all(own.vertices is None for own in people.values()):
        log.info("Most subjects in %s lack surf/?h.sphere.reg, so regions are analysed.", path)
        return [regional]
    return [
        _vertexwise(regional, people, mesh),
        replace(regional, name=REGIONAL, is_secondary=True),
    ]


def _vertexwise(regional: Measure, people: dict[Scan, Morphometry], mesh: Fsaverage4) -> Measure:
    lacking = "there is no surf/?h.sphere.reg or surf/?h.thickness"
    without = {scan: lacking for scan, own in people.items() if own.vertices is None}
    scans = [scan for scan in people if scan not in without]
    resampled = "Thickness was resampled to fsaverage4 through each registered sphere."
    return replace(
        regional,
        scans=scans,
        data=np.array([vertex_row(people[scan], mesh) for scan in scans], np.float32),
        geometry=vertex_geometry(mesh),
        head_size=np.array([people[scan].icv_ml for scan in scans]),
        unusable=regional.unusable | without,
        processing=regional.processing | {"smoothing_fwhm_mm": 0.0},
        methods=[*regional.methods, resampled],
    )


def _from_tables(path: Path, tables: list[Path], phenotypes: Phenotypes) -> Measure:
    values, longitudinal = read_tables(tables, phenotypes)
    for part, names in CORTEX.items():
        if len(missing := [name for name in names if name not in values]) > MOST_MISSING:
            raise DataError(
                f"{path} lacks the thickness of {len(missing)} Desikan-Killiany regions of the "
                f"{part} ({listing(missing, 3)}). Put the tables of both hemispheres, and that of "
                "volumes, in one folder and give that; or give any other table with --add-measure."
            )
    unusable: dict[Scan, str] = {}
    for part, names in (CORTEX | {"subcortex": list(SUBCORTICAL)}).items():
        absent = values[values.columns.intersection(names)].isna().mean(axis=1)
        for scan in values.index[absent > MAX_MISSING_SHARE]:
            unusable.setdefault(scan, f"most values of the {part} are missing")
    values = values[~values.index.isin(unusable)]
    if values.empty:
        raise DataError(f"Nobody is in all of {listing([t.name for t in tables])}. Check the IDs.")
    scans = list(values.index)
    return _regional(scans, values, dict.fromkeys(scans, ""), longitudinal & {*scans}, unusable)


def _regional(
    scans: list[Scan],
    values: pd.DataFrame,
    versions: dict[Scan, str],
    longitudinal: set[Scan],
    unusable: dict[Scan, str],
) -> Measure:
    names = [name for name in FEATURES if name in values]
    volumes = sum(name in SUBCORTICAL for name in names)
    releases = " and ".join(sorted(set(versions.values()) - {""}))
    tool = f"FreeSurfer {releases}".strip()
    also = f", and the volumes of {volumes} subcortical structures," if volumes else ""
    methods = (
        f"Cortical thickness, with its mean in the Desikan-Killiany regions [@dk]{also} came from "
        f"an earlier run of {tool} [@freesurfer]."
    )
    return Measure(
        THICKNESS,
        scans,
        values[names].to_numpy(np.float32),
        Regions(names),
        is_volume=bool(volumes),
        head_size=values[HEAD_SIZE].to_numpy(float) if HEAD_SIZE in values else None,
        unusable=unusable,
        processing={"tool": FREESURFER},
        saw_later_visits=bool(longitudinal),
        variants=_variants(versions, longitudinal),
        methods=[methods, LONGITUDINAL] if longitudinal else [methods],
    )


def _variants(versions: dict[Scan, str], longitudinal: set[Scan]) -> dict[Scan, str]:
    """Empty unless major versions or streams are mixed, either of which shifts thickness."""
    variants = {}
    for scan, version in versions.items():
        tool = f"FreeSurfer {version.partition('.')[0]}".strip()
        variants[scan] = f"{tool}, longitudinal" if scan in longitudinal else tool
    return variants if len(set(variants.values())) > 1 else {}

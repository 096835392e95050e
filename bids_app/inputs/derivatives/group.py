"""The measures that other tools' outputs give the group level, with no participant level."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from bids_app.errors import UsageError
from bids_app.formats.record import ScanRecord
from bids_app.formats.surface import SURFACE_RESOURCES, Fsaverage4
from bids_app.formats.thickness import FREESURFER, REGIONAL
from bids_app.inputs.derivatives import cat12, tbss
from bids_app.inputs.derivatives.recognition import TOOLS, Sources
from bids_app.inputs.freesurfer import find_subjects, read_group
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.runtime.resources import locate
from bids_app.settings import Settings
from bids_app.study.geometry import Geometry
from bids_app.study.measure import Measure

log = logging.getLogger(__name__)

CORTICAL = {"thickness": True, REGIONAL: False}


@dataclass(frozen=True)
class Request:
    """What a run needs of other tools' outputs."""

    sources: Sources = field(default_factory=dict)
    names: Collection[str] = ()
    fitted: Mapping[str, Geometry] = field(default_factory=dict)
    """By measure, the features of a saved model that is to be applied to it."""


def offered_measures(sources: Sources) -> dict[str, bool]:
    """For each, whether it is analysed without being named. No image is read."""
    for kind in ("freesurfer", "tbss"):
        if len(paths := sources.get(kind, [])) > 1:
            raise UsageError(
                f"{paths[0]} and {paths[1]} are both {TOOLS[kind].title}'s, and the group level "
                "reads one. Put all the people, or all the tables, in one folder."
            )
    offered = {name: name == "fa" for r in sources.get("tbss", []) for name in tbss.find_series(r)}
    offered |= {name: True for root in sources.get("cat12", []) for name in cat12.tissues_in(root)}
    return offered | (CORTICAL if sources.get("freesurfer") else {})


def without_imported(sources: Sources, records: list[ScanRecord]) -> Sources:
    """Drop FreeSurfer's folders if the participant level has read all of their people.

    Its records have the same values, with smoothing and quality control.
    """
    subjects = [
        find_subjects(path) if path.is_dir() else {} for path in sources.get("freesurfer", [])
    ]
    read = {record.participant_id for record in records if record.workflow == "thickness"}
    is_theirs = any(record.processing.get("tool") == FREESURFER for record in records)
    if not (is_theirs and subjects and all(subjects)):
        return sources
    if any(scan.participant_id not in read for found in subjects for scan in found):
        return sources
    log.info("FreeSurfer's thickness is used as the participant level read it.")
    return {kind: paths for kind, paths in sources.items() if kind != "freesurfer"}


def group_only_measures(sources: Sources) -> list[str]:
    """Those that the participant level cannot read, and need not make."""
    tables = [path for path in sources.get("freesurfer", []) if not find_subjects(path)]
    return list(offered_measures(sources | {"freesurfer": tables[:1]}))


def read_requested(
    request: Request, phenotypes: Phenotypes, settings: Settings
) -> dict[str, Measure]:
    def surface() -> Fsaverage4:
        return Fsaverage4.load(locate(dict(settings.resource), SURFACE_RESOURCES))

    sources, measures = request.sources, {}
    cortical = {}
    if "freesurfer" in sources and CORTICAL.keys() & set(request.names):
        cortical = read_group(sources["freesurfer"][0], phenotypes, surface)
    if (
        REGIONAL in cortical
        and "thickness" in request.names
        and settings.thickness.smoothing_fwhm_mm
    ):
        raise UsageError(
            "thickness.smoothing_fwhm_mm takes effect at the participant level. Run that with the "
            "same --derivatives first."
        )
    for name in request.names:
        fitted = request.fitted.get(name)
        if name in cortical:
            measures[name] = cortical[name]
        elif name in CORTICAL:  # without surfaces, the regions answer to both names
            measures[name] = replace(cortical["thickness"], name=name, is_secondary=True)
        elif name in cat12.TISSUES.values() and "cat12" in sources:
            fwhm_mm = settings.anatomy.smoothing_fwhm_mm
            measures[name] = cat12.read_cat12(name, sources["cat12"], phenotypes, fwhm_mm, fitted)
        else:
            root = sources["tbss"][0]
            measures[name] = tbss.read_tbss(name, root, phenotypes, settings.min_coverage, fitted)
    return measures

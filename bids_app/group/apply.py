"""Score people with the models of an earlier run."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from bids_app.errors import DataError, MissingInputError
from bids_app.formats.bundles import load_bundle
from bids_app.formats.group import REPORT, write_maps
from bids_app.group.accounting import Contribution, gated
from bids_app.group.catalogue import MODEL_CLASSES
from bids_app.group.publish import account_for_people, save_model
from bids_app.reports.group import write_group_report
from bids_app.settings import Settings
from bids_app.study.measure import Measure
from bids_app.study.model import SavedModel
from bids_app.study.study import HEAD_SIZE, Study

log = logging.getLogger(__name__)


def load_models(path: Path, only: Collection[tuple[str, str]] = ()) -> list[SavedModel]:
    """From one model's JSON file, a ``model`` folder, or an output folder that holds one.

    `only` lists (analysis, measure) pairs; an empty measure stands for any.
    """
    folder = next(filter(Path.is_dir, (path / "group" / "model", path / "model")), path)
    files = [path.with_suffix(".json")] if path.is_file() else sorted(folder.glob("*.json"))
    models = [load_bundle(file, MODEL_CLASSES) for file in files]
    models = [
        m for m in models if not only or {(m.analysis, ""), (m.analysis, m.measure)} & {*only}
    ]
    if not models:
        raise MissingInputError(f"{path} holds no such saved model. Give a group/model folder.")
    return models


def apply_models(folder: Path, study: Study, models: list[SavedModel], settings: Settings) -> None:
    group, contributions = folder / "group", []
    for saved in models:
        aligned = _aligned(study.measures[saved.measure], saved)
        needed = saved.model.covariates
        study_for_model = replace(
            study,
            measures={saved.measure: aligned},
            covariates=study.covariates.filter(items=needed),
            adjusts_head_size=HEAD_SIZE in needed,
            variants=saved.variants,
        )
        sample, excluded = study_for_model.sample(saved.measure)
        scores = saved.model.score(sample, settings)
        log.info("%s:%s scored %d people", saved.analysis, saved.measure, len(scores.table))
        for reason in sorted(set(scores.left_out.values())):
            log.warning("%s:%s left people out: %s", saved.analysis, saved.measure, reason)
        people = gated(scores.table, saved.if_supported, saved.supported)
        contributions.append(
            Contribution(
                saved.analysis,
                saved.measure,
                list(people.index),
                excluded | scores.left_out,
                people,
            )
        )
        for key, maps in scores.maps.items():
            write_maps(group / saved.analysis / f"{saved.measure}_{key}", maps, saved.geometry)
        save_model(group, saved)
    if not any(contribution.analysed for contribution in contributions):
        reasons = {reason for c in contributions for reason in c.left_out.values()}
        raise DataError(
            f"Nobody could be scored: {'; '.join(sorted(reasons)) or 'all are left out'}."
        )
    notes = list(study.notes)
    if not any(study.people["site"]):
        notes.append(
            "No site is given, so these scans were taken to come from the scanner that the model "
            "was fitted on. If they do not, the scores are wrong: name their site in a column."
        )
        log.warning("%s", notes[-1])
    context = account_for_people(group, study, contributions, settings)
    write_group_report(folder / REPORT, study, [], applied=models, notes=notes, **context)


def _aligned(measure: Measure, saved: SavedModel) -> Measure:
    try:
        columns = saved.geometry.columns_in(measure.geometry)
    except DataError as error:
        raise DataError(
            f"{measure.name} does not fit the {saved.analysis} model: {error}."
        ) from error
    if measure.processing != saved.processing:
        raise DataError(
            f"{measure.name} was made with {measure.processing or 'another tool'}, and the model's "
            f"with {saved.processing or 'another tool'}. Process the new scans in the same way."
        )
    return replace(measure, data=measure.data[:, columns], geometry=saved.geometry)

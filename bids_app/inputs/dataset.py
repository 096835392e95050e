"""Find each visit's images in a raw BIDS dataset, and validate it."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bids import BIDSLayout, BIDSLayoutIndexer
from bids.exceptions import BIDSValidationError
from bids.layout import Query
from filelock import FileLock

from bids_app.errors import InvalidDatasetError, NothingSelectedError, UsageError
from bids_app.inputs.roles import listing
from bids_app.inputs.tables import load_json
from bids_app.settings import Settings
from bids_app.study.scan import Scan

ERRORS_SHOWN = 8
QUERIES: dict[str, dict[str, Any]] = {
    "t1w": {"datatype": "anat", "suffix": "T1w"},
    "dwi": {"datatype": "dwi", "suffix": "dwi"},
    "fmap": {"datatype": "fmap"},
}


def choose_participants(settings: Settings) -> list[str]:
    present = sorted(path.name for path in settings.bids_dir.glob("sub-*") if path.is_dir())
    if not present:
        raise NothingSelectedError(f"{settings.bids_dir} has no sub-<label> folder. Is it BIDS?")
    if unknown := sorted(set(settings.participant_label) - set(present)):
        raise NothingSelectedError(
            f"{settings.bids_dir} has no {listing(unknown)}. It has {listing(present, 5)}."
        )
    return sorted(settings.participant_label) or present


@dataclass(frozen=True)
class VisitImages:
    t1w: list[Path] = field(default_factory=list)
    dwi: list[Path] = field(default_factory=list)
    fmap: list[Path] = field(default_factory=list)


def find_images(settings: Settings, participants: list[str]) -> dict[Scan, VisitImages]:
    """Every visit that has a T1w or a diffusion image."""
    layout = _index(settings, participants)
    chosen: dict[str, Any] = {"subject": [name.removeprefix("sub-") for name in participants]}
    if settings.session_label:
        chosen["session"] = [label.removeprefix("ses-") for label in settings.session_label]
    visits: dict[Scan, VisitImages] = defaultdict(VisitImages)
    for kind, query in QUERIES.items():
        query = {"part": ["mag", Query.NONE]} | query | _filters(settings.bids_filter_file, kind)
        try:
            files = layout.get(extension=[".nii", ".nii.gz"], **query | chosen)
        except (ValueError, TypeError) as error:
            raise UsageError(f"{settings.bids_filter_file}: {error}") from error
        for file in sorted(files, key=lambda file: file.path):
            session = file.entities.get("session")
            scan = Scan(f"sub-{file.entities['subject']}", f"ses-{session}" if session else "")
            getattr(visits[scan], kind).append(Path(file.path))
    return {scan: images for scan, images in sorted(visits.items()) if images.t1w or images.dwi}


def _index(settings: Settings, participants: list[str]) -> BIDSLayout:
    database = settings.bids_database_dir
    if database and settings.dry_run and not database.exists():
        database = None
    ignore: list[Any] = ["code", "sourcedata", "derivatives", "stimuli", re.compile(r"/\.")]
    if settings.participant_label and not database:
        ignore.append(re.compile(rf"^/(?!(?:{'|'.join(map(re.escape, participants))})(/|$))sub-"))
    # pybids fails on a sidecar whose content is not fetched, so `sidecars` reads those needed.
    indexer = BIDSLayoutIndexer(validate=False, ignore=ignore, index_metadata=False)
    try:
        if not database:
            return BIDSLayout(settings.bids_dir, validate=False, indexer=indexer)
        database.mkdir(parents=True, exist_ok=True)
        with FileLock(database / "index.lock"):
            layout = BIDSLayout(settings.bids_dir, False, database_path=database, indexer=indexer)
    except BIDSValidationError as error:
        raise InvalidDatasetError(f"{settings.bids_dir}: {error}") from error
    if Path(layout.root).resolve() != settings.bids_dir:
        raise UsageError(f"{database} is an index of {layout.root}. Choose another folder for it.")
    return layout


def _filters(path: Path | None, kind: str) -> dict[str, Any]:
    filters = {key.lower(): value for key, value in (load_json(path) if path else {}).items()}
    chosen = filters.get(kind, {})
    if not all(isinstance(value, dict) for value in filters.values()):
        raise UsageError(f'{path} must look like {{"t1w": {{"run": 1}}}}.')

    def meaning(value: Any) -> Any:
        if isinstance(value, list):
            return [meaning(item) for item in value]
        return Query.NONE if value is None else Query.ANY if value == "*" else value

    return {entity: meaning(value) for entity, value in chosen.items() if entity != "extension"}


def validation_errors(root: Path) -> dict[str, list[str]]:
    """The validator's errors by participant; those of the dataset as a whole are under ""."""
    command = [sys.executable, "-c", "from bids_validator_deno import cli; cli()", str(root)]
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"DENO_DIR": scratch, "DENO_NO_UPDATE_CHECK": "1"}
        done = subprocess.run(
            [*command, "--format", "json", "--ignoreWarnings"], capture_output=True, env=environment
        )
    try:
        report = json.loads(done.stdout)["issues"]
    except ValueError as error:
        raise InvalidDatasetError(
            f"The BIDS validator could not read {root}: {done.stderr.decode()[-500:]}\n"
            "Mend that, or pass --skip-bids-validation."
        ) from error
    errors = defaultdict(list)
    for issue in report["issues"]:
        location = issue.get("location", "").lstrip("/")
        # No image depends on these tables, and the validator rejects those with a row a visit.
        if issue["severity"] == "error" and not location.startswith("phenotype/"):
            owner = re.match(r"(sub-[^/]+)/", location)
            meaning = report["codeMessages"].get(issue["code"], "").split(". ")[0].strip()
            detail = " ".join(filter(None, (issue["code"], issue.get("subCode"))))
            errors[owner[1] if owner else ""].append(f"{location}: {detail}. {meaning}")
    return {owner: list(dict.fromkeys(found)) for owner, found in errors.items()}


def invalid(errors: list[str]) -> InvalidDatasetError:
    more = f"\n  and {len(errors) - ERRORS_SHOWN} more" if len(errors) > ERRORS_SHOWN else ""
    shown = "".join(f"\n  {error}" for error in errors[:ERRORS_SHOWN])
    return InvalidDatasetError(
        f"The BIDS validator found errors:{shown}{more}\nMend them, or pass --skip-bids-validation."
    )

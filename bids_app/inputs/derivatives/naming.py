"""Whose scan a file is, from its name or its path."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product, takewhile
from pathlib import Path

from bids_app.errors import DataError
from bids_app.inputs.identity import Roster
from bids_app.inputs.phenotypes import ANY_VISIT, Phenotypes
from bids_app.study.scan import Scan

NIFTI = (".nii", ".nii.gz")
_PERSON = re.compile(r"(?<![A-Za-z0-9])sub-[A-Za-z0-9]+")
_VISIT = re.compile(r"(?:^|[_/])(ses-[A-Za-z0-9]+)")
_WORD = re.compile(r"[^_/.\s-]+")


def stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def files_in(folder: Path, endings: tuple[str, ...]) -> list[Path]:
    """At any depth, without hidden ones, such as those of git-annex and macOS."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and path.resolve() not in (folder.resolve(), *folder.resolve().parents):
            found += files_in(path, endings)
        elif path.name.lower().endswith(endings):
            found.append(path)
    return found


def label(path: Path, root: Path) -> str:
    return path.relative_to(root).with_name(stem(path)).as_posix()


def identify(labels: Sequence[str], phenotypes: Phenotypes, source: Path) -> list[Scan]:
    """BIDS's ``sub-`` and ``ses-`` if all have them; else the ID is the part that differs."""
    people = [_only(_PERSON, text, source) for text in labels]
    visits = [_only(_VISIT, text, source) for text in labels]
    if not all(people):
        people = _varying([_VISIT.sub("", text) for text in labels], phenotypes.participants)
    ids = phenotypes.participants.add(people, source)
    sessions = phenotypes.sessions.add(filter(None, visits), source) | {"": ANY_VISIT}
    scans = [Scan(ids[p], sessions[v]) for p, v in zip(people, visits, strict=True)]
    visited = {scan.participant_id for scan in scans if scan.session_id}
    for text, scan in zip(labels, scans, strict=True):
        if not scan.session_id and scan.participant_id in visited:
            raise DataError(
                f"{source}: {text} names no visit, but another file of {scan.participant_id} "
                "does. Add ses-<label> to its name, or move it away."
            )
    return scans


def one_each(scans: Sequence[Scan], files: Sequence[Path | str]) -> None:
    owned = defaultdict(list)
    for scan, file in zip(scans, files, strict=True):
        owned[scan].append(file)
    for scan, (first, *others) in owned.items():
        if others:
            raise DataError(
                f"{first} and {others[0]} are both of {scan.name}. Keep one, or put ses-<label> "
                "in their names if they are visits."
            )


def by_scan(labels: Mapping[Path, str], phenotypes: Phenotypes, source: Path) -> dict[Scan, Path]:
    scans = identify(list(labels.values()), phenotypes, source)
    one_each(scans, list(labels))
    return dict(sorted(zip(scans, labels, strict=True)))


def _only(pattern: re.Pattern[str], text: str, source: Path) -> str:
    found = list(dict.fromkeys(pattern.findall(text)))
    if len(found) > 1:
        raise DataError(f"{source}: {text} names both {found[0]} and {found[1]}. Rename it.")
    return found[0] if found else ""


def _varying(labels: list[str], roster: Roster) -> list[str]:
    """One rule cuts all the labels, so that a stray number in one cannot pass for an ID.

    Of the parts that hold all that differs, it takes the one that the tables know best.
    """
    parts = list(zip(*(text.split("/")[::-1] for text in labels), strict=False))
    varying = [list(part) for part in parts if len(set(part)) > 1] or [list(p) for p in parts]
    candidates = [cut for part in varying for cut in _cuts(part)]
    return max(candidates or [labels], key=lambda ids: len({*map(roster.find, ids)} - {None}))


def _n_shared(words: list[list[str]]) -> int:
    return len(list(takewhile(lambda alike: len(set(alike)) == 1, zip(*words, strict=False))))


def _cuts(names: list[str]) -> list[list[str]]:
    """Without the words that all begin and end with, and then with more and more of them."""
    spans = [list(_WORD.finditer(name)) for name in names]
    words = [[word[0] for word in found] for found in spans]
    fewest = min(map(len, words))
    n_first, n_last = _n_shared(words), _n_shared([own[::-1] for own in words])
    return [
        [name[s[first].start() : s[-1 - last].end()] for name, s in zip(names, spans, strict=True)]
        for first, last in product(range(n_first, -1, -1), range(n_last, -1, -1))
        if first + last < fewest
    ]

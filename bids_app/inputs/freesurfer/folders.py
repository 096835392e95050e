"""Which folders are FreeSurfer's subjects, and whose visit each one is."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from bids_app.inputs.identity import Roster
from bids_app.study.scan import Scan

log = logging.getLogger(__name__)

LONG = ".long."
# CAT12 and TBSS have folders named mri, surf and stats too, but none of these.
SIGNS = (
    "stats/aseg.stats",
    "stats/lh.aparc.stats",
    "surf/lh.thickness",
    "mri/orig",
    "mri/orig.mgz",
    "scripts/recon-all.log",
    "scripts/recon-all.done",
    "scripts/recon-all.error",
)
_ATLASES = re.compile(r"fsaverage.*|cvs_avg35.*|[lr]h\.EC_average|V1_average")
_SESSION = re.compile(r"(.+?)[_.-]ses-([a-zA-Z0-9+]+)(.*)")
_OF_THE_IMAGE = re.compile(r"_(acq|ce|rec|run)-[a-zA-Z0-9+]+|_T1w(\.nii(\.gz)?)?$")


def find_subjects(folder: Path) -> dict[Scan, Path]:
    """Finished or not, in a SUBJECTS_DIR, a subject's own folder or fMRIPrep's output."""
    if _is_subject(folder):
        own = folder.resolve() if folder.name in ("", "..") else folder.absolute()
        found = {_name(own): own}
    else:
        found = {_name(path): path for path in _subjects_in(folder)}
        found = found or {_name(p): p for p in _subjects_in(folder / "sourcedata" / "freesurfer")}
    people = [name for name, path in found.items() if not (path / "base-tps").exists()]
    return {scan: found[name] for scan, name in visits_among(people).items()}


def is_longitudinal(path: Path) -> bool:
    """Such a subject started from a template of all visits: its baseline has seen the follow-up."""
    return LONG in path.name


def visit_doubt(scan: Scan, bids_dir: Path) -> str:
    """Why a subject that names no visit cannot stand for one. fMRIPrep averages all into it."""
    images = bids_dir.glob(f"{scan.participant_id}/ses-*/anat/*_T1w.nii*")
    if scan.session_id or (count := len({image.parents[1] for image in images})) < 2:
        return ""
    return (
        f"the FreeSurfer subject names none of the {count} visits, so a later scan may be in it; "
        f"if it is of one, rename it to {scan.participant_id}_ses-<label>"
    )


def visits_among(names: Iterable[str]) -> dict[Scan, str]:
    """The subject that stands for each visit. Atlases and longitudinal templates are no visits."""
    names = sorted(set(names))
    templates = {name.partition(LONG)[2] for name in names}
    candidates = defaultdict(list)
    for name in names:
        if name not in templates and not _ATLASES.fullmatch(name):
            candidates[_scan(name)].append(name)
    chosen = {}
    for scan, own in sorted(candidates.items()):
        # Only baselines are analysed, and a longitudinal one has seen the follow-up.
        own = [name for name in own if LONG not in name] or own
        chosen[scan] = scan.name if scan.name in own else own[0]
        if len(own) > 1:
            log.warning("%s are one visit. Only %s is read.", " and ".join(own), chosen[scan])
    return chosen


def _scan(name: str) -> Scan:
    person, session = _OF_THE_IMAGE.sub("", name.partition(LONG)[0]), ""
    if visit := _SESSION.fullmatch(person):
        person, session = visit[1], f"ses-{visit[2]}{visit[3]}"
    return Scan(Roster("sub-").add([person], name)[person], session)


def _name(path: Path) -> str:
    """Where each person has a SUBJECTS_DIR of their own, its subjects are named for visits."""
    nested = path.name.startswith("ses-")
    return f"{path.parent.name}_{path.name}" if nested else path.name


def _is_subject(path: Path) -> bool:
    return any(os.path.lexists(path / sign) for sign in SIGNS)


def _subjects_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.glob("[!.]*/")):
        if _is_subject(path):
            yield path
        else:
            yield from filter(_is_subject, sorted(path.glob("ses-*/")))

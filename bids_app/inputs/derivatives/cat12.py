"""CAT12's modulated maps of grey and white matter, with intracranial volume from its reports."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from bids_app.errors import DataError
from bids_app.inputs.derivatives.maps import MapStack
from bids_app.inputs.derivatives.naming import NIFTI, by_scan, files_in, stem
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.study.geometry import Geometry
from bids_app.study.measure import Measure
from bids_app.study.scan import Scan

log = logging.getLogger(__name__)

TISSUES = {"1": "gm", "2": "wm"}
MASK_THRESHOLD = 0.1
TIV_ML = (500, 3000)
LONGITUDINAL = (
    "CAT12's longitudinal pipeline registers a person's visits together, so a baseline is not "
    "independent of later scans."
)
_MAP = re.compile(r"(?P<smoothed>(?:s[\d.x_]*)*)mwp(?P<tissue>[12])(?P<name>.+)")
_REPORT = re.compile(r"cat_(?P<name>.+)")


@dataclass
class Visit:
    """What CAT12 made of one T1w image."""

    maps: dict[tuple[str, str], Path] = field(default_factory=dict)
    """By tissue and by the prefix that smoothing gave, if any."""
    report: Path | None = None


def find_visits(root: Path) -> dict[str, Visit]:
    """By the T1w image's folder and name. Empty unless there are both maps and reports."""
    visits: dict[str, Visit] = defaultdict(Visit)
    for path in files_in(root, (*NIFTI, ".xml")):
        is_report = path.suffix == ".xml"
        if "err" in path.relative_to(root).parts:  # a copy of a failed image's report
            continue
        if not (match := (_REPORT if is_report else _MAP).fullmatch(stem(path))):
            continue
        folder = path.parent.parent if path.parent.name in ("mri", "report") else path.parent
        parts = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
        # The longitudinal pipeline puts r before a realigned image, and adds each person's average.
        if not match["name"].startswith("avg_"):
            visit = visits["/".join([*parts, re.sub(r"^r(?=sub-)", "", match["name"])])]
            if is_report:
                visit.report = path
                continue
            key = TISSUES[match["tissue"]], match["smoothed"]
            if (other := visit.maps.setdefault(key, path)) != path:
                raise DataError(f"{other} and {path} are of one image. Keep one of them.")
    is_cat12 = any(v.maps for v in visits.values()) and any(v.report for v in visits.values())
    return dict(visits) if is_cat12 else {}


def tissues_in(root: Path) -> list[str]:
    return sorted({tissue for visit in find_visits(root).values() for tissue, _ in visit.maps})


def read_cat12(
    name: str,
    roots: Sequence[Path],
    phenotypes: Phenotypes,
    fwhm_mm: float,
    fitted: Geometry | None = None,
) -> Measure:
    found = {root / key: (key, v) for root in roots for key, v in find_visits(root).items()}
    places = by_scan({place: key for place, (key, _) in found.items()}, phenotypes, roots[0])
    visits = {scan: found[place][1] for scan, place in places.items()}
    prefix = _choose_prefix(name, list(visits.values()), fwhm_mm, roots[0])
    unusable: dict[Scan, str] = {}
    reports = {}
    for scan, visit in visits.items():
        try:
            if (name, prefix) not in visit.maps:
                raise DataError(f"CAT12 left no {prefix}mwp{1 + (name == 'wm')} map")
            reports[scan] = _read_report(visit.report)
        except DataError as error:
            unusable[scan] = str(error)
    if not reports:
        raise DataError(f"{roots[0]} has no usable {name}: {next(iter(unusable.values()))}.")

    stack = MapStack(name, {scan: visits[scan].maps[name, prefix] for scan in reports})
    realigned = any(re.search(r"mwp\drsub-", path.name) for path in stack.files.values()) or any(
        any(root.rglob(sign)) for root in roots for sign in ("*mwp?avg_*", "catlong_*")
    )
    stack.leave_out_partial()
    ours = 0.0 if prefix else fwhm_mm
    geometry = stack.geometry(stack.mean.data > MASK_THRESHOLD, "CAT12", fitted)
    smoothing = f"smoothed with a Gaussian kernel of {ours:g} mm FWHM" if ours else "unsmoothed"
    return Measure(
        name,
        list(stack.files),
        stack.read(geometry.mask, ours),
        geometry,
        is_volume=True,
        head_size=np.array([reports[scan][0] for scan in stack.files]),
        unusable=unusable | stack.unusable,
        processing={"tool": "CAT12", "smoothing_fwhm_mm": f"as {prefix}mwp" if prefix else ours},
        saw_later_visits=realigned,
        variants={scan: f"CAT12 {reports[scan][1]}".strip() for scan in stack.files},
        methods=[
            "Modulated tissue maps in standard space and total intracranial volume were read from "
            "the output of CAT12 [@cat12].",
            f"The maps were {'already smoothed' if prefix else smoothing}, and were analysed where "
            f"their mean exceeded {MASK_THRESHOLD:g}.",
            *[LONGITUDINAL] * realigned,
        ],
    )


def _choose_prefix(name: str, visits: list[Visit], fwhm_mm: float, root: Path) -> str:
    """One kind of map for everybody: the unsmoothed, unless most people have only others."""
    counts: dict[str, int] = defaultdict(int)
    for visit in visits:
        for tissue, prefix in visit.maps:
            counts[prefix] += tissue == name
    common = sorted(p for p, count in counts.items() if 2 * count > max(counts.values()))
    if "" in common:
        return ""
    asked = [prefix for prefix in common if prefix.rstrip("_") == f"s{fwhm_mm:g}"]
    if len(asked or common) > 1:
        raise DataError(
            f"{root} has only smoothed maps, of several kinds ({', '.join(common)}). Set "
            "anatomy.smoothing_fwhm_mm to the width in the prefix of one, or move the others away."
        )
    (prefix,) = asked or common
    if not asked:
        log.warning(
            "%s has only smoothed maps of %s (%smwp*), which are used as they are, whatever "
            "anatomy.smoothing_fwhm_mm says.", root, name, prefix,
        )  # fmt: skip
    return prefix


def _read_report(path: Path | None) -> tuple[float, str]:
    """Total intracranial volume in cm³, and CAT12's version."""
    if not path:
        raise DataError("CAT12 left no cat_*.xml report")
    try:
        # Its log, which the report holds too, has characters that XML does not allow.
        text = re.sub(r"(?s)<catlog>.*</catlog>", "", path.read_text("utf-8", errors="replace"))
        report = ElementTree.fromstring(text)
        tiv_ml = float(report.findtext("subjectmeasures/vol_TIV") or "nan")
    except (ElementTree.ParseError, OSError, ValueError) as error:
        raise DataError(f"{path.name} cannot be read ({error})") from error
    if not TIV_ML[0] <= tiv_ml <= TIV_ML[1]:
        raise DataError(f"CAT12 failed: {path.name} gives no plausible TIV ({tiv_ml:g} cm³)")
    return tiv_ml, report.findtext("software/version_cat", "").strip()

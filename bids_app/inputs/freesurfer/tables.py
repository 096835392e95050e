"""Tables of many subjects, from ``aparcstats2table``, ``asegstats2table`` or ENIGMA's scripts."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.errors import DataError
from bids_app.formats.morphometry import STRUCTURES, SUBCORTICAL
from bids_app.inputs.freesurfer.folders import LONG, visits_among
from bids_app.inputs.phenotypes import NO_VISIT, Phenotypes
from bids_app.inputs.roles import USUAL_NAMES
from bids_app.inputs.tables import HEADER_WITHIN_ROWS, ID_NAMES, Table, plain, read_table
from bids_app.study.regions import DESIKAN_KILLIANY, region_key
from bids_app.study.scan import Scan
from bids_app.study.study import HEAD_SIZE

FEATURES = (*DESIKAN_KILLIANY, *SUBCORTICAL)
CORNERS = ("lh.aparc.thickness", "rh.aparc.thickness", "Measure:volume")
EXCEL = (".xlsx", ".xlsm")
SUFFIXES = ("", ".txt", ".csv", ".tsv", ".table", ".tab", ".dat", ".stats", *EXCEL)
HEAD_BYTES = 2**16
THICKNESS_MM = (0.5, 6.0)
LARGEST_HEAD_ML = 5000


def find_tables(path: Path) -> list[Path]:
    """The file, or those directly in the folder, with Desikan-Killiany thickness or volumes."""
    listed = (file for file in path.glob("[!.~]*") if file.suffix.lower() in SUFFIXES)
    files = sorted(listed) if path.is_dir() else [path]
    return [file for file in files if file.is_file() and any(map(_is_header, _first_rows(file)))]


def read_tables(paths: list[Path], phenotypes: Phenotypes) -> tuple[pd.DataFrame, set[Scan]]:
    """A row a scan, with `FEATURES` and head size in mL; and the longitudinal scans among them."""
    merged: defaultdict[Scan, dict[str, float]] = defaultdict(dict)
    longitudinal = set()
    named = [phenotypes.settings.id_column] if phenotypes.settings.id_column else []
    for path in paths:
        table = read_table(path, [*CORNERS, *named, *ID_NAMES], phenotypes.settings.missing_codes)
        values = _values(table)
        for line, scan, name in _lines(table, phenotypes):
            for feature, value in values.loc[line].dropna().items():
                earlier = merged[scan].setdefault(feature, value)
                if abs(earlier - value) > 0.005 * value:
                    raise DataError(
                        f"{path}, line {line}: {feature} of {scan.name} is {value:g}, but "
                        f"{earlier:g} in an earlier row or table. Keep one of them."
                    )
            merged.setdefault(scan, {})
            if LONG in name:
                longitudinal.add(scan)
    scans = sorted(merged)
    index = pd.Index(scans, dtype=object, tupleize_cols=False)
    return pd.DataFrame([merged[scan] for scan in scans], index, dtype=float), longitudinal


def in_study(scans: list[Scan], phenotypes: Phenotypes, source: Path) -> list[Scan]:
    """The same scans, as the study spells them."""
    people = phenotypes.participants.add((scan.participant_id for scan in scans), source)
    visits = phenotypes.sessions.add(filter(None, (scan.session_id for scan in scans)), source)
    return [Scan(people[scan.participant_id], visits.get(scan.session_id, "")) for scan in scans]


def _first_rows(path: Path) -> list[list[str]]:
    """Only to recognise a table by. Its faults are for `read_table` to name."""
    if path.suffix.lower() in EXCEL:
        try:
            sheets = pd.read_excel(path, None, header=None, dtype=str, nrows=HEADER_WITHIN_ROWS)
        except (ValueError, KeyError, zipfile.BadZipFile):
            return []
        return [row.dropna().tolist() for sheet in sheets.values() for _, row in sheet.iterrows()]
    with path.open("rb") as stream:
        head = stream.read(HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    lines = head.splitlines()[:HEADER_WITHIN_ROWS]
    return [re.findall(r'[^\t,;|"]+', line) for line in lines]


def _is_header(cells: list[str]) -> bool:
    # Other atlases, and other quantities of these structures, have columns of the same names.
    corners = [plain(cell) for cell in cells if re.match(r"\s*([lr]h\.aparc|Measure:)", cell, re.I)]
    if corners and corners[0] not in map(plain, CORNERS):
        return False
    return len(set(map(region_key, cells)).intersection(FEATURES)) >= len(STRUCTURES)


def _values(table: Table) -> pd.DataFrame:
    columns: dict[str, str] = {}
    for column in table.cells:
        if plain(column) in USUAL_NAMES[HEAD_SIZE]:
            columns.setdefault(HEAD_SIZE, column)
        elif (key := region_key(column)) in FEATURES and columns.setdefault(key, column) != column:
            raise DataError(f"{table.path}: {columns[key]} and {column} are one region. Keep one.")
    values = pd.DataFrame({key: table.numbers(column) for key, column in columns.items()})
    # FreeSurfer writes 0 for what it could not measure.
    values = values.where(values > 0)
    for region in values.columns.intersection(DESIKAN_KILLIANY):
        if (wrong := values[region].notna() & ~values[region].between(*THICKNESS_MM)).any():
            raise DataError(
                f"{table.where(wrong, columns[region])} is {values[region][wrong].iloc[0]:g}, "
                "which is no thickness in millimetres. Correct it, or write n/a."
            )
    if HEAD_SIZE in values:
        values[HEAD_SIZE] /= np.where(values[HEAD_SIZE] > LARGEST_HEAD_ML, 1000, 1)
    return values


def _lines(table: Table, phenotypes: Phenotypes) -> Iterator[tuple[int, Scan, str]]:
    """Each line that stands for a visit, with that visit and the subject's name."""
    names = table.text(table.id_column).map(lambda cell: cell.rstrip("/").rpartition("/")[2])
    if table.id_column in CORNERS and list(names) == list(map(str, range(len(names)))):
        raise DataError(
            f"{table.path} numbers its rows from 0, and does not name them. Make it with "
            "--subjects, not --inputs."
        )
    column, visits = phenotypes.visits_of(table)
    if column and (unnamed := visits == NO_VISIT).any():
        raise DataError(f"{table.where(unnamed, column)} is empty. Name the visit.")
    chosen = visits_among(names)
    scans = dict(zip(chosen.values(), in_study(list(chosen), phenotypes, table.path), strict=True))
    for line, name in names[names.isin(scans)].items():
        yield line, Scan(scans[name].participant_id, visits[line] or scans[name].session_id), name

"""The text files in a subject's ``stats`` folder."""

import re
from dataclasses import dataclass
from pathlib import Path

from bids_app.errors import DataError

REMEDY = "Run recon-all on this subject again."


@dataclass(frozen=True)
class Stats:
    values: dict[str, float]
    """One column of the table, by the structure's name."""
    measures: dict[str, float]
    """Of the whole brain, such as ``eTIV``."""
    version: str
    """Of the program that wrote it: a release from FreeSurfer 7 on, a source revision before."""


def read_stats(path: Path, column: str) -> Stats:
    text = path.read_text(encoding="utf-8", errors="replace")
    header = {
        key: value.strip() for key, value in re.findall(r"^#[ \t]*(\w+)[ \t]+(.*)", text, re.M)
    }
    columns = header.get("ColHeaders", "").split()
    if not {"StructName", column} <= set(columns):
        raise DataError(f"{path} has no columns StructName and {column}. {REMEDY}")
    lines = [line.split() for line in text.splitlines() if line.strip() and line[0] != "#"]
    try:
        rows = [dict(zip(columns, line, strict=True)) for line in lines]
        values = {row["StructName"]: float(row[column]) for row in rows}
        expected = int(header.get("NRows", len(rows)))
        # Counted from the end, because some descriptions lack a comma and others hold one.
        found = re.findall(r"^# Measure [^,]+, *([^\s,]+).*, *([^\s,]+), *[^,\n]+$", text, re.M)
        measures = {name: float(value) for name, value in found}
    except ValueError as error:
        raise DataError(f"{path} has a line that is cut short or damaged. {REMEDY}") from error
    if len(rows) != expected:
        raise DataError(f"{path} has {len(rows)} of its {expected} rows. {REMEDY}")
    return Stats(values, measures, header.get("cvs_version", ""))

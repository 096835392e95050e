"""A connectivity matrix for each scan, as text or ``.npy``."""

import csv
from pathlib import Path

import numpy as np

from bids_app.errors import DataError, UserError
from bids_app.inputs.measures import MAX_MISSING_SHARE, to_edges
from bids_app.inputs.tables import MISSING, require_file
from bids_app.runtime.progress import track
from bids_app.study.geometry import Edges
from bids_app.study.measure import Measure
from bids_app.study.scan import Scan

MATRIX = (".csv", ".tsv", ".txt", ".npy")


def read_matrices(name: str, files: dict[Scan, Path], folder: Path) -> Measure:
    scans: list[Scan] = []
    unusable: dict[Scan, str] = {}
    nodes: list[str] = []
    for scan, path in track(files.items(), len(files), f"Reading {name}"):
        try:
            matrix, names = read_matrix(path)
        except UserError as error:
            unusable[scan] = str(error)
            continue
        if not nodes:
            first, nodes = path, names
            data = np.empty((len(files), len(nodes) * (len(nodes) - 1) // 2), np.float32)
        if sorted(names) != sorted(nodes):
            odd = min(set(names) ^ set(nodes))
            raise DataError(
                f"{path} has {len(names)} nodes and {first} has {len(nodes)}; only one of them has "
                f"{odd!r}. Give all the matrices the same nodes."
            )
        order = np.argsort(names)[np.argsort(np.argsort(nodes))]
        edges = to_edges(matrix[np.ix_(order, order)])
        edges[np.isinf(edges)] = np.nan
        if np.isnan(edges).mean() > MAX_MISSING_SHARE or not np.nan_to_num(edges).any():
            unusable[scan] = f"{path.name} is empty, or most of its values are missing"
            continue
        data[len(scans)] = edges
        scans.append(scan)
    if not scans:
        raise DataError(f"No matrix of {name} is usable: {next(iter(unusable.values()))}")
    words = f"The measure {name} ({len(nodes)} nodes) was read from the matrices in {folder.name}."
    return Measure(
        name, scans, data[: len(scans)], Edges.between(nodes), unusable=unusable, methods=[words]
    )


def read_matrix(path: Path) -> tuple[np.ndarray, list[str]]:
    """With the names of its nodes, which are numbered if it gives none."""
    require_file(path)
    names: list[str] = []
    try:
        if path.suffix.lower() == ".npy":
            matrix = np.load(path, allow_pickle=False).astype(np.float32)
        else:
            matrix, names = _from_text(path.read_text(encoding="utf-8-sig"))
    except (ValueError, TypeError, EOFError, csv.Error) as error:
        raise DataError(f"{path} is not a matrix of numbers ({error}).") from error
    if matrix.ndim != 2 or not len(matrix) == matrix.shape[1] > 2:
        raise DataError(f"{path} has shape {matrix.shape}, not that of a square matrix.")
    if names and len(set(names)) != len(matrix):
        raise DataError(f"{path} has {len(matrix)} nodes, but {len(set(names))} distinct names.")
    return matrix, names or [f"node {index + 1}" for index in range(len(matrix))]


def _from_text(text: str) -> tuple[np.ndarray, list[str]]:
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if not lines:
        raise ValueError("it is empty")
    mark = next((mark for mark in "\t;," if mark in lines[-1].strip()), " ")
    lines = [" ".join(line.split()) for line in lines] if mark == " " else lines
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=mark)]
    if not any(row[-1] for row in rows):  # each line ends with the separator
        rows = [row[:-1] for row in rows]
    height, width = len(rows), len(rows[-1])
    # Labels on both sides leave the table square, and may be numbers. Then they mirror each other.
    corner = not rows[0][0] or len(rows[0]) == width - 1
    mirrored = height == width and rows[0][1 - width :] == [row[0] for row in rows[1:]]
    is_blank_triangle = not all(rows[-1])
    both = height == width and (
        not all(map(_is_number, rows[0])) or (corner and mirrored and not is_blank_triangle)
    )
    has_header, has_index = both or height == width + 1, both or width == height + 1
    header = rows.pop(0)[has_index - width :] if has_header else []
    index = [row.pop(0) for row in rows] if has_index else []
    if both and header != index:
        raise ValueError("its rows and columns are not named alike")
    names = header or index
    if not both and names and all(map(_is_number, names)) and not _are_labels(names):
        raise ValueError(f"it has {height} rows of {width}")
    cells = [["nan" if c.lower() in MISSING else c.replace(",", ".") for c in row] for row in rows]
    return np.array(cells, np.float32), names


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return cell.lower() in MISSING
    return True


def _are_labels(cells: list[str]) -> bool:
    """Rising whole numbers, which the first row of a matrix that lost its last is not."""
    return all(map(str.isdigit, cells)) and bool((np.diff(list(map(int, cells))) > 0).all())

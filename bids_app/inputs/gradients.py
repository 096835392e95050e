"""Read ``.bval`` and ``.bvec`` files, and check their labels against the signal."""

import re
from pathlib import Path

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.series import Gradients
from bids_app.inputs.images import REMEDY
from bids_app.inputs.tables import require_file

MAX_BYTES = 2**20
LARGEST_B = 50_000
SHORTEST_VECTOR = 0.01
# A volume within this factor of the unweighted is not attenuated. At b = 500 tissue is, by 1.5.
SAME_BRIGHTNESS = 1.15
_NUMBER = re.compile(r"[+-]?(\d|[.,]\d|nan)", re.IGNORECASE)


def read_bvals(path: Path, n_volumes: int) -> np.ndarray:
    table = _numbers(path)
    if min(table.shape) > 1 or table.size != n_volumes:
        found = table.size if min(table.shape) == 1 else f"{table.shape[0]} × {table.shape[1]}"
        raise DataError(
            f"{path} lists {found} b-values but the image has {n_volumes} volumes. {REMEDY}"
        )
    if not ((table >= 0) & (table <= LARGEST_B)).all():
        raise DataError(
            f"{path} has b-values from {table.min():g} to {table.max():g}. Give them in s/mm², "
            f"from 0 to {LARGEST_B}."
        )
    return table.ravel()


def read_bvecs(path: Path, bvals: np.ndarray, b0_threshold: float) -> np.ndarray:
    """(n, 3), in the file's own axes. A vector that is missing or next to nothing is zero."""
    table = _numbers(path)
    if table.shape not in ((3, len(bvals)), (len(bvals), 3)):
        raise DataError(
            f"{path} has {table.shape[0]} rows of {table.shape[1]} numbers, but the image needs 3 "
            f"rows of {len(bvals)}, one for each volume. {REMEDY}"
        )
    vectors = table.T if len(table) == 3 else table
    lengths = np.linalg.norm(vectors, axis=1)
    directed = ~np.isnan(vectors).all(axis=1) & ~(lengths <= SHORTEST_VECTOR)
    if (odd := directed & (bvals > b0_threshold) & ~(abs(lengths - 1) <= 0.05)).any():
        raise DataError(
            f"{path}: vector {odd.argmax() + 1} has length {lengths[odd][0]:.3g}, not 1. If "
            "lengths stand for shells, multiply each b-value by the squared length, and scale the "
            "vectors to length 1."
        )
    return np.where((directed & np.isfinite(lengths))[:, None], vectors, 0)


def settle_labels(
    data: np.ndarray, gradients: Gradients, name: str
) -> tuple[Gradients, np.ndarray, list[str]]:
    """Tell what each weighted volume without a direction is: unweighted, or the scanner's trace.

    Returns the mended table, the volumes to keep, and a sentence for each change.
    """
    sample = data[::2, ::2, ::2].reshape(-1, data.shape[-1])
    average = sample.mean(axis=1)
    sample = sample[average > average.mean()]
    level = sample.mean(axis=0)
    undirected = gradients.weighted & ~gradients.directions.any(axis=1)
    directed, plain = gradients.weighted & ~undirected, ~gradients.weighted
    if undirected.all():
        raise DataError(
            f"{name}: every volume has a b-value but no direction, as in a trace image. If they "
            "are unweighted, set their b-values to 0; else leave it out with --bids-filter-file."
        )
    bright = np.zeros_like(undirected)
    for index in np.flatnonzero(undirected):
        if plain.any():
            # Brightness alone would take a map of diffusivity, whose scale is arbitrary.
            b0 = sample[:, plain].mean(axis=1)
            alike = np.corrcoef(sample[:, index], b0)[0, 1] > 0.8
            bright[index] = alike and abs(np.log(level[index] / b0.mean())) < np.log(1.25)
        else:
            bright[index] = level[index] > SAME_BRIGHTNESS * np.median(level[directed])
    mended = Gradients(
        np.where(bright, 0, gradients.bvals), gradients.directions, gradients.weighted & ~bright
    )
    keep = bright | ~undirected
    _require_attenuation(level, mended, keep, name)
    changes = {
        "look unweighted and were taken as b = 0": bright,
        "look computed by the scanner, as a trace image is, and were left out": ~keep,
    }
    notes = [
        f"{name}: volumes with a b-value but no direction ({_numbered(which)}) {change}."
        for change, which in changes.items()
        if which.any()
    ]
    return mended, keep, notes


def _require_attenuation(
    level: np.ndarray, gradients: Gradients, keep: np.ndarray, name: str
) -> None:
    """A table that is shifted, reversed or in other units labels the wrong volumes unweighted."""
    plain = ~gradients.weighted
    strong = keep & gradients.weighted & (gradients.bvals >= 500)
    if plain.any() and (dark := plain & (level < level[plain].max() / 1.6)).any():
        wrong, label, look = dark, "unweighted", "far darker than others"
    elif plain.any() and (bright := strong & (level > level[plain].mean() / SAME_BRIGHTNESS)).any():
        wrong, label, look = bright, "weighted", "as bright as the unweighted"
    else:
        return
    raise DataError(
        f"{name}: the .bval file calls volumes {label} that are {look} ({_numbered(wrong)}). "
        f"Check that it belongs to this image, in this order and in s/mm². {REMEDY}"
    )


def _numbered(volumes: np.ndarray) -> str:
    numbers = [str(index + 1) for index in np.flatnonzero(volumes)]
    return "number " + ", ".join(numbers[:6]) + ("…" if len(numbers) > 6 else "")


def _numbers(path: Path) -> np.ndarray:
    require_file(path)
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is over {MAX_BYTES >> 20} MB, so it is no gradient table.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as such.") from error
    rows: list[list[float]] = []
    for number, line in enumerate(lines, start=1):
        cells = _cells(line.partition("#")[0])
        if not cells or not (rows or _NUMBER.match(cells[0])):  # an empty line, or a title
            continue
        try:
            rows.append([float(cell) for cell in cells])
        except ValueError as error:
            raise DataError(f"{path}, line {number}: {error}. Correct it.") from error
    if len(lengths := {len(row) for row in rows}) != 1:
        found = f"rows of {' and '.join(map(str, sorted(lengths)))}" if rows else "no"
        raise DataError(f"{path} has {found} numbers. {REMEDY}")
    return np.array(rows)


def _cells(line: str) -> list[str]:
    """Commas are decimal marks only within numbers that something else keeps apart."""
    words = line.replace("−", "-").replace('"', " ").replace(";", " ").split()
    if len(words) > 1 and not any("," in (word[0], word[-1]) for word in words):
        return [word.replace(",", ".") for word in words]
    return " ".join(words).replace(",", " ").split()

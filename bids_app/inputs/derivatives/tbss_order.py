"""Whose volume is whose in a TBSS series, which carries no IDs.

TBSS merges images in the order of a listing, which depends on the locale and on whatever has been
renamed since. So the volumes are matched to each person's own image wherever that is still there.
"""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bids_app.errors import DataError, MissingInputError
from bids_app.inputs.derivatives.maps import REMEDY
from bids_app.inputs.derivatives.naming import NIFTI, stem
from bids_app.inputs.images import opened
from bids_app.inputs.tables import require_file
from bids_app.runtime.progress import track

ID_LIST = "subjects.txt"
N_VOXELS = 2000
LEAST_SHARE, LEAST_LEAD = 0.05, 3
COLLATIONS: tuple[Callable[[str], str], ...] = (
    str,
    str.casefold,
    lambda name: re.sub(r"[\W_]", "", name.casefold()),
    lambda name: re.sub(r"[\W_]", " ", name.casefold()),
)


def establish_order(
    series: Path, parameter: str, data: np.ndarray, mask: np.ndarray
) -> tuple[list[str], str]:
    """The name of each row of `data`, and how that is known, to end a sentence with."""
    root = series.parent.parent if series.parent.name == "stats" else series.parent
    id_list = next((p for p in (root / ID_LIST, series.parent / ID_LIST) if p.exists()), None)
    ending = "_FA_to_target" if parameter == "FA" else f"_to_target_{parameter}"
    warped = _images(root / "FA", ending)
    # With tbss_2_reg -n, the others' names end with that of the person chosen as the target.
    people = [n for n in _images(root / "FA", "_FA") if "_FA_to_" not in n] or list(warped)
    names = _read_list(id_list) if id_list else people
    remedy = f"List the IDs in {root / ID_LIST}, one a line, in the order of the volumes."
    if not names:
        raise MissingInputError(
            f"{series} does not say whose volumes it holds, and there is no FA/*_FA.nii.gz. "
            + remedy
        )
    if len(names) != len(data):
        raise DataError(
            f"{series} has {len(data)} volumes, but {id_list or root / 'FA'} has {len(names)} "
            f"people. {'Correct the list.' if id_list else remedy}"
        )

    if id_list and warped and not (warped := _of_listed(warped, names)):
        raise DataError(
            f"No ID in {id_list} is in the name of an image in {root / 'FA'}, so its order cannot "
            "be checked. Spell them alike, or move the list away."
        )
    rows = _match(series, {n: warped[n] for n in warped if n in names}, data, mask)
    if not id_list and len(rows) == len(names):
        return sorted(names, key=rows.__getitem__), "was found from each person's warped image"
    if not id_list:
        orders = {
            tuple(sorted(names, key=lambda name: collate(f"{name}{end}.nii.gz")))
            for collate in COLLATIONS
            for end in (ending, "_FA")
        }
        fitting = sorted(o for o in orders if all(o[row] == name for name, row in rows.items()))
        if len(fitting) > 1:
            one, other = next((a, b) for a, b in zip(*fitting[:2], strict=True) if a != b)
            raise DataError(
                f"The order of {series} is ambiguous: whether {one} or {other} comes first depends "
                f"on the locale in which TBSS ran, and there is no FA/*{ending} to tell. {remedy}"
            )
        names = list((fitting or sorted(orders))[0])
    for name, row in rows.items():
        if names[row] != name:
            raise DataError(
                f"Volume {row + 1} of {series} is {warped[name].name}, but "
                f"{id_list or 'the order of the file names'} makes it {names[row]}. {remedy}"
            )
    return names, "was taken from a list of IDs" if id_list else "was that of the file names"


def _of_listed(warped: dict[str, Path], names: list[str]) -> dict[str, Path]:
    """By ID, the image whose name holds it, as ``sub-01_dti_FA`` holds ``sub-01``."""
    tied = {}
    for name in names:
        whole = re.compile(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])")
        holders = [name] if name in warped else list(filter(whole.search, warped))
        if len(holders) == 1:
            tied[name] = warped[holders[0]]
    return tied


def _images(folder: Path, ending: str) -> dict[str, Path]:
    paths = (path for end in NIFTI for path in sorted(folder.glob(f"*{ending}{end}")))
    return {stem(path).removesuffix(ending): path for path in paths if path.name[0] != "."}


def _read_list(path: Path) -> list[str]:
    """Its lines may be IDs, or the files' names as ``imglob`` or ``ls`` prints them."""
    require_file(path)
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    ending = re.compile(r"(_FA(_to_target)?)?(\.nii(\.gz)?)?$")
    return [ending.sub("", Path(line.strip()).name, 1) for line in lines if line.strip()]


def _match(
    series: Path, warped: dict[str, Path], data: np.ndarray, mask: np.ndarray
) -> dict[str, int]:
    """Where a person's tract lies on the skeleton, projection leaves their value as it was."""
    columns = np.unique(np.linspace(0, data.shape[1] - 1, N_VOXELS).astype(int))
    voxels, sample = tuple(np.argwhere(mask)[columns].T), data[:, columns]
    rows: dict[str, int] = {}
    for name, path in track(warped.items(), len(warped), "Establishing the order"):
        with opened(path, REMEDY) as img:
            if img.shape[:3] != mask.shape:
                raise DataError(f"{path} and {series} are on different grids. Run TBSS again.")
            own = np.asarray(img.dataobj, np.float32).reshape(mask.shape)[voxels]
        if not own.any():  # a failed registration, which matches nobody
            continue
        shares = (abs(sample - own) <= 1e-6 * abs(own)).sum(axis=1) / np.count_nonzero(own)
        second, best = np.sort([0, *shares])[-2:]
        if best < max(LEAST_SHARE, LEAST_LEAD * second) or shares.argmax() in rows.values():
            found = "no volume" if best < LEAST_SHARE else "the same data as another person's part"
            raise DataError(
                f"{path} matches {found} of {series}. Check for a scan that is there twice, and "
                "run tbss_3_postreg and the steps after it again."
            )
        rows[name] = int(shares.argmax())
    return rows

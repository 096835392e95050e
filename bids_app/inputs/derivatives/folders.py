"""``--add-measure NAME=FOLDER``: a map or a matrix for each scan."""

import logging
from pathlib import Path

from bids_app.errors import DataError, MissingInputError
from bids_app.inputs.derivatives.maps import read_maps
from bids_app.inputs.derivatives.matrices import MATRIX, read_matrices
from bids_app.inputs.derivatives.naming import NIFTI, by_scan, files_in, label
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.inputs.roles import listing
from bids_app.study.geometry import Geometry
from bids_app.study.measure import Measure

log = logging.getLogger(__name__)


def read_folder(
    name: str, folder: Path, phenotypes: Phenotypes, fitted: Geometry | None = None
) -> Measure:
    labels = {path: label(path, folder) for path in files_in(folder, NIFTI + MATRIX)}
    if not labels:
        raise MissingInputError(
            f"{folder} holds no map ({', '.join(NIFTI)}) and no matrix ({', '.join(MATRIX)})."
        )
    named = {path: text for path, text in labels.items() if "sub-" in text}
    if 2 * len(named) > len(labels):  # the others are such as a mask or a list of nodes
        if others := [path.name for path in labels if path not in named]:
            log.warning("Not read from %s, for want of sub-<label>: %s", folder, listing(others))
        labels = named
    maps = {path: text for path, text in labels.items() if path.name.lower().endswith(NIFTI)}
    if maps and 2 * len(maps) < len(labels):
        other = next(path for path in labels if path not in maps)
        raise DataError(
            f"{folder} holds both maps, such as {next(iter(maps)).name}, and matrices, such as "
            f"{other.name}. Give each measure a folder of its own."
        )
    files = by_scan(maps or labels, phenotypes, folder)
    return read_maps(name, files, folder, fitted) if maps else read_matrices(name, files, folder)

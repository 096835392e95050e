"""Thickness as files of one person, and as a row of a measure."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from bids_app.formats.group import write_table
from bids_app.formats.morphometry import HEMISPHERES, SUBCORTICAL, Morphometry
from bids_app.formats.surface import Fsaverage4, fsaverage5, save_shape
from bids_app.study.geometry import Vertices

REGIONAL = "thickness-DK"
FREESURFER = "FreeSurfer"
LONGITUDINAL = (
    "FreeSurfer's longitudinal stream starts each visit from a template of all of that person's "
    "visits, so a baseline is not independent of later scans."
)


def vertex_geometry(surface: Fsaverage4) -> Vertices:
    """The cortical vertices, named by region and number, and then the subcortical volumes."""
    sides, numbers = np.nonzero(surface.cortex)
    names = [f"{r} {n}" for r, n in zip(surface.regions[sides, numbers], numbers, strict=True)]
    inflated = surface.coarse(np.array([points for points, _ in fsaverage5("infl")]))
    return Vertices([*names, *SUBCORTICAL], surface.cortex, inflated, surface.faces)


def vertex_row(morphometry: Morphometry, surface: Fsaverage4) -> np.ndarray:
    assert morphometry.vertices is not None
    volumes = [morphometry.volumes[name] for name in SUBCORTICAL]
    return np.r_[morphometry.vertices[surface.cortex], volumes].astype(np.float32)


def write_morphometry(files: Mapping[str, Path], morphometry: Morphometry) -> None:
    """To the roles ``regions``, ``volumes`` and, if there are vertices, ``lh`` and ``rh``."""
    for role, column, values in (
        ("regions", "thickness", morphometry.regions),
        ("volumes", "volume", morphometry.volumes),
    ):
        write_table(files[role], pd.DataFrame({"name": list(values), column: values.values()}))
    if morphometry.vertices is not None:
        for side, vertices in zip(HEMISPHERES, morphometry.vertices, strict=True):
            save_shape(files[side], vertices, side)


def read_named(*tables: Path) -> pd.Series:
    return pd.concat([pd.read_csv(path, sep="\t", index_col="name").iloc[:, 0] for path in tables])


def read_vertices(files: Mapping[str, Path]) -> np.ndarray:
    images: list[Any] = [nib.load(files[side]) for side in HEMISPHERES]
    return np.array([img.agg_data() for img in images])

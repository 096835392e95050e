"""Tractograms on disk: the index by skeleton voxel, and the streamlines themselves as TRX."""

import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.runtime.files import writing
from bids_app.study.tractogram import TractogramIndex

FORMAT_VERSION = 1
ARRAYS = ("skeleton_voxels", "cells", "offsets", "gaps")


def save_index(path: Path, index: TractogramIndex) -> None:
    """Write one ``.npz`` file."""
    arrays: dict[str, Any] = {name: getattr(index, name) for name in ARRAYS}
    arrays |= {f"ends{n}": ends for n, ends in enumerate(index.ends.values())}
    with writing(path) as partial, partial.open("wb") as stream:
        np.savez_compressed(
            stream,
            format_version=FORMAT_VERSION,
            atlases=np.array(list(index.ends), str),
            n_nodes=np.array([index.n_nodes[atlas] for atlas in index.ends], int),
            **arrays,
        )


def load_index(path: Path) -> TractogramIndex:
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
            if stored["format_version"] > FORMAT_VERSION:
                raise DataError(f"{path} was written by a later Neurostrata. Upgrade to read it.")
            atlases = stored["atlases"].tolist()
            return TractogramIndex(
                **{name: stored[name] for name in ARRAYS},
                ends={atlas: stored[f"ends{n}"] for n, atlas in enumerate(atlases)},
                n_nodes=dict(zip(atlases, stored["n_nodes"].tolist(), strict=True)),
            )
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{path} is damaged or is not an index of a tractogram ({error!r}). Delete it and run "
            "the participant level again."
        ) from error


@contextmanager
def writing_trx(path: Path, grid: Volume) -> Iterator[Callable[[np.ndarray, np.ndarray], None]]:
    """Yield a function that appends streamlines, given their points and how many each has.

    Points are in RAS millimetres and must lie within `grid`. They go straight to the file.
    """
    sizes = [np.zeros(1, np.int64)]
    with writing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        # Entries made from a ZipInfo carry no date, so equal streamlines give equal files.
        with archive.open(zipfile.ZipInfo("positions.3.float32"), "w", force_zip64=True) as stream:

            def append(points: np.ndarray, n_points: np.ndarray) -> None:
                stream.write(points.astype("<f4", copy=False).tobytes())
                sizes.append(n_points)

            yield append
        offsets = np.concatenate(sizes).cumsum().astype("<u8")
        header = {
            "VOXEL_TO_RASMM": grid.affine.tolist(),
            "DIMENSIONS": grid.data.shape[:3],
            "NB_VERTICES": int(offsets[-1]),
            "NB_STREAMLINES": len(offsets) - 1,
        }
        archive.writestr(zipfile.ZipInfo("offsets.uint64"), offsets.tobytes())
        archive.writestr(zipfile.ZipInfo("header.json"), json.dumps(header))

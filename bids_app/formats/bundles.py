"""An object on disk, as ``NAME.json`` beside ``NAME.npz``: saved models and cached results."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bids_app import __version__
from bids_app.errors import DataError
from bids_app.formats.packing import pack, unpack
from bids_app.runtime.files import read_json, write_json, writing

FORMAT_VERSION = 1


def save_bundle(path: Path, value: Any, *, anonymous: bool = False) -> None:
    arrays: dict[str, Any] = {}
    content = pack(value, arrays, anonymous=anonymous)
    with writing(path.with_suffix(".npz")) as partial:
        np.savez_compressed(partial, allow_pickle=False, **arrays)
    header = {"format_version": FORMAT_VERSION, "neurostrata_version": __version__}
    write_json(path, header | {"content": content})


def load_bundle(path: Path, classes: Iterable[type]) -> Any:
    try:
        stored = read_json(path)
        if stored["format_version"] > FORMAT_VERSION:
            raise DataError(
                f"{path} was written by Neurostrata {stored['neurostrata_version']}. Upgrade to "
                "read it."
            )
        with np.load(path.with_suffix(".npz"), allow_pickle=False) as arrays:
            return unpack(stored["content"], arrays, classes)
    except (
        ValueError, KeyError, TypeError, AttributeError, EOFError, FileNotFoundError,
        zipfile.BadZipFile,
    ) as error:  # fmt: skip
        raise DataError(
            f"{path} is damaged or is not Neurostrata's ({error!r}). Copy it again, with the .npz "
            "file beside it."
        ) from error

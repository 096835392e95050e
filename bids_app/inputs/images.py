"""Opening a user's image, which may be broken or may not say where it lies."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from bids_app.errors import DataError
from bids_app.inputs.tables import require_file

UNREADABLE = (ImageFileError, HeaderDataError, EOFError, OSError, ValueError, zlib.error)
REMEDY = "Convert the series again, or leave it out with --bids-filter-file."


@contextmanager
def opened(path: Path, remedy: str = REMEDY) -> Iterator[Any]:
    """The image, with a sound header. A failure to read its values is explained too."""
    require_file(path)
    try:
        img = nib.load(path)
        if fault := _header_fault(img):
            raise DataError(f"{path} {fault}. {remedy}")
        yield img
    except UNREADABLE as error:
        raise DataError(f"{path} is truncated or is not NIfTI ({error}). {remedy}") from error


def _header_fault(img: Any) -> str:
    if not isinstance(img, nib.Nifti1Pair):
        return "is not NIfTI"
    if img.get_data_dtype().kind not in "iuf":
        return f"holds {img.get_data_dtype()} values, not magnitudes"
    forms = [img.header.get_sform(coded=True)[0], img.header.get_qform(coded=True)[0]]
    signed_volumes = [np.linalg.det(form) for form in forms if form is not None]
    if not signed_volumes:
        return "has neither a qform nor an sform, so left cannot be told from right"
    if not np.isclose(signed_volumes[0], signed_volumes[-1], rtol=0.01):
        return "has a qform and an sform that disagree on voxel size, or on left and right"
    return ""

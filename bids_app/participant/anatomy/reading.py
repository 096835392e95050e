"""Reading a T1w image that may be broken, incomplete or oddly stored."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scipy import ndimage

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.inputs.images import REMEDY, opened

LARGEST_VOXEL_MM = 5.0
EXTENT_MM = (60.0, 600.0)


def read_t1w(path: Path) -> Volume:
    """The image with RAS axes, and finite values that are not negative."""
    with opened(path) as img:
        if fault := _shape_fault(nib.squeeze_image(img)):
            raise DataError(f"{path} {fault}. {REMEDY}")
        image = Volume.from_nifti(img)
    values = np.maximum(_fill_missing(image.data), 0)
    if values.min() == values.max():
        raise DataError(f"{path} is blank: every voxel has the same value, or none. {REMEDY}")
    image = image.like(values)
    if (filled_ml := np.count_nonzero(values) * image.voxel_ml) < 200:
        raise DataError(f"{path} holds only {filled_ml:.0f} mL of signal, not a brain. {REMEDY}")
    return image


def _shape_fault(img: Any) -> str:
    if img.ndim != 3:
        return f"has shape {img.shape}, but a T1w image is one 3D volume"
    voxel_mm = nib.affines.voxel_sizes(img.affine)
    extent = voxel_mm * img.shape
    fits = EXTENT_MM[0] <= extent.min() and extent.max() <= EXTENT_MM[1]
    if not fits or voxel_mm.max() > LARGEST_VOXEL_MM:
        return (
            f"spans {extent.round().tolist()} mm in voxels of {voxel_mm.round(3).tolist()} mm, but "
            f"a whole brain in voxels of at most {LARGEST_VOXEL_MM:g} mm is needed"
        )
    return ""


def _fill_missing(values: np.ndarray) -> np.ndarray:
    """A stray NaN takes its neighbours' mean; a region of them is background."""
    known = np.isfinite(values)
    if known.all():
        return values
    values = np.where(known, values, 0)
    share = ndimage.uniform_filter(known.astype(np.float32), 3)
    stray = ~known & (share > 0.7)
    values[stray] = ndimage.uniform_filter(values, 3)[stray] / share[stray]
    return values

"""Removing the coils' shading from a diffusion series."""

from dataclasses import replace

import numpy as np

from bids_app.formats.images import Volume
from bids_app.formats.series import Series
from bids_app.participant.anatomy.bias import correct_bias

# One pass of N4 removes only part of the strong shading of a many-channel coil.
MOST_PASSES = 10
SETTLED = 0.015


def remove_bias(series: Series, mask: Volume) -> Series:
    """Divide every volume by one N4 field from the mean unweighted image, which spares tensors."""
    b0 = series.b0
    inside = mask.data & (b0.data > 0)
    # With no zero in the image, the field can be read back everywhere.
    image = b0.like(np.where(inside, b0.data / np.median(b0.data[inside]), 1))
    flat = image
    for _ in range(MOST_PASSES):
        last, flat = flat, correct_bias(flat, mask.like(inside))
        if np.log(flat.data[inside] / last.data[inside]).std() < SETTLED:
            break
    field = image.data / flat.data
    known = field[inside]
    # Beyond the brain the field is extrapolated, and must not blow up the background.
    field = np.clip(field, known.min(), known.max()) / np.exp(np.log(known).mean())
    return replace(series, data=series.data / field[..., None].astype(np.float32))

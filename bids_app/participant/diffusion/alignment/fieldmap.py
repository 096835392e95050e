"""A measured field map, made smooth and whole and placed in the head."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.series import FieldMap
from bids_app.participant.anatomy.morphology import dilate, erode, fill_holes, largest_piece
from bids_app.participant.diffusion.alignment import spline
from bids_app.participant.diffusion.alignment.acquisitions import Acquisition
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.alignment.rigid import Contrast, place
from bids_app.participant.diffusion.signal.mask import bright_level

SMOOTHING_MM = 4.0
BRIDGE_RADIUS_MM = 5.0


def place_fieldmap(fieldmap: FieldMap, first: Acquisition, head: Head) -> Volume:
    """Spline coefficients of the field in Hz, in the head's world."""
    magnitude = fieldmap.magnitude
    if not magnitude.same_grid(fieldmap.values):
        magnitude = magnitude.onto(fieldmap.values)
    mask = _measured(magnitude)
    hz = spline.sharp(field_in_hz(fieldmap, mask))
    # The field is known around the magnitude image, so that stays still and the run is moved.
    own = replace(head, brain=mask)
    pose = place(first.in_field(hz).frame, Contrast(magnitude, own), own).pose
    return Volume(hz.data, pose @ hz.affine)


def field_in_hz(fieldmap: FieldMap, mask: Volume) -> Volume:
    """Unwrapped, rid of spikes, and continued beyond `mask` from its nearest voxel."""
    values = fieldmap.values.data
    if fieldmap.echo_gap_s:
        from skimage.restoration import unwrap_phase

        wrapped = np.ma.masked_array((values + np.pi) % (2 * np.pi) - np.pi, ~mask.data)
        phase = unwrap_phase(wrapped, rng=0).filled(0)
        # The scanner tunes to the head, so of all the whole turns the one nearest zero is right.
        turns = np.round(np.median(phase[mask.data]) / (2 * np.pi))
        values = (phase / (2 * np.pi) - turns) / fieldmap.echo_gap_s
    nearest = ndimage.distance_transform_edt(
        ~mask.data, mask.voxel_mm, return_distances=False, return_indices=True
    )
    values = values[tuple(nearest)]
    # The outermost voxels hold little signal, and their phase is the noisiest.
    core = ndimage.binary_erosion(mask.data, border_value=1)
    values = np.where(core, values, ndimage.median_filter(values, 3))
    sigma = SMOOTHING_MM / 2.355 / mask.voxel_mm
    return mask.like(ndimage.gaussian_filter(values, sigma, output=np.float32, mode="nearest"))


def _measured(magnitude: Volume) -> Volume:
    """The largest solid piece of the image that is bright enough to have a phase."""
    bright = magnitude.like(magnitude.data > bright_level(magnitude.data))
    core = erode(bright, BRIDGE_RADIUS_MM)
    if not bright.data.any() or not core.data.any():
        raise DataError(
            "The field map's magnitude image shows no head. Convert it again, or leave it out "
            "with --ignore fieldmaps."
        )
    reach = dilate(largest_piece(core), BRIDGE_RADIUS_MM + magnitude.voxel_mm.min())
    return fill_holes(largest_piece(bright.like(bright.data & reach.data)))

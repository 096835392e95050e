"""The settings that both engines track by, so that their streamlines mean the same."""

from bids_app.errors import DataError

# In millimetres and not in voxels, so that the scanner's resolution does not set the curvature.
STEP_MM = 1.25
MAX_TURN_DEGREES = 45.0
MIN_LENGTH_MM = 5.0
MAX_LENGTH_MM = 250.0
# A voxel of one bundle has a fibre density of about 1, and a peak near 1.
MIN_AMPLITUDE = 0.05
MAX_TRIES_PER_STREAMLINE = 20


def too_few_accepted(accepted: int, tried: int) -> DataError:
    return DataError(
        f"Only {accepted:,} of {tried:,} seeds gave a streamline that ends in grey matter; at "
        f"least 1 in {MAX_TRIES_PER_STREAMLINE} must. Check the gradient table, the brain mask and "
        "the alignment of the diffusion images with the tissues."
    )

"""From a corrected series to streamlines, matrices and the index by skeleton voxel."""

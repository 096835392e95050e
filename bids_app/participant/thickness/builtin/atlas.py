"""What the atlases say of where things lie, in FSL's MNI152 space."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import ndimage

from bids_app.formats.images import Volume
from bids_app.formats.morphometry import HEMISPHERES
from bids_app.formats.surface import fsaverage5
from bids_app.participant.anatomy.template import read_template_image
from bids_app.participant.thickness.builtin.mesh import Mesh
from bids_app.participant.thickness.builtin.sampling import centres, sample

RESOURCES = ("atlas-template", "subcortical-atlas", "regfusion-lh", "regfusion-rh")
# Harvard-Oxford's numbers for the structures of `SUBCORTICAL`,
STRUCTURES = (4, 5, 6, 7, 9, 10, 11, 15, 16, 17, 18, 19, 20, 21)
# for the brainstem, and for the ventricles with the nuclei that white matter encloses.
BRAINSTEM, ENCLOSED = 8, (3, 4, 5, 6, 7, 11, 14, 15, 16, 17, 18, 21)
LEFT, RIGHT, CORE = 1, 2, 4
ZONE_MM = 2.0
SLACK_MM = 4.0
CORE_SLACK_MM = 3.0


def read_zones(files: Mapping[str, Path]) -> Volume:
    """`LEFT` or `RIGHT` in the cerebrum, plus `CORE` where all is taken for white matter."""
    atlas = read_template_image(files["subcortical-atlas"])
    grid = atlas.grid(ZONE_MM)
    points = centres(grid)
    labels = sample(atlas, points, order=0)

    def near(mask: np.ndarray, reach_mm: float) -> np.ndarray:
        return ndimage.distance_transform_edt(~mask, ZONE_MM) <= reach_mm

    core = near(np.isin(labels, ENCLOSED), CORE_SLACK_MM)
    stem = labels == BRAINSTEM
    cerebrum = near((labels > 0) & ~stem, SLACK_MM) & ~near(stem, ZONE_MM) | core
    sides = np.where(points[..., 0] < 0, LEFT, RIGHT)
    return grid.like((cerebrum * sides + core * CORE).astype(np.uint8))


def read_structures(files: Mapping[str, Path]) -> Volume:
    """Labels from 1, in the order of `SUBCORTICAL`."""
    atlas = read_template_image(files["subcortical-atlas"])
    values = np.rint(atlas.data).astype(np.int16)
    own = np.zeros(max(values.max(), *STRUCTURES) + 1, np.uint8)
    own[list(STRUCTURES)] = np.arange(1, len(STRUCTURES) + 1)
    return atlas.like(own[values])


def read_sheets(files: Mapping[str, Path]) -> list[Mesh]:
    """fsaverage5, where the middle of each hemisphere's cortex lies on average."""
    return [
        Mesh.of(np.loadtxt(files[f"regfusion-{side}"], usecols=range(len(points))).T, faces)
        for side, (points, faces) in zip(HEMISPHERES, fsaverage5("white"), strict=True)
    ]

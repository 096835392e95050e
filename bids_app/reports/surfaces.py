"""Values on the inflated cortex, seen from the side and from the middle."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection

from bids_app.study.geometry import Vertices

VIEWS = "Left lateral, left medial, right medial, right lateral"
# The hemisphere, and the side from which it is seen.
PANELS = ((0, -1), (0, 1), (1, -1), (1, 1))
NO_VALUE = (0.6, 0.6, 0.6, 1.0)


def draw_surface(axes: Axes, geometry: Vertices, values: np.ndarray, scale: ScalarMappable) -> None:
    """`values` has a row a hemisphere. Faces without one are grey."""
    width = 1.04 * np.ptp(geometry.mesh[..., 1], axis=1).max()
    for place, (hemisphere, side) in enumerate(PANELS):
        points, faces = geometry.mesh[hemisphere], geometry.faces[hemisphere]
        corners = (points - (points.min(axis=0) + points.max(axis=0)) / 2)[faces]
        order = np.argsort(side * corners[..., 0].mean(axis=1))
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        light = 0.6 + 0.4 * abs(normals[:, 0]) / np.linalg.norm(normals, axis=1)
        on_faces = values[hemisphere][faces].mean(axis=1)
        colours: Any = np.where(np.isnan(on_faces)[:, None], NO_VALUE, scale.to_rgba(on_faces))
        colours[:, :3] *= light[:, None]
        flat = np.stack([side * corners[..., 1] + place * width, corners[..., 2]], axis=-1)
        painted = colours[order]
        axes.add_collection(
            PolyCollection(list(flat[order]), fc=painted, ec=painted, linewidths=0.3)
        )
    axes.margins(0.01)
    axes.autoscale()
    axes.set(aspect=1, xticks=[], yticks=[], frame_on=False)

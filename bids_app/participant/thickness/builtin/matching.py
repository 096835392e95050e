"""Which vertex of fsaverage5 each point of a person's cortex corresponds to."""

import numpy as np
from scipy.spatial import KDTree

from bids_app.errors import DataError
from bids_app.participant.thickness.builtin.mesh import Mesh

# Facing the other way counts as twice this distance, which keeps the banks of a sulcus apart.
NORMAL_MM = 4.0
# Rounds of smoothing for each move: the sheet is stiff at first.
STIFFNESS = (40, 40, 20, 20, 10, 10, 5, 5)
FURTHEST_MM = 10.0
MOST_MISSING = 0.02


def fit_sheet(sheet: Mesh, points: np.ndarray, normals: np.ndarray) -> Mesh:
    """Draw the average cortex into the person's folds, by closest points in both directions."""
    # The sheet would as readily shrink onto half a brain, and name its parts wrongly.
    missing = np.mean(KDTree(points, balanced_tree=False).query(sheet.points)[0] > FURTHEST_MM)
    if missing > MOST_MISSING:
        raise DataError(
            f"No cortex was found near {missing:.0%} of a hemisphere. Check that the T1w image "
            "shows the whole brain, or leave it out with --bids-filter-file."
        )
    targets, size = _oriented(points, normals), len(sheet.points)
    tree = KDTree(targets)
    for rounds in STIFFNESS:
        own = _oriented(sheet.points, sheet.normals())
        vertices = np.append(np.arange(size), KDTree(own).query(targets)[1])
        partners = np.append(tree.query(own)[1], np.arange(len(targets)))
        gaps = targets[partners] - own[vertices]
        weights = 1 / (1 + (gaps**2).sum(axis=1) / FURTHEST_MM**2) ** 2
        weights[size:] *= size / len(targets)
        total = np.bincount(vertices, weights)
        pulls = [np.bincount(vertices, weights * axis) / total for axis in gaps.T[:3]]
        sheet = sheet.at(sheet.points + sheet.average(np.column_stack(pulls), total, rounds))
    return sheet


def nearest_vertices(sheet: Mesh, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """-1 for a point that is far from all."""
    tree = KDTree(_oriented(sheet.points, sheet.normals()))
    apart, vertices = tree.query(_oriented(points, normals), distance_upper_bound=FURTHEST_MM)
    return np.where(np.isfinite(apart), vertices, -1)


def on_sheet(
    sheet: Mesh, vertices: np.ndarray, values: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """The mean of the values matched to each vertex and its ring, or to the nearest with any."""
    total, area = (np.bincount(vertices, v, len(sheet.points)) for v in (values * areas, areas))
    means = np.full(len(area), np.nan)
    while (empty := np.isnan(means)).any() and area.any():
        total, area = sheet.smooth(total, 1), sheet.smooth(area, 1)
        reached = empty & (area > 0)
        means[reached] = total[reached] / area[reached]
    return means


def _oriented(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    return np.column_stack([points, NORMAL_MM * normals])

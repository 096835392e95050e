"""The directions on which fibre orientations are sampled, and real spherical harmonics."""

from functools import cache

import numpy as np

N_AXES = 256
NEIGHBOUR_DEGREES = 14.0


@cache
def axes() -> np.ndarray:
    """(N_AXES, 3) unit vectors which, with their opposites, lie about 9° apart."""
    height = (np.arange(N_AXES) + 0.5) / N_AXES
    turn = np.arange(N_AXES) * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - height**2)
    points = np.column_stack([radius * np.cos(turn), radius * np.sin(turn), height])
    # A spiral leaves a seam where it meets its mirror image. Repulsion closes it.
    for _ in range(40):
        cosines = points @ points.T
        np.fill_diagonal(cosines, 0)
        points -= 2e-4 * (cosines / (1.005 - cosines**2) ** 1.5) @ points
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points


@cache
def neighbours() -> np.ndarray:
    """Each axis's neighbours. Rows are filled up with the axis itself."""
    closeness = abs(axes() @ axes().T)
    near = closeness > np.cos(np.radians(NEIGHBOUR_DEGREES))
    nearest = np.argsort(-closeness, axis=1)[:, 1 : near.sum(axis=1).max()]
    return np.where(np.take_along_axis(near, nearest, 1), nearest, np.arange(N_AXES)[:, None])


def degrees(lmax: int) -> np.ndarray:
    """The degree l of each coefficient."""
    even = np.arange(0, lmax + 1, 2)
    return np.repeat(even, 2 * even + 1)


def harmonics(directions: np.ndarray, lmax: int) -> np.ndarray:
    """(directions, coefficients): the orthonormal basis of even degrees that MRtrix3 uses."""
    from dipy.reconst.shm import real_sh_tournier  # slow to import

    x, y, z = directions.T
    return real_sh_tournier(lmax, np.arccos(z.clip(-1, 1)), np.arctan2(y, x), legacy=False)[0]


def peaks(amplitudes: np.ndarray) -> np.ndarray:
    """Which of the (voxels, N_AXES) amplitudes exceed their neighbours. Ties go to the first."""
    by_axis = np.ascontiguousarray(amplitudes.T)
    highest = np.ones(by_axis.shape, bool)
    for axis, others in enumerate(neighbours()):
        for other in others[others != axis]:
            beats = np.greater if other < axis else np.greater_equal
            highest[axis] &= beats(by_axis[axis], by_axis[other])
    return highest.T

"""A synthetic template, and coarse T1w images of heads whose tissue volumes are known."""

from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from bids_app.formats.images import Volume

VOXEL_MM = 3.0
TEMPLATE_SHAPE, HEAD_SHAPE = (52, 62, 48), (62, 72, 70)
BRAIN_RADII_MM = (64.0, 80.0, 58.0)
VENTRICLE, GM, WM, CSF, SKULL, SCALP, AIR = range(7)
INTENSITY = np.array([25, 65, 100, 25, 10, 115, 0], np.float32)
NOISE_SD = 2.5


def write_template(folder: Path) -> dict[str, Path]:
    """Write the average brain. Returns resource name → file, as ``--resource`` takes them."""
    affine = centred_grid(TEMPLATE_SHAPE)
    points = sample_points(TEMPLATE_SHAPE, affine)
    labels = tissue_labels(points, gm_scale=1.0)
    maps = {
        "t1w": np.where(labels <= WM, INTENSITY[labels], 0),
        "gm": labels == GM,
        "wm": labels == WM,
    }
    folder.mkdir(parents=True, exist_ok=True)
    paths = {f"{name}-template": folder / f"{name}.nii.gz" for name in maps}
    for values, path in zip(maps.values(), paths.values(), strict=True):
        Volume(to_voxels(values), affine).save(path)
    return paths


def write_head(
    path: Path, *, seed: int, gm_scale: float = 1.0, stripped: bool = False
) -> dict[str, float]:
    """Write a deformed, turned, shaded and noisy head. Returns its true volumes in mL.

    `gm_scale` multiplies the depth of the cortex, at the cost of the white matter beneath it.
    """
    rng = np.random.default_rng(seed)
    affine = centred_grid(HEAD_SHAPE, centre_z=-12)
    points = sample_points(HEAD_SHAPE, affine)
    labels = tissue_labels(to_template(points, rng), gm_scale)
    intracranial = labels <= CSF

    shading = np.exp(np.tensordot(rng.uniform(-1, 1, 3).astype(np.float32) / 600, points, 1))
    signal = to_voxels(INTENSITY[labels] * shading * (intracranial if stripped else 1))
    noise = rng.normal(0, NOISE_SD, (2, *signal.shape))
    image = np.hypot(signal + noise[0], noise[1]) * (signal > 0 if stripped else 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    Volume(image, affine).save(path)
    tissues = {"gm_ml": labels == GM, "wm_ml": labels == WM, "icv_ml": intracranial}
    return {name: Volume(to_voxels(mask), affine).total_ml for name, mask in tissues.items()}


def to_template(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Where a head's `points` lie in the template. A generator in one state gives one head."""
    turn = Rotation.from_rotvec(rng.uniform(-8, 8, 3), degrees=True).as_matrix()
    linear = (turn / rng.uniform(0.93, 1.05, 3)).astype(np.float32)
    own = np.tensordot(linear, points, 1)
    for axis in range(3):
        wave = np.sin(own[axis - 1] / 25 + rng.uniform(0, 2 * np.pi))
        own[axis] += rng.uniform(-4, 4) + rng.uniform(1, 3) * wave
    return own


def tissue_labels(points: np.ndarray, gm_scale: float) -> np.ndarray:
    """The tissue at each of the template's `points`, which have shape (3, ...) in millimetres."""
    x, y, z = points

    def radius(centre: tuple[float, ...], radii: tuple[float, ...]) -> np.ndarray:
        offsets = zip((abs(x), y, z), centre, radii, strict=True)
        return np.sqrt(sum(((axis - at) / size) ** 2 for axis, at, size in offsets))

    # Narrower in front, as a brain is, so that it fits the template in only one way.
    depth = (1 - radius((0, 0, 0), BRAIN_RADII_MM) * (1 + y * abs(x) / 40_000)) * 66
    folds = np.cos(x / 7) * np.sin(y / 8 + 1) + np.sin(z / 7 + y / 19)
    labels = np.full(x.shape, AIR, np.uint8)
    labels[(np.hypot(x, y + 15) < 42) & (z < 0)] = SCALP  # the neck
    for tissue, start in ((SCALP, -17), (SKULL, -10), (CSF, -3), (GM, 0)):
        labels[depth > start] = tissue
    labels[depth > gm_scale * (11 + 3 * folds)] = WM
    labels[radius((22, 2, -10), (10, 17, 10)) < 1] = GM
    labels[radius((10, -4, 10), (7, 28, 9)) < 1] = VENTRICLE
    return labels


def centred_grid(
    shape: tuple[int, int, int], voxel_mm: float = VOXEL_MM, centre_z: float = 0
) -> np.ndarray:
    origin = np.array([0, 0, centre_z]) - (np.array(shape) - 1) / 2 * voxel_mm
    return from_matvec(np.eye(3) * voxel_mm, origin)


def sample_points(shape: tuple[int, int, int], affine: np.ndarray) -> np.ndarray:
    """Eight points a voxel, so that voxels on a boundary mix their tissues."""
    voxels = (np.indices([2 * n for n in shape], np.float32) - 0.5) / 2
    matrix = affine.astype(np.float32)
    return np.tensordot(matrix[:3, :3], voxels, 1) + matrix[:3, 3].reshape(3, 1, 1, 1)


def to_voxels(samples: np.ndarray) -> np.ndarray:
    nx, ny, nz = (n // 2 for n in samples.shape)
    return samples.reshape(nx, 2, ny, 2, nz, 2).mean(axis=(1, 3, 5), dtype=np.float32)

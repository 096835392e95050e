"""Diffusion runs of the synthetic heads, whose fibres are known, on any grid."""

from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from bids_app.formats.images import sidecar
from bids_app.formats.series import Encoding, Gradients, Run, bvec_axes
from bids_app.runtime.files import write_json
from bids_app.simulate import heads

SHAPE, VOXEL_MM = (44, 52, 40), 3.6
# By tissue, in the order of `heads`: the unweighted signal, and diffusivity in mm²/s.
B0_SIGNAL = np.array([1900, 1000, 750, 1900, 0, 90, 0], np.float32)
DIFFUSIVITY = np.array([3.0, 0.85, 0.75, 3.0, 1.0, 0.3, 1.0], np.float32) / 1000
FIELD_HZ, READOUT_S = 45.0, 0.05
ALONG, ACROSS = 1.7e-3, 0.25e-3


def even_gradients(n_directions: int = 30, bval: float = 1000, n_unweighted: int = 1) -> Gradients:
    """A spiral over one hemisphere, after the unweighted volumes."""
    steps = np.arange(n_directions) + 0.5
    z, turn = steps / max(n_directions, 1), steps * np.pi * (3 - np.sqrt(5))
    spiral = np.column_stack(
        [np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z]
    )
    bvals = np.repeat([0, bval], [n_unweighted, n_directions])
    return Gradients.of(bvals, np.vstack([np.zeros((n_unweighted, 3)), spiral]))


def bundles(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Three bundles' shares of white matter (3, ...), and their directions (3, 3, ...).

    Arcs join the hemispheres, a fan rises in each, and a curved tract runs from front to back.
    """
    x, y, z = points

    def sheet(distance: np.ndarray, width: float) -> np.ndarray:
        return np.exp(-0.5 * (distance / width) ** 2)

    arcs = 0.3 + 0.9 * sheet(z - 22 - x**2 / 200, 6)
    fan = 1.3 * sheet(abs(x) - 24 - z / 8, 4.5)
    tract = 2.2 * sheet(np.hypot(abs(x) - 40 + y**2 / 250, (z - 4 + y**2 / 300) / 1.8), 5)
    weights = np.stack([arcs, fan, tract])
    directions = np.array(
        [
            [np.ones_like(x), x * y / 6000, x / 100],
            [np.sign(x) / 8, y / 70, np.ones_like(x)],
            [-np.sign(x) * y / 125, np.ones_like(x), -y / 150],
        ],
        np.float32,
    )
    shares = weights / (0.45 + weights.sum(axis=0))
    return shares, directions / np.linalg.norm(directions, axis=1, keepdims=True)


def simulate_run(
    *,
    seed: int | None = 0,
    gradients: Gradients | None = None,
    shape: tuple[int, int, int] = SHAPE,
    affine: np.ndarray | None = None,
    encoding: Encoding = Encoding(),  # noqa: B008
    field_hz: float = 0.0,
    fibre_scale: float = 1.0,
    noise_sd: float = 20.0,
    noise_seed: int = 0,
) -> Run:
    """The head that `heads.write_head` makes with this `seed`; with None, the template's.

    `field_hz` is the peak of a frontal field, and `fibre_scale` thins every bundle.
    """
    gradients = even_gradients() if gradients is None else gradients
    affine = heads.centred_grid(shape, VOXEL_MM) if affine is None else affine
    points, stretch = _undistort(heads.sample_points(shape, affine), affine, encoding, field_hz)
    labels = heads.tissue_labels(_in_template(points, seed), gm_scale=1.0)
    tissues = [heads.to_voxels((labels == tissue) * stretch) for tissue in range(len(B0_SIGNAL))]
    shares, directions = fibres(np.stack([heads.to_voxels(axis) for axis in points]), seed)
    shares *= fibre_scale * tissues[heads.WM]
    tissues[heads.WM] = tissues[heads.WM] - shares.sum(axis=0)

    rng = np.random.default_rng(noise_seed)
    data = np.empty((*shape, len(gradients)), np.float32, order="F")
    for index, (b, g) in enumerate(zip(gradients.bvals, gradients.directions, strict=True)):
        cosines = np.einsum("i,bi...->b...", g, directions) ** 2 if g.any() else 1 / 3
        within = (shares * np.exp(-b * (ACROSS + (ALONG - ACROSS) * cosines))).sum(axis=0)
        signal = np.tensordot(B0_SIGNAL * np.exp(-b * DIFFUSIVITY), tissues, 1)
        real, imaginary = noise_sd * rng.standard_normal((2, *shape), np.float32)
        data[..., index] = np.hypot(signal + B0_SIGNAL[heads.WM] * within + real, imaginary)
    slice_axis = 1 if encoding.axis == 2 else 2
    return Run(data, affine, gradients, "simulated", encoding, slice_axis, bvec_axes(affine))


def fibres(points: np.ndarray, seed: int | None) -> tuple[np.ndarray, np.ndarray]:
    """`bundles` at the `points` of one head, with directions in its world's axes."""
    own = _in_template(points, seed)
    shares, directions = bundles(own)
    steps = np.eye(3, dtype=np.float32).reshape(3, 3, *[1] * (points.ndim - 1))
    jacobian = np.stack([_in_template(points + step, seed) - own for step in steps], axis=1)
    inverse = np.linalg.inv(np.moveaxis(jacobian, (0, 1), (-2, -1)))
    directions = np.einsum("...ij,bj...->bi...", inverse, directions)
    return shares, directions / np.linalg.norm(directions, axis=1, keepdims=True)


def write_run(path: Path, run: Run, **fields: Any) -> None:
    """As raw BIDS, with `fields` added to the sidecar."""
    path.parent.mkdir(parents=True, exist_ok=True)
    run.save(path)
    encoding, known = run.encoding, {}
    if encoding.axis is not None:
        key = "PhaseEncodingDirection" if encoding.polarity else "PhaseEncodingAxis"
        known[key] = "ijk"[encoding.axis] + "-" * (encoding.polarity < 0)
    readout = {"TotalReadoutTime": encoding.readout_s} if encoding.readout_s else {}
    write_json(sidecar(path), known | readout | fields)


def write_opposite_runs(folder: Path, stem: str, *, seed: int) -> None:
    """Two runs that `FIELD_HZ` distorts in opposite directions."""
    for index, (label, polarity) in enumerate({"AP": -1, "PA": 1}.items()):
        encoding = Encoding(1, polarity, READOUT_S)
        run = simulate_run(seed=seed, encoding=encoding, field_hz=FIELD_HZ, noise_seed=index)
        write_run(folder / f"{stem}_dir-{label}_dwi.nii.gz", run)


def field_at(points: np.ndarray, peak_hz: float) -> np.ndarray:
    """The field that `simulate_run` plants, at `points` (3, ...) of the world."""
    x, y, z = points
    return peak_hz * np.exp(-(x**2 / 2 + (y - 55) ** 2 + (z + 15) ** 2) / (2 * 24**2))


def _in_template(points: np.ndarray, seed: int | None) -> np.ndarray:
    return points if seed is None else heads.to_template(points, np.random.default_rng(seed))


def _undistort(
    seen: np.ndarray, affine: np.ndarray, encoding: Encoding, field_hz: float
) -> tuple[np.ndarray, np.ndarray | float]:
    """Where the signal at each point came from, and how much it was piled up."""
    if not field_hz:
        return seen, 1.0
    assert encoding.axis is not None and encoding.readout_s
    voxel = (apply_affine(affine, np.eye(3)[encoding.axis]) - affine[:3, 3]).reshape(3, 1, 1, 1)
    shift = np.zeros(seen.shape[1:])
    for _ in range(8):
        shift = encoding.polarity * encoding.readout_s * field_at(seen - shift * voxel, field_hz)
    return (seen - shift * voxel).astype(np.float32), 1 - np.gradient(
        shift, 0.5, axis=encoding.axis
    )

"""One diffusion run: what its header and sidecars say at start-up, and later its values."""

import re
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bids_app.errors import DataError, MissingInputError
from bids_app.formats.series import B0_THRESHOLD, Encoding, Gradients, Run, bvec_axes
from bids_app.inputs.gradients import read_bvals, read_bvecs, settle_labels
from bids_app.inputs.images import REMEDY, opened
from bids_app.inputs.sidecars import entities, inherited, metadata

READOUT_S = (0.01, 0.2)
VOXEL_MM = (0.5, 6.0)
LEAST_EXTENT_MM = 30.0
MAX_VALUES = 2**31


@dataclass(frozen=True)
class RunFile:
    """Axes are those of the array once it is reordered to lie closest to RAS."""

    path: Path
    gradients: Gradients
    encoding: Encoding
    slice_axis: int
    n_voxels: int
    voxel_mm3: float
    echo_time_s: float | None
    doubt: str
    """What is wrong with the readout time that the sidecar gives, which is then not used."""

    @property
    def directed(self) -> np.ndarray:
        return self.gradients.weighted & self.gradients.directions.any(axis=1)

    def read(self) -> tuple[Run, list[str]]:
        """The run, and a sentence for each thing that had to be mended."""
        with opened(self.path) as img:
            table_axes, img = bvec_axes(img.affine), nib.as_closest_canonical(img)
            data = img.get_fdata(dtype=np.float32, caching="unchanged")
        data = data.reshape(*img.shape[:3], -1)
        data = np.where(np.isfinite(data) & (data > 0), data, 0)
        if (blank := np.ptp(data, axis=(0, 1, 2)) == 0).any():
            raise DataError(f"{self.path}: volume {blank.argmax() + 1} is blank. {REMEDY}")
        gradients, keep, notes = settle_labels(data, self.gradients, self.path.name)
        data = data if keep.all() else data[..., keep]
        details = self.path.name, self.encoding, self.slice_axis, table_axes
        return Run(data, img.affine, gradients[keep], *details), notes


def inspect_run(path: Path, b0_threshold: float = B0_THRESHOLD) -> RunFile:
    """A ``dwi`` series, or an ``epi`` field map, which needs no gradient table."""
    with opened(path) as img:
        _require_head(path, img)
    n_volumes, is_epi = prod(img.shape[3:]), entities(path)["suffix"] == "epi"
    bvals, vectors = np.zeros(n_volumes), np.zeros((n_volumes, 3))
    if not is_epi or inherited(path, ".bval"):
        bvals = read_bvals(_table(path, ".bval"), n_volumes)
    if (bvals > b0_threshold).any() or (not is_epi and inherited(path, ".bvec")):
        vectors = read_bvecs(_table(path, ".bvec"), bvals, b0_threshold)
    gradients = Gradients.of(bvals, vectors @ bvec_axes(img.affine).T, b0_threshold)

    fields = metadata(path)
    axis, polarity = _direction(path, fields, "PhaseEncodingDirection")
    if axis is None:
        axis, polarity = _direction(path, fields, "PhaseEncodingAxis")[0], 0
    readout_s, doubt = _readout(path, fields, img.shape[axis] if axis is not None else None)
    places, flips = nib.orientations.io_orientation(img.affine).astype(int).T.tolist()
    encoding = Encoding(
        None if axis is None else places[axis],
        0 if axis is None else polarity * flips[axis],
        readout_s,
        "" if polarity else _label(path),
    )
    slice_axis = places[_slice_axis(path, fields, img, axis)]
    echo_time_s = time if isinstance(time := fields.get("EchoTime"), int | float) else None
    size = prod(img.shape[:3]), abs(float(np.linalg.det(img.affine)))
    return RunFile(path, gradients, encoding, slice_axis, *size, echo_time_s, doubt)


def read_run(path: Path, b0_threshold: float = B0_THRESHOLD) -> Run:
    return inspect_run(path, b0_threshold).read()[0]


def _require_head(path: Path, img: Any) -> None:
    if img.ndim not in (3, 4):
        raise DataError(f"{path} has shape {img.shape}, not that of a series of volumes. {REMEDY}")
    if prod(img.shape) > MAX_VALUES:
        raise DataError(
            f"{path} has shape {img.shape}, over the limit of {MAX_VALUES:,} values. Crop it, or "
            "leave it out with --bids-filter-file."
        )
    voxel_mm = nib.affines.voxel_sizes(img.affine)
    fits = VOXEL_MM[0] <= voxel_mm.min() and voxel_mm.max() <= VOXEL_MM[1]
    if not fits or (voxel_mm * img.shape[:3]).min() < LEAST_EXTENT_MM:
        raise DataError(
            f"{path} has {img.shape[:3]} voxels of {voxel_mm.round(3).tolist()} mm, but at least "
            f"{LEAST_EXTENT_MM:g} mm of a head in voxels of {VOXEL_MM[0]:g} to {VOXEL_MM[1]:g} mm "
            f"is needed. {REMEDY}"
        )


def _table(image: Path, extension: str) -> Path:
    if found := inherited(image, extension):
        return found[-1]
    raise MissingInputError(f"{image} has no {extension} file. {REMEDY}")


def _direction(path: Path, fields: dict[str, Any], key: str) -> tuple[int | None, int]:
    if fields.get(key) in (None, "", "n/a"):
        return None, 0
    if not (match := re.fullmatch(r"([ijk])([+-]?)", str(fields[key]).strip().lower())):
        raise DataError(
            f"The sidecar of {path} gives {key} as {fields[key]!r}. It must name a voxel axis: "
            "i, j or k, with - after it for the reverse."
        )
    return "ijk".index(match[1]), -1 if match[2] == "-" else 1


def _readout(path: Path, fields: dict[str, Any], n_lines: int | None) -> tuple[float | None, str]:
    """Philips's ``Estimated…`` fields are a converter's guess, and are not read."""
    key = next((k for k in ("TotalReadoutTime", "EffectiveEchoSpacing") if k in fields), None)
    if not key or not n_lines:
        return None, ""
    try:
        seconds = float(fields[key]) * (1 if key == "TotalReadoutTime" else n_lines - 1)
    except (TypeError, ValueError):
        seconds = np.nan
    if READOUT_S[0] <= seconds <= READOUT_S[1]:
        # Runs of one protocol can differ in the last digits, and still share a distortion.
        return round(seconds, 5), ""
    return None, (
        f"The sidecar of {path.name} gives {key} as {fields[key]!r}, but a readout takes "
        f"{READOUT_S[0]:g} to {READOUT_S[1]:g} s."
    )


def _label(path: Path) -> str:
    named = entities(path)
    in_acq = re.search(r"(?<![A-Z])(AP|PA|LR|RL)(?![A-Z])|^(ap|pa|lr|rl)$", named.get("acq", ""))
    return named.get("dir", in_acq[0] if in_acq else "").upper()


def _slice_axis(path: Path, fields: dict[str, Any], img: Any, phase_axis: int | None) -> int:
    stated = _direction(path, fields, "SliceEncodingDirection")[0], img.header.get_dim_info()[2]
    times = fields.get("SliceTiming")
    timed = [a for a in (2, 1, 0) if isinstance(times, list) and img.shape[a] == len(times)]
    return next(a for a in (*stated, *timed, 2, 1) if a not in (None, phase_axis))

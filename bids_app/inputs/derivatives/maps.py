"""A NIfTI map for each scan, read one at a time into a single array."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import nibabel as nib
import numpy as np

from bids_app.errors import DataError, UserError
from bids_app.formats.images import Volume
from bids_app.inputs.images import opened
from bids_app.inputs.sidecars import entities
from bids_app.runtime.parallel import parallel_map
from bids_app.runtime.progress import track
from bids_app.study.geometry import Geometry, Voxels
from bids_app.study.measure import Measure
from bids_app.study.scan import Scan

SHARED_BY = 0.9
LEAST_COVERAGE = 0.5
REMEDY = "Make it again."


def read_map(path: Path) -> Volume:
    with opened(path, REMEDY) as img:
        if (shape := nib.squeeze_image(img).shape) and len(shape) != 3:
            raise DataError(f"{path} has shape {shape}, but a map is one 3D volume.")
        return Volume.from_nifti(img)


class MapStack:
    """A first pass over the maps, which finds the unusable and sums up the others."""

    def __init__(self, name: str, files: Mapping[Scan, Path]) -> None:
        self.name, self.files = name, dict(files)
        self.unusable: dict[Scan, str] = {}
        self.sizes: dict[Scan, int] = {}
        grids: dict[Scan, Volume] = {}
        for scan, path in track(files.items(), len(files), f"Checking {name}"):
            try:
                image = read_map(path)
            except UserError as error:
                self.leave_out(scan, str(error))
                continue
            present = np.isfinite(image.data) & (image.data != 0)
            if not present.any():
                self.leave_out(scan, f"{path.name} is blank")
                continue
            grids[scan] = image.like(np.broadcast_to(0, present.shape))
            if len(grids) == 1:
                self.grid = grids[scan]
                self.total, self.count = np.zeros(present.shape), np.zeros(present.shape, np.int32)
            if image.same_grid(self.grid):
                self.total += np.where(present, image.data, 0)
                self.count += present
                self.sizes[scan] = int(present.sum())
        if not grids:
            raise DataError(f"No map of {name} is usable: {next(iter(self.unusable.values()))}")
        _require_one_grid({files[scan]: grid for scan, grid in grids.items()})

    def leave_out(self, scan: Scan, reason: str) -> None:
        self.unusable[scan] = reason
        del self.files[scan]

    def leave_out_partial(self) -> None:
        """So that a map with little in it costs nobody else a voxel."""
        usual = np.median(list(self.sizes.values()))
        for scan in [s for s, size in self.sizes.items() if size < LEAST_COVERAGE * usual]:
            values = np.nan_to_num(read_map(self.files[scan]).data, posinf=0, neginf=0)
            self.total -= values
            self.count -= values != 0
            share = self.sizes[scan] / usual
            self.leave_out(scan, f"its {self.name} map has only {share:.0%} of the usual voxels")

    @property
    def mean(self) -> Volume:
        return self.grid.like((self.total / len(self.files)).astype(np.float32))

    def geometry(self, mask: np.ndarray, space: str, fitted: Geometry | None) -> Voxels:
        """A saved model's voxels, if they are on this grid: a mask is a sample's own."""
        if isinstance(fitted, Voxels) and self.grid.same_grid(Volume(fitted.mask, fitted.affine)):
            return Voxels(fitted.mask, fitted.affine, space, fitted.background)
        if mask.sum() < 2:
            raise DataError(
                f"The maps of {self.name} have next to no voxel in common. Check that they are "
                "all in one standard space."
            )
        return Voxels(mask, self.grid.affine, space, abs(self.mean.data))

    def read(self, mask: np.ndarray, fwhm_mm: float | None = None) -> np.ndarray:
        """With `fwhm_mm`, even 0, the maps are of tissue, and zero is a value, not a gap."""
        paths = list(self.files.values())
        data = np.empty((len(paths), int(mask.sum())), np.float32)

        def read_row(row: int) -> None:
            image = read_map(paths[row])
            values = np.nan_to_num(image.data, posinf=0, neginf=0)
            if fwhm_mm is None:
                data[row] = np.where(values[mask] == 0, np.nan, values[mask])
            else:
                data[row] = image.like(values).smooth(fwhm_mm).data[mask]

        parallel_map(read_row, range(len(paths)), description=f"Reading {self.name}")
        return data


def read_maps(name: str, files: dict[Scan, Path], folder: Path, fitted: Geometry | None) -> Measure:
    spaces = {entities(path).get("space", ""): path for path in files.values()}
    if len(spaces.keys() - {""}) > 1:
        first, second, *_ = (path for space, path in spaces.items() if space)
        raise DataError(f"{first} and {second} are in different spaces. Keep the maps of one.")
    stack = MapStack(name, files)
    stack.leave_out_partial()
    mask = stack.count >= SHARED_BY * len(stack.files)
    geometry = stack.geometry(mask, max(spaces) or "unknown", fitted)
    return Measure(
        name,
        list(stack.files),
        stack.read(geometry.mask),
        geometry,
        is_volume="vol" in name.casefold(),
        unusable=stack.unusable,
        methods=[
            f"The measure {name} ({geometry.mask.sum():,} voxels, at which at least "
            f"{SHARED_BY:.0%} of scans had a value) was read from the maps in {folder.name}."
        ],
    )


def _require_one_grid(grids: dict[Path, Volume]) -> None:
    alike: dict[Path, list[Path]] = defaultdict(list)
    for path, grid in grids.items():
        alike[next((first for first in alike if grid.same_grid(grids[first])), path)].append(path)
    if len(alike) > 1:
        usual, odd, *_ = sorted(alike, key=lambda first: -len(alike[first]))
        raise DataError(
            f"{odd} has {_describe(grids[odd])}, but {usual} and {len(alike[usual]) - 1} others "
            f"have {_describe(grids[usual])}. Resample all the maps to one grid."
        )


def _describe(grid: Volume) -> str:
    sizes, corner = grid.voxel_mm.round(3).tolist(), grid.affine[:3, 3].round(2).tolist()
    return f"{grid.data.shape} voxels of {sizes} mm from {corner}"

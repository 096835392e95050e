"""The skeletonised maps of an FSL TBSS folder."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bids_app.errors import DataError, MissingInputError
from bids_app.formats.images import Volume
from bids_app.inputs.derivatives.maps import LEAST_COVERAGE, REMEDY
from bids_app.inputs.derivatives.naming import NIFTI, identify, one_each, stem
from bids_app.inputs.derivatives.tbss_order import establish_order
from bids_app.inputs.images import opened
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.runtime.progress import track
from bids_app.study.geometry import Geometry, Skeleton, Voxels
from bids_app.study.measure import Measure

SPACE = "TBSS"


def find_series(root: Path) -> dict[str, Path]:
    """Measure name → its 4D file. `root` is the TBSS folder, or its ``stats``."""
    stats = root / "stats" if (root / "stats").is_dir() else root
    paths = [path for end in NIFTI for path in sorted(stats.glob(f"all_*_skeletonised{end}"))]
    series = {_parameter(path).lower(): path for path in paths}
    return series if "fa" in series else {}


def count_volumes(path: Path) -> int:
    with opened(path, REMEDY) as img:
        return int(np.prod(img.shape[3:]))


def read_tbss(
    name: str,
    root: Path,
    phenotypes: Phenotypes,
    min_coverage: float,
    fitted: Geometry | None = None,
) -> Measure:
    path = find_series(root)[name]
    geometry = _skeleton(path, fitted, min_coverage)
    data = _read_volumes(path, geometry.mask)
    names, evidence = establish_order(path, _parameter(path), data, geometry.mask)
    scans = identify(names, phenotypes, root)
    one_each(scans, names)

    coverage = np.array([np.isfinite(row).mean() for row in data])
    kept = np.flatnonzero(coverage >= max(LEAST_COVERAGE * np.median(coverage), 0.01))
    for row, source in enumerate(kept):  # in place, for there may be no room for a copy
        data[row] = data[source]
    unusable = {
        scans[row]: f"its volume of {path.name} covers only {coverage[row]:.0%} of the skeleton"
        for row in np.setdiff1d(range(len(scans)), kept)
    }
    return Measure(
        name,
        [scans[row] for row in kept],
        data[: len(kept)],
        geometry,
        unusable=unusable,
        processing={"tool": "TBSS"},
        methods=[
            f"Skeletonised {_parameter(path)} was read from the output of FSL's tract-based "
            f"spatial statistics [@tbss]; the order of its volumes {evidence}."
        ],
        is_secondary=name != "fa",
    )


def _parameter(series: Path) -> str:
    return stem(series).removeprefix("all_").removesuffix("_skeletonised")


def _skeleton(series: Path, fitted: Geometry | None, min_coverage: float) -> Skeleton:
    mask_path, mean_path = (_beside(series, n) for n in ("mean_FA_skeleton_mask", "mean_FA"))
    if not mask_path:
        raise MissingInputError(
            f"{series.parent} has no mean_FA_skeleton_mask. Run tbss_4_prestats to its end."
        )
    with opened(series, REMEDY) as img:
        grid = Volume(np.broadcast_to(0, img.shape[:3]), img.affine)
    mask = _on_grid(mask_path, grid, series) > 0
    if mask.sum() < 2:
        raise DataError(f"{mask_path} is empty. Run tbss_4_prestats with a lower threshold.")
    if isinstance(fitted, Voxels) and grid.same_grid(Volume(fitted.mask, fitted.affine)):
        if (share := mask[fitted.mask].mean()) < min_coverage:
            raise DataError(
                f"{mask_path} holds only {share:.0%} of the model's skeleton. Project the new "
                "scans onto the skeleton that the model was fitted on, or lower --min-coverage."
            )
        mask = fitted.mask
    background = _on_grid(mean_path, grid, series) if mean_path else mask.astype(np.float32)
    return Skeleton(mask, grid.affine, SPACE, background, tubular=np.zeros_like(mask))


def _beside(series: Path, name: str) -> Path | None:
    return next((path for end in NIFTI for path in series.parent.glob(name + end)), None)


def _on_grid(path: Path, grid: Volume, series: Path) -> np.ndarray:
    with opened(path, REMEDY) as img:
        image = Volume(nib.squeeze_image(img).get_fdata(dtype=np.float32), img.affine)
    if not image.same_grid(grid):
        raise DataError(f"{path} and {series} are on different grids. Run TBSS again.")
    return image.data


def _read_volumes(path: Path, mask: np.ndarray) -> np.ndarray:
    """Zero is missing."""
    data = np.empty((count_volumes(path), int(mask.sum())), np.float32)
    with opened(path, REMEDY):
        # Or else each volume would be sought from the start of the compressed file.
        img: Any = nib.load(path, keep_file_open=True)
        volumes = img.dataobj.reshape((*mask.shape, len(data))) if img.ndim != 4 else img.dataobj
        for row in track(range(len(data)), len(data), f"Reading {path.name}"):
            values = volumes[..., row][mask]
            data[row] = np.where(np.isfinite(values) & (values != 0), values, np.nan)
    return data

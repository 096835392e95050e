"""A 3D array with its place in the world, and the NIfTI files and sidecars that hold one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from numpy.typing import DTypeLike
from scipy import ndimage

FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))


@dataclass(frozen=True)
class Volume:
    data: np.ndarray
    affine: np.ndarray
    """Voxel indices → RAS millimetres."""

    @classmethod
    def from_nifti(cls, img: Any) -> "Volume":
        """Read as float32, with the axes in the order and direction closest to RAS."""
        img = nib.as_closest_canonical(nib.squeeze_image(img))
        return cls(img.get_fdata(dtype=np.float32, caching="unchanged"), img.affine)

    @classmethod
    def load(cls, path: Path) -> "Volume":
        return cls.from_nifti(nib.load(path))

    def save(self, path: Path, dtype: DTypeLike = np.float32) -> None:
        """Values that are not whole are scaled to fill an integer `dtype`."""
        data = self.data.view(np.uint8) if self.data.dtype == bool else self.data
        img = nib.Nifti1Image(data, self.affine, dtype=cast(Any, dtype))
        img.set_qform(self.affine, "aligned")
        img.header.set_xyzt_units("mm")
        img.to_filename(path)

    @property
    def voxel_mm(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine))) / 1000

    @property
    def total_ml(self) -> float:
        """The volume of a mask, or of a map of tissue fractions."""
        return float(self.data.sum(dtype=np.float64)) * self.voxel_ml

    @property
    def centre(self) -> np.ndarray:
        """The centre of mass, in millimetres."""
        return apply_affine(self.affine, ndimage.center_of_mass(self.data))

    @property
    def corners(self) -> np.ndarray:
        voxels = np.indices((2, 2, 2)).reshape(3, -1).T * np.subtract(self.data.shape, 1)
        return apply_affine(self.affine, voxels)

    def like(self, data: np.ndarray) -> "Volume":
        return Volume(data, self.affine)

    def same_grid(self, other: "Volume") -> bool:
        return self.data.shape == other.data.shape and np.allclose(
            self.affine, other.affine, atol=1e-3
        )

    def box(self, margin_mm: float = 0) -> tuple[slice, ...]:
        """The block of voxels around everything that is not zero."""
        (tight,) = ndimage.find_objects((self.data != 0).view(np.uint8))
        margins = np.ceil(margin_mm / self.voxel_mm).astype(int)
        return tuple(
            slice(max(span.start - margin, 0), span.stop + margin)
            for span, margin in zip(tight, margins, strict=True)
        )

    def covering(self, other: "Volume") -> tuple[slice, ...]:
        """The block of voxels that overlaps the grid of `other`."""
        voxels = apply_affine(np.linalg.inv(self.affine), other.corners)
        low, high = np.floor(voxels.min(axis=0)), np.ceil(voxels.max(axis=0))
        return tuple(slice(max(int(a), 0), int(b) + 1) for a, b in zip(low, high, strict=True))

    def crop(self, box: tuple[slice, ...]) -> "Volume":
        shift = from_matvec(np.eye(3), [span.start for span in box])
        return Volume(np.ascontiguousarray(self.data[box]), self.affine @ shift)

    def trim(self, margin_mm: float = 0) -> "Volume":
        """Everything that is not zero, in a margin of zeros that may reach beyond this grid."""
        tight = self.crop(self.box())
        margins = np.ceil(margin_mm / self.voxel_mm).astype(int)
        padded = np.pad(tight.data, [(margin, margin) for margin in margins])
        return Volume(padded, tight.affine @ from_matvec(np.eye(3), -margins))

    def uncrop(self, whole: "Volume") -> "Volume":
        """Put a block that was cut from the grid of `whole` back among zeros."""
        corner = np.linalg.solve(whole.affine, self.affine[:, 3])[:3].round().astype(int)
        after = np.subtract(whole.data.shape, self.data.shape) - corner
        return whole.like(np.pad(self.data, list(zip(corner, after, strict=True))))

    def smooth(self, fwhm_mm: float | np.ndarray) -> "Volume":
        sigma = fwhm_mm / FWHM_PER_SIGMA / self.voxel_mm
        values = self.data.astype(np.float32, copy=False)
        return self.like(ndimage.gaussian_filter(values, sigma, mode="constant"))

    def blur_to(self, resolution_mm: float) -> "Volume":
        """Remove the detail that samples `resolution_mm` apart would alias."""
        return self.smooth(np.sqrt(np.maximum(resolution_mm**2 - self.voxel_mm**2, 0)))

    def grid(self, voxel_mm: float, margin_mm: float = 0) -> "Volume":
        """An empty grid along the world's axes that covers this one."""
        # Rounding keeps the grid from hanging on the last digits of a header.
        world = self.corners.round(2)
        low, high = world.min(axis=0) - margin_mm, world.max(axis=0) + margin_mm
        shape = np.ceil((high - low) / voxel_mm).astype(int) + 1
        return Volume(np.zeros(shape, np.float32), from_matvec(np.eye(3) * voxel_mm, low))

    def onto(self, grid: "Volume", matrix: np.ndarray | None = None, order: int = 1) -> "Volume":
        """Interpolate on `grid`, whose world coordinates `matrix` takes to this volume's."""
        to_world = grid.affine if matrix is None else matrix @ grid.affine
        values = ndimage.affine_transform(
            self.data.astype(np.float32, copy=False),
            np.linalg.solve(self.affine, to_world),
            output_shape=grid.data.shape,
            order=order,
            mode="grid-constant",
        )
        return grid.like(values)

    def coarsen(self, voxel_mm: float, margin_mm: float = 0) -> "Volume":
        return self.blur_to(voxel_mm).onto(self.grid(voxel_mm, margin_mm))


def save_volumes(path: Path, volumes: dict[str, Volume]) -> None:
    """Several, each on its own grid, in one ``.npz``."""
    arrays: dict[str, Any] = {f"{name}/affine": v.affine for name, v in volumes.items()}
    arrays |= {name: volume.data for name, volume in volumes.items()}
    np.savez(path, **arrays)


def load_volumes(path: Path) -> dict[str, Volume]:
    with np.load(path) as file:
        return {n: Volume(file[n], file[f"{n}/affine"]) for n in file if f"{n}/affine" in file}


def sidecar(image: Path) -> Path:
    return image.with_name(image.name.partition(".")[0] + ".json")

"""Where the features of a measure lie. Space and grid are part of a measure's identity."""

from dataclasses import dataclass, field

import numpy as np

from bids_app.errors import DataError
from bids_app.study.regions import region_key


@dataclass(frozen=True, eq=False)
class Voxels:
    mask: np.ndarray
    affine: np.ndarray
    space: str
    background: np.ndarray
    """The template on the mask's grid, to draw on."""

    noun = "voxels"

    def name(self, feature: int) -> str:
        x, y, z, _ = self.affine @ [*np.argwhere(self.mask)[feature], 1]
        return f"voxel at ({x:.0f}, {y:.0f}, {z:.0f}) mm"

    def volume(self, values: np.ndarray) -> np.ndarray:
        volume = np.zeros(self.mask.shape, np.float32)
        volume[self.mask] = values
        return volume

    def columns_in(self, other: "Geometry") -> slice:
        if not (
            isinstance(other, Voxels)
            and self.space == other.space
            and np.allclose(self.affine, other.affine, atol=1e-4)
            and np.array_equal(self.mask, other.mask)
        ):
            raise DataError(f"it is not on the model's {self.mask.shape} grid in {self.space}")
        return slice(None)  # a view, so that a memory-mapped measure is not copied


@dataclass(frozen=True, eq=False)
class Skeleton(Voxels):
    """Voxels along the middle of the tracts. The background is the FA image that they are of."""

    tubular: np.ndarray
    of_sample: bool = False
    """Whether that is a sample's mean, so that people must be projected at the group level."""


@dataclass(frozen=True, eq=False)
class Regions:
    names: list[str]

    noun = "features"

    def name(self, feature: int) -> str:
        return self.names[feature]

    def columns_in(self, other: "Geometry") -> np.ndarray:
        """For each of these features, its column in a measure of the `other` geometry."""
        theirs = [] if isinstance(other, Voxels) else other.names
        # A name as it is spelled outranks another spelling of it.
        position = {region_key(name): column for column, name in enumerate(theirs)}
        position |= {name: column for column, name in enumerate(theirs)}
        own = [name if name in position else region_key(name) for name in self.names]
        if missing := [name for name in own if name not in position]:
            raise DataError(
                f"it lacks {len(missing)} of the model's features, such as {missing[0]}"
            )
        return np.array([position[name] for name in own])


@dataclass(frozen=True, eq=False)
class Edges(Regions):
    """The upper triangle of a symmetric matrix, row by row."""

    nodes: list[str] = field(default_factory=list)

    noun = "edges"

    @classmethod
    def between(cls, nodes: list[str]) -> "Edges":
        return cls([f"{a} – {b}" for i, a in enumerate(nodes) for b in nodes[i + 1 :]], nodes)


@dataclass(frozen=True, eq=False)
class Vertices(Regions):
    """Cortical vertices, left first. Any further names are of subcortical volumes."""

    cortex: np.ndarray
    """(2, vertices): which of the mesh's are features."""
    mesh: np.ndarray
    """The inflated hemispheres, to draw on."""
    faces: np.ndarray

    noun = "vertices and volumes"

    def on_mesh(self, values: np.ndarray) -> np.ndarray:
        placed = np.full(self.cortex.shape, np.nan, np.float32)
        placed[self.cortex] = values[: self.cortex.sum()]
        return placed


Geometry = Voxels | Regions

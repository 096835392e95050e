"""A triangulated surface, and averaging along it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Mesh:
    points: np.ndarray
    """(vertices, 3), in millimetres."""
    faces: np.ndarray
    """Anticlockwise, seen from outside."""
    ring: sparse.csr_array
    """Averages each vertex with its neighbours."""

    @classmethod
    def of(cls, points: np.ndarray, faces: np.ndarray) -> "Mesh":
        own = np.arange(len(points), dtype=np.int32)
        pairs = np.append(faces, own), np.append(np.roll(faces, 1, axis=1), own)
        links = sparse.csr_array((np.ones(len(pairs[0]), np.float32), pairs))
        ring = sparse.diags_array(1 / links.sum(axis=1)) @ links
        return cls(points.astype(np.float32), faces, ring.tocsr())

    def at(self, points: np.ndarray) -> "Mesh":
        return Mesh(points.astype(np.float32), self.faces, self.ring)

    def smooth(self, values: np.ndarray, rounds: int) -> np.ndarray:
        for _ in range(rounds):
            values = self.ring @ values
        return values

    def average(self, values: np.ndarray, weights: np.ndarray, rounds: int) -> np.ndarray:
        """A weighted mean around each vertex, which is NaN where no weight reaches."""
        sums = self.smooth(np.column_stack([(values.T * weights).T, weights]), rounds)
        with np.errstate(invalid="ignore"):
            return (sums[:, :-1] / sums[:, -1:]).reshape(values.shape)

    def faired(self, rounds: int) -> "Mesh":
        """Smoother, without shrinking: what smoothing took from the folds is put back."""
        smoothed = self.smooth(self.points, rounds)
        return self.at(smoothed + self.smooth(self.points - smoothed, rounds))

    def vector_areas(self) -> np.ndarray:
        """Each vertex's outward normal times its share of the area."""
        a, b, c = self.points[self.faces.T]
        thirds = np.cross(b - a, c - a) / 6
        sums = [np.bincount(self.faces.ravel(), np.repeat(axis, 3)) for axis in thirds.T]
        return np.column_stack(sums).astype(np.float32)

    def normals(self, rounds: int = 0) -> np.ndarray:
        vectors = self.smooth(self.vector_areas(), rounds)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)

    @property
    def euler_number(self) -> int:
        """Of a closed surface, which has three edges to every two faces."""
        return len(self.points) - len(self.faces) // 2

"""Streamlines in batches, as an engine hands them over."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

BATCH_SIZE = 10_000


@dataclass(frozen=True)
class Streamlines:
    points: np.ndarray
    """(n, 3) float32 in RAS millimetres, one streamline after another."""
    offsets: np.ndarray
    """Where each streamline starts in `points`, and where the last ends."""

    @classmethod
    def of(cls, lines: Sequence[np.ndarray]) -> "Streamlines":
        return cls(np.concatenate(lines, dtype=np.float32), offsets_of([*map(len, lines)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, line: int) -> np.ndarray:
        return self.points[self.offsets[line] : self.offsets[line + 1]]

    @property
    def ends(self) -> np.ndarray:
        """(streamlines, 2, 3)"""
        return self.points[np.column_stack([self.offsets[:-1], self.offsets[1:] - 1])]

    @property
    def lengths_mm(self) -> np.ndarray:
        steps = np.diff(self.points, axis=0, append=self.points[-1:])
        sizes = np.sqrt(np.einsum("ij,ij->i", steps, steps))
        sizes[self.offsets[1:] - 1] = 0
        return np.add.reduceat(sizes, self.offsets[:-1])


@dataclass(frozen=True)
class Tractogram:
    batches: Iterator[Streamlines]
    """The streamlines that the filter kept. They can be read once."""
    facts: dict[str, float]


def offsets_of(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])

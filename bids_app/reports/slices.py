"""Rows of slices through a brain, with outlines or a colour map over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from bids_app.formats.images import Volume

# The axis that each slice cuts, and how far along the frame it lies.
CUTS = ((0, 0.37), (0, 0.52), (1, 0.3), (1, 0.55), (2, 0.27), (2, 0.52), (2, 0.72))
PIXEL_MM = 0.8


@dataclass(frozen=True)
class Row:
    image: Volume | Sequence[Volume]
    """One map, or three for red, green and blue."""
    outlines: Mapping[str, Volume] = field(default_factory=dict)
    """Colour → a map that is outlined where it crosses one half."""
    label: str = ""
    colour_map: str = "gray"
    top: float | None = None
    """The brightest value; by default, nearly the largest in the slices."""
    fills: Mapping[str, Volume] = field(default_factory=dict)
    """Colour → a mask that is painted over the image."""


def draw_slices(path: Path, rows: Sequence[Row], *, frame: Volume, margin_mm: float = 4) -> None:
    """Cut along the world's axes through what is not zero in `frame`, left on the left."""
    # Slow to import, and a cached run draws nothing.
    from matplotlib.colors import to_rgba
    from matplotlib.figure import Figure

    filled = apply_affine(frame.affine, 2 * np.argwhere(frame.data[::2, ::2, ::2]))
    low, high = filled.min(axis=0) - margin_mm, filled.max(axis=0) + margin_mm
    planes = [_plane(low, high, axis, share) for axis, share in CUTS]
    heights, widths = zip(*(plane.data.squeeze().T.shape for plane in planes), strict=True)
    figure = Figure((sum(widths) / 100, len(rows) * max(heights) / 100), 100, facecolor="black")
    panels = figure.subplots(len(rows), len(planes), squeeze=False, width_ratios=widths)
    figure.subplots_adjust(0, 0, 1, 1, 0, 0)
    for row, row_panels in zip(rows, panels, strict=True):
        channels = [row.image] if isinstance(row.image, Volume) else row.image
        cuts = [np.dstack([_cut(channel, plane) for channel in channels]) for plane in planes]
        top = row.top or np.percentile(np.concatenate([cut.ravel() for cut in cuts]), 99.5)
        for panel, plane, cut in zip(row_panels, planes, cuts, strict=True):
            panel.imshow(
                np.clip(cut / (top or 1), 0, 1), row.colour_map, origin="lower", clim=(0, 1)
            )
            for colour, fill in row.fills.items():
                painted = (_cut(fill, plane) > 0.4)[..., None] * np.array(to_rgba(colour))
                panel.imshow(painted, origin="lower")
            panel.set_axis_off()
            for colour, outline in row.outlines.items():
                values = _cut(outline, plane)
                if values.min() < 0.5 < values.max():
                    panel.contour(values, [0.5], colors=colour, linewidths=0.6)
        for panel, text in ((row_panels[0], row.label), (row_panels[-1], "L")):
            panel.text(0.02, 0.98, text, color="white", va="top", transform=panel.transAxes)
    figure.savefig(path, pil_kwargs={"quality": 85, "subsampling": 0})


def _cut(image: Volume, plane: Volume) -> np.ndarray:
    return image.onto(plane).data.squeeze().T


def _plane(low: np.ndarray, high: np.ndarray, axis: int, share: float) -> Volume:
    shape, origin = np.ceil((high - low) / PIXEL_MM).astype(int), low.copy()
    shape[axis] = 1
    origin[axis] += share * (high - low)[axis]
    return Volume(np.zeros(shape, np.float32), from_matvec(np.eye(3) * PIXEL_MM, origin))

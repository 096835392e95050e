"""Pictures of the nodes, the streamlines and the matrices, in the form that `StepCache` runs."""

from pathlib import Path

import numpy as np

from bids_app.formats.images import Volume
from bids_app.formats.matrices import read_matrix
from bids_app.participant.anatomy.figures import BLUE
from bids_app.reports.slices import Row, draw_slices
from bids_app.runtime.cache import Paths

MOST_ATLASES = 4
# The axes across and up each view, and the one along which it looks.
VIEWS = {"From the right": (1, 2, 0), "From behind": (0, 2, 1), "From above": (0, 1, 2)}
CAPTIONS = {
    "nodes": (
        "Nodes",
        "FA with the white matter that streamlines may cross (blue), then each atlas's regions. "
        "They should follow the grey matter, and stay on their own side of the midline.",
    ),
    "tractogram": (
        "Tractogram",
        "A few thousand of the streamlines, coloured by direction. They should fill the scanned "
        "brain, with red arcs between the hemispheres and blue fans above the brainstem.",
    ),
    "matrices": (
        "Connectomes",
        "Streamlines between each pair of nodes. Expect a block for each hemisphere, and faint "
        "diagonals between matching regions. Grey nodes are empty or mostly outside the scan.",
    ),
}


def draw_connectome(inputs: Paths, outputs: Paths, *, atlases: list[str]) -> None:
    fa, shown = Volume.load(inputs["fa"]), atlases[:MOST_ATLASES]
    rows = [Row(fa, {BLUE: Volume.load(inputs["wm"]).trim()}, "FA", top=0.8)]
    for name in shown:
        nodes = Volume.load(inputs[f"{name}/nodes"])
        labels = nodes.data.astype(int)
        colours = np.random.default_rng(0).uniform(0.25, 1, (3, labels.max() + 1)).astype("f4")
        colours[:, 0] = 0
        rows.append(Row([nodes.like(channel[labels]) for channel in colours], label=name, top=1))
    draw_slices(outputs["nodes"], rows, frame=fa, margin_mm=8)
    with np.load(inputs["sample"]) as sample:
        _draw_streamlines(sample["points"], sample["lengths"], outputs["tractogram"])
    _draw_matrices(inputs, shown, outputs["matrices"])


def _draw_streamlines(points: np.ndarray, lengths: np.ndarray, path: Path) -> None:
    # Slow to import, and a cached run draws nothing.
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure

    lines = [line[:: max(len(line) // 12, 1)] for line in np.split(points, lengths.cumsum()[:-1])]
    segments = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
    steps = abs(segments[:, 1] - segments[:, 0])
    colours = steps / np.maximum(steps.max(axis=1, keepdims=True), 1e-6)
    extent = np.ptp(points, axis=0)
    figure = Figure((13, 4.6), 100, facecolor="black")
    panels = figure.subplots(1, 3, width_ratios=[extent[across] for across, _, _ in VIEWS.values()])
    figure.subplots_adjust(0, 0, 1, 0.93, 0.02)
    for panel, (title, (across, up, depth)) in zip(panels, VIEWS.items(), strict=True):
        order = np.argsort(segments[:, 0, depth] * (-1 if depth == 1 else 1))
        flat = segments[order][:, :, [across, up]]
        panel.add_collection(LineCollection(list(flat), colors=colours[order], linewidths=0.4))
        panel.autoscale()
        panel.set(aspect=1)
        panel.set_axis_off()
        panel.set_title(title, color="white")
    figure.savefig(path, pil_kwargs={"quality": 85, "subsampling": 0})


def _draw_matrices(inputs: Paths, atlases: list[str], path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import SymLogNorm
    from matplotlib.figure import Figure

    figure = Figure((13, 5.6), 100, layout="constrained")
    colours = colormaps["magma"].with_extremes(bad="grey")
    for panel, name in zip(
        figure.subplots(1, len(atlases), squeeze=False)[0], atlases, strict=True
    ):
        matrix = read_matrix(inputs[f"{name}/matrix"], inputs[f"{name}/table"]).to_numpy()
        scale = SymLogNorm(1, vmin=0, vmax=max(np.nan_to_num(matrix).max(), 10))
        ends = (0.5, len(matrix) + 0.5)
        image = panel.imshow(
            matrix, colours, scale, interpolation="none", extent=(*ends, *ends[::-1])
        )
        panel.set(title=name, xlabel="Node")
        figure.colorbar(image, label="Streamlines", shrink=0.8)
    figure.savefig(path, pil_kwargs={"quality": 90, "subsampling": 0})

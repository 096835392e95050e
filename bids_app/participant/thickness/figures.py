"""Pictures of the cortex and the subcortical structures, in the form that `StepCache` runs."""

from pathlib import Path

import numpy as np

from bids_app.formats.images import Volume
from bids_app.formats.surface import Fsaverage4
from bids_app.formats.thickness import read_named, read_vertices, vertex_geometry
from bids_app.reports.slices import Row, draw_slices
from bids_app.runtime.cache import Paths

RANGE_MM = (1.0, 4.0)
COLOURS = ("#30e040", "#30c0ff", "#ff60c0", "#5060ff", "#ffe030", "#60ffff", "#ff9020")
CAPTIONS = {
    "surface": (
        "Thickness on the surface",
        "At each vertex where there are any, and as regional means. The central sulcus and the "
        "visual cortex should be thin, and the insula and the temporal pole thick.",
    ),
    "ribbon": (
        "Cortex and subcortical structures",
        "Above, the cortex (red) and the seven structures of each side on the image. Below, "
        "thickness from 0 (black) to 5 mm (yellow). The cortex should hold no dura or cerebellum.",
    ),
}


def draw_thickness(inputs: Paths, outputs: Paths) -> None:
    _draw_surfaces(inputs, outputs["surface"])
    if "ribbon" in outputs:
        t1w, ribbon, labels = (Volume.load(inputs[r]) for r in ("preproc", "ribbon", "subcortical"))
        kinds = np.where(labels.data > 0, (labels.data - 1) % len(COLOURS), -1)
        outlines = {"#ff5040": ribbon.like(ribbon.data > 0).trim(2)} | {
            colour: labels.like(kinds == kind).trim(2)
            for kind, colour in enumerate(COLOURS)
            if (kinds == kind).any()
        }
        rows = [Row(t1w, outlines), Row(ribbon, colour_map="inferno", top=5)]
        draw_slices(outputs["ribbon"], rows, frame=ribbon)


def _draw_surfaces(inputs: Paths, path: Path) -> None:
    # Slow to import, and a cached run draws nothing.
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure

    from bids_app.reports.surfaces import VIEWS, draw_surface

    surface = Fsaverage4.load(inputs)
    by_region = read_named(inputs["regions"]).reindex(surface.regions.ravel()).to_numpy()
    rows = {"Vertices": read_vertices(inputs)} if "lh" in inputs else {}
    rows["Regions"] = by_region.reshape(surface.regions.shape)
    figure = Figure((13, 2.1 * len(rows) + 0.3), 100, layout="constrained")
    panels = figure.subplots(len(rows), squeeze=False)[:, 0]
    geometry, scale = vertex_geometry(surface), ScalarMappable(Normalize(*RANGE_MM), "viridis")
    for panel, (label, values) in zip(panels, rows.items(), strict=True):
        draw_surface(panel, geometry, values, scale)
        panel.set_ylabel(label)
    panels[-1].set_xlabel(VIEWS)
    figure.colorbar(scale, ax=panels, label="mm", pad=0.01, aspect=10 * len(rows))
    figure.savefig(path, pil_kwargs={"quality": 88, "subsampling": 0})

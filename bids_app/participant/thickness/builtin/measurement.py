"""From a segmented, registered brain to its thickness on fsaverage and its subcortical volumes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.morphometry import SUBCORTICAL, Morphometry
from bids_app.formats.surface import Fsaverage4
from bids_app.participant.anatomy.registration import Warp
from bids_app.participant.anatomy.template import read_template_image
from bids_app.participant.thickness.builtin import atlas
from bids_app.participant.thickness.builtin.matching import fit_sheet, nearest_vertices, on_sheet
from bids_app.participant.thickness.builtin.nuclei import segment_nuclei
from bids_app.participant.thickness.builtin.profiles import find_ribbon
from bids_app.participant.thickness.builtin.sampling import SampledWarp, respaced, sample
from bids_app.participant.thickness.builtin.white import tissue_levels, white_surface, whiteness
from bids_app.participant.tissues import Tissues

MESH_MM = 1.0
WARP_MM = 2.5
PAINTED_DEPTHS = np.linspace(0.1, 0.9, 5)


@dataclass(frozen=True)
class Measured:
    morphometry: Morphometry
    ribbon: Volume
    """Thickness in millimetres in the voxels of the cortex, and 0 elsewhere."""
    subcortical: Volume
    """Labels from 1, in the order of `SUBCORTICAL`."""


def measure(
    t1w: Volume,
    tissues: Tissues,
    to_atlas: Warp,
    from_atlas: Warp,
    surface: Fsaverage4,
    files: Mapping[str, Path],
    *,
    sloppy: bool,
    seed: int,
) -> Measured:
    """`t1w` is the stripped, bias-corrected brain, on the grid of `tissues`. Nothing is random."""
    levels = tissue_levels(t1w, tissues)
    there = SampledWarp(to_atlas, t1w.grid(WARP_MM))
    template = read_template_image(files["atlas-template"])
    back = SampledWarp(from_atlas, template.trim(8).grid(2 * WARP_MM))
    nuclei = segment_nuclei(t1w, template, atlas.read_structures(files), there, sloppy=sloppy)

    field = respaced(whiteness(t1w, tissues, levels), MESH_MM)
    zones = field.like(there.carry(atlas.read_zones(files)).onto(field, order=0).data.astype("u1"))
    core = zones.like(zones.data & atlas.CORE)
    regions: dict[str, float] = {}
    on_vertices, euler_numbers, columns = [], [], []
    for side, sheet, names in zip(
        (atlas.LEFT, atlas.RIGHT), atlas.read_sheets(files), surface.regions5, strict=True
    ):
        white = white_surface(field, zones.data & side > 0, core.data > 0)
        euler_numbers.append(white.euler_number)
        outside = white.points + MESH_MM * white.normals(1)
        # Where the surface was cut or filled, it does not lie on an edge of the image.
        cortex = (abs(sample(field, white.points)) < 0.1) & (sample(nuclei, outside, 0) == 0)
        ribbon = find_ribbon(t1w, white, cortex, levels)

        sheet = fit_sheet(sheet.at(back(sheet.points)), ribbon.middle, ribbon.normals)
        vertices = nearest_vertices(sheet, ribbon.middle, ribbon.normals)
        cortex &= ribbon.has_grey & np.append(names != "", False)[vertices]
        vertices, thickness = vertices[cortex], ribbon.thickness(cortex)
        areas = np.linalg.norm(white.at(ribbon.inner).vector_areas()[cortex], axis=1)
        regions |= _regional_means(names, vertices, thickness, areas)
        on_vertices.append(on_sheet(sheet, vertices, thickness, areas))
        columns.append((ribbon.inner[cortex], ribbon.outer[cortex], thickness))

    counts = np.bincount(nuclei.data.ravel(), minlength=len(SUBCORTICAL) + 1)[1:]
    morphometry = Morphometry(
        vertices=np.where(surface.cortex, surface.coarse(np.array(on_vertices)), np.nan),
        regions=regions,
        volumes=dict(zip(SUBCORTICAL, (1000 * nuclei.voxel_ml * counts).tolist(), strict=True)),
        euler_number=float(np.mean(euler_numbers)),
    )
    painted = _paint(tissues.gm, *map(np.concatenate, zip(*columns, strict=True)))
    return Measured(morphometry, painted, nuclei)


def _regional_means(
    names: np.ndarray, vertices: np.ndarray, thickness: np.ndarray, areas: np.ndarray
) -> dict[str, float]:
    regions, numbers = np.unique(names, return_inverse=True)
    total, area = (
        np.bincount(numbers[vertices], v, len(regions)) for v in (thickness * areas, areas)
    )
    if missing := [name for name, own in zip(regions, area, strict=True) if name and not own]:
        raise DataError(
            f"No cortex was found in {', '.join(missing)}. Check that the T1w image shows the "
            "whole brain, or leave it out with --bids-filter-file."
        )
    return {str(n): float(t / a) for n, t, a in zip(regions, total, area, strict=True) if n}


def _paint(gm: Volume, inner: np.ndarray, outer: np.ndarray, thickness: np.ndarray) -> Volume:
    """Each voxel takes the thickness of the columns through it or, if grey, of those beside it."""
    total, count = np.zeros((2, gm.data.size), np.float32)
    for depth in PAINTED_DEPTHS:
        voxels = apply_affine(np.linalg.inv(gm.affine), inner + depth * (outer - inner))
        flat = np.ravel_multi_index(tuple(np.rint(voxels).astype(int).T), gm.data.shape, "clip")
        np.add.at(total, flat, thickness.astype(np.float32))
        np.add.at(count, flat, np.float32(1))
    total, count = total.reshape(gm.data.shape), count.reshape(gm.data.shape)
    beside = ndimage.uniform_filter(count)
    cortex = (count > 0) | (gm.data > 0.5) & (beside > 0.2)
    return gm.like(cortex * ndimage.uniform_filter(total) / np.maximum(beside, 0.01))

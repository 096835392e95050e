"""The connectome's steps, from files to files, in the form that `StepCache` runs."""

from typing import Any

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_app.formats.group import write_table
from bids_app.formats.images import Volume
from bids_app.formats.series import Series
from bids_app.formats.tractogram import save_index
from bids_app.inputs.atlases import DK, Atlas, read_atlas, read_deep
from bids_app.participant.anatomy.registration import Warp
from bids_app.participant.anatomy.template import Template
from bids_app.participant.connectome.tractography import (
    connect,
    place_nodes,
    tissues_from_diffusion,
)
from bids_app.participant.tissues import Tissues
from bids_app.runtime.cache import Paths

TISSUES = ("gm", "wm", "csf")
FINEST_MM = 1.0
INTO_WHITE_MM = 2.0


def segment(inputs: Paths, outputs: Paths, *, b0_threshold: float) -> None:
    """Tissues from the diffusion images, for a person without a T1w image."""
    mask, fa, md = (Volume.load(inputs[role]) for role in ("mask", "fa", "md"))
    template, warp = Template.load(inputs), Warp(inputs["inverse"], inputs["from_atlas"])
    gm, wm = (warp.pull(v.blur_to(mask.voxel_mm.min()), mask) for v in (template.gm, template.wm))
    prior = Tissues(gm, wm, mask.like(np.maximum(1 - gm.data - wm.data, 0)))
    found = tissues_from_diffusion(Series.load(inputs["dwi"], b0_threshold), mask, fa, md, prior)
    for name in TISSUES:
        getattr(found, name).save(outputs[name], np.uint8)


def parcellate(inputs: Paths, outputs: Paths, *, atlases: list[str]) -> dict[str, int]:
    """Carry each atlas to the person, through the T1w's warp if there is one and else FA's."""
    tissues = _tissues(inputs)
    route = ("t1w_inverse", "to_atlas") if "t1w_inverse" in inputs else ("inverse",)
    points = np.moveaxis(Warp(*(inputs[role] for role in route)).points(tissues.gm), 0, -1)

    def carry(labels: Volume) -> Volume:
        voxels = np.moveaxis(apply_affine(np.linalg.inv(labels.affine), points), -1, 0)
        return tissues.gm.like(ndimage.map_coordinates(labels.data, voxels, order=0))

    deep = carry(read_deep(inputs))
    deep.save(outputs["deep"], np.uint8)
    covered = Volume.load(inputs["covered"])
    coarse = Volume.load(inputs["template"]).grid(3.0, margin_mm=12)
    scanned, sizes = Warp(inputs["forward"]).pull(covered, coarse), {}
    for name in atlases:
        atlas = read_atlas(name, inputs)
        into_white_mm = max(INTO_WHITE_MM, tissues.gm.voxel_mm.min()) if name == DK else 0
        nodes = place_nodes(carry(atlas.labels), tissues, deep, into_white_mm=into_white_mm)
        nodes.like(nodes.data.astype(np.int16)).save(outputs[f"{name}/nodes"], np.int16)
        table = _describe_nodes(atlas, nodes, scanned)
        write_table(outputs[f"{name}/names"], table[["index", "name"]])
        write_table(outputs[f"{name}/table"], table)
        sizes[name] = len(table)
    return sizes


def track(
    inputs: Paths,
    outputs: Paths,
    *,
    n_nodes: dict[str, int],
    b0_threshold: float,
    programs: dict[str, str],
    **tracking: Any,
) -> dict[str, float]:
    found = connect(
        Series.load(inputs["dwi"], b0_threshold),
        Volume.load(inputs["mask"]),
        _tissues(inputs),
        Volume.load(inputs["deep"]),
        {name: Volume.load(inputs[f"{name}/nodes"]) for name in n_nodes},
        n_nodes,
        np.load(inputs["points"]),
        skeleton_voxels=np.flatnonzero(Volume.load(inputs["skeleton"]).data),
        trx=outputs.get("tractogram"),
        **tracking,
    )
    for name, matrix in found.matrices.items():
        np.savetxt(outputs[f"{name}/matrix"], matrix, "%d", delimiter="\t")
    save_index(outputs["index"], found.index)
    lengths = [len(line) for line in found.sample]
    np.savez(outputs["sample"], points=np.concatenate(found.sample), lengths=lengths)
    return found.facts


def _tissues(inputs: Paths) -> Tissues:
    tissues = Tissues.load(inputs)
    if tissues.gm.voxel_ml * 1000 > 0.8 * FINEST_MM**3:
        return tissues
    return Tissues(*(getattr(tissues, name).coarsen(FINEST_MM) for name in TISSUES))


def _describe_nodes(atlas: Atlas, nodes: Volume, scanned: Volume) -> pd.DataFrame:
    """``coverage`` is the share of the atlas's region that lies in the field of view."""
    indices, labelled = np.arange(1, len(atlas.names) + 1), np.argwhere(atlas.labels.data)
    voxels = apply_affine(np.linalg.solve(scanned.affine, atlas.labels.affine), labelled)
    labels = atlas.labels.data[tuple(labelled.T)]

    def total(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(values.ravel().astype(int), weights, len(indices) + 1)[1:]

    seen = total(labels, ndimage.map_coordinates(scanned.data, voxels.T, order=1))
    return pd.DataFrame(
        {
            "index": indices,
            "name": atlas.names,
            "volume_ml": (total(nodes.data) * nodes.voxel_ml).round(3),
            "coverage": (seen / np.maximum(total(labels), 1)).round(3),
        }
    )

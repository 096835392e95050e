"""The steps of thickness, from files to files, in the form that `StepCache` runs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.formats.group import write_table
from bids_app.formats.images import Volume
from bids_app.formats.morphometry import HEMISPHERES, SUBCORTICAL, Morphometry
from bids_app.formats.surface import Fsaverage4, save_shape
from bids_app.formats.thickness import read_vertices, write_morphometry
from bids_app.inputs.freesurfer import read_subject
from bids_app.participant.anatomy.registration import Warp
from bids_app.participant.thickness import builtin
from bids_app.participant.tissues import Tissues
from bids_app.runtime.cache import Paths


def measure(inputs: Paths, outputs: Paths, *, sloppy: bool, seed: int) -> dict[str, Any]:
    tissues, whole = Tissues.load(inputs), Volume.load(inputs["preproc"])
    found = builtin.measure(
        whole.onto(tissues.gm, order=0),
        tissues,
        Warp(inputs["inverse"], inputs["to_atlas"]),
        Warp(inputs["from_atlas"], inputs["forward"]),
        Fsaverage4.load(inputs),
        inputs,
        sloppy=sloppy,
        seed=seed,
    )
    found.ribbon.uncrop(whole).save(outputs["ribbon"], np.uint16)
    labels = found.subcortical.uncrop(whole)
    labels.like(labels.data.astype(np.uint8)).save(outputs["subcortical"], np.uint8)
    names = pd.DataFrame({"index": range(1, len(SUBCORTICAL) + 1), "name": SUBCORTICAL})
    write_table(outputs["subcortical/names"], names)
    return _write(found.morphometry, outputs)


def resample(subject: Path, inputs: Paths, outputs: Paths) -> dict[str, Any]:
    return _write(read_subject(subject, Fsaverage4.load(inputs)), outputs)


def smooth(inputs: Paths, outputs: Paths, *, fwhm_mm: float) -> None:
    smoothed = Fsaverage4.load(inputs).smooth(read_vertices(inputs), fwhm_mm)
    for side, values in zip(HEMISPHERES, smoothed, strict=True):
        save_shape(outputs[f"{side}/smoothed"], values, side)


def _write(morphometry: Morphometry, outputs: Paths) -> dict[str, Any]:
    if "lh" not in outputs:
        morphometry = replace(morphometry, vertices=None)
    write_morphometry(outputs, morphometry)
    quality = {
        "mean_thickness_mm": float(np.nanmean(list(morphometry.regions.values()))),
        "euler_number": morphometry.euler_number,
        "icv_ml": morphometry.icv_ml,
    }
    known = {name: float(value) for name, value in quality.items() if np.isfinite(value)}
    return {"quality": known, "version": morphometry.version}

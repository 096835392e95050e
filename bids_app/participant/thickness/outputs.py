"""The names and sidecars of one visit's thickness derivatives."""

from pathlib import Path
from typing import Any

from bids_app.formats.morphometry import HEMISPHERES
from bids_app.participant.derivatives import Derivative, raw_uri
from bids_app.participant.thickness.plan import BUILTIN, ThicknessPlan
from bids_app.study.scan import Scan

ON_FSAVERAGE4 = (
    "Thickness in mm at fsaverage4's vertices, in FreeSurfer's order; NaN off the cortex"
)


def name_derivatives(
    plan: ThicknessPlan, scan: Scan, t1w: list[Path], *, has_vertices: bool
) -> dict[str, Derivative]:
    def file(ending: str, text: str, metadata: dict[str, Any], **entities: str) -> Derivative:
        shared = {"Description": text, "Sources": list(map(raw_uri, t1w)), "Engine": plan.tool}
        path = plan.layout.scan_file(scan, "anat", ending, **entities)
        return Derivative(path, shared | metadata)

    files = {
        "regions": file("morph.tsv", "Mean thickness", {"thickness": {"Units": "mm"}}, atlas="DK"),
        "volumes": file("morph.tsv", "Volumes", {"volume": {"Units": "mm^3"}}, desc="subcortical"),
    }
    shape, fwhm_mm = "thickness.shape.gii", plan.smoothing_fwhm_mm
    for side in HEMISPHERES if has_vertices else ():
        entities = {"hemi": side[0].upper(), "space": "fsaverage", "den": "3k"}
        files[side] = file(shape, ON_FSAVERAGE4, {}, **entities)
        if fwhm_mm:
            files[f"{side}/smoothed"] = file(
                shape, ON_FSAVERAGE4, {"SmoothingFWHM": fwhm_mm}, desc="smoothed", **entities
            )
    if plan.tool == BUILTIN:
        files["ribbon"] = file("thickness.nii.gz", "Thickness in mm in the cortex", {})
        files["subcortical"] = file("dseg.nii.gz", "Subcortical structures", {}, desc="subcortical")
    return files

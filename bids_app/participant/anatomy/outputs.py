"""The names and sidecars of one visit's anatomical derivatives."""

from pathlib import Path
from typing import Any

from bids_app.participant.anatomy.plan import AnatomyPlan
from bids_app.participant.anatomy.steps import TISSUES
from bids_app.participant.derivatives import Derivative
from bids_app.study.scan import Scan


def name_images(plan: AnatomyPlan, scan: Scan, sources: list[str]) -> dict[str, Derivative]:
    """By role: ``gm`` is native, ``<space>/gm`` modulated and ``<space>/gm/smoothed`` final."""
    given = plan.given(scan) if sources else None
    origin = {"Sources": sources} | ({"PreprocessedWith": given.release} if given else {})

    def image(suffix: str, text: str, metadata: dict[str, Any], **entities: str) -> Derivative:
        path = plan.layout.scan_file(scan, "anat", f"{suffix}.nii.gz", **entities)
        return Derivative(path, {"Description": text} | origin | metadata)

    stripped, corrected = {"SkullStripped": True}, "The bias-corrected brain"
    images = {
        "mask": image(
            "mask", "The brain and the fluid in its folds", {"Type": "Brain"}, desc="brain"
        ),
        "preproc": image("T1w", corrected, stripped, desc="preproc"),
    }
    for tissue in TISSUES:
        images[tissue] = image(
            "probseg", "The tissue's fraction of each voxel", {}, label=tissue.upper()
        )
    modulated = "Tissue fraction times the Jacobian determinant of the whole warp, affine included"
    for target in plan.targets:
        images[f"{target.name}/preproc"] = image(
            "T1w", corrected, target.metadata | stripped, desc="preproc", **target.entities
        )
        smoothed = target.metadata | {"SmoothingFWHM": plan.smoothing_fwhm_mm}
        for tissue in plan.measures:
            entities = target.entities | {"label": tissue.upper()}
            images[f"{target.name}/{tissue}"] = image(
                "probseg", modulated, target.metadata, desc="modulated", **entities
            )
            images[f"{target.name}/{tissue}/smoothed"] = image(
                "probseg", f"{modulated}, smoothed", smoothed, desc="smoothed", **entities
            )
    return images


def name_warps(plan: AnatomyPlan, scan: Scan) -> dict[str, Path]:
    ends = {"forward": ("T1w", plan.space), "inverse": (plan.space, "T1w")}
    return {
        role: plan.layout.scan_file(scan, "anat", "xfm.h5", from_=start, to=end, mode="image")
        for role, (start, end) in ends.items()
    }

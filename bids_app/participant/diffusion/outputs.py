"""The names and sidecars of one visit's diffusion derivatives."""

from pathlib import Path
from typing import Any

from bids_app.formats.layout import OutputLayout
from bids_app.formats.series import gradient_files
from bids_app.participant.derivatives import Derivative
from bids_app.participant.diffusion.plan import DiffusionPlan
from bids_app.study.scan import Scan

MEANINGS = {
    "fa": "Fractional anisotropy",
    "md": "Mean diffusivity in mm²/s",
    "ad": "Axial diffusivity in mm²/s",
    "rd": "Radial diffusivity in mm²/s",
}
CONFOUNDS = {
    **{f"trans_{axis}": {"Units": "mm"} for axis in "xyz"},
    **{f"rot_{axis}": {"Units": "rad"} for axis in "xyz"},
    "framewise_displacement": {"Description": "On a sphere of 50 mm", "Units": "mm"},
    "outlier_slices": {"Description": "Slices that had lost signal and were replaced"},
    "eddy_shift": {"Description": "Along phase encoding; not head movement", "Units": "mm"},
    "bval": {"Units": "s/mm^2"},
    "run": {"Description": "The image that the volume came from"},
}


def own_space(layout: OutputLayout, t1w: Path | None) -> tuple[dict[str, str], dict[str, str]]:
    """The entity and the metadata of images in the person's own space."""
    if not t1w:
        return {}, {}
    return {"space": "T1w"}, {"SpatialReference": f"bids::{layout.relative(t1w)}"}


def name_derivatives(
    plan: DiffusionPlan, scan: Scan, t1w: Path | None, shared: dict[str, Any]
) -> dict[str, Derivative]:
    """By role: ``fa`` is in the person's space; ``fa/warped`` and ``fa/skeleton`` are not.

    Every sidecar gets the `shared` fields.
    """

    def file(ending: str, text: str, metadata: dict[str, Any], **entities: str) -> Derivative:
        path = plan.layout.scan_file(scan, "dwi", ending, **entities)
        return Derivative(path, {"Description": text} | shared | metadata)

    space, own = own_space(plan.layout, t1w)
    head, brain = own | {"SkullStripped": False}, own | {"SkullStripped": True}
    dwimap, mask, tensor = "dwimap.nii.gz", "mask.nii.gz", space | {"model": "tensor"}
    files = {
        "dwi": file("dwi.nii.gz", "The corrected series", head, desc="preproc", **space),
        "mask": file(mask, "The brain", own | {"Type": "Brain"}, desc="brain", **space),
        "covered": file(
            mask, "Where enough volumes had data", own | {"Type": "ROI"}, desc="covered", **space
        ),
        "displacement": file(
            dwimap, "The first run's susceptibility shift in mm", head, param="shift", **space
        ),
        "direction": file(dwimap, "The main eigenvector in RAS", brain, param="v1", **tensor),
        "confounds": file("timeseries.tsv", "A row a volume", CONFOUNDS, desc="confounds"),
    }
    if plan.prepared:
        del files["displacement"]
    standard = plan.template.metadata | {"SkullStripped": True}
    for name, meaning in MEANINGS.items():
        files[name] = file(dwimap, meaning, brain, param=name, **tensor)
        entities = {"space": plan.template.space, "model": "tensor", "param": name}
        text = f"{meaning}; zero where the scan has no data"
        files[f"{name}/warped"] = file(dwimap, text, standard, **entities)
        files[f"{name}/skeleton"] = file(dwimap, text, standard, desc="skeleton", **entities)
    return files


def name_files(plan: DiffusionPlan, scan: Scan, t1w: Path | None) -> dict[str, Path]:
    """Those of `name_derivatives`, and the files that have no sidecar."""
    files = {role: file.path for role, file in name_derivatives(plan, scan, t1w, {}).items()}
    files["bval"], files["bvec"] = gradient_files(files["dwi"])
    own, standard = "T1w" if t1w else "dwi", plan.template.space
    transforms = {"forward": (own, standard, "h5"), "inverse": (standard, own, "h5")}
    transforms |= {"to_t1w": ("dwi", "T1w", "txt")} if t1w else {}
    for role, (start, end, kind) in transforms.items():
        mode = "points" if role == "to_t1w" else "image"
        files[role] = plan.layout.scan_file(
            scan, "dwi", f"xfm.{kind}", from_=start, to=end, mode=mode
        )
    private = plan.layout.private / scan.name
    return files | {"previews": private / "previews.npz", "points": private / "points.npy"}

"""The names and sidecars of one visit's nodes, matrices and tractogram."""

from pathlib import Path
from typing import Any

from bids_app.participant.connectome.plan import ConnectomePlan
from bids_app.participant.connectome.steps import TISSUES
from bids_app.participant.derivatives import Derivative
from bids_app.participant.diffusion.outputs import own_space
from bids_app.runtime.cache import Paths
from bids_app.study.scan import Scan

NODE_COLUMNS = {
    "volume_ml": {"Description": "The node's volume in this person", "Units": "mL"},
    "coverage": {"Description": "The share of the atlas's region that was scanned"},
}


def name_derivatives(
    plan: ConnectomePlan, scan: Scan, t1w: Path | None, dwi: Path
) -> dict[str, Derivative]:
    layout = plan.diffusion.layout
    space, own = own_space(layout, t1w)
    tracked = {"Engine": plan.engine, "Seeds": plan.n_seeds, "Streamlines": plan.n_streamlines}

    def file(ending: str, text: str, metadata: dict[str, Any], **entities: str) -> Derivative:
        fields = {"Description": text, "Sources": [f"bids::{layout.relative(dwi)}"]}
        return Derivative(layout.scan_file(scan, "dwi", ending, **entities), fields | metadata)

    template = plan.diffusion.template
    files = {
        "index": file(
            "index.npz",
            "The streamlines through each skeleton voxel, and their end nodes",
            tracked | template.metadata,
            space=template.space,
            desc="skeleton",
        )
    }
    tractogram = file("tractogram.trx", "After filtering", own | tracked, **space)
    # One that was kept before stays, and stays current.
    if plan.keep_tractogram or any(dwi.parent.glob("*_tractogram.trx")):
        files["tractogram"] = tractogram
    for tissue in () if t1w else TISSUES:
        files[tissue] = file("probseg.nii.gz", "From diffusion alone", {}, label=tissue.upper())
    for name in plan.atlases:
        files[f"{name}/nodes"] = file("dseg.nii.gz", "The nodes", own, atlas=name, **space)
        files[f"{name}/table"] = file("nodeindices.tsv", "A row a node", NODE_COLUMNS, atlas=name)
        files[f"{name}/matrix"] = file(
            "relmat.dense.tsv", "Streamlines between nodes", tracked, atlas=name, meas="count"
        )
    return files


def name_files(plan: ConnectomePlan, scan: Scan, derivatives: dict[str, Derivative]) -> Paths:
    files = {role: file.path for role, file in derivatives.items()}
    for name in plan.atlases:
        files[f"{name}/names"] = files[f"{name}/nodes"].with_suffix("").with_suffix(".tsv")
    private = plan.diffusion.layout.private / scan.name
    return files | {"deep": private / "deep.nii.gz", "sample": private / "streamlines.npz"}

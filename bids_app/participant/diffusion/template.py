"""The FA template with its skeleton, as all participants and the group level share them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bids_app.errors import DataError
from bids_app.formats.images import Volume, sidecar
from bids_app.formats.layout import OutputLayout
from bids_app.methods.skeleton import skeletonise
from bids_app.participant.anatomy.template import read_template_image
from bids_app.runtime.cache import Paths, StepCache
from bids_app.runtime.files import file_hash, write_json
from bids_app.runtime.resources import DOWNLOADS, locate

SPACE = "FMRIB58"
FSL_SCALE = 10_000
SKELETON_FA = 0.2
FELLOWS = ("fa-skeleton", "fa-tubular")


@dataclass(frozen=True)
class FaTemplate:
    layout: OutputLayout
    space: str
    sources: dict[str, Path]

    @classmethod
    def choose(cls, layout: OutputLayout, resources: dict[str, Path]) -> "FaTemplate":
        """Another template than FMRIB58 gets a skeleton of its own, unless one is given."""
        sources = locate(resources, ["fa-template"])
        usual = file_hash(sources["fa-template"]) == DOWNLOADS["fa-template"].sha256
        sources |= locate(resources, [name for name in FELLOWS if usual or name in resources])
        hashes = {name: file_hash(path) for name, path in sources.items()}
        if all(digest == DOWNLOADS[name].sha256 for name, digest in hashes.items()):
            return cls(layout, SPACE, sources)
        digest = hashlib.sha256("".join(hashes.values()).encode()).hexdigest()
        return cls(layout, f"CustomFA{digest[:8]}", sources)

    @property
    def files(self) -> dict[str, Path]:
        folder, name = self.layout.root / f"tpl-{self.space}" / "anat", f"tpl-{self.space}"
        return {
            "template": folder / f"{name}_model-tensor_param-fa_dwimap.nii.gz",
            "skeleton": folder / f"{name}_desc-skeleton_mask.nii.gz",
            "tubular": folder / f"{name}_desc-tubular_mask.nii.gz",
        }

    @property
    def metadata(self) -> dict[str, str]:
        return {"SpatialReference": f"bids::{self.layout.relative(self.files['template'])}"}

    def write(self, cache: StepCache) -> None:
        sidecars = {f"{role}.json": sidecar(path) for role, path in self.files.items()}
        cache.run(
            self.space,
            _write,
            inputs=self.sources,
            outputs=self.files | sidecars,
            settings={"metadata": self.metadata},
        )


def read_fa_template(sources: Paths) -> tuple[Volume, Volume, Volume]:
    """FA from 0 to 1, the skeleton, and where it is tubular."""
    path = sources["fa-template"]
    fa = read_template_image(path)
    fa = fa.like(fa.data / FSL_SCALE) if fa.data.max() > 2 else fa
    if not SKELETON_FA < fa.data.max() < 1.3 or np.ptp(fa.voxel_mm) > 1e-3:
        raise DataError(f"{path} must hold FA, or FA × {FSL_SCALE}, in cubic voxels.")

    def on_its_grid(name: str) -> np.ndarray:
        # By voxel, as in FSL: the header of its LowerCingulum mask has another origin.
        template: Any = nib.load(path)
        read_template_image(sources[name])
        values = np.asanyarray(nib.squeeze_image(nib.load(sources[name])).dataobj)
        if values.shape != template.shape[:3]:
            raise DataError(f"{sources[name]} is not on the grid of {path}. Resample it.")
        return Volume.from_nifti(nib.Nifti1Image(values.astype("f4"), template.affine)).data > 0

    if "fa-skeleton" in sources:
        skeleton = on_its_grid("fa-skeleton") & (fa.data > 0)
    else:
        skeleton = skeletonise(fa.data, SKELETON_FA, voxel_mm=float(fa.voxel_mm[0]))
    tubular = on_its_grid("fa-tubular") if "fa-tubular" in sources else np.zeros_like(skeleton)
    return fa, fa.like(skeleton), fa.like(tubular)


def _write(inputs: Paths, outputs: Paths, *, metadata: dict[str, str]) -> None:
    fa, skeleton, tubular = read_fa_template(inputs)
    fa.save(outputs["template"])
    write_json(outputs["template.json"], {"Description": "The FA template", "SkullStripped": True})
    for role, mask, description in (
        ("skeleton", skeleton, "The white-matter skeleton"),
        ("tubular", tubular, "Where projection searches the whole axial plane"),
    ):
        mask.save(outputs[role], np.uint8)
        write_json(outputs[f"{role}.json"], metadata | {"Type": "ROI", "Description": description})

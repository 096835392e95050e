"""What is settled once for a run, before anyone's image is read."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import Any

import nibabel as nib

from bids_app.errors import DataError, UsageError, UserError
from bids_app.formats.layout import OutputLayout
from bids_app.inputs.derivatives.preps import Preparations, Prepared, files_of
from bids_app.inputs.images import UNREADABLE
from bids_app.participant.anatomy.targets import Target, choose_targets, write_shared_files
from bids_app.participant.anatomy.template import Template
from bids_app.runtime.cache import StepCache
from bids_app.runtime.files import file_hash
from bids_app.runtime.resources import TEMPLATE, TEMPLATE_SPACE, locate
from bids_app.settings import TISSUE_MEASURES
from bids_app.study.scan import Scan


@dataclass(frozen=True)
class AnatomyPlan:
    layout: OutputLayout
    measures: list[str]
    template: dict[str, Path]
    targets: list[Target]
    """The first is the space of the measures."""
    smoothing_fwhm_mm: float
    sloppy: bool
    seed: int
    prepared: Preparations = field(default_factory=dict)
    """What fMRIPrep or sMRIPrep made of each visit. Empty if neither is given."""

    def given(self, scan: Scan) -> Prepared | None:
        """Raises the error of a visit that they lack, which is never made from raw instead."""
        return files_of(self.prepared, scan)

    @property
    def borrowed(self) -> dict[str, str]:
        """For the `processing` of whatever else builds on the segmentation."""
        return {"segmentation": "sMRIPrep"} if self.prepared else {}

    @property
    def space(self) -> str:
        return self.targets[0].space

    @property
    def processing(self) -> dict[str, Any]:
        return {
            "engine": "sMRIPrep" if self.prepared else "builtin",
            "space": self.space,
            "resolution_mm": self.targets[0].voxel_mm[0],
            "smoothing_fwhm_mm": self.smoothing_fwhm_mm,
            "sloppy": self.sloppy,
        }

    def memory_gb(self, t1w_paths: Sequence[Path]) -> float:
        """The peak for one visit with these runs, from their headers."""
        image_voxels = brain_voxels = 0.0
        for path in t1w_paths:
            with suppress(*UNREADABLE):  # `process` reports it, for this person alone
                img: Any = nib.load(path)
                voxels, voxel_mm3 = prod(img.shape[:3]), float(prod(img.header.get_zooms()[:3]))
                image_voxels = max(image_voxels, voxels)
                brain_voxels = max(brain_voxels, min(voxels, 1.8e6 / voxel_mm3))
        per_voxel = 20 if len(t1w_paths) == 1 else 50
        largest_step = max(
            per_voxel * image_voxels,
            8 * image_voxels + 180 * brain_voxels,
            70 * max(target.n_voxels for target in self.targets),
        )
        return 0.6 + largest_step / 1e9

    def cache(self, name: str, *more_code: str) -> StepCache:
        return StepCache(
            self.layout.root,
            self.layout.private / name,
            packages=["bids_app.participant.anatomy", "bids_app.formats.images", *more_code],
            libraries=["antspyx", "scipy"],
        )


def prepare(
    layout: OutputLayout,
    *,
    measures: list[str],
    resources: dict[str, Path],
    output_spaces: list[str],
    resolution_mm: float,
    smoothing_fwhm_mm: float,
    sloppy: bool,
    seed: int,
    dry_run: bool = False,
    prepared: Preparations | None = None,
) -> AnatomyPlan:
    """Check all that the run needs and, unless `dry_run`, write the template files it shares."""
    if not find_spec("ants"):
        raise UserError(
            "Image processing needs ANTsPy, which is not installed. Run `pip install antspyx` "
            "on a Python and a platform that it supports. The group level works without it."
        )
    if not measures or set(measures) - set(TISSUE_MEASURES):
        raise UsageError(f"A T1w image gives the measures {TISSUE_MEASURES}, not {measures}.")
    if not smoothing_fwhm_mm >= 0:
        raise UsageError(f"Smoothing cannot be {smoothing_fwhm_mm:g} mm. Use 0 for none.")
    files = locate(resources)
    template = Template.load(files)
    if template.has_skull:
        raise DataError(
            f"{files['t1w-template']} holds much more than its grey and white matter. "
            "Give a skull-stripped template, with zeros around the brain."
        )
    space = _space_label(files)
    targets = choose_targets(layout, template, space, resolution_mm, output_spaces)
    tissues = [name for name in TISSUE_MEASURES if name in measures]
    plan = AnatomyPlan(
        layout, tissues, files, targets, smoothing_fwhm_mm, sloppy, seed, prepared or {}
    )
    if not dry_run:
        for target in targets:
            write_shared_files(target, plan.cache("templates"), files, space, sloppy=sloppy)
    return plan


def _space_label(files: dict[str, Path]) -> str:
    """Name a replaced template by its content, so that two different ones never share a label."""
    own, default = ("".join(file_hash(paths[n]) for n in TEMPLATE) for paths in (files, locate({})))
    return (
        TEMPLATE_SPACE
        if own == default
        else f"Custom{hashlib.sha256(own.encode()).hexdigest()[:8]}"
    )

"""What is settled once for a run, before anyone's cortex is measured."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids_app.formats.layout import OutputLayout
from bids_app.participant.anatomy.plan import AnatomyPlan
from bids_app.runtime.cache import StepCache

BUILTIN = "builtin"


@dataclass(frozen=True)
class ThicknessPlan:
    anatomy: AnatomyPlan
    tool: str
    resources: dict[str, Path]
    """With the built-in tool, also the bridge to the atlases."""
    smoothing_fwhm_mm: float
    mriqc: list[Path]

    @property
    def layout(self) -> OutputLayout:
        return self.anatomy.layout

    @property
    def processing(self) -> dict[str, Any]:
        own = {"space": self.anatomy.space, "sloppy": self.anatomy.sloppy} | self.anatomy.borrowed
        return {"tool": self.tool} | (own if self.tool == BUILTIN else {})

    @property
    def geometry(self) -> Path:
        """The vertices' names and mesh, for the group level."""
        return self.layout.root / "tpl-fsaverage" / "anat" / "tpl-fsaverage_den-3k_geometry.json"

    def cache(self, name: str, *code: str) -> StepCache:
        shared = ("bids_app.formats.surface", "bids_app.formats.thickness")
        return self.anatomy.cache(name, *shared, *code)

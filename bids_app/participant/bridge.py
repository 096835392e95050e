"""The one warp between the T1w template and the space of the atlases, which is another brain."""

from pathlib import Path

from bids_app.participant.anatomy.normalisation import normalise
from bids_app.participant.anatomy.plan import AnatomyPlan
from bids_app.participant.anatomy.pose import find_pose
from bids_app.participant.anatomy.template import read_template_image
from bids_app.runtime.cache import Paths
from bids_app.runtime.files import file_hash


def make_bridge(plan: AnatomyPlan, atlas_template: Path, *, dry_run: bool) -> dict[str, Path]:
    """``to_atlas`` takes points of the T1w template to the atlases, and ``from_atlas`` back."""
    name = f"{plan.space}-{file_hash(atlas_template)[:8]}" + "-sloppy" * plan.sloppy
    folder = plan.layout.private / "templates"
    warps = {role: folder / f"{name}_{role}.h5" for role in ("to_atlas", "from_atlas")}
    if not dry_run:
        plan.cache("templates", __name__).run(
            name,
            _register,
            inputs={"own": plan.template["t1w-template"], "other": atlas_template},
            outputs=warps,
            settings={"sloppy": plan.sloppy},
        )
    return warps


def _register(inputs: Paths, outputs: Paths, *, sloppy: bool) -> None:
    own, other = read_template_image(inputs["own"]), read_template_image(inputs["other"])
    warps = outputs["to_atlas"], outputs["from_atlas"]
    # One fixed seed, since jobs with different seeds share these files.
    normalise(own, other, find_pose(other, own), *warps, sloppy=sloppy, seed=0)

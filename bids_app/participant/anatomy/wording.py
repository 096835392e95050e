"""What the report says of a visit's anatomical processing."""

from collections.abc import Mapping

from bids_app.inputs.derivatives.preps import Prepared
from bids_app.participant.anatomy.plan import AnatomyPlan
from bids_app.runtime.resources import TEMPLATE_SPACE


def summary(
    plan: AnatomyPlan,
    quality: Mapping[str, float],
    n_runs: int,
    stripped: bool,
    given: Prepared | None,
) -> dict[str, str]:
    runs = "1 run" if n_runs == 1 else f"{n_runs} runs averaged"
    runs = f"corrected, masked and segmented by {given.release}" if given else runs
    return {
        "T1w image": f"{runs}, {'already skull-stripped' if stripped else 'whole head'}",
        "Grey matter": f"{quality['gm_ml']:.0f} mL",
        "White matter": f"{quality['wm_ml']:.0f} mL",
        "Estimated intracranial volume": f"{quality['icv_ml']:.0f} mL",
        "Output spaces": ", ".join(target.name.replace("_", ":") for target in plan.targets),
    }


def adopted(given: Prepared) -> str:
    return (
        "Bias-corrected T1-weighted images, brain masks and tissue probabilities were taken from "
        f"{given.release} [@fmriprep]."
    )


def segmentation_methods(
    plan: AnatomyPlan, n_runs: int, stripped: bool, given: Prepared | None
) -> list[str]:
    """Sentences that stay true when those of people who were processed differently are joined."""
    template = (
        "the symmetric ICBM 152 2009a template [@mni2009] as shipped with nilearn [@nilearn]"
        if plan.space == TEMPLATE_SPACE
        else f"a user-supplied template (space {plan.space})"
    )
    registered = (
        f"registered to {template} by an affine transform and symmetric diffeomorphic "
        "normalisation [@syn] in ANTsPy [@ants]."
    )
    own = [
        n_runs > 1
        and "Where a visit had several T1-weighted runs, they were rigidly aligned and averaged.",
        "T1-weighted images that were already skull-stripped kept their brain outline."
        if stripped
        else "In whole-head T1-weighted images the brain was extracted by template registration "
        "and morphological refinement.",
        f"Each brain was corrected for intensity non-uniformity with N4 [@n4] and {registered}",
        "Fractions of grey matter, white matter and cerebrospinal fluid were estimated with a "
        "Gaussian mixture model with partial-volume classes, the template's tissue priors and a "
        "residual bias field.",
    ]
    sentences = [adopted(given), f"Each brain was {registered}"] if given else own
    return [sentence for sentence in sentences if isinstance(sentence, str)]


def methods(plan: AnatomyPlan, n_runs: int, stripped: bool, given: Prepared | None) -> list[str]:
    others = dict.fromkeys(target.space for target in plan.targets if target.standard)
    smoothing = (
        f"smoothed with a Gaussian kernel of {plan.smoothing_fwhm_mm:g} mm FWHM"
        if plan.smoothing_fwhm_mm
        else "left unsmoothed"
    )
    sentences = [
        *segmentation_methods(plan, n_runs, stripped, given),
        "For voxel-based morphometry [@vbm; @liu], tissue maps were warped to the template at "
        f"{plan.targets[0].voxel_mm[0]:g} mm, multiplied by the Jacobian determinant of the whole "
        f"transform, and {smoothing}.",
        "Intracranial volume was estimated by scaling the template's with the affine determinant.",
        others
        and f"Maps were also carried to {', '.join(others)} from TemplateFlow "
        "[@templateflow] through a warp between the templates.",
        plan.sloppy
        and "Registration was coarse (--sloppy): these results are not for publication.",
    ]
    return [sentence for sentence in sentences if isinstance(sentence, str)]

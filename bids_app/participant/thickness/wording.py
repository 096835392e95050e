"""What the report says of a visit's thickness."""

from collections.abc import Mapping

from bids_app.participant.thickness.plan import BUILTIN, ThicknessPlan


def summary(plan: ThicknessPlan, quality: Mapping[str, float]) -> dict[str, str]:
    smoothing = f"{plan.smoothing_fwhm_mm:g} mm FWHM" if plan.smoothing_fwhm_mm else "none"
    return {
        "Engine": plan.tool,
        "Mean thickness of the regions": f"{quality['mean_thickness_mm']:.2f} mm",
        "Smoothing": smoothing,
    }


def methods(plan: ThicknessPlan, version: str, has_vertices: bool) -> list[str]:
    """Sentences that stay true when those of people who were processed differently are joined."""
    is_builtin = plan.tool == BUILTIN
    sentences = [
        "Cortical thickness was measured in the volume of each segmented T1-weighted image and "
        "carried to the fsaverage surface through its registration to a template [@syn; "
        "@regfusion]. Fourteen subcortical structures were segmented from a registered atlas."
        if is_builtin
        else f"Cortical thickness and subcortical volumes were measured with FreeSurfer {version} "
        "[@freesurfer].",
        has_vertices and "Thickness was resampled to the cortical vertices of fsaverage4 [@li].",
        has_vertices
        and plan.smoothing_fwhm_mm
        and f"It was smoothed along the surface by {plan.smoothing_fwhm_mm:g} mm FWHM.",
        "Regional means were taken in the Desikan-Killiany atlas [@dk].",
        is_builtin
        and plan.anatomy.sloppy
        and "Registration was coarse (--sloppy): these results are not for publication.",
    ]
    return [sentence for sentence in sentences if isinstance(sentence, str)]

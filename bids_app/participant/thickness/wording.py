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
        "Both edges of the cortex were found in intensity profiles across the white-matter "
        "surface, and thickness was the mean of the shortest distances between them. The fsaverage "
        "surface was placed by registration fusion [@regfusion] and refined by closest points. "
        "Fourteen subcortical structures were segmented by a mixture model with the registered "
        "Harvard-Oxford atlas as its prior."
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

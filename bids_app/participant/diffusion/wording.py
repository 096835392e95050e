"""What the report says of a visit's diffusion processing."""

from collections.abc import Mapping
from typing import Any

from bids_app.inputs.acquisition import Acquisition
from bids_app.inputs.derivatives.preps import Prepared
from bids_app.participant.anatomy.wording import adopted
from bids_app.participant.diffusion.plan import DiffusionPlan
from bids_app.participant.diffusion.template import SPACE
from bids_app.study.scan import Scan

SHELL_STEP = 250
DISTORTION_LABELS = {
    "reverse": "reversed phase encoding",
    "fieldmap": "field map",
    "t1w": "registration to the T1w image",
    "none": "no susceptibility correction",
}
DISTORTION_SENTENCES = {
    "reverse": "Where images with opposite phase encoding had been acquired, the susceptibility "
    "field was estimated from them [@topup]",
    "fieldmap": "Where a gradient-echo field map had been acquired, it gave the susceptibility "
    "field [@fieldmap]",
    "t1w": "Without a measured field, susceptibility distortion was estimated by "
    "registration to the T1-weighted image along the phase-encoding axis",
    "none": "Without a measured field or a registration to a T1-weighted image, susceptibility "
    "distortion was not corrected",
}


def variant(acquisition: Acquisition, facts: Mapping[str, Any], given: Prepared | None) -> str:
    """FA and diffusivity depend on the b-value too. It is rounded, as scanners' own varies."""
    shells = sorted({round(shell / SHELL_STEP) * SHELL_STEP for shell, _ in facts["shells"]} - {0})
    label = acquisition.distortion
    way = f"{given.release}, susceptibility: {label}" if given else DISTORTION_LABELS[label]
    return f"{way}, b ≈ {'/'.join(map(str, shells))}"


def summary(
    plan: DiffusionPlan, acquisition: Acquisition, facts: Mapping[str, Any], has_t1w: bool
) -> dict[str, str]:
    return {
        "Runs": ", ".join(run.path.name for run in acquisition.runs),
        "Volumes": ", ".join(
            f"{count} at b = {shell}" if shell else f"{count} unweighted"
            for shell, count in facts["shells"]
        ),
        "Voxels": " × ".join(f"{size:g}" for size in facts["voxel_mm"]) + " mm",
        "Susceptibility": DISTORTION_LABELS.get(acquisition.distortion, acquisition.distortion),
        "T1w image": "used for alignment" if has_t1w else "none used",
        "Tensor fitted to": "b = " + ", ".join(map(str, facts["tensor_shells"])),
        "Engines": ", ".join(f"{stage}: {tool}" for stage, tool in plan.engines.items()),
    }


def methods(
    plan: DiffusionPlan,
    scan: Scan,
    acquisition: Acquisition,
    facts: Mapping[str, Any],
    has_t1w: bool,
) -> list[str]:
    """Sentences that stay true when those of people who were processed differently are joined."""
    given, anatomy = plan.given(scan), has_t1w and plan.anatomy.given(scan)
    template = (
        "the FMRIB58 FA template"
        if plan.template.space == SPACE
        else f"a user-supplied FA template (space {plan.template.space})"
    )
    sentences = [
        given
        and "Preprocessed diffusion series, with their gradients, brain masks and estimates of "
        f"motion, were taken from {given.release} [@qsiprep], whose report says what it corrected.",
        "Each diffusion run's gradient table was checked against the coherence of its fibres "
        "[@gradcheck].",
        "mended" in facts["events"] and "Tables with flipped or swapped axes were mended.",
        "unchecked" in facts["events"] and "For some runs that check could not tell.",
        *([] if given else _corrections(plan, acquisition, facts)),
        anatomy and adopted(anatomy),
        has_t1w
        and "Where the visit had a usable T1-weighted image, the series was rigidly aligned to it.",
        "Tensors were fitted by weighted least squares.",
        len(facts["tensor_shells"]) < len(facts["shells"])
        and f"That fit left out shells above b = {round(max(facts['tensor_shells']), -2)} s/mm².",
        f"Following tract-based spatial statistics [@tbss; @qin], FA was registered to {template} "
        "by an affine transform and symmetric diffeomorphic normalisation [@syn] in ANTsPy [@ants] "
        "and projected onto a skeleton; MD, AD and RD were read at the same voxels.",
        plan.anatomy.sloppy
        and "Registration was coarse (--sloppy): these results are not for publication.",
    ]
    return [sentence for sentence in sentences if isinstance(sentence, str)]


def _corrections(
    plan: DiffusionPlan, acquisition: Acquisition, facts: Mapping[str, Any]
) -> list[str | bool]:
    fsl, by_mrtrix = plan.engines["eddy"] == "fsl", plan.engines["denoise"] == "mrtrix"
    return [
        "dropped" in facts["events"] and "Volumes that had lost most signal were left out.",
        "bridged" in facts["events"]
        and "Lost slices of unweighted volumes were interpolated from their neighbours.",
        "drift" in facts["events"]
        and "Where unweighted volumes spanned a run, linear signal drift was removed [@drift].",
        "Runs were denoised by Marchenko-Pastur PCA [@mppca] and Gibbs ringing was removed by "
        f"local sub-voxel shifts [@degibbs]{', both in MRtrix3 [@mrtrix]' * by_mrtrix}.",
        not facts["denoised"] and "Runs with too few volumes were not denoised.",
        DISTORTION_SENTENCES[acquisition.distortion]
        + (" with FSL's topup." if fsl and acquisition.distortion == "reverse" else "."),
        "Head motion and eddy currents were corrected and slices that had lost signal were "
        "replaced with FSL's eddy [@eddy; @repol]."
        if fsl
        else "Head motion and eddy currents were estimated by registering each volume to its "
        "prediction from the others, and slices that had lost signal were replaced by that "
        "prediction [@eddy; @repol].",
        "All corrections were applied in one interpolation, gradients were rotated with the head "
        "[@rotation], and intensity non-uniformity was removed with N4 [@n4].",
    ]

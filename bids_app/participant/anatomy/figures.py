"""A picture of each step that can go wrong, in the form that `StepCache` runs."""

from bids_app.formats.images import Volume
from bids_app.participant.anatomy.reading import read_t1w
from bids_app.participant.anatomy.template import Template
from bids_app.reports.slices import Row, draw_slices
from bids_app.runtime.cache import Paths

RED, BLUE = "#ff5040", "#30c0ff"
TISSUE_NAMES = {"gm": "Grey matter", "wm": "White matter"}
CAPTIONS = {
    "mask": (
        "Brain mask",
        "The mask (red) on the whole image. It should hold all of the cortex and cerebellum, and "
        "no scalp, eye or marrow.",
    ),
    "tissue": (
        "Tissue segmentation",
        "Above, the outlines of grey matter (red) and white matter (blue) on the bias-corrected "
        "image. Below, the fraction of grey matter in each voxel.",
    ),
    "registration": (
        "Registration to the template",
        "The template's outline (red) and white matter (blue) on the warped image and on the "
        "template. Ventricles, corpus callosum and cerebellum should match; small folds will not.",
    ),
    "maps": (
        "Final maps",
        "The modulated, smoothed maps that the group level reads, from 0 (black) to 1 (yellow) mL "
        "of tissue per mL of template.",
    ),
}


def draw_anatomy(inputs: Paths, outputs: Paths) -> None:
    mask, brain, gm, wm = (
        Volume.load(inputs[role]).trim(4) for role in ("mask", "preproc", "gm", "wm")
    )
    draw_slices(
        outputs["mask"], [Row(read_t1w(inputs["raw"]), {RED: mask})], frame=mask, margin_mm=12
    )
    rows = [Row(brain, {RED: gm, BLUE: wm}), Row(gm, top=1)]
    draw_slices(outputs["tissue"], rows, frame=brain)
    template = Template.load(inputs)
    outlines = {RED: template.mask, BLUE: template.wm}
    rows = [
        Row(Volume.load(inputs["warped"]), outlines, "Participant"),
        Row(template.t1w, outlines, "Template"),
    ]
    draw_slices(outputs["registration"], rows, frame=template.mask)


def draw_maps(inputs: Paths, outputs: Paths) -> None:
    rows = [
        Row(Volume.load(inputs[tissue]), label=name, colour_map="inferno", top=1)
        for tissue, name in TISSUE_NAMES.items()
        if tissue in inputs
    ]
    draw_slices(outputs["maps"], rows, frame=Volume.load(inputs["grid"]))

"""A picture of each step that can go wrong, in the form that `StepCache` runs."""

from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.formats.images import Volume, load_volumes
from bids_app.participant.anatomy.figures import BLUE, RED
from bids_app.reports.slices import Row, draw_slices
from bids_app.runtime.cache import Paths

GREEN = "#30e040"
MOST_ENCODINGS = 2
OF_CORRECTIONS = ("denoising", "distortion")
CAPTIONS = {
    "dwimask": (
        "Brain mask",
        "The mask (red) on the corrected unweighted image. It should hold all of the brain that "
        "was scanned, without holes, eyes or scalp.",
    ),
    "denoising": (
        "Noise and ringing",
        "One weighted volume before and after, and the size of the difference, which should show "
        "no tracts.",
    ),
    "distortion": (
        "Before and after correction",
        "The unweighted image of each phase encoding, with the final mask (red) and, where there "
        "is a T1w image, its white matter (blue). After correction the encodings should agree "
        "with each other and with the outlines, above all in the frontal and temporal lobes.",
    ),
    "motion": (
        "Head motion",
        "Each volume's position, its displacement from the one before, and the slices that had "
        "lost signal and were replaced. Grey lines part the runs.",
    ),
    "coregistration": (
        "Alignment to the T1w image",
        "The T1w image's white matter (blue) on FA and on the T1w image. It should follow the "
        "bright tracts.",
    ),
    "colourfa": (
        "Fibre directions",
        "FA, coloured by the main direction. The corpus callosum should be red (left to right), "
        "the cingulum green (front to back) and the corticospinal tract blue.",
    ),
    "skeleton": (
        "Registration and skeleton",
        "The skeleton on the warped FA and on the template. It should run along the middle of the "
        "tracts. Green is measured; red is where the scan has no data.",
    ),
}


def draw_diffusion(inputs: Paths, outputs: Paths) -> None:
    previews, mask = load_volumes(inputs["previews"]), Volume.load(inputs["mask"])
    white = {BLUE: Volume.load(inputs["wm"]).trim()} if "wm" in inputs else {}

    def draw(name: str, *rows: Row) -> None:
        draw_slices(outputs[name], rows, frame=mask, margin_mm=12)

    draw("dwimask", Row(previews["b0"], {RED: mask}))
    if "denoising" in outputs:
        raw, cleaned = previews["raw"], previews["cleaned"]
        top = float(np.percentile(raw.data, 99.5))
        draw(
            "denoising",
            Row(raw, label="Before", top=top),
            Row(cleaned, label="After", top=top),
            Row(raw.like(abs(raw.data - cleaned.data)), label="Difference"),
        )
        stages = [f"{s} {n + 1}" for s in ("before", "after") for n in range(MOST_ENCODINGS)]
        shown = [stage for stage in stages if stage in previews]
        draw("distortion", *(Row(previews[s], {RED: mask} | white, s.capitalize()) for s in shown))
    fa, direction = Volume.load(inputs["fa"]), Volume.load(inputs["direction"])
    if white:
        draw("coregistration", Row(fa, white, top=0.8), Row(Volume.load(inputs["t1w"]), white))
    colours = [fa.like(fa.data * abs(direction.data[..., axis])) for axis in range(3)]
    draw("colourfa", Row(colours, top=0.65))
    _draw_skeleton(inputs, outputs["skeleton"])
    _draw_motion(pd.read_csv(inputs["confounds"], sep="\t"), outputs["motion"])


def _draw_skeleton(inputs: Paths, path: Path) -> None:
    template, skeleton = Volume.load(inputs["template"]), Volume.load(inputs["skeleton"])
    measured = skeleton.like(Volume.load(inputs["fa/skeleton"]).data > 0)
    fills = {RED: skeleton, GREEN: measured}
    rows = [
        Row(Volume.load(inputs["fa/warped"]), label="Participant", top=0.8, fills=fills),
        Row(template, label="Template", top=0.8, fills={GREEN: skeleton}),
    ]
    draw_slices(path, rows, frame=template)


def _draw_motion(table: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import, and a cached run draws nothing

    figure = Figure((13, 4.2), 100)
    shifts, turns, steps = figure.subplots(3, sharex=True)
    figure.subplots_adjust(0.06, 0.11, 0.94, 0.98, hspace=0.12)
    volumes = np.arange(1, len(table) + 1)
    for axis in "xyz":
        shifts.plot(volumes, table[f"trans_{axis}"], label=axis)
        turns.plot(volumes, np.degrees(table[f"rot_{axis}"]))
    shifts.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    shifts.set_ylabel("Shift, mm")
    turns.set_ylabel("Turn, °")
    steps.plot(volumes, table["framewise_displacement"], "k")
    steps.set(xlabel="Volume", ylabel="Step, mm", ylim=(0, None))
    if "outlier_slices" in table:
        lost = steps.twinx()
        lost.bar(volumes, table["outlier_slices"], color=RED, alpha=0.5)
        lost.set(ylabel="Slices (red)", ylim=(0, max(4, table["outlier_slices"].max())))
    for first in volumes[1:][table["run"].to_numpy()[1:] != table["run"].to_numpy()[:-1]]:
        for panel in (shifts, turns, steps):
            panel.axvline(first - 0.5, color="grey", linewidth=0.8)
    figure.savefig(path, pil_kwargs={"quality": 85, "subsampling": 0})

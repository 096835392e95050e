"""The anatomical workflow beside ANTsPy's default N4 + Atropos + SyN, and its repeatability.

    python benchmarks/anatomy.py WORK_DIR

Every job runs in a fresh process, so that it pays for importing ANTsPy and has its own peak memory.
"""

import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations
from multiprocessing import get_context
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.cluster.vq import kmeans2
from timing import cpu_seconds, real_data

from bids_app.formats.images import Volume
from bids_app.formats.layout import OutputLayout
from bids_app.participant.anatomy.outputs import name_images, name_warps
from bids_app.participant.anatomy.registration import Warp, load_ants
from bids_app.participant.anatomy.template import Template
from bids_app.participant.anatomy.workflow import prepare, process
from bids_app.study.scan import Scan

FREESURFER_PAIR = ("sub-0001", "sub-flanker01")
DEPRESSION_PAIR = ("sub-05", "sub-52")
SUBCORTICAL = [10, 11, 12, 13, 17, 18, 26, 49, 50, 51, 52, 53, 54, 58]
CORTEX = [3, 42]


def measured(job, *args):
    seconds, result = cpu_seconds(lambda: job(*args))
    return result, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def in_fresh_process(job, *args, threads=1):
    os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = str(threads)
    # A fork server's children do not inherit this process's peak memory, but its environment is
    # fixed when it starts.
    with ProcessPoolExecutor(1, get_context("forkserver" if threads == 1 else "spawn")) as pool:
        return pool.submit(measured, job, *args).result()


def default_chain(path, template, prefix):
    ants = load_ants()
    os.environ["ANTS_RANDOM_SEED"] = "1"
    image = ants.image_read(str(path))
    mask = image.threshold_image(1e-6, 1e12)
    corrected = ants.n4_bias_field_correction(image, mask)
    # The default neighbourhood is for 2D images, and is refused for 3D ones.
    ants.atropos(corrected, mask, m="[0.2,1x1x1]")
    fixed = ants.image_read(str(template))
    return ants.registration(fixed, corrected, "SyN", outprefix=str(prefix))["fwdtransforms"]


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def mean_dice(first, second, labels):
    return np.mean([dice(first == label, second == label) for label in labels])


def warp_labels(labels, warp, grid):
    points = nib.affines.apply_affine(
        np.linalg.inv(labels.affine), np.moveaxis(warp.points(grid), 0, -1)
    )
    return ndimage.map_coordinates(labels.data, np.moveaxis(points, -1, 0), order=0)


def freesurfer(person, name):
    return Volume.load(real_data() / f"raw/freesurfer/{person}/mri/{name}.mgz")


def make_plan(folder):
    return prepare(
        OutputLayout(folder),
        measures=["gm", "wm"],
        resources={},
        output_spaces=[],
        resolution_mm=2.0,
        smoothing_fwhm_mm=8.0,
        sloppy=False,
        seed=0,
    )


def whole_head(work):
    """Report the overlap with FreeSurfer, and return the image as we strip it."""
    plan, scan = make_plan(work / "head"), Scan("sub-0001")
    path = real_data() / "raw/bids-t1w/sub-0001/anat/sub-0001_T1w.nii.gz"
    record, seconds, peak = in_fresh_process(process, plan, scan, [path])
    files = name_images(plan, scan, [])
    gm, wm, mask = (Volume.load(files[role].path).data for role in ("gm", "wm", "mask"))
    aseg = freesurfer("sub-0001", "aseg").data
    print(
        f"Whole head: {seconds:.0f} s, {peak:.2f} GB (estimate {plan.memory_gb([path]):.2f}); Dice "
        f"with aseg {dice(ndimage.binary_fill_holes(gm + wm > 0.5), aseg > 0):.3f}; cortex inside "
        f"the mask {mask[np.isin(aseg, CORTEX)].mean():.3f}; ICV {record.head_size_ml:.0f} mL"
    )
    raw = Volume.load(path)
    raw.like(raw.data * mask).save(work / "sub-0001.nii.gz")
    return work / "sub-0001.nii.gz"


def intensity_classes(plan, person):
    """Three classes by k-means: ours lean on our own warp, and Atropos can give one to vessels."""
    brain = Volume.load(name_images(plan, Scan(person), [])["preproc"].path)
    values = brain.data[brain.data > 0]
    values = np.minimum(values, np.percentile(values, 99))
    _, classes = kmeans2(values, np.percentile(values, [10, 45, 85]), 30, minit="matrix")
    labels = np.zeros(brain.data.shape, np.uint8)
    labels[brain.data > 0] = classes + 1
    return brain.like(labels)


def report_alignment(name, warps, plan):
    """Both methods carry the same labels, which neither registration saw."""
    template = Template.load(plan.template)
    grid = template.t1w.trim(6)
    tissue = {p: warp_labels(intensity_classes(plan, p), warps[p], grid) for p in warps}
    scores = {}
    for label, title, prior in ((2, "GM", template.gm), (3, "WM", template.wm)):
        expected = prior.onto(grid).data > 0.5
        maps = [labels == label for labels in tissue.values()]
        scores[f"{title} with template"] = np.mean([dice(m, expected) for m in maps])
        scores[f"{title} between people"] = np.mean([dice(*two) for two in combinations(maps, 2)])
    first, second = (
        warp_labels(freesurfer(p, "aparc+aseg"), warps[p], grid) for p in FREESURFER_PAIR
    )
    cortical = [label for label in np.unique(first) if label > 1000 and label % 1000]
    scores["cortical regions"] = mean_dice(first, second, cortical)
    scores["subcortical structures"] = mean_dice(first, second, SUBCORTICAL)
    print(f"{name}:", "; ".join(f"{title} {score:.3f}" for title, score in scores.items()))


def report_threads(work, scan, path, record, threads):
    plan = make_plan(work / f"threads{threads}")
    again, *_ = in_fresh_process(process, plan, scan, [path], threads=threads)
    first = Volume.load(work / "stripped" / record.measures["gm"]).data
    second = Volume.load(plan.layout.root / again.measures["gm"]).data
    change = abs(first - second)[Volume.load(plan.targets[0].mask("gm")).data > 0]
    print(
        f"Again on {threads} thread(s): smoothed GM differs by {change.mean():.2g} on average and "
        f"{change.max():.2g} at most; GM volume by "
        f"{abs(again.quality['gm_ml'] / record.quality['gm_ml'] - 1):.3%}; ICV by "
        f"{abs(again.head_size_ml / record.head_size_ml - 1):.3%}"
    )


def main(work):
    work.mkdir(parents=True)
    images = {"sub-0001": whole_head(work), "sub-flanker01": work / "sub-flanker01.nii.gz"}
    freesurfer("sub-flanker01", "norm").save(images["sub-flanker01"])
    for person in DEPRESSION_PAIR:
        images[person] = real_data() / f"raw/bids-depression/{person}/anat/{person}_T1w.nii.gz"

    plan, ours, theirs = make_plan(work / "stripped"), {}, {}
    for person, path in images.items():
        scan = Scan(person)
        record, seconds, peak = in_fresh_process(process, plan, scan, [path])
        _, cached, _ = in_fresh_process(process, plan, scan, [path])
        transforms, peer_seconds, peer_peak = in_fresh_process(
            default_chain, path, plan.template["t1w-template"], work / person
        )
        ours[person], theirs[person] = Warp(name_warps(plan, scan)["forward"]), Warp(*transforms)
        print(
            f"{person}: {seconds:.0f} s, {peak:.2f} GB (estimate {plan.memory_gb([path]):.2f}), "
            f"cached {cached:.2f} s; default chain {peer_seconds:.0f} s, {peer_peak:.2f} GB; ratio "
            f"{seconds / peer_seconds:.2f}; volume changed by "
            f"{record.quality['modulation_error']:.2%}; ICV {record.head_size_ml:.0f} mL; "
            f"failures {record.quality_failures}"
        )
    report_alignment("Neurostrata", ours, plan)
    report_alignment("Default chain", theirs, plan)
    for threads in (1, 2):
        report_threads(work, scan, path, record, threads)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

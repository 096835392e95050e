"""The built-in tractography beside MRtrix3's: agreement, time, memory and the index.

    python benchmarks/tractography.py OUTPUT_DIR WORK_DIR [SUBJECT ...]

OUTPUT_DIR comes from a participant run with ``--measures connectome``. The engines are compared on
the first subject (xa30 by default), and all are tracked at full size. MRtrix3's files and times
stay in WORK_DIR and are used again.
"""

import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import nibabel as nib
import numpy as np
from timing import cpu_seconds

from bids_app.formats.images import Volume
from bids_app.formats.series import Series
from bids_app.formats.tractogram import load_index, save_index
from bids_app.participant.anatomy.registration import Warp
from bids_app.participant.anatomy.template import Template
from bids_app.participant.connectome import tractography
from bids_app.participant.connectome.tractography import builtin
from bids_app.participant.connectome.tractography.compartments import WHITE, Compartments
from bids_app.participant.connectome.tractography.mrtrix import Workspace
from bids_app.participant.connectome.tractography.sphere import harmonics
from bids_app.participant.connectome.tractography.tally import Tally
from bids_app.participant.tissues import Tissues
from bids_app.runtime.files import read_json, write_json
from bids_app.runtime.resources import locate

N_SEEDS, N_STREAMLINES = 150_000, 50_000
N_NODES = {"DK": 68, "Nodes288": 288}
PEAK_VOXELS = 2000


def load(output, subject):
    """The arguments of `connect` that are the person's."""

    def find(pattern):
        return next((output / f"sub-{subject}").glob(f"*/*{pattern}"))

    private = output / ".neurostrata" / f"sub-{subject}"
    series = Series.load(find("desc-preproc_dwi.nii.gz"))
    mask = Volume.load(next((output / f"sub-{subject}").glob("dwi/*desc-brain_mask.nii.gz")))
    mask = mask.onto(series.b0, order=0)
    maps = {name: find(f"label-{name.upper()}_probseg.nii.gz") for name in ("gm", "wm", "csf")}
    return {
        "series": series,
        "mask": mask.like(mask.data > 0),
        "tissues": Tissues.load(maps),
        "deep": Volume.load(private / "deep.nii.gz"),
        "nodes": {atlas: Volume.load(find(f"atlas-{atlas}_dseg.nii.gz")) for atlas in N_NODES},
        "n_nodes": N_NODES,
        "skeleton_points": np.load(private / "points.npy"),
    }


def connect(person, n_seeds=N_SEEDS, n_streamlines=N_STREAMLINES, seed=0):
    voxels = np.arange(len(person["skeleton_points"]))
    sizes = {"n_seeds": n_seeds, "n_streamlines": n_streamlines}
    return tractography.connect(
        **person, **sizes, skeleton_voxels=voxels, engine="builtin", seed=seed, trx=None
    )


def count(person, batches):
    tally = Tally(person["nodes"], N_NODES, person["skeleton_points"])
    for lines in batches:
        tally.add(lines)
    return tally


def run_mrtrix(person, compartments, lmax, folder, seed):
    workspace, record = Workspace(folder, seed), folder / "seconds.json"
    if not record.exists():
        folder.mkdir(parents=True)
        stages = {
            "deconvolve": lambda: workspace.deconvolve(person["series"], person["mask"], lmax),
            "track": lambda: workspace.track(compartments, N_SEEDS),
            "filter": lambda: workspace.sift(N_STREAMLINES),
        }
        seconds = {}
        for stage, job in stages.items():
            before = sum(os.times()[:4])
            job()
            seconds[stage] = sum(os.times()[:4]) - before
        write_json(record, seconds)
    seconds, kept = read_json(record), workspace.read("sift.tck", N_STREAMLINES)
    seconds["count"], tally = cpu_seconds(lambda: count(person, kept.batches))
    print(f"MRtrix3, seed {seed}:", brief(kept.facts | tally.facts()))
    return seconds, tally.matrices()


def time_builtin(person, compartments, lmax):
    mask, seconds = person["mask"], {}
    seconds["deconvolve"], fitted = cpu_seconds(
        lambda: builtin.fit_harmonics(person["series"], mask, compartments, lmax)
    )

    def track():
        field = builtin.tabulate(fitted, mask, lmax)
        fixels = builtin.find_fixels(field, compartments.share(WHITE, mask)[mask.data])
        tracker = builtin.Tracker.of(field, compartments, 0)
        return tracker, fixels, builtin.gather(tracker, fixels, N_SEEDS)

    seconds["track"], (tracker, fixels, found) = cpu_seconds(track)
    seconds["filter"], chosen = cpu_seconds(
        lambda: builtin.select(found.visits, found.offsets, fixels, N_STREAMLINES)
    )
    seconds["count"], _ = cpu_seconds(
        lambda: count(person, builtin.retrace(tracker, found.attempts[chosen.kept]))
    )
    return seconds, fitted


def compare_engines(person, work):
    series, mask = person["series"], person["mask"]
    lmax = tractography.choose_lmax(series.gradients)
    compartments = Compartments.of(person["tissues"], person["deep"], mask)
    (their_seconds, theirs), (_, theirs_again) = (
        run_mrtrix(person, compartments, lmax, work / f"seed-{seed}", seed) for seed in (1, 2)
    )

    def ours(name, gradients=series.gradients, seed=0):
        found = connect(person | {"series": replace(series, gradients=gradients)}, seed=seed)
        print(f"{name}:", brief(found.facts))
        return found.matrices

    shuffled = np.arange(len(series.gradients))
    for shell in set(series.gradients.shells):
        members = series.gradients.shells == shell
        shuffled[members] = np.random.default_rng(0).permutation(shuffled[members])
    mirrored = series.gradients.turned(np.diag([-1.0, 1, 1]))
    first = ours("Built-in")
    pairs = {
        "built-in, MRtrix3": (first, theirs),
        "MRtrix3, its rerun": (theirs_again, theirs),
        "built-in, its rerun": (first, ours("Built-in again", seed=1)),
        "built-in with x mirrored, MRtrix3": (ours("Mirrored", mirrored), theirs),
        "built-in with a shuffled table, MRtrix3": (
            ours("Shuffled", series.gradients[shuffled]),
            theirs,
        ),
    }
    for name, pair in pairs.items():
        print(f"r of log connectomes, {name}:", brief(agreement(*pair)))
    seconds, fitted = time_builtin(person, compartments, lmax)
    for times in seconds, their_seconds:
        times["all"] = sum(times.values())
    for stage, own in seconds.items():
        peer = their_seconds[stage]
        print(f"{stage}: {own:.1f} s, MRtrix3 {peer:.1f} s, ratio {own / peer:.3f}")
    compare_peaks(person, compartments, fitted, lmax, work / "seed-1" / "wm.nii")


def agreement(first, second):
    logs = {
        atlas: [np.log1p(matrices[atlas][np.triu_indices(n, 1)]) for matrices in (first, second)]
        for atlas, n in N_NODES.items()
    }
    return {atlas: np.corrcoef(pair)[0, 1] for atlas, pair in logs.items()}


def compare_peaks(person, compartments, fitted, lmax, mrtrix_fods):
    """In white matter, each tool with its own response."""
    from dipy.core.gradients import gradient_table
    from dipy.data import get_sphere
    from dipy.reconst.csdeconv import ConstrainedSphericalDeconvModel, response_from_mask_ssst
    from dipy.reconst.dti import TensorModel

    series, mask = person["series"], person["mask"]
    white = np.flatnonzero(compartments.share(WHITE, mask)[mask.data] > 0.9)
    chosen = np.random.default_rng(0).choice(white, PEAK_VOXELS, replace=False)
    signal, sphere = series.data[mask.data][chosen], get_sphere(name="repulsion724").subdivide(n=1)
    table = gradient_table(series.gradients.shells, bvecs=series.gradients.directions)
    fa = TensorModel(table).fit(signal).fa
    response, _ = response_from_mask_ssst(table, signal, fa > np.quantile(fa, 0.9))
    model = ConstrainedSphericalDeconvModel(table, response, sh_order_max=lmax)
    basis = harmonics(sphere.vertices, lmax).T
    amplitudes = {
        "built-in": fitted[chosen] @ basis,
        "MRtrix3": nib.load(mrtrix_fods).get_fdata()[mask.data][chosen] @ basis,
        "DIPY": model.fit(signal).odf(sphere),
    }
    tips = {tool: sphere.vertices[a.argmax(axis=1)][fa > 0.3] for tool, a in amplitudes.items()}
    for a, b in ("built-in", "MRtrix3"), ("built-in", "DIPY"), ("MRtrix3", "DIPY"):
        angles = np.degrees(np.arccos(abs((tips[a] * tips[b]).sum(axis=1)).clip(0, 1)))
        print(
            f"Main peaks at FA > 0.3, {a} and {b}: mean {angles.mean():.1f}°, "
            f"{np.mean(angles < 15):.1%} of {len(angles)} within 15°"
        )


def compare_tissues(person, output, subject):
    """What is lost without a T1w image, for a person who has one. The nodes stay the same."""

    def find(pattern):
        return next((output / f"sub-{subject}" / "dwi").glob(f"*{pattern}"))

    mask, template = person["mask"], Template.load(locate({}))
    bridge = next((output / ".neurostrata" / "templates").glob("*from_atlas.h5"))
    warp = Warp(find("to-T1w_mode-image_xfm.h5"), bridge)
    gm, wm = (warp.pull(v.blur_to(mask.voxel_mm.min()), mask) for v in (template.gm, template.wm))
    prior = Tissues(gm, wm, mask.like(np.maximum(1 - gm.data - wm.data, 0)))
    fa, md = (Volume.load(find(f"T1w_model-tensor_param-{p}_dwimap.nii.gz")) for p in ("fa", "md"))
    found = tractography.tissues_from_diffusion(person["series"], mask, fa, md, prior)
    truth = person["tissues"].wm.blur_to(mask.voxel_mm.min()).onto(mask).data[mask.data] > 0.5
    reference, deep = connect(person).matrices, person["deep"].onto(mask, order=0)
    for name, tissues in {"diffusion": found, "the template alone": prior}.items():
        white = tissues.wm.data[mask.data] > 0.5
        dice = 2 * np.sum(white & truth) / (white.sum() + truth.sum())
        matrices = connect(person | {"tissues": tissues, "deep": deep}, seed=1).matrices
        print(f"Tissues from {name}: Dice {dice:.3f}; r", brief(agreement(matrices, reference)))


def full_size(output, subject, work):
    person = load(output, subject)
    seconds, found = cpu_seconds(lambda: connect(person, 3_000_000, 1_000_000))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    n_voxels = int(person["mask"].data.sum())
    print(
        f"{subject} at full size, {n_voxels} voxels: {seconds:.0f} s, {peak_gb:.2f} GB "
        f"({tractography.memory_gb(3_000_000, n_voxels):.2f} planned);",
        brief(found.facts),
    )
    save_index(path := work / f"sub-{subject}_index.npz", found.index)
    loading, index = cpu_seconds(lambda: load_index(path))
    voxels = np.random.default_rng(0).choice(len(index.cells), 5000, replace=False)
    index.network(voxels[:1], "Nodes288")
    query, network = cpu_seconds(lambda: index.network(voxels, "Nodes288"))
    print(
        f"  index {path.stat().st_size / 1e6:.1f} MB, loaded in {loading:.3f} s; 5,000 scattered "
        f"voxels give {network.sum() // 2} streamlines in {query:.4f} s",
        flush=True,
    )


def brief(values):
    return ", ".join(f"{name} {value:.3g}" for name, value in values.items())


def main(output, work, subjects):
    os.environ["OMP_NUM_THREADS"] = "1"
    # A fork server that starts now hands none of this process's later memory to its children.
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        pool.submit(int).result()
        person = load(output, subjects[0])
        compare_engines(person, work / f"sub-{subjects[0]}")
        compare_tissues(person, output, subjects[0])
        for subject in subjects:
            pool.submit(full_size, output, subject, work).result()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or ["xa30"])

"""The signal steps and TBSS beside DIPY, MRtrix3 and ANTsPy: CPU time and agreement.

python benchmarks/signal_steps.py [steps] [phantom] [checks] [skeleton] [registration] [failures]
"""

import os
import sys
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, permutations, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from dipy.core.gradients import gradient_table
from dipy.denoise.gibbs import gibbs_removal
from dipy.denoise.localpca import mppca
from dipy.reconst.dti import TensorModel
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation
from timing import cpu_seconds, real_data

from bids_app.formats.images import Volume
from bids_app.inputs.diffusion import read_run
from bids_app.methods.skeleton import Projection, skeletonise
from bids_app.participant.anatomy.registration import Warp, load_ants, to_ants
from bids_app.participant.diffusion.normalisation import normalise_fa, prepare_fa
from bids_app.participant.diffusion.signal import clean
from bids_app.participant.diffusion.signal.denoise import denoise
from bids_app.participant.diffusion.signal.gibbs import remove_ringing
from bids_app.participant.diffusion.signal.gradient_check import TableFault, check_gradients
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.participant.diffusion.signal.quality import neighbour_correlation
from bids_app.participant.diffusion.signal.tensor import fit_tensor
from bids_app.runtime.commands import run_command
from bids_app.simulate.diffusion import even_gradients, simulate_run

PEOPLE = ("philips32", "uih_dir-AP", "xa30_dir-AP")
RUNS = (*PEOPLE, "uih_dir-PA", "xa30_dir-PA")


def row(*cells):
    print(
        "|",
        " | ".join(f"{c:.4g}" if isinstance(c, float | np.floating) else str(c) for c in cells),
        "|",
        flush=True,
    )


def r(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@cache
def read(name):
    run = read_run(next(real_data().glob(f"raw/bids-dwi/*/dwi/sub-{name}_dwi.nii.gz")))
    return run, brain_mask(run)


@cache
def tensors(name):
    run, mask = read(name)
    return fit_tensor(clean(run, engine="builtin")[0], mask)


def fsl(name):
    image = Volume.load(real_data() / f"resources/fsl/{name}_1mm.nii.gz")
    return image.like(image.data / 10_000)


def mrtrix(folder, *commands):
    """The CPU seconds of `commands`, and the ``out.nii`` that they write."""
    start = sum(os.times()[2:4])
    for command in commands:
        run_command([*command.split(), "-nthreads", 0, "-force", "-quiet"], folder=folder)
    return sum(os.times()[2:4]) - start, np.nan_to_num(Volume.load(folder / "out.nii").data)


def steps(folder):
    row("Run", "Step", "Our s", "Peer", "Its s", "r", "Our SD / its SD")
    remove_ringing(np.ones((8, 8, 1, 1)), 2)  # compile before timing
    for name in PEOPLE:
        compare_steps(name, folder)


def compare_steps(name, folder):
    run, mask = read(name)
    run.save(folder / "in.nii")

    def compare(step, ours, peer, theirs, given, where):
        first, second = ((result[1] - given)[where] for result in (ours, theirs))
        row(name, step, ours[0], peer, theirs[0], r(first, second), first.std() / second.std())

    ours = cpu_seconds(lambda: denoise(run.data)[0])
    theirs = mrtrix(folder, "dwidenoise in.nii out.nii")
    compare("MP-PCA", ours, "MRtrix3", theirs, run.data, mask.data)
    if name != "philips32":
        theirs = cpu_seconds(lambda: np.nan_to_num(mppca(run.data, mask=mask.data)))
        compare("MP-PCA", ours, "DIPY", theirs, run.data, mask.data)

    ours = cpu_seconds(lambda: remove_ringing(run.data, 2))
    compare(
        "Gibbs", ours, "MRtrix3", mrtrix(folder, "mrdegibbs in.nii out.nii"), run.data, mask.data
    )
    sample = run.data[..., 1]
    seconds, unrung = cpu_seconds(lambda: gibbs_removal(sample, inplace=False))
    ours, theirs = (ours[0], ours[1][..., 1]), (seconds * len(run.gradients), unrung)
    compare("Gibbs", ours, "DIPY, scaled from one volume", theirs, sample, mask.data)

    mask.save(folder / "mask.nii", np.uint8)
    ours = cpu_seconds(lambda: fit_tensor(run, mask).fa.data)
    fit = "dwi2tensor in.nii dt.mif -fslgrad in.bvec in.bval -mask mask.nii"
    theirs = mrtrix(folder, fit, "tensor2metric dt.mif -fa out.nii")
    white = (theirs[1] > 0.2) & (theirs[1] <= 1)
    compare("FA", ours, "MRtrix3", theirs, 0, white)
    model = TensorModel(gradient_table(run.gradients.bvals, bvecs=run.gradients.directions))
    compare(
        "FA", ours, "DIPY", cpu_seconds(lambda: model.fit(run.data, mask=mask.data).fa), 0, white
    )


def phantom(folder):
    row("Volumes", "Method", "RMS error of the signal", "of FA")
    for directions in (12, 32):
        run = simulate_run(gradients=even_gradients(directions), noise_sd=0)
        mask = brain_mask(run)
        noisy = np.random.default_rng(0).normal(run.data, 20).astype(np.float32)
        replace(run, data=noisy).save(folder / "in.nii")
        for method, data in {
            "none": noisy,
            "ours": denoise(noisy)[0],
            "MRtrix3": mrtrix(folder, "dwidenoise in.nii out.nii")[1],
            "DIPY": np.nan_to_num(mppca(noisy, mask=mask.data)),
        }.items():
            fa = fit_tensor(replace(run, data=data), mask).fa.data - fit_tensor(run, mask).fa.data
            errors = (np.sqrt(np.mean(e[mask.data] ** 2)) for e in (data - run.data, fa))
            row(directions + 1, method, *errors)


def damaged(run, mask, rng, motion, noise):
    """Each volume moved by up to `motion` mm and degrees on each axis, then Rician noise."""
    data, centre = run.data.copy(), mask.centre
    for index in range(len(run.gradients) if motion else 0):
        turn = Rotation.from_rotvec(rng.uniform(-motion, motion, 3), degrees=True).as_matrix()
        move = from_matvec(turn, centre - turn @ centre + rng.uniform(-motion, motion, 3))
        data[..., index] = run.volume(index).onto(mask, move).data
    sd = noise * np.median(run.mean(run.gradients.weighted).data[mask.data])
    real, imaginary = sd * rng.standard_normal((2, *data.shape), np.float32)
    return replace(run, data=np.hypot(data + real, imaginary))


def checks(_):
    row(
        "Run",
        "Mask mL",
        "Motion",
        "Noise",
        "Neighbour r",
        "Right table faulted",
        "Mended",
        "z",
        "s",
    )
    edits = product(permutations(range(3)), product((1, -1), repeat=2))
    faults = [np.diag([*signs, 1])[list(order)] for order, signs in edits][1:]
    rng = np.random.default_rng(1)
    for name, (motion, noise) in product(RUNS, [(0, 0), (2, 0.1), (4, 0.1), (0, 0.5)]):
        run, mask = read(name)
        run = damaged(run, mask, rng, motion, noise)
        seconds, alarm = cpu_seconds(partial(check_gradients, run, mask))
        # The candidates form a group, so every fault meets the same evidence: one is a fair sample.
        tried, scores = [faults[rng.integers(23)]] if motion or noise else faults, []
        for fault in tried:
            turn = run.table_axes @ fault @ run.table_axes.T
            found = check_gradients(replace(run, gradients=run.gradients.turned(turn)), mask)
            if isinstance(found, TableFault):
                assert np.isclose(abs(np.trace(found.rotation @ turn)), 3), "a wrong fix was named"
                scores.append(found.z)
        figures = (
            neighbour_correlation(run, mask),
            alarm not in ("right", "unclear"),
            f"{len(scores)}/{len(tried)}",
        )
        row(name, mask.total_ml, motion, noise, *figures, min(scores, default="n/a"), seconds)


def skeleton(_):
    fa, shipped = fsl("FMRIB58_FA").data, fsl("FMRIB58_FA-skeleton").data > 0.2
    row("Axes", "Dice with FSL's skeleton", "Skeleton s", "Search table s", "One projection s")
    tubular = fsl("LowerCingulum").data > 0
    for axes, x in {"RAS": np.s_[:], "LAS": np.s_[::-1]}.items():
        seconds, ours = cpu_seconds(partial(skeletonise, fa[x]))
        building, projection = cpu_seconds(partial(Projection, fa[x], ours, tubular[x]))
        dice = 2 * (ours & shipped[x]).sum() / (ours.sum() + shipped.sum())
        row(
            axes,
            f"{dice:.5f}",
            seconds,
            building,
            cpu_seconds(partial(projection.sources, fa[x]))[0],
        )


def unseen(fit, warp, grid):
    """What no registration looked at: coverage, MD and fibre directions, in the template."""
    covered = warp.pull(fit.fa.like(fit.fa.data > 0), grid).data > 0.99
    white = covered & (grid.data > 0.3)
    jacobians = np.stack([np.stack(np.gradient(a), -1) for a in warp.points(grid)], -2)[white]
    v = fit.direction.data
    dyads = [
        warp.pull(fit.fa.like(v[..., i] * v[..., j]), grid).data[white] for i, j in np.ndindex(3, 3)
    ]
    native = np.linalg.eigh(np.transpose(dyads).reshape(-1, 3, 3))[1][:, :, 2:]
    turned = np.linalg.solve(jacobians, native)[..., 0]
    directions = np.zeros((*grid.data.shape, 3))
    directions[white] = turned / np.linalg.norm(turned, axis=1, keepdims=True)
    return covered, warp.pull(fit.md, grid).data, directions


def registration(folder):
    template, ants = fsl("FMRIB58_FA"), load_ants()
    grid, paths = template.trim().coarsen(2.0), (folder / "Composite.h5", folder / "inverse.h5")

    def default(fa):
        os.environ["ANTS_RANDOM_SEED"] = "1"
        images = to_ants(template), to_ants(prepare_fa(fa))
        ants.registration(*images, "SyN", outprefix=f"{folder}/", write_composite_transform=True)
        return {}

    for method, register in {
        "ours": lambda fa: normalise_fa(template, fa, *paths, sloppy=False, seed=0),
        "sloppy": lambda fa: normalise_fa(template, fa, *paths, sloppy=True, seed=0),
        "ANTsPy": default,
    }.items():
        people, pairs = [], []
        for name in PEOPLE:
            seconds, quality = cpu_seconds(partial(register, tensors(name).fa))
            row(method, name, "CPU s", seconds, *(x for item in quality.items() for x in item))
            people.append(unseen(tensors(name), Warp(paths[0]), grid))
        for (seen, md, v), (seen_too, other_md, other_v) in combinations(people, 2):
            brain, white = (seen & seen_too & (grid.data > level) for level in (0.1, 0.3))
            cosines = np.minimum(abs((v * other_v).sum(axis=3)[white]), 1)
            pairs.append((r(md[brain], other_md[brain]), np.degrees(np.arccos(cosines)).mean()))
        md, angle = np.mean(pairs, axis=0)
        row(method, "between people", "r of MD", md, "angle between fibres", angle)


def failures(folder):
    row("Run", "Header (with --sloppy)", "template_correlation", "smallest_jacobian")
    turn = Rotation.from_euler("xyz", [-35, -40, 20], degrees=True).as_matrix()
    template, paths = fsl("FMRIB58_FA"), (folder / "forward.h5", folder / "inverse.h5")
    headers = {
        "tilted": turn,
        "back to front": np.diag([1, -1, 1]),
        "upside down": np.diag([1, 1, -1]),
    }
    for name, (header, linear) in product(PEOPLE, headers.items()):
        fa = tensors(name).fa
        moved = Volume(fa.data, from_matvec(linear, [80, -120, 200]) @ fa.affine)
        row(name, header, *normalise_fa(template, moved, *paths, sloppy=True, seed=0).values())


if __name__ == "__main__":
    for table in (steps, phantom, checks, skeleton, registration, failures):
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with TemporaryDirectory() as scratch:
                table(Path(scratch))
            print()

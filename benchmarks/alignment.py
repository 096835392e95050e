"""Recovery of planted motion, eddy currents, drop-outs and fields in real diffusion data.

    python benchmarks/alignment.py ANAT_DIR [motion|contrast|eddy|fields|score|storage|speed ...]

ANAT_DIR is an output folder that holds the T1w derivatives of sub-uih and sub-xa30.
"""

import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from anatomy import in_fresh_process
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from timing import cpu_seconds, real_data

from bids_app.formats.images import Volume
from bids_app.inputs.diffusion import read_run
from bids_app.participant.anatomy.registration import fit_matrix, load_ants, to_ants
from bids_app.participant.diffusion.alignment import correct
from bids_app.participant.diffusion.alignment.anatomical import align_to_t1w, t1w_score
from bids_app.participant.diffusion.alignment.frames import Frame, rigid_matrix
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.participant.tissues import Tissues

PEOPLE = ("uih", "xa30", "philips32")


@cache
def load(person):
    folder = real_data() / "raw" / "bids-dwi" / f"sub-{person}" / "dwi"
    return [read_run(path) for path in sorted(folder.glob("*.nii.gz"))]


def anatomy(person):
    stem = Path(sys.argv[1]) / f"sub-{person}" / "anat" / f"sub-{person}"
    parts = (Volume.load(f"{stem}_label-{name}_probseg.nii.gz") for name in ("GM", "WM", "CSF"))
    return Volume.load(f"{stem}_desc-preproc_T1w.nii.gz"), Tissues(*parts)


def fix(runs, distortion="none", t1w=None):
    fixed = {"references": [], "fieldmap": None, "engine": "builtin", "sloppy": False, "seed": 0}
    return correct(runs, distortion=distortion, t1w=t1w, **fixed)


@cache
def still(person):
    return fix(load(person)[:1])


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def movements(done, run, with_eddy=True):
    """Translations and rotations of each volume."""
    table, axis = done.confounds, run.affine[:3, run.encoding.axis]
    eddy = np.outer(table.eddy_shift, axis / np.linalg.norm(axis)) * with_eddy
    return table.filter(like="trans").to_numpy() + eddy, Rotation.from_euler(
        "xyz", table.filter(like="rot").to_numpy()
    )


def warped(run, matrices):
    """Each volume moved in the world by its matrix, its signal conserved."""
    data = np.empty_like(run.data)
    for index, matrix in enumerate(matrices):
        to_source = np.linalg.inv(matrix @ run.affine) @ run.affine
        moved = ndimage.affine_transform(run.data[..., index], to_source, mode="nearest")
        data[..., index] = moved / np.linalg.det(matrix)
    return replace(run, data=data)


def about(centre, linear, shift):
    return from_matvec(linear, shift + centre - linear @ centre)


def motion():
    for person in PEOPLE:
        run, rng = load(person)[0], np.random.default_rng(0)
        shifts, angles = rng.uniform(-3, 3, (2, len(run.gradients), 3))
        shifts[0] = angles[0] = 0
        turns, centre = Rotation.from_euler("xyz", angles, degrees=True), brain_mask(run).centre
        moved = warped(
            run, [about(centre, *m) for m in zip(turns.as_matrix(), shifts, strict=True)]
        )
        done = fix([replace(moved, gradients=run.gradients.turned(turns.as_matrix()))])
        for with_eddy in (True, False):
            (own, own_turn), (found, turn) = (
                movements(result, run, with_eddy) for result in (still(person), done)
            )
            mm = np.linalg.norm(found - turns.apply(own) - shifts, axis=1)[1:]
            degrees = np.degrees((turn * (turns * own_turn).inv()).magnitude())[1:]
            print(
                f"{person}, {'image' if with_eddy else 'head alone'}: mean (worst) error "
                f"{mm.mean():.2f} ({mm.max():.2f}) mm, {degrees.mean():.2f} ({degrees.max():.2f})°"
            )
        table = still(person).confounds
        print(
            f"  as acquired: FD {table.framewise_displacement.mean():.2f} mm, eddy shift up to "
            f"{table.eddy_shift.abs().max():.1f} mm, {table.outlier_slices.sum()} outlier slices; "
            f"moved: {done.confounds.outlier_slices.sum()}"
        )


def contrast():
    """What ANTs' mutual information would still move between b = 0 and the weighted mean."""
    for person in PEOPLE:
        series = still(person).series
        head = Head(brain_mask(series), 0)
        images = (series.b0, series.mean(series.gradients.weighted))
        flat = (head.flatten(Frame(image)).image for image in images)
        left = fit_matrix(*flat, np.eye(4), kind="Rigid", seed=0)
        mm = np.linalg.norm(apply_affine(left, head.centre) - head.centre)
        degrees = np.degrees(Rotation.from_matrix(left[:3, :3]).magnitude())
        print(f"{person}: ANTs moves the weighted mean by {mm:.2f} mm and {degrees:.2f}°")


def eddy():
    for person in PEOPLE:
        run, rng, truth = load(person)[0], np.random.default_rng(0), still(person).series.data
        brain = brain_mask(run)
        axis = run.affine[:3, run.encoding.axis] / brain.voxel_mm[run.encoding.axis]
        terms = run.gradients.directions @ rng.normal(0, 0.02, (3, 4))
        terms *= run.gradients.weighted[:, None]
        bent = warped(
            run,
            [
                about(brain.centre, np.eye(3) + np.outer(axis, t[:3]), 50 * t[3] * axis)
                for t in terms
            ],
        )
        before, after = (
            rms((a - b)[brain.data][:, 1:]) / truth[brain.data][:, 1:].mean()
            for a, b in ((bent.data, run.data), (fix([bent]).series.data, truth))
        )
        print(f"{person}: eddy currents change the signal by {before:.1%}, corrected {after:.1%}")

        data, volumes = run.data.copy(), rng.choice(np.arange(1, len(terms)), 8, replace=False)
        areas = brain.data.sum(axis=(0, 1))
        slices = rng.choice(np.flatnonzero(areas > areas.max() / 3), 8)
        data[:, :, slices, volumes] *= np.linspace(0.1, 0.8, 8, dtype=np.float32)
        done = fix([replace(run, data=data)])
        extra = (done.confounds.outlier_slices - still(person).confounds.outlier_slices).to_numpy()
        found, true = (
            (a[:, :, slices, volumes] * brain.data[:, :, slices]) for a in (done.series.data, truth)
        )
        print(
            f"  drop-outs of 20-90%: {(extra[volumes] > 0).sum()} of 8 found, "
            f"{extra.clip(0).sum() - (extra[volumes] > 0).sum()} others; signal restored to "
            f"{found.sum() / true.sum():.1%}"
        )


def disagreement(data, brain):
    """Between two runs' b = 0 volumes, their mean weighted volumes, and each weighted pair."""
    first, second = np.split(data[brain], 2, axis=1)
    second = second * np.median(first[:, 0]) / np.median(second[:, 0])
    gap = first - second
    return np.array([rms(gap[:, 0]), rms(gap[:, 1:].mean(axis=1)), rms(gap[:, 1:])])


def fields():
    for person, methods in (("xa30", ("reverse", "t1w")), ("uih", ("t1w",))):
        runs = load(person)
        results = {m: fix(runs, m, anatomy(person)) for m in (*methods, "none")}
        brain = brain_mask(results[methods[0]].series).data & results[methods[0]].covered.data
        raw = disagreement(np.concatenate([run.data for run in runs], axis=3), brain)
        for method, done in results.items():
            left = (disagreement(done.series.data, brain) / raw).round(2)
            print(f"{person} {method}: AP-PA left (b0, mean, pairs) {left}; {done.t1w_score=:.2f}")
        if "reverse" in results:
            a, b = (results[method].displacement_mm.data[brain] for method in methods)
            r = np.corrcoef(a, b)[0, 1]
            print(
                f"  t1w against reverse: r {r:.2f}, SD {a.std():.2f} mm, left {(a - b).std():.2f}"
            )


def score():
    for person, other in (("uih", "xa30"), ("xa30", "uih")):
        series, t1w = still(person).series, anatomy(person)[0]
        images, head = (
            (series.b0, series.mean(series.gradients.weighted)),
            Head(brain_mask(series), 0),
        )
        pose, best = align_to_t1w(*images, t1w, head)
        stranger = align_to_t1w(*images, anatomy(other)[0], head)[1]
        print(f"{person}: {best:.2f}; {other}'s T1w {stranger:.2f}")
        for mm in (2, 4, 8):
            poses = [pose @ rigid_matrix(step, head.centre) for step in mm * np.eye(6)[:3]]
            print(f"  {mm} mm off:", np.round([t1w_score(*images, t1w, head, p) for p in poses], 2))
        far = rigid_matrix(np.array([80, -60, 120, 25, 8, -10]), head.centre)
        found = align_to_t1w(*images, Volume(t1w.data, far @ t1w.affine), head)[0]
        error = (np.linalg.solve(far, found) - pose)[:3] @ np.c_[
            head.points(999).xyz.T, [1] * 999
        ].T
        print(f"  T1w 156 mm and 23° away: {np.linalg.norm(error, axis=0).mean():.2f} mm from that")


def storage():
    runs = load("xa30")
    usual, brain = fix(runs, "reverse"), brain_mask(runs[0]).data
    for order, degrees in (((1, 0, 2), 0), ((0, 2, 1), 0), ((0, 1, 2), 30)):
        turn = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
        stored = [
            replace(
                run,
                data=run.data.transpose(*order, 3),
                affine=from_matvec(turn) @ run.affine[:, [*order, 3]],
                gradients=run.gradients.turned(turn),
                encoding=replace(run.encoding, axis=order.index(run.encoding.axis)),
                slice_axis=order.index(run.slice_axis),
            )
            for run in runs
        ]
        done = fix(stored, "reverse")
        shift = done.displacement_mm.data.transpose(order) - usual.displacement_mm.data
        r = np.corrcoef(
            done.series.data.transpose(*order, 3)[brain][:, 1:21].ravel(),
            usual.series.data[brain][:, 1:21].ravel(),
        )
        moved = done.series.gradients.directions @ turn - usual.series.gradients.directions
        print(
            f"axes {order}, {degrees}°: field differs by {rms(shift[brain]):.2f} mm, gradients by "
            f"{np.degrees(np.linalg.norm(moved, axis=1).max()):.2f}° at most, r {r[0, 1]:.4f}"
        )


def ours(person):
    fix(load(person), "reverse" if person == "xa30" else "none")


def ants_sample(person, count):
    """The seconds that ANTsPy's Affine takes for one volume, from a sample of them."""
    run = load(person)[0]
    fixed = to_ants(run.mean(run.gradients.weighted))
    volumes = [to_ants(run.volume(index + 1)) for index in range(count)]
    return (
        cpu_seconds(lambda: [load_ants().registration(fixed, v, "Affine") for v in volumes])[0]
        / count
    )


def speed():
    for person in PEOPLE[1:]:
        _, seconds, gb = in_fresh_process(ours, person)
        each, _, peer_gb = in_fresh_process(ants_sample, person, 3)
        peer = each * sum(run.gradients.weighted.sum() for run in load(person))
        print(f"{person}: {seconds:.1f} s, {gb:.2f} GB; ANTsPy {peer:.0f} s, {peer_gb:.2f} GB")


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (motion, contrast, eddy, fields, score, storage, speed)
    }
    for name in sys.argv[2:] or parts:
        parts[name]()

"""Planted motion, eddy currents, drop-outs and fields in the synthetic head."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.series import Encoding, FieldMap, Gradients
from bids_app.inputs.diffusion import read_run
from bids_app.participant.diffusion.alignment import T1W_SCORE_LIMIT, correct
from bids_app.participant.diffusion.signal import clean
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.participant.tissues import Tissues
from bids_app.runtime.parallel import local_workers
from bids_app.simulate import heads
from bids_app.simulate.diffusion import SHAPE, VOXEL_MM, even_gradients, field_at, simulate_run

GRID = heads.centred_grid(SHAPE, VOXEL_MM)
UP, DOWN, PEAK_HZ = Encoding(1, 1, 0.05), Encoding(1, -1, 0.05), 40
SIX = even_gradients(6)


def fix(runs, distortion="none", **changes):
    usual = {"references": [], "fieldmap": None, "t1w": None, "sloppy": False, "seed": 0}
    return correct(runs, distortion=distortion, engine="builtin", **usual | changes)


@cache
def still(n_directions=20, bval=1000):
    return simulate_run(seed=None, gradients=even_gradients(n_directions, bval), encoding=UP)


@cache
def brain():
    return brain_mask(still()).data


def rigid(shift, degrees):
    return from_matvec(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift)


def scan(pose, gradients=SIX, grid=GRID, **options):
    """The head simulated afresh at `pose`, with no interpolation."""
    own = {"gradients": gradients.turned(pose[:3, :3].T), "affine": np.linalg.solve(pose, grid)}
    return replace(simulate_run(seed=None, **own | options), affine=grid, gradients=gradients)


def moved(run, matrices):
    volumes = [
        ndimage.affine_transform(run.data[..., i], np.linalg.inv(m @ run.affine) @ run.affine)
        / np.linalg.det(m)
        for i, m in enumerate(matrices)
    ]
    return replace(run, data=np.stack(volumes, axis=-1).astype(np.float32))


def world(shape=SHAPE, grid=GRID):
    return np.moveaxis(apply_affine(grid, np.moveaxis(np.indices(shape), 0, -1)), -1, 0)


def field_error(done, polarity=1):
    """The share of the planted displacement that is left. A constant is a movement."""
    truth = polarity * field_at(world(), PEAK_HZ)[brain()] * 0.05 * VOXEL_MM
    return (done.displacement_mm.data[brain()] - truth).std() / truth.std()


def anatomy(pose):
    shape = (70, 86, 66)
    grid = heads.centred_grid(shape, 2.0)
    labels = heads.tissue_labels(heads.sample_points(shape, grid), 1.0)
    gm, wm, csf = (heads.to_voxels(labels == t) for t in (heads.GM, heads.WM, heads.VENTRICLE))
    t1w, *parts = (Volume(v, pose @ grid) for v in (65 * gm + 100 * wm + 25 * csf, gm, wm, csf))
    return t1w, Tissues(*parts)


@pytest.mark.parametrize(("n_directions", "bval"), [(6, 1000), (20, 2500)])
def test_a_still_head_stays_still(n_directions, bval):
    done = fix([still(n_directions, bval)])
    assert done.confounds.filter(like="trans").abs().max().max() < 0.35
    degrees = np.degrees(done.confounds.filter(like="rot").to_numpy())
    assert np.sqrt(np.mean(degrees**2)) < 0.25 and abs(degrees).max() < 0.75
    assert not done.confounds.outlier_slices.any() and not done.displacement_mm.data.any()
    assert done.covered.data.all() and np.isnan(done.t1w_score)


def test_denoising_a_small_faint_shell_invents_no_motion():
    run = still(15, 3000)
    done = fix([clean(run, engine="builtin")[0]], originals=[run])
    assert np.degrees(done.confounds.filter(like="rot").abs().max().max()) < 1
    assert done.confounds.framewise_displacement.mean() < 1.5
    assert done.series.data[:4, :4, :4, 1].std() < run.data[:4, :4, :4, 1].std() / 2


def test_motion_is_recovered_and_turns_the_gradients(rng):
    run = still()
    shifts, angles = rng.uniform(-3, 3, (2, 21, 3)) * (np.arange(21) > 0)[:, None]
    poses = np.array(list(map(rigid, shifts, angles)))
    turned = replace(moved(run, poses), gradients=run.gradients.turned(poses[:, :3, :3]))
    done = fix([turned])
    centre = brain_mask(run).centre
    expected = [apply_affine(pose, centre) - centre for pose in poses]
    np.testing.assert_allclose(done.confounds.filter(like="trans"), expected, atol=0.5)
    np.testing.assert_allclose(np.degrees(done.confounds.filter(like="rot")), angles, atol=0.5)
    np.testing.assert_allclose(
        done.series.gradients.directions, run.gradients.directions, atol=0.01
    )
    steps = abs(np.diff(np.c_[expected, 50 * np.radians(angles)], axis=0)).sum(axis=1)
    np.testing.assert_allclose(done.confounds.framewise_displacement, [np.nan, *steps], rtol=0.1)
    with local_workers(3):
        np.testing.assert_array_equal(fix([turned]).series.data, done.series.data)


def test_eddy_currents_are_undone_and_not_taken_for_motion(rng):
    run = still()
    terms = run.gradients.directions @ (rng.normal(size=(3, 4)) * [0.03, 0.03, 0.03, 1.5])
    bent = moved(run, [np.eye(4) + np.outer([0, 1, 0, 0], row) for row in terms])
    done = fix([bent])
    before, after = ((s.data - run.data)[brain()].std() for s in (bent, done.series))
    assert after < 0.45 * before
    assert done.confounds.trans_y.std() < 0.15 * terms[:, 3].std()
    assert np.corrcoef(done.confounds.eddy_shift, terms[:, 3])[0, 1] > 0.98


def test_lost_slices_are_replaced():
    run, volumes, slices = still(), [3, 3, 11, 17], [12, 20, 20, 27]
    data = run.data.copy()
    data[:, :, slices, volumes] *= np.float32([0, 0.3, 0.5, 0.75])
    done = fix([replace(run, data=data)])
    assert done.confounds.outlier_slices.tolist() == np.bincount(volumes, minlength=21).tolist()
    found, true = (
        s.data[:, :, slices, volumes] * brain()[:, :, slices] for s in (done.series, run)
    )
    np.testing.assert_allclose(found.sum(axis=(0, 1)), true.sum(axis=(0, 1)), rtol=0.03)


def test_runs_of_other_grids_gains_and_shells_are_merged():
    pose, shape = rigid([8, -18, 5], [10, -3, 4]), (48, 56, 26)
    jittered = Gradients.of(
        [995, 1010, 2000, 990, 1000, 1005, 1000], SIX.directions[[1, 2, 3, 3, 4, 5, 6]]
    )
    first = scan(np.eye(4), Gradients.join([SIX, SIX[:1]]))
    second = scan(pose, jittered, heads.centred_grid(shape, 3.3), shape=shape, noise_seed=1)
    done = fix([first, replace(second, data=second.data * 3)])
    errors = abs(np.degrees(done.confounds.filter(like="rot").to_numpy()[8:]) - [10, -3, 4])
    # The volume that is alone in its shell has only the unweighted image to go by.
    assert np.delete(errors, 2, axis=0).max() < 0.5 and errors[2].max() < 1.5
    assert np.flatnonzero(done.confounds.framewise_displacement.isna()).tolist() == [0, 8]
    # Beyond the second run's slab its volumes are predicted, and are no darker for that.
    for region in (brain(), brain() & (world()[2] > 42)):
        means = done.series.data[region].mean(axis=0)
        assert means[[8, 9, 11, 12, 13, 14]].mean() == pytest.approx(means[1:7].mean(), rel=0.03)
    assert done.covered.data[brain()].all()


def test_a_small_shift_costs_no_slice():
    shape = (44, 52, 16)
    grid = heads.centred_grid(shape, VOXEL_MM)
    parts = [
        scan(rigid([0, 0, z], [0, 0, 0]), g, grid, shape=shape)
        for z, g in ((0, SIX[:1]), (2.5, SIX[1:]))
    ]
    run = replace(parts[0], data=np.concatenate([p.data for p in parts], axis=3), gradients=SIX)
    done, inside = fix([run]), brain_mask(run).data
    assert done.confounds.trans_z[1:].mean() == pytest.approx(2.5, abs=0.4)
    assert done.covered.data[inside].all()
    top = done.series.data[:, :, -1][inside[:, :, -1]]
    assert top[:, 1:].mean() > 0.8 * parts[1].data[:, :, -1][inside[:, :, -1]].mean()


@pytest.mark.parametrize("axis", range(3))
def test_opposite_encodings_give_the_field_despite_movement(axis):
    up, down = (Encoding(axis, sign, 0.05) for sign in (1, -1))
    run = scan(np.eye(4), encoding=up, field_hz=PEAK_HZ)
    other = scan(
        rigid([2, 3, -2], [2, 0, -3]), SIX[:1], encoding=down, field_hz=PEAK_HZ, noise_seed=1
    )
    done = fix([run], "reverse", references=[replace(other, data=other.data / 2)])
    assert field_error(done) < 0.3
    before, after = ((a.data - b.data)[brain()].std() for a, b in (done.before, done.after))
    assert after < 0.35 * before


def test_no_field_is_found_where_there_is_none():
    runs = [scan(np.eye(4), encoding=UP), scan(np.eye(4), SIX[1:], encoding=DOWN, noise_seed=1)]
    assert fix(runs, "reverse").displacement_mm.data[brain()].std() < 0.35


@pytest.mark.parametrize("echo_gap_s", [None, 0.02])
def test_a_field_map_is_unwrapped_and_placed(rng, echo_gap_s):
    pose = rigid([3, -4, 2], [3, 0, -2])
    magnitude = scan(pose, SIX[:1]).b0
    hz = field_at(world(grid=np.linalg.solve(pose, GRID)), PEAK_HZ)
    hz = np.where(magnitude.data > 200, hz, rng.uniform(-200, 200, SHAPE))
    values = np.angle(np.exp(2j * np.pi * hz * echo_gap_s)) if echo_gap_s else hz
    fieldmap = FieldMap(magnitude, magnitude.like(values.astype(np.float32)), echo_gap_s)
    done = fix([scan(np.eye(4), encoding=DOWN, field_hz=PEAK_HZ)], "fieldmap", fieldmap=fieldmap)
    assert field_error(done, polarity=-1) < 0.1


def test_a_distant_t1w_gives_the_field_without_a_polarity():
    pose = rigid([60, -90, 40], [18, -5, 8])
    run = replace(scan(np.eye(4), encoding=DOWN, field_hz=PEAK_HZ), encoding=Encoding(1))
    done = fix([run], "t1w", t1w=anatomy(pose))
    assert field_error(done, polarity=-1) < 0.75
    places = world()[:, brain()].T
    assert abs(apply_affine(done.to_t1w, places) - apply_affine(pose, places)).mean() < 0.7
    np.testing.assert_allclose(done.series.affine, done.to_t1w @ GRID)
    expected = SIX.turned(pose[:3, :3]).directions
    np.testing.assert_allclose(done.series.gradients.directions, expected, atol=0.02)
    assert done.t1w_score > T1W_SCORE_LIMIT


def test_a_t1w_of_noise_fails_its_score(rng):
    t1w, tissues = anatomy(np.eye(4))
    noise = t1w.like(rng.random(t1w.data.shape) * (t1w.data > 0))
    assert fix([still(6)], t1w=(noise, tissues), sloppy=True).t1w_score < T1W_SCORE_LIMIT


def test_unusable_inputs_are_named():
    run = still(6)
    empty = run.b0.like(0 * run.b0.data)
    with pytest.raises(DataError, match="second has nothing but zeros"):
        fix([run, replace(run, name="second", data=0 * run.data)])
    with pytest.raises(DataError, match="second covers 0%"):
        fix([run, replace(run, name="second", affine=rigid([0, 0, 500], [0, 0, 0]) @ GRID)])
    with pytest.raises(DataError, match="second could not be aligned"):
        fix([run, replace(run, name="second", affine=rigid([0, 0, 0], [0, 0, 42]) @ GRID)])
    with pytest.raises(DataError, match="no b-value in common"):
        fix([run, scan(np.eye(4), even_gradients(6, 2000, 0), encoding=DOWN)], "reverse")
    with pytest.raises(DataError, match="shows no head"):
        fix([run], "fieldmap", fieldmap=FieldMap(empty, empty))


def test_real_opposite_encodings_come_together(real_data):
    folder = real_data / "raw" / "bids-dwi" / "sub-xa30" / "dwi"
    runs = [read_run(path) for path in sorted(folder.glob("*.nii.gz"))]
    done = fix(runs, "reverse", sloppy=True)
    inside = brain_mask(done.series).data
    before = (runs[0].data - runs[1].data)[inside][:, 1:].mean(axis=1)
    after = np.subtract(*np.split(done.series.data[inside], 2, axis=1))[:, 1:].mean(axis=1)
    assert after.std() < before.std() / 2
    assert done.confounds.filter(like="trans").abs().max().max() < 2

import re
from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from bids_app.formats.series import Encoding, Gradients, Run, bvec_axes
from bids_app.inputs.diffusion import read_run
from bids_app.participant.diffusion.signal.gradient_check import check_gradients
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.simulate.diffusion import even_gradients, simulate_run

FAULTS = [
    np.diag([*signs, 1.0])[list(order)]
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=2))
][1:]
REAL = ["philips32", "uih_dir-AP", "uih_dir-PA", "xa30_dir-AP", "xa30_dir-PA"]


@pytest.fixture(scope="module")
def strands():
    """A ball of straight bundles, on an oblique grid whose table is stored sagittally."""
    rng = np.random.default_rng(0)
    linear = Rotation.from_euler("xz", [25, 15], degrees=True).as_matrix() * [3, 3, 4]
    voxels = np.moveaxis(np.indices((32, 32, 24)), 0, -1) - [15.5, 15.5, 11.5]
    points, table = voxels @ linear.T, even_gradients(12)
    rates = np.full((*points.shape[:3], len(table)), 0.8e-3)
    for axis in Rotation.random(40, random_state=0).as_matrix()[:, 0]:
        inside = np.linalg.norm(np.cross(points - rng.uniform(-28, 28, 3), axis), axis=3) < 4
        rates[inside] = 0.3e-3 + 1.4e-3 * (table.directions @ axis) ** 2
    signal = np.exp(-table.bvals * rates) * (np.linalg.norm(points, axis=3, keepdims=True) < 46)
    data = abs(signal + rng.normal(0, 0.02, signal.shape)).astype(np.float32)
    affine = from_matvec(linear)
    run = Run(data, affine, table, "strands", Encoding(), 0, bvec_axes(affine[:, [1, 2, 0, 3]]))
    return run, brain_mask(run)


def miswritten(run, fault):
    return replace(run, gradients=run.gradients.turned(run.table_axes @ fault @ run.table_axes.T))


def follow(words, rows):
    """Edit a table as a user would who read `words`."""
    rows = rows.copy()
    for step in words.split(", then "):
        named = [int(digit) - 1 for digit in re.findall(r"\d", step)]
        assert re.findall(r"\b[xyz]\b", step) == ["xyz"[row] for row in named]
        if step.startswith("negate"):
            rows[named] *= -1
        else:
            rows[named[::-1] if step.startswith("swap") else slice(None)] = rows[named]
    return rows


def same_axes(first, second):
    return np.allclose(first, second, atol=1e-6) or np.allclose(first, -second, atol=1e-6)


def shaken(run, rng, size):
    data, centre = np.empty_like(run.data), run.b0.centre
    for index in range(len(run.gradients)):
        turn = Rotation.from_rotvec(rng.uniform(-size, size, 3), degrees=True).as_matrix()
        move = from_matvec(turn, centre - turn @ centre + rng.uniform(-size, size, 3))
        data[..., index] = run.volume(index).onto(run.volume(index), move).data
    return replace(run, data=data)


def test_every_fault_is_found_and_both_its_rotation_and_its_words_mend_it(strands):
    run, mask = strands
    assert check_gradients(run, mask) == "right"
    for fault in FAULTS:
        wrong = miswritten(run, fault)
        found = check_gradients(wrong, mask)
        assert found.coherence_mended > found.coherence_given
        right = run.gradients.directions
        assert same_axes(wrong.gradients.turned(found.rotation).directions, right)
        rows = follow(found.words, (wrong.gradients.directions @ run.table_axes).T)
        assert same_axes(rows.T @ run.table_axes.T, right), found.words


def test_a_run_without_an_unweighted_volume_is_checked(strands):
    run, mask = strands
    run = replace(run, data=run.data[..., 1:], gradients=run.gradients[1:])
    assert check_gradients(run, mask) == "right"
    assert check_gradients(miswritten(run, np.diag([1, -1, 1])), mask).words == "negate row 2 (y)"


def test_data_that_cannot_tell_give_no_fault(strands, rng):
    run, mask = strands
    run = miswritten(run, FAULTS[0])
    noise = rng.rayleigh(1, run.data.shape).astype(np.float32)
    isotropic = run.data.copy()
    isotropic[..., 1:] = run.data[..., 1:].mean(axis=3, keepdims=True)
    isotropic = replace(run, data=isotropic + noise / 100)
    shuffled = Gradients(
        run.gradients.bvals,
        run.gradients.directions[[0, *1 + rng.permutation(12)]],
        run.gradients.weighted,
    )
    for unclear in (
        replace(run, data=noise),
        replace(run, data=np.ones_like(noise)),
        isotropic,
        *(replace(run, data=run.data[..., :n], gradients=run.gradients[:n]) for n in (1, 5)),
    ):
        assert check_gradients(unclear, mask) == "unclear"
    for misleading in (shaken(isotropic, rng, 3), replace(run, gradients=shuffled)):
        assert check_gradients(misleading, mask) in ("unclear", "unfit")
    scrap = np.zeros_like(mask.data)
    assert check_gradients(run, mask.like(scrap)) == "unclear"
    scrap[12:20, 12:20, 9:15] = True
    assert check_gradients(run, mask.like(scrap)) == "unclear"


def test_the_synthetic_head_is_not_faulted():
    run = simulate_run()
    assert check_gradients(run, brain_mask(run)) in ("right", "unclear")


@pytest.mark.parametrize("name", REAL)
def test_real_tables_pass_and_a_fault_in_one_is_mended(real_data, rng, name):
    run = read_run(next(real_data.glob(f"raw/bids-dwi/*/dwi/sub-{name}_dwi.nii.gz")))
    mask = brain_mask(run)
    if name.endswith("PA"):
        noise = rng.normal(0, 0.1 * np.median(run.data[mask.data]), run.data.shape)
        run = shaken(replace(run, data=abs(run.data + noise.astype(np.float32))), rng, 2)
    assert check_gradients(run, mask) == "right"
    wrong = miswritten(run, FAULTS[5 * REAL.index(name)])
    mended = wrong.gradients.turned(check_gradients(wrong, mask).rotation)
    assert same_axes(mended.directions, run.gradients.directions)


def test_a_table_in_reverse_order_is_unfit(real_data):
    run = read_run(real_data / "raw/bids-dwi/sub-xa30/dwi/sub-xa30_dir-PA_dwi.nii.gz")
    backwards = replace(run, gradients=run.gradients[np.r_[0, 20:0:-1]])
    assert check_gradients(backwards, brain_mask(run)) == "unfit"

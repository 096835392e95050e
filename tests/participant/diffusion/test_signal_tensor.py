from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.series import Gradients, Series
from bids_app.inputs.diffusion import read_run
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.participant.diffusion.signal.tensor import fit_tensor, tensor_obstacle, tensor_volumes
from bids_app.runtime.commands import run_command
from bids_app.simulate.diffusion import even_gradients, simulate_run

MEASURES = ("fa", "md", "ad", "rd")


def fit_signals(signals, gradients):
    data = np.asarray(signals, np.float32).reshape(-1, 1, 1, len(gradients))
    everywhere = Volume(np.ones(data.shape[:3], bool), np.eye(4))
    return fit_tensor(Series(data, np.eye(4), gradients), everywhere)


def shells(*sizes):
    tables = [even_gradients(count, bval, 0) for bval, count in sizes]
    return Gradients.join([even_gradients(0), *tables])


@given(st.integers(0, 1000), st.sampled_from([1e-3, 1, 1e7]), st.sampled_from([0, 1]))
def test_a_known_tensor_is_recovered_with_any_kind_of_unweighted_volume(seed, scale, direction):
    axes = Rotation.random(random_state=seed).as_matrix()
    tensor = axes @ np.diag([1.7e-3, 0.4e-3, 0.3e-3]) @ axes.T
    low = Gradients.of(np.array([60]), np.array([[0, 0, direction]]))
    table = Gradients.join([low, even_gradients(12, n_unweighted=0)])
    rates = [g @ tensor @ g if g.any() else 0.8e-3 for g in table.directions]
    fit = fit_signals(scale * np.exp(-table.bvals * rates), table)
    found = [getattr(fit, name).data.item() for name in MEASURES]
    np.testing.assert_allclose(found, [0.763415, 0.8e-3, 1.7e-3, 0.35e-3], rtol=1e-4)
    assert abs(fit.direction.data.ravel() @ axes[:, 0]) > 0.99999


def test_the_fit_is_dipys_weighted_least_squares():
    from dipy.core.gradients import gradient_table
    from dipy.reconst.dti import TensorModel

    run = simulate_run(gradients=even_gradients(15))
    mask = brain_mask(run)
    ours = fit_tensor(run, mask)
    table = gradient_table(run.gradients.bvals, bvecs=run.gradients.directions)
    theirs = TensorModel(table, fit_method="WLS").fit(run.data[mask.data])
    for name in MEASURES:
        values, expected = getattr(ours, name).data, getattr(theirs, name)
        np.testing.assert_allclose(values[mask.data], expected, atol=1e-4 * expected.max())
        assert not values[~mask.data].any()
    cosines = (ours.direction.data[mask.data] * theirs.evecs[..., 0]).sum(axis=1)
    assert abs(cosines).min() > 0.999


def test_fa_and_world_directions_agree_with_mrtrix(real_data, mrtrix, tmp_path):
    path = real_data / "raw/bids-dwi/sub-uih/dwi/sub-uih_dir-AP_dwi.nii.gz"
    tables = [str(path).replace("nii.gz", ending) for ending in ("bvec", "bval")]
    run_command(["dwi2tensor", path, "dt.mif", "-fslgrad", *tables], folder=tmp_path)
    run_command(["tensor2metric", "dt.mif", "-fa", "fa.nii", "-vector", "v.nii"], folder=tmp_path)
    fa, vectors = (Volume.load(tmp_path / name).data for name in ("fa.nii", "v.nii"))
    run = read_run(path)
    mask = brain_mask(run)
    ours = fit_tensor(run, mask)
    white = mask.data & (fa > 0.2)
    assert np.corrcoef(ours.fa.data[white], fa[white])[0, 1] > 0.98
    assert np.median(abs((ours.direction.data * vectors).sum(axis=3)[white] / fa[white])) > 0.999


@given(st.integers(0, 1000), st.sampled_from([6, 20]))
def test_any_finite_signal_gives_maps_in_range(seed, directions):
    rng = np.random.default_rng(seed)
    size = (200, directions + 1)
    signals = rng.choice([-1, 0, 1, 1], size) * 10 ** rng.uniform(-6, 6, size)
    signals[0], signals[1] = 0, 5
    fit = fit_signals(signals, even_gradients(directions))
    assert ((fit.fa.data >= 0) & (fit.fa.data <= 1)).all() and not fit.fa.data[:2].any()
    assert (fit.ad.data >= fit.rd.data).all() and (fit.rd.data >= 0).all()
    assert np.isfinite(fit.direction.data).all() and np.isfinite(fit.ad.data).all()


def test_isotropic_noise_gives_low_fa_and_one_zero_does_not_raise_it(rng):
    table = even_gradients()
    signals = np.exp(-table.bvals * 1e-3) + rng.normal(0, 0.01, (500, len(table)))
    signals[250:, 7] = 0
    fit = fit_signals(signals, table)
    assert fit.fa.data.max() < 0.1
    assert fit.md.data.mean() == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize(
    ("sizes", "used"),
    [
        ([(700, 8), (1510, 8), (3000, 30)], [0, 700, 1510]),
        ([(2000, 15), (3000, 30)], [0, 2000]),
        ([(500, 6), (2000, 60)], [0, 500, 2000]),
        ([(1000, 3), (2000, 12), (3000, 30)], [0, 1000, 2000]),
        ([(200, 8), (2000, 8), (3000, 30)], [0, 200, 2000]),
        ([(300, 8)], [0, 300]),
    ],
)
def test_the_lowest_shells_that_suffice_are_used(sizes, used):
    table = shells(*sizes)
    chosen = tensor_volumes(table)
    np.testing.assert_array_equal(chosen, np.isin(table.bvals, used))
    signals = np.where(chosen, np.exp(-table.bvals * 1e-3), 0.9)
    assert fit_signals(signals, table).md.data.item() == pytest.approx(1e-3)


def test_obstacles_are_named(rng):
    good = even_gradients(12)
    repeats = Gradients.join([even_gradients(5)] * 4)
    jitter = Rotation.from_rotvec(rng.normal(0, 0.5, (24, 3)), degrees=True).as_matrix()
    flat = Gradients.of(good.bvals, good.directions * [1, 1, 0])
    assert not tensor_obstacle(good) and not tensor_obstacle(even_gradients(6))
    assert "no diffusion-weighted" in tensor_obstacle(good[:1])
    assert "no unweighted" in tensor_obstacle(good[1:])
    assert "there are 5" in tensor_obstacle(repeats.turned(jitter))
    assert "there are 3" in tensor_obstacle(flat)
    with pytest.raises(DataError, match="6 independent"):
        fit_signals(np.ones(13), replace(good, directions=flat.directions))

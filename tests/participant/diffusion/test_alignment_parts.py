"""Interpolation, geometry and prediction, each against an independent calculation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bids_app.formats.images import Volume
from bids_app.participant.diffusion.alignment import spline
from bids_app.participant.diffusion.alignment.frames import (
    Frame,
    Points,
    eddy_derivatives,
    rigid_derivatives,
    rigid_matrix,
)
from bids_app.participant.diffusion.alignment.prediction import fill, fit_precision, from_others
from bids_app.simulate.diffusion import even_gradients
from bids_app.simulate.heads import centred_grid

SEEDS = st.integers(0, 2**16)
GRID = centred_grid((40, 40, 40), 3.0)


def blob():
    squares = ((np.indices((40, 40, 40)).T - [18, 21, 19]) ** 2 / [30, 20, 40]).sum(axis=-1)
    return Volume(np.exp(-squares).astype(np.float32), GRID)


@given(SEEDS, st.tuples(*[st.integers(1, 7)] * 3))
def test_spline_is_scipys(seed, shape):
    rng = np.random.default_rng(seed)
    image, last = rng.random(shape, np.float32), np.array(shape)[:, None] - 1
    voxels = rng.uniform(-2, last + 2, (3, 50))
    values, _ = spline.evaluate(spline.sharp(Volume(image, np.eye(4))).data, voxels)
    expected = ndimage.map_coordinates(image, voxels.clip(0, last), mode="mirror")
    np.testing.assert_allclose(values, expected, atol=1e-4)


@pytest.mark.parametrize("axis", range(3))
def test_derivatives_match_differences(rng, axis):
    points = Points(rng.uniform(-25, 25, (3, 200)), np.array([1.0, -2, 3]))
    frame = Frame(blob(), axis, rigid_matrix(rng.normal(0, 4, 6), points.centre))
    sample = frame.sample(points)
    found = np.vstack(
        [
            rigid_derivatives(sample.slopes, points),
            eddy_derivatives(sample.values, sample.slopes, frame.direction, points),
        ]
    )
    for derivative, step in zip(found, 0.1 * np.eye(14), strict=True):
        ahead, behind = (
            replace(frame.moved(rigid_matrix(s, points.centre)), eddy=s[6:]).sample(points).values
            for s in (step, -step)
        )
        np.testing.assert_allclose(derivative, (ahead - behind) / 0.2, atol=2e-5)


@given(SEEDS, st.integers(0, 2))
def test_distortion_conserves_signal(seed, axis):
    rng, image = np.random.default_rng(seed), blob()
    shift = Volume(rng.normal(2, 3, (6, 6, 6)), centred_grid((6, 6, 6), 25.0))
    pose = rigid_matrix(rng.normal(0, 3, 6), np.zeros(3))
    frame = Frame(image, axis, pose, shift, rng.normal(0, 2, 8))
    values = frame.sample(Points.of_grid(image, np.zeros(3))).values
    assert values.sum() == pytest.approx(image.data.sum(), rel=2e-3)


def test_prediction_follows_direction_but_not_noise(rng):
    directions, runs = even_gradients(30, n_unweighted=0).directions, np.zeros(30)
    fibres = rng.normal(size=(3, 2000))
    signal = np.exp(-((directions @ fibres) ** 2) / (fibres**2).sum(axis=0))
    noise = rng.normal(0, 0.05, signal.shape)
    others = from_others(fit_precision(signal + noise, directions, runs))
    assert not np.diag(others).any()
    assert (others @ (signal + noise) - signal).std() < 0.8 * noise.std()
    of_noise = from_others(fit_precision(noise, directions, runs)) @ noise
    assert of_noise.std() < 1.2 * noise.std() / np.sqrt(29)


def test_what_repeats_of_a_direction_share_is_not_taken_for_noise(rng):
    directions = np.tile(even_gradients(40, n_unweighted=0).directions, (2, 1))
    values = np.tile(rng.normal(size=(40, 2000)), (2, 1)) + rng.normal(0, 0.1, (80, 2000))
    others = from_others(fit_precision(values, directions, np.zeros(80)))
    assert (others @ values - values).std() < 0.2


@given(SEEDS)
def test_filling_minimises_the_misfit_and_changes_nothing_else(seed):
    rng = np.random.default_rng(seed)
    values, missing = rng.random((12, 80)), rng.random((12, 80)) < 0.2
    precision = fit_precision(values, even_gradients(12, n_unweighted=0).directions, np.zeros(12))
    filled = np.where(missing, np.nan, values)
    fill(filled, missing, precision)
    np.testing.assert_array_equal(filled[~missing], values[~missing])
    np.testing.assert_allclose((precision @ filled)[missing], 0, atol=1e-6)

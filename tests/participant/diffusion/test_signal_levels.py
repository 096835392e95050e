from dataclasses import replace

import numpy as np
import pytest

from bids_app.formats.series import Gradients
from bids_app.inputs.diffusion import read_run
from bids_app.participant.diffusion.signal import levels
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.simulate.diffusion import even_gradients, simulate_run


@pytest.fixture(scope="module")
def head():
    table = even_gradients(18)
    thirds = [part for start in (1, 7, 13) for part in (table[:1], table[start : start + 6])]
    run = simulate_run(gradients=Gradients.join([*thirds, table[:1]]))
    return run, brain_mask(run)


def damaged(run, where, factor):
    data = run.data.copy()
    data[where] *= factor
    return replace(run, data=data)


@pytest.mark.parametrize(
    ("where", "factor", "expected"),
    [
        (np.s_[..., 5], 0.7, [5]),
        (np.s_[..., :26, 9], 0.3, [9]),
        (np.s_[..., 7], 0.6, [7]),
        (np.s_[..., 18:21, 5], 0.2, []),
        (np.s_[..., 5], 1, []),
    ],
)
def test_only_a_volume_that_is_dark_in_most_slices_is_dropped(head, where, factor, expected):
    run, mask = head
    kept, dark = levels.drop_dark_volumes(damaged(run, where, factor), mask)
    assert dark.tolist() == expected
    np.testing.assert_array_equal(kept.gradients.bvals, np.delete(run.gradients.bvals, expected))


def test_a_lost_slice_of_the_only_unweighted_volume_is_bridged(head):
    run, mask = head
    run = replace(run, data=run.data[..., :7], gradients=run.gradients[:7])
    assert levels.bridge_unweighted_slices(run, mask)[1] == 0
    mended, count = levels.bridge_unweighted_slices(damaged(run, np.s_[..., 20, 0], 0.3), mask)
    assert count == 1
    assert mended.data[..., 20, 0].mean() == pytest.approx(run.data[..., 20, 0].mean(), rel=0.02)


@pytest.mark.parametrize("change", [0, -0.1, 0.05])
def test_drift_is_measured_and_removed(head, change):
    run, mask = head
    steady, found = levels.remove_drift(damaged(run, ..., np.linspace(1, 1 + change, 22)), mask)
    assert found == pytest.approx(change, abs=0.002)
    np.testing.assert_allclose(steady.data, run.data, rtol=0.002)


def test_the_real_runs_are_left_as_they_are(real_data):
    paths = list(real_data.glob("raw/bids-dwi/*/dwi/*.nii.gz"))
    assert len(paths) == 5
    for run in map(read_run, paths):
        mask = brain_mask(run)
        for step in (
            levels.drop_dark_volumes,
            levels.bridge_unweighted_slices,
            levels.remove_drift,
        ):
            assert step(run, mask)[0] is run

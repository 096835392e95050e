"""The index from skeleton voxels to streamlines, and its file."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_app.errors import DataError
from bids_app.formats import tractogram
from bids_app.formats.images import Volume
from bids_app.formats.tractogram import load_index, save_index
from bids_app.participant.connectome.tractography.nodes import NodeFinder
from bids_app.participant.connectome.tractography.streamlines import Streamlines
from bids_app.participant.connectome.tractography.tally import Tally
from bids_app.study.tractogram import TractogramIndex

N_NODES = {"coarse": 3, "fine": 7}


def random_case(seed):
    rng = np.random.default_rng(seed)
    walks = [rng.normal(0, 1, (rng.integers(2, 12), 3)).cumsum(axis=0) for _ in range(150)]
    lines = [(walk + rng.uniform(-3, 3, 3)).astype(np.float32) for walk in walks]
    affine = np.array([[2, 0, 0, -5], [0, 2, 0, -5], [0, 0, 2, -5], [0, 0, 0, 1.0]])
    nodes = {name: Volume(rng.integers(0, n + 1, (6, 6, 6)), affine) for name, n in N_NODES.items()}
    points = rng.uniform(-3, 3, (120, 3))
    points[::7] = np.nan
    tally = Tally(nodes, N_NODES, points)
    for batch in lines[:40], lines[40:]:
        tally.add(Streamlines.of(batch))
    return lines, nodes, points, tally.index(10 * np.arange(120))


def meets(line, corners):
    """Whether any step meets any unit cube, by clipping it between each pair of faces."""
    start, step = line[:-1, None].astype(float), np.diff(line.astype(float), axis=0)[:, None]
    times = np.sort([(corners - start) / step, (corners + 1 - start) / step], axis=0)
    return (times[0].max(axis=-1).clip(0) <= times[1].min(axis=-1).clip(None, 1)).any()


@given(st.integers(0, 1000), st.lists(st.integers(0, 119), max_size=30))
def test_networks_match_brute_force(seed, voxels):
    lines, nodes, points, index = random_case(seed)
    passing = [line for line in lines if meets(line, np.floor(points[voxels]))]
    for atlas, n in N_NODES.items():
        expected, find = np.zeros((n, n), int), NodeFinder(nodes[atlas])
        for first, last in (find(line[[0, -1]]) for line in passing):
            if first and last and first != last:
                expected[[first - 1, last - 1], [last - 1, first - 1]] += 1
        np.testing.assert_array_equal(index.network(np.array(voxels), atlas), expected)


def test_gaps_of_one_two_and_three_bytes_are_read_back():
    chosen = np.cumsum([1, 127, 128, 129, 16_383, 16_384, 50_000]) - 1
    ends = np.column_stack(np.divmod(np.arange(90_000), 300)) + np.array([1, 301])
    n_crossed = np.isin(np.arange(90_000), chosen).astype(np.int32)
    cells, crossed = np.zeros(1, np.int32), np.zeros(len(chosen), np.int32)
    index = TractogramIndex.build(cells, cells, crossed, n_crossed, {"a": ends}, {"a": 600})
    assert len(index.gaps) == 1 + 1 + 2 + 2 + 2 + 3 + 3
    found = np.argwhere(np.triu(index.network(np.array([True]), "a"))) + 1
    np.testing.assert_array_equal(found, ends[chosen])


@pytest.fixture
def saved(tmp_path):
    index, path = random_case(0)[-1], tmp_path / "index.npz"
    save_index(path, index)
    return index, path


def test_a_saved_index_answers_the_same(saved):
    index, path = saved
    loaded, voxels = load_index(path), np.arange(40)
    np.testing.assert_array_equal(loaded.skeleton_voxels, index.skeleton_voxels)
    for atlas in N_NODES:
        assert index.network(voxels, atlas).any()
        np.testing.assert_array_equal(loaded.network(voxels, atlas), index.network(voxels, atlas))


@pytest.mark.parametrize("length", [0, 10, 900])
def test_a_truncated_index_is_refused(saved, length):
    _, path = saved
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(DataError, match="damaged"):
        load_index(path)


def test_a_later_format_is_refused(saved, monkeypatch):
    monkeypatch.setattr(tractogram, "FORMAT_VERSION", 0)
    with pytest.raises(DataError, match="Upgrade"):
        load_index(saved[1])

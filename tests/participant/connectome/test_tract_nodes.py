"""Tissues without a T1w image, the placing of nodes, and the nodes at streamlines' ends."""

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.streamlines import Tractogram, save
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.inputs.atlases import CEREBELLUM, NUCLEI
from bids_app.participant.connectome.tractography import (
    connect,
    place_nodes,
    tissues_from_diffusion,
)
from bids_app.participant.connectome.tractography.nodes import NodeFinder
from bids_app.participant.diffusion.signal.tensor import fit_tensor
from bids_app.participant.tissues import Tissues
from bids_app.runtime.commands import run_command
from bids_app.simulate import heads
from bids_app.simulate.diffusion import simulate_run
from bids_app.study.tractogram import count_edges


def place(tissues, labels, deep="", into_white_mm=0):
    """Profiles across slabs, a character a millimetre: Grey, White or fluid (-), and labels."""

    def slabs(values):
        return Volume(np.tile(np.array(values)[:, None, None], (1, 3, 3)), np.eye(4))

    maps = Tissues(*(slabs([float(t == kind) for t in tissues]) for kind in "GW-"))
    atlas, parts = (
        slabs([*map(int, text.replace(".", "0").ljust(len(tissues), "0"))])
        for text in (labels, deep)
    )
    placed = place_nodes(atlas, maps, parts, into_white_mm=into_white_mm)
    return "".join(map(str, placed.data[:, 1, 1])).replace("0", ".")


def test_grey_matter_takes_the_nearest_label_within_reach():
    assert place("WWGGGGGGGGGGGG", ".11....2") == "..1112222222.."


def test_labels_do_not_cross_a_fissure():
    assert place("WGGG-GGGGW", ".111....2.") == ".111.2222."
    assert place("WGGG-GGGGW", ".1111..22.") == ".111.2222."


def test_labels_do_not_cross_white_matter():
    assert place("GGWWWG-", "111") == "11....."


def test_labels_spread_into_white_matter_only():
    assert place("--GGWWWWWWGG-", "..11......22.", into_white_mm=2) == "..1111..2222."


@pytest.mark.parametrize("part", [NUCLEI, CEREBELLUM])
def test_cortex_does_not_claim_deep_structures(part):
    assert place("GGGGGGWW", "1111", f"...{part}{part}{part}{part}", 2) == "111....."


def test_a_nucleus_keeps_its_white_looking_part_and_claims_no_cortex():
    assert place("GGGGWWWW", "...222", "..11111") == "..22222."


def test_end_nodes_match_tck2connectome(mrtrix, rng, tmp_path):
    linear = Rotation.from_rotvec([0.2, 0.1, -0.3]).as_matrix() * [-1.0, 1.25, 1.5]
    labels = rng.integers(1, 9, (20, 16, 14)) * (rng.random((20, 16, 14)) < 0.06)
    nodes = Volume(labels, from_matvec(linear, [3, -8, 5]))
    ends = apply_affine(nodes.affine, rng.uniform(-1, labels.shape, (2000, 2, 3))).astype("f4")
    nodes.save(tmp_path / "nodes.nii", np.uint16)
    save(Tractogram(list(ends), affine_to_rasmm=np.eye(4)), str(tmp_path / "lines.tck"))
    find = NodeFinder(nodes)
    options = ["-symmetric", "-zero_diagonal", "-assignment_radial_search", find.radius_mm]
    files = ["lines.tck", "nodes.nii", "matrix.csv", "-out_assignments", "ends.txt"]
    run_command(["tck2connectome", *files, *options, "-nthreads", 0], folder=tmp_path)
    found = find(ends)
    assert 0.2 < (found > 0).mean() < 0.8
    np.testing.assert_array_equal(found, np.loadtxt(tmp_path / "ends.txt"))
    theirs = np.loadtxt(tmp_path / "matrix.csv", delimiter=",")
    np.testing.assert_array_equal(count_edges(found, 8), theirs)


@pytest.fixture(scope="module")
def head():
    """A run, its mask, FA and MD, a prior that is blurred and out of place, and the truth."""
    run = simulate_run(seed=None)
    labels = heads.tissue_labels(heads.sample_points(run.data.shape[:3], run.affine), 1.0)
    kinds = [heads.GM], [heads.WM], [heads.CSF, heads.VENTRICLE]
    truth = [run.b0.like(heads.to_voxels(np.isin(labels, kind))) for kind in kinds]
    mask = run.b0.like(sum(tissue.data for tissue in truth) > 0.9)
    shift = from_matvec(np.eye(3), [3, -2, 2])
    prior = Tissues(*(tissue.smooth(8).onto(mask, shift) for tissue in truth))
    tensors = fit_tensor(run, mask)
    return (run, mask, tensors.fa, tensors.md, prior), Tissues(*truth)


def test_diffusion_improves_on_the_templates_tissues(head):
    arguments, truth = head
    found, inside = tissues_from_diffusion(*arguments), arguments[1].data

    def wrong(tissues):
        return np.mean(((tissues.wm.data > 0.5) != (truth.wm.data > 0.5))[inside])

    assert wrong(found) < 0.7 * wrong(arguments[-1])
    assert found.csf.data[inside & (truth.csf.data > 0.9)].mean() > 0.9
    np.testing.assert_allclose(found.gm.data + found.wm.data + found.csf.data, inside, atol=1e-5)


def test_a_template_out_of_place_is_refused(head):
    (*arguments, prior), _ = head
    with pytest.raises(DataError, match="outside the diffusion images' brain mask"):
        tissues_from_diffusion(
            *arguments, Tissues(prior.gm, prior.wm.like(0 * prior.wm.data), prior.csf)
        )


def test_the_synthetic_heads_arcs_join_its_hemispheres(head):
    arguments, _ = head
    run, mask = arguments[:2]
    tissues, deep = tissues_from_diffusion(*arguments), mask.like(np.zeros(mask.data.shape, int))
    x, y, _ = np.indices(mask.data.shape) - (np.reshape(mask.data.shape, (3, 1, 1, 1)) - 1) / 2
    nodes = place_nodes(mask.like(1 + (x > 0) + 2 * (y > 0)), tissues, deep, into_white_mm=2)
    result = connect(
        run, mask, tissues, deep, {"quarters": nodes}, {"quarters": 4}, np.full((3, 3), np.nan),
        skeleton_voxels=np.arange(3), engine="builtin", n_seeds=6000, n_streamlines=2000, seed=0,
        trx=None,
    )  # fmt: skip
    matrix = result.matrices["quarters"]
    assert min(matrix[0, 1], matrix[2, 3]) > 3 * max(matrix[0, 3], matrix[1, 2], 10)
    assert not result.index.network(np.arange(3), "quarters").any()


def test_a_gap_between_two_regions_is_shared_evenly():
    labels = np.zeros((7, 30, 30), np.int32)
    labels[:2], labels[5:] = 1, 2
    grey, none = (Volume(np.full(labels.shape, value, np.float32), np.eye(4)) for value in (1, 0))
    nodes = place_nodes(grey.like(labels), Tissues(grey, none, none), none, into_white_mm=0)
    assert np.mean(nodes.data[3] == 1) == pytest.approx(0.5, abs=0.08)

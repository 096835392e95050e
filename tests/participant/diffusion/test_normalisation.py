import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.inputs.diffusion import read_run
from bids_app.participant.anatomy.registration import Warp
from bids_app.participant.diffusion.normalisation import normalise_fa, prepare_fa
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.participant.diffusion.signal.tensor import fit_tensor
from bids_app.simulate import heads
from bids_app.simulate.diffusion import even_gradients, simulate_run

SEED = 3


def fa_of(run):
    return fit_tensor(run, brain_mask(run)).fa


@pytest.fixture(scope="module")
def template():
    return fa_of(simulate_run(seed=None, gradients=even_gradients(12), noise_sd=2))


@pytest.fixture(scope="module")
def person():
    return fa_of(simulate_run(seed=SEED, gradients=even_gradients(12)))


def register(template, fa, folder):
    paths = folder / "forward.h5", folder / "inverse.h5"
    return normalise_fa(template, fa, *paths, sloppy=True, seed=0), *map(Warp, paths)


def test_the_rim_is_dimmed_but_tracts_and_end_slices_are_kept():
    fa = np.zeros((12, 12, 6), np.float32)
    fa[2:10, 2:10] = 0.9
    fa[3:9, 3:9] = 0.1
    fa[2:10, 5:8] = 0.6
    fa[5, 3, 2], fa[0, 0, 0], fa[0, 5, 3] = 1.2, np.nan, 0.8
    prepared = prepare_fa(Volume(fa, np.eye(4))).data
    np.testing.assert_array_equal(prepared[3:9, 3:9], np.minimum(fa[3:9, 3:9], 1))
    np.testing.assert_allclose(prepared[2:10, 9], 0.1, rtol=1e-5)
    np.testing.assert_allclose(prepared[2:10, 6], 0.6, rtol=1e-5)
    assert not prepared[:2].any()


@pytest.mark.parametrize("coverage", ["whole", "cropped", "zero-filled"])
def test_a_known_deformation_is_recovered_from_a_far_tilted_start(
    template, person, coverage, tmp_path
):
    slab = np.arange(person.data.shape[2]) >= 19
    fa = {
        "whole": person,
        "cropped": person.crop(np.s_[0:, 0:, 19:]),
        "zero-filled": person.like(person.data * slab),
    }[coverage]
    turn = Rotation.from_euler("xyz", [30, -15, 20], degrees=True).as_matrix()
    placed = Volume(fa.data, from_matvec(turn, [90, -140, 60]) @ fa.affine)
    quality, forward, inverse = register(template, placed, tmp_path)

    white = fa.data > 0.3
    own = apply_affine(fa.affine, np.argwhere(white)).T
    truth = heads.to_template(own, np.random.default_rng(SEED))
    assert np.linalg.norm(inverse.points(placed)[:, white] - truth, axis=0).mean() < 2
    assert quality["template_correlation"] > 0.85 and quality["smallest_jacobian"] > 0.2
    filled = forward.pull(placed, template).data[template.data > 0.3] > 0.1
    assert filled.mean() == pytest.approx(white.sum() / (person.data > 0.3).sum(), abs=0.06)


def test_a_map_without_white_matter_is_refused(template, person, tmp_path):
    with pytest.raises(DataError, match="no white matter"):
        register(template, person.like(person.data / 10), tmp_path)


def test_a_real_slab_passes_and_its_shuffled_voxels_fail(real_data, rng, tmp_path):
    template = Volume.load(real_data / "resources/fsl/FMRIB58_FA_1mm.nii.gz")
    template = template.like(template.data / 10_000).trim().coarsen(3.0)
    fa = fa_of(read_run(real_data / "raw/bids-dwi/sub-uih/dwi/sub-uih_dir-AP_dwi.nii.gz"))
    quality, forward, _ = register(template, fa, tmp_path)
    assert quality["template_correlation"] > 0.75
    assert 0.6 < (forward.pull(fa, template).data[template.data > 0.2] > 0).mean() < 0.8
    fa.data[fa.data > 0] = rng.permutation(fa.data[fa.data > 0])
    assert register(template, fa, tmp_path)[0]["template_correlation"] < 0.4

"""Each piece of the anatomical workflow alone, against answers known by other means."""

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from nilearn.image import smooth_img
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.participant.anatomy import quality
from bids_app.participant.anatomy.averaging import average_runs
from bids_app.participant.anatomy.normalisation import carry, jacobian
from bids_app.participant.anatomy.pose import find_pose
from bids_app.participant.anatomy.reading import read_t1w
from bids_app.participant.anatomy.registration import LPS, Warp, load_ants
from bids_app.participant.anatomy.segmentation import ContrastError, segment
from bids_app.participant.anatomy.template import Template
from bids_app.participant.limits import failures
from bids_app.simulate.heads import write_head, write_template

SEEDS = st.integers(0, 2**32 - 1)
THREE_MM = np.diag([3.0, 3.0, 3.0, 1.0])


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return Template.load(write_template(tmp_path_factory.mktemp("template")))


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    path = tmp_path_factory.mktemp("head") / "T1w.nii.gz"
    write_head(path, seed=0)
    return path


def turned(degrees, shift):
    return from_matvec(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift)


@given(SEEDS)
def test_trimming_and_putting_back_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    data = np.pad(rng.uniform(1, 2, (3, 4, 5)), rng.integers(0, 4, (3, 2)))
    whole = Volume(data, turned(rng.uniform(-90, 90, 3), rng.normal(0, 50, 3)) @ THREE_MM)
    np.testing.assert_array_equal(whole.trim().uncrop(whole).data, data)
    np.testing.assert_allclose(whole.trim(20).centre, whole.centre, atol=1e-6)


def test_smoothing_matches_nilearn(rng):
    volume = Volume(np.pad(rng.random((8, 8, 8)), 16), np.diag([1.0, 2.0, 3.0, 1.0]))
    expected = smooth_img(nib.Nifti1Image(volume.data, volume.affine), 8).get_fdata()
    np.testing.assert_allclose(volume.smooth(8).data, expected, atol=1e-6)


def test_modulation_through_two_known_transforms(tmp_path, template):
    first = turned([10, -5, 20], [4, -6, 3]) @ np.diag([1.1, 0.9, 1.2, 1])
    second = turned([0, 15, 0], [-8, 2, 0]) @ np.diag([0.8, 1, 1, 1])
    ants, paths = load_ants(), [tmp_path / "first.mat", tmp_path / "second.mat"]
    for path, matrix in zip(paths, (LPS @ first @ LPS, LPS @ second @ LPS), strict=True):
        transform = ants.create_ants_transform(matrix=matrix[:3, :3], translation=matrix[:3, 3])
        ants.write_transform(transform, str(path))
    warp, grid = Warp(*paths), template.gm.grid(4.0, margin_mm=30)

    expected = apply_affine(second @ first @ grid.affine, [5, 6, 7])
    np.testing.assert_allclose(warp.points(grid)[:, 5, 6, 7], expected, atol=0.01)
    stretch = jacobian(warp, grid).data
    np.testing.assert_allclose(stretch, 1.1 * 0.9 * 1.2 * 0.8, rtol=1e-3)
    modulated = grid.like(carry(template.gm, warp, grid).data * stretch)
    assert modulated.total_ml == pytest.approx(template.gm.total_ml, rel=0.005)


@pytest.mark.parametrize("degrees", [(35, 0, 0), (-20, 10, -20), (0, -20, 20)])
def test_the_brain_is_found_wherever_the_header_puts_it(head, template, degrees):
    image, move = read_t1w(head), turned(degrees, [90, -140, 60])
    pose = find_pose(Volume(image.data, move @ image.affine), template.t1w)
    assert np.linalg.norm(pose[:3, 3] - move[:3, 3]) < 12


def test_segmentation_follows_the_image_where_the_prior_is_wrong(template, rng):
    gm, wm, inside = template.gm.data.copy(), template.wm.data, template.mask.data
    lesion = np.zeros_like(inside)
    lesion[:10, 25:37, 18:30] = True
    gm[lesion] = 0
    shading = np.exp(np.linspace(-0.15, 0.15, gm.shape[2]))
    image = (25 + 40 * gm + 75 * wm) * shading + rng.normal(0, 2.5, gm.shape)
    brain = template.gm.like((image * inside).astype(np.float32))

    found = segment(brain, template.gm.smooth(6), template.wm.smooth(6))
    assert found.gm.data[lesion].sum() < 0.15 * template.gm.data[lesion].sum()
    assert np.abs(found.gm.data - gm)[inside].mean() < 0.05
    assert np.abs(found.wm.data - wm)[inside].mean() < 0.03
    np.testing.assert_allclose((found.csf.data + found.gm.data + found.wm.data), inside, atol=1e-5)


def test_t2_contrast_is_refused(template):
    t2w = template.t1w.like((130 - template.t1w.data) * template.mask.data)
    with pytest.raises(ContrastError):
        segment(t2w, template.gm, template.wm)


def test_cut_area_is_the_cross_section_at_the_edge():
    tissue = np.zeros((20, 20, 20))
    tissue[5:15, 5:15, 10:] = 1
    assert quality.cut_area_cm2(Volume(tissue, np.diag([1.0, 2, 3, 1]))) == pytest.approx(2.0)


def test_a_quality_measure_that_is_not_a_number_fails():
    good = {name: np.clip(0, low, high) for name, (low, high, _) in quality.LIMITS.items()}
    assert failures(good, quality.LIMITS) == []
    (failure,) = failures(good | {"template_correlation": np.nan}, quality.LIMITS)
    assert "registration to the template failed" in failure


def test_runs_are_aligned_and_their_noise_averaged(head, tmp_path, rng):
    clean = read_t1w(head)
    paths = [tmp_path / "1.nii", tmp_path / "2.nii"]
    noisy = [clean.data + 20 + rng.normal(0, 5, clean.data.shape) for _ in paths]
    clean.like(noisy[0]).save(paths[0])
    Volume(3 * noisy[1], turned([4, -3, 2], [5, 3, -4]) @ clean.affine).save(paths[1])
    error = average_runs(paths, seed=0).data - (clean.data + 20)
    assert error[5:-5, 5:-5, 5:-5].std() == pytest.approx(5 / np.sqrt(2), rel=0.1)


def test_runs_of_different_contrast_are_not_averaged(head, tmp_path):
    image = read_t1w(head)
    image.like((130 - image.data) * (image.data > 15)).save(tmp_path / "other.nii")
    with pytest.raises(DataError, match=r"other\.nii does not match"):
        average_runs([head, tmp_path / "other.nii"], seed=0)


def test_a_stray_nan_takes_its_neighbours_value_and_a_region_is_background(tmp_path):
    data = np.full((40, 40, 40, 1), 7, np.float32)
    data[:10] = data[20, 20, 20] = np.nan
    data[30, 30, 30] = np.inf
    nib.Nifti1Image(data, THREE_MM).to_filename(tmp_path / "T1w.nii")
    image = read_t1w(tmp_path / "T1w.nii").data
    assert not image[:10].any()
    np.testing.assert_allclose(image[10:], 7, rtol=1e-5)


def nifti(data=None, sform=THREE_MM, qform=None):
    data = np.indices((30, 30, 30), np.float32)[0] if data is None else data
    img = nib.Nifti1Image(data, None)
    img.set_sform(sform)
    img.set_qform(qform, code=int(qform is not None))
    return img


@pytest.mark.parametrize(
    ("img", "finding"),
    [
        (nifti(np.ones((30, 30, 30, 2))), "one 3D volume"),
        (nifti(np.ones((30, 30))), "one 3D volume"),
        (nifti(np.ones((30, 30, 30), np.complex64)), "not magnitudes"),
        (nifti(np.zeros((30, 30, 30))), "is blank"),
        (nifti(np.full((30, 30, 30), np.nan)), "is blank"),
        (nifti(np.pad(np.ones((4, 4, 4)), 13)), "only 2 mL"),
        (nifti(sform=None), "neither a qform nor an sform"),
        (nifti(qform=np.diag([-3.0, 3, 3, 1])), "disagree"),
        (nifti(sform=np.diag([0.003, 0.003, 0.003, 1])), "a whole brain"),
        (nifti(sform=np.diag([3.0, 3, 7, 1])), "at most 5 mm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_images_are_explained(tmp_path, img, finding):
    img.to_filename(tmp_path / "T1w.nii")
    with pytest.raises(DataError, match=rf"T1w\.nii .*{finding}.*--bids-filter-file"):
        read_t1w(tmp_path / "T1w.nii")


@pytest.mark.parametrize("kept", [0, 100, 50_000])
def test_truncated_files_are_explained(head, tmp_path, kept):
    (tmp_path / "T1w.nii.gz").write_bytes(head.read_bytes()[:kept])
    with pytest.raises(DataError, match="truncated or is not NIfTI"):
        read_t1w(tmp_path / "T1w.nii.gz")

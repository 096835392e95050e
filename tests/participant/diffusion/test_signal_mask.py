"""The mask, and the two steps that only look through it: shading and neighbour correlation."""

from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage

from bids_app.errors import DataError
from bids_app.inputs.diffusion import read_run
from bids_app.participant.anatomy.morphology import dilate, erode
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.participant.diffusion.signal.quality import neighbour_correlation
from bids_app.participant.diffusion.signal.shading import remove_bias
from bids_app.simulate import heads
from bids_app.simulate.diffusion import even_gradients, simulate_run


@pytest.fixture(scope="module")
def run():
    return simulate_run(seed=None, gradients=even_gradients(20))


@pytest.fixture(scope="module")
def points(run):
    voxels = np.moveaxis(np.indices(run.data.shape[:3]), 0, -1)
    return np.moveaxis(apply_affine(run.affine, voxels), -1, 0)


@pytest.fixture(scope="module")
def brain(run, points):
    return run.b0.like(heads.tissue_labels(points, gm_scale=1.0) <= heads.WM)


def take(run, volumes):
    return replace(run, data=run.data[..., volumes], gradients=run.gradients[volumes])


def scaled(run, field):
    return replace(run, data=(run.data * np.asarray(field)[..., None]).astype(np.float32))


def dark_centre(points):
    return 0.25 + (np.linalg.norm(points, axis=0) / 75) ** 2


@pytest.mark.parametrize("volumes", [np.s_[:], np.s_[:1], np.s_[1:]])
def test_the_mask_holds_the_brain_but_no_eye_or_scalp_under_strong_shading(
    run, points, brain, volumes
):
    data = run.data.copy()
    data[heads.tissue_labels(points, gm_scale=1.0) == heads.SCALP] *= 6
    x, y, z = points
    eye = np.sqrt((x - 42) ** 2 + (y - 72) ** 2 + (z + 40) ** 2) < 12
    nerve = (np.hypot(x - 42, z + 0.9 * y - 25) < 3) & (y > 30) & (y < 72)
    data[eye | nerve] = 1900 * np.exp(-run.gradients.bvals * 3e-3)
    mask = brain_mask(take(scaled(replace(run, data=data), 1e4 * dark_centre(points)), volumes))
    assert mask.data.dtype == bool and mask.data[brain.data].mean() > 0.99
    assert not mask.data[eye].any()
    assert (mask.data & ~dilate(brain, 8).data).sum() < 10


@pytest.mark.parametrize("zero_filled", [False, True])
def test_a_slab_keeps_its_end_slices_and_its_opened_ventricles(run, points, brain, zero_filled):
    slab = (points[2, 0, 0] > 8) & (points[2, 0, 0] < 45)
    data = run.data * (heads.tissue_labels(points, gm_scale=1.0) != heads.VENTRICLE)[..., None]
    if zero_filled:
        mask = brain_mask(replace(run, data=data * slab[:, None])).data[:, :, slab]
    else:
        mask = brain_mask(replace(run, data=data[:, :, slab])).data
    assert mask[erode(brain, 4).data[:, :, slab]].all()


def test_blank_images_and_noise_have_no_brain(run, rng):
    for data in (np.zeros_like(run.data), rng.rayleigh(1, run.data.shape).astype(np.float32)):
        with pytest.raises(DataError, match="No brain was found in simulated"):
            brain_mask(replace(run, data=data))


@pytest.mark.parametrize("name", ["uih_dir-AP", "xa30_dir-PA"])
def test_real_masks_are_solid_and_agree_with_median_otsu(real_data, name):
    from dipy.segment.mask import median_otsu

    run = read_run(next(real_data.glob(f"raw/bids-dwi/*/dwi/sub-{name}_dwi.nii.gz")))
    mask, (_, peer) = brain_mask(run).data, median_otsu(run.b0.data, median_radius=2, numpass=2)
    assert 2 * (mask & peer).sum() / (mask.sum() + peer.sum()) > 0.9
    assert ndimage.label(mask)[1] == 1
    np.testing.assert_array_equal(ndimage.binary_fill_holes(mask), mask)


def test_planted_shading_goes_and_ratios_between_volumes_stay(run, points, brain):
    field = np.exp(points[0] / 200) * np.sqrt(dark_centre(points))
    shaded = scaled(run, field * (points[2] < 50))
    flat = remove_bias(shaded, brain)
    seen = brain.data & (points[2] < 50)
    assert np.log(flat.b0.data / run.b0.data, where=seen, out=0 * field)[seen].std() < 0.03
    assert np.log(field[seen]).std() > 0.18 and np.isfinite(flat.data).all()
    ratios = flat.data[seen] / shaded.data[seen]
    assert np.ptp(ratios, axis=1).max() < 1e-5
    assert np.log(ratios).mean() == pytest.approx(0, abs=1e-3)


def test_an_even_image_is_left_alone(run, brain):
    assert np.log(remove_bias(run, brain).b0.data / run.b0.data)[brain.data].std() < 0.01


def test_neighbour_correlation_falls_with_damage(run, brain, rng):
    intact = neighbour_correlation(run, brain)
    dropouts = replace(run, data=run.data * (rng.random(run.data.shape[2:]) > 0.2))
    assert neighbour_correlation(dropouts, brain) < 0.4 < intact
    noise = replace(run, data=rng.normal(size=run.data.shape))
    assert abs(neighbour_correlation(noise, brain)) < 0.01
    assert np.isnan(neighbour_correlation(take(run, np.s_[:2]), brain))

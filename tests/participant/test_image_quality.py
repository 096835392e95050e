import json

import numpy as np
import pytest
from scipy import ndimage

from bids_app.formats.images import FWHM_PER_SIGMA, Volume
from bids_app.inputs.mriqc import is_mriqc, read_mriqc
from bids_app.participant.image_quality import image_quality
from bids_app.participant.tissues import Tissues

RADIUS = np.linalg.norm(np.indices((72, 72, 72)) - 35.5, axis=0)
LAYER = np.digitize(RADIUS, [14, 19, 22, 24, 27])  # WM, GM, CSF, skull, scalp, air
HEAD = np.array([1000.0, 600, 200, 50, 900, 0])[LAYER]


def measure(values, *, stripped=False, gain=1.0):
    raw = Volume(values.astype(np.float32), np.diag([3.0, 3, 3, 1]))
    wm, gm, csf = (raw.like((layer == LAYER).astype(np.float32)) for layer in range(3))
    corrected, mask = raw.like(raw.data * (LAYER < 3) * gain), raw.like(LAYER < 3)
    return image_quality(raw, corrected, mask, Tissues(gm, wm, csf), stripped=stripped)


def scanned(values, sd=20):
    real, imaginary = np.random.default_rng(0).normal(0, sd, (2, *values.shape))
    return np.hypot(values + real, imaginary)


def test_a_phantom_has_the_values_that_its_noise_implies():
    image = scanned(HEAD)
    found, shares = measure(image, gain=3.0), image / np.linalg.norm(image)
    assert found["cjv"] == pytest.approx(40 / 400, rel=0.02)
    assert found["snr"] == pytest.approx(600 / 20, rel=0.02)
    assert found["cnr"] == pytest.approx(400 / (20 * np.sqrt(2 + 2 - np.pi / 2)), rel=0.02)
    # The head's median voxel is grey matter, and air is Rayleigh-distributed.
    assert found["fber"] == pytest.approx(600**2 / (2 * np.log(2) * 20**2), rel=0.05)
    most = -np.sqrt(image.size) * np.log(image.size) / 2
    assert found["efc"] == pytest.approx(np.sum(shares * np.log(shares)) / most, rel=1e-4)


def test_the_width_of_a_known_kernel_is_recovered(rng):
    smooth = ndimage.gaussian_filter(rng.normal(size=HEAD.shape), 3 / FWHM_PER_SIGMA)
    assert measure(smooth + 5, stripped=True)["fwhm"] == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(
    ("spoilt", "rise", "fall"),
    [
        (lambda: scanned(HEAD, 60), ["cjv", "efc"], ["cnr", "snr", "fber"]),
        (lambda: scanned(ndimage.gaussian_filter(HEAD, 1.2)), ["cjv", "efc", "fwhm"], ["cnr"]),
        (lambda: scanned(HEAD + 0.1 * np.roll(HEAD, 36, 1)), ["cjv", "efc"], ["cnr", "fber"]),
    ],
    ids=["noise", "blur", "ghost"],
)
def test_artefacts_move_the_measures_the_right_way(spoilt, rise, fall):
    before, after = measure(scanned(HEAD)), measure(spoilt())
    assert [name for name in rise if after[name] < 1.02 * before[name]] == []
    assert [name for name in fall if after[name] > 0.98 * before[name]] == []


def test_no_background_is_invented_and_a_blanked_face_is_no_air():
    image = scanned(HEAD)
    assert set(measure(image * (LAYER < 3), stripped=True)) == {"cjv", "snr", "fwhm"}
    assert set(measure(image * (LAYER < 5))) == {"cjv", "snr", "fwhm", "cnr", "efc"}
    whole = measure(image)
    image[:, 64:] = 0
    assert measure(image)["cnr"] == pytest.approx(whole["cnr"], rel=0.005)
    assert measure(image)["fber"] == pytest.approx(whole["fber"], rel=0.1)


def test_mriqc_is_read_from_either_file_and_a_raw_sidecar_is_not(tmp_path):
    t1w = tmp_path / "sub-1_ses-a_run-2_T1w.nii.gz"
    own = tmp_path / "sub-1/ses-a/anat/sub-1_ses-a_run-2_T1w.json"
    own.parent.mkdir(parents=True)
    own.write_text('{"EchoTime": 0.003}')
    assert not is_mriqc(tmp_path)
    assert read_mriqc([tmp_path], t1w) == {}
    own.write_text(json.dumps({"cjv": 0.4, "snr_total": 9, "fber": -1.0, "fwhm_avg": 3.5}))
    assert is_mriqc(tmp_path)
    assert read_mriqc([tmp_path / "other", tmp_path], t1w) == {"cjv": 0.4, "snr": 9, "fwhm": 3.5}
    own.unlink()
    rows = "sub-1_ses-a_run-1_T1w\t0.7\t5\nsub-1_ses-a_run-2_T1w\t0.5\t-1.0\n"
    (tmp_path / "group_T1w.tsv").write_text("bids_name\tefc\tfber\n" + rows)
    assert read_mriqc([tmp_path], t1w) == {"efc": 0.5}

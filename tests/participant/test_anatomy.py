"""The anatomical workflow from end to end, on synthetic heads and on two real ones."""

import json
import logging
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import nibabel as nib
import numpy as np
import pytest
import requests
from nibabel.affines import from_matvec
from nibabel.processing import resample_from_to
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_app.cli import fetch
from bids_app.errors import DataError, MissingInputError, UsageError, UserError
from bids_app.formats.layout import OutputLayout
from bids_app.participant.anatomy import normalisation
from bids_app.participant.anatomy.workflow import prepare, process
from bids_app.reports.citations import resolve_citations
from bids_app.simulate.heads import write_head, write_template
from bids_app.study.scan import Scan

SCAN = Scan("sub-01", "ses-pre")
OTHER_SPACE = "MNI152NLin6Asym"
TILT = from_matvec(Rotation.from_euler("xz", [20, -12], degrees=True).as_matrix(), [30, -50, 20])


def make_plan(out, resources, **changes):
    options = {
        "measures": ["gm", "wm"],
        "output_spaces": [],
        "resolution_mm": 4.0,
        "smoothing_fwhm_mm": 8.0,
        "sloppy": True,
        "seed": 0,
    }
    return prepare(OutputLayout(out), resources=resources, **options | changes)


def run(plan, path, scan=SCAN):
    return process(plan, scan, [path])


def only(folder, pattern):
    (path,) = folder.rglob(f"sub-*{pattern}.nii.gz")
    return nib.load(path)


def millilitres(img):
    return img.get_fdata().sum() * np.prod(img.header.get_zooms()) / 1000


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return write_template(tmp_path_factory.mktemp("template"))


@pytest.fixture(scope="module")
def resource_folder(tmp_path_factory, template):
    """A TemplateFlow folder with no network behind it. Its brain is ours, turned and enlarged."""
    folder = tmp_path_factory.mktemp("resources")
    home = folder / "templateflow" / f"tpl-{OTHER_SPACE}"
    home.mkdir(parents=True)
    own = nib.load(template["t1w-template"])
    affine, brain = TILT @ np.diag([1.1, 1.05, 1.1, 1]) @ own.affine, own.get_fdata()
    for ending, data in (
        ("T1w", brain + 90 * (brain == 0)),
        ("desc-brain_mask", 1.0 * (brain > 0)),
    ):
        nib.Nifti1Image(data, affine).to_filename(home / f"{home.name}_res-02_{ending}.nii.gz")
    # TemplateFlow lists what it has not downloaded as empty files.
    for ending in ("res-02_desc-brain_T1w", "res-01_desc-brain_T1w", "res-03_T1w"):
        (home / f"{home.name}_{ending}.nii.gz").touch()
    (folder / "templateflow/tpl-Child").mkdir()
    (folder / "templateflow/tpl-Child/tpl-Child_cohort-1_T1w.nii.gz").touch()
    with (
        mock.patch.dict(os.environ, NEUROSTRATA_RESOURCES=str(folder), TEMPLATEFLOW_HOME=""),
        mock.patch("requests.get", side_effect=requests.ConnectionError("no route")),
    ):
        yield folder


@pytest.fixture(scope="module")
def done(tmp_path_factory, template, resource_folder):
    folder = tmp_path_factory.mktemp("done")
    head, out = folder / "T1w.nii.gz", folder / "out"
    truth = write_head(head, seed=1)
    plan = make_plan(out, template, output_spaces=[f"{OTHER_SPACE}:res-2", "T1w"])
    record = run(pickle.loads(pickle.dumps(plan)), head)
    return SimpleNamespace(head=head, out=out, truth=truth, plan=plan, record=record)


@pytest.fixture(scope="module")
def stripped(tmp_path_factory):
    path = tmp_path_factory.mktemp("stripped") / "T1w.nii.gz"
    return path, write_head(path, seed=1, gm_scale=0.8, stripped=True)


def test_a_whole_head_gives_its_true_volumes(done):
    assert done.record.quality_failures == []
    assert "whole head" in done.record.summary["T1w image"]
    for name, true in done.truth.items():
        assert done.record.quality[name] == pytest.approx(true, rel=0.05)


def test_thinner_cortex_is_measured_in_a_stripped_head(done, stripped, template, tmp_path):
    path, truth = stripped
    record = run(make_plan(tmp_path, template, measures=["gm"]), path)
    assert record.quality_failures == []
    assert "already skull-stripped" in record.summary["T1w image"]
    assert list(record.measures) == ["gm"]
    before = millilitres(nib.load(done.out / done.record.measures["gm"]))
    loss = before - millilitres(nib.load(tmp_path / record.measures["gm"]))
    assert loss == pytest.approx(done.truth["gm_ml"] - truth["gm_ml"], rel=0.3)


@pytest.mark.parametrize("space", ["Custom*", OTHER_SPACE])
@pytest.mark.parametrize("tissue", ["GM", "WM"])
def test_modulation_conserves_volume(done, space, tissue):
    native = only(done.out, f"pre_label-{tissue}_probseg")
    modulated = only(done.out, f"space-{space}_res-?_label-{tissue}_desc-modulated_probseg")
    assert millilitres(modulated) == pytest.approx(millilitres(native), rel=0.01)


def test_maps_line_up_with_the_other_space(done, template):
    wm = only(done.out, f"space-{OTHER_SPACE}_res-2_label-WM_desc-modulated_probseg").get_fdata()
    # That space's voxels are the template's, under another affine.
    expected = nib.load(template["wm-template"]).get_fdata() > 0.5
    assert dice(wm > np.median(wm[expected]) / 2, expected) > 0.93


def test_the_record_points_to_files_on_one_grid(done):
    record = done.record
    paths = [*record.measures.values(), *record.masks.values(), record.background]
    images = [nib.load(done.out / path) for path in paths]
    assert len({(img.shape, img.affine.tobytes()) for img in images}) == 1
    assert [(done.out / figure["path"]).is_file() for figure in record.figures] == [True] * 4
    assert "[@" not in resolve_citations(record.methods)[0]
    assert json.loads(json.dumps(asdict(record), allow_nan=False)) == asdict(record)


def test_the_derivatives_are_valid_bids(done, tmp_path):
    out = shutil.copytree(done.out, tmp_path / "out")
    description = {
        "Name": "Test",
        "BIDSVersion": "1.11.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "Neurostrata"}],
        "DatasetLinks": {"raw": "../raw"},
    }
    (out / "dataset_description.json").write_text(json.dumps(description))
    (out / ".bidsignore").write_text("figures\n*_xfm.*\n")
    validator = Path(sysconfig.get_path("scripts"), "bids-validator-deno")
    result = subprocess.run(
        [validator, out, "--ignoreWarnings"],
        capture_output=True,
        text=True,
        env=os.environ | {"DENO_NO_UPDATE_CHECK": "1"},
    )
    assert result.returncode == 0, result.stdout


def test_a_rerun_redoes_only_what_changed(done, tmp_path, caplog):
    def steps_run(**changes):
        caplog.clear()
        record = run(replace(plan, **changes), done.head)
        return record, [text.split(":")[0] for text in caplog.messages if "running" in text]

    caplog.set_level(logging.DEBUG, "bids_app.runtime.cache")
    layout = OutputLayout(shutil.copytree(done.out, tmp_path / "out"))
    targets = [replace(target, layout=layout) for target in done.plan.targets]
    plan = replace(done.plan, layout=layout, targets=targets)
    assert steps_run() == (done.record, [])
    assert steps_run(smoothing_fwhm_mm=6.0)[1] == ["smoothing", "map-sidecars", "map-figure"]
    assert "registration" not in steps_run(targets=targets[:1])[1]
    assert not list(layout.root.rglob(f"sub-*{OTHER_SPACE}*"))


def test_axis_order_obliquity_and_nans_change_little(done, template, tmp_path, rng):
    img = nib.load(done.head)
    data = np.where(rng.random(img.shape) < 0.002, np.nan, img.get_fdata())
    odd = nib.Nifti1Image(data, TILT @ img.affine).as_reoriented([[2, -1], [0, 1], [1, -1]])
    odd.to_filename(tmp_path / "T1w.nii")
    record = run(make_plan(tmp_path, template), tmp_path / "T1w.nii")
    assert record.quality["gm_ml"] == pytest.approx(done.record.quality["gm_ml"], rel=0.01)
    ours = nib.load(tmp_path / record.measures["gm"]).get_fdata()
    clean = nib.load(done.out / done.record.measures["gm"]).get_fdata()
    assert np.abs(ours - clean)[clean > 0.1].mean() < 0.03


def test_a_failed_registration_is_flagged(stripped, template, tmp_path, monkeypatch):
    astray = from_matvec(np.eye(3), [0, 20, 15])
    monkeypatch.setattr(normalisation, "fit_matrix", lambda *_, **__: astray)
    record = run(make_plan(tmp_path, template), stripped[0])
    assert any("registration to the template failed" in text for text in record.quality_failures)


def test_a_mask_that_lost_part_of_the_brain_is_flagged(stripped, template, tmp_path):
    img = nib.load(stripped[0])
    data = img.get_fdata()
    data[31:, 36:, 32:] = 0
    nib.Nifti1Image(data, img.affine).to_filename(tmp_path / "T1w.nii")
    record = run(make_plan(tmp_path, template), tmp_path / "T1w.nii")
    assert any("shape of a brain" in text for text in record.quality_failures)


def test_a_wrong_contrast_is_an_error(stripped, template, tmp_path):
    img = nib.load(stripped[0])
    data = np.where(img.get_fdata() > 0, 160 - img.get_fdata(), 0)
    nib.Nifti1Image(data, img.affine).to_filename(tmp_path / "T2w.nii")
    with pytest.raises(DataError, match=r"T2w\.nii is not a T1-weighted brain"):
        run(make_plan(tmp_path, template), tmp_path / "T2w.nii")


def test_a_registration_that_gives_up_is_an_error(stripped, template, tmp_path):
    with (
        mock.patch("ants.registration", side_effect=RuntimeError("error code 1")),
        pytest.raises(DataError, match="could not be aligned"),
    ):
        run(make_plan(tmp_path, template), stripped[0])


def test_a_default_dry_run_writes_nothing_and_imports_nothing_heavy(tmp_path):
    code = """
import sys
from pathlib import Path
from bids_app.formats.layout import OutputLayout
from bids_app.participant.anatomy.workflow import prepare
plan = prepare(
    OutputLayout(Path("out")), measures=["gm"], resources={}, resolution_mm=2, seed=0,
    output_spaces=["MNI152NLin2009aSym:res-1:res-2"], smoothing_fwhm_mm=8, sloppy=False,
    dry_run=True,
)
print(*(target.name for target in plan.targets))
print(*{"ants", "templateflow", "niworkflows", "nilearn", "matplotlib"} & sys.modules.keys())
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.split() == ["MNI152NLin2009aSym_res-2", "MNI152NLin2009aSym_res-1"]
    assert not list(tmp_path.iterdir())


def test_the_memory_estimate_grows_with_the_image_and_survives_a_broken_one(done, tmp_path):
    fine = nib.Nifti1Image(np.zeros((300, 300, 300), np.uint8), np.diag([0.7, 0.7, 0.7, 1]))
    fine.to_filename(tmp_path / "fine.nii")
    (tmp_path / "broken.nii").touch()
    broken, coarse, large = (
        done.plan.memory_gb([path])
        for path in (tmp_path / "broken.nii", done.head, tmp_path / "fine.nii")
    )
    assert 0 < broken <= coarse < large - 1


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"resolution_mm": 0}, UsageError, "voxels of 0 mm"),
        ({"smoothing_fwhm_mm": -1}, UsageError, "Use 0 for none"),
        ({"measures": ["fa"]}, UsageError, "gives the measures"),
        ({"output_spaces": ["Nowhere"]}, UsageError, "is invalid"),
        ({"output_spaces": ["Child"]}, UsageError, "cohort"),
        ({"output_spaces": ["fsaverage5"]}, UsageError, "need a volume template"),
        ({"output_spaces": [f"{OTHER_SPACE}:res-9"]}, UsageError, "choose res from"),
        ({"output_spaces": [f"{OTHER_SPACE}:res-3"]}, UsageError, "no T1w image with a brain mask"),
        ({"output_spaces": [OTHER_SPACE]}, MissingInputError, "no route.*neurostrata-fetch"),
    ],
)
def test_bad_options_fail_early(template, resource_folder, tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        make_plan(tmp_path, template, **changes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("gm-template", lambda data: data[1:], "not on the grid"),
        ("wm-template", np.zeros_like, "is blank"),
        ("t1w-template", lambda data: data + 1, "skull-stripped template"),
    ],
)
def test_bad_templates_fail_early(template, tmp_path, name, spoil, message):
    img = nib.load(template[name])
    nib.Nifti1Image(spoil(img.get_fdata()), img.affine).to_filename(tmp_path / "bad.nii")
    with pytest.raises(DataError, match=message):
        make_plan(tmp_path, template | {name: tmp_path / "bad.nii"})


def test_an_unreadable_template_fails_early(template, tmp_path):
    with pytest.raises(DataError, match="cannot be read"):
        make_plan(tmp_path, template | {"gm-template": Path(__file__)})


def test_missing_antspy_is_explained(template, tmp_path, monkeypatch):
    monkeypatch.setattr("bids_app.participant.anatomy.plan.find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install antspyx"):
        make_plan(tmp_path, template)


def test_fetch_reports_what_it_has_and_what_it_cannot_get(
    resource_folder, capsys, caplog, monkeypatch
):
    monkeypatch.setattr(fetch, "DOWNLOADS", {})  # tested with a server of their own
    assert fetch.main([str(resource_folder), "--output-spaces", f"{OTHER_SPACE}:res-2"]) == 0
    assert "res-02_T1w.nii.gz" in capsys.readouterr().out
    assert fetch.main([str(resource_folder)]) == 66
    assert "could not be downloaded" in caplog.text
    assert fetch.main([]) == 64


def test_a_real_head_matches_freesurfer(real_data, tmp_path):
    plan = make_plan(tmp_path, {}, resolution_mm=2.0, sloppy=False)
    record = run(plan, real_data / "raw/bids-t1w/sub-0001/anat/sub-0001_T1w.nii.gz")
    assert record.quality_failures == []
    gm, wm, mask = (
        only(tmp_path, f"pre_{ending}")
        for ending in ("label-GM_probseg", "label-WM_probseg", "desc-brain_mask")
    )
    aseg = nib.load(real_data / "raw/freesurfer/sub-0001/mri/aseg.mgz")
    labels = resample_from_to(aseg, gm, order=0).get_fdata()
    assert dice(ndimage.binary_fill_holes(gm.get_fdata() + wm.get_fdata() > 0.5), labels > 0) > 0.92
    assert mask.get_fdata()[np.isin(labels, [3, 42])].mean() > 0.99


def test_a_real_oblique_stripped_brain_keeps_its_volume(real_data, tmp_path):
    plan = make_plan(tmp_path, {}, resolution_mm=2.0)
    record = run(plan, real_data / "raw/bids-depression/sub-33/anat/sub-33_T1w.nii.gz")
    assert record.quality_failures == []
    assert "already skull-stripped" in record.summary["T1w image"]
    modulated = only(tmp_path, "label-GM_desc-modulated_probseg")
    native = only(tmp_path, "pre_label-GM_probseg")
    assert millilitres(modulated) == pytest.approx(millilitres(native), rel=0.02)

"""CAT12, TBSS and folders of maps or matrices, laid out as their tools' manuals describe them."""

import json
import logging
import shutil
import tracemalloc

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from nilearn.image import smooth_img

from bids_app.cli import main
from bids_app.cli.arguments import parse_arguments
from bids_app.errors import DataError, MissingInputError, UsageError
from bids_app.formats.layout import OutputLayout
from bids_app.formats.record import ScanRecord
from bids_app.inputs.assemble import assemble_study
from bids_app.inputs.derivatives import recognise, survey
from bids_app.inputs.derivatives.group import Request, group_only_measures, offered_measures
from bids_app.inputs.derivatives.matrices import read_matrix
from bids_app.methods.skeleton import Projection, skeletonise
from bids_app.study.regions import DESIKAN_KILLIANY
from bids_app.study.scan import Scan

SHAPE = (20, 22, 18)
LAS = from_matvec(np.diag([-4.0, 4, 4]), [38, -42, -34])
X, Y, Z = np.indices(SHAPE) - (np.array(SHAPE)[:, None, None, None] - 1) / 2
BALL = np.sqrt(X**2 + Y**2 + Z**2) < 6
TRACTS = 0.1 + 0.5 * np.exp(-((abs(X) - 4.5) ** 2) / 6)
PEOPLE = [f"sub-{number:02}" for number in range(1, 7)]
REPORT = """<?xml version="1.0" encoding="utf-8"?>
<S><help><subjectmeasures><vol_TIV>Total intracranial volume</vol_TIV></subjectmeasures></help>
<subjectratings><vol_TIV>2.1</vol_TIV></subjectratings>
<subjectmeasures><vol_abs_CGW>[300 700 500 0 0]</vol_abs_CGW><vol_TIV>{}</vol_TIV></subjectmeasures>
<software><version_cat>12.9</version_cat></software><catlog><item>\b\b</item></catlog></S>"""


def save(path, data, affine=LAS):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Nifti1Image(np.asarray(data, "f4"), affine).to_filename(path)


def list_people(root, people, **columns):
    (root / "bids").mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame({"participant_id": people} | columns)
    table.to_csv(root / "bids/participants.tsv", sep="\t", index=False)


def argv(root, *options):
    return list(map(str, [root / "bids", root / "out", "group", "--nprocs", 1, *options]))


def measures(root, *options, fitted=()):
    settings = parse_arguments(argv(root, *options))[0]
    sources = survey(settings)
    request = Request(sources, offered_measures(sources), dict(fitted))
    return assemble_study(settings, {}, request).measures


def write_cat12(root, maps, prefixes=("",), folders=("mri", "report")):
    for index, (name, grey) in enumerate(maps.items()):
        for prefix in prefixes:
            for digit, tissue in ((1, grey), (2, BALL * (1 - grey / 2))):
                place = root / folders[0].format(name)
                save(place / f"{prefix}mwp{digit}{name}_T1w.nii", tissue + 0.01 * len(prefix))
        (place := root / folders[1].format(name)).mkdir(parents=True, exist_ok=True)
        (place / f"cat_{name}_T1w.xml").write_text(REPORT.format(1400 + index))
    return root


def write_tbss(root, maps, order=None, *, warped=True):
    """As tbss_3_postreg, tbss_4_prestats and tbss_non_FA leave it. Returns the projected FA."""
    mask, projected = skeletonise(TRACTS.astype("f4"), voxel_mm=4), {}
    projection = Projection(TRACTS, mask, np.zeros(SHAPE, bool), 4)
    for name, fa in maps.items():
        fa = fa.astype("f4")
        save(root / f"FA/{name}_FA.nii.gz", fa[::2])
        save(root / f"FA/{name}_FA_mask.nii.gz", fa[::2] > 0)
        if warped:
            save(root / f"FA/{name}_FA_to_target.nii.gz", fa)
            save(root / f"FA/{name}_to_target_MD.nii.gz", fa / 1000)
        projected[name] = np.zeros(SHAPE, "f4")
        projected[name][mask] = fa.ravel()[projection.sources(fa)]
    series = np.stack([projected[name] for name in order or maps], axis=-1)
    save(root / "stats/all_FA_skeletonised.nii.gz", series)
    save(root / "stats/all_MD_skeletonised.nii.gz", series / 1000)
    save(root / "stats/mean_FA_skeleton_mask.nii.gz", mask)
    save(root / "stats/mean_FA.nii.gz", TRACTS)
    return {name: volume[mask] for name, volume in projected.items()}


@pytest.fixture
def root(tmp_path):
    list_people(tmp_path, PEOPLE)
    return tmp_path


@pytest.fixture
def grey(rng):
    return {person: BALL * rng.uniform(0.3, 0.9, SHAPE) for person in PEOPLE}


def fa_of(names, rng):
    return {name: TRACTS + rng.uniform(0, 0.1, SHAPE) for name in names}


@pytest.mark.parametrize("folders", [("mri", "report"), ("{}/anat", "{}/anat")])
def test_cat12_is_smoothed_once_as_nilearn_would(root, grey, folders):
    cat = write_cat12(root / "cat", grey, ("", "s6"), folders)
    assert recognise(cat) == "cat12"
    found = measures(root, "-d", cat)
    gm = found["gm"]
    assert list(found) == ["gm", "wm"] and gm.is_volume
    np.testing.assert_array_equal(gm.head_size, 1400 + np.arange(6))
    expected = nib.as_closest_canonical(smooth_img(nib.Nifti1Image(grey["sub-03"], LAS), 8))
    np.testing.assert_allclose(gm.data[2], expected.get_fdata()[gm.geometry.mask], atol=1e-5)
    np.testing.assert_allclose(gm.geometry.affine, expected.affine)
    assert gm.geometry.mask.sum() == BALL.sum()


def test_cat12_maps_that_are_already_smoothed_are_left_alone(root, grey):
    cat = write_cat12(root / "cat", grey, ("s6", "s12"))
    with pytest.raises(DataError, match=r"several kinds \(s12, s6\)"):
        measures(root, "-d", cat)
    (root / "six.toml").write_text("[anatomy]\nsmoothing_fwhm_mm = 6")
    gm = measures(root, "-d", cat, "--config", root / "six.toml")["gm"]
    np.testing.assert_allclose(gm.data[0], grey["sub-01"][::-1][gm.geometry.mask] + 0.02, 1e-6)
    assert "already smoothed" in gm.methods[-1]


def test_failed_and_partial_people_of_cat12_are_listed(root, grey):
    cat = write_cat12(root / "cat", grey)
    (cat / "mri/mwp1sub-01_T1w.nii").rename(cat / "mri/smwp1sub-01_T1w.nii")
    (cat / "report/cat_sub-02_T1w.xml").unlink()
    (cat / "report/cat_sub-03_T1w.xml").write_text(REPORT.format("NaN"))
    (cut := cat / "mri/mwp1sub-04_T1w.nii").write_bytes(cut.read_bytes()[:2000])
    gm = measures(root, "-d", cat)["gm"]
    assert gm.scans == [Scan("sub-05"), Scan("sub-06")] and list(gm.head_size) == [1404, 1405]
    for person, words in zip(PEOPLE, ["no mwp1", "no cat_", "TIV", "truncated"], strict=False):
        assert words in gm.unusable[Scan(person)]


def test_new_maps_are_read_at_a_model_s_voxels(root, grey):
    old = measures(root, "-d", write_cat12(root / "old", grey))["gm"]
    new = write_cat12(root / "new", {person: values * (Z < 3) for person, values in grey.items()})
    with pytest.raises(DataError, match="not on the model's"):
        old.geometry.columns_in(measures(root, "-d", new)["gm"].geometry)
    applied = measures(root, "-d", new, fitted={"gm": old.geometry})["gm"]
    assert applied.data[:, old.geometry.columns_in(applied.geometry)].shape == old.data.shape


def test_freesurfer_s_folders_need_no_participant_level(tmp_path, real_data, real_resources):
    list_people(tmp_path, [path.name for path in real_data.glob("raw/freesurfer/sub-*")])
    folder = real_data / "raw/freesurfer"
    assert recognise(folder) == "freesurfer"
    thickness = measures(tmp_path, "-d", folder)["thickness"]
    assert len(thickness.scans) == 2 and 2 < np.nanmedian(thickness.data) < 3


def test_tbss_volumes_are_matched_to_people_whatever_their_order(root, rng):
    order = list(rng.permutation(PEOPLE))
    truth = write_tbss(root / "tbss", fa_of(PEOPLE, rng), order)
    assert order != PEOPLE and recognise(root / "tbss") == "tbss"
    found = measures(root, "-d", root / "tbss/stats")
    assert found["md"].is_secondary and not found["fa"].is_secondary
    for name, scale in (("fa", 1), ("md", 1e-3)):
        for scan, row in zip(found[name].scans, found[name].data, strict=True):
            np.testing.assert_allclose(row, truth[scan.participant_id] * scale, rtol=1e-6)

    (root / "tbss/subjects.txt").write_text("\n".join(PEOPLE))
    with pytest.raises(DataError, match=r"subjects\.txt makes it"):
        measures(root, "-d", root / "tbss")


@pytest.mark.parametrize("names", [["sub-1", "sub-10", "sub-2"], ["Zed", "amy", "bob"]])
def test_an_order_that_depends_on_the_locale_needs_a_list(tmp_path, rng, names):
    list_people(tmp_path, names)
    truth = write_tbss(tbss := tmp_path / "tbss", fa_of(names, rng), warped=False)
    with pytest.raises(DataError, match="ambiguous"):
        measures(tmp_path, "-d", tbss)
    (tbss / "subjects.txt").write_text("".join(f"FA/{name}_FA.nii.gz\n" for name in names))
    fa = measures(tmp_path, "-d", tbss)["fa"]
    assert [scan.participant_id[4:] for scan in fa.scans] == [n.removeprefix("sub-") for n in names]
    np.testing.assert_array_equal(fa.data, list(truth.values()))


def test_a_tbss_folder_that_has_changed_since_is_refused(root, rng):
    maps = fa_of([f"{person}_dti" for person in PEOPLE], rng)
    maps["sub-04_dti"] *= 0
    write_tbss(tbss := root / "tbss", maps)
    fa = measures(root, "-d", tbss)["fa"]
    assert list(fa.unusable) == [Scan("sub-04")] and len(fa.data) == 5
    save(tbss / "FA/sub-02_dti_FA_to_target.nii.gz", fa_of("x", rng)["x"])
    with pytest.raises(DataError, match=r"sub-02_dti_FA_to_target\.nii\.gz matches no volume"):
        measures(root, "-d", tbss)
    (tbss / "FA/sub-02_dti_FA.nii.gz").unlink()
    with pytest.raises(DataError, match=r"has 6 volumes, but .* has 5 people"):
        measures(root, "-d", tbss)
    shutil.rmtree(tbss / "FA")
    with pytest.raises(MissingInputError, match="does not say whose volumes"):
        measures(root, "-d", tbss)


def test_a_tbss_series_is_never_in_memory_whole(tmp_path, rng):
    mask = np.zeros((64, 64, 64), bool)
    mask[30, 20:40, 20:40] = True
    series = mask[..., None] * rng.uniform(0.2, 0.8, 40).astype("f4")
    save(tmp_path / "tbss/stats/all_FA_skeletonised.nii.gz", series)
    save(tmp_path / "tbss/stats/mean_FA_skeleton_mask.nii.gz", mask)
    (tmp_path / "tbss/subjects.txt").write_text("\n".join(map(str, range(40))))
    list_people(tmp_path, range(40))
    tracemalloc.start()
    fa = measures(tmp_path, "-d", tmp_path / "tbss")["fa"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < series.nbytes / 4
    np.testing.assert_array_equal(fa.data, series[mask].T)


def test_subtypes_are_found_in_tbss_and_applied_to_another_run(tmp_path, rng, caplog):
    def cohort(root, n_controls, n_patients):
        people = [f"sub-{index:03}" for index in range(n_controls + n_patients)]
        kinds = np.r_[np.zeros(n_controls, int), np.arange(n_patients) % 2 + 1]
        list_people(root, people, group=np.where(kinds, "patient", "control"))
        lesions = [0, 0.12 * (X > 0), 0.12 * (X < 0)]
        maps = zip(fa_of(people, rng).items(), kinds, strict=True)
        write_tbss(root / "tbss", {p: fa - lesions[kind] for (p, fa), kind in maps}, warped=False)
        return pd.Series(kinds, people)[n_controls:]

    def agreement(root, kinds):
        table = pd.read_csv(root / "out/group/participants.tsv", sep="\t", index_col=0)
        return pd.crosstab(table.loc[kinds.index, "subtype"], kinds).max().sum() / len(kinds)

    old, new = tmp_path / "old", tmp_path / "new"
    first, second = cohort(old, 40, 60), cohort(new, 4, 10)
    ours = ScanRecord("sub-000", "", "diffusion", measures={"fa": "absent.nii.gz"})
    ours.save(OutputLayout(old / "out").record(ours.scan, "diffusion"))
    (old / "quick.toml").write_text("subtypes = {candidates = [2, 3], n_restarts = 4}")
    options = ["--analysis", "subtypes:fa", "--n-permutations", 39, "--config", old / "quick.toml"]
    assert main(argv(old, "-d", old / "tbss", *options)) == 0
    assert (
        "TBSS, 100 visits" in caplog.text and "replaces the participant level's fa" in caplog.text
    )
    assert agreement(old, first) == 1

    mask = nib.load(path := new / "tbss/stats/mean_FA_skeleton_mask.nii.gz").get_fdata()
    save(path, mask * (Z < 7))
    assert main(argv(new, "-d", new / "tbss", "--apply-model", old / "out")) == 0
    assert agreement(new, second) == 1
    save(path, mask * (Z < 0))
    assert main(argv(new, "-d", new / "tbss", "--apply-model", old / "out")) == 65
    assert "of the model's skeleton" in caplog.text


@pytest.mark.parametrize(
    "pattern",
    [
        "sub-{:02}/anat/sub-{:02}_space-MNI_alff.nii.gz",
        "sub-{:02}/map.nii",
        "zALFF_{:03}_run_1.nii.gz",
        "{}/stats/alff_2.nii",
    ],
)
def test_maps_are_given_to_people_by_name_or_by_path(root, grey, pattern):
    for number, values in enumerate(grey.values(), 1):
        save(root / "maps" / pattern.format(number, number), values)
    alff = measures(root, "--add-measure", f"alff={root / 'maps'}")["alff"]
    assert alff.scans == list(map(Scan, PEOPLE))
    np.testing.assert_allclose(alff.data, [values[::-1][BALL] for values in grey.values()], 1e-6)


def test_the_mask_is_where_nearly_all_maps_have_data(tmp_path, rng):
    maps = BALL * rng.normal(size=(12, *SHAPE))
    maps[0, 10, 10, 9], maps[:2, 9, 10, 9], maps[11, X > -3] = np.nan, 0, 0
    list_people(tmp_path, range(12))
    for number, values in enumerate(maps):
        save(tmp_path / f"maps/sub-{number}_ses-a_z.nii", values)
    save(tmp_path / "maps/mask.nii", BALL)
    z = measures(tmp_path, "--add-measure", f"z={tmp_path / 'maps'}")["z"]
    assert z.data.shape == (11, BALL.sum() - 1) and np.isnan(z.data).sum() == 1
    assert list(z.unusable) == [Scan("sub-11", "ses-a")]


def test_two_maps_of_a_scan_and_another_grid_are_named(root, grey):
    for person, values in grey.items():
        save(root / f"maps/{person}_z.nii", values)
    option = ["--add-measure", f"z={root / 'maps'}"]
    save(root / "maps/sub-01_z.nii", grey["sub-01"], from_matvec(np.eye(3), [1, 0, 0]) @ LAS)
    with pytest.raises(DataError, match=r"sub-01_z\.nii has .* but .*sub-02_z\.nii and 4 others"):
        measures(root, *option)
    save(root / "maps/sub-2_old.nii", grey["sub-02"])
    with pytest.raises(DataError, match=r"sub-02_z\.nii and .*sub-2_old\.nii are both of sub-02"):
        measures(root, *option)


@given(
    st.sampled_from([",", "\t", ";", " "]),
    st.booleans(),
    st.booleans(),
    st.sampled_from([["a", "b", "c", "d"], [0, 1, 2, 3], [1, 2, 5, 9]]),
    st.sampled_from([None, "node", False]),
)
def test_matrices_are_read_with_or_without_labels(
    tmp_path_factory, mark, header, index, names, corner
):
    matrix = np.array([[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6], [3, 5, 6, 0]])
    path = tmp_path_factory.mktemp("matrix") / "m.txt"
    table = pd.DataFrame(matrix, names, names)
    table.to_csv(path, sep=mark, header=header, index=index, index_label=corner)
    values, nodes = read_matrix(path)
    np.testing.assert_array_equal(values, matrix)
    assert nodes[-1] == (str(names[-1]) if header or index else "node 4")


def test_matrices_are_matched_by_node_and_a_broken_one_is_left_out(root, rng):
    upper = np.triu(rng.uniform(1, 9, (6, 5, 5)), 1)
    (folder := root / "sc").mkdir()
    for person, triangle in zip(PEOPLE, upper, strict=True):
        table, order = pd.DataFrame(triangle + triangle.T, [*"edcba"], [*"edcba"]), [*"cabed"]
        (table if person == "sub-01" else table.loc[order, order]).to_csv(folder / f"{person}.csv")
    (folder / "sub-06.csv").write_text(",e,d,c,b,a\ne,0,1")
    option = ["--add-measure", f"sc={folder}"]
    sc = measures(root, *option)["sc"]
    assert sc.geometry.nodes == [*"edcba"] and list(sc.unusable) == [Scan("sub-06")]
    np.testing.assert_allclose(sc.data, upper[:5, *np.triu_indices(5, 1)], rtol=1e-6)

    (folder / "sub-06.csv").unlink()
    np.save(folder / "sub-06.npy", upper[5, :4, :4])
    with pytest.raises(DataError, match=r"sub-06\.npy has 4 nodes and .*sub-01\.csv has 5"):
        measures(root, *option)


def test_what_cannot_be_recognised_is_an_early_error(root, grey):
    with pytest.raises(MissingInputError, match="does not exist"):
        recognise(root / "absent")
    save(root / "other/sub-01/dwi/sub-01_space-T1w_desc-preproc_dwi.nii.gz", BALL)
    with pytest.raises(UsageError, match=r"Looked for: FreeSurfer .* TBSS"):
        recognise(root / "other")
    description = {"GeneratedBy": [{"Name": "Neurostrata"}]}
    (root / "other/dataset_description.json").write_text(json.dumps(description))
    with pytest.raises(UsageError, match="own output"):
        recognise(root / "other")
    cat = write_cat12(root / "cat", grey)
    with pytest.raises(UsageError, match="would write into"):
        measures(root, "-d", cat, "--work-dir", cat / "work")


def test_mriqc_and_freesurfer_s_tables_are_told_apart_by_content(root, caplog):
    caplog.set_level(logging.INFO)
    (anat := root / "a/sub-01/anat").mkdir(parents=True)
    (anat / "sub-01_T1w.json").write_text('{"snr_total": 9.5, "cjv": 0.4}')
    table = pd.DataFrame(2.5, PEOPLE, [f"{name}_thickness" for name in DESIKAN_KILLIANY])
    table.to_csv(root / "b.txt", sep="\t", index_label="lh.aparc.thickness")
    found = measures(root, "-d", root / "a", root / "b.txt")
    assert found["thickness"].data.shape == found["thickness-DK"].data.shape == (6, 68)
    assert "MRIQC, 1 visit. It has no effect here: it is read at the participant" in caplog.text
    assert "thickness" in group_only_measures({"freesurfer": [root / "b.txt"]})


def test_the_participant_level_leaves_cat12_s_measures_to_the_group(root, grey, caplog):
    caplog.set_level(logging.INFO)
    save(root / "bids/sub-01/dwi/sub-01_dwi.nii.gz", BALL)
    save(root / "bids/sub-01/anat/sub-01_T1w.nii.gz", BALL)
    options = ["--dry-run", "--skip-bids-validation", "-d", write_cat12(root / "cat", grey)]
    main(list(map(str, [root / "bids", root / "out", "participant", *options])))
    assert "CAT12, 6 visits. It has no effect here: it is read at the group level" in caplog.text
    assert (
        "reads gm and wm from --derivatives" in caplog.text and "gm and wm for" not in caplog.text
    )

"""The group level on diffusion measures, written as the participant level would write them."""

import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_app.cli import main
from bids_app.formats.images import Volume
from bids_app.formats.layout import OutputLayout
from bids_app.formats.record import ScanRecord
from bids_app.group.apply import load_models
from bids_app.methods.skeleton import skeletonise

X = np.indices((24, 14, 20))[0]
AFFINE, NODES = np.eye(4), [f"node{index}" for index in range(20)]


def sheet(at):
    return 0.1 + 0.5 * np.exp(-0.5 * ((X - at) / 2.5) ** 2)


def write_study(root, *, n=40, seed=0, slices=None, variants=None, shifted=()):
    """FA and three edges fall with the score. All tracts lie two voxels off the template's."""
    rng, layout, skeleton = (
        np.random.default_rng(seed),
        OutputLayout(root / "out"),
        sheet(10) > 0.59,
    )
    (layout.root / "tpl").mkdir(parents=True)
    for name, values in (("fa", sheet(10)), ("skeleton", skeleton), ("tubular", 0 * X)):
        Volume(values.astype("f4"), AFFINE).save(layout.root / f"tpl/{name}.nii")
    people = pd.DataFrame({"score": rng.normal(size=n)}, [f"sub-{i:02}" for i in range(n)])
    for index, (person, score) in enumerate(people["score"].items()):
        (folder := layout.root / person).mkdir()
        fa = sheet(12) * (1 - score / 20 + 0.2 * (index in shifted) + rng.normal(0, 0.01, X.shape))
        fa[..., (slices or {}).get(index, 20) :] = 0
        for name, warped in (("fa", fa), ("md", (fa > 0) * (1 + X / 100) / 1000)):
            Volume(warped, AFFINE).save(folder / f"{name}-warped.nii")
            Volume(np.roll(warped, -2, 0) * skeleton, AFFINE).save(folder / f"{name}.nii")
        counts = np.triu(rng.poisson(np.outer(*[np.arange(20) % 5] * 2)), 1)
        counts[1, 2:5] = rng.poisson(200 * np.exp(-score), 3)
        np.savetxt(folder / "matrix.tsv", counts + counts.T, "%d", delimiter="\t")
        seen = np.arange(20) < (slices or {}).get(index, 20)
        nodes = pd.DataFrame({"name": NODES, "volume_ml": 1.0, "coverage": seen * 1.0})
        nodes.to_csv(folder / "nodes.tsv", sep="\t")
        variant = (variants or {}).get(index, "field map")
        for record in (
            ScanRecord(
                *(person, "", "diffusion"),
                measures={name: f"{person}/{name}.nii" for name in ("fa", "md")},
                masks=dict.fromkeys(("fa", "md"), "tpl/skeleton.nii"),
                geometry="skeleton",
                secondary=["md"],
                files={"tubular": "tpl/tubular.nii"}
                | {f"{name}/warped": f"{person}/{name}-warped.nii" for name in ("fa", "md")},
                background="tpl/fa.nii",
                space="Sheet",
                methods=["First.", f"By {variant}.", "Last."],
                variant=variant,
            ),
            ScanRecord(
                *(person, "", "connectome"),
                measures={"connectome": f"{person}/matrix.tsv"},
                masks={"connectome": f"{person}/nodes.tsv"},
                geometry="edges",
                variant=variant,
            ),
        ):
            record.save(layout.record(record.scan, record.workflow))
    (root / "bids").mkdir()
    people.to_csv(root / "bids/participants.tsv", sep="\t", index_label="participant_id")
    return root


def group(root, *options):
    argv = [root / "bids", root / "out", "group", "--n-permutations", "199", *options]
    assert main(list(map(str, argv))) == 0
    table = root / "out/group/participants.tsv"
    return pd.read_csv(table, sep="\t", index_col=["measure", "participant_id"])


def predict(root, *options):
    return group(root, "--outcome-column", "score", "--analysis", *options)


def test_only_the_main_measures_are_analysed_unless_others_are_named(tmp_path):
    people = predict(write_study(tmp_path), "outcome")
    assert set(people.index.levels[0]) == {"fa", "connectome"}
    for measure in ("fa", "connectome"):
        assert people.loc[measure, "predicted"].corr(people.loc[measure, "observed"]) > 0.6
    weights = pd.read_csv(
        tmp_path / "out/group/outcome/connectome_weights.tsv", sep="\t", index_col=0
    )
    assert set(weights.iloc[:, 0].nsmallest(3).index) == {f"node1 – node{i}" for i in (2, 3, 4)}
    predict(tmp_path, "outcome:md", "subtypes")
    verdicts = pd.read_csv(tmp_path / "out/group/verdicts.tsv", sep="\t")
    assert verdicts["measure"].tolist() == ["fa", "md"]


def test_one_cropped_scan_is_left_out_and_costs_the_others_nothing(tmp_path):
    people = predict(write_study(tmp_path, slices={3: 12, 4: 19}), "outcome")
    for measure in ("fa", "connectome"):
        reasons = people.loc[measure, "exclusion_reason"].dropna()
        assert reasons.index.tolist() == ["sub-03"] and "covers only 60%" in reasons.iloc[0]
    by_edge, by_voxel = load_models(tmp_path / "out")
    assert (by_edge.geometry.nodes, by_voxel.geometry.mask.sum()) == (NODES, 14 * 20)
    assert "too few of the skeleton voxels: sub-03" in (tmp_path / "out/group.html").read_text()


def test_features_that_many_lack_are_dropped_and_the_report_says_by_whom(tmp_path):
    write_study(tmp_path, slices=dict.fromkeys(range(5, 11), 12))
    assert predict(tmp_path, "outcome", "--min-coverage", "0.5")["included"].all()
    assert load_models(tmp_path / "out")[0].geometry.nodes == NODES[:12]
    page = (tmp_path / "out/group.html").read_text()
    assert "168 of 280 skeleton voxels" in page and "most of all from sub-05" in page


def test_a_study_of_slabs_is_analysed_on_its_slab(tmp_path):
    people = predict(write_study(tmp_path, slices=dict.fromkeys(range(40), 9)), "outcome:fa")
    assert people["included"].all()
    assert load_models(tmp_path / "out")[0].geometry.mask.sum() == 14 * 9


def test_the_samples_skeleton_follows_its_tracts_and_is_saved_for_new_people(tmp_path):
    first = write_study(tmp_path / "first")
    predict(first, "outcome:fa", "outcome:md", "--skeleton", "sample")
    saved = load_models(first / "out")[0].geometry
    assert np.mean(X[saved.mask] == 12) > 0.95
    np.testing.assert_array_equal(saved.mask, skeletonise(saved.background))
    weights = nib.load(next(first.glob("out/group/outcome/fa_weights/*"))).get_fdata()
    assert set(X[weights != 0]) == set(X[saved.mask])

    second = write_study(tmp_path / "second", n=12, seed=1, slices={0: 10})
    for path in second.glob("out/sub-*/fa.nii"):  # on the template's skeleton: not to be read
        path.write_bytes(b"")
    people = group(second, "--apply-model", first / "out").loc["fa"]
    scores = pd.read_csv(second / "bids/participants.tsv", sep="\t", index_col=0)["score"]
    assert people["predicted"].corr(scores) > 0.95
    assert "that the model reads" in people.loc["sub-00", "exclusion_reason"]


def test_differences_of_processing_are_adjusted_for_and_make_no_subtypes(tmp_path):
    others = range(0, 60, 2)
    variants = dict.fromkeys(others, "none") | {1: "unique"}
    root = write_study(tmp_path / "known", n=60, variants=variants, shifted=others)
    people = group(root, "--analysis", "subtypes").loc["fa"]
    assert people["subtype"].isna().all()
    assert "too few others were processed alike" in people.loc["sub-01", "exclusion_reason"]
    page = (root / "out/group.html").read_text()
    assert "30: none; 29: field map" in page and "First. By field map. By none. Last." in page

    blind = shutil.copytree(root, tmp_path / "blind")
    for path in blind.glob("out/sub-*/log/*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"variant": "same"}))
    assert group(blind, "--analysis", "subtypes").loc["fa", "subtype"].nunique() == 2


@pytest.mark.parametrize("mixed", [False, True])
def test_a_model_scores_nobody_who_was_processed_unlike_its_own_people(tmp_path, mixed):
    first = write_study(tmp_path / "first", variants=dict.fromkeys(range(10 * mixed), "other"))
    predict(first, "outcome:fa")
    second = write_study(tmp_path / "second", n=4, seed=1, variants={2: "none"})
    people = group(second, "--apply-model", first / "out").loc["fa"]
    assert people["included"].tolist() == [True, True, False, True]


def test_a_measure_that_failed_for_everyone_does_not_stop_the_others(tmp_path):
    for path in write_study(tmp_path).glob("out/sub-*/log/*connectome.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"quality_failures": ["No."]}))
    assert set(predict(tmp_path, "outcome").index.levels[0]) == {"fa"}
    assert "connectome is left out" in (tmp_path / "out/group.html").read_text()


def test_a_validation_sites_processing_changes_nothing_in_the_discovery_sample(tmp_path):
    variants = (
        {0: "none"} | dict.fromkeys(range(1, 5), "T1w") | dict.fromkeys(range(40, 70), "none")
    )
    root = write_study(tmp_path, n=70, variants=variants | dict.fromkeys(range(66, 70), "T1w"))
    table = pd.read_csv(root / "bids/participants.tsv", sep="\t")
    table["site"] = table["cohort"] = ["A"] * 40 + ["B"] * 30
    table.to_csv(root / "bids/participants.tsv", sep="\t", index=False)
    cohorts = ["--cohort-column", "cohort", "--discovery-label", "A", "--calibrate-on-sample"]
    people = predict(root, "outcome:fa", *cohorts)
    assert np.flatnonzero(~people["included"]).tolist() == [0, 66, 67, 68, 69]
    assert load_models(root / "out")[0].variants == {"A": ["field map", "T1w"]}


def test_a_measure_that_few_have_does_not_take_an_analysis_for_itself(tmp_path, caplog):
    for path in sorted(write_study(tmp_path).glob("out/sub-*/log/*diffusion.json"))[4:]:
        path.unlink()
    assert "connectome" in group(tmp_path, "--analysis", "subtypes").index.levels[0]

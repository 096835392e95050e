import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from bids_app.cli.arguments import parse_arguments
from bids_app.errors import DataError
from bids_app.formats.morphometry import HEMISPHERES, SUBCORTICAL
from bids_app.formats.record import ScanRecord
from bids_app.formats.surface import SURFACE_RESOURCES, Fsaverage4, fsaverage5
from bids_app.inputs.derivatives.group import without_imported
from bids_app.inputs.freesurfer import find_subjects, read_group, read_subject, subject_files
from bids_app.inputs.freesurfer.vertices import resample
from bids_app.inputs.identity import Roster
from bids_app.inputs.phenotypes import Phenotypes
from bids_app.runtime.resources import DOWNLOADS
from bids_app.study.regions import DESIKAN_KILLIANY, region_key
from bids_app.study.scan import Scan

NUCLEI = ["Thalamus", "Caudate", "Putamen", "Pallidum", "Hippocampus", "Amygdala", "Accumbens-area"]
ASEG = [f"{side}-{name}" for side in ("Left", "Right") for name in NUCLEI]
SHORT = ["thal", "caud", "put", "pal", "hippo", "amyg", "accumb"]
MM = 2 + np.arange(68) / 100
MM3 = 1000.0 + np.arange(14)


@pytest.fixture(scope="module")
def surface(real_data):
    files = {n: real_data / "resources" / DOWNLOADS[n].file for n in SURFACE_RESOURCES}
    return Fsaverage4.load(files)


@pytest.fixture
def group(tmp_path):
    def group(path, surface=None):
        (tmp_path / "participants.tsv").write_text("participant_id\nsub-01\nsub-02\nsub-03\n")
        settings = parse_arguments([str(tmp_path), str(tmp_path / "out"), "group"])[0]
        phenotypes = Phenotypes(settings, Roster("sub-"), Roster("ses-"))
        return read_group(path, phenotypes, lambda: surface)

    return group


def make(path, version="7.4.1", files=None, holes=True):
    aseg = [f"# cvs_version {version}", "# Measure Estimated, eTIV, Volume, all, 1500000.0, mm^3"]
    aseg += [
        f"# Measure {s}Holes, {s}SurfaceHoles, Holes, 7, unitless" for s in HEMISPHERES * holes
    ]
    aseg += ["# NRows 14", "# ColHeaders StructName Index Volume_mm3"]
    texts = {"stats/aseg.stats": aseg + [f"{n} 1 {v}" for n, v in zip(ASEG, MM3, strict=True)]}
    for side in HEMISPHERES:
        rows = [
            f"{n[3:]} {v} 9" for n, v in zip(DESIKAN_KILLIANY, MM, strict=True) if n[:2] == side
        ]
        texts[f"stats/{side}.aparc.stats"] = ["# ColHeaders StructName ThickAvg NumVert", *rows]
    for name, text in ({k: "\n".join(v) + "\n" for k, v in texts.items()} | (files or {})).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        if text is not None:
            (path / name).write_text(text)
    return path


def field(points):
    return 2.5 + points @ [0.004, -0.003, 0.002]


def add_surfaces(path, rng):
    (path / "surf").mkdir()
    for side, (points, faces) in zip(HEMISPHERES, fsaverage5("sphere"), strict=True):
        order = rng.permutation(len(points))
        mesh = points[order], np.argsort(order)[faces]
        nib.freesurfer.write_geometry(path / f"surf/{side}.sphere.reg", *mesh)
        values = field(mesh[0]) + (side == "rh")
        nib.freesurfer.write_morph_data(path / f"surf/{side}.thickness", values)
    return path


@pytest.mark.parametrize(
    ("name", "euler", "icv", "version"),
    [("sub-0001", -14, 1560.839, "6"), ("sub-flanker01", -81, 1518.752, "6.0.0")],
)
def test_real_subjects_have_the_values_in_their_stats(
    real_data, surface, name, euler, icv, version
):
    path = find_subjects(real_data / "raw/freesurfer")[Scan(name)]
    found = read_subject(path, surface)

    def column(file, names, values):
        table = pd.read_csv(path / "stats" / file, sep=r"\s+", comment="#", header=None)
        return table.set_index(names)[values]

    cortex = {
        f"{s}_{k}": v for s in HEMISPHERES for k, v in column(f"{s}.aparc.stats", 0, 4).items()
    }
    assert list(found.regions) == list(cortex)
    assert found.regions == pytest.approx(cortex)
    volumes = column("aseg.stats", 1, 3)[[10, 11, 12, 13, 17, 18, 26, 49, 50, 51, 52, 53, 54, 58]]
    assert found.volumes == pytest.approx(dict(zip(SUBCORTICAL, volumes, strict=True)))
    assert (found.euler_number, found.version, found.vertices) == (euler, version, None)
    assert found.icv_ml == pytest.approx(icv)


def test_resampling_equals_a_plain_search(rng):
    sphere, target = (rng.normal(size=(n, 3)) for n in (6000, 150))
    values = rng.uniform(1, 4, 6000)
    apart = cdist(target, sphere, "cosine")
    members = [[i] for i in apart.argmin(axis=1)]
    for source in set(range(6000)) - set(apart.argmin(axis=1)):
        members[apart[:, source].argmin()].append(source)
    assert resample(values, sphere, target) == pytest.approx([values[m].mean() for m in members])


def test_a_fine_mesh_averages_noise_and_its_medial_wall_thins_nothing(rng):
    target, sphere = fsaverage5("sphere")[0][0][:2562], rng.normal(size=(140_000, 3))
    sphere *= 100 / np.linalg.norm(sphere, axis=1, keepdims=True)
    values = (field(sphere) + rng.normal(0, 0.3, len(sphere))) * (sphere[:, 0] < 70)
    error = resample(values, sphere, target) - field(target)
    assert np.isnan(error[target[:, 0] > 80]).all()
    assert error[target[:, 0] < 70].std() < 0.05
    assert abs(error[abs(target[:, 0] - 70) < 2].mean()) < 0.02


def test_shuffled_vertices_land_in_their_places(tmp_path, surface, rng):
    path = add_surfaces(make(tmp_path / "01"), rng)
    found = read_subject(path, surface).vertices
    assert (np.isfinite(found) == surface.cortex).all()
    assert np.nanmax(abs(found - field(surface.spheres) - [[0], [1]])) < 0.02
    assert len(subject_files(path)) == 7
    sphere = path / "surf/lh.sphere.reg"
    sphere.write_bytes(sphere.read_bytes()[:5000])
    with pytest.raises(DataError, match="damaged"):
        read_subject(path, surface)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"scripts/recon-all.done": "1\n"}, "failed"),
        ({"scripts/recon-all.error": ""}, "failed"),
        ({"scripts/recon-all.log": "finished without error\nexited with ERRORS"}, "failed"),
        ({"scripts/IsRunning.lh+rh": ""}, "still running"),
        ({"stats/rh.aparc.stats": None}, "did not finish"),
        ({"stats/rh.aparc.stats": ""}, "no columns"),
        ({"stats/rh.aparc.stats": "# ColHeaders StructName ThickAvg\ncuneus 2\n"}, "lacks 33"),
        ({"stats/rh.aparc.stats": "# ColHeaders StructName ThickAvg\ncune"}, "cut short"),
    ],
)
def test_an_unfinished_subject_is_refused_with_the_cause(tmp_path, files, cause):
    with pytest.raises(DataError, match=cause):
        read_subject(make(tmp_path, files=files), None)


def test_folders_map_to_visits(tmp_path):
    root, long = tmp_path / "sourcedata/freesurfer", "sub-a_ses-1.long.sub-a"
    for name in ["sub-a", "sub-a_ses-1", "sub-a_ses-2", "07", "sub-c/ses-x", "fsaverage5"]:
        make(root / name)
    make(root / long, holes=False)
    make(root / "template", files={"base-tps": ""})
    assert find_subjects(tmp_path) == {
        Scan("sub-07"): root / "07",
        Scan("sub-a", "ses-1"): root / "sub-a_ses-1",
        Scan("sub-a", "ses-2"): root / "sub-a_ses-2",
        Scan("sub-c", "ses-x"): root / "sub-c/ses-x",
    }
    assert find_subjects(root / "07") == {Scan("sub-07"): root / "07"}
    assert find_subjects(root / "07/stats") == find_subjects(tmp_path / "absent") == {}
    assert read_subject(root / long, None).euler_number == -12


def test_a_subjects_dir_gives_vertices_once_most_have_spheres(tmp_path, group, surface, rng):
    root = tmp_path / "fs"
    folders = [make(root / "1", "8.0.0"), make(root / "sub-02"), make(root / "sub-04")]
    make(root / "sub-03", files={"scripts/recon-all.done": "1"})
    add_surfaces(folders[0], rng)
    (only,) = group(root).values()
    assert (only.name, only.is_secondary, only.is_volume) == ("thickness", False, True)
    assert only.data[0] == pytest.approx(np.r_[MM, MM3])
    assert list(only.head_size) == [1500] * 3
    assert "failed" in only.unusable[Scan("sub-03")]
    assert only.variants[Scan("sub-01")] != only.variants[Scan("sub-02")]
    add_surfaces(folders[1], rng)
    found = group(root, surface)
    assert found["thickness-DK"].is_secondary
    assert found["thickness"].data.shape == (2, surface.cortex.sum() + 14)
    assert set(found["thickness"].unusable) == {Scan("sub-03"), Scan("sub-04")}


def write(path, header, rows, mark="\t"):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(mark.join(map(str, row)) + "\n" for row in [header, *rows]))


def test_tables_are_joined_by_visit_and_other_quantities_are_passed_over(tmp_path, group):
    root, long = tmp_path / "tables", "sub-01_ses-a.long.base"
    for side, mm in zip(HEMISPHERES, MM.reshape(2, -1), strict=True):
        own = [name for name in DESIKAN_KILLIANY if name[:2] == side]
        rows = [["sub-01_ses-a", *mm], [long, *mm + 1], ["base", *mm], ["2_ses-a", 0, *mm[1:]]]
        rows += [["sub-03_ses-a", *mm]] * (side == "lh")
        for corner, kind in [("", "thickness"), ("DKTatlas.", "thickness"), ("", "area")]:
            header = [f"{side}.aparc.{corner}{kind}", *(f"{name}_{kind}" for name in own)]
            write(root / f"{header[0]}.txt", header, rows if not corner else [[long, *mm + 2]])
        if side == "lh":
            with pytest.raises(DataError, match="right cortex"):
                group(root)
    rows = [["/fs/sub-02_ses-a/", *MM3 * 2, 1.4e6], [long, *MM3, 1.5e6]]
    write(root / "aseg.txt", ["Measure:volume", *ASEG, "EstimatedTotalIntraCranialVol"], rows)
    write(root / "mean.txt", ["Measure:mean", *ASEG], [[long, *MM3 / 10]])
    found = group(root)["thickness"]
    assert found.scans == [Scan("sub-01", "ses-a"), Scan("sub-02", "ses-a")]
    expected = np.array([np.r_[MM, MM3], np.r_[MM, MM3 * 2]])
    expected[1, [0, 34]] = np.nan
    np.testing.assert_allclose(found.data, expected, rtol=1e-6)
    assert list(found.head_size) == [1500, 1400]
    assert found.unusable == {
        Scan("sub-03", "ses-a"): "most values of the right cortex are missing"
    }
    assert found.saw_later_visits and "not independent" in found.methods[-1]


def test_enigma_tables(tmp_path, group):
    root = tmp_path / "enigma"
    names = [f"{n[0].upper()}{n[2:].replace('inal', 'il')}_thickavg" for n in DESIKAN_KILLIANY]
    write(root / "thick.csv", ["SubjID", *names, "ICV"], [["01", *MM, 1.5e6]], ",")
    assert not group(root / "thick.csv")["thickness"].is_volume
    header = ["SubjID", *(side + name for name in SHORT for side in "LR")]
    write(root / "LandRvolumes.csv", header, [["sub-01", *MM3.reshape(2, 7).T.ravel()]], ",")
    assert group(root)["thickness"].data[0] == pytest.approx(np.r_[MM, MM3])
    write(root / "again.csv", ["SubjID", *names], [["01", *MM + 0.1]], ",")
    with pytest.raises(DataError, match="Keep one"):
        group(root)
    assert group(tmp_path) == {}


def test_names_match_across_versions_but_not_across_quantities(real_data):
    for file, count in [("thickness_destrieux.tsv", 148), ("volumes.tsv", 14)]:
        tables = [real_data / "cohorts" / cohort / file for cohort in ("fcon1000", "ds003653")]
        names = [pd.read_csv(t, sep="\t", nrows=0).columns[1 : count + 1] for t in tables]
        assert len(set(map(region_key, names[0])) & set(map(region_key, names[1]))) == count
    others = ["lh_insula", "lh_insula_area", "lh_insula_volume", "rh_insula", "A-1", "a_1"]
    assert len(set(map(region_key, others))) == len(others)


def test_a_subject_that_names_no_visit_is_not_taken_for_the_baseline(tmp_path, group):
    for person in ("sub-01", "sub-02"):
        make(tmp_path / "fs" / person)
    for visit in ("ses-pre", "ses-post"):
        (anat := tmp_path / "sub-01" / visit / "anat").mkdir(parents=True)
        (anat / f"sub-01_{visit}_T1w.nii.gz").touch()
    measure = group(tmp_path / "fs")["thickness"]
    assert measure.scans == [Scan("sub-02")] and "2 visits" in measure.unusable[Scan("sub-01")]
    make(tmp_path / "fs/sub-02_ses-post")
    with pytest.raises(DataError, match="sub-02 without a visit"):
        group(tmp_path / "fs")


def test_the_participant_levels_reading_is_used_only_if_it_has_everyone(tmp_path):
    sources = {"freesurfer": [tmp_path]}
    records = [ScanRecord("sub-01", "", "thickness", processing={"tool": "FreeSurfer"})]
    make(tmp_path / "sub-01")
    assert without_imported(sources, records) == {}
    make(tmp_path / "sub-02")
    assert without_imported(sources, records) == sources

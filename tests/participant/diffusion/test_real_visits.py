"""One real case for each engine, through the command line. The whole runs are in benchmarks."""

import shutil

import numpy as np
import pytest

from bids_app.cli import main
from bids_app.formats.images import Volume
from bids_app.formats.layout import OutputLayout
from bids_app.formats.matrices import read_matrix
from bids_app.formats.record import read_records
from bids_app.formats.series import Series
from bids_app.inputs.diffusion import read_run

pytestmark = pytest.mark.usefixtures("real_resources")


def run(bids, out, person, *options):
    argv = [bids, out, "participant", "--participant-label", person, "--sloppy", "--nprocs", 1]
    return main(list(map(str, [*argv, "--skip-bids-validation", *options])))


def test_one_wrong_table_among_several_stops_its_person_or_is_mended(real_data, tmp_path, caplog):
    raw, bids, out = real_data / "raw/bids-dwi/sub-xa30/dwi", tmp_path / "bids", tmp_path / "out"
    (dwi := bids / "sub-xa30/dwi").mkdir(parents=True)
    for path in raw.iterdir():
        shutil.copyfile(path, dwi / path.name)
    bvec = dwi / "sub-xa30_dir-PA_dwi.bvec"
    np.savetxt(bvec, np.loadtxt(bvec)[[1, 0, 2]])
    wrong = bvec.read_bytes()
    assert run(bids, out, "xa30", "--measures", "fa") == 65
    assert "dir-PA_dwi.nii.gz does not fit" in caplog.text and "swap rows 1 and 2" in caplog.text
    assert not list(out.glob("sub-xa30/dwi/*"))

    assert run(bids, out, "xa30", "--measures", "fa", "--fix-gradients") == 0
    assert "swap rows 1 and 2" in (out / "sub-xa30.html").read_text() and bvec.read_bytes() == wrong
    merged = Series.load(next(out.glob("sub-xa30/dwi/*preproc_dwi.nii.gz"))).gradients
    right = read_run(raw / "sub-xa30_dir-PA_dwi.nii.gz").gradients
    assert abs((merged.directions[22:] * right.directions[1:]).sum(axis=1)).min() > 0.995

    [record] = read_records(OutputLayout(out))
    assert record.variant == "reversed phase encoding, b ≈ 2500" and not record.quality_failures
    fa, template = (Volume.load(out / p).data for p in (record.measures["fa"], record.background))
    assert np.corrcoef(fa[fa > 0], template[fa > 0])[0, 1] > 0.7


def test_a_slab_through_mrtrix(real_data, mrtrix, tmp_path):
    (config := tmp_path / "few.toml").write_text(
        "[connectome]\nn_seeds=900000\nn_streamlines=300000"
    )
    engines = ["--engine", "denoise=mrtrix", "tracking=mrtrix", "--config", config]
    out, measures = tmp_path / "out", ["--measures", "connectome"]
    assert run(real_data / "raw/bids-dwi", out, "uih", *measures, *engines) == 0
    connectome, diffusion = read_records(OutputLayout(out))
    assert (
        not connectome.quality_failures
        and diffusion.variant == "registration to the T1w image, b ≈ 1000"
    )
    assert 0.55 < diffusion.quality["skeleton_coverage"] < 0.8
    assert "MRtrix3" in (out / "sub-uih.html").read_text()

    def matrix(name):
        return read_matrix(out / connectome.measures[name], out / connectome.masks[name])

    cortex = matrix("connectome").fillna(0).to_numpy()
    assert min(cortex[:34, :34].sum(), cortex[34:, 34:].sum()) > 3 * cortex[:34, 34:].sum() > 0
    assert matrix("connectome-Nodes288").loc["Left_CrusII"].isna().all()

"""Our side of the calls to topup and eddy, against stand-ins."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError, UsageError
from bids_app.formats.images import Volume
from bids_app.formats.series import Encoding
from bids_app.participant.diffusion.alignment import check_fsl, correct, fsl_obstacle
from bids_app.participant.diffusion.alignment.acquisitions import gather
from bids_app.participant.diffusion.alignment.fsl import run_eddy
from bids_app.participant.diffusion.alignment.head import Head
from bids_app.participant.diffusion.signal.mask import brain_mask
from bids_app.runtime.commands import CommandError
from bids_app.simulate.diffusion import even_gradients, field_at, simulate_run
from bids_app.simulate.heads import centred_grid

SHAPE, PEAK_HZ = (33, 40, 30), 40
GRID = centred_grid(SHAPE, 4.8)
# The unweighted volume is not the first.
GRADIENTS = even_gradients(6)[np.array([1, 2, 0, 3, 4, 5, 6])]
STAND_IN = Path(__file__).with_name("fsl_stand_in.py")


def head(encoding, field_hz=PEAK_HZ, shape=SHAPE):
    return simulate_run(
        gradients=GRADIENTS, shape=shape, affine=GRID, encoding=encoding, field_hz=field_hz,
        noise_sd=0,
    )  # fmt: skip


def by_fsl(runs, distortion):
    return correct(
        runs, references=[], distortion=distortion, fieldmap=None, t1w=None, engine="fsl",
        sloppy=True, seed=0,
    )  # fmt: skip


def install(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def fsl(tmp_path, monkeypatch):
    for name, program, usage in (("topup", "topup", ""), ("eddy_cpu", "eddy", "--nthr")):
        call = f'exec "{sys.executable}" "{STAND_IN}" {program} "$@"'
        install(tmp_path, name, f'[ "$1" = --help ] && echo "Usage {usage}" && exit 1\n{call}')
    points = np.moveaxis(
        nib.affines.apply_affine(GRID, np.indices(SHAPE).transpose(1, 2, 3, 0)), 3, 0
    )
    Volume(field_at(points, PEAK_HZ), GRID).save(tmp_path / "truth.nii")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    return tmp_path


@pytest.mark.parametrize(
    ("axis", "rows", "second_shape"),
    [
        (0, [[-1, 0, 0], [1, 0, 0]], SHAPE),
        (1, [[0, 1, 0], [0, -1, 0]], (33, 40, 28)),
        (2, [[0, 1, 0], [0, -1, 0]], SHAPE),
    ],
)
def test_fsl_undoes_the_field_and_keeps_the_gradients(fsl, axis, rows, second_shape):
    runs = [head(Encoding(axis, 1, 0.05)), head(Encoding(axis, -1, 0.05), shape=second_shape)]
    runs[1] = replace(runs[1], data=runs[1].data * 2)
    done = by_fsl(runs, "reverse")

    assert np.loadtxt(fsl / "eddy-inputs" / "acqp.txt").tolist() == [[*row, 0.05] for row in rows]
    assert "--nthr=3" in (fsl / "eddy-inputs" / "arguments").read_text()
    truth = head(Encoding(), 0).data
    for run, data in zip(
        (runs[0].data, runs[1].data / 2), np.split(done.series.data, 2, 3), strict=True
    ):
        errors = [
            np.linalg.norm((own - truth[:, :, : run.shape[2]])[:, 26:, :26])
            for own in (run, data[:, :, : run.shape[2]])
        ]
        assert errors[1] < 0.6 * errors[0]
    directions = np.vstack([GRADIENTS.directions] * 2)
    np.testing.assert_allclose(done.series.gradients.directions[:-1], directions[:-1], atol=1e-5)

    last = done.confounds.iloc[-1]
    turn = Rotation.from_euler("xyz", last.filter(like="rot"))
    assert turn.magnitude() == pytest.approx(0.02)
    np.testing.assert_allclose(
        turn.apply(done.series.gradients.directions[-1]), directions[-1], atol=1e-5
    )
    assert abs(last.trans_x) == pytest.approx(1, abs=0.2)
    assert done.confounds.outlier_slices.tolist() == [0] * 13 + [2]


def test_mrtrix_reads_the_gradients_given_to_eddy_as_ours(fsl, mrtrix):
    turn = nib.affines.from_matvec(Rotation.from_euler("xz", [0.4, 0.2]).as_matrix())
    run = replace(head(Encoding(1), 0), affine=turn @ GRID)
    by_fsl([run], "none")
    arguments = ["mrinfo", "dwi.nii", "-fslgrad", "bvecs", "bvals", "-dwgrad"]
    table = subprocess.run(
        arguments, cwd=fsl / "eddy-inputs", capture_output=True, text=True, check=True
    )
    read = np.loadtxt(table.stdout.splitlines())[1:, :3]
    np.testing.assert_allclose(read, GRADIENTS.directions[GRADIENTS.weighted], atol=1e-4)
    assert not (fsl / "topup-inputs").exists()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_shift_of_unknown_polarity_reaches_eddy_with_its_sign(fsl, axis):
    run = head(Encoding(axis), 0)
    region = Head(brain_mask(run), 0, sloppy=True)
    (acquisition,) = gather([run], region)
    one_voxel = run.b0.like(np.full(SHAPE, 4.8))
    merged = run_eddy([acquisition.with_frame(shift=one_voxel)], region)
    expected = np.roll(run.data, -1, axis)[region.brain.data]
    np.testing.assert_allclose(merged.series.data[region.brain.data], expected, atol=1)


def test_failures_of_fsl_are_explained(fsl):
    run = head(Encoding(1), 0)
    with pytest.raises(DataError, match="across the slices"):
        by_fsl([replace(run, slice_axis=1)], "none")
    install(fsl, "eddy_cpu", "exit 0")
    with pytest.raises(CommandError, match=r"without writing ec\.nii"):
        by_fsl([run], "none")


def test_start_up_finds_the_programs_and_the_version(fsl, monkeypatch):
    monkeypatch.setenv("PATH", str(fsl))
    monkeypatch.setenv("FSLDIR", str(fsl))
    (fsl / "etc").mkdir()
    (fsl / "etc" / "fslversion").write_text("6.0.5:9e026117\n")
    assert check_fsl() == {"FSL": "6.0.5"}
    (fsl / "eddy_cpu").unlink()
    with pytest.raises(UsageError, match="eddy_cpu or eddy_openmp or eddy"):
        check_fsl()


def test_inputs_that_eddy_cannot_take_are_named():
    pair = [Encoding(1, label="AP"), Encoding(1, label="PA")]
    assert not fsl_obstacle(pair[:1], "t1w")
    assert "only one" in fsl_obstacle(pair, "t1w")
    assert "axis" in fsl_obstacle([Encoding()], "none")

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from dipy.io import read_bvals_bvecs
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError, MissingInputError
from bids_app.formats.series import Gradients, Series, bvec_axes, gradient_files
from bids_app.inputs.diffusion import inspect_run, read_run
from bids_app.participant.diffusion.signal.tensor import fit_tensor
from bids_app.runtime.commands import run_command
from bids_app.simulate.diffusion import even_gradients, simulate_run, write_run
from bids_app.simulate.heads import centred_grid

SHAPE = (26, 32, 24)
TABLE = even_gradients(12)


def small_run(gradients=TABLE, **options):
    return simulate_run(gradients=gradients, shape=SHAPE, affine=centred_grid(SHAPE, 6), **options)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "sub-01" / "dwi" / "sub-01_dwi.nii.gz"
    write_run(path, small_run())
    return path


def relabelled(path, run, bvals, directions):
    write_run(path, replace(run, gradients=Gradients.of(np.array(bvals), np.array(directions))))
    return inspect_run(path).read()


def median_md(series):
    white = series.b0.like(small_run(noise_sd=0).data[..., 0].round() == 750)
    return np.median(fit_tensor(series, white).md.data[white.data])


@pytest.mark.parametrize("bval", [5, 60])
def test_a_small_b_value_is_the_unweighted_volume_and_biases_no_diffusivity(path, bval):
    directions = np.vstack([[1, 0, 0], TABLE.directions[1:]])
    write_run(path, small_run(Gradients.of(np.r_[bval, TABLE.bvals[1:]], directions), noise_sd=0))
    run = read_run(path)
    assert run.gradients.shells.tolist() == [0] + [1000] * 12
    assert median_md(run) == pytest.approx(median_md(small_run(noise_sd=0)), rel=0.015)


def test_a_zero_vector_at_a_tiny_b_value_is_unweighted(path):
    run, notes = relabelled(path, small_run(), np.r_[1.3, TABLE.bvals[1:]], TABLE.directions)
    assert run.gradients.weighted.tolist() == TABLE.weighted.tolist() and notes == []


def test_jittered_shells_are_grouped_and_keep_their_b_values():
    bvals = np.array([0, 5, 985, 1000, 1015, 1990, 2010, 300, 3020, 2980])
    table = Gradients.of(bvals, np.ones((10, 3)))
    assert table.shells.tolist() == [0, 0, 1000, 1000, 1000, 2000, 2000, 300, 3000, 3000]
    assert table.bvals.tolist() == bvals.tolist()


@pytest.mark.parametrize("kind", ["trace", "diffusivity", "unweighted"])
def test_a_weighted_volume_without_a_direction_is_judged_by_its_signal(path, kind):
    clean = small_run()
    trace = np.exp(np.log(clean.data[..., 1:]).mean(axis=-1))
    diffusivity = abs(np.log(clean.data[..., 0] / trace))
    extra = {
        "trace": trace,
        "diffusivity": diffusivity * clean.data[..., 0].mean() / diffusivity.mean(),
        "unweighted": small_run(noise_seed=1).data[..., 0],
    }[kind]
    longer = replace(clean, data=np.concatenate([clean.data, extra[..., None]], axis=-1))
    run, [note] = relabelled(path, longer, [*TABLE.bvals, 1000], [*TABLE.directions, [0, 0, 0]])
    if kind == "unweighted":
        assert run.gradients.bvals[-1] == 0 and not run.gradients.weighted[-1] and "b = 0" in note
    else:
        np.testing.assert_array_equal(run.data, clean.data)
        assert len(run.gradients) == 13 and "number 14" in note


def test_the_only_unweighted_volume_may_carry_the_shells_label(path):
    run, _ = relabelled(path, small_run(), [1000] * 13, TABLE.directions)
    assert run.gradients.bvals.tolist() == TABLE.bvals.tolist()


@pytest.mark.parametrize(
    ("bvals", "directions"),
    [
        (TABLE.bvals[::-1], TABLE.directions[::-1]),
        (np.roll(TABLE.bvals, 1), np.roll(TABLE.directions, 1, axis=0)),
        (TABLE.bvals / 1000, TABLE.directions),
    ],
    ids=["reversed", "shifted", "other units"],
)
def test_labels_that_contradict_the_signal_are_refused(path, bvals, directions):
    with pytest.raises(DataError, match="calls volumes"):
        relabelled(path, small_run(), bvals, directions)


@pytest.mark.parametrize(
    "write",
    [
        lambda t: "\n".join(" ".join(row) for row in t.T),
        lambda t: "\r\n\r\n".join("\t".join(row) for row in t) + "\r\n",
        lambda t: "\ufeff" + "\n".join(",".join(row) for row in t),
        lambda t: "x, y, z\n" + "\n".join(", ".join(row) for row in t.T),
        lambda t: "# from the scanner\n" + "\n".join(";".join(r).replace(".", ",") for r in t),
    ],
    ids=["transposed", "tabs", "commas", "header", "decimal commas"],
)
def test_tables_as_people_save_them(path, write):
    expected = read_run(path).gradients
    for file in gradient_files(path):
        file.write_bytes(write(np.loadtxt(file, str, ndmin=2)).encode())
    found = read_run(path).gradients
    np.testing.assert_array_equal(found.bvals, expected.bvals)
    np.testing.assert_array_equal(found.directions, expected.directions)


@pytest.mark.parametrize(
    ("which", "change", "message"),
    [
        (0, lambda t: t[:, :-1], r"dwi\.bval lists 12 b-values but the image has 13"),
        (1, lambda t: t[:, :-1], r"dwi\.bvec has 3 rows of 12 numbers"),
        (1, lambda t: t[:2], "2 rows of 13"),
        (1, lambda t: t * 0.7, "has length 0.7"),
        (1, lambda t: t * [[1], [np.nan], [1]], "vector 2 has length nan"),
        (0, lambda t: t * 1e6, "s/mm²"),
        (0, lambda t: t * np.nan, "s/mm²"),
    ],
)
def test_a_table_of_the_wrong_size_or_scale_is_found_without_the_image(
    path, which, change, message
):
    file = gradient_files(path)[which]
    np.savetxt(file, change(np.loadtxt(file, ndmin=2)))
    with pytest.raises(DataError, match=message):
        inspect_run(path)


def test_tables_are_inherited_and_a_missing_one_is_named(path, tmp_path):
    bval, bvec = gradient_files(path)
    bval.rename(tmp_path / "dwi.bval")
    (tmp_path / "acq-other_dwi.bval").write_text("0")
    assert read_run(path).gradients.bvals.tolist() == TABLE.bvals.tolist()
    bvec.unlink()
    with pytest.raises(MissingInputError, match=r"no \.bvec"):
        inspect_run(path)


def test_the_first_row_is_negated_only_where_the_determinant_is_positive():
    np.testing.assert_allclose(bvec_axes(np.diag([2, 2, 2, 1.0])), np.diag([-1, 1, 1]))
    np.testing.assert_allclose(bvec_axes(np.diag([-2, 2, 3, 1.0])), np.diag([-1, 1, 1]))


@given(st.integers(0, 10**6), st.sampled_from([1, -1]))
def test_world_directions_survive_a_file_on_any_grid(tmp_path_factory, seed, handedness):
    linear = Rotation.random(rng=seed).as_matrix() * [2 * handedness, 2, 3]
    path = tmp_path_factory.mktemp("series") / "dwi.nii"
    Series(np.ones((2, 2, 2, 13), "f4"), nib.affines.from_matvec(linear), TABLE).save(path)
    np.testing.assert_allclose(Series.load(path).gradients.directions, TABLE.directions, atol=1e-5)
    assert read_bvals_bvecs(*gradient_files(path))[0].tolist() == TABLE.bvals.tolist()


@pytest.mark.parametrize("strides", ["-1,2,3,4", "1,2,3,4", "3,-1,2,4", "-2,-3,-1,4"])
def test_world_directions_are_those_that_mrtrix_reads(real_data, mrtrix, tmp_path, strides):
    raw = real_data / "raw/bids-dwi/sub-uih/dwi/sub-uih_dir-AP_dwi.nii.gz"
    path, world = tmp_path / "sub-01/dwi/sub-01_dwi.nii", tmp_path / "world.b"
    path.parent.mkdir(parents=True)
    run_command(
        [
            *("mrconvert", raw, path, "-strides", strides, "-export_grad_mrtrix", world),
            *("-fslgrad", *gradient_files(raw)[::-1]),
        ]
    )
    run_command(["mrinfo", path, "-grad", world, "-export_grad_fsl", *gradient_files(path)[::-1]])
    run = read_run(path)
    np.testing.assert_allclose(run.gradients.directions[1:], np.loadtxt(world)[1:, :3], atol=1e-4)
    np.testing.assert_allclose(run.data, read_run(raw).data)

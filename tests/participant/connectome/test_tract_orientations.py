"""Responses, deconvolution and fixels."""

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.series import Gradients
from bids_app.participant.connectome.tractography import choose_lmax
from bids_app.participant.connectome.tractography.deconvolution import deconvolve
from bids_app.participant.connectome.tractography.fixels import find_fixels
from bids_app.participant.connectome.tractography.orientations import tabulate
from bids_app.participant.connectome.tractography.response import estimate_responses
from bids_app.participant.connectome.tractography.sphere import axes, harmonics
from bids_app.runtime.commands import run_command
from bids_app.simulate.diffusion import even_gradients

SCHEMES = {
    "one shell": even_gradients(60, 2000, 3),
    "few directions": even_gradients(20, 2500),
    "low b": even_gradients(32, 1000),
    "three shells": Gradients.join([even_gradients(n, 50 * n) for n in (20, 40, 60)]),
}
SINGLE, CROSSED, GREY, FLUID = (slice(200 * n, 200 * (n + 1)) for n in range(4))


def bundle(gradients, cosines):
    return 1000 * np.exp(-gradients.bvals * (3e-4 + 1.4e-3 * cosines**2))


def voxels(gradients):
    """Signals, with the two perpendicular directions of the first 400 and the fitted responses."""
    frames = Rotation.random(400, rng=0).as_matrix()
    first, second = (bundle(gradients, frames[:, n] @ gradients.directions.T) for n in (0, 1))
    isotropic = [[1100], [2000]] * np.exp(-np.outer([9e-4, 3e-3], gradients.bvals))
    signal = np.vstack(
        [first[SINGLE], (0.6 * first + 0.4 * second)[CROSSED], isotropic.repeat(200, axis=0)]
    )
    signal = (signal + np.random.default_rng(0).normal(0, 8, signal.shape)).astype(np.float32)
    kind = np.arange(800) // 200
    lmax = choose_lmax(gradients)
    return signal, frames, estimate_responses(signal, gradients, kind < 2, kind == 2, lmax)


def degrees_apart(first, second):
    return np.degrees(np.arccos(abs((first * second).sum(axis=-1)).clip(0, 1)))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_planted_bundles_and_their_densities_are_recovered(scheme):
    gradients = SCHEMES[scheme]
    signal, frames, responses = voxels(gradients)
    cosines = np.linspace(0, 1, 5)
    profile = np.polynomial.legendre.legval(cosines, np.kron(responses.fibre[-1], [1, 0]))
    np.testing.assert_allclose(profile, bundle(gradients[-1:], cosines), atol=25)

    fitted = deconvolve(signal, gradients, responses)
    field = tabulate(fitted, Volume(np.ones((800, 1, 1), bool), np.eye(4)), responses.lmax)
    fixels = find_fixels(field, np.ones(800))
    counts, first = np.diff(fixels.first)[1:], fixels.first[1:-1]
    assert (counts[SINGLE] == 1).mean() > 0.95 and (counts[CROSSED] == 2).mean() > 0.9
    assert not counts[FLUID].any()
    assert degrees_apart(fixels.directions[first[SINGLE]], frames[SINGLE, 0]).mean() < 5
    assert fixels.density[first[SINGLE]].mean() == pytest.approx(1, abs=0.08)
    pairs = first[CROSSED, None] + [0, 1]
    pairs = np.take_along_axis(pairs, np.argsort(-fixels.density[pairs]), 1)
    assert np.median(degrees_apart(fixels.directions[pairs], frames[CROSSED, :2])) < 6
    np.testing.assert_allclose(np.median(fixels.density[pairs], axis=0), [0.6, 0.4], atol=0.07)
    if scheme == "three shells":
        assert not counts[GREY].any()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_deconvolution_matches_mrtrix(mrtrix, scheme, tmp_path):
    gradients = SCHEMES[scheme]
    signal, _, responses = voxels(gradients)
    signal, lmax = signal[::4], responses.lmax
    Volume(signal.reshape(10, 5, 4, -1), np.eye(4)).save(tmp_path / "dwi.nii")
    np.savetxt(tmp_path / "grad.txt", np.column_stack([gradients.directions, gradients.bvals]))
    tissues = [responses.fibre, *responses.isotropic.T[:, :, None]]
    for n, legendre in enumerate(tissues):
        norms = np.sqrt(4 * np.pi / (4 * np.arange(legendre.shape[1]) + 1))
        np.savetxt(tmp_path / f"{n}.txt", legendre * norms)
    files = [f"{n}.{kind}" for n in range(len(tissues)) for kind in ("txt", "nii")]
    options = ["-grad", "grad.txt", "-lmax", str(lmax) + ",0" * (len(tissues) - 1), "-nthreads", 0]
    run_command(["dwi2fod", "msmt_csd", "dwi.nii", *files, *options], folder=tmp_path)
    theirs = nib.load(tmp_path / "0.nii").get_fdata().reshape(len(signal), -1)
    ours = deconvolve(signal, gradients, responses)
    assert np.linalg.norm(ours - theirs) < 0.08 * np.linalg.norm(theirs)


def test_peaks_match_dipy():
    from dipy.core.gradients import gradient_table
    from dipy.core.sphere import Sphere
    from dipy.reconst.csdeconv import ConstrainedSphericalDeconvModel

    gradients = SCHEMES["one shell"]
    signal, _, responses = voxels(gradients)
    signal = signal[:400:4]
    table = gradient_table(gradients.bvals, bvecs=gradients.directions)
    model = ConstrainedSphericalDeconvModel(table, (np.array([1.7e-3, 3e-4, 3e-4]), 1000))
    theirs = model.fit(signal).odf(Sphere(xyz=axes()))
    ours = deconvolve(signal, gradients, responses) @ harmonics(axes(), 8).T
    assert degrees_apart(axes()[ours.argmax(axis=1)], axes()[theirs.argmax(axis=1)]).max() < 12


@given(st.integers(0, 1000))
def test_the_axes_favour_no_direction(seed):
    basis = harmonics(Rotation.random(rng=seed).apply(axes()), 8)
    np.testing.assert_allclose(basis.T @ basis * 4 * np.pi / len(basis), np.eye(45), atol=0.03)


@pytest.mark.parametrize(("count", "lmax"), [(12, 4), (16, 4), (20, 6), (30, 8), (200, 8)])
def test_lmax_follows_the_distinct_directions(count, lmax):
    run = even_gradients(count)
    moved = run.turned(-Rotation.from_rotvec([2, 2, 0], degrees=True).as_matrix())
    assert choose_lmax(Gradients.join([run, moved])) == lmax


@pytest.mark.parametrize(
    ("gradients", "words"),
    [
        (Gradients.join([even_gradients(6)] * 5), "6 distinct gradient directions"),
        (even_gradients(30, n_unweighted=0), "0 unweighted volumes"),
    ],
)
def test_too_poor_a_scheme_is_refused(gradients, words):
    with pytest.raises(DataError, match=words):
        choose_lmax(gradients)

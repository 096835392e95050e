import json
from math import tau

import nibabel as nib
import numpy as np
import pytest

from bids_app.errors import DataError, MissingInputError
from bids_app.formats.images import sidecar
from bids_app.formats.series import Encoding, Series
from bids_app.inputs.acquisition import read_acquisition
from bids_app.inputs.diffusion import inspect_run
from bids_app.simulate.diffusion import even_gradients

RAS = np.diag([4, 4, 4, 1.0])
AP = {"PhaseEncodingDirection": "j-", "TotalReadoutTime": 0.05}
PA = AP | {"PhaseEncodingDirection": "j"}
FOR_AP = {"IntendedFor": ["bids::sub-01/dwi/sub-01_dir-AP_dwi.nii.gz"]}


class Visit:
    def __init__(self, root):
        self.folder, self.dwi, self.fmaps = root / "sub-01", [], []

    def path(self, kind, name, fields):
        path = self.folder / kind / f"sub-01_{name}.nii.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        sidecar(path).write_text(json.dumps(fields))
        return path

    def run(self, name, fields, n_directions=6, n_unweighted=1, affine=RAS):
        table = even_gradients(n_directions, n_unweighted=n_unweighted)
        self.dwi.append(path := self.path("dwi", f"{name}_dwi", fields))
        Series(np.ones((10, 11, 12, len(table)), "f4"), affine, table).save(path)
        return path

    def fmap(self, name, fields, values=None):
        values = np.arange(1320.0).reshape(10, 11, 12) if values is None else values
        self.fmaps.append(path := self.path("fmap", name, fields))
        nib.Nifti1Image(values.astype("f4"), RAS).to_filename(path)

    def read(self, has_t1w=True):
        return read_acquisition(self.dwi, self.fmaps, has_t1w=has_t1w, b0_threshold=100)


@pytest.fixture
def visit(tmp_path):
    return Visit(tmp_path)


def test_opposite_runs_are_merged_and_measure_the_field(visit):
    visit.run("dir-AP", AP), visit.run("dir-PA", PA)
    found = visit.read()
    assert (found.distortion, len(found.runs), found.notes) == ("reverse", 2, [])


@pytest.mark.parametrize("kind", ["dwi", "fmap"])
def test_an_unweighted_series_only_helps_to_find_the_field(visit, kind):
    visit.run("dir-AP", AP)
    if kind == "dwi":
        visit.run("dir-PA", PA, n_directions=0, n_unweighted=2)
    else:
        visit.fmap("dir-PA_epi", PA | FOR_AP)
    found = visit.read()
    assert (found.distortion, len(found.runs), len(found.references)) == ("reverse", 1, 1)


def test_an_unweighted_series_alone_is_refused(visit):
    visit.run("dir-AP", AP, n_directions=0)
    with pytest.raises(DataError, match="no volume with a direction"):
        visit.read()


def test_a_run_without_an_unweighted_volume_needs_one_from_another(visit):
    visit.run("run-1", AP, n_unweighted=0)
    with pytest.raises(DataError, match="no unweighted volume"):
        visit.read()
    separate = visit.run("run-2", AP, n_directions=0)
    assert [run.path for run in visit.read().runs] == [separate, visit.dwi[0]]
    assert "brightness cannot be matched" in visit.read().notes[0]


def test_no_polarity_is_taken_from_an_axis_or_a_file_name(visit):
    for name in ("dir-AP", "dir-PA"):
        visit.run(name, {"PhaseEncodingAxis": "j", "EstimatedTotalReadoutTime": 0.03})
    found = visit.read()
    assert found.distortion == "t1w" and "only PhaseEncodingAxis" in found.notes[0]
    assert [run.encoding for run in found.runs] == [Encoding(1, 0, None, x) for x in ("AP", "PA")]

    alone = visit.read(has_t1w=False)
    assert (alone.distortion, len(alone.runs)) == ("none", 1)
    assert "dir-PA_dwi.nii.gz is left out" in alone.notes[-1]


def test_without_an_axis_nothing_is_corrected(visit):
    visit.run("run-1", {}), visit.run("run-2", {})
    assert (visit.read().distortion, len(visit.read().runs)) == ("none", 2)


def test_phase_encoding_follows_the_axes_when_they_are_reordered(visit):
    sagittal = np.array([[0, 0, 4, 0], [-4, 0, 0, 0], [0, 4, 0, 0], [0, 0, 0, 1.0]])
    run = inspect_run(visit.run("dir-AP", AP | {"PhaseEncodingDirection": "i"}, affine=sagittal))
    assert (run.encoding, run.slice_axis) == (Encoding(1, -1, 0.05), 0)


def test_a_direction_in_words_is_refused(visit):
    with pytest.raises(DataError, match="must name a voxel axis"):
        inspect_run(visit.run("dir-AP", {"PhaseEncodingDirection": "AP"}))


def test_the_readout_time_may_come_from_the_echo_spacing_and_be_inherited(visit, tmp_path):
    (tmp_path / "dwi.json").write_text('{"EffectiveEchoSpacing": 0.002}')
    path = visit.run("dir-AP", {"PhaseEncodingDirection": "j"})
    assert inspect_run(path).encoding.readout_s == 0.02


@pytest.mark.parametrize("readout", [47.6, 0, 0.0005, "long", None])
def test_an_implausible_readout_time_is_named_and_never_used(visit, readout):
    visit.run("dir-AP", AP | {"TotalReadoutTime": readout})
    found = visit.read()
    assert found.runs[0].encoding.readout_s is None and repr(readout) in found.notes[0]

    visit.fmap("fieldmap", FOR_AP | {"Units": "Hz"}), visit.fmap("magnitude", {})
    with pytest.raises(DataError, match="TotalReadoutTime"):
        visit.read()
    visit.run("dir-PA", PA)
    with pytest.raises(DataError, match="beside those of the other runs"):
        visit.read()


def test_opposite_runs_need_no_readout_time(visit):
    for name, fields in (("dir-AP", AP), ("dir-PA", PA)):
        visit.run(name, {"PhaseEncodingDirection": fields["PhaseEncodingDirection"]})
    found = visit.read()
    assert found.distortion == "reverse" and "taken to share one" in found.notes[0]


@pytest.mark.parametrize("kind", ["Hz", "rad/s", "radians", "siemens", "signed", "two phases"])
def test_every_kind_of_field_map_gives_the_same_field(visit, rng, kind):
    visit.run("dir-AP", AP | {"B0FieldSource": "one"})
    gap, link = 0.00246, {"B0FieldIdentifier": "one"}
    phase = rng.uniform(-tau / 2, tau / 2, (10, 11, 12))
    if kind in ("Hz", "rad/s"):
        visit.fmap("fieldmap", link | {"Units": kind}, phase / gap / (tau if kind == "Hz" else 1))
    elif kind == "two phases":
        first = rng.uniform(0, tau, phase.shape)
        visit.fmap("phase1", link | {"EchoTime": 0.005}, first)
        visit.fmap("phase2", link | {"EchoTime": 0.005 + gap}, (first + phase) % tau)
    else:
        stored = {"radians": phase, "siemens": phase / tau * 4096 + 2048, "signed": phase * 1304}
        visit.fmap("phasediff", link | {"EchoTime1": 0.005, "EchoTime2": 0.005 + gap}, stored[kind])
    with pytest.raises(MissingInputError, match="no magnitude1 image"):
        visit.read()
    visit.fmap("magnitude1", {})
    found = visit.read().fieldmap.read()
    hz = found.values.data / (tau * found.echo_gap_s if found.echo_gap_s else 1)
    assert np.percentile(abs(hz - phase / tau / gap), 99) < 1


def test_echo_times_in_milliseconds_are_refused(visit):
    visit.run("dir-AP", AP), visit.fmap("magnitude1", {})
    visit.fmap("phasediff", FOR_AP | {"EchoTime1": 4.92, "EchoTime2": 7.38})
    with pytest.raises(DataError, match="must be in seconds"):
        visit.read()


def test_a_field_map_of_another_series_is_not_used(visit):
    visit.run("dir-AP", AP)
    visit.fmap("dir-PA_epi", PA | {"IntendedFor": "func/sub-01_task-rest_bold.nii.gz"})
    found = visit.read()
    assert found.distortion == "t1w" and "No field map names these runs" in found.notes[0]


def test_the_real_visits(real_data):
    def read(person):
        dwi = sorted((real_data / "raw/bids-dwi" / person).glob("dwi/*.nii.gz"))
        return read_acquisition(dwi, [], has_t1w=person != "sub-philips32", b0_threshold=100)

    found = [read(f"sub-{name}") for name in ("philips32", "uih", "xa30")]
    assert [visit.distortion for visit in found] == ["none", "t1w", "reverse"]
    assert set(found[1].gradients.shells) == {0, 929}


def test_backups_beside_a_run_are_not_read(visit):
    path = visit.run("dir-AP", AP)
    sidecar(path).with_suffix(".old.json").write_text(json.dumps(PA))
    sidecar(path).with_suffix(".orig.bvec").write_text("0")
    assert inspect_run(path).encoding.polarity == -1


def test_the_best_run_leads_and_one_with_another_echo_time_is_left_out(visit):
    visit.run("acq-a", {"EchoTime": 0.062}, affine=np.diag([5, 5, 5, 1.0]))
    best = visit.run("acq-bGRAPPA", {"EchoTime": 0.06}, n_directions=20)
    visit.run("acq-c", {"EchoTime": 0.11}, n_directions=12)
    found = visit.read()
    assert [run.path for run in found.runs] == [best, visit.dwi[0]]
    assert "acq-c_dwi.nii.gz is left out" in found.notes[0] and "resampled" in found.notes[1]


def test_a_phase_image_in_unknown_units_is_not_stretched_to_a_turn(visit):
    hz, times = (
        np.linspace(-60, 80, 1320).reshape(10, 11, 12),
        {"EchoTime1": 0.005, "EchoTime2": 0.007},
    )
    visit.run("dir-AP", AP), visit.fmap("magnitude1", {}, np.stack([hz + 99] * 2, axis=-1))
    visit.fmap("phasediff", FOR_AP | times | {"Units": "Hz"}, hz)
    found = visit.read().fieldmap.read()
    assert found.echo_gap_s is None and np.allclose(found.values.data, hz, atol=1e-4)
    visit.fmap("phasediff", FOR_AP | times, hz)
    with pytest.raises(DataError, match="runs from -60 to 80"):
        visit.read().fieldmap.read()
    visit.fmaps[0].unlink(), visit.fmaps[0].symlink_to("absent")
    with pytest.raises(MissingInputError, match="datalad get"):
        visit.read()

import subprocess
import sys
from pathlib import Path

import pytest

from bids_app.cli import main
from bids_app.cli.arguments import parse_arguments
from bids_app.cli.reference import reference_page

ROOT = Path(__file__).parents[2]


def parse(*options):
    return parse_arguments(["in", "out", "group", *map(str, options)])[0]


def test_spellings_from_other_apps_job_scripts():
    settings, verbosity, without_effect = parse_arguments(
        [
            *("in", "out", "participant", "--participant_label", "01", "sub-a_b", "--n_cpus", "3"),
            *("--mem_mb=2048", "--session-id", "pre", "--skip_bids_validation", "-vv", "--notrack"),
            *("--fs-license-file", "license.txt"),
        ]
    )
    assert settings.participant_label == ("sub-01", "sub-a_b")
    assert (settings.nprocs, settings.mem, settings.session_label) == (3, 2, ("ses-pre",))
    assert (verbosity, without_effect) == (2, ["--notrack"])
    assert settings.fs_license_file.name == "license.txt"
    assert parse("--mem", "16G").mem == 16


def test_the_command_line_overrides_a_config_whose_paths_are_its_own(tmp_path):
    config = tmp_path / "study.toml"
    config.write_text(
        'random-seed = 5\nn_permutations = 99\nanalysis = "subtypes:fa"\nsloppy = true\n'
        '[add_measure]\nfa = "fa.npz"\n[subtypes]\ncandidates = [2, 3]\n'
    )
    settings = parse("--config", config, "--random-seed", 7)
    assert (settings.random_seed, settings.n_permutations, settings.sloppy) == (7, 99, True)
    assert settings.add_measure == (("fa", tmp_path.resolve() / "fa.npz"),)
    assert (settings.analysis, settings.subtypes.candidates) == ((("subtypes", "fa"),), (2, 3))


@pytest.mark.parametrize(
    ("line", "config", "code", "message"),
    [
        ("in out", "", 64, "required: analysis_level"),
        ("in out session", "", 17, "participant or group"),
        ("in out group --n-permutation 5", "", 64, "Did you mean --n-permutations"),
        ("in out group --contrast a b", "", 64, "--patient-label"),
        ("in out group --nprocs 0", "", 64, "at least 1"),
        ("in out group --engine eddy=mrtrix", "", 64, "eddy=fsl"),
        ("in out group --add-measure ../x=y", "", 64, "only letters"),
        ("in out group --config none.toml", "", 66, "Cannot read"),
        ("in out group --config c.toml", "[subtypes]\nrestarts = 3", 64, "Did you mean n_restarts"),
        ("in out group --config c.toml", "sloppy = 'no'", 64, "true or false"),
        ("in out group --config c.toml", "seed: 3", 64, "not valid TOML"),
        ("absent out group", "", 66, "not a folder"),
        ("in in/out group", "", 64, "would write into the dataset"),
        ("in raw group", "", 73, "did not write"),
        ("in c.toml/out group", "", 73, "Cannot write"),
        ("in out group", "", 66, "holds no measure"),
        ("in out participant", "", 18, "no sub-<label> folder"),
    ],
)
def test_mistakes_have_their_exit_code(tmp_path, monkeypatch, caplog, line, config, code, message):
    monkeypatch.chdir(tmp_path)
    for folder in ("in", "raw"):
        Path(folder).mkdir()
    Path("raw/dataset_description.json").write_text('{"Name": "raw data"}')
    Path("c.toml").write_text(config)
    assert main(line.split()) == code
    assert message in caplog.text
    assert not list(Path("in").iterdir())


def test_help_loads_no_scientific_library():
    command = [sys.executable, "-X", "importtime", ROOT / "run.py", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--participant-label" in done.stdout
    assert "argparse" in done.stderr and "numpy" not in done.stderr


def test_the_options_page_is_current():
    assert (ROOT / "docs" / "options.md").read_text(encoding="utf-8") == reference_page()

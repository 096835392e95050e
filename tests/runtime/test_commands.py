import sys

import pytest

from bids_app.errors import UsageError
from bids_app.runtime.commands import CommandError, find_program, run_command


def test_arguments_reach_the_program_as_they_are(tmp_path):
    hostile = "a b; $(touch x) 'c'"
    script = "import os, sys; print(sys.argv[1], os.environ['EXTRA'], file=sys.stderr)"
    output = run_command(
        [sys.executable, "-c", script, hostile], folder=tmp_path, environment={"EXTRA": "1"}
    )
    assert output.strip() == f"{hostile} 1" and not list(tmp_path.iterdir())


def test_a_failure_shows_the_end_of_the_output():
    with pytest.raises(CommandError, match="code 3:\nno memory"):
        run_command([sys.executable, "-c", "print('no memory'); exit(3)"])


def test_the_first_program_that_exists_is_chosen():
    assert find_program("no-such-program", sys.executable, suite="Python") == sys.executable
    with pytest.raises(UsageError, match="Install FSL"):
        find_program("no-such-program", suite="FSL")

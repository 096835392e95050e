import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nilearn import datasets

from bids_app.errors import DataError, MissingInputError, UsageError
from bids_app.runtime.resources import DOWNLOADS, RESOURCES, Download, locate
from bids_app.runtime.spaces import fetch_spaces, templateflow_home


def test_the_default_is_the_template_that_nilearn_loads():
    ours = nib.load(locate({})["gm-template"]).get_fdata()
    theirs = datasets.load_mni152_gm_template().get_fdata()
    np.testing.assert_allclose(ours / ours.max(), theirs, atol=1e-6)


def test_replacements_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in RESOURCES:
        Path(name).touch()
    assert locate({name: Path(name) for name in RESOURCES}, RESOURCES) == {
        n: tmp_path / n for n in RESOURCES
    }


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(UsageError, match="Did you mean t1w-template"):
        locate({"t1-template": Path(__file__)})


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(MissingInputError, match=r"absent\.nii is not a file"):
        locate({"gm-template": tmp_path / "absent.nii"})


def test_a_template_is_replaced_whole():
    with pytest.raises(UsageError, match="Also replace t1w-template and wm-template"):
        locate({"gm-template": Path(__file__)})


def test_templateflow_home_prefers_the_users_own(monkeypatch):
    monkeypatch.delenv("TEMPLATEFLOW_HOME", raising=False)
    monkeypatch.delenv("NEUROSTRATA_RESOURCES", raising=False)
    assert "neurostrata" in templateflow_home().parts
    monkeypatch.setenv("NEUROSTRATA_RESOURCES", "resources")
    assert templateflow_home() == Path("resources/templateflow")
    monkeypatch.setenv("TEMPLATEFLOW_HOME", "own")
    assert templateflow_home() == Path("own")


def test_the_native_space_needs_no_template():
    assert fetch_spaces(["T1w", "anat"]) == []


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A download whose source is a server of the test's own, and a cache of its own."""
    (tmp_path / "atlas.txt").write_text("regions")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setattr("bids_app.runtime.resources.user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/atlas.txt"
        yield Download("", "", "maker/atlas.txt", url, hashlib.sha256(b"regions").hexdigest())
        server.shutdown()


def test_a_resource_is_downloaded_once(served, tmp_path):
    assert served.find().read_text() == "regions"
    (tmp_path / "atlas.txt").unlink()
    assert served.find() == tmp_path / "cache" / "maker" / "atlas.txt"


@pytest.mark.parametrize("fault", ["sha256", "url"])
def test_a_failed_or_altered_download_names_the_remedy_and_leaves_nothing(served, tmp_path, fault):
    with pytest.raises(MissingInputError, match="neurostrata-fetch"):
        replace(served, **{fault: getattr(served, fault)[:-4] + "0000"}).find()
    assert not list(tmp_path.glob("cache/maker/*"))


def test_a_prefilled_folder_is_used_and_checked(served, tmp_path, monkeypatch):
    path = served.fetch(tmp_path / "offline")
    monkeypatch.setenv("NEUROSTRATA_RESOURCES", str(tmp_path / "offline"))
    assert served.find() == path
    path.write_text("other regions")
    with pytest.raises(DataError, match="damaged"):
        served.find()


def test_every_pinned_hash_is_that_of_the_real_file(real_data, real_resources):
    assert all(path.is_relative_to(real_data) for path in locate({}, DOWNLOADS).values())

"""The files that make an output folder a BIDS derivative dataset."""

from pathlib import Path

from bids_app import __version__
from bids_app.errors import OutputError
from bids_app.runtime.files import read_json, write_json, write_text

NAME = "Neurostrata"
# What BIDS has no released rule for.
IGNORED = (
    "*.html", "figures", "log", "logs", "group", "earlier", "*_xfm.*", "*_dwimap.*",
    "*_timeseries.*", "*_relmat.*", "*_nodeindices.*", "*_tractogram.*", "*_index.*",
    "*_dwi.bval", "*_dwi.bvec", "*_morph.*", "*_thickness.*", "*_geometry.*",
)  # fmt: skip
README = """\
Derivatives of a BIDS dataset, written by Neurostrata.

Open group.html for the findings, and sub-<label>.html to check one participant's processing.
The sub-<label> folders hold each person's maps, group holds tables, maps and the saved model,
and logs holds the log of each run.
"""


def check_output_is_ours(output_dir: Path) -> None:
    description = output_dir / "dataset_description.json"
    if not description.exists():
        return
    try:
        ours = read_json(description)["GeneratedBy"][0]["Name"] == NAME
    except (ValueError, LookupError, TypeError):
        ours = False
    if not ours:
        raise OutputError(
            f"{output_dir} holds a dataset that Neurostrata did not write. Choose another output "
            "folder; the order of the arguments is the dataset first, then the output."
        )


def describe_output(output_dir: Path, bids_dir: Path) -> None:
    """Write the dataset's own files, and keep whatever the user has added to them."""
    path = output_dir / "dataset_description.json"
    defaults = {"Name": f"{NAME} derivatives", "BIDSVersion": "1.11.1", "DatasetType": "derivative"}
    content = defaults | (read_json(path) if path.exists() else {})
    content["GeneratedBy"] = [
        {"Name": NAME, "Version": __version__},
        *content.get("GeneratedBy", [])[1:],
    ]
    content.setdefault("SourceDatasets", [{"URL": bids_dir.as_uri()}])
    content.setdefault("DatasetLinks", {"raw": bids_dir.as_uri()})
    write_json(path, content)

    ignore = output_dir / ".bidsignore"
    present = ignore.read_text(encoding="utf-8").splitlines() if ignore.exists() else []
    write_text(ignore, "\n".join(dict.fromkeys([*present, *IGNORED])) + "\n")
    if not any(output_dir.glob("README*")):
        write_text(output_dir / "README", README)

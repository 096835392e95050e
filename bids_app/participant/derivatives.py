"""A file that a workflow writes, with the sidecar that describes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids_app.formats.images import sidecar
from bids_app.inputs.sidecars import depth
from bids_app.runtime.cache import Paths, StepCache
from bids_app.runtime.files import write_json


@dataclass(frozen=True)
class Derivative:
    path: Path
    metadata: dict[str, Any]


def write_sidecars(cache: StepCache, name: str, derivatives: Mapping[str, Derivative]) -> None:
    cache.run(
        name,
        _describe,
        inputs={},
        outputs={role: sidecar(file.path) for role, file in derivatives.items()},
        settings={"sidecars": {role: file.metadata for role, file in derivatives.items()}},
    )


def pick(files: Paths, roles: Iterable[str]) -> dict[str, Path]:
    return {role: files[role] for role in roles}


def raw_uri(path: Path) -> str:
    """The BIDS URI of an image in the raw dataset."""
    return "bids:raw:" + "/".join(path.parts[-depth(path) :])


def _describe(inputs: Paths, outputs: Paths, *, sidecars: dict[str, dict[str, Any]]) -> None:
    for role, content in sidecars.items():
        write_json(outputs[role], content)

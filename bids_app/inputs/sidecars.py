"""The files that BIDS's inheritance principle applies to an image."""

from pathlib import Path
from typing import Any

from bids_app.inputs.tables import load_json


def entities(path: Path) -> dict[str, str]:
    *pairs, suffix = path.name.partition(".")[0].split("_")
    return {key: value for key, _, value in (p.partition("-") for p in pairs)} | {"suffix": suffix}


def depth(image: Path) -> int:
    """How many parts an image's path has below the dataset's root."""
    return 4 if image.parent.parent.name.startswith("ses-") else 3


def inherited(image: Path, extension: str) -> list[Path]:
    """Those with this `extension`, from the dataset's root down to the image's own."""
    own = entities(image).items()
    return [
        path
        for folder in reversed(image.parents[: depth(image)])
        for path in sorted(folder.glob(f"*{extension}"), key=lambda path: len(path.name))
        # A name with another dot, as in dwi.old.bvec, is somebody's backup.
        if "." not in path.stem and entities(path).items() <= own
    ]


def metadata(image: Path) -> dict[str, Any]:
    return {k: v for path in inherited(image, ".json") for k, v in load_json(path).items()}


def listed(value: Any) -> list[Any]:
    """A field that BIDS lets be one string or several."""
    return value if isinstance(value, list) else [value] if value else []

"""The bounds within which a scan's quality measures must lie."""

from collections.abc import Mapping
from typing import NamedTuple


class Limit(NamedTuple):
    low: float
    high: float
    meaning: str


def failures(quality: Mapping[str, float], limits: Mapping[str, Limit]) -> list[str]:
    """A sentence for each limit that is broken. One whose measure was not taken is passed over."""
    return [
        f"{meaning}: {name} is {quality[name]:.3g}, "
        + (
            f"above the limit of {high:g}."
            if quality[name] > high
            else f"below the limit of {low:g}."
        )
        for name, (low, high, meaning) in limits.items()
        if name in quality and not low <= quality[name] <= high
    ]

"""What an analysis learns: fitted on some people of a study, applied to any others."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from bids_app.settings import Settings
from bids_app.study.figures import Maps
from bids_app.study.geometry import Geometry
from bids_app.study.study import Sample


@dataclass(frozen=True)
class Scores:
    table: pd.DataFrame
    """A row for each person scored."""
    left_out: dict[str, str]
    """The reason for each of the others."""
    maps: dict[str, Maps] = field(default_factory=dict)


class Model(ABC):
    """Subclasses are dataclasses of estimators and plain values, which `formats` can save."""

    @property
    @abstractmethod
    def covariates(self) -> list[str]:
        """What must be known of a person to score them."""

    @classmethod
    @abstractmethod
    def fit(cls, sample: Sample, settings: Settings) -> Self: ...

    @abstractmethod
    def score(self, sample: Sample, settings: Settings) -> Scores:
        """Score other people. Nothing is learned from them but a new site's calibration."""


@dataclass(frozen=True)
class SavedModel:
    """A model with what it takes to check that new people's measure is the same one."""

    analysis: str
    measure: str
    model: Model
    geometry: Geometry
    processing: dict[str, Any]
    supported: bool
    verdict: str
    if_supported: dict[str, str]
    variants: dict[str, list[str]] = field(default_factory=dict)
    """At each site, the variants of processing that its people had."""

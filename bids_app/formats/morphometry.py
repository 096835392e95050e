"""One person's cortical thickness and subcortical volumes, whichever tool measured them."""

from dataclasses import dataclass

import numpy as np

HEMISPHERES = ("lh", "rh")
STRUCTURES = ("thalamus", "caudate", "putamen", "pallidum", "hippocampus", "amygdala", "accumbens")
SUBCORTICAL = tuple(f"{side}_{name}" for side in HEMISPHERES for name in STRUCTURES)


@dataclass(frozen=True)
class Morphometry:
    vertices: np.ndarray | None
    """(2, 2562) millimetres in the order of `Fsaverage4`, NaN off the cortex; None if unknown."""
    regions: dict[str, float]
    """Mean thickness in mm of the Desikan-Killiany regions, named as ``lh_bankssts``."""
    volumes: dict[str, float]
    """In mm³, named and ordered as `SUBCORTICAL`."""
    euler_number: float
    """Of the white surfaces before repair, as a mean of the hemispheres. NaN if unknown."""
    icv_ml: float = np.nan
    version: str = ""
    """Of the other tool that measured it."""

"""The steps that must precede any interpolation: denoising, then Gibbs removal."""

from dataclasses import replace

import numpy as np

from bids_app.formats.series import Run
from bids_app.participant.diffusion.signal.denoise import denoise
from bids_app.participant.diffusion.signal.gibbs import remove_ringing
from bids_app.participant.diffusion.signal.mask import bright_level
from bids_app.participant.diffusion.signal.mrtrix import clean_with_mrtrix

# A tensor alone takes seven components, and some must be left to show the noise.
FEWEST_VOLUMES = 10


def clean(run: Run, *, engine: str) -> tuple[Run, float]:
    """The cleaned run, and the median noise SD in the head (NaN if it is too short to denoise)."""
    cleaner = {"builtin": _clean_builtin, "mrtrix": clean_with_mrtrix}[engine]
    data, noise = cleaner(run, denoising=len(run.gradients) >= FEWEST_VOLUMES)
    np.maximum(data, 0, out=data)
    data[~run.data.any(axis=3)] = 0
    mean = run.data.mean(axis=3)
    head = mean > bright_level(mean)
    level = float(np.median(noise[head])) if noise is not None and head.any() else np.nan
    return replace(run, data=data), level


def _clean_builtin(run: Run, *, denoising: bool) -> tuple[np.ndarray, np.ndarray | None]:
    data, noise = denoise(run.data) if denoising else (run.data, None)
    return remove_ringing(data, run.slice_axis), noise

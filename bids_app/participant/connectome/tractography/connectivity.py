"""From a person's preprocessed series to connectomes, on either engine."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bids_app.errors import DataError, UsageError
from bids_app.formats.images import Volume
from bids_app.formats.series import Series
from bids_app.formats.tractogram import writing_trx
from bids_app.participant.connectome.tractography.builtin import run_builtin
from bids_app.participant.connectome.tractography.compartments import Compartments
from bids_app.participant.connectome.tractography.deconvolution import choose_lmax, count_directions
from bids_app.participant.connectome.tractography.mrtrix import run_mrtrix
from bids_app.participant.connectome.tractography.tally import Tally
from bids_app.participant.tissues import Tissues
from bids_app.study.tractogram import TractogramIndex


@dataclass(frozen=True)
class Connectivity:
    matrices: dict[str, np.ndarray]
    """For each atlas, symmetric counts of streamlines with a zero diagonal."""
    index: TractogramIndex
    sample: list[np.ndarray]
    """A few thousand streamlines to draw, in RAS millimetres."""
    facts: dict[str, float]


def connect(
    series: Series,
    mask: Volume,
    tissues: Tissues,
    deep: Volume,
    nodes: dict[str, Volume],
    n_nodes: dict[str, int],
    skeleton_points: np.ndarray,
    *,
    skeleton_voxels: np.ndarray,
    engine: str,
    n_seeds: int,
    n_streamlines: int,
    seed: int,
    trx: Path | None,
) -> Connectivity:
    """Seed until `n_seeds` streamlines are accepted, and filter them down to `n_streamlines`.

    `deep` lies on the grid of `tissues`. The other images may have grids of their own.
    """
    if engine not in ("builtin", "mrtrix"):
        raise ValueError(f"There is no tractography engine named {engine!r}.")
    if not 0 < n_streamlines <= n_seeds:
        raise UsageError(
            f"{n_streamlines:,} streamlines cannot be kept from {n_seeds:,} seeds. Ask for at "
            "least one, and for about three times as many seeds."
        )
    for atlas, labels in nodes.items():
        if labels.data.max() > n_nodes[atlas]:
            raise DataError(
                f"The atlas {atlas} has {n_nodes[atlas]} nodes but holds the label "
                f"{labels.data.max():g}. Number its regions from 1 without gaps."
            )
    lmax = choose_lmax(series.gradients)
    grid = series.volume(0)
    mask = grid.like(mask.onto(grid, order=0).data > 0)
    compartments = Compartments.of(tissues, deep, mask)
    settings = {"lmax": lmax, "n_seeds": n_seeds, "n_streamlines": n_streamlines, "seed": seed}
    tally = Tally(nodes, n_nodes, skeleton_points)
    with ExitStack() as stack:
        if engine == "mrtrix":
            folder = Path(stack.enter_context(TemporaryDirectory()))
            tractogram = run_mrtrix(series, mask, compartments, folder, **settings)
        else:
            tractogram = run_builtin(series, mask, compartments, **settings)
        append = stack.enter_context(writing_trx(trx, compartments.classes)) if trx else None
        for lines in tractogram.batches:
            tally.add(lines)
            if append:
                append(lines.points, np.diff(lines.offsets))
    facts = {
        "directions": count_directions(series.gradients),
        "lmax": lmax,
        "streamlines_accepted": n_seeds,
        "share_accepted": n_seeds / tractogram.facts["seeds_tried"],
        **tractogram.facts,
        **tally.facts(),
    }
    facts = {name: float(value) for name, value in facts.items()}
    return Connectivity(tally.matrices(), tally.index(skeleton_voxels), tally.sample, facts)


def memory_gb(n_seeds: int, n_brain_voxels: int) -> float:
    """The peak of `connect`, for a mask of so many voxels."""
    return 0.6 + 2e-7 * n_seeds + 1.5e-6 * n_brain_voxels

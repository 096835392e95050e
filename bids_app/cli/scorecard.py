"""The demo's planted truth beside what the output folder says."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Table
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from bids_app.formats.images import Volume
from bids_app.formats.layout import OutputLayout
from bids_app.formats.matrices import read_matrix
from bids_app.formats.record import read_records
from bids_app.reports.words import format_p, with_interval
from bids_app.simulate import diffusion
from bids_app.simulate.atlases import true_fa
from bids_app.simulate.study import PlantedStudy


class Row(NamedTuple):
    what: str
    planted: str
    found: str
    recovered: bool


def print_scorecard(study: PlantedStudy, heads: dict[str, dict[str, float]], output: Path) -> bool:
    """Returns whether everything was recovered."""
    rows = [*_volumes(heads, output), *_diffusion(output), *_group(study, output / "group")]
    table = Table("", "Planted", "Found", "Recovered")
    for row in rows:
        table.add_row(*row[:3], "yes" if row.recovered else "NO")
    console = Console(markup=False, highlight=False)
    console.print(table)
    console.out(f"Open {output / 'group.html'} and {output / 'sub-001.html'}")
    return all(row.recovered for row in rows)


def _volumes(heads: dict[str, dict[str, float]], output: Path) -> Iterator[Row]:
    for record in (r for r in read_records(OutputLayout(output)) if r.workflow == "anatomy"):
        planted, found = heads[record.participant_id]["gm_ml"], record.quality["gm_ml"]
        close = abs(found / planted - 1) < 0.1
        yield Row(
            f"Grey matter, {record.participant_id}", f"{planted:.0f} mL", f"{found:.0f} mL", close
        )


def _diffusion(output: Path) -> Iterator[Row]:
    records = {record.workflow: record for record in read_records(OutputLayout(output), "sub-001")}
    planted = diffusion.FIELD_HZ * diffusion.READOUT_S * diffusion.VOXEL_MM
    found = records["diffusion"].quality["largest_distortion_mm"]
    yield Row(
        "Distortion, sub-001", f"{planted:.1f} mm", f"{found:.1f} mm", abs(found - planted) < 2
    )

    truth = true_fa(seed=0)
    fitted = Volume.load(next(output.glob("sub-001/*/dwi/*space-T1w*param-fa*.nii.gz"))).onto(truth)
    r = np.corrcoef(truth.data[truth.data > 0], fitted.data[truth.data > 0])[0, 1]
    yield Row("FA, sub-001", "three bundles", f"r = {r:.2f} with their map", r > 0.9)

    record = records["connectome"]
    counts = read_matrix(
        *(output / files["connectome"] for files in (record.measures, record.masks))
    )
    across = counts.filter(like="lh_", axis=0).filter(like="rh_", axis=1).to_numpy()
    yield Row(
        "Connectome, sub-001",
        "arcs join like regions",
        f"{np.trace(across) / across.sum():.0%} of crossing streamlines",
        np.trace(across) > 2 * across.sum() / len(across),
    )


def _group(study: PlantedStudy, group: Path) -> Iterator[Row]:
    people = pd.read_csv(
        group / "participants.tsv", sep="\t", index_col=["measure", "participant_id"]
    )
    verdicts = pd.read_csv(group / "verdicts.tsv", sep="\t", index_col=["analysis", "measure"])
    summary = pd.read_csv(group / "summary.tsv", sep="\t").groupby(["analysis", "measure"]).head(1)
    headlines, truth = summary.set_index(["analysis", "measure"]), study.truth

    def sizes(labels: pd.Series) -> str:
        return f"{labels.nunique()} of {'/'.join(map(str, labels.value_counts()))}"

    clusters, verdict = people.loc["fa"].loc[truth.index, "cluster"], verdicts.loc["subtypes", "fa"]
    agreement = adjusted_rand_score(truth["subtype"], clusters)
    found = f"{sizes(clusters)}, ARI {agreement:.2f}, {format_p(verdict.p)}"
    yield Row(
        "Subtypes in fa", sizes(truth["subtype"]), found, verdict.supported and agreement > 0.9
    )

    planted = truth.filter(regex=r"^factor\d")
    shares = people.loc["thickness"].loc[truth.index].filter(regex=r"^factor\d")
    k = planted.shape[1]
    correlations = np.corrcoef(planted.T, shares.T)[:k, k:]
    weakest = correlations[linear_sum_assignment(correlations, maximize=True)].min()
    found = f"{shares.shape[1]}, compositions r ≥ {weakest:.2f}"
    yield Row("Factors in thickness", str(k), found, shares.shape[1] == k and weakest > 0.9)

    for measure, share in (("thickness", study.outcome_share), ("fa", 0)):
        gain, verdict = headlines.loc["outcome", measure], verdicts.loc["outcome", measure]
        found = f"{with_interval(gain.value, gain.ci_low, gain.ci_high)}, {format_p(verdict.p)}"
        yield Row(
            f"Outcome R² added by {measure}",
            f"{share:.2f}",
            found,
            verdict.supported == (share > 0),
        )

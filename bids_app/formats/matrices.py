"""A participant's connectivity matrix, and the table of its nodes."""

from pathlib import Path

import numpy as np
import pandas as pd

LEAST_COVERAGE = 0.5


def read_nodes(path: Path) -> pd.Series:
    """By name, whether a node was measured: it is not empty, and most of it was scanned."""
    table = pd.read_csv(
        path, sep="\t", dtype={"name": str}, keep_default_na=False, index_col="name"
    )
    return (table["volume_ml"] > 0) & (table["coverage"] >= LEAST_COVERAGE)


def read_matrix(path: Path, nodes: Path) -> pd.DataFrame:
    """Streamline counts, with NaN at the nodes that were not measured."""
    measured, counts = read_nodes(nodes), np.loadtxt(path, ndmin=2)
    counts = np.where(np.outer(measured, measured), counts, np.nan)
    return pd.DataFrame(counts, measured.index, measured.index)

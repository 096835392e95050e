"""People whose own data, such as a missing field map, made their processing differ from others'.

Site takes up whatever a site's people share. So a variant counts as a departure from the usual one
at its site, and only the people that a model is fitted on say what is usual.
"""

import pandas as pd

from bids_app.study.design import FEWEST_IN_A_MEAN

PROCESSING, USUAL = "processing", "usual"
Variants = dict[str, list[str]]


def common_variants(people: pd.DataFrame) -> Variants:
    """At each site the commonest, then the others that are common enough to be adjusted for."""
    common = {}
    for site, variants in people.groupby("site")[PROCESSING]:
        counts = variants.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        usual, *others = counts.index
        common[site] = [usual, *(name for name in others if counts[name] >= FEWEST_IN_A_MEAN)]
    return common


def departures(people: pd.DataFrame, fitted: Variants) -> pd.Series:
    """Each person's level of the covariate; missing if the `fitted` people had none like it."""
    known = {site: variants[:1] for site, variants in common_variants(people).items()} | fitted

    def level(site: str, variant: str) -> str | None:
        usual, *others = known[site]
        if variant == usual:
            return USUAL
        return f"{variant} instead of {usual}" if variant in others else None

    return pd.Series(list(map(level, people["site"], people[PROCESSING])), people.index, object)

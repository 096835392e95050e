"""How alike the volumes of a diffusion series are that should be most alike."""

import numpy as np

from bids_app.formats.images import Volume
from bids_app.formats.series import Series


def neighbour_correlation(series: Series, mask: Volume) -> float:
    """The mean correlation of each weighted volume with its nearest in q-space (Yeh et al. 2019).

    A blank volume correlates at 0. With fewer than two weighted volumes the result is NaN.
    """
    (weighted,) = np.nonzero(series.gradients.weighted)
    if len(weighted) < 2:
        return np.nan
    table = series.gradients[weighted]
    q = np.sqrt(table.bvals)[:, None] * table.directions
    distances = np.minimum(*(np.linalg.norm(q[:, None] + sign * q, axis=2) for sign in (1, -1)))
    np.fill_diagonal(distances, np.inf)

    def standardised(volume: int) -> np.ndarray:
        values = series.data[..., volume][mask.data].astype(float)
        values -= values.mean()
        return values / (np.linalg.norm(values) or 1)

    pairs = zip(weighted, weighted[distances.argmin(axis=1)], strict=True)
    return float(np.mean([standardised(one) @ standardised(other) for one, other in pairs]))

"""How alike the volumes of a diffusion series are that should be most alike."""

import numpy as np

from bids_app.formats.images import Volume
from bids_app.formats.series import Series


def neighbour_correlation(series: Series, mask: Volume) -> float:
    """The mean correlation of each weighted volume with its nearest in q-space (Yeh et al. 2019).

    With fewer than two weighted volumes the result is NaN.
    """
    from dipy.core.gradients import gradient_table  # slow to import
    from dipy.stats.qc import neighboring_dwi_correlation

    gradients = series.gradients
    if gradients.weighted.sum() < 2:
        return np.nan
    table = gradient_table(
        gradients.bvals * gradients.weighted, bvecs=gradients.directions, b0_threshold=0
    )
    return float(neighboring_dwi_correlation(series.data, table, mask=mask.data))

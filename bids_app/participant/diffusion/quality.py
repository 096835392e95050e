"""The limits beyond which a diffusion scan is kept out of the group level."""

from math import inf

from bids_app.participant.diffusion.alignment import T1W_SCORE_LIMIT
from bids_app.participant.limits import Limit

LIMITS = {
    "mean_fd_mm": Limit(-inf, 2.0, "The head moved too much"),
    "outlier_slices_per_volume": Limit(-inf, 5, "Too many slices lost their signal"),
    "dropped_volumes_share": Limit(-inf, 0.2, "Too many volumes lost their signal"),
    "neighbour_correlation": Limit(0.4, inf, "Volumes of similar directions do not agree"),
    "run_agreement": Limit(0.7, inf, "The runs do not lie on each other"),
    "t1w_alignment": Limit(T1W_SCORE_LIMIT, inf, "The alignment to the T1w image failed"),
    "template_correlation": Limit(0.6, inf, "The registration to the template failed"),
    "smallest_jacobian": Limit(0.01, inf, "The warp folds or crushes part of the brain"),
    "skeleton_coverage": Limit(0.3, inf, "The scan covers too little of the brain"),
    "skeleton_fa": Limit(0.2, 0.75, "FA is implausible for white matter"),
}

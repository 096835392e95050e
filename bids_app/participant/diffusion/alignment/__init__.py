"""The geometric corrections: head motion, eddy currents, susceptibility and the T1w's world."""

from bids_app.participant.diffusion.alignment.anatomical import T1W_SCORE_LIMIT
from bids_app.participant.diffusion.alignment.correction import Correction, correct
from bids_app.participant.diffusion.alignment.fsl import check_fsl, fsl_obstacle

__all__ = ["T1W_SCORE_LIMIT", "Correction", "check_fsl", "correct", "fsl_obstacle"]

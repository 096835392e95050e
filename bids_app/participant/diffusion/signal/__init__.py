"""What is done to the signal in place: noise, ringing, shading, masks and tensors."""

from bids_app.participant.diffusion.signal.cleaning import clean
from bids_app.participant.diffusion.signal.mrtrix import check_mrtrix

__all__ = ["check_mrtrix", "clean"]

"""What is done to the signal in place: noise, ringing, shading, masks and tensors."""

from bids_app.participant.diffusion.signal.cleaning import clean

__all__ = ["clean"]

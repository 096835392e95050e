"""Thickness and volumes without FreeSurfer."""

from bids_app.participant.thickness.builtin.atlas import RESOURCES
from bids_app.participant.thickness.builtin.measurement import Measured, measure

__all__ = ["RESOURCES", "Measured", "measure"]

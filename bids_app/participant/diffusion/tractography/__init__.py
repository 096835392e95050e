"""Fibre orientations, streamlines and the networks that they form."""

from bids_app.participant.diffusion.tractography.compartments import BRAINSTEM, CEREBELLUM, NUCLEI
from bids_app.participant.diffusion.tractography.connectivity import (
    Connectivity,
    connect,
    memory_gb,
)
from bids_app.participant.diffusion.tractography.deconvolution import choose_lmax
from bids_app.participant.diffusion.tractography.mrtrix import check_mrtrix
from bids_app.participant.diffusion.tractography.nodes import place_nodes
from bids_app.participant.diffusion.tractography.segmentation import tissues_from_diffusion

__all__ = [
    "BRAINSTEM",
    "CEREBELLUM",
    "NUCLEI",
    "Connectivity",
    "check_mrtrix",
    "choose_lmax",
    "connect",
    "memory_gb",
    "place_nodes",
    "tissues_from_diffusion",
]

"""Diffusion-weighted images to skeleton maps, tractograms and connectomes."""

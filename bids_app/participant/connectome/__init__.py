"""Corrected diffusion images to tractograms and matrices."""

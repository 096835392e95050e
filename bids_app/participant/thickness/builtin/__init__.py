"""Thickness and volumes without FreeSurfer."""

"""Putting every volume where it belongs: motion, eddy currents and susceptibility."""

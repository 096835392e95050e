"""What is done to the signal in place: noise, ringing, shading, masks and tensors."""

"""A neural network reduced to what spins can do. Nothing here knows of hardware."""

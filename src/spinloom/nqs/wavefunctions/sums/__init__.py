"""Sums of images of a wave function under a group, which project it onto one symmetry sector."""

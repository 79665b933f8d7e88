"""The studies of the two papers and the demo, written with the public API alone."""

"""The machine that a graph runs on: its description, the rounding to its bits, and its simulation."""

"""The rows that a graph is run on, their labels, and the scores of its outputs."""

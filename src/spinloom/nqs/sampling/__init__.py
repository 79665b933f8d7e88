"""Markov chains and full sums over any wave function."""

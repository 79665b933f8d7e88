"""Samples of |Ψ|² and their local energies."""

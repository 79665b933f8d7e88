"""Spins as oscillators and condensates, followed in time."""

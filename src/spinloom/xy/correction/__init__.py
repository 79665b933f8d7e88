"""Correct one built device: fit its flaws to measured phases and program against them, or train on it."""

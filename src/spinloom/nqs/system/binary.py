"""Linear algebra modulo 2, on sets of sites. A set is an int with a bit for each site."""

from collections.abc import Iterable

import numpy as np


def as_bits(moves: np.ndarray, sites: int) -> list[int]:
    """The sets of rows of sites that are padded with the phantom site."""
    return [sum(1 << site for site in move if site < sites) for move in moves.tolist()]


def echelon(sets: Iterable[int]) -> dict[int, int]:
    """A basis of all that the sets span, by the highest bit of each."""
    basis: dict[int, int] = {}
    for bits in sets:
        while bits and bits.bit_length() - 1 in basis:
            bits ^= basis[bits.bit_length() - 1]
        if bits:
            basis[bits.bit_length() - 1] = bits
    return basis


def completed(basis: dict[int, int], free_bits: int) -> int:
    """The set that meets each of the `basis` an even number of times, and has these bits where none has its highest."""
    for highest in sorted(basis):
        free_bits |= ((basis[highest] & free_bits).bit_count() % 2) << highest
    return free_bits


def members(bits: int) -> list[int]:
    """The sites of a set, rising."""
    return [site for site, digit in enumerate(reversed(f"{bits:b}")) if digit == "1"]

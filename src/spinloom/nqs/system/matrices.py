"""A Hamiltonian as a matrix over all the configurations of a small system. The matrix is never stored.

A basis state is an integer whose bit i is set when spin i points down.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel, parallel_map, pieces
from spinloom.nqs.system.connections import SpinProducts
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.operators import CANCELLED
from spinloom.nqs.system.symmetry import Character

PIECE = 8192


class Places(NamedTuple):
    """Lin's tables: the place of state s is `high[s >> shift] + low[s % 2**shift]`."""

    high: np.ndarray
    low: np.ndarray
    shift: np.uint32


@dataclass(frozen=True, eq=False)
class Basis:
    """Sorted basis `states`."""

    sites: int
    states: np.ndarray
    places: Places

    @classmethod
    def of(cls, sites: int, magnetisation: int | None) -> "Basis":
        """All states with Σz = `magnetisation`, or all states."""
        shift = sites // 2
        tops = np.arange(1 << (sites - shift), dtype=np.uint32)
        bottoms = np.arange(1 << shift, dtype=np.uint32)
        if magnetisation is None:
            return cls(sites, np.arange(1 << sites, dtype=np.uint32), Places(tops << shift, bottoms, np.uint32(shift)))
        by_count = {count: bottoms[np.bitwise_count(bottoms) == count] for count in range(shift + 1)}
        low = np.empty_like(bottoms)
        for group in by_count.values():
            low[group] = np.arange(group.size)
        down = (sites - magnetisation) // 2
        blocks = [top << shift | by_count.get(down - top.bit_count(), bottoms[:0]) for top in tops.tolist()]
        high = np.cumsum([0, *map(len, blocks)], dtype=np.uint32)
        return cls(sites, np.concatenate(blocks), Places(high, low, np.uint32(shift)))

    @property
    def pieces(self) -> list[slice]:
        return pieces(self.states.size, PIECE)

    def spins(self, chosen: slice | np.ndarray) -> np.ndarray:
        """The chosen states as rows of ±1."""
        return np.where(self.states[chosen, None] >> np.arange(self.sites, dtype=np.uint32) & 1, -1.0, 1.0)


def basis_size(sites: int, magnetisation: int | None) -> int:
    return 1 << sites if magnetisation is None else math.comb(sites, (sites - magnetisation) // 2)


@dataclass(frozen=True, eq=False)
class Orbits:
    """The states of one character, in which each orbit of configurations has one amplitude.

    Configuration n lies in orbit `numbers[n]`, and has `shares[n]` times its amplitude. `firsts` is one configuration
    of each orbit. Orbits on which the character cancels are left out, and their shares are 0.
    """

    firsts: np.ndarray
    numbers: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, basis: Basis, character: Character) -> "Orbits":
        reversals = np.where(character.flips, (1 << basis.sites) - 1, 0).astype(np.uint32)
        permutations = np.ascontiguousarray(character.permutations, np.int64)
        return cls(*_orbits(basis.states, basis.places, permutations, reversals, character.values))

    def expanded(self, amplitudes: np.ndarray) -> np.ndarray:
        """The vector over all configurations, which has the same norm."""
        return np.asarray(self.shares * amplitudes[self.numbers])


class Matrix:
    """Multiplies by H - its constant, in units of `scale`, on a `basis` or on its `orbits`."""

    def __init__(self, hamiltonian: Hamiltonian, basis: Basis, orbits: Orbits | None = None) -> None:
        connections = hamiltonian.connections
        self.basis = basis
        self.orbits = orbits
        self.constant = hamiltonian.constant
        self.scale = float(abs(hamiltonian.coefficients[hamiltonian.lengths > 0]).sum()) or 1.0
        self.states = basis.states if orbits is None else basis.states[orbits.firsts]
        self.dtype = np.result_type(connections.off_diagonal.values, float if orbits is None else orbits.shares)
        self._moves = self._masks(connections.moves)
        self._negligible = CANCELLED * connections.sizes / self.scale
        self._elements = self._in_bits(connections.off_diagonal)
        _, readers, values = self._in_bits(connections.on_diagonal)
        self.diagonal = np.zeros(self.states.size)
        parallel_map(
            lambda piece: _add_products(self.states[piece], readers, values.real * (readers > 0), self.diagonal[piece]),
            pieces(self.states.size, PIECE),
        )

    def multiply(self, vector: np.ndarray, out: np.ndarray, keep: float = 0.0) -> None:
        """Set `out` to the matrix times `vector`, plus `keep` times itself."""
        orbits = self.orbits
        whole = vector if orbits is None else orbits.expanded(vector)

        def fill(piece: slice) -> None:
            sums = np.zeros_like(out[piece])
            _add_moves(
                self.states[piece], self.basis.places, self._moves, self._elements, self._negligible, whole, sums
            )
            if orbits is not None:
                sums /= orbits.shares[orbits.firsts[piece]]
            _combine(sums, self.diagonal[piece], vector[piece], keep, out[piece])

        parallel_map(fill, pieces(len(out), PIECE))

    def _masks(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(rows < self.basis.sites, 1 << rows, 0).sum(axis=1), np.uint32)

    def _in_bits(self, products: SpinProducts) -> SpinProducts:
        return SpinProducts(products.starts, self._masks(products.readers), products.values / self.scale)


@kernel
def _add_products(states: np.ndarray, readers: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """A product of spins is -1 where an odd number of them are down."""
    for term in range(readers.size):
        mask = readers[term]
        value = values[term]
        for row in range(states.size):
            down = np.uint32(states[row] & mask)
            for shift in (16, 8, 4, 2, 1):
                down = np.uint32(down ^ (down >> np.uint32(shift)))
            sums[row] += -value if down & np.uint32(1) else value


@kernel
def _add_moves(
    states: np.ndarray,
    places: Places,
    moves: np.ndarray,
    products: SpinProducts,
    negligible: np.ndarray,
    vector: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the off-diagonal part of H vector to the `sums` of some states."""
    high, low, shift = places
    starts, readers, values = products
    low_bits = np.uint32(low.size - 1)
    elements = np.empty(states.size, values.dtype)
    movable = np.empty(states.size, np.uint32)
    for move in range(moves.size):
        elements[:] = 0
        _add_products(states, readers[starts[move] : starts[move + 1]], values[starts[move] :], elements)
        # An exchange acts on opposite spins alone. Listing those rows first avoids a branch that cannot be predicted.
        count = np.uint64(0)
        for row in range(states.size):
            movable[count] = row
            count += np.uint64(abs(elements[row].real) + abs(elements[row].imag) > negligible[move])
        for place in movable[:count]:
            moved = states[place] ^ moves[move]
            sums[place] += elements[place] * vector[high[moved >> shift] + low[moved & low_bits]]


@kernel
def _combine(sums: np.ndarray, diagonal: np.ndarray, vector: np.ndarray, keep: float, out: np.ndarray) -> None:
    for row in range(out.size):
        out[row] = sums[row] + diagonal[row] * vector[row] + keep * out[row]


@kernel
def _orbits(
    states: np.ndarray, places: Places, permutations: np.ndarray, reversals: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Summing χ_g over the g that lead to a configuration gives its share, up to the norm, or 0 where they cancel."""
    high, low, shift = places
    firsts = np.empty(states.size, np.uint32)
    numbers = np.zeros(states.size, np.uint32)
    shares = np.zeros(states.size, values.dtype)
    seen = np.zeros(states.size, np.bool_)
    members = np.empty(len(values), np.int64)
    count = 0
    for first in range(states.size):
        if seen[first]:
            continue
        for element in range(len(values)):
            image = np.int64(reversals[element])
            for site in range(permutations.shape[1]):
                image ^= (np.int64(states[first]) >> permutations[element, site] & 1) << site
            members[element] = high[image >> shift] + low[image & (low.size - 1)]
        seen[members] = True
        stabiliser = values[members == first]
        if abs(stabiliser.sum()) > 0.5:
            shares[members] = values * math.sqrt(len(stabiliser) / len(values))
            numbers[members] = count
            firsts[count] = first
            count += 1
    return firsts[:count].copy(), numbers, shares

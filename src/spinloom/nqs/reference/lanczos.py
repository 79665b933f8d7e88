"""The Lanczos method, on a Hamiltonian that is never stored as a matrix.

A basis state is an integer whose bit i is set when spin i points down.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import eigh_tridiagonal

from spinloom.core.progress import Progress, silent
from spinloom.core.threads import kernel, parallel_map, pieces
from spinloom.nqs.system.hamiltonian import Hamiltonian

RESIDUAL = 1e-9  # Of the lowest state, as a fraction of `energy_scale`. It bounds the error of the energy.
_PIECE = 8192


@dataclass(frozen=True)
class Basis:
    """Sorted basis states. The place of state s is `high[s >> shift] + low[s % 2**shift]` (Lin's tables)."""

    sites: int
    states: np.ndarray
    high: np.ndarray
    low: np.ndarray
    shift: int

    @classmethod
    def of(cls, sites: int, magnetisation: int | None) -> "Basis":
        """All states with Σz = `magnetisation`, or all states."""
        shift = sites // 2
        tops, bottoms = np.arange(1 << (sites - shift), dtype=np.uint32), np.arange(1 << shift, dtype=np.uint32)
        if magnetisation is None:
            return cls(sites, np.arange(1 << sites, dtype=np.uint32), tops << shift, bottoms, shift)
        by_count = {count: bottoms[np.bitwise_count(bottoms) == count] for count in range(shift + 1)}
        low = np.empty_like(bottoms)
        for group in by_count.values():
            low[group] = np.arange(group.size)
        down = (sites - magnetisation) // 2
        blocks = [top << shift | by_count.get(down - top.bit_count(), bottoms[:0]) for top in tops.tolist()]
        high = np.cumsum([0, *map(len, blocks)], dtype=np.uint32)
        return cls(sites, np.concatenate(blocks), high, low, shift)

    @property
    def pieces(self) -> list[slice]:
        return pieces(self.states.size, _PIECE)

    def spins(self, piece: slice) -> np.ndarray:
        """The states of a piece as rows of ±1."""
        return np.where(self.states[piece, None] >> np.arange(self.sites, dtype=np.uint32) & 1, -1.0, 1.0)


@dataclass(frozen=True)
class Spectrum:
    """Ritz values in rising order, and the squared amplitude of the start vector on each."""

    energies: np.ndarray
    weights: np.ndarray


def basis_size(sites: int, magnetisation: int | None) -> int:
    return 1 << sites if magnetisation is None else math.comb(sites, (sites - magnetisation) // 2)


def energy_scale(hamiltonian: Hamiltonian) -> float:
    """The sum of the sizes of all coefficients."""
    terms = (hamiltonian.zz, hamiltonian.exchange, hamiltonian.x, hamiltonian.z)
    return float(sum(abs(coefficients).sum() for coefficients in terms))


def diagonal(hamiltonian: Hamiltonian, basis: Basis) -> np.ndarray:
    """The zz and z energy of each basis state."""
    masks = np.concatenate([_pair_masks(hamiltonian), _site_masks(hamiltonian)])
    coefficients = np.concatenate([hamiltonian.zz, hamiltonian.z])
    present = coefficients != 0
    energies = np.zeros(basis.states.size)
    parallel_map(
        lambda piece: _add_diagonal(basis.states[piece], masks[present], coefficients[present], energies[piece]),
        basis.pieces,
    )
    return energies


def lanczos(hamiltonian: Hamiltonian, basis: Basis, start: np.ndarray, *, progress: Progress = silent) -> Spectrum:
    """Iterate from the real vector `start`, which is overwritten, until the lowest state has converged.

    Only two vectors are kept. Their loss of orthogonality may repeat a Ritz value, and the copies share its weight.
    """
    scale = energy_scale(hamiltonian) or 1
    hamiltonian *= 1 / scale  # Squared norms then stay in range, whatever the unit of energy.
    exchanged, flipped = hamiltonian.exchange != 0, hamiltonian.x != 0
    moves = (
        np.concatenate([_pair_masks(hamiltonian)[exchanged], _site_masks(hamiltonian)[flipped]]),
        np.concatenate([2 * hamiltonian.exchange[exchanged], hamiltonian.x[flipped]]),
    )
    tables, energies = (basis.high, basis.low, np.uint32(basis.shift)), diagonal(hamiltonian, basis)

    def multiply(vector: np.ndarray, other: np.ndarray, keep: float, piece: slice) -> float:
        rows = (basis.states[piece], energies[piece], vector[piece], other[piece])
        return _multiply(rows, tables, moves, vector, keep)

    def subtract(vector: np.ndarray, other: np.ndarray, amount: float, piece: slice) -> float:
        return _subtract(other[piece], amount, vector[piece])

    weight = float(np.einsum("i,i", start, start))
    vector, other, beta = start, np.zeros_like(start), math.sqrt(weight)
    alphas: list[float] = []
    betas: list[float] = []
    while True:
        vector /= beta
        alphas.append(sum(parallel_map(partial(multiply, vector, other, -beta), basis.pieces)))
        beta = math.sqrt(sum(parallel_map(partial(subtract, vector, other, alphas[-1]), basis.pieces)))
        progress("Lanczos steps", len(alphas), None)
        _, lowest = eigh_tridiagonal(alphas, betas, select="i", select_range=(0, 0))
        if beta * abs(lowest[-1, 0]) <= RESIDUAL:
            values, vectors = eigh_tridiagonal(alphas, betas)
            return Spectrum(scale * values, weight * vectors[0] ** 2)
        betas.append(beta)
        vector, other = other, vector


def _site_masks(hamiltonian: Hamiltonian) -> np.ndarray:
    return (1 << np.arange(hamiltonian.sites)).astype(np.uint32)


def _pair_masks(hamiltonian: Hamiltonian) -> np.ndarray:
    return np.asarray(_site_masks(hamiltonian)[hamiltonian.bonds].sum(axis=1, dtype=np.uint32))


@kernel
def _add_diagonal(states: np.ndarray, masks: np.ndarray, coefficients: np.ndarray, energies: np.ndarray) -> None:
    """A product of one or two z is -1 where exactly one of its spins is down."""
    for term in range(masks.size):
        mask, coefficient = masks[term], coefficients[term]
        for row in range(states.size):
            down = states[row] & mask
            energies[row] += -coefficient if (down != 0) & (down & (down - np.uint32(1)) == 0) else coefficient


@kernel
def _multiply(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    tables: tuple[np.ndarray, np.ndarray, np.uint32],
    moves: tuple[np.ndarray, np.ndarray],
    vector: np.ndarray,
    keep: float,
) -> float:
    """Set out = H vector + keep · out on some rows, and return their share of vector · out."""
    states, energies, own, out = rows
    high, low, shift = tables
    masks, amplitudes = moves
    low_bits = np.uint32(low.size - 1)
    for row in range(states.size):
        out[row] = energies[row] * own[row] + keep * out[row]
    movable = np.empty(states.size, np.uint32)
    for move in range(masks.size):
        mask, amplitude = masks[move], amplitudes[move]
        single = mask & (mask - np.uint32(1)) == 0
        # An exchange acts on opposite spins alone. Listing those rows first avoids a branch that cannot be predicted.
        count = np.uint64(0)
        for row in range(states.size):
            down = states[row] & mask
            movable[count] = row
            count += np.uint64(single | ((down != 0) & (down != mask)))
        for place in movable[:count]:
            moved = states[place] ^ mask
            out[place] += amplitude * vector[high[moved >> shift] + low[moved & low_bits]]
    product = 0.0
    for row in range(states.size):
        product += own[row] * out[row]
    return product


@kernel
def _subtract(out: np.ndarray, amount: float, vector: np.ndarray) -> float:
    """Take amount · vector from out, and return the squared norm of the rest."""
    norm = 0.0
    for row in range(out.size):
        out[row] -= amount * vector[row]
        norm += out[row] ** 2
    return norm

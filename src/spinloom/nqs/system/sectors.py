"""What a Hamiltonian conserves that can be read off a configuration, and the moves that explore one value of it."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, product

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from spinloom.core.errors import InputError
from spinloom.nqs.system import binary
from spinloom.nqs.system.connections import Connections, single_flips, site_lists
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.operators import unique_rows

Parities = tuple[tuple[tuple[int, ...], int], ...]
MOST_PARITIES = 5  # With more, their 2ⁿ sectors are too many to search, and a wave function spans them all.


@dataclass(frozen=True)
class Sector:
    """The configurations with Σz = `magnetisation`, or else with the `parities`. With neither, all of them.

    A parity is a set of sites and the product of their spins. The first site of each stands in no other.
    """

    magnetisation: int | None = None
    parities: Parities = ()

    @property
    def is_free(self) -> bool:
        return self.magnetisation is None and not self.parities

    @property
    def allows_reversal(self) -> bool:
        """Whether s → -s stays inside."""
        return not self.magnetisation and all(len(sites) % 2 == 0 for sites, _ in self.parities)

    def contains(self, spins: np.ndarray) -> np.ndarray:
        """Whether each row of `spins` lies inside."""
        inside = np.ones(len(spins), bool) if self.magnetisation is None else spins.sum(axis=1) == self.magnetisation
        for sites, value in self.parities:
            inside &= spins[:, sites].prod(axis=1) == value
        return inside

    def is_kept(self, spins: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Whether each of the `moves` leaves each row of `spins` inside, shaped (moves, samples)."""
        kept = np.ones((len(moves), len(spins)), bool)
        if self.magnetisation is not None:
            kept &= np.pad(spins.T, ((0, 1), (0, 0)))[moves].sum(axis=1) == 0
        for sites, _ in self.parities:
            kept &= np.isin(moves, sites).sum(axis=1, keepdims=True) % 2 == 0
        return kept

    def size(self, sites: int) -> int:
        if self.magnetisation is None:
            return 1 << (sites - len(self.parities))
        return math.comb(sites, (sites - self.magnetisation) // 2)

    def random_spins(self, count: int, sites: int, rng: np.random.Generator) -> np.ndarray:
        """Uniformly random configurations, shaped (count, sites)."""
        if self.magnetisation is not None:
            sorted_spins = np.where(np.arange(sites) < (sites + self.magnetisation) // 2, 1.0, -1.0)
            return rng.permuted(np.tile(sorted_spins, (count, 1)), axis=1)
        spins = rng.choice([-1.0, 1.0], (count, sites))
        for where, value in self.parities:
            spins[:, where[0]] *= value * spins[:, where].prod(axis=1)
        return spins

    @lru_cache(maxsize=8)  # noqa: B019  A sector is a few numbers.
    def proposals(self, connections: Connections) -> np.ndarray:
        """Moves that reach the whole sector, and with a fixed Σz apply only where they keep it.

        They are the operator's own, and a free sector adds single flips. With a fixed Σz they are the swaps within
        each move, and swaps that join the islands which remain.
        """
        moves = connections.moves
        sites = connections.sites
        if self.parities:
            return moves
        if self.magnetisation is None:
            flips = np.pad(single_flips(sites), ((0, 0), (0, moves.shape[1] - 2)), constant_values=sites)
            return unique_rows(np.vstack([moves, flips]))[0]
        pairs = np.vstack([moves[:, pair] for pair in combinations(range(moves.shape[1]), 2)])
        pairs = pairs[pairs[:, 1] < sites]
        links = sp.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(sites, sites))
        ports = np.unique(csgraph.connected_components(links, directed=False)[1], return_index=True)[1]
        return unique_rows(site_lists(np.vstack([pairs, np.column_stack([ports[:-1], ports[1:]])]), sites))[0]

    def __str__(self) -> str:
        if self.magnetisation is not None:
            return f"Σz = {self.magnetisation}"
        signs = "".join("+" if value > 0 else "-" for _, value in self.parities)
        return f"parity {signs}" if signs else ""


def parity_sectors(hamiltonian: Hamiltonian) -> list[Sector]:
    """Each choice of the products of z that every move keeps. A site that no move flips is left free."""
    connections = hamiltonian.connections
    sites = hamiltonian.sites
    if (connections.lengths == 1).sum() == sites:
        return [Sector()]
    basis = binary.echelon(binary.as_bits(connections.moves, sites))
    free = sorted(set(range(sites)) - set(basis))
    if len(free) > MOST_PARITIES or not np.isin(free, connections.moves).all():
        return [Sector()]
    sets = [tuple(binary.members(binary.completed(basis, 1 << site))) for site in free]
    return [Sector(None, tuple(zip(sets, values, strict=True))) for values in product((1, -1), repeat=len(sets))]


def checked_sector(hamiltonian: Hamiltonian, magnetisation: int) -> Sector:
    """Refuse a Σz that the Hamiltonian does not conserve, or that its spins cannot have."""
    sites = hamiltonian.sites
    if not hamiltonian.conserves_magnetisation:
        raise InputError(f"A magnetisation can be fixed only where exchange conserves it; got {hamiltonian}.")
    if magnetisation not in range(-sites, sites + 1, 2):
        raise InputError(f"Expected Σz from {-sites} to {sites} in steps of 2; got {magnetisation}.")
    return Sector(int(magnetisation))


def magnetisations(hamiltonian: Hamiltonian) -> range:
    """The values of Σz that may hold a ground state, up to a reversal of all spins, rising."""
    sites = hamiltonian.sites
    along = hamiltonian.fields("Z")
    without_field = hamiltonian - Hamiltonian.pauli("Z", np.arange(sites), along.mean())
    if not without_field.is_close(without_field.moved(np.arange(sites), flipped=True)):
        return range(-sites, sites + 1, 2)
    # Of ±Σz, a uniform field prefers one sign.
    return range(sites % 2, sites + 1, 2) if along.mean() <= 0 else range(-sites, 1, 2)

"""Samples that visit rare configurations, for Hamiltonians whose off-diagonal terms are weak.

There |Ψ|² may never draw an excited configuration, although those carry the variance and the gradient. So a share of
the samples take one of the Hamiltonian's moves, drawn at random, before they are measured. Their density is then

    r(s) = p(s) + share/moves · Σ_m (p(s with m flipped) - p(s)),

summed over the moves that apply to s, and p/r is their weight. The ratios in it are those of the local energy.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from spinloom.nqs.system.connections import Connections, moved
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.chains import Block

_SHARE = 0.4
_WEAK = 0.03  # Of the excitation energy. A site is then excited in about one sample of a thousand.


@dataclass(frozen=True)
class Blur:
    connections: Connections

    @staticmethod
    @lru_cache(maxsize=4)
    def if_needed(hamiltonian: Hamiltonian) -> "Blur | None":
        """One for a Hamiltonian that moves some site, but only weakly."""
        connections = hamiltonian.connections
        sizes = np.broadcast_to(connections.sizes[:, None], connections.moves.shape)
        at_sites = np.bincount(connections.moves.ravel(), sizes.ravel())[: hamiltonian.sites]
        return (
            Blur(connections) if ((at_sites > 0) & (at_sites < _WEAK * hamiltonian.excitation_energy)).any() else None
        )

    def applied(self, block: Block, spins: np.ndarray) -> np.ndarray:
        """The configurations to measure in place of `spins`."""
        moves = self.connections.moves
        chosen = (block.uniform(len(spins)) * len(moves) / _SHARE).astype(int)
        rows = np.flatnonzero(chosen < len(moves))
        rows = rows[self.connections.elements(spins[rows])[chosen[rows], np.arange(len(rows))] != 0]
        blurred = spins.copy()
        blurred[rows] = moved(spins[rows], moves[chosen[rows]])
        return blurred

    def weights(self, links: np.ndarray, moved_densities: np.ndarray) -> np.ndarray:
        """p/r, from each sample's number of `links`, and its sum of p(moved)/p over them."""
        return np.asarray(1 / (1 + _SHARE / len(self.connections.moves) * (moved_densities - links)))

"""The Jastrow state, log Ψ = Σ_(i<j) J_ij s_i s_j + Σ_i a_i s_i: a cheap guide with any long-range order."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.sectors import Sector


@dataclass(frozen=True, eq=False, repr=False)
class Jastrow:
    """The symmetric `couplings` have an empty diagonal. Their last row is a, which couples to a spin that stays +1."""

    couplings: np.ndarray
    sector: Sector

    @property
    def sites(self) -> int:
        return len(self.couplings) - 1

    @property
    def shortcuts(self) -> "Jastrow":
        return self

    def log_values(self, spins: np.ndarray) -> np.ndarray:
        extended = with_constant(spins)
        return np.asarray(np.vecdot(extended @ self.couplings, extended) / 2, complex)

    def ratios(self, spins: np.ndarray, links: Links) -> np.ndarray:
        """A move reverses the terms that join one of its spins to a spin outside it."""
        samples = links.samples
        moves = links.moves[links.chosen]
        extended = with_constant(spins)
        flipped = extended[samples[:, None], moves] * (moves < self.sites)
        fields = (extended @ self.couplings)[samples[:, None], moves]
        from_inside = np.einsum("mij,mj->mi", self.couplings[moves[:, :, None], moves[:, None]], flipped)
        return np.asarray(np.exp(-2 * np.vecdot(flipped, fields - from_inside)))

    def flips_and_swaps(self, moves: np.ndarray, *, rough: bool) -> Callable[[np.ndarray], np.ndarray]:
        """See `Shortcuts`."""
        first, second = moves.T
        is_swap = (second < self.sites)[:, None]
        own_coupling = self.couplings[first, second, None]

        def ratios(spins: np.ndarray) -> np.ndarray:
            columns = with_constant(spins).T
            pulls = columns * (self.couplings @ columns)
            if not is_swap.any():
                return np.asarray(np.exp(-2 * pulls[first]))
            found = np.exp(-2 * (pulls[first] + is_swap * (pulls[second] + 2 * own_coupling)))
            return np.where(is_swap & (columns[first] == columns[second]), 0, found)

        return ratios

    def __repr__(self) -> str:
        return f"Jastrow state of {self.sites} spins"


def with_constant(spins: np.ndarray) -> np.ndarray:
    """The rows of `spins` in float32, each with a last spin of +1."""
    extended = np.ones((len(spins), spins.shape[1] + 1), np.float32)
    extended[:, :-1] = spins
    return extended

"""A state of a small system as a table of all its amplitudes, which gives ratios as a wave function does."""

from dataclasses import dataclass

import numpy as np

from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.matrices import Basis
from spinloom.nqs.system.sectors import Sector

_NODE = 1e-60  # Stands for 0, so that |Ψ|² times the square of a local value keeps its limit.


@dataclass(frozen=True, eq=False)
class Table:
    """The normalised `amplitudes` on a `basis`, which holds the `sector`."""

    basis: Basis
    amplitudes: np.ndarray
    sector: Sector

    @classmethod
    def of(cls, basis: Basis, vector: np.ndarray, sector: Sector) -> "Table":
        return cls(basis, np.where(abs(vector) > _NODE, vector, _NODE), sector)

    @property
    def sites(self) -> int:
        return self.basis.sites

    def log_values(self, spins: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(self._at(self._states(spins)).astype(complex)))

    def ratios(self, spins: np.ndarray, links: Links) -> np.ndarray:
        states = self._states(spins)
        samples = links.samples
        masks = np.where(links.moves < self.sites, 1 << links.moves, 0).sum(axis=1)
        return np.asarray(self._at(states[samples] ^ masks[links.chosen]) / self._at(states)[samples])

    def is_eigenstate_of(self, permutation: np.ndarray) -> bool:
        """Whether renaming the sites changes only the phase."""
        moved = self._at(self._states(self.basis.spins(slice(None))[:, permutation]))
        return bool(abs(np.vdot(moved, self.amplitudes)) > 1 - 1e-10)

    def purity(self, region: np.ndarray) -> float:
        """Tr ρ² of the sites in `region`."""
        mask = int((1 << region).sum())
        rows, columns = (
            np.unique(self.basis.states & part, return_inverse=True)[1] for part in (mask, 2**32 - 1 - mask)
        )
        matrix = np.zeros((rows.max() + 1, columns.max() + 1), self.amplitudes.dtype)
        matrix[rows, columns] = self.amplitudes
        return float((np.linalg.svd(matrix, compute_uv=False) ** 4).sum())

    def _states(self, spins: np.ndarray) -> np.ndarray:
        return np.asarray((spins < 0) @ (1 << np.arange(self.sites)))

    def _at(self, states: np.ndarray) -> np.ndarray:
        high, low, shift = self.basis.places
        return np.asarray(self.amplitudes[high[states >> int(shift)] + low[states & (low.size - 1)]])

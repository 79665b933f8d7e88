"""The local energy ⟨s|H|Ψ⟩/⟨s|Ψ⟩, whose mean over |Ψ|² is the energy."""

import numpy as np
from scipy.sparse import csgraph

from spinloom.nqs.montecarlo import kernels
from spinloom.nqs.montecarlo.couplings import Couplings, Samples
from spinloom.nqs.montecarlo.moves import Moves, RingFlips, flips, move_signs
from spinloom.nqs.system.hamiltonian import Hamiltonian

# On flip ratios: a hundredth of our error bars for a result, and looser for a gradient, which is noisy anyway.
FINE_TOLERANCE, ROUGH_TOLERANCE = 1e-7, 1e-4


class Terms:
    """A Hamiltonian arranged for the kernels: diagonal bonds in runs, and off-diagonal terms as moves.

    The `first_neighbours` are those of site 0, which stands for every site of a uniform ring.
    """

    def __init__(self, hamiltonian: Hamiltonian) -> None:
        bonds, swapping = hamiltonian.bonds, hamiltonian.exchange != 0
        self.sites = hamiltonian.sites
        self.energy_scale = _energy_scale(hamiltonian)
        self.only_flips = not swapping.any()
        self.ends, self.amplitudes = bonds[swapping], 2 * hamiltonian.exchange[swapping]  # (xx + yy)|↑↓⟩ = 2|↓↑⟩
        if hamiltonian.conserves_magnetisation:
            # Swaps of no amplitude join the islands of the exchange graph, so that chains reach the whole sector.
            islands = csgraph.connected_components(hamiltonian.bond_matrix(hamiltonian.exchange) != 0)[1]
            ports = np.unique(islands, return_index=True)[1]
            self.ends = np.vstack([self.ends, np.column_stack([ports[:-1], ports[1:]])])
            self.amplitudes = np.append(self.amplitudes, np.zeros(len(ports) - 1))
        else:
            self.ends = np.vstack([flips(hamiltonian.sites), self.ends])
            self.amplitudes = np.append(hamiltonian.x, self.amplitudes)
        order = np.lexsort((bonds[:, 0], bonds[:, 1] - bonds[:, 0]))
        starts = np.flatnonzero((np.diff(bonds[order], axis=0, prepend=-2) != 1).any(axis=1))
        self.runs = np.column_stack([bonds[order][starts], np.diff(starts, append=len(bonds))])
        self.zz = hamiltonian.zz[order]
        self.first_neighbours, self.first_zz = bonds[bonds[:, 0] == 0, 1], hamiltonian.zz[bonds[:, 0] == 0]
        self.z = hamiltonian.z if hamiltonian.z.any() else np.empty(0)


def _energy_scale(hamiltonian: Hamiltonian) -> float:
    """About the highest energy of a pair of elementary excitations: exactly 4(J + Γ) for the Ising chain."""
    bonds = hamiltonian.bond_matrix(abs(hamiltonian.zz) + 2 * abs(hamiltonian.exchange)).sum(axis=1)
    fields = np.hypot(
        hamiltonian.x, hamiltonian.z * (not hamiltonian.conserves_magnetisation or np.ptp(hamiltonian.z) > 0)
    )
    return float((2 * bonds + 4 * fields).max()) or 1.0


class LocalEnergy:
    """The local energy of one RBM, as a function of samples. It is complex for complex weights."""

    def __init__(self, terms: Terms, couplings: Couplings, *, rough: bool = False) -> None:
        tolerance = ROUGH_TOLERANCE if rough else FINE_TOLERANCE
        self._terms = terms
        ring = RingFlips.if_cheaper(couplings, tolerance, rough=rough) if terms.only_flips else None
        self.moves = ring or Moves(couplings, terms.ends)
        amplitudes = terms.amplitudes * move_signs(couplings.rbm, terms.ends)
        # Scaled, so that couplings in any unit fit single precision.
        self._scale = np.float64(abs(amplitudes).max(initial=0) or 1)
        self._amplitudes = (amplitudes / self._scale).astype(couplings.dtype)

    def __call__(self, samples: Samples) -> np.ndarray:
        terms = self._terms
        diagonal = kernels.diagonal_energy(samples.spins.values, terms.runs, terms.zz, terms.z)
        result: np.ndarray = diagonal + self._scale * (self._amplitudes @ self.moves.ratios(samples))
        return result

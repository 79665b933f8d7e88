"""The local energy ⟨s|H|Ψ⟩/⟨s|Ψ⟩ of an RBM, whose mean over |Ψ|² is the energy."""

import numpy as np

from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.rbm.couplings import Couplings, Samples
from spinloom.nqs.wavefunctions.rbm.moves import Moves, RingFlips, move_signs

# On flip ratios: a hundredth of our error bars for a result, and looser for a gradient, which is noisy anyway.
FINE_TOLERANCE = 1e-7
ROUGH_TOLERANCE = 1e-4


class LocalEnergy:
    """A function of samples. Plain flips and swaps share their tables among all samples, in single precision."""

    def __init__(self, hamiltonian: Hamiltonian, couplings: Couplings, *, rough: bool = False) -> None:
        self._connections = connections = hamiltonian.connections
        self._rbm = couplings.rbm
        self._moves: Moves | RingFlips | None = None
        if connections.plain_elements is None:
            return
        flips_each_site = len(connections.moves) == connections.lengths.sum() == hamiltonian.sites
        tolerance = ROUGH_TOLERANCE if rough else FINE_TOLERANCE
        ring = RingFlips.if_cheaper(couplings, tolerance, rough=rough) if flips_each_site else None
        self._moves = ring or Moves(couplings, connections.moves)
        elements = connections.plain_elements * move_signs(couplings.rbm, connections.moves)
        # Scaled, so that couplings in any unit fit single precision.
        self._scale = np.float64(abs(elements).max(initial=0) or 1)
        self._elements = (elements / self._scale).astype(couplings.dtype)

    def __call__(self, samples: Samples) -> np.ndarray:
        if self._moves is None:
            return self.with_densities(samples.spins.values)[0]
        diagonal = self._connections.diagonal(samples.spins.values)
        return np.asarray(diagonal + self._scale * (self._elements @ self._moves.ratios(samples)))

    def with_densities(self, spins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For any moves: each sample's local energy, its number of links, and its sum of |Ψ(moved)/Ψ|² over them."""
        links, elements = self._connections.links(spins)
        ratios = self._rbm.ratios(spins, links)
        energies = self._connections.diagonal(spins) + links.sums(elements * ratios)
        return energies, np.diff(links.starts), links.sums(abs(ratios) ** 2)

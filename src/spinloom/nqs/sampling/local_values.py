"""The local value ⟨s|A|Ψ⟩/⟨s|Ψ⟩ of any operator, whose mean over |Ψ|² is its expectation value."""

import numpy as np

from spinloom.nqs.system.connections import Connections
from spinloom.nqs.wavefunctions.protocol import WaveFunction


def local_values(wave_function: WaveFunction, connections: Connections, spins: np.ndarray) -> np.ndarray:
    """For each row of `spins`. Moves that leave the sector give nothing."""
    links, elements = connections.links(spins, wave_function.sector.is_kept(spins, connections.moves))
    return np.asarray(connections.diagonal(spins) + links.sums(elements * wave_function.ratios(spins, links)))

"""Whether a wave function plainly lacks a symmetry that the ground state is known to have."""

import numpy as np

from spinloom.nqs.sampling.equilibrium import equilibrate, weighted_samples
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.signs import sign_rotation
from spinloom.nqs.system.symmetry import Symmetry
from spinloom.nqs.wavefunctions.protocol import WaveFunction

_LARGEST_ORDER = 64
_TRIED = 8  # At least half of a group lies outside any subgroup.
_LEAST_OVERLAP = 0.5


def broken_symmetry(hamiltonian: Hamiltonian, wave_function: WaveFunction, seed: int) -> str | None:
    """A sentence that names one, if there is. Only a ground state without a sign problem must have them all."""
    if sign_rotation(hamiltonian) is None or not len(hamiltonian.connections.moves):
        return None
    symmetry = Symmetry.of(hamiltonian, _LARGEST_ORDER).keeping(wave_function.sector)
    if symmetry.group.order == 1:
        return None
    sampler = wave_function.sampler(hamiltonian)
    spins, weights = weighted_samples(sampler, equilibrate(sampler, seed), 1)
    own = wave_function.log_values(spins).real
    for element in 1 + np.random.default_rng(seed).permutation(symmetry.group.order - 1)[:_TRIED]:
        permutation = symmetry.permutations[element]
        flips = symmetry.flips[element]
        images = spins[:, permutation] * (-1 if flips else 1)
        # The mean of 2r/(1 + r²), with r = |Ψ(gs)/Ψ(s)|, is 1 for a symmetric state, and is bounded, unlike that of r.
        overlap = np.average(1 / np.cosh((wave_function.log_values(images).real - own).clip(-50, 50)), weights=weights)
        if overlap < _LEAST_OVERLAP:
            moves = [
                f"site {permutation[site]} to {site}"
                for site in np.flatnonzero(permutation != np.arange(len(permutation)))[:1]
            ]
            action = " and ".join([*(f"takes {move}" for move in moves), *(["reverses all spins"] if flips else [])])
            return f"The state breaks the symmetry that {action}, which the ground state has."
    return None

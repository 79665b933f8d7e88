"""How far a variational energy lies above the true one, judged from the variances of a ladder of wave functions."""

from collections.abc import Sequence

from spinloom.core.estimates import Estimate
from spinloom.nqs.system.hamiltonian import Hamiltonian


def energy_bias(hamiltonian: Hamiltonian, energies: Sequence[Estimate]) -> float:
    return energies[-1].variance / hamiltonian.excitation_energy

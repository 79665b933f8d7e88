"""Which value of Σz, or which parities, hold the ground state."""

from collections.abc import Callable
from functools import cache

import numpy as np

from spinloom.nqs.system import signs
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector, magnetisations, parity_sectors

_COARSE_POINTS = 7
_FINALISTS = 3


def candidate_sectors(hamiltonian: Hamiltonian, rough_energy: Callable[[Sector], float]) -> list[Sector]:
    """The sectors worth a full training: one where symmetry settles it, or else the best that a search finds."""
    if not hamiltonian.conserves_magnetisation:
        sectors = parity_sectors(hamiltonian)
        return sectors if len(sectors) <= _FINALISTS else sorted(sectors, key=rough_energy)[:_FINALISTS]
    if _is_least_magnetised(hamiltonian):
        return [Sector(hamiltonian.sites % 2)]
    return best_magnetisations(magnetisations(hamiltonian), rough_energy)


def best_magnetisations(values: range, rough_energy: Callable[[Sector], float]) -> list[Sector]:
    """The lowest of these values of Σz, with its neighbours."""
    energy = cache(lambda index: rough_energy(Sector(values[index])))
    # A coarse grid first, since the energy need not be convex: easy-axis ferromagnets jump to full polarisation.
    best = min(np.linspace(0, len(values) - 1, _COARSE_POINTS).round().astype(int).tolist(), key=energy)
    stride = len(values) // _COARSE_POINTS
    while stride:
        near = min((index for index in (best, best - stride, best + stride) if 0 <= index < len(values)), key=energy)
        if near == best:
            stride //= 2
        best = near
    return [Sector(value) for value in values[max(0, best - 1) : best + 2]]


def _is_least_magnetised(hamiltonian: Hamiltonian) -> bool:
    if hamiltonian.fields("Z").any():
        return False
    if hamiltonian.is_isotropic:  # Every multiplet has a member there.
        return True
    # A uniform model without a sign problem: easy-plane, or an antiferromagnet on equal sublattices (Lieb and Mattis).
    zz, exchange = hamiltonian.couplings("Z"), hamiltonian.couplings("X")
    if not hamiltonian.translation_invariant or hamiltonian.lengths.max() > 2 or signs.has_sign_problem(hamiltonian):
        return False
    bonds = tuple(hamiltonian.bonds.T)
    return bool((zz[bonds] > -abs(exchange[bonds])).all()) and not signs.is_frustrated(abs(zz))

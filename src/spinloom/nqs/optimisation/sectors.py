"""Which magnetisation holds the ground state of a Hamiltonian that conserves it."""

from collections.abc import Callable
from functools import cache

import numpy as np

from spinloom.core.errors import InputError
from spinloom.nqs.system import signs
from spinloom.nqs.system.hamiltonian import Hamiltonian

_COARSE_POINTS = 7


def candidate_sectors(hamiltonian: Hamiltonian, rough_energy: Callable[[int], float]) -> list[int | None]:
    """The values of Σz worth a full training: one where symmetry settles it, or else the best found by a search."""
    if not hamiltonian.conserves_magnetisation:
        return [None]
    sites = hamiltonian.sites
    if _is_least_magnetised(hamiltonian):
        return [sites % 2]
    sectors = range(-sites, sites + 1, 2)
    if not np.ptp(hamiltonian.z):  # Of ±Σz, a uniform field prefers one sign.
        sectors = range(sites % 2, sites + 1, 2) if hamiltonian.z[0] <= 0 else range(-sites, 1, 2)
    energy = cache(lambda index: rough_energy(sectors[index]))
    # A coarse grid first, since the energy need not be convex: easy-axis ferromagnets jump to full polarisation.
    best = min(np.linspace(0, len(sectors) - 1, _COARSE_POINTS).round().astype(int).tolist(), key=energy)
    stride = len(sectors) // _COARSE_POINTS
    while stride:
        near = min((index for index in (best, best - stride, best + stride) if 0 <= index < len(sectors)), key=energy)
        best, stride = near, stride // 2 if near == best else stride
    return list(sectors[max(0, best - 1) : best + 2])


def checked_sector(hamiltonian: Hamiltonian, magnetisation: int) -> int:
    """Refuse a Σz that the Hamiltonian does not conserve, or that its spins cannot have."""
    sites = hamiltonian.sites
    if not hamiltonian.conserves_magnetisation:
        raise InputError(f"A magnetisation can be fixed only where exchange conserves it; got {hamiltonian}.")
    if magnetisation not in range(-sites, sites + 1, 2):
        raise InputError(f"Expected Σz from {-sites} to {sites} in steps of 2; got {magnetisation}.")
    return int(magnetisation)


def _is_least_magnetised(hamiltonian: Hamiltonian) -> bool:
    zz, exchange = hamiltonian.zz, hamiltonian.exchange
    if hamiltonian.z.any():
        return False
    if np.array_equal(zz, exchange):  # Every multiplet of an isotropic model has a member there.
        return True
    # A uniform model without a sign problem: easy-plane, or an antiferromagnet on equal sublattices (Lieb and Mattis).
    if not hamiltonian.translation_invariant or signs.is_frustrated(hamiltonian.bond_matrix(exchange)):
        return False
    return bool((zz > -abs(exchange)).all()) and not signs.is_frustrated(hamiltonian.bond_matrix(abs(zz)))

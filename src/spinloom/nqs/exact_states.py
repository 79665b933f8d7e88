"""Exact ground states, the reference for every variational result."""

from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.threads import serial_blas
from spinloom.nqs import integrable
from spinloom.nqs.hamiltonian import Hamiltonian
from spinloom.nqs.lanczos import Basis, basis_size, diagonal, energy_scale, lanczos

MOST_SITES = 25
MOST_SITES_IN_SECTORS = 28
MOST_BETHE_SITES = 4096
DEGENERATE = 1e-8  # Levels closer than this fraction of `energy_scale` count as one.

# What `exact_energy` takes on: about a second of one core, or a few for a model of up to 20 sites.
_CHEAP_CHAIN = 2048
_CHEAP_MATRIX_ELEMENTS = 16e6
_CHEAP_MATRIX_ELEMENTS_UP_TO_20_SITES = 80e6


@dataclass(frozen=True, repr=False)
class ExactResult(Summarised):
    """A ground-state energy. `magnetisation` is Σz of a ground state, the smallest of equals, where H conserves it."""

    hamiltonian: Hamiltonian
    energy: float
    method: str
    magnetisation: int | None = None

    def summary(self) -> dict[str, str]:
        rows = {
            "model": repr(self.hamiltonian),
            "energy": f"{self.energy:.12g}",
            "energy per site": f"{self.energy / self.hamiltonian.sites:.12g}",
            "method": self.method,
        }
        if self.magnetisation is not None:
            rows["magnetisation"] = str(self.magnetisation)
        return rows


def exact(hamiltonian: Hamiltonian, *, progress: Progress = silent) -> ExactResult:
    """Find the ground-state energy: by free fermions, the Bethe ansatz or Lanczos, whichever applies first."""
    with serial_blas():
        if integrable.is_ising_chain(hamiltonian):
            return ExactResult(hamiltonian, integrable.free_fermion_energy(hamiltonian), "free fermions")
        if integrable.is_heisenberg_ring(hamiltonian) and hamiltonian.sites <= MOST_BETHE_SITES:
            return ExactResult(hamiltonian, integrable.bethe_energy(hamiltonian), "Bethe ansatz", 0)
        _check_size(hamiltonian)
        energies = {sector: _lowest(hamiltonian, sector, progress) for sector in _sectors(hamiltonian)}
    lowest = min(energies.values())
    level = lowest + DEGENERATE * energy_scale(hamiltonian)
    return ExactResult(hamiltonian, lowest, "Lanczos", next(key for key in energies if energies[key] <= level))


def exact_energy(hamiltonian: Hamiltonian) -> float | None:
    """The ground-state energy where it costs a few seconds at most, and otherwise None."""
    return exact(hamiltonian).energy if _is_cheap(hamiltonian) else None


def _is_cheap(hamiltonian: Hamiltonian) -> bool:
    sites = hamiltonian.sites
    if integrable.is_ising_chain(hamiltonian):
        return sites <= _CHEAP_CHAIN or integrable.is_uniform_ring(hamiltonian)
    if integrable.is_heisenberg_ring(hamiltonian):
        return sites <= _CHEAP_CHAIN
    if sites > MOST_SITES:
        return False
    states = sum(basis_size(sites, sector) for sector in _sectors(hamiltonian))
    elements = states * (1 + np.count_nonzero(hamiltonian.exchange) + np.count_nonzero(hamiltonian.x))
    return bool(elements <= (_CHEAP_MATRIX_ELEMENTS_UP_TO_20_SITES if sites <= 20 else _CHEAP_MATRIX_ELEMENTS))


def _check_size(hamiltonian: Hamiltonian) -> None:
    if hamiltonian.sites > (MOST_SITES_IN_SECTORS if hamiltonian.conserves_magnetisation else MOST_SITES):
        raise InputError(
            f"Expected at most {MOST_SITES} sites for exact diagonalisation, or {MOST_SITES_IN_SECTORS} where the "
            f"magnetisation is conserved; {hamiltonian} has {hamiltonian.sites:,}."
        )


def _sectors(hamiltonian: Hamiltonian) -> list[int | None]:
    """The values of Σz to search for a ground state, smallest first."""
    if not hamiltonian.conserves_magnetisation:
        return [None]
    sites = hamiltonian.sites
    if hamiltonian.z.any():
        return [*sorted(range(sites, -sites - 1, -2), key=abs)]
    if np.array_equal(hamiltonian.zz, hamiltonian.exchange):
        return [sites % 2]  # Every multiplet of total spin has a member there.
    return [*range(sites % 2, sites + 1, 2)]


def _lowest(hamiltonian: Hamiltonian, sector: int | None, progress: Progress) -> float:
    basis = Basis.of(hamiltonian.sites, sector)
    if hamiltonian.exchange.any():
        start = np.random.default_rng(0).standard_normal(basis.states.size)
    elif hamiltonian.x.any():
        # With all fields along +x the ground state is positive, and a uniform start leaves out its odd twin.
        hamiltonian, start = replace(hamiltonian, x=-abs(hamiltonian.x)), np.ones(basis.states.size)
    else:
        return float(diagonal(hamiltonian, basis).min())
    return float(lanczos(hamiltonian, basis, start, progress=progress).energies[0])

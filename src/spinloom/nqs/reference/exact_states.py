"""Exact ground states, the reference for every variational result."""

import math
from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.threads import parallel_map, serial_blas
from spinloom.nqs.rbm import RBM
from spinloom.nqs.reference import integrable
from spinloom.nqs.reference.lanczos import Basis, basis_size, diagonal, energy_scale, lanczos
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian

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
    """A ground-state energy. `magnetisation` is Σz of a ground state, the smallest of equals, where H conserves it.

    For an RBM, `fidelity` is its weight in the space of all ground states, and `rbm_energy` its energy by a full sum.
    """

    hamiltonian: Hamiltonian
    energy: float
    method: str
    magnetisation: int | None = None
    fidelity: float | None = None
    rbm_energy: float | None = None

    @property
    def overlap(self) -> float | None:
        """|⟨Ψ_0|Ψ⟩| with the nearest ground state: the root of `fidelity`."""
        return None if self.fidelity is None else math.sqrt(self.fidelity)

    def summary(self) -> dict[str, str]:
        rows = {
            "Model": repr(self.hamiltonian),
            "Energy": f"{self.energy:.12g}",
            "Energy per site": f"{self.energy / self.hamiltonian.sites:.12g}",
            "Method": self.method,
        }
        if self.magnetisation is not None:
            rows["Σz"] = str(self.magnetisation)
        if self.fidelity is not None:
            rows["Energy of the RBM"] = f"{self.rbm_energy:.12g}"
            rows["Overlap with the RBM"] = f"{self.overlap:.8f} (fidelity {self.fidelity:.8f})"
        return rows


def exact(hamiltonian: Hamiltonian, state: State | RBM | None = None, *, progress: Progress = silent) -> ExactResult:
    """Find the ground-state energy by free fermions, the Bethe ansatz or Lanczos, and compare `state` with it."""
    rbm = state.rbm if isinstance(state, State) else state
    with serial_blas():
        if rbm is None:
            return _ground_level(hamiltonian, progress)
        if rbm.visible != hamiltonian.sites:
            raise InputError(f"Expected an RBM with the {hamiltonian.sites} sites of {hamiltonian}; got {rbm.visible}.")
        sector = rbm.magnetisation if hamiltonian.conserves_magnetisation else None
        _check_size(hamiltonian, in_sectors=sector is not None)
        result, basis = _ground_level(hamiltonian, progress), Basis.of(hamiltonian.sites, sector)
        # Lanczos from Ψ gives its weight on each level, however degenerate. H is real, so Re Ψ and Im Ψ do not mix.
        spectra = [lanczos(hamiltonian, basis, part, progress=progress) for part in _real_parts(rbm, basis)]
    energies = np.concatenate([spectrum.energies for spectrum in spectra])
    weights = np.concatenate([spectrum.weights for spectrum in spectra])
    fidelity = np.average(_is_ground_level(hamiltonian, energies - result.energy), weights=weights)
    return replace(result, fidelity=float(fidelity), rbm_energy=float(np.average(energies, weights=weights)))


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


def _ground_level(hamiltonian: Hamiltonian, progress: Progress) -> ExactResult:
    if integrable.is_ising_chain(hamiltonian):
        return ExactResult(hamiltonian, integrable.free_fermion_energy(hamiltonian), "free fermions")
    if integrable.is_heisenberg_ring(hamiltonian) and hamiltonian.sites <= MOST_BETHE_SITES:
        return ExactResult(hamiltonian, integrable.bethe_energy(hamiltonian), "Bethe ansatz", 0)
    _check_size(hamiltonian, in_sectors=hamiltonian.conserves_magnetisation)
    sectors = _sectors(hamiltonian)
    energies = np.array([_lowest(hamiltonian, sector, progress) for sector in sectors])
    first = int(_is_ground_level(hamiltonian, energies - energies.min()).argmax())
    return ExactResult(hamiltonian, float(energies.min()), "Lanczos", sectors[first])


def _is_ground_level(hamiltonian: Hamiltonian, gaps: np.ndarray) -> np.ndarray:
    return gaps <= DEGENERATE * energy_scale(hamiltonian)


def _real_parts(rbm: RBM, basis: Basis) -> list[np.ndarray]:
    """Re Ψ and Im Ψ on the basis, up to one factor. A part that is zero is left out."""
    parts = np.empty((1 + rbm.is_complex, basis.states.size))

    def fill(piece: slice) -> float:
        spins = basis.spins(piece)
        allowed = rbm.magnetisation is None or spins.sum(axis=1) == rbm.magnetisation
        logarithms = np.where(allowed, rbm.log_amplitude(spins), np.finfo(float).min)
        largest = float(logarithms.real.max())
        amplitudes = rbm.sign(spins) * np.exp(logarithms - largest)
        parts[:, piece] = (amplitudes.real, amplitudes.imag)[: len(parts)]
        return largest

    scales = parallel_map(fill, basis.pieces)
    for piece, factor in zip(basis.pieces, np.exp(np.array(scales) - max(scales)), strict=True):
        parts[:, piece] *= factor
    return [part for part in parts if part @ part]


def _check_size(hamiltonian: Hamiltonian, *, in_sectors: bool) -> None:
    if hamiltonian.sites > (MOST_SITES_IN_SECTORS if in_sectors else MOST_SITES):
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

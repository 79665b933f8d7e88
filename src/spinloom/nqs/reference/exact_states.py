"""Exact ground states, the reference for every variational result."""

import math
from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.threads import serial_blas
from spinloom.nqs.reference import integrable
from spinloom.nqs.reference.lanczos import lanczos
from spinloom.nqs.sampling.full_sums import vector
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.matrices import Basis, Matrix, Orbits, basis_size
from spinloom.nqs.system.sectors import checked_sector, magnetisations
from spinloom.nqs.system.signs import sign_rotation
from spinloom.nqs.system.symmetry import Character, Momentum
from spinloom.nqs.wavefunctions.protocol import WaveFunction

MOST_SITES = 25
MOST_SITES_IN_SECTORS = 28
MOST_BETHE_SITES = 4096
DEGENERATE = 1e-8  # Levels closer than this fraction of the sum of all coefficients count as one.

# What `exact_energy` takes on: about a second of one core, or a few for a model of up to 20 sites.
_CHEAP_CHAIN = 2048
_CHEAP_MATRIX_ELEMENTS = 16e6
_CHEAP_MATRIX_ELEMENTS_UP_TO_20_SITES = 80e6


@dataclass(frozen=True, repr=False)
class ExactResult(Summarised):
    """The lowest energy of a Hamiltonian, or of one sector of it.

    Attributes:
        hamiltonian: The model.
        energy: Of all sites together, in the units of its coefficients.
        method: What found it.
        magnetisation: Σz of such a state, the smallest of equals, where H conserves it.
        fidelity: For a trained state, its weight in the space of all the lowest states.
        rbm_energy: That state's energy by a full sum.
        momentum: The one that was asked for.

    >>> result = nqs.exact(nqs.heisenberg("chain:4"))
    >>> round(result.energy, 9), result.magnetisation
    (-8.0, 0)
    """

    hamiltonian: Hamiltonian
    energy: float
    method: str
    magnetisation: int | None = None
    fidelity: float | None = None
    rbm_energy: float | None = None
    momentum: tuple[int, ...] | None = None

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
        if self.momentum is not None:
            rows["Momentum"] = ", ".join(map(str, self.momentum))
        if self.fidelity is not None:
            rows["Energy of the state"] = f"{self.rbm_energy:.12g}"
            rows["Overlap with the state"] = f"{self.overlap:.8f} (fidelity {self.fidelity:.8f})"
        return rows


def exact(
    hamiltonian: Hamiltonian,
    state: State | WaveFunction | None = None,
    *,
    magnetisation: int | None = None,
    momentum: Momentum | None = None,
    progress: Progress = silent,
) -> ExactResult:
    """Find the ground-state energy by free fermions, the Bethe ansatz or Lanczos.

    Args:
        hamiltonian: Or any operator that `Hamiltonian.of` takes.
        state: A trained state or a wave function to compare with it. A sector that was fixed for the state counts as
            given here.
        magnetisation: Look only among the states of this Σz.
        momentum: Look only among those of this momentum, in units of 2π over the length of each axis.
        progress: Is told how the work goes.

    >>> round(nqs.exact(nqs.heisenberg("chain:4"), magnetisation=2, momentum=2).energy, 9)
    -4.0
    """
    hamiltonian = Hamiltonian.of(hamiltonian)
    wave_function = state.wave_function if isinstance(state, State) else state
    if wave_function is not None and wave_function.sites != hamiltonian.sites:
        raise InputError(
            f"Expected a state with the {hamiltonian.sites} sites of {hamiltonian}; got {wave_function.sites}."
        )
    if isinstance(state, State):
        if magnetisation is None and hamiltonian.conserves_magnetisation:
            magnetisation = state.magnetisation
        if (
            momentum is None
            and hamiltonian.translation_invariant
            and hamiltonian.lattice.shape == state.hamiltonian.lattice.shape
        ):
            momentum = state.momentum
    with serial_blas():
        if wave_function is None:
            return _lowest_level(hamiltonian, magnetisation, momentum, progress)
        own = wave_function.sector.magnetisation if hamiltonian.conserves_magnetisation else None
        _check_size(hamiltonian, in_sectors=own is not None)
        result = _lowest_level(hamiltonian, magnetisation, momentum, progress)
        # Lanczos from Ψ gives its weight on each level, however degenerate.
        matrix = Matrix(hamiltonian, Basis.of(hamiltonian.sites, own))
        ritz = lanczos(matrix, vector(wave_function, matrix.basis), progress=progress)
    is_lowest = abs(ritz.energies - result.energy) <= DEGENERATE * matrix.scale
    fidelity = min(1.0, float(ritz.weights @ is_lowest))
    return replace(result, fidelity=fidelity, rbm_energy=float(ritz.weights @ ritz.energies))


def exact_energy(
    hamiltonian: Hamiltonian, magnetisation: int | None = None, momentum: Momentum | None = None
) -> float | None:
    """The energy that `exact` finds, where that takes seconds at most, and otherwise None.

    Args:
        hamiltonian: The model.
        magnetisation: Look only among the states of this Σz.
        momentum: Look only among those of this momentum, in units of 2π over the length of each axis.

    >>> round(nqs.exact_energy(nqs.tfi("chain:1000")) / 1000, 4)  # -4/π
    -1.2732
    >>> nqs.exact_energy(nqs.heisenberg("square:10x10")) is None
    True
    """
    hamiltonian = Hamiltonian.of(hamiltonian)
    if not _is_cheap(hamiltonian, magnetisation, momentum):
        return None
    return exact(hamiltonian, magnetisation=magnetisation, momentum=momentum).energy


def lowest_in_sector(
    hamiltonian: Hamiltonian, magnetisation: int | None, character: Character | None, progress: Progress = silent
) -> float:
    """The lowest level of one Σz and one character, by Lanczos. It is infinite if there is no such state."""
    basis = Basis.of(hamiltonian.sites, magnetisation)
    matrix = Matrix(hamiltonian, basis, Orbits.of(basis, character) if character else None)
    if not matrix.states.size:
        return math.inf
    if not len(hamiltonian.connections.moves):
        return float(matrix.constant + matrix.scale * matrix.diagonal.min())
    rotation = sign_rotation(hamiltonian)
    if rotation is None or character:
        start = np.random.default_rng(0).standard_normal(matrix.states.size)
    else:  # The ground state has these signs, and such a start leaves out its odd twin, which may lie very close.
        start = 1 - 2.0 * (np.bitwise_count(basis.states & np.uint32(rotation @ (1 << np.arange(basis.sites)))) % 2)
    return float(lanczos(matrix, start, progress=progress).energies[0])


def _closed_form(hamiltonian: Hamiltonian, magnetisation: int | None, momentum: Momentum | None) -> str | None:
    if momentum is None and magnetisation is None and integrable.is_ising_chain(hamiltonian):
        return "free fermions"
    is_bethe = integrable.is_heisenberg_ring(hamiltonian) and hamiltonian.sites <= MOST_BETHE_SITES
    return "Bethe ansatz" if is_bethe and momentum is None and not magnetisation else None


def _is_cheap(hamiltonian: Hamiltonian, magnetisation: int | None, momentum: Momentum | None) -> bool:
    sites = hamiltonian.sites
    if method := _closed_form(hamiltonian, magnetisation, momentum):
        return sites <= _CHEAP_CHAIN or (method == "free fermions" and integrable.is_uniform_ring(hamiltonian))
    if sites > MOST_SITES:
        return False
    states = sum(basis_size(sites, sector) for sector in _magnetisations(hamiltonian, magnetisation))
    elements = states * (1 + len(hamiltonian.connections.moves))
    return bool(elements <= (_CHEAP_MATRIX_ELEMENTS_UP_TO_20_SITES if sites <= 20 else _CHEAP_MATRIX_ELEMENTS))


def _lowest_level(
    hamiltonian: Hamiltonian, magnetisation: int | None, momentum: Momentum | None, progress: Progress
) -> ExactResult:
    method = _closed_form(hamiltonian, magnetisation, momentum)
    if method == "free fermions":
        return ExactResult(hamiltonian, hamiltonian.constant + integrable.free_fermion_energy(hamiltonian), method)
    if method:
        return ExactResult(hamiltonian, hamiltonian.constant + integrable.bethe_energy(hamiltonian), method, 0)
    _check_size(hamiltonian, in_sectors=hamiltonian.conserves_magnetisation)
    sectors = _magnetisations(hamiltonian, magnetisation)
    character = None if momentum is None else Character.of_momentum(hamiltonian, momentum)
    energies = np.array([lowest_in_sector(hamiltonian, sector, character, progress) for sector in sectors])
    if not np.isfinite(energies.min()):
        raise InputError(f"No state of {hamiltonian} has Σz = {magnetisation} and the momentum {momentum}.")
    first = int((energies - energies.min() <= DEGENERATE * abs(hamiltonian.coefficients).sum()).argmax())
    return ExactResult(
        hamiltonian,
        float(energies.min()),
        "Lanczos",
        sectors[first],
        momentum=character.momentum if character else None,
    )


def _check_size(hamiltonian: Hamiltonian, *, in_sectors: bool) -> None:
    if hamiltonian.sites > (MOST_SITES_IN_SECTORS if in_sectors else MOST_SITES):
        raise InputError(
            f"Expected at most {MOST_SITES} sites for exact diagonalisation, or {MOST_SITES_IN_SECTORS} where the "
            f"magnetisation is conserved; {hamiltonian} has {hamiltonian.sites:,}."
        )


def _magnetisations(hamiltonian: Hamiltonian, given: int | None) -> list[int | None]:
    """The values of Σz to search, smallest first."""
    if given is not None:
        return [checked_sector(hamiltonian, given).magnetisation]
    if not hamiltonian.conserves_magnetisation:
        return [None]
    if hamiltonian.is_isotropic and not hamiltonian.fields("Z").any():
        return [hamiltonian.sites % 2]  # Every multiplet of total spin has a member there.
    return [*sorted(magnetisations(hamiltonian), key=lambda value: (abs(value), -value))]

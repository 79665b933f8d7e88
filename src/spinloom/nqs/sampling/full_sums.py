"""A wave function over all the configurations of a small system."""

import math

import numpy as np

from spinloom.core.estimates import Estimate
from spinloom.core.threads import parallel_map, pieces
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.matrices import Basis, Matrix, Orbits, basis_size
from spinloom.nqs.wavefunctions.protocol import WaveFunction, character_of

_ROUNDING = 1e-12
_PROBES = 64
_LARGEST_EXPONENT = 300  # Its square is still finite.
_ROWS_AT_ONCE = 2048
_MOST_STATES = 2**22
_MOST_ORBITS = 2**18
_AMPLITUDES_PER_SAMPLE = 4  # In cost: an amplitude needs no walk and no links.


def amplitudes(wave_function: WaveFunction, spins: np.ndarray) -> np.ndarray:
    """Ψ of each row of `spins`, and 0 outside its sector. All calls share one unit, unless it would overflow."""
    probes = wave_function.sector.random_spins(_PROBES, wave_function.sites, np.random.default_rng(0))
    logarithms = _logarithms(wave_function, spins)
    unit = max(_logarithms(wave_function, probes).real.max(), logarithms.real.max(initial=-np.inf) - _LARGEST_EXPONENT)
    return _exponentials(logarithms, unit, wave_function.is_complex)


def vector(wave_function: WaveFunction, basis: Basis, orbits: Orbits | None = None) -> np.ndarray:
    """The normalised Ψ on `basis`, or on the `orbits` of a character that it has."""

    def logarithms(piece: slice) -> np.ndarray:
        return _logarithms(wave_function, basis.spins(orbits.firsts[piece] if orbits else piece))

    parts = parallel_map(logarithms, pieces(len(orbits.firsts if orbits else basis.states), _ROWS_AT_ONCE))
    joined = np.concatenate(parts)
    values = _exponentials(joined, joined.real.max(), wave_function.is_complex)
    if orbits:
        values = values / orbits.shares[orbits.firsts]
    return np.asarray(values / np.linalg.norm(values))


def cost_of_full_sum(wave_function: WaveFunction) -> float:
    """That of `summed_energy`, in samples. It is infinite for a system that is too large."""
    states = basis_size(wave_function.sites, wave_function.sector.magnetisation)
    character = character_of(wave_function)
    order = character.order if character else 1
    is_small = states <= min(_MOST_STATES, _MOST_ORBITS * order)
    return states / order / _AMPLITUDES_PER_SAMPLE if is_small else math.inf


def is_summed(energy: Estimate) -> bool:
    """Whether it came from `summed_energy`. A sampled one carries the far larger rounding of single precision."""
    return energy.r_hat == 1 and energy.error < 1e-9 * abs(energy.mean)


def summed_energy(hamiltonian: Hamiltonian, wave_function: WaveFunction) -> Estimate:
    """The energy and its variance, with no error but rounding. A projection shortens the sum."""
    character = character_of(wave_function)
    basis = Basis.of(hamiltonian.sites, wave_function.sector.magnetisation)
    matrix = Matrix(hamiltonian, basis, Orbits.of(basis, character) if character else None)
    psi = vector(wave_function, basis, matrix.orbits)
    psi = psi.astype(np.result_type(psi, matrix.dtype))
    product = np.zeros_like(psi)
    matrix.multiply(psi, product)
    mean = float(np.vdot(psi, product).real)
    spread = matrix.scale * float(np.linalg.norm(product - mean * psi))
    energy = matrix.constant + matrix.scale * mean
    return Estimate(energy, _ROUNDING * max(abs(energy), matrix.scale), spread * spread, 1.0, 1.0)


def _logarithms(wave_function: WaveFunction, spins: np.ndarray) -> np.ndarray:
    inside = np.flatnonzero(wave_function.sector.contains(spins))
    parts = [inside[part] for part in pieces(len(inside), _ROWS_AT_ONCE)]
    logarithms = np.full(len(spins), -np.inf, complex)
    for rows, values in zip(
        parts, parallel_map(lambda rows: wave_function.log_values(spins[rows]), parts), strict=True
    ):
        logarithms[rows] = np.where(np.isnan(values), -np.inf, values)
    return logarithms


def _exponentials(logarithms: np.ndarray, unit: float, is_complex: bool) -> np.ndarray:
    values = np.exp(logarithms - (unit if np.isfinite(unit) else 0))
    return np.asarray(values if is_complex else values.real)

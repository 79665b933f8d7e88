"""The exact values that stand beside a measurement, where they are cheap."""

import numpy as np

from spinloom.nqs.analysis.estimators import Quantities, Query
from spinloom.nqs.analysis.pure import can_project
from spinloom.nqs.analysis.variational import summed
from spinloom.nqs.reference import integrable
from spinloom.nqs.reference.expectations import free_fermion_values, ground_vector
from spinloom.nqs.sampling.full_sums import vector
from spinloom.nqs.sampling.tables import Table
from spinloom.nqs.state import State
from spinloom.nqs.system.matrices import Basis, Matrix, basis_size
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.signs import sign_rotation
from spinloom.nqs.wavefunctions.protocol import WaveFunction

_MOST_CONFIGURATIONS = 2**16
_MOST_SITES = 30  # A configuration is held in 32 bits.
_LONGEST_CHAIN = 512  # The determinants for zz take a time that grows as L⁴.
_SAME_LEVEL = 1e-7


def table_of(wave_function: WaveFunction) -> Table | None:
    """All its amplitudes, if they are few enough."""
    basis = _basis(wave_function)
    return None if basis is None else Table.of(basis, vector(wave_function, basis), wave_function.sector)


def exact_values(state: State, query: Query) -> Quantities:
    """By Lanczos or by free fermions. Of several ground states, they belong to the one nearest to `state`."""
    hamiltonian = state.hamiltonian
    if table := _ground_state(state):
        values = summed(table, query).values
        return {name: each for name, each in values.items() if name not in ("variance", "v_score")}
    found = {} if state.exact_energy is None else {"energy": np.array(state.exact_energy)}
    is_free = integrable.is_ising_chain(hamiltonian) and state.momentum is None and hamiltonian.sites <= _LONGEST_CHAIN
    if not is_free or query.region is None:
        return found
    values = {
        name: np.asarray(each)
        for name, each in free_fermion_values(hamiltonian, query.origin or 0, query.region).items()
    }
    if values and query.origin is None:
        values["structure_factor"] = np.fft.fft(values["zz"]).real
        values["structure_factor_peak"] = values["structure_factor"].max()
        values["magnetisation_squared"] = values["zz"].mean()
        values["order_squared"] = abs(values["zz"]).mean()
    return found | values


def _basis(wave_function: WaveFunction) -> Basis | None:
    sites = wave_function.sites
    magnetisation = wave_function.sector.magnetisation
    is_small = sites <= _MOST_SITES and basis_size(sites, magnetisation) <= _MOST_CONFIGURATIONS
    return Basis.of(sites, magnetisation) if is_small else None


def _ground_state(state: State) -> Table | None:
    hamiltonian = state.hamiltonian
    sector = state.wave_function.sector
    basis = _basis(state.wave_function)
    if basis is None or (sector.magnetisation is not None and not hamiltonian.conserves_magnetisation):
        return None
    matrix = Matrix(hamiltonian, basis)
    if can_project(state):  # This start has all the symmetries, so it leaves out an odd twin that lies very close.
        spins = basis.spins(slice(None))
        start = spins[:, sign_rotation(hamiltonian)].prod(axis=1) * sector.contains(spins)
    else:
        start = vector(state.wave_function, basis)
    # A state of the wrong symmetry has no share in the ground state, which a random start has.
    for each in (start, np.random.default_rng(0).standard_normal(len(start))):
        energy, amplitudes = ground_vector(matrix, each)
        if state.exact_energy is None or abs(energy - state.exact_energy) <= _SAME_LEVEL * matrix.scale:
            return Table.of(basis, amplitudes, Sector(sector.magnetisation))
    return None

"""The named spin models. Energies are totals in Pauli matrices, and edge weights multiply the bond terms."""

import inspect
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spinloom.core.errors import InputError, choose, finite_number
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice


def tfi(lattice: Lattice | str, field: float = 1.0, *, coupling: float = 1.0, longitudinal: float = 0.0) -> Hamiltonian:
    """The transverse-field Ising model, -J Σ zz - Γ Σ x - h Σ z, with Γ the `field` and h the `longitudinal` one."""
    return _build("tfi", lattice, -coupling, 0, field=field, coupling=coupling, longitudinal=longitudinal)


def heisenberg(
    lattice: Lattice | str, *, coupling: float = 1.0, field: float = 0.0, longitudinal: float = 0.0
) -> Hamiltonian:
    """The Heisenberg model, J Σ σ·σ - Γ Σ x - h Σ z."""
    return _build("heisenberg", lattice, coupling, coupling, field=field, coupling=coupling, longitudinal=longitudinal)


def xxz(
    lattice: Lattice | str, delta: float = 1.0, *, coupling: float = 1.0, field: float = 0.0, longitudinal: float = 0.0
) -> Hamiltonian:
    """The XXZ model, J Σ (xx + yy + Δ zz) - Γ Σ x - h Σ z."""
    settings = {"delta": delta, "field": field, "coupling": coupling, "longitudinal": longitudinal}
    return _build("xxz", lattice, coupling * delta, coupling, **settings)


def j1j2(
    lattice: Lattice | str, j2: float = 0.5, *, coupling: float = 1.0, field: float = 0.0, longitudinal: float = 0.0
) -> Hamiltonian:
    """The Heisenberg model with J1 (the `coupling`) between nearest neighbours and `j2` between second ones."""
    nearest = heisenberg(lattice, coupling=coupling, field=field, longitudinal=longitudinal)
    bonds = nearest.lattice.second_neighbours()
    terms = np.column_stack([bonds, np.full(len(bonds), finite_number("j2", j2))])
    both = nearest + Hamiltonian.from_terms(nearest.lattice, zz=terms, exchange=terms)
    return replace(both, name="j1j2", parameters={"j2": float(j2), **nearest.parameters})


MODELS: dict[str, Callable[..., Hamiltonian]] = {"tfi": tfi, "heisenberg": heisenberg, "xxz": xxz, "j1j2": j1j2}


def model(name: str, lattice: Lattice | str, *, periodic: bool = True, **parameters: float | None) -> Hamiltonian:
    """Build a model by name, as the command line does. A parameter of None takes its default."""
    name = choose("the model", name, MODELS)
    given = {key: value for key, value in parameters.items() if value is not None}
    known = list(inspect.signature(MODELS[name]).parameters)[1:]
    for key in given.keys() - known:
        raise InputError(f"The {name} model takes {', '.join(known)}; got {key}, which it has no use for.")
    return MODELS[name](Lattice.parse(lattice, periodic=periodic), **given)


def _build(name: str, lattice: Lattice | str, zz: float, exchange: float, **parameters: float) -> Hamiltonian:
    parameters = {key: finite_number(key, value) for key, value in parameters.items()}
    lattice = Lattice.parse(lattice)
    sites = np.arange(lattice.sites)
    hamiltonian = Hamiltonian.from_terms(
        lattice,
        zz=np.column_stack([lattice.edges, zz * lattice.weights]),
        exchange=np.column_stack([lattice.edges, exchange * lattice.weights]),
        x=np.column_stack([sites, np.full(len(sites), -parameters["field"])]),
        z=np.column_stack([sites, np.full(len(sites), -parameters["longitudinal"])]),
    )
    # Only what tells this model from the plain one is worth printing and saving.
    plain = {"coupling": 1, "longitudinal": 0, "field": None if name == "tfi" else 0}
    shown = {key: value for key, value in parameters.items() if value != plain.get(key)}
    return replace(hamiltonian, name=name, parameters=shown)

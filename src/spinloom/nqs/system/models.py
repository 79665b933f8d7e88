"""The named spin models. Energies are totals in Pauli matrices, and edge weights multiply the bond terms.

A model's signature is the one declaration of its parameters: `model`, scans and the command line read it.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import ParamSpec

import numpy as np

from spinloom.core.errors import InputError, choose, finite_number, whole_number
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.operators import Operator, total

Parameters = ParamSpec("Parameters")
MODELS: dict[str, Callable[..., Hamiltonian]] = {}
MOST_SITES_FOR_POWER_LAW = 2048
MOST_SITES_FOR_EXCHANGE_LAW = 512


def parameter_names(name: str) -> list[str]:
    """The parameters that the model of that name takes."""
    return list(inspect.signature(MODELS[name]).parameters)[1:]


def model(name: str, lattice: Lattice | str, *, periodic: bool = True, **parameters: float | None) -> Hamiltonian:
    """Build a model by name, as the command line does.

    Args:
        name: tfi, heisenberg, xxz, j1j2, xyz, kitaev or rydberg.
        lattice: A `Lattice`, its name, or the path of an edge list.
        periodic: Whether a named lattice has periodic boundaries.
        parameters: As the function of that model takes them. None stands for the default.

    >>> len(nqs.model("xxz", "chain:6", periodic=False, delta=0.5).bonds)
    5
    """
    name = choose("the model", name, MODELS)
    given = {key: value for key, value in parameters.items() if value is not None}
    known = parameter_names(name)
    if unknown := [key for key in given if key not in known]:
        raise InputError(f"The {name} model takes {', '.join(known)}; got {unknown[0]}, which it has no use for.")
    return MODELS[name](Lattice.parse(lattice, periodic=periodic), **given)


def _named(build: Callable[Parameters, Hamiltonian]) -> Callable[Parameters, Hamiltonian]:
    """List a model. Its Hamiltonians carry its leading parameters, and the others where they are not the default."""
    signature = inspect.signature(build)

    @wraps(build)
    def named(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Hamiltonian:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        shown = {}
        for parameter in list(signature.parameters.values())[1:]:
            value = bound.arguments[parameter.name]
            if value is not None and (parameter.kind != parameter.KEYWORD_ONLY or value != parameter.default):
                shown[parameter.name] = finite_number(parameter.name, value)
        return replace(build(*arguments, **keywords), name=build.__name__, parameters=shown)

    MODELS[build.__name__] = named
    return named


@_named
def tfi(
    lattice: Lattice | str,
    field: float = 1.0,
    *,
    coupling: float = 1.0,
    longitudinal: float = 0.0,
    power: float | None = None,
) -> Hamiltonian:
    """The transverse-field Ising model, -J Σ zz - Γ Σ x - h Σ z.

    Args:
        lattice: A `Lattice`, its name, or the path of an edge list.
        field: Γ.
        coupling: J.
        longitudinal: h.
        power: If given, every pair of sites is coupled, by J over this power of its distance.

    >>> round(nqs.exact(nqs.tfi("chain:8", field=0.5)).energy, 3)
    -8.509
    """
    return _two_body(lattice, (0, 0, -coupling), field, longitudinal, power)


@_named
def heisenberg(
    lattice: Lattice | str,
    *,
    field: float = 0.0,
    coupling: float = 1.0,
    longitudinal: float = 0.0,
    power: float | None = None,
) -> Hamiltonian:
    """The Heisenberg model, J Σ σ·σ - Γ Σ x - h Σ z, in Pauli matrices: σ·σ is four times S·S.

    Args:
        lattice: A `Lattice`, its name, or the path of an edge list.
        field: Γ.
        coupling: J.
        longitudinal: h.
        power: If given, every pair of sites is coupled, more weakly by this power of its distance.

    >>> round(nqs.exact(nqs.heisenberg("chain:4")).energy, 9)
    -8.0
    """
    return _two_body(lattice, (coupling, coupling, coupling), field, longitudinal, power)


@_named
def xxz(
    lattice: Lattice | str,
    delta: float = 1.0,
    *,
    field: float = 0.0,
    coupling: float = 1.0,
    longitudinal: float = 0.0,
    power: float | None = None,
) -> Hamiltonian:
    """The XXZ model, J Σ (xx + yy + Δ zz) - Γ Σ x - h Σ z.

    Args:
        lattice: A `Lattice`, its name, or the path of an edge list.
        delta: Δ.
        field: Γ.
        coupling: J.
        longitudinal: h.
        power: If given, every pair of sites is coupled, more weakly by this power of its distance.

    >>> round(nqs.exact(nqs.xxz("chain:4", delta=0)).energy, 4)  # -4√2
    -5.6569
    """
    return _two_body(lattice, (coupling, coupling, coupling * delta), field, longitudinal, power)


@_named
def j1j2(
    lattice: Lattice | str, j2: float = 0.5, *, field: float = 0.0, coupling: float = 1.0, longitudinal: float = 0.0
) -> Hamiltonian:
    """The J1-J2 model, J1 Σ σ·σ over nearest neighbours + J2 Σ σ·σ over second ones - Γ Σ x - h Σ z.

    Args:
        lattice: A `Lattice`, or its name.
        j2: J2.
        field: Γ.
        coupling: J1.
        longitudinal: h.

    >>> round(nqs.exact(nqs.j1j2("chain:8", j2=0.5)).energy, 9)  # Majumdar and Ghosh: -3 for each of four singlets.
    -12.0
    """
    nearest = heisenberg(lattice, coupling=coupling, field=field, longitudinal=longitudinal)
    second = [Operator.pauli(2 * axis, nearest.lattice.second_neighbours(), j2) for axis in "XYZ"]
    return Hamiltonian.of(total([nearest, *second]), nearest.lattice)


@_named
def xyz(
    lattice: Lattice | str,
    jx: float = 1.0,
    jy: float = 1.0,
    jz: float = 1.0,
    *,
    field: float = 0.0,
    longitudinal: float = 0.0,
    power: float | None = None,
) -> Hamiltonian:
    """The XYZ model, Σ (Jx xx + Jy yy + Jz zz) - Γ Σ x - h Σ z.

    Args:
        lattice: A `Lattice`, its name, or the path of an edge list.
        jx: Jx.
        jy: Jy.
        jz: Jz.
        field: Γ.
        longitudinal: h.
        power: If given, every pair of sites is coupled, more weakly by this power of its distance.

    >>> nqs.xyz("chain:4", jx=1, jy=0.5).conserves_magnetisation
    False
    """
    return _two_body(lattice, (jx, jy, jz), field, longitudinal, power)


@_named
def kitaev(
    lattice: Lattice | str,
    jx: float = 1.0,
    jy: float = 1.0,
    jz: float = 1.0,
    *,
    field: float = 0.0,
    longitudinal: float = 0.0,
) -> Hamiltonian:
    """Kitaev's model, -Jx Σ xx - Jy Σ yy - Jz Σ zz - Γ Σ x - h Σ z, with one kind of term on each type of bond.

    Args:
        lattice: A `Lattice` whose edges have three types, or its name.
        jx: Jx, on the bonds of type 0.
        jy: Jy, on those of type 1.
        jz: Jz, on those of type 2.
        field: Γ.
        longitudinal: h.

    >>> round(nqs.exact(nqs.kitaev("honeycomb:2x2")).energy, 4)  # -4√3
    -6.9282
    """
    lattice = Lattice.parse(lattice)
    if set(lattice.types) != {0, 1, 2}:
        raise InputError(f"Expected a lattice with three types of bond, such as honeycomb:3x2; got {lattice}.")
    bonds = [
        Operator.pauli(2 * axis, lattice.edges, -strength * lattice.weights * (lattice.types == kind))
        for kind, (axis, strength) in enumerate(zip("XYZ", (jx, jy, jz), strict=True))
    ]
    return Hamiltonian.of(total([*bonds, _fields(lattice, field, longitudinal)]), lattice)


@_named
def rydberg(
    lattice: Lattice | str,
    detuning: float = 0.0,
    *,
    rabi: float = 1.0,
    coupling: float = 1.0,
    power: float | None = None,
) -> Hamiltonian:
    """An array of Rydberg atoms, (Ω/2) Σ x - δ Σ n + Σ_(i<j) V n_i n_j / r^6, where n = (1 + z)/2.

    Args:
        lattice: A `Lattice`, its name, or the path of an edge list. Without coordinates, its edges alone interact.
        detuning: δ.
        rabi: Ω.
        coupling: V, the interaction at distance 1: Ω times the sixth power of the blockade radius.
        power: Of the distance r, if not 6.

    >>> nqs.rydberg("square:3x3", detuning=1.5, rabi=2).fields("X")[:3]
    array([1., 1., 1.])
    """
    lattice = Lattice.parse(lattice)
    pairs, strengths = _bonds(lattice, 6 if power is None and lattice.has_geometry else power)
    quarters = coupling * strengths / 4  # n_i n_j = (1 + z_i + z_j + z_i z_j)/4
    terms = [
        Operator.pauli("ZZ", pairs, quarters),
        Operator.pauli("Z", pairs.ravel(), quarters.repeat(2)),
        _fields(lattice, -rabi / 2, detuning / 2) + (quarters.sum() - lattice.sites * detuning / 2),
    ]
    return Hamiltonian.of(total(terms), lattice)


def _two_body(
    lattice: Lattice | str,
    couplings: tuple[float, float, float],
    field: float,
    longitudinal: float,
    power: float | None,
) -> Hamiltonian:
    lattice = Lattice.parse(lattice)
    if power is not None and any(couplings[:2]):
        whole_number("the number of sites under a power law of exchange", lattice.sites, 2, MOST_SITES_FOR_EXCHANGE_LAW)
    pairs, strengths = _bonds(lattice, power)
    bonds = [Operator.pauli(2 * axis, pairs, j * strengths) for axis, j in zip("XYZ", couplings, strict=True) if j]
    return Hamiltonian.of(total([*bonds, _fields(lattice, field, longitudinal)]), lattice)


def _bonds(lattice: Lattice, power: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The coupled pairs and their strengths: the edges, or all pairs by the distance to their nearest images."""
    if power is None:
        return lattice.edges, lattice.weights
    sites = whole_number("the number of sites under a power law", lattice.sites, 2, MOST_SITES_FOR_POWER_LAW)
    pairs = np.triu_indices(sites, 1)
    return np.column_stack(pairs), lattice.distances(np.arange(sites))[pairs] ** -float(power)


def _fields(lattice: Lattice, field: float, longitudinal: float) -> Operator:
    sites = np.arange(lattice.sites)
    return Operator.pauli("X", sites, -field) + Operator.pauli("Z", sites, -longitudinal)

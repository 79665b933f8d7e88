"""Magnetisations, correlations, orders, entanglement and any operator in a ground state."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.errors import InputError, whole_number
from spinloom.core.limits import MOST_SAMPLES, bounded_number
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import serial_blas
from spinloom.nqs.analysis.averaging import averaged_operator, bond_images, symmetries
from spinloom.nqs.analysis.effort import evaluation_seconds
from spinloom.nqs.analysis.estimators import Quantities, Query
from spinloom.nqs.analysis.exact_values import exact_values, table_of
from spinloom.nqs.analysis.measurement import Measurement, Observable, alike, operator_value
from spinloom.nqs.analysis.neighbours import Neighbours
from spinloom.nqs.analysis.orders import v_score
from spinloom.nqs.analysis.pure import can_project, is_affordable, projected
from spinloom.nqs.analysis.tallies import Findings
from spinloom.nqs.analysis.variational import sampled, summed
from spinloom.nqs.sampling.spreading import chains_on
from spinloom.nqs.state import State
from spinloom.nqs.system.operators import Operator
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.blur import Blur
from spinloom.nqs.wavefunctions.protocol import character_of
from spinloom.nqs.wavefunctions.sums.projected import network_of

if TYPE_CHECKING:
    import xarray as xr

_SAMPLES_FOR_VARIANCE = 2048
_DEAR_SECONDS = 2e-4  # For one local energy.
_RARELY_FLIPPED = 0.25  # ⟨x⟩ of a site.
_PLAINLY_BROKEN = 0.05  # A difference in zz between bonds that H treats alike.
_DIMENSIONS = {"structure_factor": "q", "bond_zz": "bond", "bond_energy": "bond"}


def measure(
    state: State,
    *,
    operators: Mapping[str, Any] | None = None,
    variational: bool = False,
    samples: int | None = None,
    origin: int | None = None,
    region: Iterable[float] | None = None,
    exact: bool = True,
    seed: int = 0,
    scheduler: Any = None,
    progress: Progress = silent,
) -> Measurement:
    """Measure the ground state's observables, in Pauli matrices, each with its sampling error and its bias.

    Without a sign problem, the state guides a projection in imaginary time, which removes its error. Otherwise the
    values are those of its best rung.

    Args:
        state: A trained state.
        operators: More to measure, by name: anything that `Operator.of` takes, such as the path of a file of terms.
        variational: Sample the best rung itself, and do not project.
        samples: How many. A projection goes on until its samples are worth so many independent ones. By default they
            suit the size, and grow while the chains disagree.
        origin: The site that correlations run from. By default it is site 0, averaged over translations if the
            Hamiltonian has them.
        region: The sites whose entropy is wanted. By default they are the first half.
        exact: Put the exact values beside the others, where they are cheap. They play no part in any estimate.
        seed: One seed gives one result.
        scheduler: The address of a Dask scheduler, a cluster or a client. The numbers do not depend on it.
        progress: Is told how the work goes.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> measurement = nqs.measure(state, operators={"far": nqs.Operator.parse("Z0 Z4")}, variational=True)
    >>> round(measurement.operators["far"].mean, 1)
    0.9
    """
    hamiltonian = state.hamiltonian
    sites = state.hamiltonian.sites
    if origin is not None or not hamiltonian.translation_invariant:
        origin = whole_number("the origin", origin or 0, 0, sites - 1)
    chosen = _checked_region(range(max(1, sites // 2)) if region is None else region, sites)
    given = {str(name): checked_operator(each, str(name), sites) for name, each in (operators or {}).items()}
    query = Query(hamiltonian, origin, chosen)
    with _on_cluster(state, scheduler):
        return Measurement(_dataset(state, query, given, variational, samples, exact, seed, progress))


def expect(
    state: State,
    operator: Any,
    *,
    variational: bool = False,
    samples: int | None = None,
    exact: bool = True,
    seed: int = 0,
    scheduler: Any = None,
    progress: Progress = silent,
) -> Observable:
    """The ground state's value of one operator, which need have no symmetry and need not be Hermitian.

    Args:
        state: A trained state.
        operator: Anything that `Operator.of` takes. To measure several from the same samples, use `measure`.
        variational: Sample the best rung itself, and do not project.
        samples: How many, as for `measure`.
        exact: Put the exact value beside it, where that is cheap.
        seed: One seed gives one result.
        scheduler: The address of a Dask scheduler, a cluster or a client. The numbers do not depend on it.
        progress: Is told how the work goes.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> round(nqs.expect(state, nqs.Operator.parse("Z0 Z4"), variational=True).mean, 1)
    0.9
    """
    given = {"": checked_operator(operator, "the operator", state.hamiltonian.sites)}
    query = Query(state.hamiltonian, 0, None)
    with _on_cluster(state, scheduler):
        dataset = _dataset(state, query, given, variational, samples, exact, seed, progress)
    return operator_value(dataset.isel(operator=0))


def _on_cluster(state: State, scheduler: Any) -> AbstractContextManager[None]:
    return chains_on(scheduler, has_network=any(network_of(rung.wave_function) for rung in state.rungs))


def _checked_region(region: Iterable[float], sites: int) -> np.ndarray:
    chosen = np.unique([whole_number("each site of the region", site, 0, sites - 1) for site in region])
    if not 0 < chosen.size < max(2, sites):
        raise InputError(f"Expected a region of 1 to {sites - 1} sites; got {chosen.size}.")
    return chosen


def checked_operator(given: Any, name: str, sites: int) -> Operator:
    operator = Operator.of(given)
    if operator.sites > sites:
        raise InputError(f"Expected sites from 0 to {sites - 1} in {name}; it reaches site {operator.sites - 1}.")
    bounded_number(f"each coefficient of {name}", abs(operator.coefficients).max(initial=0))
    return operator


def _dataset(
    state: State,
    query: Query,
    operators: dict[str, Operator],
    variational: bool,
    samples: int | None,
    exact: bool,
    seed: int,
    progress: Progress,
) -> "xr.Dataset":
    import xarray as xr

    seed = whole_number("the seed", seed, 0)
    samples = None if samples is None else whole_number("the number of samples", samples, 1, MOST_SAMPLES)
    # A = B + iC, where the Hermitian B and C have the real and the imaginary parts of its coefficients.
    parts = (
        Operator.from_factors(each.factors, part(each.coefficients))
        for each in operators.values()
        for part in (np.real, np.imag)
    )
    query = replace(query, operators=tuple(parts))
    with serial_blas():
        found = _findings(state, query, variational, samples, seed, progress)
        known = exact_values(state, query) if exact else {}
    if "purity" in found.values and not found.values["purity"] > 3 * found.errors["purity"]:
        found.values["renyi2"] = found.errors["renyi2"] = found.biases["renyi2"] = np.array(np.nan)
    variables: dict[str, Any] = {}
    for suffix, values in (("", found.values), ("_error", found.errors), ("_bias", found.biases), ("_exact", known)):
        variables |= _variables(values, suffix)
    about = {"model": repr(state.hamiltonian), "seed": str(seed), "warnings": "\n".join(found.doubts)} | found.about
    coordinates: dict[str, Any] = {}
    if operators:
        coordinates["operator"] = list(operators)
        coordinates["is_hermitian"] = ("operator", [int(each.is_hermitian) for each in operators.values()])
    if query.region is not None:
        coordinates |= _coordinates(query)
        about["origin"] = "mean over translations" if query.origin is None else query.origin
        about["lattice"] = query.hamiltonian.lattice.kind
        about["broken_symmetry"] = _broken_symmetry(state, query, found)
    return xr.Dataset(variables, coordinates, about)


def _findings(
    state: State, query: Query, variational: bool, samples: int | None, seed: int, progress: Progress
) -> Findings:
    """Choose the method. The variance and the V-score always describe the best rung."""
    hamiltonian = state.hamiltonian
    wave_function = state.wave_function
    own_symmetries = character_of(wave_function) or Character.identity(hamiltonian.sites)
    should_project = not variational and can_project(state)
    projects = should_project and (samples is not None or is_affordable(state))
    group = symmetries(hamiltonian, wave_function.sector) if projects else own_symmetries
    averaged = replace(query, operators=tuple(averaged_operator(each, group) for each in query.operators))
    if projects:
        found = projected(state, averaged, group, samples, seed, progress)
        if query.region is not None:
            _add_variance(found, state, group, seed, progress)
    else:
        table = None if variational else table_of(wave_function)
        found = (
            summed(table, query, Neighbours(state))
            if table
            else sampled(state, averaged, group, samples, seed, progress)
        )
        found.biases["energy"] = np.array(state.energy_bias)
        found.doubts.extend(state.doubts)
        if should_project:
            found.doubts.append(
                "A projection would take too long, so these are the trained state's own values, which may lack its "
                "long-range order. Give --variational to accept that, or --samples to project all the same."
            )
    if "xx" in found.values and found.about["method"] != "full sum" and Blur.if_needed(hamiltonian):
        # Samples reach one rare flip but not two at once. Those carry a quarter of ⟨x_o⟩⟨x_j⟩, and twice that or more
        # on sites that are close, where training has hardly seen them either.
        x = abs(found.values["x"])
        at_origin = x[query.origin or 0]
        unseen = x * at_origin / 2 * (np.minimum(x, at_origin) < _RARELY_FLIPPED)
        found.biases.update({name: np.hypot(found.biases[name], unseen) for name in ("xx", "yy", "xx_connected")})
    found.biases["variance"] = found.biases["v_score"] = np.array(0.0)
    return found


def _add_variance(found: Findings, state: State, group: Character, seed: int, progress: Progress) -> None:
    """That of the best rung, and its V-score. A dear rung keeps the variance from its training, without an error."""
    hamiltonian = state.hamiltonian
    if evaluation_seconds(hamiltonian, state.wave_function) < _DEAR_SECONDS:
        own = sampled(state, Query(hamiltonian, 0, None), group, _SAMPLES_FOR_VARIANCE, seed, progress)
        for name in ("variance", "v_score"):
            found.values[name] = own.values[name]
            found.errors[name] = own.errors[name]
        return
    variance = np.array(state.energy.variance)
    found.values["variance"] = variance
    found.values["v_score"] = v_score(hamiltonian.sites, variance, np.array(state.energy.mean - hamiltonian.constant))
    found.errors["variance"] = found.errors["v_score"] = np.array(np.nan)


def _variables(values: Quantities, suffix: str) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for name, each in values.items():
        if name == "operators":
            variables[f"operator_mean{suffix}"] = ("operator", each[::2])
            variables[f"operator_imaginary{suffix}"] = ("operator", each[1::2])
        else:
            variables[name + suffix] = (_DIMENSIONS.get(name, "site") if np.ndim(each) else (), each)
    return variables


def _coordinates(query: Query) -> dict[str, Any]:
    lattice = query.hamiltonian.lattice
    coordinates: dict[str, Any] = {
        "site": np.arange(lattice.sites),
        "region": query.region,
        "bond_sites": (("bond", "end"), query.bonds),
    }
    if query.waves is None:
        return coordinates
    coordinates |= {
        "position": (("site", "axis"), lattice.positions),
        "distance": ("site", lattice.distances(np.array([query.origin or 0]))[0]),
        "wave_vector": (("q", "axis"), query.waves.vectors),
    }
    if lattice.kind != "graph":
        coordinates["primitive_vector"] = (("direction", "axis"), lattice.basis)
        coordinates["period"] = ("direction", np.array(lattice.shape) * lattice.periodic)
    return coordinates


def _broken_symmetry(state: State, query: Query, found: Findings) -> str:
    """Name the two bonds that H treats alike and the state treats most differently, if they plainly differ."""
    bonds = query.bonds
    zz = found.values["bond_zz"]
    errors = found.errors["bond_zz"]
    if found.about["method"] == "projection" or not len(bonds) or np.ptp(zz) < _PLAINLY_BROKEN:
        return ""
    images = bond_images(bonds, symmetries(state.hamiltonian, state.wave_function.sector))
    element, first = np.unravel_index((zz[images] - zz).argmax(), images.shape)
    pair = [first, images[element, first]]
    if np.ptp(zz[pair]) < _PLAINLY_BROKEN or len(alike(zz[pair], errors[pair])) == 1:
        return ""
    names = ["{}-{}".format(*bonds[each]) for each in pair]
    return (
        f"H treats the bonds {names[0]} and {names[1]} alike, but their zz are {zz[pair[0]]:.3f} and {zz[pair[1]]:.3f}"
    )

"""The netCDF file of a state. The variables of each branch start with `branchK_`, and of each higher rung `rungK_`."""

import json
from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import xarray as xr

from spinloom.core.errors import InputError
from spinloom.core.estimates import Estimate
from spinloom.core.files import PathLike, load_dataset, save_dataset
from spinloom.nqs.state import Branch, Rung, State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.wavefunctions import storage
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.sums.network import WrongNetworkError

KIND = "spinloom state"
VERSION = 2
_MAY_BE_INFINITE = ("history", "network_constants")  # Such as the mask of an attention layer.


def save_state(state: State, path: PathLike) -> None:
    """Write a `state` to `path`, whole or not at all."""
    hamiltonian, lattice = state.hamiltonian, state.hamiltonian.lattice
    variables: dict[str, Any] = {
        "edges": (("edge", "end"), lattice.edges),
        "edge_weights": ("edge", lattice.weights),
        "edge_types": ("edge", lattice.types),
        "factors": (("term", "factor"), hamiltonian.factors),
        "coefficients": ("term", hamiltonian.coefficients.real),
    }
    if lattice.coordinates is not None:
        variables["coordinates"] = ("site", "axis"), lattice.coordinates
    for index, branch in enumerate(state.branches):
        own = {name: getattr(branch, name) for name in ("converged", "history", "late_weights", "unsmoothed_weights")}
        parts = storage.to_arrays(branch.rbm) | own | {"start": branch.name}
        variables |= _variables(f"branch{index}_", branch.energy, parts)
    for index, rung in enumerate(state.higher_rungs):
        parts = storage.to_arrays(rung.wave_function) | {"history": rung.history, "rung": rung.name}
        variables |= _variables(f"rung{index}_", rung.energy, parts)
    description = {
        "model": hamiltonian.name,
        "parameters": json.dumps(dict(hamiltonian.parameters)),
        "lattice": lattice.kind,
        "shape": np.array(lattice.shape),
        "periodic": int(lattice.periodic),
        "branches": len(state.branches),
        "rungs": len(state.higher_rungs),
        "exact_energy": np.nan if state.exact_energy is None else state.exact_energy,
        "seed": str(state.seed),
        "request": json.dumps({name: getattr(state, name) for name in ("magnetisation", "momentum", "accuracy")}),
        "warnings": json.dumps(state.warnings),
    }
    save_dataset(path, KIND, VERSION, xr.Dataset(variables, attrs=description))


def load_state(path: PathLike, module: Any = None) -> State:
    """Read the state at `path`. One that holds a network needs a PyTorch `module` of the same definition."""
    dataset = load_dataset(path, KIND, VERSION)
    try:
        return _state(dataset, module)
    except WrongNetworkError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"Expected a whole state in {path}; a part is missing or damaged ({error}).") from error


def _state(data: xr.Dataset, module: Any) -> State:
    about = data.attrs
    request = json.loads(about.get("request", "{}"))
    state = State(
        _hamiltonian(data),
        tuple(_branch(*_parts(f"branch{index}_", data)) for index in range(about["branches"])),
        None if np.isnan(about["exact_energy"]) else float(about["exact_energy"]),
        int(about["seed"]),
        tuple(_rung(*_parts(f"rung{index}_", data), module) for index in range(about.get("rungs", 0))),
        request.get("magnetisation"),
        tuple(request["momentum"]) if request.get("momentum") else None,
        request.get("accuracy"),
        tuple(json.loads(about.get("warnings", "[]"))),
    )
    if {rung.wave_function.sites for rung in state.rungs} != {state.hamiltonian.sites}:
        raise ValueError("the weights do not fit the lattice")
    return state


def _hamiltonian(data: xr.Dataset) -> Hamiltonian:
    about = data.attrs
    edges = data["edges"].data
    lattice = Lattice(
        about["lattice"],
        tuple(np.atleast_1d(about["shape"]).tolist()),
        bool(about["periodic"]),
        edges,
        data["edge_weights"].data,
        data["edge_types"].data if "edge_types" in data else np.zeros(len(edges), int),
        data["coordinates"].data if "coordinates" in data else None,
    )
    if about["format_version"] > 1:
        hamiltonian = Hamiltonian(data["factors"].data, data["coefficients"].data.astype(complex), lattice)
    else:  # Four kinds of term, each in an array of its own.
        where = {"zz": data["bonds"], "exchange": data["bonds"], "x": range(lattice.sites), "z": range(lattice.sites)}
        terms = {name: np.column_stack([np.asarray(sites), data[name].data]) for name, sites in where.items()}
        hamiltonian = Hamiltonian.from_terms(lattice, **terms)
    return replace(hamiltonian, name=about["model"], parameters=json.loads(about["parameters"]))


def _variables(prefix: str, energy: Estimate, parts: Mapping[str, Any]) -> dict[str, Any]:
    """Single values are attributes of the energy. netCDF has no complex numbers, so imaginary parts stand apart."""
    about = {
        name: int(value) if isinstance(value, bool | np.bool_) else value
        for name, value in parts.items()
        if not np.ndim(value)
    }
    variables: dict[str, Any] = {prefix + "energy": ("statistic", np.array(astuple(energy)), about)}
    for name in parts.keys() - about.keys():
        array = np.asarray(parts[name])
        dimensions = [f"{prefix}{name}_{axis}" for axis in range(array.ndim)]
        variables[prefix + name] = dimensions, array.real
        if np.iscomplexobj(array):
            variables[f"{prefix}{name}_imag"] = dimensions, array.imag
    return dict(sorted(variables.items()))


def _parts(prefix: str, data: xr.Dataset) -> tuple[Estimate, dict[str, Any]]:
    """Undo `_variables`."""
    arrays = {str(name).removeprefix(prefix): data[name].data for name in data if str(name).startswith(prefix)}
    energy = Estimate(*arrays.pop("energy").tolist())
    for name in [name for name in arrays if f"{name}_imag" in arrays]:
        arrays[name] = arrays[name] + 1j * arrays.pop(f"{name}_imag")
    if not all(np.isfinite(array).all() for name, array in arrays.items() if name not in _MAY_BE_INFINITE):
        raise ValueError("the weights are not finite")
    return energy, arrays | data[prefix + "energy"].attrs


def _branch(energy: Estimate, parts: Mapping[str, Any]) -> Branch:
    rbm = storage.from_arrays(parts)
    assert isinstance(rbm, RBM)
    unsmoothed = parts.get("unsmoothed_weights", np.empty(0))
    return Branch(
        parts["start"], rbm, energy, bool(parts["converged"]), parts["history"], parts["late_weights"], unsmoothed
    )


def _rung(energy: Estimate, parts: Mapping[str, Any], module: Any) -> Rung:
    return Rung(parts["rung"], storage.from_arrays(parts, module), energy, parts["history"])

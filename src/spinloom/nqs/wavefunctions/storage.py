"""Wave functions as named arrays, for files. A new kind of factor needs one line in `_FACTORS`."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.protocol import WaveFunction
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.sums.network import Network
from spinloom.nqs.wavefunctions.sums.pairs import Pairs
from spinloom.nqs.wavefunctions.sums.projected import Projected
from spinloom.nqs.wavefunctions.sums.units import HiddenUnits

_FACTORS: dict[str, Any] = {"pairs": Pairs, "units": HiddenUnits, "network": Network}


def to_arrays(wave_function: WaveFunction) -> dict[str, Any]:
    """All that defines a `wave_function`, as arrays, numbers and text. Of a network, that leaves out its code."""
    arrays = sector_arrays(wave_function.sector, wave_function.sites)
    if isinstance(wave_function, RBM):
        return arrays | {
            name: getattr(wave_function, name) for name in ("a", "b", "weights", "translation", "sign_sites")
        }
    assert isinstance(wave_function, Projected)
    kinds = [next(name for name, kind in _FACTORS.items() if isinstance(each, kind)) for each in wave_function.factors]
    for name, part in zip([*kinds, "character"], [*wave_function.factors, wave_function.character], strict=True):
        arrays |= {f"{name}_{key}": value for key, value in _values(part).items() if value is not None}
    return arrays | {"factors": " ".join(kinds)}


def _values(part: Any) -> dict[str, Any]:
    if isinstance(part, Network):
        return part.arrays()
    return {field.name: getattr(part, field.name) for field in fields(part)}


def from_arrays(arrays: Mapping[str, Any], module: Any = None) -> WaveFunction:
    """Undo `to_arrays`. If the `arrays` are those of a network, it needs a PyTorch `module` of the same definition."""
    sector = read_sector(arrays)
    if "factors" not in arrays:
        return RBM.of(
            arrays["weights"],
            arrays["a"],
            arrays["b"],
            translation=bool(arrays["translation"]),
            sign_sites=arrays["sign_sites"],
            magnetisation=sector.magnetisation,
            parities=sector.parities,
        )

    def part(name: str) -> dict[str, Any]:
        own = {key.removeprefix(f"{name}_"): value for key, value in arrays.items() if key.startswith(f"{name}_")}
        return {key: value if np.ndim(value) else np.asarray(value).item() for key, value in own.items()}

    character = part("character")
    if "momentum" in character:
        character["momentum"] = tuple(np.ravel(character["momentum"]).tolist())
    factors = tuple(
        Network.from_arrays(part(kind), module) if kind == "network" else _FACTORS[kind](**part(kind))
        for kind in str(arrays["factors"]).split()
    )
    return Projected(factors, Character(**character), sector)


def sector_arrays(sector: Sector, sites: int) -> dict[str, Any]:
    """Any `magnetisation`, and any `parities` as rows that hold the product on its sites and 0 elsewhere."""
    if sector.parities:
        return {"parities": np.array([value * np.isin(np.arange(sites), where) for where, value in sector.parities])}
    return {} if sector.magnetisation is None else {"magnetisation": sector.magnetisation}


def read_sector(arrays: Mapping[str, Any]) -> Sector:
    """Undo `sector_arrays`."""
    if "parities" in arrays:
        return Sector(
            None, tuple((tuple(np.flatnonzero(row).tolist()), int(np.sign(row.sum()))) for row in arrays["parities"])
        )
    return Sector(np.asarray(arrays["magnetisation"]).item() if "magnetisation" in arrays else None)

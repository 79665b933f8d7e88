"""The low-lying levels of a model, by symmetry sector, and its gap."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spinloom.core.errors import InputError, whole_number
from spinloom.core.progress import Progress, silent
from spinloom.core.ranges import Values, parse_values
from spinloom.core.threads import serial_blas
from spinloom.nqs.analysis import excitations
from spinloom.nqs.analysis.geometry import shortest_waves
from spinloom.nqs.analysis.spectrum_result import BUILT, TRAINED, Row, Spectrum
from spinloom.nqs.recipes.budget import default_seconds
from spinloom.nqs.recipes.levels import ROUNDING, Level, LevelSearch, first_distinct
from spinloom.nqs.recipes.networks import kind_for_levels
from spinloom.nqs.recipes.request import MOST_SITES_FOR_SUMS
from spinloom.nqs.recipes.train import train
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import checked_sector
from spinloom.nqs.system.symmetry import Character, Momentum, momentum_label

DEFAULT_ACCURACY = 0.01
_MOST_LEVELS = 8
_MORE_WORK = 2  # Than for a ground state.
_MOST_SITES_TRAINED = 24  # Of a model whose excitations can be built on its ground state.
_USUAL_SAMPLES = 2**16  # For those, at the default accuracy.
_FEWEST_SAMPLES = 2**12
_MOST_SAMPLES = 2**24
_MOST_SITES = 4096
_PARITIES = {1: "even", -1: "odd", 0: ""}


def spectrum(
    hamiltonian: Hamiltonian,
    *,
    levels: int = 1,
    magnetisation: Values | None = None,
    momenta: Sequence[Momentum] | None = None,
    network: Any = None,
    accuracy: float = DEFAULT_ACCURACY,
    time: float | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Spectrum:
    """Find the lowest level of each sector of Σz or total spin, parity, momentum and point group, and the gap.

    Sectors that a symmetry maps to each other stand once. No exact solution plays a part.

    Args:
        hamiltonian: Or any operator that `Hamiltonian.of` takes.
        levels: How many of each sector. The ground state's own sector always has at least two.
        magnetisation: The values of Σz to search, which is twice the total spin in an isotropic model. By default they
            are the ground state's and its two neighbours.
        momenta: Search only these, each in units of 2π over the length of each axis.
        network: A `torch.nn.Module`, as `train` takes it. Each level trains a copy, times a pair product or an RBM
            that gives it any momentum and nodes.
        accuracy: Of each excitation energy, relative to itself.
        time: The most work, in seconds of two laptop cores. It is counted and not clocked. By default it is twice
            that of `train`. Every sector has its first, brief descent in any case. Levels that are built on the
            ground state take none.
        seed: One seed gives one result.
        progress: Is told how the work goes.

    >>> round(nqs.spectrum(nqs.heisenberg("chain:4"), momenta=[0, 2], time=1).gap.mean, 2)
    4.0
    """
    import xarray as xr

    hamiltonian = Hamiltonian.of(hamiltonian)
    depth = whole_number("the levels of a sector", levels, 1, _MOST_LEVELS)
    seed = whole_number("the seed", seed, 0)
    if not 1e-6 <= accuracy < 1:
        raise InputError(f"Expected a relative accuracy from 1e-6 to under 1; got {accuracy}.")
    if time is not None and not 0 < time < 1e7:
        raise InputError(f"Expected a time above 0 and under 10,000,000 seconds; got {time}.")
    given = [] if magnetisation is None else parse_values("the magnetisation", magnetisation)
    sectors = [checked_sector(hamiltonian, whole_number("Σz", each, -hamiltonian.sites)) for each in given]
    waves = [Character.of_momentum(hamiltonian, each).momentum or () for each in momenta or ()]
    check_spectrum_size(hamiltonian, network)
    is_built_on_ground_state = _is_built_on_ground_state(hamiltonian, network)
    if is_built_on_ground_state and time is not None:
        raise InputError(
            f"The levels of {hamiltonian} are {BUILT}, whose work follows from the accuracy. Give no time."
        )
    with serial_blas():
        if is_built_on_ground_state:
            rows = _excited_rows(hamiltonian, depth, waves, accuracy, seed, progress)
            method = BUILT
        else:
            budget = time or _MORE_WORK * default_seconds(hamiltonian.sites)
            kind = None if network is None else kind_for_levels(hamiltonian, network)
            found = LevelSearch(hamiltonian, depth, accuracy, budget, seed, sectors, waves, progress, kind).run()
            if not found:
                raise InputError(f"No state of {hamiltonian} has that magnetisation and momentum.")
            rows = [_trained_row(each, found[0], hamiltonian) for each in found]
            method = TRAINED
    about = {"model": repr(hamiltonian), "method": method, "accuracy": accuracy, "seed": str(seed)}
    return Spectrum(xr.Dataset(_variables(rows, hamiltonian), attrs=about))


def check_spectrum_size(hamiltonian: Hamiltonian, network: Any = None) -> None:
    """Refuse a system whose levels are beyond reach."""
    most = _MOST_SITES if _is_built_on_ground_state(hamiltonian, network) else MOST_SITES_FOR_SUMS
    whole_number("the number of sites for a spectrum", hamiltonian.sites, 1, most)


def _is_built_on_ground_state(hamiltonian: Hamiltonian, network: Any) -> bool:
    return network is None and excitations.suits(hamiltonian) and hamiltonian.sites > _MOST_SITES_TRAINED


def _trained_row(level: Level, ground: Level, hamiltonian: Hamiltonian) -> Row:
    """Both biases raise their levels, so that of the difference is at most the larger."""
    magnetisation = level.sector.magnetisation
    bias = level.bias(hamiltonian)
    sector = str(level.sector)
    if level.kind.singlet and magnetisation is not None:
        sector = f"S = {abs(magnetisation)}/2" if magnetisation % 2 else f"S = {abs(magnetisation) // 2}"
    label = level.character.label
    momentum = level.character.momentum
    if momentum is not None and hamiltonian.is_real:  # Reversing time gives -k the levels of k.
        least = min(momentum, _opposite(momentum, hamiltonian))
        label = label.replace(momentum_label(momentum), momentum_label(least))
        momentum = least
    parity = next((each for each in label.split(", ") if each in _PARITIES.values()), "")
    return {
        "label": _label([sector, label], len(level.below)),
        "branch": ", ".join(filter(None, [sector, parity])),
        "magnetisation": math.nan if magnetisation is None else magnetisation,
        "momentum": momentum,
        "number": len(level.below),
        "energy": level.energy.mean,
        "energy_error": level.energy.error,
        "energy_bias": bias,
        "excitation": level.energy.mean - ground.energy.mean,
        "excitation_error": 0.0 if level is ground else math.hypot(level.energy.error, ground.energy.error),
        "excitation_bias": 0.0 if level is ground else max(bias, ground.bias(hamiltonian)),
    }


def _excited_rows(
    hamiltonian: Hamiltonian, depth: int, waves: list[tuple[int, ...]], accuracy: float, seed: int, progress: Progress
) -> list[Row]:
    state = train(hamiltonian, ansatz="rbm", alpha=2, seed=seed, progress=progress)
    samples = int(min(_MOST_SAMPLES, _USUAL_SAMPLES * (DEFAULT_ACCURACY / accuracy) ** 2))
    found = excitations.excitations(state, depth, max(_FEWEST_SAMPLES, samples), seed, progress)
    shape = hamiltonian.lattice.shape
    rest = (0,) * len(shape)
    parity = abs(found[0].parity)
    if waves:  # Reversing time gives -k the levels of k.
        opposite = {_opposite(each, hamiltonian): each for each in waves} | {each: each for each in waves}
        found = [each._replace(momentum=opposite[each.momentum]) for each in found if each.momentum in opposite]
    found = [each._replace(number=each.number + (each.momentum == rest and each.parity == parity)) for each in found]
    levels = [excitations.Excitation(rest, parity, 0, 0.0, 0.0, 0.0), *sorted(found, key=lambda each: each.energy)]
    return [
        {
            "label": _label([momentum_label(each.momentum), _PARITIES[each.parity]], each.number),
            "branch": _PARITIES[each.parity],
            "magnetisation": math.nan,
            "momentum": each.momentum,
            "number": each.number,
            "energy": state.energy.mean + each.energy,
            "energy_error": math.hypot(state.energy.error, each.error),
            "energy_bias": state.energy_bias + each.bias,
            "excitation": each.energy,
            "excitation_error": each.error,
            "excitation_bias": each.bias,
        }
        for each in levels
    ]


def _opposite(momentum: tuple[int, ...], hamiltonian: Hamiltonian) -> tuple[int, ...]:
    return tuple((-np.array(momentum) % hamiltonian.lattice.shape).tolist())


def _label(parts: list[str], number: int) -> str:
    return ", ".join(filter(None, [*parts, f"level {number + 1}" if number else ""])) or "level 1"


def _variables(rows: list[Row], hamiltonian: Hamiltonian) -> dict[str, Any]:
    columns = {name: [each[name] for each in rows] for name in rows[0]}
    momenta = columns.pop("momentum")
    variables: dict[str, Any] = {name: ("level", values) for name, values in columns.items()}
    if None not in momenta:
        lattice = hamiltonian.lattice
        variables["momentum"] = (("level", "direction"), np.array(momenta))
        variables["wave_vector"] = (("level", "axis"), shortest_waves(np.array(momenta) / lattice.shape, lattice))
    errors = np.array(columns["excitation_error"])
    biases = np.array(columns["excitation_bias"])
    rounding = ROUNDING * hamiltonian.error_scale(rows[0]["energy"])
    first = first_distinct(np.array(columns["excitation"]), 1.5 * errors + biases + rounding)
    if first is None:
        return variables | {"gap": math.nan, "gap_error": math.nan, "gap_level": -1}
    return variables | {
        "gap": rows[first]["excitation"],
        "gap_error": math.hypot(errors[first], biases[first], rounding),
        "gap_level": first,
    }

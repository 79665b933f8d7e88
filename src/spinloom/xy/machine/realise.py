"""Make a finished graph buildable on some hardware: round it, share out each spin's readers, and check the limits."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from spinloom.core.errors import InputError
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.rounding import on_axis_references, reference_budget
from spinloom.xy.machine.simulation import Machine


def fit_to_hardware(graph: SpinGraph, hardware: HardwareLike, samples: Samples) -> SpinGraph:
    """The same computation in couplings that the hardware can set, or a refusal that names the limit that binds.

    The `samples` are typical inputs. They give each spin's mean, which absorbs rounding errors, and its margin.
    """
    hardware, rows = Hardware.of(hardware), graph.rows(samples)
    fitted = realised(graph, hardware, rows)
    check_limits(fitted, hardware, rows)
    return fitted


def realised(graph: SpinGraph, hardware: Hardware, rows: np.ndarray) -> SpinGraph:
    """As `fit_to_hardware`, on flat samples, but refusing nothing."""
    too_many = len(graph.reference_spin) > reference_budget(graph, hardware)
    if hardware.coupling_bits or hardware.reference_bits or too_many:
        graph = on_axis_references(graph, hardware, rows)
    while hardware.max_fan_out and np.bincount(graph.source).max(initial=0) > hardware.max_fan_out:
        graph = _with_copies(graph, hardware.max_fan_out)
    return replace(graph, hardware=hardware)


def check_limits(graph: SpinGraph, hardware: Hardware, rows: np.ndarray | None = None) -> None:
    """Refuse a graph that breaks a limit of the hardware. Margins are checked on flat samples, if there are any."""
    broken = overruns(graph, hardware, rows)
    if broken:
        details = "; ".join(
            f"{key} is {_number(limit)} but the graph {'has' if key == 'min_margin' else 'needs'} {_number(found)}, "
            f"{_number(abs(found - limit))} too {'little' if key == 'min_margin' else 'many'}"
            for key, (found, limit) in broken.items()
        )
        raise InputError(f"The graph does not fit the hardware {hardware.name!r}: {details}.")


def overruns(graph: SpinGraph, hardware: Hardware, rows: np.ndarray | None = None) -> dict[str, tuple[float, float]]:
    """For each key of the hardware that the graph breaks, what the graph has and what the key allows."""
    sizes: dict[str, Any] = {
        "max_spins": graph.n_spins,
        "max_references": len(graph.reference_spin),
        "max_fan_in": hardware.max_fan_in and graph.fan_in.max(),
        "max_fan_out": hardware.max_fan_out and np.bincount(graph.source).max(initial=0),
    }
    found = {key: (float(sizes[key]), limit) for key, limit in hardware.settings.items() if key in sizes}
    broken = {key: (size, limit) for key, (size, limit) in found.items() if size > limit}
    if hardware.min_margin and rows is not None:
        margin = min(float(states.margin.min()) for _, states in Machine(graph).stream(rows))
        if margin < hardware.min_margin:
            broken["min_margin"] = (margin, hardware.min_margin)
    return broken


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1 else f"{value:.3g}"


def _with_copies(graph: SpinGraph, fan_out: int) -> SpinGraph:
    """Share each spin's readers among copies of it: twins of an input or a reference, followers of a working spin."""
    drive = graph.drive.tocsc()
    readers, is_working = np.diff(drive.indptr), graph.fan_in > 0
    copies = np.where(readers > fan_out, -(-readers // fan_out) - ~is_working, 0)
    new_index = np.cumsum(1 + copies) - (1 + copies)
    original = np.repeat(np.arange(graph.n_spins), 1 + copies)
    source = np.repeat(np.arange(graph.n_spins), readers)
    turn = np.arange(drive.nnz) - drive.indptr[source]
    new_source = new_index[source] + turn // fan_out + (is_working & (copies > 0))[source]
    followers = np.flatnonzero(is_working[original] & (np.arange(len(original)) != new_index[original]))
    targets = np.append(new_index[drive.indices], followers)
    sources = np.append(new_source, new_index[original[followers]])
    rewired = sparse.csr_array(
        (np.append(drive.data, np.ones(len(followers))), (targets, sources)), shape=(len(original), len(original))
    )
    changes = {"layer": graph.layer[original] if graph.layer.size else graph.layer}
    for role, fields in (("input", ("index", "scale", "offset")), ("reference", ("phase",))):
        spins = getattr(graph, f"{role}_spin")
        place = np.full(graph.n_spins, -1)
        place[spins] = np.arange(len(spins))
        changes[f"{role}_spin"] = twins = np.flatnonzero(place[original] >= 0)
        changes |= {f"{role}_{name}": getattr(graph, f"{role}_{name}")[place[original[twins]]] for name in fields}
    return graph.rewired(rewired, new_index, **changes)

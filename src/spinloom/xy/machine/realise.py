"""Make a finished graph buildable on some hardware: round it, share out each spin's readers, and check the limits."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from spinloom.core.errors import InputError
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.device import programmed_coupling
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.rounding import on_axis_references, reference_budget
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.topology import Topology


class Misfit(InputError):
    """A graph breaks a limit of its hardware."""


def fit_to_hardware(graph: SpinGraph, hardware: HardwareLike, samples: Samples) -> SpinGraph:
    """The same computation in couplings that the hardware can set, or a refusal that names the limit that binds.

    Args:
        graph: One that was built by hand.
        hardware: A preset, a TOML file or a `Hardware`.
        samples: Typical inputs. They give each spin's mean, which absorbs rounding errors, and its margin.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.fit_to_hardware(graph, "noisy", [[0.2, 0.4], [-0.3, 0.1]]).hardware.coupling_bits
    8
    """
    hardware = Hardware.of(hardware)
    rows = graph.rows(samples)
    fitted = realised(graph, hardware, rows)
    check_limits(fitted, hardware, rows)
    return fitted


def realised(graph: SpinGraph, hardware: Hardware, rows: np.ndarray) -> SpinGraph:
    """As `fit_to_hardware`, on flat samples, but refusing nothing."""
    if graph.reciprocal:
        return replace(graph, coupling=programmed_coupling(graph, hardware.coupling_steps), hardware=hardware)
    too_many = len(graph.reference_spin) > reference_budget(graph, hardware)
    if hardware.coupling_steps or hardware.reference_bits or too_many:
        graph = on_axis_references(graph, hardware, rows)
    while hardware.max_fan_out and np.bincount(graph.source).max(initial=0) > hardware.max_fan_out:
        graph = _with_copies(graph, hardware.max_fan_out)
    return replace(graph, hardware=hardware)


def check_limits(graph: SpinGraph, hardware: Hardware, rows: np.ndarray | None = None) -> None:
    """Refuse a graph that breaks a limit of the hardware. Margins are checked on flat samples, if there are any."""
    if sentences := misfit(graph, hardware, rows):
        raise Misfit(*sentences)


def misfit(graph: SpinGraph, hardware: Hardware, rows: np.ndarray | None = None) -> list[str]:
    """A sentence that names the limits which the graph breaks, if there are any."""
    details = []
    for key, (found, limit) in overruns(graph, hardware, rows).items():
        if key == "topology":
            details.append(f"{found:,.0f} of its links have no place on the topology {hardware.topology}")
        else:
            verb = "has" if key == "min_margin" else "needs"
            gap = f"{_number(abs(found - limit))} too {'little' if found < limit else 'many'}"
            details.append(f"{key} is {_number(limit)} but the graph {verb} {_number(found)}, {gap}")
    return [f"The graph does not fit the hardware {hardware.name!r}: {'; '.join(details)}."] if details else []


def overruns(graph: SpinGraph, hardware: Hardware, rows: np.ndarray | None = None) -> dict[str, tuple[float, float]]:
    """For each key of the hardware that the graph breaks, what the graph has and what the key allows."""
    sizes = {"max_spins": graph.n_spins, "max_references": len(graph.reference_spin)}
    if hardware.max_fan_in or hardware.max_fan_out:
        fan_in, fan_out = fans(graph)
        sizes |= {"max_fan_in": fan_in.max(), "max_fan_out": fan_out.max()}
    found = {key: (float(sizes[key]), limit) for key, limit in hardware.settings.items() if key in sizes}
    if hardware.topology:
        found["topology"] = (_links_without_a_place(graph, hardware.topology), 0)
    broken = {key: (size, limit) for key, (size, limit) in found.items() if size > limit}
    if hardware.min_margin and rows is not None:
        margin = min(float(states.margin.min()) for _, states in Machine(graph).stream(rows))
        if margin < hardware.min_margin:
            broken["min_margin"] = (margin, hardware.min_margin)
    return broken


def fans(graph: SpinGraph) -> tuple[np.ndarray, np.ndarray]:
    """How many spins act on each spin, and on how many it acts. Nothing acts on an input or a reference."""
    source, target = graph.source, graph.target
    if graph.reciprocal:
        source, target = np.append(source, target), np.append(target, source)
        is_felt = np.isin(target, graph.working_spin)
        source, target = source[is_felt], target[is_felt]
    return np.bincount(target, minlength=graph.n_spins), np.bincount(source, minlength=graph.n_spins)


def _links_without_a_place(graph: SpinGraph, topology: Topology) -> int:
    placed = np.delete(graph.site, graph.reference_spin) if len(graph.site) else np.array([-1])
    if placed.min() < 0 or placed.max() >= topology.n_sites or len(np.unique(placed)) < len(placed):
        return int(graph.is_link.sum())
    first, second = (graph.site[end[graph.is_link]] for end in (graph.source, graph.target))
    return int(np.count_nonzero(~topology.adjacency[first, second]))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1 else f"{value:.3g}"


def _with_copies(graph: SpinGraph, fan_out: int) -> SpinGraph:
    """Share each spin's readers among copies of it: twins of an input or a reference, followers of a working spin."""
    drive = graph.drive.tocsc()
    readers = np.diff(drive.indptr)
    groups = np.maximum(1, np.ceil(readers / fan_out).astype(int))
    is_followed = (graph.fan_in > 0) & (groups > 1)  # Then only its followers read the spin itself.
    counts = groups + is_followed
    new_index = np.cumsum(counts) - counts
    original = np.repeat(np.arange(graph.n_spins), counts)
    source = np.repeat(np.arange(graph.n_spins), readers)
    group = (np.arange(drive.nnz) - drive.indptr[source]) // fan_out
    new_source = new_index[source] + is_followed[source] + group
    followers = np.flatnonzero(is_followed[original] & (np.arange(len(original)) != new_index[original]))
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

"""Round a graph's couplings to the hardware's bits, spreading large constants over several references."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from spinloom.core.threads import kernel
from spinloom.xy.graph import MAX_SPINS, SpinGraph
from spinloom.xy.machine.device import programmed_coupling
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.simulation import Machine

USEFUL_REFERENCES = 500  # More would buy under one bit, and only on spins with thousands of sources.


def reference_budget(graph: SpinGraph, hardware: Hardware) -> int:
    """The references that the hardware's budgets leave room for."""
    others = graph.n_spins - len(graph.reference_spin)
    return max(2, min(hardware.max_references or USEFUL_REFERENCES, (hardware.max_spins or MAX_SPINS) - others))


def on_axis_references(graph: SpinGraph, hardware: Hardware, rows: np.ndarray) -> SpinGraph:
    """Rebuild each spin's constant c from references at 0 and π/2, which any reference precision can set.

    A constant is often fifty times the largest signal coupling, and would take six of its bits. So it is spread over
    several references, each coupled no more strongly than the signals.
    """
    kept = np.setdiff1d(np.arange(graph.n_spins), graph.reference_spin)
    drive = graph.drive[kept]
    signal = drive[:, kept]
    constant = drive[:, graph.reference_spin] @ np.exp(1j * graph.reference_phase)
    fan_in = np.diff(signal.indptr)
    parts = np.abs([constant.real, constant.imag])
    largest = abs(signal).max(axis=1).toarray().ravel()
    largest = np.where(largest > 0, largest, np.maximum(parts.max(axis=0), 1e-300))
    allowed = _references_allowed(parts / largest, fan_in, hardware, reference_budget(graph, hardware))
    full = np.maximum(largest, (parts / allowed).max(axis=0))
    signal.data = signal.data / np.repeat(full, fan_in)
    constant = constant / full
    if levels := hardware.coupling_steps:
        rounded, lost = _round_together(
            signal.indptr, signal.indices, signal.data * levels, *_swings(graph, kept, rows)
        )
        signal.data = rounded / levels
        constant = np.round(constant * levels + lost) / levels
    else:
        constant = np.round(constant, 15)  # Drop what rounding leaves of cos(π/2).
    axes = [
        spread(np.clip(part, -most, most)) for part, most in zip((constant.real, constant.imag), allowed, strict=True)
    ]
    count = sum(axis.shape[1] for axis in axes)
    rewired = sparse.vstack(
        [sparse.csr_array((count, count + len(kept))), sparse.hstack([*axes, signal], "csr")], "csr"
    )
    rewired.eliminate_zeros()
    new_index = np.zeros(graph.n_spins, np.int32)
    new_index[kept] = count + np.arange(len(kept))
    names = tuple(dict.fromkeys((*graph.layer_names, "references")))
    layer = np.append(np.full(count, names.index("references")), graph.layer[kept]) if graph.layer.size else graph.layer
    graph = graph.rewired(
        rewired,
        new_index,
        reference_spin=np.arange(count),
        reference_phase=np.repeat([0, np.pi / 2], [axis.shape[1] for axis in axes]),
        layer=layer,
        layer_names=names,
    )
    return replace(graph, coupling=programmed_coupling(graph, hardware.coupling_steps))


def _references_allowed(parts: np.ndarray, fan_in: np.ndarray, hardware: Hardware, budget: int) -> np.ndarray:
    """How many references may carry each part of each constant, given as (2, spins) in its spin's largest drives."""
    if not hardware.coupling_steps:
        return np.ones(parts.shape)
    wanted = np.ceil(parts) + 1  # One to spare, since absorbing the rounding errors moves the constant.
    if hardware.phase_noise:  # With k references, rounding turns a wide sum by about √fan-in / (7 k levels).
        enough = np.ceil(np.sqrt(fan_in) / ((hardware.coupling_steps + 1) * hardware.phase_noise))
        wanted = np.minimum(wanted, np.maximum(enough, 32))
    room = np.maximum(2, (hardware.max_fan_in or MAX_SPINS) - fan_in)
    return np.asarray(np.minimum(_shared(wanted.max(axis=1, keepdims=True), budget), _shared(wanted, room)))


def _swings(graph: SpinGraph, spins: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The spins' means, and their cosines and sines in a few samples, shaped (spins, samples)."""
    rows = rows[: np.clip(2**23 // graph.n_spins, 8, 256)]
    cos, sin = np.empty((2, len(spins), len(rows)), np.float32)
    for piece, states in Machine(graph).stream(rows, spins):
        unit = states.field.T.astype(np.complex64)
        unit /= np.abs(unit) + 1e-30
        cos[:, piece], sin[:, piece] = unit.real, unit.imag
    return cos.mean(axis=1, dtype=float) + 1j * sin.mean(axis=1, dtype=float), cos, sin


@kernel
def _round_together(
    starts: np.ndarray, sources: np.ndarray, drives: np.ndarray, mean: np.ndarray, cos: np.ndarray, sin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Round each drive up or down, whichever better cancels the error that its spin has gathered in the samples.

    Sources vary together, so this beats rounding to the nearest. Half the weight still goes to the drive's own error,
    since the samples are few. Also return what each spin's sum loses on average, which its constant can make up.
    """
    rounded = np.rint(drives)
    lost = np.zeros(len(mean), np.complex128)
    gathered = np.empty(cos.shape[1], np.float32)
    effect = np.empty(cos.shape[1], np.float32)
    for spin in range(len(mean)):
        gathered[:] = 0
        for edge in range(starts[spin], starts[spin + 1]):
            source = sources[edge]
            drive = drives[edge]
            if abs(drive - rounded[edge]) < 1e-6:
                continue
            centre_cos, centre_sin = np.float32(mean[source].real), np.float32(mean[source].imag)
            overlap = np.float32(0)
            size = np.float32(1e-30)
            for sample in range(len(effect)):  # Only the part at right angles to the spin turns it.
                effect[sample] = (sin[source, sample] - centre_sin) * cos[spin, sample] - (
                    cos[source, sample] - centre_cos
                ) * sin[spin, sample]
                overlap += effect[sample] * gathered[sample]
                size += effect[sample] * effect[sample]
            rounded[edge] = min(max(np.rint(drive - 0.5 * overlap / size), np.floor(drive)), np.ceil(drive))
            error = np.float32(rounded[edge] - drive)
            for sample in range(len(effect)):
                gathered[sample] += error * effect[sample]
            lost[spin] -= error * mean[source]
    return rounded, lost


def _shared(wanted: np.ndarray, room: np.ndarray | int) -> np.ndarray:
    """Cut two counts, shaped (2, spins), in proportion where together they exceed the room."""
    second = np.clip(np.round(room * wanted[1] / wanted.sum(axis=0)), 1, room - 1)
    return np.where(wanted.sum(axis=0) > room, [room - second, second], wanted)


def spread(totals: np.ndarray) -> sparse.csr_array:
    """Write each total as a row of couplings of size 1, and then what remains."""
    counts = np.ceil(np.abs(totals) - 1e-14).astype(np.int32)
    starts = np.append(0, np.cumsum(counts)).astype(np.int32)
    column = np.arange(starts[-1], dtype=np.int32) - np.repeat(starts[:-1], counts)
    total = np.repeat(totals, counts)
    values = np.sign(total) * np.minimum(1, np.abs(total) - column)
    return sparse.csr_array((values, column, starts), shape=(len(totals), counts.max()))

"""From measured phases back to outputs, and to the first spin that did not do as its sources told it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from spinloom.core.columns import Table
from spinloom.core.errors import InputError
from spinloom.core.summary import Summarised
from spinloom.core.threads import parallel_map, pieces
from spinloom.xy.data.accuracy import USELESS_ERROR, Accuracy, output_ranges
from spinloom.xy.data.ids import matching_rows
from spinloom.xy.data.listing import first_few
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph, wrap
from spinloom.xy.laboratory.phases import phase_table, read_phases, sample_ids
from spinloom.xy.machine.device import ALPHA_PER_PUMP, Device
from spinloom.xy.machine.hardware import NEUTRAL_PUMP
from spinloom.xy.machine.probes import probe_samples
from spinloom.xy.machine.running import GraphLike, as_graph, device_doubts
from spinloom.xy.machine.verdict import intended, ranges_of

FALSE_ALARMS = 1e-3  # The chance that the hardware's own noise makes any spin of a whole file depart.
FARTHEST_OUTPUT = 16  # Ranges from the typical outputs: no graph holds further out.
_PHASES_PER_PIECE = 2**20


@dataclass(frozen=True)
class Departure:
    """A spin whose measured phase is further from the expected one than is `allowed`, all in radians."""

    spin: int
    layer: str
    row: int
    measured: float
    expected: float
    allowed: float

    def __str__(self) -> str:
        gap = abs(math.remainder(self.measured - self.expected, math.tau))
        return (
            f"spin {self.spin}{f' ({self.layer})' if self.layer else ''}, in row {self.row}: {self.measured:.6g} rad "
            f"for an expected {self.expected:.6g}, off by {gap:.2g} where {self.allowed:.2g} is allowed"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Decoded(Summarised):
    """The outputs that measured phases stand for.

    Attributes:
        outputs: Shaped (samples, outputs), with NaN in the rows that left the graph's range.
        out_of_range: The numbers of those rows, from 0.
        checked: How many spins could be set against an expected phase.
        departed: The spins that depart from it in some row.
        first: The lowest of them, in the first row where it does.
        tolerance: The error allowed in one reading, in rad.
        accuracy: Against the graph on ideal hardware, if the samples were given.
        failures: Reasons not to trust the outputs, beyond the departures.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.decode(graph, [[0.2, 0.4, 0.9]]).departed.tolist()  # The last spin should be at 0.3.
    [2]
    """

    outputs: np.ndarray
    out_of_range: np.ndarray
    checked: int
    departed: np.ndarray
    first: Departure | None
    tolerance: float
    accuracy: Accuracy | None = None
    failures: tuple[str, ...] = ()

    @property
    def doubts(self) -> list[str]:
        """A sentence for each reason not to trust the outputs."""
        doubts = [f"The first spin that departs is {self.first}."] if self.first else []
        if len(self.departed) > max(10, self.checked / 2):
            doubts.append(
                f"Most spins depart. If a reading is less precise than {self.tolerance:.2g} rad, set the tolerance."
            )
        if len(self.out_of_range):
            doubts.append(
                f"These rows left the range where the graph holds, and are NaN: {first_few(self.out_of_range)}."
            )
        return [*doubts, *self.failures]

    def summary(self) -> dict[str, str]:
        return {
            "Rows": f"{len(self.outputs):,}",
            "Spins checked": f"{self.checked:,}, each read to {self.tolerance:.2g} rad",
            "Spins that depart": first_few(self.departed) or "none",
            **(self.accuracy.scores() if self.accuracy else {}),
        }


def decode(
    graph: GraphLike, measured: Samples | Table, *, samples: Samples | None = None, tolerance: float | None = None
) -> Decoded:
    """Turn measured phases into outputs, and check every spin that can be checked.

    The measured references fix the zero of phase in each row. A working spin is set against the phase that its
    measured sources give it, so the blame falls on a faulty spin and not on those that follow it.

    Args:
        graph: A graph, a result that holds one, or its file.
        measured: Phases in radians: an array shaped (samples, spins), or a file of all or some of the spins.
        samples: The inputs that were set. With them, input spins are checked too.
        tolerance: The error of one reading, in rad. By default it is 1% of the outputs' swing, and at most 0.01 rad.
            The noise of the graph's hardware is allowed for on top of it.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.decode(graph, [[0.2, 0.4, 0.3]]).outputs.round(6)
    array([[0.3]])
    """
    graph = as_graph(graph)
    spins, phases, rows = read_measurement(graph, measured, samples, tolerance)
    reading_error = tolerance or _default_tolerance(graph)
    device = Device.build(graph, graph.hardware.without_flaws())
    sigmas = math.sqrt(2 * math.log(phases.size / FALSE_ALARMS))

    def inspect(piece: slice) -> _Inspection:
        phase = np.full((piece.stop - piece.start, graph.n_spins), np.nan)
        phase[:, spins] = phases[piece]
        return _inspect(device, phase, None if rows is None else rows[piece], piece.start, reading_error, sigmas)

    parts = parallel_map(inspect, pieces(len(phases), max(1, _PHASES_PER_PIECE // graph.n_spins)))
    excess = np.fmax.reduce([part.excess for part in parts])
    beyond = np.concatenate([part.out_of_range for part in parts])
    outputs = np.where(beyond[:, None], np.nan, np.vstack([part.outputs for part in parts]))
    accuracy = None
    failures = _implausible(graph, outputs, reading_error)
    if rows is not None:
        clean = intended(graph, rows).outputs
        accuracy = Accuracy.of(outputs, clean, graph.task, ranges := ranges_of(graph, clean))
        failures += device_doubts(graph, accuracy, ranges, "As measured,")
    return Decoded(
        outputs=outputs,
        out_of_range=np.flatnonzero(beyond),
        checked=int(np.count_nonzero(~np.isnan(excess))),
        departed=np.flatnonzero(excess > 1),
        first=min((part.first for part in parts if part.first), key=lambda first: first.spin, default=None),
        tolerance=reading_error,
        accuracy=accuracy,
        failures=tuple(failures),
    )


def read_measurement(
    graph: SpinGraph, measured: Samples | Table, samples: Samples | None, tolerance: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Check the arguments of `decode`, and return the spins that were measured, their phases, and any flat samples."""
    table = phase_table(measured, graph)
    spins, phases = read_phases(table, graph)
    rows = None
    if samples is not None:
        given = graph.read(samples)
        rows = graph.rows(given)[matching_rows(sample_ids(table), given.ids, given.where)]
    if rows is not None and len(rows) != len(phases):
        raise InputError(f"Expected a sample for each of the {len(phases):,} rows of phases; got {len(rows):,}.")
    if tolerance is not None and not 0 < tolerance < math.pi:
        raise InputError(f"Expected a tolerance between 0 and π rad; got {tolerance}.")
    return spins, phases, rows


def in_frame(graph: SpinGraph, phase: np.ndarray) -> np.ndarray:
    """Phases shaped (samples, all spins), NaN where not measured, turned so that the references are in place."""
    return wrap(phase - _zero_of_phase(graph, phase))


def _implausible(graph: SpinGraph, outputs: np.ndarray, reading_error: float) -> list[str]:
    """A sentence if the outputs are beyond anything that the graph gives, or if the readings cannot resolve them."""
    typical = _typical_outputs(graph)
    ranges = output_ranges(typical, graph.task)
    distance = np.abs(outputs - typical.mean(axis=0)) / ranges
    for row, output in np.argwhere(distance > FARTHEST_OUTPUT)[:1]:
        return [
            f"Output {output} is {outputs[row, output]:.6g} in row {row}, where this graph gives about "
            f"{typical[:, output].min():.3g} to {typical[:, output].max():.3g}. Its spin swings by only "
            f"{ranges[output] / abs(graph.output_scale[output]):.2g} rad, so check the zero of phase: "
            "measure the references too."
        ]
    if (reading_error * np.abs(graph.output_scale) > USELESS_ERROR * ranges).any():
        return [f"A reading error of {reading_error:.2g} rad is over a tenth of the swing of an output spin."]
    return []


def _typical_outputs(graph: SpinGraph) -> np.ndarray:
    recorded = np.array([graph.record.output_low, graph.record.output_high])
    return recorded if recorded.size else intended(graph, probe_samples(graph)).outputs


class _Inspection(NamedTuple):
    outputs: np.ndarray
    out_of_range: np.ndarray
    excess: np.ndarray  # For each spin, its largest departure over what is allowed. NaN if it cannot be checked.
    first: Departure | None


def _inspect(
    device: Device, phase: np.ndarray, rows: np.ndarray | None, first_row: int, reading_error: float, sigmas: float
) -> _Inspection:
    graph = device.graph
    for row, output in np.argwhere(np.isnan(phase[:, graph.output_spin]))[:1]:
        raise InputError(
            f"Expected a phase for output spin {graph.output_spin[output]}; row {first_row + row} has none."
        )
    phase = in_frame(graph, phase)
    expected, allowed = _expectation(device, phase, rows, reading_error, sigmas)
    excess = np.abs(wrap(phase - expected)) / allowed
    first = None
    for spin, row in np.argwhere(excess.T > 1)[:1]:
        layer = graph.layer_names[graph.layer[spin]] if len(graph.layer) else ""
        values = (float(array[row, spin]) for array in (phase, expected, allowed))
        first = Departure(int(spin), layer, first_row + int(row), *values)
    reach = graph.watch_width + allowed[:, graph.watch_spin]
    beyond = (np.abs(wrap(phase[:, graph.watch_spin] - graph.watch_phase)) > reach).any(axis=1)
    return _Inspection(graph.decode(phase[:, graph.output_spin]), beyond, np.fmax.reduce(excess), first)


def _zero_of_phase(graph: SpinGraph, phase: np.ndarray) -> np.ndarray:
    """The median turn of the measured references in each row, so that one faulty reference does not move it."""
    turns = phase[:, graph.reference_spin] - graph.reference_phase
    centre = np.angle(np.nansum(np.exp(1j * turns), axis=1, keepdims=True))
    spread = np.sort(np.hstack([wrap(turns - centre), np.full_like(centre, np.nan)]))  # Missing ones come last.
    count = np.count_nonzero(~np.isnan(turns), axis=1, keepdims=True)
    low, high = (np.take_along_axis(spread, index, 1) for index in ((count - 1) // 2, count // 2))
    # Between two middle values, take the turn nearest to 0.
    return np.asarray(np.nan_to_num(centre + np.clip(-centre, low, high)))


def _expectation(
    device: Device, phase: np.ndarray, rows: np.ndarray | None, reading_error: float, sigmas: float
) -> tuple[np.ndarray, np.ndarray]:
    """The phase that each spin should have, NaN if that is unknown, and how far from it a reading may lie."""
    graph = device.graph
    hardware = graph.hardware
    working = graph.working_spin
    expected = np.full_like(phase, np.nan)
    gain = np.zeros_like(phase)
    margin = np.full_like(phase, np.inf)
    expected[:, graph.reference_spin] = wrap(device.reference_phase)
    if rows is not None:
        expected[:, graph.input_spin] = wrap(graph.encode(rows))
    drive = device.drive[working]
    field = (drive @ np.exp(1j * phase.T)).T
    strength = np.abs(field) + 1e-150
    expected[:, working] = np.angle(field)
    margin[:, working] = strength / (abs(drive).sum(axis=1) + 1e-150)
    expected[:, working] += device.lag + np.arcsin(np.clip(device.torque[working] / strength, -1, 1))
    gain[:, working] = np.sqrt(drive.power(2).sum(axis=1)) / strength  # Of independent errors in the sources.
    variance = hardware.phase_variance(margin) + (hardware.coupling_disorder * gain) ** 2
    torque = hardware.detuning_spread / hardware.rate * device.full_strength[working]
    lag = ALPHA_PER_PUMP * (hardware.pump or NEUTRAL_PUMP) * hardware.pump_error
    variance[:, working] += (torque / strength) ** 2 + lag**2
    if not device.is_one_way:  # Noise moves a spin's neighbours after it has settled, too.
        variance += hardware.phase_variance(np.nanmin(margin, initial=1)) * gain**2
    return expected, sigmas * np.sqrt(variance) + reading_error * np.hypot(1, gain)


def _default_tolerance(graph: SpinGraph) -> float:
    swing = output_ranges(_typical_outputs(graph), graph.task) / np.maximum(np.abs(graph.output_scale), 1e-300)
    return float(np.clip(0.01 * swing.min(), 1e-9, 0.01))

"""Calibrate a device: from its measured phases to its flaws and a corrected graph."""

from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.columns import Table
from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.tables import write_rows
from spinloom.core.threads import serial_blas
from spinloom.xy.correction.balance import neighbourhoods
from spinloom.xy.correction.fitting import Flaws, Readings, fit_flaws
from spinloom.xy.correction.reprogramming import reprogrammed
from spinloom.xy.correction.surveying import (
    UNDETERMINED,
    check_rows,
    design_of,
    prior_flaws,
    reading_error,
    undetermined_summary,
)
from spinloom.xy.data.accuracy import Accuracy
from spinloom.xy.data.listing import first_few
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph, wrap
from spinloom.xy.laboratory.decoding import in_frame, read_measurement
from spinloom.xy.machine.device import Device
from spinloom.xy.machine.readout import best_line, read_through
from spinloom.xy.machine.running import GraphLike, as_graph
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import flawless, intended, ranges_of

REFERENCE = "the graph as designed"
FLAW_HEADER = ("flaw", "source", "spin", "value", "error")


@dataclass(frozen=True, eq=False, repr=False)
class Calibrated(Summarised):
    """A device's flaws, and the graph to program into it.

    Attributes:
        graph: With corrected couplings on the same edges. It holds the flaws, so `run` simulates that one device.
        flaws: The gains and detunings, their spreads, and how much of each is still unknown.
        before: The measured outputs, against the design's.
        after: Those that the corrected graph gives on the fitted device.
        residual: The median gap between the measured outputs and the fitted device's, over the range, in the worst.
        unmeasured_spins: Working spins that lack a reading, or whose sources do. Their flaws stay unknown.
        doubts: Reasons not to trust the correction in full.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> device = xy.SimulatedDevice(graph, xy.Hardware(coupling_disorder=0.1))
    >>> xy.calibrate(graph, device(graph.coupling, x), x).save("corrected.npz")
    >>> xy.SpinGraph.load("corrected.npz").hardware.calibrated
    True
    """

    graph: SpinGraph
    flaws: Flaws
    before: Accuracy
    after: Accuracy
    residual: float
    unmeasured_spins: np.ndarray
    doubts: tuple[str, ...]

    @property
    def undetermined_couplings(self) -> np.ndarray:
        """The places in the graph's arrays of the couplings whose own gain the measurements leave open."""
        return np.flatnonzero(self.flaws.gain_doubt > UNDETERMINED)

    @property
    def undetermined_detunings(self) -> np.ndarray:
        """The working spins whose detuning is too small to see, or looks like an error in a reference's coupling."""
        working = self.graph.working_spin
        return np.asarray(working[self.flaws.detuning_doubt[working] > UNDETERMINED])

    def save(self, path: PathLike) -> None:
        """Write the corrected graph to the `.npz` file at `path`."""
        self.graph.save(path)

    def write_flaws(self, path: PathLike) -> None:
        """Write a CSV file at `path`: a line for each gain and each detuning (rad/ps), with its standard error."""
        graph = self.graph
        flaws = self.flaws
        gains = zip(graph.source, graph.target, flaws.gain, flaws.disorder * np.sqrt(flaws.gain_doubt), strict=True)
        errors = flaws.detuning_spread * np.sqrt(flaws.detuning_doubt)
        lines = [("gain", *line) for line in gains]
        lines += [("detuning", None, spin, flaws.detuning[spin], errors[spin]) for spin in graph.working_spin]
        write_rows(path, lines, FLAW_HEADER)

    def summary(self) -> dict[str, str]:
        def scores(accuracy: Accuracy) -> str:
            labels = f", agreement {accuracy.agreement:.1%}" if self.graph.task.classifies else ""
            return f"RMS error {accuracy.rms_error:.2g} of the range{labels}"

        return {
            "Rows measured": f"{self.before.rows:,}",
            "Coupling errors": f"{self.flaws.disorder:.1%}, RMS",
            "Detunings": f"{self.flaws.detuning_spread:.2g} rad/ps, RMS",
            **undetermined_summary(self.graph, self.undetermined_couplings),
            "Detunings not determined": f"{len(self.undetermined_detunings):,} of {self.graph.spins:,}",
            "As measured": scores(self.before),
            "Corrected, as predicted": scores(self.after),
        }


def calibrate(
    graph: GraphLike,
    measured: Samples | Table,
    samples: Samples,
    *,
    tolerance: float | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Calibrated:
    """Fit a device's coupling errors and detunings to the phases that it gave, and correct the graph for them.

    Args:
        graph: The one that was programmed: a graph, a result that holds one, or its file.
        measured: Phases in any layout that `decode` takes. Only the spins that were measured can be corrected.
        samples: The inputs that were set, in the same order.
        tolerance: The error of one reading, in rad. By default the scatter among the measured references.
        seed: For the noise of the predictions.
        progress: Told of each round of the fit.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> device = xy.SimulatedDevice(graph, xy.Hardware(coupling_disorder=0.1))
    >>> result = xy.calibrate(graph, device(graph.coupling, x), x)
    >>> result.after.rms_error < result.before.rms_error / 10
    True
    """
    graph = as_graph(graph)
    spins, phases, rows = read_measurement(graph, measured, samples, tolerance)
    assert rows is not None
    check_rows(graph, len(rows))
    phase = np.full((len(rows), graph.n_spins), np.nan)
    phase[:, spins] = phases
    phase = in_frame(graph, phase)
    _check_inputs(graph, phase, rows)
    is_measured = ~np.isnan(phase)
    is_read = is_measured[:, graph.output_spin].all(axis=1)
    if not is_read.any():
        raise InputError("Expected the phases of all output spins in some row; no row has them.")

    design = design_of(graph)
    wanted = Machine(graph, flawless(graph), seed).states(rows).phase
    filled = np.where(is_measured, phase, wanted)
    filled[:, graph.reference_spin] = design.reference_phase  # These are set, and so known better than they are read.
    readings = Readings(design, rows, np.exp(1j * filled.T), is_measured.T, tolerance or reading_error(graph, phase))
    with serial_blas():
        flaws = fit_flaws(readings, prior_flaws(design), progress)
        corrected = reprogrammed(design, np.exp(1j * wanted.T), flaws)

    rows = rows[is_read]
    clean = graph.decode(wanted[is_read][:, graph.output_spin])
    outputs = graph.decode(phase[is_read][:, graph.output_spin])
    ranges = ranges_of(graph, clean)
    refitted = intended(replace(corrected, coupling=design.programmed), rows, seed).outputs
    unmeasured = np.array([each.spin for each in neighbourhoods(design) if not readings.is_complete(each).any()], int)
    unexplained = outputs - refitted if len(unmeasured) else 0  # The flaws that could not be fitted will stay.
    predicted = Machine(corrected, corrected.hardware, seed).outputs(rows).outputs + unexplained
    slope, offset = best_line(predicted, clean)
    corrected = read_through(corrected, slope, offset)
    before, after = (Accuracy.of(each, clean, graph.task, ranges) for each in (outputs, slope * predicted + offset))
    residual = float((np.median(np.abs(refitted - outputs), axis=0) / ranges).max())
    result = Calibrated(corrected, flaws, before, after, residual, unmeasured, ())
    misreading = float((readings.error * np.abs(graph.output_scale) / ranges).max())
    return replace(result, doubts=tuple(_doubts(result, design, misreading)))


def _check_inputs(graph: SpinGraph, phase: np.ndarray, rows: np.ndarray) -> None:
    """Refuse samples that are not those which the measured input spins show."""
    expected = graph.encode(rows)
    gap = wrap(phase[:, graph.input_spin] - expected)
    if np.isnan(gap).all() or len(rows) < 2:
        return
    found = float(np.sqrt(np.nanmean(gap**2)))
    swing = float(np.sqrt(expected.var(axis=0).mean()))
    if found > swing / 2 + 3 * graph.hardware.phase_noise:
        raise InputError(
            f"Expected the samples that were set, in the order of the measured rows; the input spins are {found:.2g} "
            f"rad from them, and swing by {swing:.2g}."
        )


def _doubts(result: Calibrated, design: Device, misreading: float) -> list[str]:
    """`misreading` is the error of reading the worst output, over its range."""
    found = result.after.failures("Even when corrected,", REFERENCE)
    if len(result.unmeasured_spins):
        found.append(
            f"{len(result.unmeasured_spins):,} working spins lack their own phase or that of a source, so their "
            f"flaws stay. Measure every spin. They are {first_few(result.unmeasured_spins)}."
        )
    elif result.residual > result.after.rms_error + misreading + 0.01:
        found.append(
            f"The fitted device misses the measured outputs by {result.residual:.2g} of their range, so the "
            "prediction is too hopeful. The device has more noise, or other flaws, than its hardware file says."
        )
    widest = max(len(around.sources) for around in neighbourhoods(design))
    if 2 * result.before.rows < widest:
        found.append(f"{result.before.rows:,} rows are too few for a spin with {widest:,} sources. Measure more.")
    return found

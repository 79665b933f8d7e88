"""Calibrate a device: which inputs to measure, and from the measured phases to its flaws and a corrected graph."""

from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.columns import Table
from spinloom.core.errors import InputError, whole_number
from spinloom.core.files import PathLike
from spinloom.core.limits import check_memory
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.tables import write_rows
from spinloom.core.threads import serial_blas
from spinloom.xy.correction.balance import covariance, neighbourhoods
from spinloom.xy.correction.fitting import Flaws, Readings, fit_flaws
from spinloom.xy.correction.reprogramming import reprogrammed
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

UNDETERMINED = 0.5  # The share of its variance that is left of a flaw which counts as not determined.
LEAST_READING_ERROR = 1e-4  # rad
FEWEST_GAPS = 10  # Between measured references, to judge that error by.
CHOOSING_ROUNDS = 5
CANDIDATES = 4  # For each row that is wanted.
MOST_ROWS = 100_000
REFERENCE = "the graph as designed"
FLAW_HEADER = ("flaw", "source", "spin", "value", "error")


@dataclass(frozen=True, eq=False, repr=False)
class Survey(Summarised):
    """The inputs to set for a calibration, and what measuring every spin in them will leave open.

    Attributes:
        graph: The graph that it is for.
        rows: Shaped (samples, features).
        undetermined_couplings: Places in the graph's arrays.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> xy.survey(graph, x, count=50).rows.shape
    (50, 2)
    """

    graph: SpinGraph
    rows: np.ndarray
    undetermined_couplings: np.ndarray

    def summary(self) -> dict[str, str]:
        return {
            "Inputs to set": f"{len(self.rows):,} rows; measure all {self.graph.n_spins:,} spins in each",
            **_undetermined_summary(self.graph, self.undetermined_couplings),
        }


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
        graph, flaws = self.graph, self.flaws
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
            **_undetermined_summary(self.graph, self.undetermined_couplings),
            "Detunings not determined": f"{len(self.undetermined_detunings):,} of {self.graph.spins:,}",
            "As measured": scores(self.before),
            "Corrected, as predicted": scores(self.after),
        }


def survey(graph: GraphLike, samples: Samples, count: int = 1000, *, seed: int = 0) -> Survey:
    """Choose the inputs whose phases will say most about a device.

    Args:
        graph: A graph, a result that holds one, or its file.
        samples: Typical inputs. If they are few, rows are added that take each feature from one of two samples.
        count: The rows that will be measured.
        seed: For those rows.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> len(xy.survey(graph, x[:20], count=100).rows)
    100
    """
    graph, count = as_graph(graph), whole_number("the number of rows", count, 1, MOST_ROWS)
    given, random = graph.rows(samples), np.random.default_rng(seed)
    size = CANDIDATES * count
    _check_size(graph, size)
    first, second = (given[random.integers(len(given), size=size)] for _ in range(2))
    spliced = np.where(random.random(first.shape) < 0.25, second, first)
    pool = np.vstack([random.permutation(given)[:size], spliced])[:size]
    states = Machine(graph, flawless(graph), seed).states(pool)
    if states.out_of_range.all():
        raise InputError("Expected samples within the range where the graph holds; every row is outside it.")
    pool, spins = pool[~states.out_of_range], np.exp(1j * states.phase[~states.out_of_range].T)
    device = _design(graph)
    readings, flaws = Readings(device, pool, spins, np.ones(spins.shape, bool), _reading_error(graph)), _prior(device)
    chosen, doubt = np.zeros(0, int), np.ones(graph.couplings + graph.n_spins)
    with serial_blas():
        for wanted in [*np.linspace(0, count, CHOOSING_ROUNDS + 1)[1:].astype(int), count]:
            news = np.zeros(len(pool))  # What each row would add to those chosen, in nats.
            for around in neighbourhoods(device):
                unknowns, matrix, _ = readings.equations(around, flaws, spins)
                left = covariance(matrix[chosen])
                news += np.log1p(((matrix @ left) * matrix).sum(axis=1).clip(0)) if len(chosen) else 0
                doubt[unknowns] = np.minimum(doubt[unknowns], left.diagonal())
            news[chosen] = -1
            chosen = np.append(chosen, np.resize(np.argsort(-news, kind="stable"), wanted - len(chosen)))
    return Survey(graph, pool[chosen], np.flatnonzero(doubt[: graph.couplings] > UNDETERMINED))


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
    _check_size(graph, len(rows))
    phase = np.full((len(rows), graph.n_spins), np.nan)
    phase[:, spins] = phases
    phase = in_frame(graph, phase)
    _check_inputs(graph, phase, rows)
    is_measured = ~np.isnan(phase)
    is_read = is_measured[:, graph.output_spin].all(axis=1)
    if not is_read.any():
        raise InputError("Expected the phases of all output spins in some row; no row has them.")

    design = _design(graph)
    wanted = Machine(graph, flawless(graph), seed).states(rows).phase
    filled = np.where(is_measured, phase, wanted)
    filled[:, graph.reference_spin] = design.reference_phase  # These are set, and so known better than they are read.
    readings = Readings(design, rows, np.exp(1j * filled.T), is_measured.T, tolerance or _reading_error(graph, phase))
    with serial_blas():
        flaws = fit_flaws(readings, _prior(design), progress)
        corrected = reprogrammed(design, np.exp(1j * wanted.T), flaws)

    rows, clean = rows[is_read], graph.decode(wanted[is_read][:, graph.output_spin])
    outputs, ranges = graph.decode(phase[is_read][:, graph.output_spin]), ranges_of(graph, clean)
    refitted = intended(replace(corrected, coupling=design.programmed), rows, seed).outputs
    unmeasured = np.array([each.spin for each in neighbourhoods(design) if not readings.is_complete(each).any()], int)
    unexplained = outputs - refitted if len(unmeasured) else 0  # The flaws that could not be fitted will stay.
    predicted = Machine(corrected, corrected.hardware, seed).outputs(rows).outputs + unexplained
    slope, offset = best_line(predicted, clean)
    corrected = read_through(corrected, slope, offset)
    before, after = (Accuracy.of(each, clean, graph.task, ranges) for each in (outputs, slope * predicted + offset))
    residual = float((np.median(np.abs(refitted - outputs), axis=0) / ranges).max())
    result = Calibrated(corrected, flaws, before, after, residual, unmeasured, ())
    return replace(
        result,
        doubts=tuple(_doubts(result, design, float((readings.error * np.abs(graph.output_scale) / ranges).max()))),
    )


def _design(graph: SpinGraph) -> Device:
    """The device that the graph was meant for, with its hardware's noise."""
    return replace(Device.build(graph, graph.hardware.without_flaws()), hardware=graph.hardware)


def _prior(design: Device) -> Flaws:
    return Flaws.unknown(design, design.hardware.coupling_disorder, design.hardware.detuning_spread)


def _reading_error(graph: SpinGraph, phase: np.ndarray | None = None) -> float:
    """The scatter among the measured references, which have no noise of their own; or else a guess."""
    gaps = np.zeros(0) if phase is None else np.diff(wrap(phase[:, graph.reference_spin] - graph.reference_phase))
    gaps = gaps[~np.isnan(gaps)]
    error = float(np.sqrt(np.mean(gaps**2) / 2)) if len(gaps) >= FEWEST_GAPS else graph.hardware.phase_noise / 3
    return max(error, LEAST_READING_ERROR)


def _check_size(graph: SpinGraph, rows: int) -> None:
    check_memory(f"the phases of {rows:,} rows", 80 * rows * graph.n_spins, "Use fewer rows.")


def _check_inputs(graph: SpinGraph, phase: np.ndarray, rows: np.ndarray) -> None:
    """Refuse samples that are not those which the measured input spins show."""
    expected = graph.encode(rows)
    gap = wrap(phase[:, graph.input_spin] - expected)
    if np.isnan(gap).all() or len(rows) < 2:
        return
    found, swing = float(np.sqrt(np.nanmean(gap**2))), float(np.sqrt(expected.var(axis=0).mean()))
    if found > swing / 2 + 3 * graph.hardware.phase_noise:
        raise InputError(
            f"Expected the samples that were set, in the order of the measured rows; the input spins are {found:.2g} "
            f"rad from them, and swing by {swing:.2g}."
        )


def _undetermined_summary(graph: SpinGraph, couplings: np.ndarray) -> dict[str, str]:
    reason = "; phases fix only the ratios of a spin's couplings, and the sum of those from sources that move alike"
    return {"Couplings not determined": f"{len(couplings):,} of {graph.couplings:,}{reason if len(couplings) else ''}"}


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

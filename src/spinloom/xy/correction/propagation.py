"""Train on the device itself, by equilibrium propagation (Scellier and Bengio, 2017).

Nudging the output spins by ±β times the gradient of the loss changes cos(θ_i - θ_j) by 2β times the gradient for J_ij.
That needs couplings which act both ways, and no model of the device's flaws.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spinloom.core.errors import InputError, whole_number
from spinloom.core.files import PathLike
from spinloom.core.limits import MOST_STEPS
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.xy.data.accuracy import Accuracy
from spinloom.xy.data.ids import Ids, matching_rows
from spinloom.xy.data.labels import true_scores
from spinloom.xy.data.samples import Samples, flat_samples, read_samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.laboratory.decoding import in_frame
from spinloom.xy.machine.device import Device, programmed_coupling
from spinloom.xy.machine.hardware import HardwareLike
from spinloom.xy.machine.running import GraphLike, as_graph
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import flawless, intended, ranges_of
from spinloom.xy.task import TaskKind
from spinloom.xy.training.descent import Adam, batches, one_cycle
from spinloom.xy.training.lessons import Lesson

ROWS_AT_ONCE = 16
NUDGE = 0.4  # rad, by which the output that is most wrong is pushed.
FARTHEST_MOVE = 1.2  # rad. A spin that moves further between the nudges has jumped to another minimum.
CHECKED = 500  # Rows at most, before and after.

Settle = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Programs a device and reads it: (coupling, rows, nudge) -> phases. `train_on_device` has the shapes."""


class SimulatedDevice:
    """A stand-in for a laboratory: one device, with flaws that it does not reveal. Call it as a `Settle`.

    Args:
        graph: Its spins and edges are those that the device has.
        hardware: The noise and the spread of the flaws. By default the graph's own.
        seed: Draws the flaws, as it does for `run`.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> device = xy.SimulatedDevice(graph, xy.Hardware(coupling_disorder=0.1))
    >>> device(graph.coupling, np.zeros((5, 2))).shape
    (5, 3)
    """

    def __init__(self, graph: GraphLike, hardware: HardwareLike | None = None, seed: int = 0) -> None:
        self._graph = as_graph(graph)
        self._hardware = self._graph.hardware_or(hardware)
        self._seed = seed
        self._calls = 0

    def __call__(self, coupling: np.ndarray, rows: np.ndarray, nudge: np.ndarray | None = None) -> np.ndarray:
        """The phases, shaped (samples, spins), under a `coupling` for each edge, some `rows`, and any `nudge`."""
        self._calls += 1
        machine = Machine(replace(self._graph, coupling=coupling), self._hardware, self._seed, self._calls)
        return machine.states(self._graph.rows(rows), nudge=nudge).phase


@dataclass(frozen=True, eq=False, repr=False)
class Tuned(Summarised):
    """The couplings that a device has learnt.

    Attributes:
        graph: To program into that device. On any other, or in `run`, its corrections are errors. If
            training did not help, it is the graph that was given.
        before: The device's outputs against the targets, on some of the samples, with the graph as it was given.
        after: The same with this graph.
        samples: The rows that were shown, each settled once freely and twice under a nudge.
        doubts: Reasons not to trust the result in full.

    >>> from dataclasses import replace
    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> graph = replace(graph, reciprocal=True, hardware=xy.Hardware(back_coupling=1, coupling_disorder=0.2))
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> xy.train_on_device(graph, xy.SimulatedDevice(graph), x, samples=2000).samples <= 2000
    True
    """

    graph: SpinGraph
    before: Accuracy
    after: Accuracy
    samples: int
    doubts: tuple[str, ...]

    def save(self, path: PathLike) -> None:
        """Write the graph to the `.npz` file at `path`."""
        self.graph.save(path)

    def summary(self) -> dict[str, str]:
        def score(accuracy: Accuracy) -> str:
            if self.graph.task.classifies:
                return f"{accuracy.agreement:.1%} of the labels are right"
            return f"RMS error {accuracy.rms_error:.2g} of the range"

        return {"Samples shown": f"{self.samples:,}", "Before": score(self.before), "After": score(self.after)}


def train_on_device(
    graph: GraphLike,
    device: Settle,
    data: Samples,
    targets: Any = None,
    *,
    samples: int = 10_000,
    rate: float = 0.05,
    seed: int = 0,
    progress: Progress = silent,
) -> Tuned:
    """Adapt the couplings of a reciprocal graph to a device, from nothing but the phases that it gives.

    Args:
        graph: To start from: a graph, a result that holds one, or its file.
        device: Called as `device(coupling, rows, nudge)`. It programs `coupling`, a J for each edge of the graph, and
            returns the phases at rest in rad, shaped (samples, spins), for `rows` shaped (samples, features). `nudge`,
            complex and shaped (samples, outputs), adds to the drive -Σ J e^{iθ} of each output spin.
        data: Typical inputs.
        targets: Their classes, or their values shaped (samples, outputs). By default, what the graph gives on a
            flawless device, which says more in each row than a class does.
        samples: The most rows to show, the checks before and after included.
        rate: The peak learning rate, as a share of a usual coupling.
        seed: For the order of the rows.
        progress: Told of the rows shown.

    >>> from dataclasses import replace
    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> graph = replace(graph, reciprocal=True, hardware=xy.Hardware(back_coupling=1, coupling_disorder=0.2))
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> tuned = xy.train_on_device(graph, xy.SimulatedDevice(graph), x, samples=2000)
    >>> tuned.after.rms_error < tuned.before.rms_error / 2
    True
    """
    graph = as_graph(graph)
    budget = whole_number("samples", samples, 4 * ROWS_AT_ONCE, MOST_STEPS)
    if not graph.reciprocal:
        raise InputError("Expected a reciprocal graph, since a nudge cannot travel back one-way. Use `calibrate`.")
    if not 0 < rate < math.inf:
        raise InputError(f"Expected a learning rate above 0; got {rate}.")
    given = graph.read(data)
    rows = graph.rows(given)
    random = np.random.default_rng(seed)
    wanted, ranges, lesson = _lesson(graph, rows, given.ids, targets)
    unit = np.ones(len(ranges)) if lesson.are_classes else ranges
    learner = _Learner(graph, device, rows[:CHECKED])
    checked = random.permutation(len(rows))[: min(CHECKED, budget // 10)]

    def score() -> Accuracy:
        outputs = graph.decode(learner.phases(rows[checked])[:, graph.output_spin])
        scores = Accuracy.of(outputs, wanted[checked], graph.task, ranges)
        return replace(scores, rms_error=0.0) if lesson.are_classes else scores  # Labels have no values to miss.

    before = score()
    steps = (budget - 2 * len(checked)) // ROWS_AT_ONCE
    for step, batch in zip(range(steps), batches(len(rows), random, ROWS_AT_ONCE), strict=False):
        free = learner.phases(rows[batch])
        of_outputs = lesson[batch].gradient(graph.decode(free[:, graph.output_spin]) / unit)
        learner.step(rows[batch], free, of_outputs * graph.output_scale / unit, rate * one_cycle(step / steps))
        progress("Training on the device", (step + 1) * ROWS_AT_ONCE, steps * ROWS_AT_ONCE)
    tuned = learner.graph
    after = score()
    if graph.task.classifies:
        is_worse = (after.agreement or 0) < (before.agreement or 0)
    else:
        is_worse = after.rms_error > before.rms_error
    if is_worse:  # On a device that was good already, the noise of the steps can outweigh what they find.
        tuned = graph
        after = before
    doubts = tuple(after.failures("After training on the device,", "the targets"))
    return Tuned(tuned, before, after, steps * ROWS_AT_ONCE + 2 * len(checked), doubts)


def _lesson(graph: SpinGraph, rows: np.ndarray, ids: Ids, targets: Any) -> tuple[np.ndarray, np.ndarray, Lesson]:
    """The outputs that are wanted, their ranges, and the lesson: of classes, or of values over those ranges."""
    outputs = len(graph.output_spin)
    if targets is not None and graph.task.kind is TaskKind.ONE_LABEL:
        wanted = true_scores(targets, graph, len(rows), ids)
        return wanted, np.ones(outputs), Lesson.of_classes(rows, wanted.argmax(axis=1), outputs)
    given = read_samples(intended(graph, rows).outputs if targets is None else targets, outputs)
    wanted = flat_samples(given, (outputs,))[matching_rows(ids, given.ids, given.where)].astype(float)
    if len(wanted) != len(rows):
        raise InputError(f"Expected a target for each of {len(rows):,} rows; got {len(wanted):,}.")
    ranges = ranges_of(graph, wanted)
    return wanted, ranges, Lesson(rows, wanted / ranges, are_classes=False)


class _Learner:
    """As in training a model of the device, the steps are in each link and in the mean drive of each spin."""

    def __init__(self, graph: SpinGraph, device: Settle, rows: np.ndarray) -> None:
        self.graph = graph = replace(graph, coupling=programmed_coupling(graph, graph.hardware.coupling_steps))
        self._device = device
        spins = np.exp(1j * Machine(graph, flawless(graph)).states(rows).phase)
        self._mean = spins.mean(axis=0)
        self._mean[graph.reference_spin] = 0
        self._stiffness = np.abs(Device.build(graph, flawless(graph)).drive @ spins.T).mean(axis=1)
        is_link = graph.is_link
        squares = np.bincount(graph.target, is_link * graph.coupling**2, graph.n_spins)
        usual = np.sqrt(squares / np.maximum(np.bincount(graph.target, is_link, graph.n_spins), 1))
        from_source = np.isin(graph.source, graph.reference_spin)
        self._driven = np.where(from_source, graph.target, graph.source)[~is_link]
        reference = np.where(from_source, graph.source, graph.target)[~is_link]
        self._axis = spins[0, reference] / np.maximum(np.bincount(self._driven)[self._driven] / 2, 1)
        self._unit = usual[graph.target]
        self._unit[~is_link] = self._stiffness[self._driven]
        self._largest = np.where(is_link, np.abs(graph.coupling[is_link]).max(), np.inf)
        self._first = graph.coupling
        self._change = np.zeros(graph.couplings)
        self._optimiser = Adam(self._change)

    def phases(self, rows: np.ndarray, nudge: np.ndarray | None = None) -> np.ndarray:
        graph = self.graph
        nudge = np.zeros((len(rows), len(graph.output_spin)), complex) if nudge is None else nudge
        phase = np.asarray(self._device(graph.coupling.copy(), rows, nudge), float)
        if phase.shape != (len(rows), graph.n_spins) or not np.isfinite(phase).all():
            raise InputError(
                f"Expected the device to return finite phases shaped {(len(rows), graph.n_spins)}; got {phase.shape}."
            )
        return in_frame(graph, phase)

    def step(self, rows: np.ndarray, free: np.ndarray, of_phases: np.ndarray, rate: float) -> None:
        """Each row gets the β that moves its outputs by NUDGE, so that its gradient stands clear of the noise."""
        graph = self.graph
        outputs = self.graph.output_spin
        beta = NUDGE / (np.abs(of_phases / self._stiffness[outputs]).max(axis=1, keepdims=True) + 1e-30)
        nudge = -1j * beta * of_phases * np.exp(1j * free[:, outputs])
        towards, away = (np.exp(1j * self.phases(rows, sign * nudge)) for sign in (1, -1))
        towards[:, graph.pinned_spin] = away[:, graph.pinned_spin] = (towards + away)[:, graph.pinned_spin] / 2
        weight = (np.abs(np.angle(towards * away.conj())).max(axis=1) < FARTHEST_MOVE) / (2 * beta[:, 0])
        self._mean[graph.working_spin] += 0.05 * ((towards + away).mean(axis=0) / 2 - self._mean)[graph.working_spin]
        first, second = (
            (spins[:, graph.source] * spins[:, graph.target].conj()).real
            for spins in (towards - self._mean, away - self._mean)
        )
        self._optimiser.step(weight @ (first - second) * self._unit, rate)
        self._program()

    def _program(self) -> None:
        """Round the links, and let the references make up for the change that they bring to each mean drive."""
        graph = self.graph
        wanted = np.clip(self._first + self._unit * self._change, -self._largest, self._largest)
        coupling = programmed_coupling(replace(graph, coupling=wanted), graph.hardware.coupling_steps).copy()
        moved = graph.matrix(np.where(graph.is_link, coupling - self._first, 0))
        shift = moved @ self._mean + moved.T @ self._mean
        coupling[~graph.is_link] -= (shift[self._driven] * self._axis.conj()).real
        self.graph = replace(graph, coupling=coupling)

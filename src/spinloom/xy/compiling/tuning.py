"""Choose among the graphs that a network could become, by simulating them on calibration samples."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from spinloom.core.progress import Progress
from spinloom.core.threads import parallel_map
from spinloom.xy.compiling.calibration import Calibration, affordable, affordable_count
from spinloom.xy.compiling.catalogue import LARGEST_ROBUST
from spinloom.xy.compiling.exact import lower_exactly
from spinloom.xy.compiling.robust import Design, gadget_noise, lower_robustly, may_pair
from spinloom.xy.data.accuracy import output_ranges
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.readout import best_line, read_through
from spinloom.xy.machine.realise import check_limits, overruns, realised
from spinloom.xy.machine.simulation import Machine, Settled
from spinloom.xy.machine.verdict import intended
from spinloom.xy.network.layers import Network
from spinloom.xy.task import Task, TaskKind

GOOD_ENOUGH = 3e-4  # Of the output range, on calibration samples, so that unseen ones stay within 1e-3.
DEVICES = 8  # Among which the rows are shared, where devices differ.
MOST_ROWS = 1024  # That judge a design.
CANDIDATES = 4  # For each row with a close call.
WORTH_A_STEP = 1.02  # The least factor by which the cost must fall, for a knob to be turned further.
_TOLERANCES = (4e-4, 4e-5, 4e-6, 0.0)  # Of a curve's gadget.
_LARGEST = {"input_swing": 1.4, "swing": 0.95, "amplitude": 4, "held_amplitude": 3, "output_amplitude": 2.0, "reach": 4}
_STEPS = {1.6: 10_000_000, 1.25: 2_000_000}  # The factor of each round, and the most weights for which it is worth it.


def best_exact(
    network: Network, task: Task, calibration: Calibration, hardware: Hardware, rows: np.ndarray
) -> SpinGraph:
    """The graph with the smallest gadgets that are good enough, or the most accurate that fits."""
    rows = affordable(network, rows, 1000, work=1e8)
    graph = realised(lower_exactly(network, calibration, _TOLERANCES[0]), hardware, rows)
    check_limits(graph, hardware)
    wanted = network.outputs(rows)
    for tolerance in _TOLERANCES[1:] if any(layer.primitive.is_fitted for layer in network.layers) else ():
        if (np.abs(Machine(graph).outputs(rows).outputs - wanted) <= GOOD_ENOUGH * output_ranges(wanted, task)).all():
            break
        finer = realised(lower_exactly(network, calibration, tolerance), hardware, rows)
        if overruns(finer, hardware):
            break
        graph = finer
    return graph.with_task(task).with_typical(wanted)


def best_robust(
    network: Network,
    task: Task,
    calibration: Calibration,
    hardware: Hardware,
    rows: np.ndarray,
    seed: int,
    progress: Progress,
) -> SpinGraph:
    """Coordinate descent on the error of the outputs, with the hardware's noise drawn alike for every design."""
    trials = _Trials(network, task, calibration, hardware, rows, seed, progress)
    design = trials.largest_that_fits()
    if task.kind is TaskKind.UNKNOWN and network.n_outputs > 1:
        design = trials.best(design, replace(design, shared_outputs=True))
    steps = [step for step, most_weights in _STEPS.items() if network.n_weights <= most_weights]
    for step, knob in product(steps, _knobs(network, design)):
        design = trials.along(knob, design, step)
    graph = trials.graph(design)
    check_limits(graph, hardware, trials.rows)
    if design.shared_outputs:  # They must stay on their one scale.
        return graph
    return read_through(graph, *best_line(intended(graph, trials.rows).outputs, trials.wanted))


class _Trials:
    """Builds designs and simulates them, each once. The arguments are those of `best_robust`."""

    def __init__(
        self,
        network: Network,
        task: Task,
        calibration: Calibration,
        hardware: Hardware,
        rows: np.ndarray,
        seed: int,
        progress: Progress,
    ) -> None:
        self._network = network
        self._task = task
        self._calibration = calibration
        self._hardware = hardware
        self._seed = seed
        self._progress = progress
        self._costs: dict[Design, float] = {}
        count = affordable_count(network, MOST_ROWS, work=1.2e8)
        self.rows = rows[np.arange(count) % len(rows)]  # Repeats get fresh noise.
        self._sample = network.evaluate(self.rows)
        self.wanted = network.outputs(self.rows)
        self._order_weight = _order_weight(task, self.wanted)
        if self._order_weight:
            self._close_calls = _close_calls(network, rows, count, np.random.default_rng([seed, 9]))
            self._close_scores = network.outputs(self._close_calls)

    def graph(self, design: Design) -> SpinGraph:
        graph = lower_robustly(self._network, self._calibration, self._hardware, design, self._sample)
        return realised(graph, self._hardware, self.rows).with_task(self._task).with_typical(self.wanted)

    def largest_that_fits(self) -> Design:
        """Give up the mirror inputs, then gadget spins, until the graph is small enough."""
        first = _first_design(self._hardware, self._task)
        for spins, mirrors in product(range(LARGEST_ROBUST, 1, -1), (True, False)):
            design = replace(first, gadget_spins=spins, mirrors=mirrors and may_pair(self._hardware))
            if not overruns(graph := self.graph(design), self._hardware):
                break
        check_limits(graph, self._hardware)
        return design

    def along(self, knob: str, design: Design, step: float) -> Design:
        """Turn a knob up or down by the factor `step`, and on that way for as long as it pays."""
        factors = [step, 1 / step]
        while True:
            now = getattr(design, knob)
            changes: list[dict[str, Any]] = [{knob: min(now * factor, _LARGEST[knob])} for factor in factors]
            better = self.best(design, *(replace(design, **change) for change in changes))
            if self._costs[design] <= WORTH_A_STEP * self._costs[better]:
                return better
            factors = [step if getattr(better, knob) > now else 1 / step]
            design = better

    def best(self, *designs: Design) -> Design:
        new = [design for design in designs if design not in self._costs]
        self._costs.update(zip(new, parallel_map(self._cost, new), strict=True))
        self._progress("Tuning for the hardware", len(self._costs), None)
        return min(designs, key=self._costs.__getitem__)

    def _cost(self, design: Design) -> float:
        """The error, with most weight on the worst output, and the scatter among close scores; more for each fault."""
        graph = self.graph(design)
        count = DEVICES if self._hardware.varies else 1
        machines = [Machine(graph, self._hardware, DEVICES * self._seed + device) for device in range(count)]
        outputs, beyond, _ = _shared_among(machines, self.rows)
        slope, offset = (1.0, 0.0) if design.shared_outputs else best_line(outputs, self.wanted)
        errors = np.sqrt(np.mean((slope * outputs + offset - self.wanted) ** 2, axis=0))
        loss = np.mean((errors / output_ranges(self.wanted, self._task)) ** 4) ** 0.25
        if self._order_weight:
            scores = slope * _shared_among(machines, self._close_calls).outputs + offset
            loss = loss ** (1 - self._order_weight) * _scatter(scores, self._close_scores) ** self._order_weight
        broken = overruns(graph, self._hardware, self.rows).values()
        return float(loss * (1 + 10 * beyond.mean()) + sum(abs(math.log(found / limit)) + 1 for found, limit in broken))


def _shared_among(machines: list[Machine], rows: np.ndarray) -> Settled:
    shares = np.array_split(rows, len(machines))
    runs = [machine.outputs(share) for machine, share in zip(machines, shares, strict=True)]
    return Settled(*map(np.concatenate, zip(*runs, strict=True)))


def _order_weight(task: Task, outputs: np.ndarray) -> float:
    """The share of the loss that goes to the order of the outputs. A model that does not say must keep it too."""
    if task.kind is TaskKind.ONE_LABEL:
        return 0.7
    return 0.5 if task.kind is TaskKind.UNKNOWN and np.ptp(outputs.argmax(axis=1)) else 0.0


def _close_calls(network: Network, rows: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """So many rows whose two largest outputs are close, since only there can a label change.

    A model is sure of the rows that it learnt from, so these are sought between them, unless they are tokens.
    """
    candidates = rows[np.arange(CANDIDATES * count) % len(rows)]
    if not network.vocabulary:
        others = rows[random.integers(len(rows), size=len(candidates))]
        candidates = candidates + random.uniform(0, 0.5, (len(candidates), 1)) * (others.astype(float) - candidates)
    runner_up, largest = np.sort(network.outputs(candidates), axis=1)[:, -2:].T
    return np.asarray(candidates[np.argsort(largest - runner_up)[:count]])


def _scatter(outputs: np.ndarray, wanted: np.ndarray) -> float:
    """What could change the order of each row's three largest outputs: their scatter about one smooth curve.

    A distortion that all share changes nothing.
    """
    leaders = np.argsort(wanted, axis=1)[:, -3:]
    spread = np.ptp(wanted) or 1.0
    found, exact = (np.take_along_axis(each - wanted.mean(), leaders, 1) / spread for each in (outputs, wanted))
    powers = np.vander(found.ravel(), 4)
    scatter = (powers @ np.linalg.lstsq(powers, exact.ravel())[0]).reshape(exact.shape) - exact
    return float(np.sqrt(scatter.var(axis=1).mean()))


def _first_design(hardware: Hardware, task: Task) -> Design:
    """Noise falls as 1 / swing and distortion grows as swing², so the best swing goes as the cube root of the noise."""
    swing = min(0.8, 4 * float(np.linalg.norm(gadget_noise(hardware) * np.array([1, 2, 4]))) ** (1 / 3))
    return Design(1.2 * swing, swing, swing, swing, swing, shared_outputs=task.classifies)


def _knobs(network: Network, design: Design) -> list[str]:
    needed = {"input_swing", "output_amplitude"}.union(*(layer.primitive.knobs for layer in network.layers[:-1]))
    if design.has_room:  # Then every sum enters a gadget.
        needed.discard("held_amplitude")
    return [knob for knob in _LARGEST if knob in needed]

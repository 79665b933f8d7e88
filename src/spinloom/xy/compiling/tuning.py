"""Choose among the graphs that a network could become, by simulating them on calibration samples."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from spinloom.core.progress import Progress
from spinloom.core.threads import parallel_map
from spinloom.xy.compiling.calibration import Calibration, affordable
from spinloom.xy.compiling.catalogue import LARGEST_ROBUST
from spinloom.xy.compiling.exact import lower_exactly
from spinloom.xy.compiling.robust import Design, gadget_noise, lower_robustly, may_pair
from spinloom.xy.data.accuracy import output_ranges
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.readout import best_line, read_through
from spinloom.xy.machine.realise import check_limits, overruns, realised
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import intended
from spinloom.xy.network.layers import Network
from spinloom.xy.task import Task, TaskKind

GOOD_ENOUGH = 3e-4  # Of the output range, on calibration samples, so that unseen ones stay within 1e-3.
DEVICES = 8  # Among which the rows are shared, where devices differ.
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
    wanted = outputs_of(network, rows)
    for tolerance in _TOLERANCES[1:] if any(layer.primitive.is_fitted for layer in network.layers) else ():
        if (np.abs(Machine(graph).outputs(rows).outputs - wanted) <= GOOD_ENOUGH * output_ranges(wanted, task)).all():
            break
        finer = realised(lower_exactly(network, calibration, tolerance), hardware, rows)
        if overruns(finer, hardware):
            break
        graph = finer
    return for_task(graph, task, wanted)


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
    rows = affordable(network, rows[np.arange(1024) % len(rows)], 1024, work=1.2e8)  # Repeats get fresh noise.
    sample, wanted = network.evaluate(rows), outputs_of(network, rows)
    costs: dict[Design, float] = {}

    def build(design: Design) -> SpinGraph:
        graph = realised(lower_robustly(network, calibration, hardware, design, sample), hardware, rows)
        return for_task(graph, task, wanted)

    def cost(design: Design) -> float:
        graph = build(design)
        shares = np.array_split(rows, DEVICES if hardware.varies else 1)
        runs = [Machine(graph, hardware, DEVICES * seed + k).outputs(share) for k, share in enumerate(shares)]
        outputs, beyond, _ = map(np.concatenate, zip(*runs, strict=True))
        slope, offset = (1.0, 0.0) if design.shared_outputs else best_line(outputs, wanted)
        broken = sum(abs(math.log(found / limit)) + 1 for found, limit in overruns(graph, hardware, rows).values())
        return _loss(slope * outputs + offset, wanted, task) * (1 + 10 * float(beyond.mean())) + broken

    def best(*designs: Design) -> Design:
        new = [design for design in designs if design not in costs]
        costs.update(zip(new, parallel_map(cost, new), strict=True))
        progress("Tuning for the hardware", len(costs), None)
        return min(designs, key=costs.__getitem__)

    # Give up the mirror inputs, then gadget spins, until the graph is small enough.
    for spins, mirrors in product(range(LARGEST_ROBUST, 1, -1), (True, False)):
        design = replace(_first_design(hardware, task), gadget_spins=spins, mirrors=mirrors and may_pair(hardware))
        if not overruns(graph := build(design), hardware):
            break
    check_limits(graph, hardware)
    if task.kind is TaskKind.UNKNOWN and wanted.shape[1] > 1:
        design = best(design, replace(design, shared_outputs=True))
    steps = [step for step, most_weights in _STEPS.items() if network.n_weights <= most_weights]
    for step, knob in product(steps, _knobs(network, design)):
        factors = [step, 1 / step]
        while factors:
            values = (min(getattr(design, knob) * factor, _LARGEST[knob]) for factor in factors)
            better = best(design, *(replace(design, **dict[str, Any]({knob: value})) for value in values))
            gain, ratio = costs[design] / costs[better], getattr(better, knob) / getattr(design, knob)
            design, factors = better, [step if ratio > 1 else 1 / step] if gain > 1.02 else []
    graph = build(design)
    check_limits(graph, hardware, rows)
    if design.shared_outputs:  # They must stay on their one scale.
        return graph
    return read_through(graph, *best_line(intended(graph, rows).outputs, wanted))


def for_task(graph: SpinGraph, task: Task, outputs: np.ndarray) -> SpinGraph:
    """The graph with its task, and with a record of the extremes of some typical `outputs`."""
    record = replace(graph.record, output_low=outputs.min(axis=0), output_high=outputs.max(axis=0))
    return replace(graph, task_kind=task.kind, classes=task.classes, threshold=task.threshold, record=record)


def _loss(outputs: np.ndarray, wanted: np.ndarray, task: Task) -> float:
    """The RMS error, with most weight on the worst output; or on the order of the outputs, if that picks the class.

    A model that does not say must keep both its values and their order.
    """
    errors = np.sqrt(np.mean((outputs - wanted) ** 2, axis=0)) / output_ranges(wanted, task)
    error = float(np.mean(errors**4) ** 0.25)
    if task.kind is TaskKind.ONE_LABEL:
        return float(error**0.3 * _scatter(outputs, wanted) ** 0.7)
    if task.kind is TaskKind.UNKNOWN and (wanted.argmax(axis=1) != wanted[0].argmax()).any():
        return math.sqrt(error * _scatter(outputs, wanted))
    return error


def _scatter(outputs: np.ndarray, wanted: np.ndarray) -> float:
    """What could change the order of each row's three largest outputs: their scatter about one smooth curve.

    A distortion that all share changes nothing.
    """
    leaders, spread = np.argsort(wanted, axis=1)[:, -3:], np.ptp(wanted) or 1.0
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


def outputs_of(network: Network, rows: np.ndarray) -> np.ndarray:
    """What a `network` gives for flat `rows`, shaped (samples, outputs)."""
    return network.evaluate(rows)[0][-len(network.layers[-1]) :].T

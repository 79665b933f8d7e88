"""Narrow the range that a graph watches to where it is right, by trying rows beyond those that it was made on."""

from dataclasses import replace

import numpy as np

from spinloom.xy.compiling.calibration import affordable, affordable_count
from spinloom.xy.data.accuracy import USELESS_ERROR, agrees, output_ranges
from spinloom.xy.data.tails import feature_extremes, ordinary_limits
from spinloom.xy.graph import SpinGraph, wrap
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import flawless
from spinloom.xy.network.layers import Network

PROBES = 4000
FARTHEST = 3.0  # Radii of the samples.
LEAST_ROOM = 1.001  # Radii, so that rounding flags no sample.


def guarded(graph: SpinGraph, network: Network, rows: np.ndarray, seed: int) -> SpinGraph:
    """The graph with limits that pass all ordinary rows, and flag the probes beyond them for which it is wrong.

    Going outwards, each wrong probe that no limit flags yet pulls in the limit of the spin that it moves furthest.

    Args:
        graph: With the spins to watch, and wide limits for them.
        network: What the graph should compute.
        rows: Typical samples, shaped (samples, features).
        seed: For the probes.
    """
    spins = graph.watch_spin
    if not len(spins) or graph.input_vocabulary:
        return graph
    machine = Machine(graph, flawless(graph))
    _, watched, inputs = np.intersect1d(spins, graph.input_spin, return_indices=True)

    def phases(samples: np.ndarray) -> np.ndarray:
        """Of the watched spins, from the middle of their ranges. An input is watched before it wraps."""
        phase = wrap(machine.states(samples, spins).phase - graph.watch_phase)
        phase[:, watched] = graph.encode(samples)[:, inputs] - graph.watch_phase[watched]
        return phase

    known = phases(affordable(network, rows, PROBES, work=5e8))
    least, most = ordinary_limits(known, graph.n_features)
    extremes = phases(np.array(feature_extremes(rows)))[:, watched]
    least[watched] = np.minimum(least[watched], extremes.min(axis=0))
    most[watched] = np.maximum(most[watched], extremes.max(axis=0))
    middle = (most + least) / 2
    radius = LEAST_ROOM * np.maximum((most - least) / 2, graph.watch_width / 16)
    low = np.minimum(-graph.watch_width, middle - radius)
    high = np.maximum(graph.watch_width, middle + radius)

    seen = affordable(network, rows, PROBES, work=2e8)
    probes = _probes(seen, affordable_count(network, PROBES, work=2e8), np.random.default_rng(seed))
    wrong = probes[_is_wrong(graph, network, machine, seen, probes)]
    phase = phases(wrong) if len(wrong) else known[:0]
    reach = np.abs(phase - middle) / radius
    for probe in np.argsort(reach.max(axis=1, initial=0)):
        spin = reach[probe].argmax()
        if reach[probe, spin] > 1 and ((low <= phase[probe]) & (phase[probe] <= high)).all():
            room = max(1, 0.98 * reach[probe, spin]) * radius[spin]
            if phase[probe, spin] > middle[spin]:
                high[spin] = middle[spin] + room
            else:
                low[spin] = middle[spin] - room
    return replace(graph, watch_phase=graph.watch_phase + (low + high) / 2, watch_width=(high - low) / 2)


def _probes(rows: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Samples moved away from their mean: half as a whole, and half in one feature, to beyond its range."""
    probes = rows[random.integers(len(rows), size=count)].astype(float)
    stretch = random.uniform(1, FARTHEST, count)
    half = count // 2
    probes[:half] = rows.mean(axis=0) + stretch[:half, None] * (probes[:half] - rows.mean(axis=0))
    feature = random.integers(rows.shape[1], size=count - half)
    low, high = rows.min(axis=0)[feature].astype(float), rows.max(axis=0)[feature].astype(float)
    side = random.choice([-1, 1], count - half)
    probes[np.arange(half, count), feature] = (low + high + side * stretch[half:] * (high - low)) / 2
    return probes


def _is_wrong(graph: SpinGraph, network: Network, machine: Machine, seen: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """Whether a probe's error is useless and worse than that of any sample. Class scores may err if the class holds."""
    rows = np.vstack([seen, probes])
    task = graph.task
    wanted = network.outputs(rows)
    outputs = machine.outputs(rows).outputs
    error = (np.abs(outputs - wanted) / output_ranges(wanted[: len(seen)], task)).max(axis=1)
    is_wrong = ~(error <= max(USELESS_ERROR, 1.25 * error[: len(seen)].max()))
    if task.classifies:
        is_wrong &= ~agrees(outputs, wanted, task)
    return np.asarray(is_wrong[len(seen) :])

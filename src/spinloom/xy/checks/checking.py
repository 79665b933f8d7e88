"""Where accuracy went: a saved graph against its source model, layer by layer."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from spinloom.core.errors import InputError
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.xy.checks.bound import error_bound
from spinloom.xy.compiling.calibration import affordable
from spinloom.xy.compiling.compiler import doubts, network_for, source_of
from spinloom.xy.compiling.lowering import Encoding, is_older_form
from spinloom.xy.data.accuracy import Accuracy, output_ranges
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph, wrap
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.realise import misfit
from spinloom.xy.machine.running import GraphLike, as_graph, run
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import judge, ranges_of, start_doubts, start_summary
from spinloom.xy.network.layers import Network
from spinloom.xy.rows import in_range


@dataclass(frozen=True)
class LayerCheck:
    """The spins made for one nonlinear node of the model, with the linear nodes folded into it.

    Errors include those of earlier layers, and are relative to the range of this layer's values.
    """

    name: str
    spins: int
    couplings: int
    swing: float  # Radians, peak to peak, of the unit that swings most.
    margin: float  # The smallest, of any spin in any sample.
    max_error: float
    rms_error: float


@dataclass(frozen=True, repr=False)
class Check(Summarised):
    """How a graph compares with its model, as a whole and layer by layer.

    Attributes:
        graph: The one that was checked.
        hardware: That which it ran on.
        accuracy: Of its outputs against the model's.
        layers: The spins, swing (rad), smallest margin and errors of each layer.
        bound: On the error for every input in the box, over the smallest output range. It is None on noisy hardware.
        outputs: Shaped (samples, outputs), with NaN in rows that are out of range.
        source_outputs: The model's, shaped likewise.
        start_disagreement: The share of the rows in which two random starts rest apart, if they can.
        doubts: Reasons not to trust the result in full.

    >>> import onnx.parser
    >>> text = '<ir_version: 8, opset_import: ["": 17]> net (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }'
    >>> model = onnx.parser.parse_model(text)
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> result = xy.check(xy.compile(model, x), model, x)
    >>> result.accuracy.max_error <= result.bound
    True
    """

    graph: SpinGraph
    hardware: Hardware
    accuracy: Accuracy
    layers: tuple[LayerCheck, ...]
    bound: float | None
    outputs: np.ndarray
    source_outputs: np.ndarray
    start_disagreement: float | None
    doubts: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """Whether the graph can stand in for the model, in a sentence."""
        if self.doubts:
            return f"The graph cannot be trusted in place of the model. {self.doubts[0]}"
        accuracy = self.accuracy
        labels = f"{accuracy.agreement:.1%} of its labels agree, and " if self.graph.task.classifies else ""
        where = f"On {accuracy.devices} devices built as" if accuracy.devices > 1 else "On the hardware"
        return (
            f"The graph follows the model. {where} {self.hardware.name!r}, {labels}"
            f"its worst output has an RMS error of {accuracy.rms_error:.2g} of its range."
        )

    def summary(self) -> dict[str, str]:
        if self.bound is None:
            bound = "none; it needs a graph for ideal hardware, run on that"
        else:
            bound = f"{self.bound:.2g} of the output range" if self.bound < math.inf else "none found for this box"
        sizes = {**self.graph.summary(), "Hardware": str(self.hardware)}
        scores = self.accuracy.summary() | start_summary(self.start_disagreement)
        return {**sizes, "Task": str(self.graph.task), **scores, "Guaranteed bound": bound}

    def table(self) -> dict[str, list[str]]:
        """The layers as columns of text."""
        columns = {
            "Layer": "{0.name}",
            "Spins": "{0.spins:,}",
            "Couplings": "{0.couplings:,}",
            "Swing (rad)": "{0.swing:.1e}",
            "Smallest margin": "{0.margin:.1e}",
            "Largest error": "{0.max_error:.1e}",
            "RMS error": "{0.rms_error:.1e}",
        }
        return {
            heading: [form.format(layer) for layer in self.layers] for heading, form in columns.items() if self.layers
        }


def check(
    graph: GraphLike,
    model: Any,
    samples: Samples,
    *,
    hardware: HardwareLike | None = None,
    box: tuple[ArrayLike, ArrayLike] | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Check:
    """Compare a compiled graph with the model that it came from, on its own hardware or on another.

    Args:
        graph: A graph, a result that holds one, or its file.
        model: Anything that `compile` takes.
        samples: An array, a data frame or a data file, whose first axis counts the samples.
            Layers are measured on the first thousand at most.
        hardware: A preset, a TOML file or a `Hardware`. By default, that which the graph was made for.
        box: The lowest and the highest input for the guaranteed bound: two numbers, or two samples. By default it is
            the smallest box that holds the samples.
        seed: For the devices and their noise.
        progress: Is told how the work goes.

    >>> import onnx.parser
    >>> text = '<ir_version: 8, opset_import: ["": 17]> net (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }'
    >>> model = onnx.parser.parse_model(text)
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> xy.check(xy.compile(model, x), model, x).accuracy.max_error < 1e-4
    True
    """
    graph = as_graph(graph)
    hardware = graph.hardware_or(hardware)
    rows = graph.rows(samples)
    corners = _corners(box, graph) if box is not None else (rows.min(axis=0), rows.max(axis=0))
    source = source_of(graph, model, rows)
    wanted = source.outputs(rows)
    if wanted.shape[1] != len(graph.output_spin):
        raise InputError(
            f"Expected a model with the graph's {len(graph.output_spin)} outputs; it has {wanted.shape[1]}."
        )
    result = run(graph, rows, hardware=hardware, seed=seed, progress=progress)
    outputs = result.outputs
    starts = result.start_disagreement
    beyond = np.isnan(result.outputs[:, 0])
    ranges = ranges_of(graph, in_range(wanted, beyond))
    accuracy = Accuracy.of(outputs, wanted, graph.task, ranges)
    if hardware.varies:
        accuracy = judge(graph, hardware, rows, wanted, beyond, seed)
    layers = tuple[LayerCheck, ...]()
    bound = None
    if not graph.record.is_trained and not is_older_form(graph, network := network_for(source, graph.hardware)):
        encoding = Encoding.from_record(graph, network)
        sound = affordable(network, rows if beyond.all() else rows[np.flatnonzero(~beyond)[:1000]], 1000)
        layers = _layers(Machine(graph, hardware, seed), network, encoding, sound)
        if hardware.is_exact and graph.record.gadgets and graph.hardware.is_exact:
            bound = error_bound(graph, network, *corners) / float(ranges.min())
    found = (*doubts(graph, accuracy, hardware, source), *misfit(graph, hardware), *start_doubts(starts))
    return Check(graph, hardware, accuracy, layers, bound, outputs, wanted, starts, found)


def _corners(box: tuple[ArrayLike, ArrayLike], graph: SpinGraph) -> tuple[np.ndarray, np.ndarray]:
    if not all(np.isfinite(corner).all() for corner in box):
        raise InputError(f"Expected a box with finite corners; got {box}.")
    low, high = (graph.rows(corner if np.ndim(corner) else np.full(graph.input_shape, corner))[0] for corner in box)
    if (low > high).any():
        raise InputError(
            f"Expected the box's low corner first; feature {np.argmax(low > high)} is the other way round."
        )
    return low, high


class _Tally:
    """What the rows so far show of each unit and each spin."""

    def __init__(self, n_units: int, n_spins: int) -> None:
        self.largest_error = np.zeros(n_units)
        self.squared_errors = np.zeros(n_units)
        self.lowest = np.full((2, n_units), np.inf)  # Of the exact value, and of the phase.
        self.highest = -self.lowest
        self.margin = np.ones(n_spins)

    def add(self, exact: np.ndarray, values: np.ndarray, phase: np.ndarray, margin: np.ndarray) -> None:
        error = np.abs(values - exact)
        self.largest_error = np.maximum(self.largest_error, error.max(axis=0))
        self.squared_errors += (error**2).sum(axis=0)
        self.lowest = np.minimum(self.lowest, [exact.min(axis=0), phase.min(axis=0)])
        self.highest = np.maximum(self.highest, [exact.max(axis=0), phase.max(axis=0)])
        self.margin = np.minimum(self.margin, margin.min(axis=0))


def _layers(machine: Machine, network: Network, encoding: Encoding, rows: np.ndarray) -> tuple[LayerCheck, ...]:
    graph = machine.graph
    outputs = slice(-network.n_outputs, None)
    tally = _Tally(network.n_units, graph.n_spins)
    for piece, states in machine.stream(rows):
        phase = np.angle(states.field[:, encoding.spin])
        values = encoding.values(states.field)
        values[:, outputs] = graph.decode(phase[:, outputs])
        tally.add(network.evaluate(rows[piece])[0].T, values, wrap(phase - encoding.carrier), states.margin)
    low, least_phase = tally.lowest
    high, most_phase = tally.highest
    checks = []
    for name, units in _units_by_name(network).items():
        spins = np.flatnonzero(graph.layer == (*graph.layer_names, name).index(name))
        ranges = np.full(len(units), high[units].max() - low[units].min() or 1.0)
        if units[-1] == network.n_units - 1:
            ranges[outputs] = output_ranges(np.array([low[outputs], high[outputs]]), graph.task)
        checks.append(
            LayerCheck(
                name,
                spins=len(spins),
                couplings=int((graph.starts[spins + 1] - graph.starts[spins]).sum()),
                swing=float((most_phase - least_phase)[units].max()),
                margin=float(tally.margin[spins].min(initial=1)),
                max_error=float((tally.largest_error[units] / ranges).max()),
                rms_error=float(np.sqrt(np.mean(tally.squared_errors[units] / ranges**2) / len(rows))),
            )
        )
    return tuple(checks)


def _units_by_name(network: Network) -> dict[str, np.ndarray]:
    """One node of a model may have become several layers, which share its name."""
    parts = {"inputs": [np.arange(network.n_features)]}
    for layer, _, units in network.sites():
        parts.setdefault(layer.name, []).append(np.arange(units.start, units.stop))
    return {name: np.concatenate(units) for name, units in parts.items()}

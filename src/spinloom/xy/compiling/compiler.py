"""Compile a model to a graph of spins, and check the graph on samples that played no part in making it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from spinloom.core.errors import InputError, choose
from spinloom.core.files import PathLike
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.threads import serial_blas
from spinloom.xy.compiling.calibration import affordable, affordable_count, outliers
from spinloom.xy.compiling.methods import METHODS, Job
from spinloom.xy.compiling.robust import wants_twins
from spinloom.xy.data.accuracy import Accuracy
from spinloom.xy.data.inputs import for_each_input
from spinloom.xy.data.record import Record
from spinloom.xy.data.samples import Given, Samples, read_samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.verdict import (
    BEARABLE_ERROR,
    MOST_NOISE,
    borne,
    intended,
    judge,
    start_disagreement,
    start_doubts,
    start_summary,
)
from spinloom.xy.network.layers import Network
from spinloom.xy.network.passes import with_attenuators, with_fan_in, with_twins
from spinloom.xy.task import TaskKind

if TYPE_CHECKING:  # The importers load onnx and onnxruntime, which running a graph should not wait for.
    from spinloom.xy.importers.source import Source

FEWEST_SAMPLES = 3
MOST_CHECKED = 2000


@dataclass(frozen=True, repr=False)
class Compiled(Summarised):
    """A graph, and how it did on its hardware, over many devices, on rows that were held back.

    Attributes:
        graph: The result.
        accuracy: Of its outputs against the model's.
        noise_limit: The phase noise, in radians, that adds an RMS error of 1% of the output range.
        start_disagreement: The share of the rows in which two random starts rest apart, if they can.
        doubts: Reasons not to trust the result in full.
        cut: The nodes at the model's end that were left out: they are random or only pick a class.
        quantised: Against a quantised model itself; `accuracy` is against its smooth function.

    >>> import onnx.parser
    >>> text = '<ir_version: 8, opset_import: ["": 17]> net (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }'
    >>> model = onnx.parser.parse_model(text)
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> compiled = xy.compile(model, x)
    >>> compiled.max_error < 1e-4, compiled.doubts
    (True, ())
    """

    graph: SpinGraph
    accuracy: Accuracy
    noise_limit: float
    start_disagreement: float | None
    doubts: tuple[str, ...]
    cut: tuple[str, ...] = ()
    quantised: Accuracy | None = None

    @property
    def max_error(self) -> float:
        """The largest error of any output, over its range."""
        return self.accuracy.max_error

    @property
    def agreement(self) -> float | None:
        """How often its labels are the model's. None where there are no labels to read."""
        return self.accuracy.agreement

    def save(self, path: PathLike) -> None:
        """Write the graph to the `.npz` file at `path`."""
        self.graph.save(path)

    def summary(self) -> dict[str, str]:
        bears = f"{self.noise_limit:.1g} rad adds an error of {BEARABLE_ERROR:.0%}"
        if self.graph.hardware.is_exact and not self.graph.record.is_trained:
            bears += "; for a real machine, compile with its hardware file"
        original = {"Cut off": ", ".join(self.cut)} if self.cut else {}
        if found := self.quantised:
            labels = f"; {found.agreement:.2%} of the labels agree" if self.graph.task.classifies else ""
            original["From the quantised model"] = f"at most {found.max_error:.2g}, RMS {found.rms_error:.2g}{labels}"
        return {
            **self.graph.summary(),
            "Task": f"{self.graph.task}; the outputs are logits" if self.graph.record.logits else str(self.graph.task),
            **({"Method": "trained, with the model as its teacher"} if self.graph.record.is_trained else {}),
            **self.accuracy.summary(),
            **original,
            **start_summary(self.start_disagreement),
            "Phase noise borne": bears,
        }


def compile(
    model: Any,
    data: Samples | tuple[Samples, ...] | Mapping[str, Samples],
    *,
    hardware: HardwareLike = "ideal",
    logits: bool | None = None,
    output: str | None = None,
    task: str | None = None,
    threshold: float | None = None,
    method: str = "auto",
    seed: int = 0,
    progress: Progress = silent,
) -> Compiled:
    """Compile an ONNX file or model, a `torch.nn.Module`, or a fitted scikit-learn MLP or pipeline.

    Args:
        model: Any of those.
        data: Typical inputs. Four fifths of them make the graph, and the rest check it against onnxruntime. For a
            model with several inputs, a tuple or a mapping by name with the samples of each, or all side by side.
        hardware: A preset, a TOML file or a `Hardware`.
        logits: Whether to stop before a final softmax. By default a classifier does, on hardware that is not ideal.
        output: The name of the one output or inner value to compile, in place of all outputs.
        task: classification, multilabel, binary or regression. By default what the model says.
        threshold: What an output must reach, in a multilabel or binary task. By default the model's, or 0.5.
        method: `lower` builds each unit from spins. `train` makes the model the teacher of a network of spins. `auto`
            lowers, and trains where that is impossible or not good enough.
        seed: For the split of the data, the training, and the devices and their noise.
        progress: Told of the stages, the tuning and any training.

    >>> import onnx.parser
    >>> text = '<ir_version: 8, opset_import: ["": 17]> net (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }'
    >>> model = onnx.parser.parse_model(text)
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> compiled = xy.compile(model, x)
    >>> abs(xy.run(compiled, [[0.5, -0.5]]).outputs).round(3)
    array([[0.5, 0. ]])
    """
    from spinloom.xy.importers.frontends import declared_features, declared_inputs, opened
    from spinloom.xy.importers.source import Source

    method = choose("the method", method, METHODS)
    hardware = Hardware.of(hardware)
    model = opened(model)
    width, names = declared_features(model)
    inputs = for_each_input(data, *declared_inputs(model))
    given = Given(inputs[0]) if inputs else read_samples(cast(Samples, data), width, names)
    progress("Compiling", 0, 3)
    source = Source.of(model, inputs or given, bool(logits), output)
    rows = source.rows(inputs or given)
    names = names or (given.names if len(given.names) == rows.shape[1] else ())
    network = network_for(source, hardware)
    if len(rows) < FEWEST_SAMPLES:
        raise InputError(f"Expected at least {FEWEST_SAMPLES} samples, to calibrate and to check; got {len(rows)}.")
    purpose = source.task.as_told(task, threshold, network.n_outputs)
    if logits is None and source.ending.softmaxes and purpose.kind is TaskKind.ONE_LABEL and not hardware.is_exact:
        logits = True
        source = source.with_logits()
        network = network_for(source, hardware)
    shuffled = rows[np.random.default_rng(seed).permutation(len(rows))]
    checked, seen = np.split(shuffled, [_count_to_check(network, source, len(rows))])
    wanted = source.outputs(checked)
    progress("Compiling", 1, 3)
    with serial_blas():
        graph = Job(network, purpose, hardware, seen, shuffled, seed, progress).graph(method)
    progress("Compiling", 2, 3)
    record = replace(graph.record, logits=bool(logits and source.ending.softmaxes), output=output)
    graph = replace(graph, feature_names=names, record=_with_inputs(record, source, model))
    compiled = _judged(graph, source, checked, wanted, affordable(network, seen, 256, work=1e7), outliers(rows), seed)
    progress("Compiling", 3, 3)
    return compiled


def _count_to_check(network: Network, source: "Source", rows: int) -> int:
    """A fifth of so many `rows`, if the model runs on them in a few seconds."""
    most = int(np.clip(rows // 5, 1, MOST_CHECKED))
    return affordable_count(network, most, work=1e7 if source.runner.is_slow else 3e9)


def _with_inputs(record: Record, source: "Source", model: Any) -> Record:
    """The `record`, with what it takes to feed the model alike later."""
    from spinloom.xy.importers.frontends import declared_inputs

    record = replace(record, findings=source.findings.text())
    if len(source.feeds) == 1:
        return record
    names = declared_inputs(model)[0] if source.export.original else [feed.name for feed in source.feeds]
    shapes = tuple(feed.sample_shape for feed in source.feeds)
    return replace(record, input_names=tuple(names[: len(shapes)]), input_shapes=shapes)


def _judged(
    graph: SpinGraph,
    source: "Source",
    checked: np.ndarray,
    wanted: np.ndarray,
    typical: np.ndarray,
    wild_values: list[str],
    seed: int,
) -> Compiled:
    """Set a graph against the `wanted` outputs of the `checked` rows. The `typical` ones show the noise it bears."""
    hardware = graph.hardware
    clean, beyond, _ = intended(graph, checked, seed)
    distortion = np.zeros(0) if beyond.all() else np.sqrt(np.mean((clean - wanted)[~beyond] ** 2, axis=0))
    graph = replace(graph, record=replace(graph.record, distortion=distortion))
    if wild_values:  # They would stretch the ranges that errors are measured in, and so hide the harm that they do.
        graph = graph.with_typical(wanted)
    accuracy = judge(graph, hardware, checked, wanted, beyond, seed + 1)
    starts = start_disagreement(graph, hardware, checked, seed)
    found = (*doubts(graph, accuracy, hardware, source), *start_doubts(starts))
    rounded = source.quantised_outputs(checked)
    return Compiled(
        graph=graph,
        accuracy=accuracy,
        noise_limit=borne(graph, typical, "phase_noise", MOST_NOISE, seed),
        start_disagreement=starts,
        doubts=(*found, *wild_values) if found else (),
        cut=source.cut,
        quantised=None if rounded is None else judge(graph, hardware, checked, rounded, beyond, seed + 1),
    )


def source_of(graph: SpinGraph, model: Any, rows: np.ndarray) -> "Source":
    """The model, cut and fed as it was when the graph was compiled."""
    from spinloom.xy.importers.findings import Findings
    from spinloom.xy.importers.source import Source

    record = graph.record
    shapes = record.input_shapes or (graph.input_shape,)
    parts = np.split(rows[:1], np.cumsum([math.prod(shape) for shape in shapes])[:-1], axis=1)
    inputs = [part.reshape(1, *shape) for part, shape in zip(parts, shapes, strict=True)]
    source = Source.of(model, inputs, record.logits, record.output, Findings.from_text(record.findings))
    if math.prod(source.input_shape) != graph.n_features:
        raise InputError(f"Expected a model with the graph's input {graph.input_shape}; it takes {source.input_shape}.")
    return source


def network_for(source: "Source", hardware: Hardware) -> Network:
    """The layers that a graph for this hardware is made of."""
    from spinloom.xy.importers.translate import translate

    network = translate(source, rough=not hardware.is_exact)
    if hardware.is_exact:
        network = with_attenuators(network)
    elif wants_twins(hardware):
        network = with_twins(network)
    if hardware.max_fan_in:  # Two couplings go to references, or a quarter of all where bits are few.
        references = max(2, hardware.max_fan_in // 4 if hardware.coupling_steps else 0)
        network = with_fan_in(network, max(2, hardware.max_fan_in - references))
    return network


def doubts(graph: SpinGraph, accuracy: Accuracy, hardware: Hardware, source: "Source") -> tuple[str, ...]:
    """Why a `graph` with this `accuracy` on some `hardware` cannot stand in for its `source`.

    A lowered graph on ideal hardware should be all but exact. Elsewhere an error is expected, and only failure counts.
    """
    found = []
    is_exact = hardware.is_exact and not graph.record.is_trained
    if accuracy.out_of_range > 0.01 * accuracy.rows:
        found.append(
            f"{accuracy.out_of_range:,} of {accuracy.rows:,} rows left the range where the graph holds. "
            "Calibrate on more samples, or on more typical ones."
        )
    promised = 5e-3 if source.normalises else 1e-3
    if is_exact and accuracy.max_error > promised:
        found.append(f"The largest error is {accuracy.max_error:.2g} of an output's range, above {promised:g}.")
    if not is_exact:
        found += accuracy.failures("On this hardware", "the source model")
    return tuple(found)

"""Compile a model to a graph of spins, and check the graph on samples that played no part in making it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.limits import check_memory
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.threads import serial_blas
from spinloom.xy.compiling.calibration import affordable, calibrate, outliers
from spinloom.xy.compiling.guarding import guarded
from spinloom.xy.compiling.tuning import best_exact, best_robust
from spinloom.xy.data.accuracy import Accuracy
from spinloom.xy.data.inputs import for_each_input
from spinloom.xy.data.samples import Given, Samples, read_samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.verdict import (
    BEARABLE_ERROR,
    borne,
    intended,
    judge,
    start_disagreement,
    start_doubts,
    start_summary,
)
from spinloom.xy.network.layers import Network
from spinloom.xy.network.passes import with_attenuators, with_fan_in
from spinloom.xy.task import Task, TaskKind

if TYPE_CHECKING:  # The importers load onnx and onnxruntime, which running a graph should not wait for.
    from spinloom.xy.importers.source import Source

FEWEST_SAMPLES = 3
MOST_CHECKED = 2000
_FEWEST_BYTES_PER_UNIT = 1200  # That compiling takes, measured on a layer that only copies its inputs.


@dataclass(frozen=True, repr=False)
class Compiled(Summarised):
    """A graph, and how it did on its hardware, over many devices, on rows that were held back."""

    graph: SpinGraph
    accuracy: Accuracy
    noise_limit: float  # The phase noise, in radians, that adds an RMS error of 1% of the output range.
    start_disagreement: float | None  # The share of the rows in which two random starts rest apart, if they can.
    doubts: tuple[str, ...]  # Reasons not to trust the graph in full.
    cut: tuple[str, ...] = ()  # The nodes at the model's end that were left out: they are random or only pick a class.
    quantised: Accuracy | None = None  # Against a quantised model itself; `accuracy` is against its smooth function.

    @property
    def max_error(self) -> float:
        return self.accuracy.max_error

    @property
    def agreement(self) -> float | None:
        return self.accuracy.agreement

    def save(self, path: PathLike) -> None:
        self.graph.save(path)

    def summary(self) -> dict[str, str]:
        bears = f"{self.noise_limit:.1g} rad adds an error of {BEARABLE_ERROR:.0%}"
        if self.graph.hardware.is_exact:
            bears += "; for a real machine, compile with its hardware file"
        original = {"Cut off": ", ".join(self.cut)} if self.cut else {}
        if found := self.quantised:
            labels = f"; {found.agreement:.2%} of the labels agree" if self.graph.task.classifies else ""
            original["From the quantised model"] = f"at most {found.max_error:.2g}, RMS {found.rms_error:.2g}{labels}"
        return {
            **self.graph.summary(),
            "Task": f"{self.graph.task}; the outputs are logits" if self.graph.record.logits else str(self.graph.task),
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
    seed: int = 0,
    progress: Progress = silent,
) -> Compiled:
    """Compile an ONNX file or model, a `torch.nn.Module`, or a fitted scikit-learn MLP or pipeline.

    `data` holds typical inputs. Four fifths of them make the graph, and the rest check it on its `hardware` against
    onnxruntime. The `seed` chooses that split, and draws the devices and their noise. For a model with several inputs,
    `data` is a tuple or a mapping by name with the samples of each, or holds them side by side.

    `logits` stops before a final softmax, which is the default for a classifier on any hardware that is not ideal.
    `output` names the one output or inner value to compile, in place of all outputs.
    `task` is classification, multilabel, binary or regression, and `threshold` is what an output must reach in the
    middle two. Both are by default what the model says.
    """
    from spinloom.xy.importers.frontends import declared_features, declared_inputs, opened
    from spinloom.xy.importers.source import Source

    hardware, model = Hardware.of(hardware), opened(model)
    width, names = declared_features(model)
    inputs = for_each_input(data, *declared_inputs(model))
    given = Given(inputs[0]) if inputs else read_samples(cast(Samples, data), width, names)
    progress("Compiling", 0, 4)
    source = Source.of(model, inputs or given, bool(logits), output)
    rows = source.rows(inputs or given)
    names = names or (given.names if len(given.names) == rows.shape[1] else ())
    network = network_for(source, hardware)
    if len(rows) < FEWEST_SAMPLES:
        raise InputError(f"Expected at least {FEWEST_SAMPLES} samples, to calibrate and to check; got {len(rows)}.")
    purpose = source.task.as_told(task, threshold, len(network.layers[-1]))
    if logits is None and source.ending.softmaxes and purpose.kind is TaskKind.ONE_LABEL and not hardware.is_exact:
        logits, source = True, source.with_logits()
        network = network_for(source, hardware)
    shuffled = rows[np.random.default_rng(seed).permutation(len(rows))]
    work = 1e7 if source.runner.is_slow else 3e9
    checked = affordable(network, shuffled[: max(1, len(rows) // 5)], MOST_CHECKED, work)
    seen, wanted = shuffled[len(checked) :], source.outputs(checked)
    progress("Compiling", 1, 4)
    with serial_blas():
        graph = _lowered(network, purpose, hardware, seen, shuffled, seed, progress)
    progress("Compiling", 3, 4)
    clean, beyond, _ = intended(graph, checked, seed)
    distortion = np.zeros(0) if beyond.all() else np.sqrt(np.mean((clean - wanted)[~beyond] ** 2, axis=0))
    record = replace(graph.record, logits=bool(logits and source.ending.softmaxes), distortion=distortion)
    record = replace(record, output=output, findings=source.findings.text())
    if len(source.feeds) > 1:
        input_names = declared_inputs(model)[0] if source.export.original else [feed.name for feed in source.feeds]
        shapes = tuple(feed.sample_shape for feed in source.feeds)
        record = replace(record, input_names=tuple(input_names[: len(shapes)]), input_shapes=shapes)
    wild_values = outliers(rows)
    if wild_values:  # They would stretch the ranges that errors are measured in, and so hide the harm that they do.
        record = replace(record, output_low=wanted.min(axis=0), output_high=wanted.max(axis=0))
    graph = replace(graph, feature_names=names, record=record)
    accuracy = judge(graph, hardware, checked, wanted, beyond, seed + 1)
    starts = start_disagreement(graph, hardware, checked, seed)
    noise_limit = borne(graph, affordable(network, seen, 256, work=1e7), "phase_noise", 3.0, seed)
    progress("Compiling", 4, 4)
    found = (*doubts(accuracy, hardware, source), *start_doubts(starts))
    rounded = source.quantised_outputs(checked)
    quantised = None if rounded is None else judge(graph, hardware, checked, rounded, beyond, seed + 1)
    return Compiled(
        graph, accuracy, noise_limit, starts, (*found, *wild_values) if found else (), source.cut, quantised
    )


def _lowered(
    network: Network, task: Task, hardware: Hardware, seen: np.ndarray, rows: np.ndarray, seed: int, progress: Progress
) -> SpinGraph:
    """The best graph of gadgets, tuned on the `seen` rows.

    On rough hardware ranges have little room to spare, so all `rows` set them: none should be flagged.
    """
    calibration = calibrate(network, seen if hardware.is_exact else rows, rough=not hardware.is_exact)
    progress("Compiling", 2, 4)
    if hardware.is_exact:
        return best_exact(network, task, calibration, hardware, seen)
    return guarded(best_robust(network, task, calibration, hardware, seen, seed, progress), network, rows, seed)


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
    check_memory(f"a model of {network.n_units:,} units", _FEWEST_BYTES_PER_UNIT * network.n_units)
    if hardware.is_exact:
        network = with_attenuators(network)
    if hardware.max_fan_in:  # Two couplings go to references, or a quarter of all where bits are few.
        references = max(2, hardware.max_fan_in // 4 if hardware.coupling_steps else 0)
        network = with_fan_in(network, max(2, hardware.max_fan_in - references))
    return network


def doubts(accuracy: Accuracy, hardware: Hardware, source: "Source") -> tuple[str, ...]:
    """Ideal hardware should be all but exact. On any other, an error is expected, and only failure is a doubt."""
    found = []
    if accuracy.out_of_range > 0.01 * accuracy.rows:
        found.append(
            f"{accuracy.out_of_range:,} of {accuracy.rows:,} rows left the range where the graph holds. "
            "Calibrate on more samples, or on more typical ones."
        )
    promised = 5e-3 if source.normalises else 1e-3
    if hardware.is_exact and accuracy.max_error > promised:
        found.append(f"The largest error is {accuracy.max_error:.2g} of an output's range, above {promised:g}.")
    if not hardware.is_exact:
        found += accuracy.failures("On this hardware", "the source model")
    return tuple(found)

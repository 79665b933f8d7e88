"""Compile a model to a graph of spins, and check the graph on samples that played no part in making it."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.core.threads import serial_blas
from spinloom.xy.compiling.calibration import affordable, calibrate, outliers
from spinloom.xy.compiling.tuning import best_exact, best_robust
from spinloom.xy.data.accuracy import BEARABLE_ERROR, Accuracy, noise_limit
from spinloom.xy.data.samples import Samples, flat_samples, read_samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.running import run
from spinloom.xy.network.layers import Network
from spinloom.xy.network.passes import with_attenuators, with_fan_in

if TYPE_CHECKING:  # The importers load onnx and onnxruntime, which running a graph should not wait for.
    from spinloom.xy.importers.source import Source

FEWEST_SAMPLES = 3
MOST_CHECKED = 2000


@dataclass(frozen=True, repr=False)
class Compiled(Summarised):
    """A graph, and how it did on its hardware, on rows held back from calibration."""

    graph: SpinGraph
    accuracy: Accuracy
    noise_limit: float  # The phase noise, in radians, that adds an RMS error of 1% of the output range.
    doubts: tuple[str, ...]  # Reasons not to trust the graph in full.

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
        return {**self.graph.summary(), **self.accuracy.summary(), "Phase noise borne": bears}


def compile(
    model: Any,
    data: Samples,
    *,
    hardware: HardwareLike = "ideal",
    logits: bool = False,
    seed: int = 0,
    progress: Progress = silent,
) -> Compiled:
    """Compile an ONNX file or model, a `torch.nn.Module`, or a fitted scikit-learn MLP or pipeline.

    `data` holds typical inputs. Four fifths of them set the ranges, and the rest check the graph against onnxruntime.
    `logits` stops before a final softmax. The seed chooses that split, and draws the hardware's noise.
    """
    from spinloom.xy.importers.frontends import declared_features, opened
    from spinloom.xy.importers.source import Source

    hardware, model = Hardware.of(hardware), opened(model)
    width, names = declared_features(model)
    given = read_samples(data, width, names)
    progress("Compiling", 0, 4)
    source = Source.of(model, given.array, logits)
    rows = flat_samples(given, source.input_shape)
    names = names or (given.names if len(given.names) == rows.shape[1] else ())
    network = network_for(source, hardware)
    if len(rows) < FEWEST_SAMPLES:
        raise InputError(f"Expected at least {FEWEST_SAMPLES} samples, to calibrate and to check; got {len(rows)}.")
    shuffled = rows[np.random.default_rng(seed).permutation(len(rows))]
    first_outputs = source.outputs(shuffled[:8])  # So that even one checked output has a range.
    work = 1e7 if source.runner.is_slow else 3e9
    checked = affordable(network, shuffled[: max(1, len(rows) // 5)], MOST_CHECKED, work)
    seen = shuffled[len(checked) :]
    wanted = source.outputs(checked) if len(checked) > len(first_outputs) else first_outputs
    progress("Compiling", 1, 4)
    calibration = calibrate(network, seen, rough=not hardware.is_exact)
    progress("Compiling", 2, 4)
    with serial_blas():
        if hardware.is_exact:
            graph = best_exact(network, calibration, hardware, seen)
        else:
            graph = best_robust(network, calibration, hardware, seen, seed, progress)
    classes = source.classes if len(source.classes) == len(graph.output_spin) else ()
    graph = replace(graph, classes=classes, feature_names=names, notes={**graph.notes, "logits": np.array(logits)})
    progress("Compiling", 3, 4)
    accuracy = Accuracy.of(run(graph, checked, seed=seed + 1).outputs, wanted)
    borne = noise_limit(graph, affordable(network, seen, 256, work=1e7), accuracy.output_range, seed)
    progress("Compiling", 4, 4)
    found = doubts(accuracy, hardware, source)
    return Compiled(graph, accuracy, borne, (*found, *outliers(rows)) if found else ())


def source_of(graph: SpinGraph, model: Any, rows: np.ndarray) -> "Source":
    """The model, cut and fed as it was when the graph was compiled."""
    from spinloom.xy.importers.source import Source

    source = Source.of(model, rows[:1].reshape(1, *graph.input_shape), bool(graph.notes.get("logits")))
    if math.prod(source.input_shape) != graph.n_features:
        raise InputError(f"Expected a model with the graph's input {graph.input_shape}; it takes {source.input_shape}.")
    return source


def network_for(source: "Source", hardware: Hardware) -> Network:
    """The layers that a graph for this hardware is made of."""
    from spinloom.xy.importers.translate import translate

    network = translate(source, rough=not hardware.is_exact)
    if hardware.is_exact:
        network = with_attenuators(network)
    if hardware.max_fan_in:  # Two couplings go to references, or a quarter of all where bits are few.
        references = max(2, hardware.max_fan_in // 4 if hardware.coupling_bits else 0)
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
    promised = 5e-3 if source.has_softmax else 1e-3
    if hardware.is_exact and accuracy.max_error > promised:
        found.append(f"The largest error is {accuracy.max_error:.2g} of the output range, above {promised:g}.")
    if not hardware.is_exact:
        found += accuracy.failures("On this hardware", "the source model")
    return tuple(found)

"""Run a graph on samples, never silently wrong: a row that leaves the graph's range becomes NaN."""

import os
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.xy.data.accuracy import Accuracy, is_useless
from spinloom.xy.data.labels import write_labels
from spinloom.xy.data.listing import first_few
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.realise import misfit
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import (
    flawless,
    intended,
    judge,
    ranges_of,
    start_disagreement,
    start_doubts,
    start_summary,
)
from spinloom.xy.rows import evenly, in_range
from spinloom.xy.task import Task


class HasGraph(Protocol):
    """A result that holds a graph, as those of `compile`, `train` and `calibrate` do."""

    @property
    def graph(self) -> SpinGraph: ...


GraphLike = SpinGraph | HasGraph | PathLike
REFERENCE = "the graph on ideal hardware"
MARGIN_SLACK = 0.9  # Of the least margin, above which a dip is not counted.


@dataclass(frozen=True, repr=False)
class Run(Summarised):
    """What a graph gave on one device.

    Attributes:
        outputs: Shaped (samples, outputs), with NaN in the rows that left the graph's range.
        out_of_range: The numbers of those rows, from 0.
        hardware: That which it ran on.
        task: What the outputs are for.
        accuracy: Over many devices, against the graph on a flawless one. None if this is one.
        device: The same for the device that gave these outputs.
        start_disagreement: The share of the rows in which two random starts rest apart.
        doubts: Reasons not to trust the result in full.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> result = xy.run(graph, np.zeros((5, 2)))
    >>> result.outputs.shape, result.out_of_range.size
    ((5, 1), 0)
    """

    outputs: np.ndarray
    out_of_range: np.ndarray
    hardware: Hardware
    task: Task
    accuracy: Accuracy | None = None
    device: Accuracy | None = None
    start_disagreement: float | None = None
    doubts: tuple[str, ...] = ()

    @property
    def classes(self) -> tuple[int | str, ...]:
        """The label that each output stands for."""
        return self.task.classes

    @property
    def labels(self) -> np.ndarray:
        """The class of each row, or with several labels 0 or 1 for each output; masked in rows out of range."""
        self.task.check_labels(self.outputs.shape[1])
        labels = self.task.labels(self.outputs)
        return np.ma.array(labels, mask=np.isnan(self.outputs if labels.ndim > 1 else self.outputs[:, 0]))

    def write_labels(self, path: PathLike) -> None:
        """Write the labels to a CSV file at `path`, empty in the rows that are out of range."""
        write_labels(path, self.labels, self.classes)

    def __array__(self, dtype: type | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.outputs, dtype, copy=copy)

    def summary(self) -> dict[str, str]:
        rows = {
            "Rows": f"{len(self.outputs):,}, of which {len(self.out_of_range):,} out of range",
            "Outputs": f"{self.outputs.shape[1]:,}",
            "Hardware": str(self.hardware),
        }
        if self.accuracy:
            rows |= {"Compared with": REFERENCE, **self.accuracy.scores()}
        if self.accuracy and self.device and self.accuracy.devices > 1:
            agreement = "" if self.device.agreement is None else f", agreement {self.device.agreement:.2%}"
            rows["The device written"] = f"RMS error {self.device.rms_error:.2g}{agreement}"
        return rows | start_summary(self.start_disagreement)


def run(
    graph: GraphLike,
    samples: Samples,
    *,
    hardware: HardwareLike | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Run:
    """Simulate a graph on its machine, and say how far the outputs can be trusted.

    Args:
        graph: A graph, a result that holds one, or its file.
        samples: An array, a data frame or a data file, whose first axis counts the samples.
        hardware: A preset, a TOML file or a `Hardware`. By default, that which the graph was made for.
        seed: Draws the device whose outputs are returned, and its noise. Where devices differ, many more are built for
            the `accuracy`.
        progress: Is told how the work goes.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.run(graph, [[0.2, 0.4]], hardware="noisy").outputs.round(1)
    array([[0.3]])
    """
    graph = as_graph(graph)
    hardware = graph.hardware_or(hardware)
    rows = graph.rows(samples)
    outputs, beyond, unlocked = Machine(graph, hardware, seed).outputs(rows, progress)
    is_intended = hardware.is_exact and graph.hardware.is_exact
    clean, beyond, _ = (outputs, beyond, None) if is_intended else intended(graph, rows, seed)
    outputs[beyond] = np.nan
    ranges = ranges_of(graph, in_range(clean, beyond))
    device = Accuracy.of(outputs, clean, graph.task, ranges)
    accuracy = judge(graph, hardware, rows, clean, beyond, seed) if hardware.varies else device
    starts = start_disagreement(graph, hardware, rows, seed)
    doubts = [
        *range_doubts(beyond),
        *misfit(graph, hardware),
        *(accuracy.failures("On this hardware", REFERENCE) or device_doubts(graph, device, ranges, "On this device")),
        *_lock_doubts(unlocked & ~beyond),
        *_margin_doubts(graph, hardware, rows[~beyond]),
        *start_doubts(starts),
    ]
    result = Run(outputs, np.flatnonzero(beyond), hardware, graph.task, start_disagreement=starts, doubts=tuple(doubts))
    return result if hardware.is_exact else replace(result, accuracy=accuracy, device=device)


def range_doubts(beyond: np.ndarray) -> list[str]:
    """A sentence that names the rows which are out of range, if any are."""
    if not beyond.any():
        return []
    return [
        f"{beyond.sum():,} of {len(beyond):,} rows left the range where the graph holds, and are NaN. "
        f"Counted from 0, they are {first_few(np.flatnonzero(beyond), 20)}. "
        "Scale them as the calibration samples were, or compile with samples like them."
    ]


def device_doubts(
    graph: SpinGraph, device: Accuracy, ranges: np.ndarray, where: str, reference: str = REFERENCE
) -> list[str]:
    """How one device fails: against the flawless graph, or against the model, from which that graph departs too."""
    failures = device.failures(where, reference)
    if failures or len(graph.record.distortion) != len(ranges):
        return failures
    error = float(np.hypot(device.rms_errors, graph.record.distortion / ranges).max())
    if is_useless(error, device.rows):
        return [f"{where} the RMS error against what the graph was made to follow is about {error:.2g} of the range."]
    return []


def _margin_doubts(graph: SpinGraph, hardware: Hardware, rows: np.ndarray) -> list[str]:
    """A graph keeps its margins on the rows that it was made on, so a few others may dip below."""
    if not hardware.min_margin or not len(rows):
        return []
    stream = Machine(graph, flawless(graph)).stream(evenly(rows, 2000))
    least = np.concatenate([states.margin.min(axis=1) for _, states in stream])
    share = np.mean(least < MARGIN_SLACK * hardware.min_margin)
    if share <= 0.01:
        return []
    return [
        f"In {share:.0%} of the rows a margin is below min_margin, {hardware.min_margin:g}: down to {least.min():.2g}."
    ]


def _lock_doubts(unlocked: np.ndarray) -> list[str]:
    if unlocked.mean() <= 0.01:
        return []
    return [
        f"In {unlocked.sum():,} of {len(unlocked):,} rows a spin is detuned beyond its drive, or never comes to rest. "
        f"They are {first_few(np.flatnonzero(unlocked))}."
    ]


def as_graph(graph: GraphLike) -> SpinGraph:
    """Take a graph, a result that holds one, or the path of a graph file."""
    if isinstance(graph, str | os.PathLike):
        return SpinGraph.load(graph)
    found = getattr(graph, "graph", graph)
    if not isinstance(found, SpinGraph):
        raise InputError(f"Expected a spin graph, its file or a result of `compile`; got a {type(graph).__name__}.")
    return found

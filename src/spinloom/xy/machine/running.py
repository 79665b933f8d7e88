"""Run a graph on samples, never silently wrong: a row that leaves the graph's range becomes NaN."""

import os
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.progress import Progress, silent
from spinloom.core.summary import Summarised
from spinloom.xy.data.accuracy import Accuracy
from spinloom.xy.data.labels import check_classifier, write_labels
from spinloom.xy.data.listing import first_few
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.simulation import Machine


class HasGraph(Protocol):
    @property
    def graph(self) -> SpinGraph: ...


GraphLike = SpinGraph | HasGraph | PathLike


@dataclass(frozen=True, repr=False)
class Run(Summarised):
    """Outputs shaped (samples, outputs), with NaN in the rows that `out_of_range` numbers, from 0."""

    outputs: np.ndarray
    out_of_range: np.ndarray
    hardware: Hardware
    classes: tuple[int | str, ...]
    accuracy: Accuracy | None = None  # Against the same graph on ideal hardware, if this was run on another.

    @property
    def labels(self) -> np.ndarray:
        """The class with the largest output in each row, masked where there is none."""
        check_classifier(self.outputs.shape[1])
        names = np.array(self.classes or range(self.outputs.shape[1]))
        return np.ma.array(names[self.outputs.argmax(axis=1)], mask=np.isnan(self.outputs[:, 0]))

    @property
    def doubts(self) -> tuple[str, ...]:
        text = (
            f"{len(self.out_of_range):,} of {len(self.outputs):,} rows left the range where the graph holds, and are "
            f"NaN. Counted from 0, they are {first_few(self.out_of_range, 20)}. "
            "Scale them as the calibration samples were, or compile with samples like them."
        )
        return (text,) if len(self.out_of_range) else ()

    def write_labels(self, path: PathLike) -> None:
        """Write a CSV file with one column, empty in the rows that are out of range."""
        write_labels(path, self.labels.tolist())

    def __array__(self, dtype: type | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.outputs, dtype, copy=copy)

    def summary(self) -> dict[str, str]:
        scores = {"Compared with": "the graph on ideal hardware", **self.accuracy.scores()} if self.accuracy else {}
        return {
            "Rows": f"{len(self.outputs):,}, of which {len(self.out_of_range):,} out of range",
            "Outputs": f"{self.outputs.shape[1]:,}",
            "Hardware": str(self.hardware),
            **scores,
        }


def run(
    graph: GraphLike,
    samples: Samples,
    *,
    hardware: HardwareLike | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Run:
    """Simulate a graph, a result of `compile` or a graph file, on the hardware that it was made for or on another."""
    graph = as_graph(graph)
    hardware, rows = graph.hardware_or(hardware), graph.rows(samples)
    outputs, beyond = Machine(graph, hardware, seed).outputs(rows, progress)
    # Whether a row is out of range depends on the sample, not on the noise.
    clean, beyond = (None, beyond) if hardware.is_exact else Machine(graph).outputs(rows)
    outputs[beyond] = np.nan
    accuracy = None if clean is None else Accuracy.of(outputs, clean)
    return Run(outputs, np.flatnonzero(beyond), hardware, graph.classes, accuracy)


def as_graph(graph: GraphLike) -> SpinGraph:
    """Take a graph, a result that holds one, or the path of a graph file."""
    if isinstance(graph, str | os.PathLike):
        return SpinGraph.load(graph)
    found = getattr(graph, "graph", graph)
    if not isinstance(found, SpinGraph):
        raise InputError(f"Expected a spin graph, its file or a result of `compile`; got a {type(graph).__name__}.")
    return found

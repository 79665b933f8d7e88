"""Tolerance curves: how one graph fares as its hardware's noise, coupling bits or disorder change."""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom import __version__
from spinloom.core.errors import InputError, whole_number
from spinloom.core.files import PathLike, save_dataset
from spinloom.core.limits import MOST_REPEATS
from spinloom.core.progress import Progress, silent
from spinloom.core.ranges import Values, parse_values
from spinloom.core.summary import Summarised
from spinloom.xy.compiling.compiler import source_of
from spinloom.xy.data.accuracy import Accuracy, agrees
from spinloom.xy.data.labels import true_scores
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.running import GraphLike, as_graph
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import intended, ranges_of

if TYPE_CHECKING:
    import xarray as xr

KIND, VERSION = "tolerance sweep", 1
AXES = {"phase_noise": "phase noise (rad)", "coupling_bits": "coupling bits", "coupling_disorder": "coupling disorder"}
_SCORES = {"agreement": ("Agreement", ".2%"), "accuracy": ("Accuracy", ".2%"), "rms": ("RMS error", ".1e")}


@dataclass(frozen=True, repr=False)
class Tolerance(Summarised):
    """How a graph's outputs suffer as its machine gets worse.

    Attributes:
        dataset: `rms`, the worst output's error over its range, and for classifiers `agreement` and, with labels,
            `accuracy`. Each has a standard error, named with `_error`. `yield` is the share of the devices that are
            good enough. The dimensions are the swept keys of the hardware.
        doubts: Reasons not to trust the result in full.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> xy.tolerance(graph, x, noise=[0.01, 0.1]).dataset["rms"].dims
    ('phase_noise',)
    """

    dataset: "xr.Dataset"
    doubts: tuple[str, ...]

    def save(self, path: PathLike) -> None:
        """Write the dataset to `path` as netCDF."""
        save_dataset(path, KIND, VERSION, self.dataset)

    def table(self) -> dict[str, list[str]]:
        """The points as columns of text."""
        points = self.dataset.stack(point=[...])
        columns = {AXES[str(key)].capitalize(): [f"{x:g}" for x in points[key].values] for key in self.dataset.dims}
        for name, (heading, form) in _SCORES.items():
            if name in points:
                pairs = zip(points[name].values, points[f"{name}_error"].values, strict=True)
                columns[heading] = [f"{value:{form}} ± {error:{form}}" for value, error in pairs]
        if "yield" in points:
            columns["Yield"] = [f"{share:.0%}" for share in points["yield"].values]
        return columns

    def summary(self) -> dict[str, str]:
        about = self.dataset.attrs
        return {
            "Rows": f"{about['rows']:,}, on {about['repeats']} machines at each point",
            "Hardware": about["hardware"],
            "Compared with": about["reference"],
        }


def tolerance(
    graph: GraphLike,
    samples: Samples,
    *,
    noise: Values | None = None,
    bits: Values | None = None,
    disorder: Values | None = None,
    labels: Samples | None = None,
    model: Any = None,
    hardware: HardwareLike | None = None,
    repeats: int = 10,
    folder: PathLike | None = None,
    scheduler: Any = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Tolerance:
    """Run one graph at every combination of the values given, each a number, a list, or a range as text.

    Args:
        graph: A graph, a result that holds one, or its file.
        samples: An array, a data frame or a data file, whose first axis counts the samples.
        noise: Values of the phase noise, in rad.
        bits: Values of the coupling bits.
        disorder: Values of the relative error of the couplings.
        labels: The right class of each sample, for the accuracy.
        model: What the outputs are compared with. By default, the graph itself on ideal hardware.
        hardware: Gives the keys that are not swept. By default, that which the graph was made for.
        repeats: The machines that each point builds.
        folder: Keeps each point, so that a sweep can resume.
        scheduler: The address of a Dask scheduler, a cluster or a client.
        seed: For the devices and their noise.
        progress: Is told how the work goes.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> quiet, loud = xy.tolerance(graph, x, noise=[0.01, 0.1]).dataset["rms"].values
    >>> round(loud / quiet)
    10
    """
    from spinloom.core.grid import run_grid

    graph = as_graph(graph)
    repeats = whole_number("the number of repeats", repeats, 2, MOST_REPEATS)
    base = graph.hardware_or(hardware)
    swept = {"phase_noise": noise, "coupling_bits": bits, "coupling_disorder": disorder}
    axes = {
        key: [getattr(Hardware.from_settings({key: value}), key) for value in parse_values(key, values)]
        for key, values in swept.items()
        if values is not None
    }
    if not axes:
        raise InputError("Expected values of the noise, the bits or the disorder to sweep; got none.")
    given = graph.read(samples)
    rows = graph.rows(given)
    truth = None if labels is None else true_scores(labels, graph, len(rows), given.ids)
    clean, beyond, _ = intended(graph, rows, seed)
    if beyond.all():
        raise InputError("Expected samples within the range where the graph holds; every row is outside it.")
    wanted = clean if model is None else source_of(graph, model, rows).outputs(rows)
    if wanted.shape != clean.shape:
        raise InputError(f"Expected a model with the graph's {clean.shape[1]} outputs; it has {wanted.shape[1]}.")
    digest = hashlib.sha256()
    for array in (graph.coupling, graph.source, rows, clean, wanted, np.zeros(0) if truth is None else truth):
        digest.update(np.ascontiguousarray(array).data)
    settings = {"hardware": str(base), "repeats": repeats, "seed": seed, "inputs": digest.hexdigest()}
    settings["task"] = str(graph.task)
    point = partial(_score, graph, rows, wanted, beyond, truth, base, repeats, seed)
    grid = run_grid(
        point, axes, folder=folder, settings=settings, scheduler=scheduler, processes=False, progress=progress
    )
    doubts = [f"The point {name} failed: {reason}" for name, reason in grid.failures.items()]
    if beyond.mean() > 0.01:
        doubts.append(f"{beyond.sum():,} of {len(rows):,} rows are outside the graph's range, and count as wrong.")
    reference = "the graph on ideal hardware" if model is None else "the source model"
    attributes = {**settings, "rows": len(rows), "reference": reference, "spinloom_version": __version__}
    return Tolerance(grid.dataset.assign_attrs(attributes), tuple(doubts))


def _score(
    graph: SpinGraph,
    rows: np.ndarray,
    wanted: np.ndarray,
    beyond: np.ndarray,
    truth: np.ndarray | None,
    base: Hardware,
    repeats: int,
    seed: int,
    **point: Any,
) -> dict[str, float]:
    hardware = replace(base, coupling_levels=None) if "coupling_bits" in point else base
    hardware = replace(hardware, **point, calibrated=base.calibrated and "coupling_disorder" not in point)
    ranges = ranges_of(graph, wanted[~beyond])
    task = graph.task
    passed = []
    scores: dict[str, list[np.ndarray]] = {"rms": [], "agreement": [], "accuracy": []}
    for repeat in range(repeats):
        outputs = Machine(graph, hardware, seed * repeats + repeat).outputs(rows).outputs
        outputs[beyond] = np.nan
        device = Accuracy.of(outputs, wanted, task, ranges)
        passed.append(device.passing)
        worst = np.argmax(device.rms_errors)
        scores["rms"].append(((outputs - wanted)[~beyond, worst] / ranges[worst]) ** 2)
        if device.agreement is not None:
            scores["agreement"].append(agrees(outputs, wanted, task))
        if truth is not None:
            scores["accuracy"].append(agrees(outputs, truth, task))
    result = {"yield": float(np.mean(passed))}
    for name, table in ((name, np.array(table, float)) for name, table in scores.items() if table):
        # Both the rows and the machines are drawn at random, and each draw adds its variance to that of the mean.
        mean = float(table.mean())
        count = table.shape[1]
        error = math.sqrt(table.mean(axis=0).var() / count + table.mean(axis=1).var(ddof=1) / repeats)
        if name == "rms":
            result |= {name: math.sqrt(mean), "rms_error": error / (2 * math.sqrt(mean) or 1)}
        else:
            result |= {name: mean, f"{name}_error": max(error, 1 / (count + 2))}  # No miss yet is not certainty.
    return result

"""What `train` returns: a graph, and its scores beside those of a digital network."""

import math
from dataclasses import dataclass

import numpy as np

from spinloom.core.files import PathLike
from spinloom.core.summary import Summarised
from spinloom.xy.data.accuracy import Accuracy
from spinloom.xy.data.listing import first_few
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.verdict import start_summary
from spinloom.xy.task import Task
from spinloom.xy.training.baseline import HIDDEN


@dataclass(frozen=True)
class Score:
    """The share of the right labels, or the lowest R² of any output, on the held-out rows.

    Attributes:
        mean: Over the devices.
        error: Its standard error, from the choice of rows.
        spread: The standard deviation among the devices.
    """

    mean: float
    error: float
    spread: float = 0.0

    @classmethod
    def of(cls, devices: np.ndarray, answers: np.ndarray, task: Task) -> "Score":
        """Score the outputs of some `devices`, shaped (devices, samples, outputs), by the `answers` of a `task`."""
        if task.classifies:
            merit = (devices.argmax(axis=2) == answers).astype(float)
            least_error = 1 / (len(answers) + 2)  # No miss yet is not certainty.
        else:
            shares = (devices - answers) ** 2 / np.maximum(answers.var(axis=0), 1e-300)
            merit = 1 - shares[..., shares.mean(axis=(0, 1)).argmax()]
            least_error = 0.0
        error = max(float(merit.mean(axis=0).std()) / math.sqrt(len(answers)), least_error)
        return cls(float(merit.mean()), error, float(merit.mean(axis=1).std(ddof=1)) if len(devices) > 1 else 0.0)


@dataclass(frozen=True, repr=False)
class Trained(Summarised):
    """A graph, and how it did on its hardware on rows that had played no part in making it.

    Attributes:
        graph: If it was `refitted`, it has since learnt from those rows too.
        score: Its accuracy, or its R².
        baseline: The same for a digital network, trained on the same rows.
        rms_error: Of a regressor's worst output, over its range.
        devices: How closely the devices follow the graph on a flawless one, and their yield.
        start_disagreement: The share of the rows in which two random starts rest apart, if they can.
        rows: All that were given.
        held_out: How many of them gave these figures.
        refitted: Whether training then went on with all rows.
        passed_over: The columns of ids and text.
        doubts: Reasons not to trust the graph in full.

    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> trained = xy.train(x, x.sum(axis=1), hardware=xy.Hardware(max_spins=8), refit=False)
    >>> trained.held_out, trained.score.mean > 0.9
    (40, True)
    """

    graph: SpinGraph
    score: Score
    baseline: Score
    rms_error: float | None
    devices: Accuracy
    start_disagreement: float | None
    rows: int
    held_out: int
    refitted: bool
    passed_over: tuple[str, ...]
    doubts: tuple[str, ...]

    @property
    def features(self) -> np.ndarray:
        """The numbers of the features that the graph reads."""
        return np.unique(self.graph.input_index)

    def save(self, path: PathLike) -> None:
        """Write the graph to the `.npz` file at `path`."""
        self.graph.save(path)

    def summary(self) -> dict[str, str]:
        graph = self.graph
        task = self.graph.task
        name, form = ("Accuracy", ".1%") if task.classifies else ("R²", ".3f")
        unused = np.delete(np.array(graph.feature_names or range(graph.n_features)), self.features)
        rows = {
            **graph.summary(),
            "Task": f"one label among {first_few(np.array(task.classes))}" if task.classifies else str(task),
            "Features": f"{len(self.features):,}" + (f"; left out: {first_few(unused)}" if len(unused) else ""),
            **({"Ids and text, not read": ", ".join(self.passed_over)} if self.passed_over else {}),
            "Rows held out": f"{self.held_out:,} of {self.rows:,}"
            + ("; after these figures, training went on with all" if self.refitted else ""),
            name: f"{self.score.mean:{form}} ± {self.score.error:{form}}",
            "Digital baseline": f"{self.baseline.mean:{form}} ± {self.baseline.error:{form}}, with {HIDDEN} ReLUs",
        }
        if self.devices.devices > 1:
            rows["Among devices"] = f"± {self.score.spread:{form}}"
            rows["Yield"] = f"{self.devices.passing:.0%} of {self.devices.devices} devices"
        return rows | start_summary(self.start_disagreement)

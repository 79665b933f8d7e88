"""How close a graph's outputs are to those wanted: each over its own range, on one device or over many."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from spinloom.core.summary import Summarised
from spinloom.xy.task import Task, TaskKind

USELESS_ERROR = 0.1  # RMS, of an output's range.
LEAST_AGREEMENT = 0.9
LEAST_YIELD = 0.9


@dataclass(frozen=True, repr=False)
class Accuracy(Summarised):
    """Errors are those of the worst output, over its range, in the rows that stayed in the graph's range.

    Over several devices, the errors, the agreement and R² are means, and the spreads are standard deviations.

    Attributes:
        rows: How many were judged.
        out_of_range: How many of them left the graph's range.
        max_error: The largest error.
        rms_error: The root of the mean squared error.
        agreement: How often the labels are the same. None where there are no labels to read.
        output_range: Of the output with the largest RMS error.
        rms_errors: Of every output.
        r2: The lowest R² of any output that varies. None for a classifier.
        task: What the outputs are for.
        passing: The yield: the share of the devices without `failures`.
        devices: How many were built.
        rms_error_spread: Among them.
        agreement_spread: Likewise.
    """

    rows: int
    out_of_range: int
    max_error: float
    rms_error: float
    agreement: float | None
    output_range: float
    rms_errors: tuple[float, ...]
    r2: float | None
    task: TaskKind
    passing: float = 1.0
    devices: int = 1
    rms_error_spread: float = 0.0
    agreement_spread: float | None = None

    @classmethod
    def of(cls, outputs: np.ndarray, wanted: np.ndarray, task: Task, ranges: np.ndarray | None = None) -> "Accuracy":
        """Score one device. Rows out of range are NaN in `outputs`. The `ranges` are by default those of `wanted`."""
        beyond = np.isnan(outputs[:, 0])
        within = wanted if beyond.all() else wanted[~beyond]
        ranges = output_ranges(within, task) if ranges is None else ranges
        errors = np.full((1, len(ranges)), math.nan) if beyond.all() else np.abs(outputs - wanted)[~beyond]
        squares = np.mean(errors**2, axis=0)
        variance = within.var(axis=0)
        rms = np.sqrt(squares) / ranges
        varies = variance > (1e-6 * ranges) ** 2
        has_r2 = varies.any() and not task.classifies
        scores = cls(
            rows=len(wanted),
            out_of_range=int(beyond.sum()),
            max_error=float((errors / ranges).max()),
            rms_error=float(rms.max()),
            agreement=float(np.mean(agrees(outputs, wanted, task))) if task.has_labels(len(ranges)) else None,
            output_range=float(ranges[rms.argmax()]),
            rms_errors=tuple(rms.tolist()),
            r2=float(1 - (squares[varies] / variance[varies]).max()) if has_r2 else None,
            task=task.kind,
        )
        return replace(scores, passing=0.0) if scores.failures("", "") else scores

    @classmethod
    def over(cls, devices: Sequence["Accuracy"]) -> "Accuracy":
        """Join the scores of several devices on the same rows."""

        def each(name: str) -> np.ndarray:
            return np.array([getattr(device, name) for device in devices])

        first = devices[0]
        if len(devices) == 1:
            return first
        names = ("max_error", "rms_error", "agreement", "r2", "passing")
        means: dict[str, Any] = {name: float(each(name).mean()) for name in names if getattr(first, name) is not None}
        return replace(
            first,
            **means,
            rms_errors=tuple(each("rms_errors").mean(axis=0).tolist()),
            devices=len(devices),
            rms_error_spread=float(each("rms_error").std(ddof=1)),
            agreement_spread=None if first.agreement is None else float(each("agreement").std(ddof=1)),
        )

    def fields(self) -> dict[str, Any]:
        """The scores under their names in `--json`."""
        return {"yield" if name == "passing" else name: value for name, value in asdict(self).items()}

    def summary(self) -> dict[str, str]:
        return {"Rows checked": f"{self.rows:,}, of which {self.out_of_range:,} out of range", **self.scores()}

    def scores(self) -> dict[str, str]:
        """The part of the summary that holds the errors."""
        if self.out_of_range == self.rows:
            return {"Largest error": "unknown, since no row is in range"}
        classifies = Task(self.task).classifies
        scale = "the output range" if classifies or len(self.rms_errors) == 1 else "its own range, in the worst output"
        spread = f" ± {self.rms_error_spread:.1g}" if self.devices > 1 else ""
        rows = {"Largest error": f"{self.max_error:.2g} of {scale} (RMS {self.rms_error:.2g}{spread})"}
        if self.r2 is not None and self.r2 < 0.99995:
            rows["Lowest R²"] = f"{self.r2:.4g}"
        if self.agreement is not None:
            spread = f" ± {self.agreement_spread:.2%}" if self.devices > 1 else ""
            rows["Class agreement" if classifies else "Largest output agrees"] = f"{self.agreement:.2%}{spread}"
        if self.devices > 1:
            rows["Yield"] = f"{self.passing:.0%} of {self.devices} devices; ± is the spread among them"
        return rows

    def failures(self, where: str, reference: str) -> list[str]:
        """Where an error is to be expected, a sentence for each way in which the outputs are useless all the same."""
        found = []
        if is_useless(self.rms_error, self.rows - self.out_of_range):
            worst = int(np.argmax(self.rms_errors))
            scale = f"the range of output {worst}" if len(self.rms_errors) > 1 else "the output range"
            found.append(f"{where} the RMS error against {reference} is {self.rms_error:.2g} of {scale}.")
        least = LEAST_AGREEMENT * (1 - self.out_of_range / self.rows)
        if Task(self.task).classifies and self.agreement is not None and self.agreement < least:
            found.append(f"{where} only {self.agreement:.0%} of the classes agree with {reference}.")
        if self.devices > 1 and self.passing < LEAST_YIELD:
            found.append(f"{where} only {self.passing:.0%} of {self.devices} devices follow {reference} well enough.")
        return found


def is_useless(rms_error: float, rows: int) -> bool:
    """Whether an RMS error is above a tenth of the range, or within a standard error of that."""
    return rms_error * (1 + 1 / math.sqrt(2 * max(rows, 1))) > USELESS_ERROR


def output_ranges(values: np.ndarray, task: Task) -> np.ndarray:
    """The range of each output. Class scores share one, and a constant output is measured by the others' or itself."""
    ranges = np.ptp(values, axis=0)
    size = np.abs(values).max(axis=0)
    if task.classifies:
        ranges = np.full(len(ranges), np.ptp(values))
    fallback = np.maximum(size, ranges.max())
    return np.where(ranges > 1e-12 * size, ranges, np.where(fallback > 0, fallback, 1.0))


def agrees(outputs: np.ndarray, wanted: np.ndarray, task: Task) -> np.ndarray:
    """Whether each row has the wanted labels. A row of NaN has not; of exact ties for the largest, any will do."""
    if task.kind in (TaskKind.SEVERAL_LABELS, TaskKind.THRESHOLD):
        same = (task.labels(outputs) == task.labels(wanted)).reshape(len(wanted), -1).all(axis=1)
    else:
        same = wanted[np.arange(len(wanted)), outputs.argmax(axis=1)] == wanted.max(axis=1)
    return np.asarray(same & ~np.isnan(outputs[:, 0]))

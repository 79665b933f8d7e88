"""How close a graph's outputs are to those of its source model, and how much noise it bears."""

import math
from dataclasses import dataclass

import numpy as np

from spinloom.core.summary import Summarised
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.simulation import Machine

BEARABLE_ERROR = 0.01  # RMS, of the output range.


@dataclass(frozen=True, repr=False)
class Accuracy(Summarised):
    """Errors are relative to the range of the source's outputs, over the rows that stayed in the graph's range."""

    rows: int
    out_of_range: int
    max_error: float
    rms_error: float
    agreement: float | None  # How often the largest output is the same one. None for a single output.
    output_range: float

    @classmethod
    def of(cls, outputs: np.ndarray, wanted: np.ndarray) -> "Accuracy":
        """Rows out of range are NaN in `outputs`. Any further rows of `wanted` count only towards its range."""
        beyond = np.isnan(outputs[:, 0])
        within = wanted if beyond.all() else np.delete(wanted, np.flatnonzero(beyond), axis=0)
        output_range, wanted = float(np.ptp(within) or np.abs(within).max() or 1), wanted[: len(outputs)]
        errors = np.abs(outputs - wanted)[~beyond] / output_range if not beyond.all() else np.array([math.nan])
        agreement = float(np.mean(agrees(outputs, wanted) & ~beyond)) if wanted.shape[1] > 1 else None
        rms = float(np.sqrt(np.mean(errors**2)))
        return cls(len(wanted), int(beyond.sum()), float(errors.max()), rms, agreement, output_range)

    def summary(self) -> dict[str, str]:
        return {"Rows checked": f"{self.rows:,}, of which {self.out_of_range:,} out of range", **self.scores()}

    def scores(self) -> dict[str, str]:
        """The part of the summary that holds the errors."""
        if self.out_of_range == self.rows:
            return {"Largest error": "unknown, since no row is in range"}
        rows = {"Largest error": f"{self.max_error:.2g} of the output range (RMS {self.rms_error:.2g})"}
        return rows if self.agreement is None else {**rows, "Class agreement": f"{self.agreement:.2%}"}

    def failures(self, where: str, reference: str) -> list[str]:
        """Where an error is to be expected, a sentence for each way in which the outputs are useless all the same."""
        found = []
        if self.rms_error > 0.1:
            found.append(f"{where} the RMS error against {reference} is {self.rms_error:.2g} of the output range.")
        if self.agreement is not None and self.agreement < 0.9 * (1 - self.out_of_range / self.rows):
            found.append(f"{where} only {self.agreement:.0%} of the classes agree with {reference}.")
        return found


def agrees(outputs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Whether each row's largest output is a largest one of the source: of exact ties, any will do."""
    return np.asarray(wanted[np.arange(len(wanted)), outputs.argmax(axis=1)] == wanted.max(axis=1))


def noise_limit(graph: SpinGraph, rows: np.ndarray, output_range: float, seed: int) -> float:
    """The phase noise in radians that moves the outputs by BEARABLE_ERROR, by secant steps on log scales."""
    clean = Machine(graph).outputs(rows)[0]
    noise, passed, failed = (1e-12 if graph.hardware.is_exact else 1e-3), 1e-18, 3.0
    for _ in range(12):
        noisy = Machine(graph, Hardware(phase_noise=noise), seed).outputs(rows)[0]
        ratio = float(np.sqrt(np.mean((noisy - clean) ** 2))) / (BEARABLE_ERROR * output_range) + 1e-12
        if 0.7 < ratio < 1.4:
            return noise / ratio
        passed, failed = (noise, failed) if ratio < 1 else (passed, noise)
        noise = noise / ratio if passed < noise / ratio < failed else math.sqrt(passed * failed)
    return passed

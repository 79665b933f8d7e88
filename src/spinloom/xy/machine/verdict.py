"""Judge a graph on its hardware: over many devices, against what it does on a flawless one."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spinloom.xy.data.accuracy import Accuracy, agrees, output_ranges
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.probes import probe_samples
from spinloom.xy.machine.simulation import Machine, Settled
from spinloom.xy.rows import evenly, in_range

FEWEST_DEVICES, MOST_DEVICES = 8, 40
WORK = 4e9  # Couplings × rows × devices: about a second.
ROWS_FOR_A_RANGE = 30
BEARABLE_ERROR = 0.01  # RMS, of an output's range.
MOST_NOISE = 3.0  # rad. The search for the noise that a graph bears ends here.
RIVAL_STARTS = 0.02  # The share of the rows in which two starts may rest at different answers.


def flawless(graph: SpinGraph) -> Hardware:
    """The hardware on which a graph does what it was made for: without noise or unknown flaws.

    Back-action that the graph was tuned or trained with belongs to its design, as do the flaws it was corrected for.
    """
    made_for = graph.hardware
    hardware = Hardware("ideal", calibrated=made_for.calibrated, coupling_rate=made_for.rate)
    if len(graph.record.output_low):
        return replace(hardware, back_coupling=made_for.back_coupling, pump=made_for.pump)
    return hardware


def intended(graph: SpinGraph, rows: np.ndarray, seed: int = 0) -> Settled:
    """What the graph gives on `flawless` hardware. Whether a row is out of range depends on this, not on the noise."""
    return Machine(graph, flawless(graph), seed).outputs(rows)


def ranges_of(graph: SpinGraph, values: np.ndarray) -> np.ndarray:
    """Each output's range in these rows. Where they are few or all alike, its range on typical samples."""
    typical = np.array([graph.record.output_low, graph.record.output_high])
    if not typical.size:
        typical = intended(graph, probe_samples(graph)).outputs if len(values) < ROWS_FOR_A_RANGE else values
    wide = output_ranges(np.vstack([values, typical]), graph.task)
    if len(values) < ROWS_FOR_A_RANGE:
        return wide
    return np.where(np.ptp(values, axis=0) > 0.01 * wide, output_ranges(values, graph.task), wide)


def on_devices(graph: SpinGraph, hardware: Hardware, rows: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """The outputs of as many devices as are worth building: one, if all are alike."""
    for device in range(_device_count(graph, hardware, len(rows), WORK)):
        yield Machine(graph, hardware, MOST_DEVICES * seed + device).outputs(rows).outputs


def _device_count(graph: SpinGraph, hardware: Hardware, rows: int, work: float) -> int:
    affordable = work / (rows * (graph.couplings + 8 * graph.n_spins))
    return int(np.clip(affordable, FEWEST_DEVICES, MOST_DEVICES)) if hardware.varies else 1


def judge(
    graph: SpinGraph, hardware: Hardware, rows: np.ndarray, wanted: np.ndarray, beyond: np.ndarray, seed: int
) -> Accuracy:
    """Score the devices against the `wanted` outputs. `beyond` marks the rows that are out of range."""
    ranges = ranges_of(graph, in_range(wanted, beyond))
    if hardware.varies:
        most = max(500, int(WORK / (FEWEST_DEVICES * graph.couplings)))
        rows, wanted, beyond = (evenly(each, min(most, 5000)) for each in (rows, wanted, beyond))
    devices = on_devices(graph, hardware, rows, seed)
    return Accuracy.over(
        [Accuracy.of(np.where(beyond[:, None], np.nan, y), wanted, graph.task, ranges) for y in devices]
    )


def start_disagreement(graph: SpinGraph, hardware: Hardware, rows: np.ndarray, seed: int) -> float | None:
    """The share of the rows in which two random starts rest at other labels, or over 1% of a range apart.

    None if couplings run one way, so that there is one answer.
    """
    if not (graph.reciprocal or hardware.back_coupling):
        return None
    quiet = hardware.without_noise()
    rows = evenly(rows, 2000)
    first, second = (Machine(graph, quiet, seed, trial).outputs(rows).outputs for trial in (1, 2))
    if graph.task.classifies:
        return float(np.mean(~agrees(first, second, graph.task)))
    return float(np.mean((np.abs(first - second) > BEARABLE_ERROR * ranges_of(graph, first)).any(axis=1)))


def start_summary(disagreement: float | None) -> dict[str, str]:
    """The line of a summary for a `start_disagreement`, if there is one."""
    return {} if disagreement is None else {"Two starts disagree": f"in {disagreement:.2%} of the rows"}


def start_doubts(disagreement: float | None) -> list[str]:
    """A sentence if a `start_disagreement` is too large."""
    if disagreement is None or disagreement <= RIVAL_STARTS:
        return []
    return [f"Two random starts come to rest at different answers in {disagreement:.1%} of the rows."]


def borne(graph: SpinGraph, rows: np.ndarray, key: str, most: float, seed: int = 0) -> float:
    """The value, up to `most`, of a key of the hardware that moves the worst output by BEARABLE_ERROR.

    It is found by secant steps on log scales.
    """
    base = replace(flawless(graph), pump=graph.hardware.pump)
    if key != "phase_noise":  # A static flaw needs devices that are drawn, not the one that was measured.
        base = replace(base, calibrated=False)
    clean = Machine(graph, base, seed).outputs(rows).outputs
    allowed = BEARABLE_ERROR * ranges_of(graph, clean)
    value = most * (1e-12 if graph.hardware.is_exact else 1e-3)
    passed = 1e-18
    failed = most
    for _ in range(12):
        flawed = replace(base, **{key: value})  # type: ignore[arg-type]
        devices = range(seed, seed + _device_count(graph, flawed, len(rows), WORK / 100))
        moved = [Machine(graph, flawed, device).outputs(rows).outputs - clean for device in devices]
        ratio = float((np.sqrt(np.mean(np.square(moved), axis=(0, 1))) / allowed).max()) + 1e-12
        if 0.7 < ratio < 1.4:
            return min(value / ratio, most)
        if ratio < 1:
            passed = value
        else:
            failed = value
        value = value / ratio if passed < value / ratio < failed else math.sqrt(passed * failed)
    return passed

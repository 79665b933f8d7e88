"""Which inputs to measure for a calibration, and what is known of a device before it."""

from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.errors import InputError, whole_number
from spinloom.core.limits import check_memory
from spinloom.core.summary import Summarised
from spinloom.core.threads import serial_blas
from spinloom.xy.correction.balance import covariance, neighbourhoods
from spinloom.xy.correction.fitting import Flaws, Readings
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph, wrap
from spinloom.xy.machine.device import Device
from spinloom.xy.machine.running import GraphLike, as_graph
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import flawless

UNDETERMINED = 0.5  # The share of its variance that is left of a flaw which counts as not determined.
LEAST_READING_ERROR = 1e-4  # rad
FEWEST_GAPS = 10  # Between measured references, to judge that error by.
CHOOSING_ROUNDS = 5
CANDIDATES = 4  # For each row that is wanted.
MOST_ROWS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Survey(Summarised):
    """The inputs to set for a calibration, and what measuring every spin in them will leave open.

    Attributes:
        graph: The graph that it is for.
        rows: Shaped (samples, features).
        undetermined_couplings: Places in the graph's arrays.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> xy.survey(graph, x, count=50).rows.shape
    (50, 2)
    """

    graph: SpinGraph
    rows: np.ndarray
    undetermined_couplings: np.ndarray

    def summary(self) -> dict[str, str]:
        return {
            "Inputs to set": f"{len(self.rows):,} rows; measure all {self.graph.n_spins:,} spins in each",
            **undetermined_summary(self.graph, self.undetermined_couplings),
        }


def survey(graph: GraphLike, samples: Samples, count: int = 1000, *, seed: int = 0) -> Survey:
    """Choose the inputs whose phases will say most about a device.

    Args:
        graph: A graph, a result that holds one, or its file.
        samples: Typical inputs. If they are few, rows are added that take each feature from one of two samples.
        count: The rows that will be measured.
        seed: For those rows.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> len(xy.survey(graph, x[:20], count=100).rows)
    100
    """
    graph = as_graph(graph)
    count = whole_number("the number of rows", count, 1, MOST_ROWS)
    given = graph.rows(samples)
    random = np.random.default_rng(seed)
    size = CANDIDATES * count
    check_rows(graph, size)
    first, second = (given[random.integers(len(given), size=size)] for _ in range(2))
    spliced = np.where(random.random(first.shape) < 0.25, second, first)
    pool = np.vstack([random.permutation(given)[:size], spliced])[:size]
    states = Machine(graph, flawless(graph), seed).states(pool)
    if states.out_of_range.all():
        raise InputError("Expected samples within the range where the graph holds; every row is outside it.")
    pool = pool[~states.out_of_range]
    spins = np.exp(1j * states.phase[~states.out_of_range].T)
    device = design_of(graph)
    readings = Readings(device, pool, spins, np.ones(spins.shape, bool), reading_error(graph))
    flaws = prior_flaws(device)
    chosen = np.zeros(0, int)
    doubt = np.ones(graph.couplings + graph.n_spins)
    with serial_blas():
        for wanted in [*np.linspace(0, count, CHOOSING_ROUNDS + 1)[1:].astype(int), count]:
            news = np.zeros(len(pool))  # What each row would add to those chosen, in nats.
            for around in neighbourhoods(device):
                unknowns, matrix, _ = readings.equations(around, flaws, spins)
                left = covariance(matrix[chosen])
                news += np.log1p(((matrix @ left) * matrix).sum(axis=1).clip(0)) if len(chosen) else 0
                doubt[unknowns] = np.minimum(doubt[unknowns], left.diagonal())
            news[chosen] = -1
            chosen = np.append(chosen, np.resize(np.argsort(-news, kind="stable"), wanted - len(chosen)))
    return Survey(graph, pool[chosen], np.flatnonzero(doubt[: graph.couplings] > UNDETERMINED))


def design_of(graph: SpinGraph) -> Device:
    """The device that the graph was meant for, with its hardware's noise."""
    return replace(Device.build(graph, graph.hardware.without_flaws()), hardware=graph.hardware)


def prior_flaws(design: Device) -> Flaws:
    """The spreads that the hardware of a `design` states, and no flaw known."""
    return Flaws.unknown(design, design.hardware.coupling_disorder, design.hardware.detuning_spread)


def reading_error(graph: SpinGraph, phase: np.ndarray | None = None) -> float:
    """The scatter among the measured references, which have no noise of their own; or else a guess."""
    gaps = np.zeros(0) if phase is None else np.diff(wrap(phase[:, graph.reference_spin] - graph.reference_phase))
    gaps = gaps[~np.isnan(gaps)]
    error = float(np.sqrt(np.mean(gaps**2) / 2)) if len(gaps) >= FEWEST_GAPS else graph.hardware.phase_noise / 3
    return max(error, LEAST_READING_ERROR)


def check_rows(graph: SpinGraph, rows: int) -> None:
    """Refuse so many `rows` that the phases of a `graph` would not fit in memory."""
    check_memory(f"the phases of {rows:,} rows", 80 * rows * graph.n_spins, "Use fewer rows.")


def undetermined_summary(graph: SpinGraph, couplings: np.ndarray) -> dict[str, str]:
    """The line of a summary for the `couplings` of a `graph` that are not determined."""
    reason = "; phases fix only the ratios of a spin's couplings, and the sum of those from sources that move alike"
    return {"Couplings not determined": f"{len(couplings):,} of {graph.couplings:,}{reason if len(couplings) else ''}"}

"""Projector Monte Carlo: samples of the true ground state φ of a Hamiltonian without a sign problem.

Walkers that move under a guide Ψ, and are resampled by their weights, come to follow Ψφ. The ancestors that they had a
long time ago follow φ² (Calandra Buonaura and Sorella, PRB 57, 11446). Work is counted in local energies.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.special

from spinloom.core.threads import parallel_map, pieces
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.sampling.walks import Walk
from spinloom.nqs.system.hamiltonian import Hamiltonian

STRIDES = 4  # Snapshots in one projection time.
RELAXATIONS = 4  # The projection time, in relaxation times. It leaves 2% of the guide's error.
_WEIGHT_VARIANCE = 0.4  # Of the log weights, before a resampling. Each resampling adds noise of its own.
_LARGEST_VARIANCE = 2.0  # One walker near a node of the guide must not set the pace.
_SPINS_AT_ONCE = 2**16
_PILOT_STRIDES = 24
_PILOT_RELAXATIONS = 8  # A shorter run still has the quick relaxation of its guide.
_FEWEST_AT_ONCE = 64

Probes = Callable[[np.ndarray], np.ndarray]


class Walkers:
    """Independent populations of equal size, whose `spins` are shaped (populations, walkers, sites).

    Attributes:
        energies: The local energy of each walker.
        log_weights: Of the walkers, normalised within each population.
        work: So far.
        diffusion: How fast the variance of a walker's log weight grows, which is about twice the guide's energy error.
    """

    def __init__(self, walk: Walk, spins: np.ndarray, rng: np.random.Generator, diffusion: float) -> None:
        self.spins = spins.astype(np.float32)
        self.energies = np.zeros(spins.shape[:2])
        self.log_weights: np.ndarray = np.full(spins.shape[:2], -math.log(spins.shape[1]))
        self.work = 0.0
        self.diffusion = diffusion
        self._walk = walk
        self._rng = rng

    def advance(self, duration: float) -> tuple[np.ndarray, np.ndarray]:
        """Project for an imaginary time `duration`. Return each walker's ancestor, and each population's log growth."""
        populations, count = self.log_weights.shape
        steps = max(1, math.ceil(2 * duration * self.diffusion / _WEIGHT_VARIANCE))
        ancestors = np.tile(np.arange(count), (populations, 1))
        growth = np.zeros(populations)
        rows = np.arange(populations)[:, None]
        variance = 0.0
        for _ in range(steps):
            gains = self._move(duration / steps)
            variance += min(_LARGEST_VARIANCE, float(gains.var()))
            totals = scipy.special.logsumexp(self.log_weights + gains, axis=1)
            self.log_weights += gains - totals[:, None]
            growth += totals
            if self.log_weights.var() > _WEIGHT_VARIANCE:
                chosen = self.drawn()
                self.spins = self.spins[rows, chosen]
                self.energies = self.energies[rows, chosen]
                self.log_weights[:] = -math.log(count)
                ancestors = ancestors[rows, chosen]
        self.diffusion = variance / duration
        return ancestors, growth

    def drawn(self) -> np.ndarray:
        """As many walkers of each population as it has, drawn systematically by their weights."""
        populations, count = self.log_weights.shape
        offsets = np.arange(populations)[:, None]
        marks = offsets + (np.arange(count) + self._rng.random((populations, 1))) / count
        ends = offsets + np.exp(self.log_weights).cumsum(axis=1)
        return np.asarray((ends.ravel().searchsorted(marks) - count * offsets).clip(0, count - 1))

    def _move(self, duration: float) -> np.ndarray:
        """Let the threads share the walkers. Return what their log weights gain."""
        rows = self.spins.reshape(-1, self.spins.shape[2])
        parts = pieces(len(rows), min(-(-len(rows) // 2), max(_FEWEST_AT_ONCE, _SPINS_AT_ONCE // rows.shape[1])))
        tasks = zip(parts, self._rng.spawn(len(parts)), strict=True)
        walked = parallel_map(lambda task: self._walk(rows[task[0]], duration, task[1]), tasks)
        self.energies = np.concatenate([each.energies for each in walked]).reshape(self.energies.shape)
        self.work += sum(each.work for each in walked)
        return np.concatenate([each.log_weights for each in walked]).reshape(self.energies.shape)


@dataclass(frozen=True)
class Pilot:
    """What a short run has learnt, and the `spins` (walkers, sites) where it ended.

    `relaxation` is the imaginary time in which the slowest probe forgets its value, or a lower bound on it unless the
    run `is_long_enough`. `work_rate` is that of one walker for a unit of time, and `work` what the run took.
    """

    walk: Walk
    spins: np.ndarray
    relaxation: float
    is_long_enough: bool
    diffusion: float
    work_rate: float
    work: float

    @property
    def lineage(self) -> float:
        """About how many walkers share one ancestor after the projection time. The work grows in proportion."""
        return 1 + self.diffusion * RELAXATIONS * self.relaxation


def pilot(
    hamiltonian: Hamiltonian,
    guide: Ratios,
    spins: np.ndarray,
    probes: Probes,
    most_work: float,
    longest_lineage: float,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> Pilot:
    """Project ever longer, until the `probes` relax along the walkers' lineages or a limit is reached.

    Args:
        hamiltonian: One without a sign problem.
        guide: The ratios of the guide.
        spins: Samples of the guide, shaped (walkers, sites).
        probes: Turns configurations into slow observables, shaped (configurations, probes).
        most_work: It stops before it passes this.
        longest_lineage: It also stops once it is clear that `Pilot.lineage` will pass this.
        rng: The source of randomness.
        report: Is told the work so far.
    """
    walk = Walk(hamiltonian, guide, spins)
    walkers = Walkers(walk, spins[None], rng, hamiltonian.excitation_energy)
    shortest = 2 / hamiltonian.excitation_energy
    stride = shortest / 3
    while True:
        before = walkers.work
        lineages = np.empty((0, *probes(spins).shape))
        for _ in range(_PILOT_STRIDES):
            ancestors = walkers.advance(stride)[0][0]
            lineages = np.concatenate([lineages[:, ancestors], probes(walkers.spins[0])[None]])
            report(walkers.work)
        strides = _relaxation(lineages)
        is_long_enough = strides <= _PILOT_STRIDES / _PILOT_RELAXATIONS
        spent = walkers.work - before
        rate = spent / (len(spins) * _PILOT_STRIDES * stride)
        relaxation = max(shortest, strides * stride)
        learnt = Pilot(walk, walkers.spins[0], relaxation, is_long_enough, walkers.diffusion, rate, walkers.work)
        if is_long_enough or walkers.work + 2 * spent > most_work or learnt.lineage > longest_lineage:
            return learnt
        stride *= 2


class Snapshot(NamedTuple):
    """The ancestors of all walkers a whole projection time ago, and half of it ago, as (populations, walkers, sites).

    `weights` of the populations undo the bias of holding their sizes fixed. `energies` are their mixed estimates.
    """

    whole: np.ndarray
    half: np.ndarray
    weights: np.ndarray
    energies: np.ndarray


def snapshots(walkers: Walkers, time: float, report: Callable[[float], None]) -> Iterator[Snapshot]:
    """Advance `walkers` that already follow Ψφ for ever, with the projection time `time`. `report` is told the work."""
    past: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=STRIDES)
    growths: deque[np.ndarray] = deque(maxlen=2 * STRIDES)
    rows = np.arange(len(walkers.spins))[:, None]
    while True:
        spins = walkers.spins.astype(np.int8)
        ancestors, growth = walkers.advance(time / STRIDES)
        past.append((spins, ancestors))
        growths.append(growth)
        report(walkers.work)
        if len(growths) <= STRIDES + STRIDES // 4:  # Populations that began alike have then parted.
            continue
        line = walkers.drawn()
        lineage = []
        for spins, ancestors in reversed(past):
            line = ancestors[rows, line]
            lineage.append((spins, line))
        whole, half = (spins[rows, line] for spins, line in (lineage[-1], lineage[STRIDES // 2 - 1]))
        weights = len(rows) * scipy.special.softmax(np.sum(growths, axis=0))
        yield Snapshot(whole, half, weights, np.vecdot(np.exp(walkers.log_weights), walkers.energies))


def _relaxation(lineages: np.ndarray) -> float:
    """The strides in which the slowest autocorrelation falls to 1/e, from values shaped (strides, walkers, probes)."""
    lags = np.arange(1, len(lineages) // 2 + 1)
    slowest = 0.0
    for probe in np.moveaxis(lineages, 2, 0):
        if probe.std() <= 1e-6 * abs(probe).max():
            continue
        left = np.array([1 - np.mean((probe[lag:] - probe[:-lag]) ** 2) / (2 * probe.var()) for lag in lags])
        first = int(np.append(left[:-1] < 1 / math.e, True).argmax())
        slowest = max(slowest, lags[first] / -math.log(np.clip(left[first], 0.05, 0.9)))
    return float(slowest)

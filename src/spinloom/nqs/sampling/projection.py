"""Projector Monte Carlo: samples of the true ground state φ of a Hamiltonian without a sign problem.

Under a guide Ψ, a walker leaves s at the rates |H(s', s) Ψ(s')/Ψ(s)| and gains the weight exp(-∫ E_loc dτ). Time is
continuous, so there is no error from a time step. The walkers come to follow Ψφ, and the ancestors that they had a
long time ago follow φ² (Calandra Buonaura and Sorella, PRB 57, 11446).
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.special

from spinloom.core.threads import kernel, parallel_map, pieces
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.system.hamiltonian import Hamiltonian

STRIDES = 8  # Snapshots in one projection time.
RELAXATIONS = 4  # The projection time, in relaxation times. It leaves 2% of the guide's error.
_WEIGHT_VARIANCE = 0.2  # What the logarithms of the weights may gain between two resamplings.
_SPINS_AT_ONCE = 2**16
_PILOT_STRIDES = 16
_LANES = 64

Probes = Callable[[np.ndarray], np.ndarray]


class Walkers:
    """Independent populations of equal size, whose `spins` are shaped (populations, walkers, sites).

    Attributes:
        energies: The local energy of each walker.
        hops: How many moves all have made so far, which measures the work.
        diffusion: How fast the variance of a walker's log weight grows, which is about twice the guide's energy error.
    """

    def __init__(
        self, hamiltonian: Hamiltonian, guide: Ratios, spins: np.ndarray, rng: np.random.Generator, diffusion: float
    ) -> None:
        self.spins = spins.astype(np.float32)
        self.energies = np.zeros(spins.shape[:2])
        self.hops = 0
        self.diffusion = diffusion
        self._connections = hamiltonian.connections
        self._ratios, self._sizes = guide.rates(hamiltonian.connections)
        self._rng = rng

    def advance(self, duration: float) -> tuple[np.ndarray, np.ndarray]:
        """Project for an imaginary time `duration`. Return each walker's ancestor, and each population's log growth."""
        populations, count, sites = self.spins.shape
        steps = max(1, math.ceil(duration * self.diffusion / _WEIGHT_VARIANCE))
        ancestors = np.tile(np.arange(count), (populations, 1))
        growth = np.zeros(populations)
        rows = np.arange(populations)[:, None]
        parts = pieces(populations * count, min(-(-populations * count // 2), max(_LANES, _SPINS_AT_ONCE // sites)))
        variance = 0.0
        for _ in range(steps):
            flat = self.spins.reshape(-1, sites)
            tasks = [(flat[part], duration / steps, rng) for part, rng in zip(parts, self._rng.spawn(len(parts)))]  # noqa: B905
            log_weights, energies, hops = zip(*parallel_map(lambda task: self._walk(*task), tasks), strict=True)
            logs = np.concatenate(log_weights).reshape(populations, count)
            totals = scipy.special.logsumexp(logs, axis=1)
            chosen = _resampled(np.exp(logs - totals[:, None]), self._rng)
            self.spins = self.spins[rows, chosen]
            self.energies = np.concatenate(energies).reshape(populations, count)[rows, chosen]
            self.hops += sum(hops)
            ancestors = ancestors[rows, chosen]
            growth += totals - math.log(count)
            variance += min(1.0, float(logs.var()))  # One walker near a node of the guide must not set the pace.
        self.diffusion = variance / duration
        return ancestors, growth

    def _walk(self, spins: np.ndarray, duration: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        """Move `spins` in place. Return their log weights, their last local energies and the number of hops."""
        clocks = _Clocks(np.full(len(spins), duration), np.zeros(len(spins)), np.zeros(len(spins)))
        active, moving = np.arange(len(spins)), spins.copy()
        hops = 0
        while len(active):
            hops += len(active)
            ratios = self._ratios(moving)
            diagonal = self._connections.diagonal(moving)
            random = rng.random((2, len(active)))
            choose = _choose_by_rows if ratios.flags.c_contiguous else _choose_by_columns
            totals, chosen = choose(ratios, self._sizes, random[0])
            left = _hop(spins, moving, active, self._connections.moves, chosen, totals, diagonal, random[1], clocks)
            active, moving = active[:left], moving[:left]
        return clocks.log_weights, clocks.energies, hops


class _Clocks(NamedTuple):
    time_left: np.ndarray
    log_weights: np.ndarray
    energies: np.ndarray


@dataclass(frozen=True)
class Pilot:
    """What a short run has learnt, and the `spins` (walkers, sites) where it ended.

    `relaxation` is the imaginary time in which the slowest probe forgets its value, or a lower bound on it unless the
    run `is_long_enough`. `hop_rate` counts the hops of one walker in unit time, and `hops` those that the run took.
    """

    spins: np.ndarray
    relaxation: float
    is_long_enough: bool
    diffusion: float
    hop_rate: float
    hops: int


def pilot(
    hamiltonian: Hamiltonian,
    guide: Ratios,
    spins: np.ndarray,
    probes: Probes,
    most_hops: float,
    rng: np.random.Generator,
    report: Callable[[int], None],
) -> Pilot:
    """Project ever longer, until the `probes` relax along the walkers' lineages or `most_hops` would be passed.

    Args:
        hamiltonian: One without a sign problem.
        guide: The ratios of the guide.
        spins: Samples of the guide, shaped (walkers, sites).
        probes: Turns configurations into slow observables, shaped (configurations, probes).
        most_hops: The limit on the work.
        rng: The source of randomness.
        report: Is told the hops so far.
    """
    walkers = Walkers(hamiltonian, guide, spins[None], rng, hamiltonian.excitation_energy)
    shortest = 2 / hamiltonian.excitation_energy
    stride = shortest / 4
    while True:
        before = walkers.hops
        lineages = np.empty((0, *probes(spins).shape))
        for _ in range(_PILOT_STRIDES):
            ancestors = walkers.advance(stride)[0][0]
            lineages = np.concatenate([lineages[:, ancestors], probes(walkers.spins[0])[None]])
            report(walkers.hops)
        strides = _relaxation(lineages)
        is_long_enough = strides <= _PILOT_STRIDES / 4
        spent = walkers.hops - before
        if is_long_enough or walkers.hops + 2 * spent > most_hops:
            rate = spent / (len(spins) * _PILOT_STRIDES * stride)
            relaxation = max(shortest, strides * stride)
            return Pilot(walkers.spins[0], relaxation, is_long_enough, walkers.diffusion, rate, walkers.hops)
        stride *= 2


class Snapshot(NamedTuple):
    """The ancestors of all walkers a whole projection time ago, and half of it ago, as (populations, walkers, sites).

    `weights` of the populations undo the bias of holding their sizes fixed. `energies` are their mixed estimates.
    """

    whole: np.ndarray
    half: np.ndarray
    weights: np.ndarray
    energies: np.ndarray


def snapshots(walkers: Walkers, time: float, report: Callable[[int], None]) -> Iterator[Snapshot]:
    """Advance `walkers` that already follow Ψφ for ever, with the projection time `time`. `report` is told the hops."""
    past: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=STRIDES)
    growths: deque[np.ndarray] = deque(maxlen=2 * STRIDES)
    rows = np.arange(len(walkers.spins))[:, None]
    while True:
        spins = walkers.spins.astype(np.int8)
        ancestors, growth = walkers.advance(time / STRIDES)
        past.append((spins, ancestors))
        growths.append(growth)
        report(walkers.hops)
        if len(growths) < STRIDES + STRIDES // 2:  # Populations that began alike have then parted.
            continue
        line = np.arange(spins.shape[1])[None]
        lineage = []
        for spins, ancestors in reversed(past):
            line = ancestors[rows, line]
            lineage.append((spins, line))
        whole, half = (spins[rows, line] for spins, line in (lineage[-1], lineage[STRIDES // 2 - 1]))
        weights = len(rows) * scipy.special.softmax(np.sum(growths, axis=0))
        yield Snapshot(whole, half, weights, walkers.energies.mean(axis=1))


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


def _resampled(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling within each row of `weights`, which sums to 1. Equal weights lose no walker."""
    populations, count = weights.shape
    offsets = np.arange(populations)[:, None]
    marks = offsets + (np.arange(count) + rng.random((populations, 1))) / count
    return np.asarray(
        ((offsets + weights.cumsum(axis=1)).ravel().searchsorted(marks) - count * offsets).clip(0, count - 1)
    )


@kernel
def _choose_by_rows(ratios: np.ndarray, sizes: np.ndarray, random: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's total rate, and a move drawn by its rate. The samples fill the vector lanes."""
    moves, samples = ratios.shape
    totals, chosen = np.zeros(samples), np.zeros(samples, np.int64)
    for move in range(moves):
        size = sizes[move]
        for sample in range(samples):
            totals[sample] += size * abs(ratios[move, sample])
    left = totals * random
    for move in range(moves - 1):
        size = sizes[move]
        for sample in range(samples):
            left[sample] -= size * abs(ratios[move, sample])
            chosen[sample] += left[sample] >= 0
    return totals, chosen


@kernel
def _choose_by_columns(ratios: np.ndarray, sizes: np.ndarray, random: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same where each sample's ratios are consecutive in memory."""
    moves, samples = ratios.shape
    totals, chosen = np.empty(samples), np.empty(samples, np.int64)
    for sample in range(samples):
        total = 0.0
        for move in range(moves):
            total += sizes[move] * abs(ratios[move, sample])
        left, move = total * random[sample] - sizes[0] * abs(ratios[0, sample]), 0
        while left >= 0 and move < moves - 1:
            move += 1
            left -= sizes[move] * abs(ratios[move, sample])
        totals[sample], chosen[sample] = total, move
    return totals, chosen


@kernel
def _hop(
    spins: np.ndarray,
    moving: np.ndarray,
    active: np.ndarray,
    moves: np.ndarray,
    chosen: np.ndarray,
    totals: np.ndarray,
    diagonal: np.ndarray,
    random: np.ndarray,
    clocks: _Clocks,
) -> int:
    """Let each moving walker wait and hop. One whose time is up returns to `spins`, and the last takes its row."""
    left, sites = moving.shape
    for row in range(left - 1, -1, -1):
        walker, energy = active[row], diagonal[row] - totals[row]
        wait = -np.log1p(-random[row]) / totals[row]
        if wait < clocks.time_left[walker]:
            clocks.time_left[walker] -= wait
            clocks.log_weights[walker] -= wait * energy
            for place in range(moves.shape[1]):
                if moves[chosen[row], place] < sites:
                    moving[row, moves[chosen[row], place]] *= -1
        else:
            clocks.log_weights[walker] -= clocks.time_left[walker] * energy
            clocks.energies[walker] = energy
            left -= 1
            active[row] = active[left]
            for site in range(sites):
                spins[walker, site] = moving[row, site]
                moving[row, site] = moving[left, site]
    return int(left)

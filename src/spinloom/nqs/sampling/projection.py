"""Projector Monte Carlo: samples of the true ground state φ of a Hamiltonian without a sign problem.

Walkers that move under a guide Ψ, and are resampled by their weights, come to follow Ψφ. The ancestors that they had a
long time ago follow φ² (Calandra Buonaura and Sorella, PRB 57, 11446).
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
import scipy.special

from spinloom.core.threads import parallel_map, pieces
from spinloom.nqs.sampling.walks import Walk

STRIDES = 4  # Snapshots in one projection time.
WARM_UP_STRIDES = STRIDES + 1  # They give no snapshot. Populations that began alike have then parted.
_WEIGHT_VARIANCE = 0.4  # Of the log weights, before a resampling. Each resampling adds noise of its own.
_STEP_VARIANCE = 0.5  # What one step adds to it, at most.
_LARGEST_VARIANCE = 2.0  # One walker near a node of the guide must not set the pace.
_SPINS_AT_ONCE = 2**16
_FEWEST_AT_ONCE = 64


class Walkers:
    """Independent populations of equal size, whose `spins` are shaped (populations, walkers, sites).

    Attributes:
        energies: The local energy of each walker.
        log_weights: Of the walkers, normalised within each population.
        seconds: The work so far, as the walks count it.
        diffusion: How fast the variance of a walker's log weight grows within a step.
        rng: The source of all their randomness.
    """

    def __init__(self, spins: np.ndarray, diffusion: float, rng: np.random.Generator) -> None:
        self.spins = spins.astype(np.int8)
        self.energies = np.zeros(spins.shape[:2])
        self.log_weights: np.ndarray = np.full(spins.shape[:2], -math.log(spins.shape[1]))
        self.seconds = 0.0
        self.diffusion = diffusion
        self.rng = rng

    @property
    def mixed_energies(self) -> np.ndarray:
        """Each population's estimate of ⟨Ψ|H|φ⟩/⟨Ψ|φ⟩, which is the energy of φ."""
        return np.asarray(np.vecdot(np.exp(self.log_weights), self.energies))

    def advance(self, walk: Walk, duration: float) -> tuple[np.ndarray, np.ndarray]:
        """Project for an imaginary time `duration`. Return each walker's ancestor, and each population's log growth."""
        populations, count = self.log_weights.shape
        ancestors = np.tile(np.arange(count), (populations, 1))
        growth = np.zeros(populations)
        rows = np.arange(populations)[:, None]
        time_left = duration
        while time_left > 0:
            step = time_left / max(1, math.ceil(time_left * self.diffusion / _STEP_VARIANCE))
            time_left -= step
            gains = self._move(walk, step)
            self.diffusion = (self.diffusion + min(_LARGEST_VARIANCE, float(gains.var())) / step) / 2
            totals = scipy.special.logsumexp(self.log_weights + gains, axis=1)
            self.log_weights += gains - totals[:, None]
            growth += totals
            if self.log_weights.var() > _WEIGHT_VARIANCE:
                chosen = self.drawn(count)
                self.spins = self.spins[rows, chosen]
                self.energies = self.energies[rows, chosen]
                self.log_weights[:] = -math.log(count)
                ancestors = ancestors[rows, chosen]
        return ancestors, growth

    def drawn(self, count: int) -> np.ndarray:
        """The places of `count` walkers of each population, drawn systematically by their weights."""
        populations, size = self.log_weights.shape
        offsets = np.arange(populations)[:, None]
        marks = offsets + (np.arange(count) + self.rng.random((populations, 1))) / count
        ends = offsets + np.exp(self.log_weights).cumsum(axis=1)
        return np.asarray((ends.ravel().searchsorted(marks) - size * offsets).clip(0, size - 1))

    def _move(self, walk: Walk, duration: float) -> np.ndarray:
        """Let the threads share the walkers. Return what their log weights gain."""
        rows = self.spins.reshape(-1, self.spins.shape[2])
        parts = pieces(len(rows), max(_FEWEST_AT_ONCE, _SPINS_AT_ONCE // rows.shape[1]))
        tasks = zip(parts, self.rng.spawn(len(parts)), strict=True)
        walked = parallel_map(lambda task: walk(rows[task[0]], duration, task[1]), tasks)
        self.spins = rows.reshape(self.spins.shape)
        self.energies = np.concatenate([each.energies for each in walked]).reshape(self.energies.shape)
        self.seconds += sum(each.seconds for each in walked)
        return np.concatenate([each.log_weights for each in walked]).reshape(self.energies.shape)


class Snapshot(NamedTuple):
    """The ancestors of some walkers a whole projection time ago, and half of it ago, as (populations, walkers, sites).

    `weights` of the populations undo the bias of holding their sizes fixed. `energies` are their mixed estimates.
    """

    whole: np.ndarray
    half: np.ndarray
    weights: np.ndarray
    energies: np.ndarray


class Genealogy:
    """The past of `walkers` that follow Ψφ, over the projection `time`. `energy` is roughly that of φ."""

    def __init__(self, walkers: Walkers, time: float, energy: float) -> None:
        self.walkers = walkers
        self._stride = time / STRIDES
        self._energy = energy
        self._past: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=STRIDES)
        self._growths: deque[np.ndarray] = deque(maxlen=WARM_UP_STRIDES + 1)

    def advance(self, walk: Walk, count: int) -> Snapshot | None:
        """Take a stride. Once the past is long enough, trace `count` walkers of each population through it."""
        spins = self.walkers.spins.copy()
        ancestors, growth = self.walkers.advance(walk, self._stride)
        self._past.append((spins, ancestors))
        self._growths.append(growth + self._stride * self._energy)
        if len(self._growths) <= WARM_UP_STRIDES:
            return None
        rows = np.arange(len(spins))[:, None]
        line = self.walkers.drawn(count)
        earlier = []
        for spins, ancestors in reversed(self._past):
            line = ancestors[rows, line]
            earlier.append(spins[rows, line])
        weights = np.exp(np.sum(self._growths, axis=0))
        return Snapshot(earlier[-1], earlier[STRIDES // 2 - 1], weights, self.walkers.mixed_energies)

"""A short projection that finds how long the real one must be, how many walkers it needs, and what they will cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from spinloom.core.progress import Progress
from spinloom.nqs.analysis.guides import Guide, walk_under
from spinloom.nqs.analysis.jastrow_fit import OrderTuning
from spinloom.nqs.sampling.jastrow import Jastrow
from spinloom.nqs.sampling.projection import Walkers
from spinloom.nqs.sampling.walks import Walk
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.symmetry import Character

_STRIDES = 24  # In one pass.
_LAG = 8  # Strides from a walker to the ancestor that it is compared with.
_RELAXATIONS_IN_A_PASS = 8  # A shorter one still has the quick relaxation of its guide.
_FAMILIES = 64  # Of walkers with one ancestor. With fewer, a pass mistakes chance for drift.
_REFERENCES = 128


@dataclass(frozen=True)
class Pilot:
    """What the pilot run has learnt.

    Attributes:
        guide: As the run has tuned it.
        spins: Of its last walkers, shaped (walkers, sites).
        energy: Roughly that of the ground state.
        relaxation: The imaginary time in which the slowest probe forgets its value, or a lower bound on it.
        diffusion: As for `Walkers`.
        coalescence: How fast the number of walkers that share an ancestor grows with its age.
        cost: The seconds that one walker takes for a unit of imaginary time.
    """

    guide: Guide
    spins: np.ndarray
    energy: float
    relaxation: float
    diffusion: float
    coalescence: float
    cost: float

    def family_size(self, time: float) -> float:
        """About how many walkers share an ancestor that lived a `time` ago. The work grows in proportion."""
        return 1 + self.coalescence * time


class _Pass(NamedTuple):
    """The probes of all `walkers` in turn, and along the `lineages` of the last: (strides, walkers, probes).

    `drift` is how far the probes' means over ancestors lie from those over all the walkers of their day.
    """

    walkers: np.ndarray
    lineages: np.ndarray
    drift: np.ndarray
    family_size: float
    energy: float


def pilot(
    hamiltonian: Hamiltonian,
    guide: Guide,
    spins: np.ndarray,
    group: Character,
    most_seconds: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Pilot:
    """Project in ever longer passes, until the slow observables relax along the lineages. Each pass tunes a Jastrow.

    Args:
        hamiltonian: One without a sign problem.
        guide: The one to begin with.
        spins: Its samples, shaped (walkers, sites).
        group: The symmetries of the ground state.
        most_seconds: It begins no further pass that would take it beyond this work.
        rng: The source of randomness.
        progress: Is told how the work goes.
    """
    shortest = 2 / hamiltonian.excitation_energy
    stride = shortest / 3
    diffusion = hamiltonian.excitation_energy
    seconds = 0.0
    while True:
        progress("Finding the projection time", int(seconds), None)
        tuning = OrderTuning(guide, group, spins) if isinstance(guide, Jastrow) else None
        slow = partial(_slow_observables, hamiltonian, references_among(spins), not group.flips.any())
        walkers = Walkers(spins[None], diffusion, rng)
        found = _one_pass(
            walkers, walk_under(hamiltonian, guide), stride, [tuning.features, slow] if tuning else [slow]
        )
        if tuning:
            guide = tuning.tuned(found.walkers[..., : tuning.size], found.drift[: tuning.size])
        strides = _relaxation(found.lineages)
        seconds += walkers.seconds
        diffusion = walkers.diffusion
        count = max(len(spins), int(2 * _FAMILIES * found.family_size))
        affordable = int(len(spins) * (most_seconds - seconds) / (2 * walkers.seconds))
        if strides <= _STRIDES / _RELAXATIONS_IN_A_PASS or affordable < max(len(spins), count // 4):
            return Pilot(
                guide,
                walkers.spins[0, walkers.drawn(len(spins))[0]],
                found.energy,
                max(shortest, strides * stride),
                diffusion,
                (found.family_size - 1) / (_LAG * stride),
                walkers.seconds / (len(spins) * _STRIDES * stride),
            )
        spins = walkers.spins[0, walkers.drawn(min(count, affordable))[0]]
        stride *= 2


def references_among(spins: np.ndarray) -> np.ndarray:
    """A few rows of `spins` for `order_along`. Neighbouring walkers are kin, so they lie far apart."""
    return spins[:: max(1, len(spins) // _REFERENCES)].astype(np.float32)


def order_along(references: np.ndarray, spins: np.ndarray) -> np.ndarray:
    """The squared overlap with typical samples picks out whatever order there is, without naming it."""
    return np.asarray(np.square(spins @ references.T / spins.shape[1]).mean(axis=1))


def _slow_observables(
    hamiltonian: Hamiltonian, references: np.ndarray, with_odd: bool, spins: np.ndarray
) -> np.ndarray:
    """One that is odd under reversal is left out where the average over symmetries removes it."""
    probes = [order_along(references, spins), hamiltonian.connections.diagonal(spins) - hamiltonian.constant]
    return np.column_stack([*probes, spins @ references.mean(axis=0)] if with_odd else probes)


def _one_pass(walkers: Walkers, walk: Walk, stride: float, probes: list[Callable[[np.ndarray], np.ndarray]]) -> _Pass:
    count = walkers.spins.shape[1]
    values = []
    means = []
    energies = []
    drifts = []
    family_sizes = []
    lines = np.empty((0, count), int)  # The place of each walker's ancestor after each stride.
    for done in range(_STRIDES):
        ancestors = walkers.advance(walk, stride)[0][0]
        lines = np.vstack([lines[:, ancestors], np.arange(count)])
        weights = np.exp(walkers.log_weights[0])
        values.append(np.hstack([probe(walkers.spins[0].astype(np.float32)) for probe in probes]))
        means.append(weights @ values[-1])
        if done >= _LAG:
            shares = np.bincount(lines[done - _LAG], weights, count)
            drifts.append(shares @ values[done - _LAG] - means[done - _LAG])
            family_sizes.append(count * shares @ shares)
            energies.append(walkers.mixed_energies[0])
    lineages = np.take_along_axis(np.array(values), lines[..., None], axis=1)
    return _Pass(
        np.array(values), lineages, np.mean(drifts, axis=0), float(np.mean(family_sizes)), float(np.mean(energies))
    )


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

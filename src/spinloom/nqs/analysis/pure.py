"""Measure the true ground state φ by projector Monte Carlo: plan the run, and go on until its errors are small."""

import copy
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from spinloom.core.cluster import spread_map
from spinloom.core.progress import Progress
from spinloom.core.threads import pieces
from spinloom.nqs.analysis.effort import sample_seconds, usual_seconds
from spinloom.nqs.analysis.estimators import Estimators, Query
from spinloom.nqs.analysis.guides import FIRST_WALKERS, Guide, chosen_guides, hop_seconds, is_even, walk_under
from spinloom.nqs.analysis.pilot import Pilot, order_along, pilot, references_among
from spinloom.nqs.analysis.pure_findings import pure_findings
from spinloom.nqs.analysis.tallies import SPINS_AT_ONCE, Findings, Tally, add_samples
from spinloom.nqs.sampling.jastrow import Jastrow
from spinloom.nqs.sampling.projection import STRIDES, WARM_UP_STRIDES, Genealogy, Snapshot, Walkers
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.state import State
from spinloom.nqs.system.signs import sign_rotation
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.blur import Blur
from spinloom.nqs.wavefunctions.chains import start_chains

_USUAL_SAMPLES = 2**15  # Independent ones, which put an order parameter within about 0.5%.
_FEWEST_SAMPLES = 2**13  # And within 1%, on a large system.
_USUAL_SPINS = 2**21  # In all of them.
_MORE_WORK = 4  # Than the usual, for one who names the usual number of samples.
_PILOT_SHARE = 0.15
_SHORTEST_PILOT = 8  # In units of 1/(the highest excitation energy), and halved for the hops that a guide damps.
_POPULATIONS = 16
_SPINS_IN_A_GROUP = 2**15  # Of populations that advance together. With fewer, Python's overhead shows.
_FEWEST_WALKERS = 8
_USUAL_WALKERS = 64
_FAMILIES = 16  # In a population, if the work allows. With few, its weight swings.
_MOST_SPINS = 2**21  # In a population.
_MEASURED_IN_A_FAMILY = 3
# The projection time, in relaxation times: the first that the work allows. Four leave 2% of the error in that mode.
_RELAXATIONS = (4, 3)
_RELAXATIONS_OF_JASTROW = (10, 4, 3)  # It misjudges large droplets, which are rare and outlast the order's own memory.
_PLANNED_TIMES = 6  # The length of a run, in projection times.
_FEWEST_SNAPSHOTS = 2 * STRIDES
_LONGER_RUN = 2.5  # It starts again with twice the projection time only if the work allows so many times that so far.
_MEMORIES = (0.25, 0.8)  # The least allows for modes that are slower than the order.


def can_project(state: State) -> bool:
    """Whether the state stands for the lowest level of a sector that has no sign problem."""
    hamiltonian = state.hamiltonian
    has_moves = len(hamiltonian.connections.moves) > 0
    return has_moves and state.momentum is None and sign_rotation(hamiltonian) is not None


def is_affordable(state: State) -> bool:
    """Whether the shortest pilot run fits into the usual work. A walker hops about as fast as H's elements add up."""
    hamiltonian = state.hamiltonian
    hops = FIRST_WALKERS * _SHORTEST_PILOT * hamiltonian.connections.sizes.sum() / hamiltonian.excitation_energy
    return bool(hops * hop_seconds(state) <= usual_seconds(hamiltonian.sites))


def projected(
    state: State, query: Query, group: Character, samples: int | None, seed: int, progress: Progress
) -> Findings:
    """Project until the errors are those of `samples` independent ones, or by default until the usual work is spent.

    The ground state has the symmetries of `group`.
    """
    hamiltonian = state.hamiltonian
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2**29,)))
    wanted = samples or int(np.clip(_USUAL_SPINS / hamiltonian.sites, _FEWEST_SAMPLES, _USUAL_SAMPLES))
    seconds = usual_seconds(hamiltonian.sites) * max(1, _MORE_WORK * (samples or 0) / _USUAL_SAMPLES)
    guides = chosen_guides(state, group, seed, rng, progress)
    learnt = pilot(hamiltonian, guides.walking, guides.spins, group, _PILOT_SHARE * seconds, rng, progress)
    measuring = guides.measuring or learnt.guide
    seconds *= 1 - _PILOT_SHARE
    count, time = _plan(learnt, wanted, seconds, sample_seconds(hamiltonian, measuring))
    is_reversal = group.flips & (group.permutations == np.arange(hamiltonian.sites)).all(axis=1)
    reverses = bool(is_reversal.any()) and is_even(measuring, learnt.spins)
    stride = _Stride(query, learnt.guide, measuring, guides.doubt, reverses, references_among(learnt.spins))
    run = _Run(_first_walkers(learnt, count, rng), stride, learnt, seconds, progress)
    while True:
        run.begin(time)
        needed = run.taken * wanted / run.independent  # Judged once: to stop when the error looks small understates it.
        while not (is_short := run.is_drifting(wanted) and _LONGER_RUN * run.seconds < seconds):
            if run.taken >= needed or run.seconds >= seconds:
                break
            run.take_stride()
        if not is_short:
            break
        time *= 2
    about = {
        "method": "projection",
        "samples": run.taken,
        "independent_samples": int(run.independent),
        "r_hat": 1.0,
        "walkers": _POPULATIONS * count,
        "projection_time": time,
        "guide": repr(learnt.guide),
    }
    found = pure_findings(run.whole, run.half, query, measuring.sector, group, run.left_of_drift, learnt.relaxation)
    found.about.update(about)
    if run.left_of_drift > 1 or count < 2 * learnt.family_size(time):
        found.doubts.append(
            "The projection needs more time or walkers than the usual work allows, so its biases may be too small. "
            f"Give it more work, with --samples {4 * wanted}."
        )
    if guides.was_frozen:
        found.doubts.append(
            "Training has frozen some spins, so any value may lie outside its errors, and those with x or y far "
            "outside. Train the state for longer, or from another seed."
        )
    return found


def _plan(learnt: Pilot, samples: int, seconds: float, measuring_seconds: float) -> tuple[int, float]:
    """The walkers in a population, and the projection time, which is cut if even the fewest cannot afford it."""
    for relaxations in _RELAXATIONS_OF_JASTROW if isinstance(learnt.guide, Jastrow) else _RELAXATIONS:
        time = relaxations * learnt.relaxation
        family_size = learnt.family_size(time)
        for_measuring = 2 * STRIDES * measuring_seconds * min(1, _MEASURED_IN_A_FAMILY / family_size)
        affordable = seconds / (_POPULATIONS * _PLANNED_TIMES * (learnt.cost * time + for_measuring))
        # A walker's past gives an independent sample in two relaxation times, which it shares with its family.
        from_each = (_PLANNED_TIMES - WARM_UP_STRIDES / STRIDES) * relaxations / 2 / family_size
        enough = samples / (_POPULATIONS * from_each)
        if affordable > enough:
            break
    count = min(max(enough, _FAMILIES * family_size, _USUAL_WALKERS), affordable, _MOST_SPINS / learnt.spins.shape[1])
    return max(_FEWEST_WALKERS, int(count)), time * min(1, 2 * affordable / _FEWEST_WALKERS)


def _first_walkers(learnt: Pilot, count: int, rng: np.random.Generator) -> list[Walkers]:
    """Groups of populations, cut by the sizes alone. Each has an even number, since they pair up for the purity."""
    starts = learnt.spins[rng.integers(len(learnt.spins), size=(_POPULATIONS, count))]
    together = next((each for each in (2, 4) if each * starts[0].size >= _SPINS_IN_A_GROUP), _POPULATIONS // 2)
    parts = pieces(_POPULATIONS, together)
    return [
        Walkers(starts[part], learnt.diffusion, own) for part, own in zip(parts, rng.spawn(len(parts)), strict=True)
    ]


class _Measured(NamedTuple):
    """The sums over a snapshot's two sets of ancestors, and the `orders` of both, shaped (2, ancestors)."""

    whole: Tally
    half: Tally
    orders: np.ndarray


@dataclass(frozen=True, eq=False)
class _Stride:
    """Advances a group of populations under a `guide`, and measures `count` ancestors of each. It changes nothing.

    Off-diagonal operators take the ratios of `measuring`, which may be wrong by the share `doubt`. An ordered
    population keeps its sign for long, which would spoil the purity. So an even state `reverses` samples at random.
    """

    query: Query
    guide: Guide
    measuring: Guide
    doubt: float
    reverses: bool
    references: np.ndarray
    count: int = 0

    def __call__(self, genealogy: Genealogy) -> tuple[Genealogy, _Measured | None]:
        hamiltonian = self.query.hamiltonian
        genealogy = copy.deepcopy(genealogy)
        snapshot = genealogy.advance(walk_under(hamiltonian, self.guide), self.count)
        if snapshot is None:
            return genealogy, None
        estimators = Estimators(self.query, Ratios(self.measuring, sign_rotation(hamiltonian)))
        ancestors = (snapshot.whole, snapshot.half)
        whole, half = (self._tally(estimators, spins, snapshot, genealogy.walkers.rng) for spins in ancestors)
        orders = [order_along(self.references, spins.reshape(-1, hamiltonian.sites)) for spins in ancestors]
        return genealogy, _Measured(whole, half, np.array(orders))

    def _tally(self, estimators: Estimators, spins: np.ndarray, snapshot: Snapshot, rng: np.random.Generator) -> Tally:
        """Of one of a snapshot's two sets of `spins`.

        Under weak terms, blurring reaches the rare configurations, with weights that trust the ratios. A second
        weighting shows what it means if those are wrong.
        """
        hamiltonian = self.query.hamiltonian
        populations, count, sites = spins.shape
        blur = Blur.if_needed(hamiltonian)
        tally = Tally()
        for part in pieces(count, max(1, SPINS_AT_ONCE // (populations * sites))):
            rows = spins[:, part].reshape(-1, sites).astype(np.float32)
            if self.reverses:
                rows *= rng.choice(np.array([-1, 1], np.float32), (len(rows), 1))
            factors = np.ones((1, len(rows)))
            if blur:
                (block,) = start_chains(rows, np.random.SeedSequence(rng.integers(2**63)), math.inf)
                rows = blur.applied(block, rows)
                own = blur.weights(*estimators.densities(rows))
                factors = np.array([own, own * (1 + 2 * self.doubt * (1 - own).clip(0))])
            weights = snapshot.weights[:, None] * factors.reshape(len(factors), populations, -1)
            add_samples(tally, estimators, rows.reshape(populations, -1, sites), weights, rng)
        mixed = snapshot.energies - hamiltonian.constant
        tally.add({"mixed_energy": mixed}, np.tile(snapshot.weights[:, None], (2 if blur else 1, 1, 1)))
        return tally


class _Run:
    """The sums over the ancestors of all walkers a `whole` projection time ago, and `half` of it ago."""

    def __init__(
        self, groups: list[Walkers], stride: _Stride, learnt: Pilot, most_seconds: float, progress: Progress
    ) -> None:
        self._groups = groups
        self._stride = stride
        self._learnt = learnt
        self._most_seconds = most_seconds
        self._progress = progress
        self._measuring_seconds = 0.0

    def begin(self, time: float) -> None:
        """Drop any sums, and take the fewest snapshots with the projection time `time`."""
        self.whole = self.half = Tally()
        self.taken = 0
        self._memories: list[float] = []
        self._genealogies = [Genealogy(walkers, time, self._learnt.energy) for walkers in self._groups]
        share = min(1, _MEASURED_IN_A_FAMILY / self._learnt.family_size(time))
        self._stride = replace(self._stride, count=math.ceil(share * self._groups[0].spins.shape[1]))
        for _ in range(WARM_UP_STRIDES + _FEWEST_SNAPSHOTS):
            self.take_stride()

    def take_stride(self) -> None:
        self._progress("Projecting", int(self.seconds), int(max(self.seconds, self._most_seconds)))
        outcomes = spread_map(self._stride, self._genealogies)
        self._genealogies = [genealogy for genealogy, _ in outcomes]
        self._groups = [genealogy.walkers for genealogy in self._genealogies]
        measured = [each for _, each in outcomes if each]
        if not measured:
            return
        self.whole = self.whole + Tally.beside([each.whole for each in measured])
        self.half = self.half + Tally.beside([each.half for each in measured])
        orders = np.hstack([each.orders for each in measured])
        self.taken += orders.shape[1]
        self._measuring_seconds += orders.size * sample_seconds(self._stride.query.hamiltonian, self._stride.measuring)
        self._memories.append(np.corrcoef(orders)[0, 1] if orders.std(axis=1).min() > 1e-6 else 0.0)

    @property
    def seconds(self) -> float:
        return self._measuring_seconds + sum(walkers.seconds for walkers in self._groups)

    @property
    def left_of_drift(self) -> float:
        """A mode that keeps a share m over half the projection leaves m/(1 - m) of its drift over the second half."""
        memory = float(np.clip(np.mean(self._memories), *_MEMORIES))
        return memory / (1 - memory)

    @property
    def independent(self) -> float:
        """How many independent samples would give the order parameter its error."""
        spread, error, _ = self._order()
        return min(self.taken, (spread / error) ** 2) if min(spread, error) > 1e-9 else self.taken

    def is_drifting(self, samples: int) -> bool:
        """Whether the order parameter surely has a larger bias than the error of so many independent `samples`."""
        spread, error, drift = self._order()
        return self.left_of_drift * (drift - 2 * error) > spread / math.sqrt(samples) + 1e-9

    def _order(self) -> tuple[float, float, float]:
        """The spread of the squared order parameter, the error of its mean, and its drift over the second half."""
        means = self.whole.means(self.half, names=("order_squared", "order_fourth"))
        second = means["order_squared"][:, 0]
        spread = math.sqrt(max(0, means["order_fourth"][0, 0] - second[0] ** 2))
        return spread, float(self.whole.error(second)), float(self.whole.drifts(second)[-1])

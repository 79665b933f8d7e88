"""The ladder: trials race while they climb from cheap wave functions to accurate ones, until one is good enough."""

import math
from dataclasses import dataclass, replace

from spinloom.core.estimates import Estimate
from spinloom.nqs.bias import energy_bias
from spinloom.nqs.recipes.budget import Effort
from spinloom.nqs.recipes.search import FIRST_EFFORT, SCOUTING_EFFORT, Search
from spinloom.nqs.recipes.trials import Bench, Trial
from spinloom.nqs.sampling.full_sums import is_summed
from spinloom.nqs.state import Rung

_NAMED_EFFORT = Effort(steps=256, samples=384)  # For the one of the two that the user leaves open.


@dataclass(frozen=True)
class LadderSettings:
    """How the work is shared.

    Attributes:
        search_share: Of what is left, for one round while several trials race. The likeliest take part.
        racing_share: Of the whole. Once it is spent, only the leader goes on.
        measuring_share: Of the whole, kept for the energy of the result.
        growth: Of the work from one round to the next: twice the copies, with twice the samples.
        safety: The factor by which the estimated error must undercut the accuracy, to keep it nine times in ten.
        margin: The factor by which a round is longer than the accuracy seems to need.
        fewest_per_parameter: Samples. With fewer, a dearer wave function is not worth starting.
        longest_leap: The factor by which the rung before the last may miss the accuracy.
        error_share: Of the accuracy, for the sampling error.
        fewest_measured: Samples, for a variance to be of use.
        measured_share: Of the work that trained a rung, to judge it by.
    """

    search_share: float = 0.2
    racing_share: float = 0.25
    measuring_share: float = 0.1
    growth: float = 4
    safety: float = 1.5
    margin: float = 1.3
    fewest_per_parameter: float = 3
    longest_leap: float = 15
    error_share: float = 0.2
    fewest_measured: int = 1024
    measured_share: float = 0.15


@dataclass
class Ladder:
    """Climbs until the estimated error is within its search's accuracy, or the bench's budget is spent.

    `below` holds the rungs that it stands on. With `steps` or `samples`, one descent of that length ends the search.
    """

    search: Search
    below: tuple[Rung, ...] = ()
    steps: int | None = None
    samples: int | None = None
    settings: LadderSettings = LadderSettings()

    @property
    def bench(self) -> Bench:
        return self.search.bench

    def climb(self, trials: list[Trial]) -> list[Rung]:
        """Start from untrained `trials`, the likeliest first. Return the last rungs of the winner."""
        bench = self.bench
        settings = self.settings
        reserve = settings.measuring_share * bench.left
        end_of_race = (1 - settings.racing_share) * bench.left
        share = 0.0
        leader = None
        while trials:
            trained = self._round(trials, share, bench.left - reserve)
            if leader is None:
                trained += self._round(self.search.other_momenta(trained), share, bench.left - reserve)
            contenders = self._contenders(trained)[: None if bench.left > end_of_race else 1]
            if not contenders:
                break
            last_seconds = min(each.seconds for each in contenders)
            if leader and _has_diverged(contenders[0], leader):
                contenders = [_calmed(leader)]
            leader, *rivals = contenders
            if (self.steps or self.samples) and not rivals and not self._refinements(leader, bench.left - reserve):
                effort = Effort(self.steps or _NAMED_EFFORT.steps, self.samples or _NAMED_EFFORT.samples)
                leader = bench.train(leader.successor(leader.wave_function), effort, "Climbing")
                break
            if (not rivals and self._is_accurate(leader)) or bench.left - reserve < last_seconds / 2:
                break
            share = self._share(contenders, last_seconds, bench.left - reserve)
            trials = [
                each
                for trial in contenders
                for each in self._refinements(trial, bench.left - reserve) or [self._grown(trial, share)]
            ]
        return self._rungs(leader) if leader else []

    def can_train(self, trial: Trial, available: float) -> bool:
        """Whether so much work gives a trial samples enough to be worth starting."""
        cost = self.bench.cost(trial)
        enough = max(3 * FIRST_EFFORT.total, self.settings.fewest_per_parameter * cost.parameters)
        return cost.most_samples_a_step >= FIRST_EFFORT.samples and cost.effort(available, FIRST_EFFORT).total >= enough

    def _effort(self, trial: Trial, share: float) -> Effort:
        """One that goes on in its sector gets its `share` of the work, or else enough for its parameters."""
        if trial.first_energy is None:
            return self.search.effort(trial)
        cost = self.bench.cost(trial)
        if trial.parent is None:
            share = min(self.bench.left / 2, trial.kind.samples_per_parameter * cost.parameters * cost.train)
        return cost.effort(share, SCOUTING_EFFORT)

    def _share(self, contenders: list[Trial], last_seconds: float, available: float) -> float:
        """The seconds for one trial. The last round takes as many as the accuracy needs, or all that are left."""
        growth = self.settings.growth
        if len(contenders) > 1:
            return min(growth * last_seconds, self.settings.search_share * available / 2)
        leader = contenders[0]
        energy = leader.energy or leader.rough
        miss = self.settings.safety * energy_bias(self.bench.hamiltonian, [energy]) / self._tolerance(energy)
        needed = self.settings.margin * miss ** _power_of_work(leader)
        is_last = needed < growth or available < growth**2 * last_seconds
        return min((needed if miss > 1 and is_last else growth) * last_seconds, available)

    def _round(self, trials: list[Trial], share: float, available: float) -> list[Trial]:
        """Train as many as the search's share allows, and go on until one has not failed."""
        bench = self.bench
        trained = list[Trial]()
        floor = bench.left - self.settings.search_share * available
        for trial in trials:
            effort = self._effort(trial, share)
            if (
                any(math.isfinite(each.ceiling) for each in trained)
                and bench.left - bench.cost(trial).seconds(effort) < floor
            ):
                break
            trained.append(
                _no_worse(bench.train(trial, effort, "Climbing" if len(trials) == 1 else "Racing the sectors"))
            )
        return trained

    def _contenders(self, trials: list[Trial]) -> list[Trial]:
        """The lowest, and after it the best of each other sector that may yet pass it by more than matters."""
        hamiltonian = self.bench.hamiltonian
        ranked = sorted(
            (each for each in trials if math.isfinite(each.ceiling)),
            # Of two energies that noise cannot tell apart, the one with less variance is nearer its goal.
            key=lambda each: each.ceiling + energy_bias(hamiltonian, [each.rough]) / 4,
        )
        contenders = ranked[:1]
        for trial in ranked[1:]:
            may_pass = trial.floor(hamiltonian) < ranked[0].ceiling - self._tolerance(ranked[0].rough) / 2
            alike = [each for each in contenders if each.shares_its_sector_with(trial)]
            # Another kind of wave function is not judged before it has all its symmetry.
            if may_pass and all(trial.symmetry and each.kind is not trial.kind for each in alike):
                contenders.append(trial)
        return contenders

    def _refinements(self, trial: Trial, available: float) -> list[Trial]:
        """Its successors with more symmetry, if there is work enough left to train one."""
        if trial.symmetry is None:
            return []
        refined = self.search.refined(trial)
        seconds = sum(self.bench.cost(each).seconds(SCOUTING_EFFORT) for each in refined[:1])
        return refined if seconds < self.settings.search_share * available else []

    def _grown(self, trial: Trial, share: float) -> Trial:
        """Its successor: the largest wave function that so much work has samples enough for."""
        bench = self.bench
        best = trial.successor(trial.wave_function)
        while True:
            grown = trial.successor(trial.kind.grown(bench.hamiltonian, best.wave_function, bench.rng()))
            cost = bench.cost(grown)
            effort = cost.effort(share, SCOUTING_EFFORT)
            has_grown = cost.parameters > bench.cost(best).parameters
            is_affordable = cost.seconds(effort) <= share and cost.most_samples_a_step >= 6 * FIRST_EFFORT.samples
            if not (has_grown and is_affordable and effort.total >= trial.kind.samples_per_parameter * cost.parameters):
                return best
            best = grown

    def _tolerance(self, energy: Estimate) -> float:
        return self.search.accuracy * self.bench.hamiltonian.error_scale(energy.mean)

    def _is_accurate(self, leader: Trial) -> bool:
        """A slow mode shows only between two rungs that are both nearly good, so a lone leap must go far beyond."""
        hamiltonian = self.bench.hamiltonian
        tolerance = self._tolerance(leader.rough)
        before = leader.parent.rough if leader.parent else self.below[-1].energy if self.below else None
        bias = energy_bias(hamiltonian, [leader.rough])
        if before is None or bias > tolerance:
            return False
        leap = self.settings.longest_leap
        if energy_bias(hamiltonian, [before]) > leap * tolerance and bias > tolerance / leap**2:
            return False
        energies = [rung.energy for rung in self._ladder(leader)]
        return self.settings.safety * energy_bias(hamiltonian, energies) <= tolerance

    def _ladder(self, leader: Trial) -> list[Rung]:
        """The rungs below, and the leader's measured ancestors. It and its parent are measured briefly if need be."""
        lineage: list[Trial] = []
        trial: Trial | None = leader
        while trial is not None and trial.samples:
            if trial.energy is None and len(lineage) < 2:
                self.bench.measure(trial, self._brief(trial))
            lineage.insert(0, trial)
            trial = trial.parent
        own = [
            Rung(repr(each.wave_function), each.wave_function, each.energy, each.history)
            for each in lineage
            if each.energy
        ]
        return [*self.below, *own]

    def _brief(self, trial: Trial) -> float:
        """The samples by which a rung is judged."""
        affordable = self.settings.measured_share * trial.seconds / self.bench.cost(trial).measure
        return max(self.settings.fewest_measured, affordable)

    def _rungs(self, leader: Trial) -> list[Rung]:
        """Measure the result as finely as the accuracy asks and the work allows. Leave out rungs that are no better."""
        bench = self.bench
        settings = self.settings
        brief = self._brief(leader)
        energy = leader.energy or bench.measure(leader, brief)
        wanted = brief * (energy.error / (settings.error_share * self._tolerance(energy))) ** 2
        seconds = min(bench.left, max(2 * settings.measuring_share * bench.counted, 1))
        samples = min(wanted, seconds / bench.cost(leader).measure)
        if samples > 2 * brief and not is_summed(energy):
            bench.measure(leader, samples)
        kept = list(self.below)
        for rung in self._ladder(leader)[len(kept) :]:
            if not kept or rung.energy.mean < kept[-1].energy.mean + 2 * math.hypot(
                rung.energy.error, kept[-1].energy.error
            ):
                kept.append(rung)
        return kept[len(self.below) :]


def _power_of_work(trial: Trial) -> float:
    """The p in work ∝ variance⁻ᵖ. It is about 2, unless the last rung showed less, as it does in a small system."""
    parent = trial.parent
    if not parent or not trial.first_energy or not 0 < 2 * trial.rough.variance < parent.rough.variance:
        return 2
    return min(2, max(1, math.log(trial.seconds / parent.seconds, parent.rough.variance / trial.rough.variance)))


def _has_diverged(trial: Trial, before: Trial) -> bool:
    """Whether its energy is surely higher, and its variance too."""
    rough = trial.rough
    if not math.isfinite(rough.mean):
        return True
    return rough.mean - 2 * rough.error > before.ceiling and rough.variance > before.rough.variance


def _calmed(trial: Trial) -> Trial:
    """The same trial, whose next steps are more careful."""
    return replace(trial, kind=trial.kind.calmed())


def _no_worse(trial: Trial) -> Trial:
    """Its parent in its place, if the descent between them diverged."""
    parent = trial.parent
    return _calmed(parent) if parent and parent.character is trial.character and _has_diverged(trial, parent) else trial

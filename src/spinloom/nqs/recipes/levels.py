"""The lowest levels of all symmetry sectors. Each is trained briefly, and then for as long as its accuracy needs."""

import math
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from spinloom.core.estimates import Estimate
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import parallel_map
from spinloom.nqs.bias import energy_bias
from spinloom.nqs.recipes.budget import Cost, Effort
from spinloom.nqs.recipes.kinds import COMPLEX_UNITS, REAL_UNITS, Kind, family_of, suited_kinds
from spinloom.nqs.recipes.search import FIRST_EFFORT
from spinloom.nqs.recipes.sectors import best_magnetisations
from spinloom.nqs.sampling.energy import measure_energy, sample_energy
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector, magnetisations, parity_sectors
from spinloom.nqs.system.signs import has_sign_problem
from spinloom.nqs.system.symmetry import Character, Symmetry
from spinloom.nqs.training.descent import Descent, Plan
from spinloom.nqs.training.orthogonal import Lower, OrthogonalSampler, PenalisedFamily
from spinloom.nqs.training.race import race
from spinloom.nqs.training.steps import StepSettings
from spinloom.nqs.training.stopping import Status
from spinloom.nqs.wavefunctions.chains import current_spins, start_chains
from spinloom.nqs.wavefunctions.protocol import WaveFunction

_GROWTH = 2.5  # Of the work from one descent to the next.
_SAMPLES_PER_PARAMETER = 40  # With fewer, noise limits a descent without memory before its size does.
_MEASURED = 0.4  # Samples for the energy, as a share of those of the descent.
_AVERAGED = 0.25
_MOST_CHAINS = 1024
_AT_ONCE = 16  # Descents between two reports of progress.
_GAP_SHARE = 0.5  # Of the accuracy, for each of the two levels of the gap.
_OTHERS_SHARE = 0.5  # Of the budget, at most, for the levels that the gap does not depend on.
_TRUST_IN_FIRST = 0.1
_MOST_FAILURES = 2
_ROUGHNESS = 4  # Of the error of the last steps, whose few samples also make their energies too low.
_LEAST_ORTHOGONAL = 0.3  # A state with less of itself outside the lower ones has found no new level.
_PENALISED_RATE = 0.6  # Of the usual learning rate, since the penalty widens the spectrum.
ROUNDING = 1e-7  # Of the energy. Closer levels count as one.


@dataclass(eq=False)
class Level:
    """The level of a `sector` and a `character` that lies above the levels `below`, and its best wave function."""

    kind: Kind
    sector: Sector
    character: Character
    wave_function: WaveFunction
    below: tuple["Level", ...] = ()
    energies: list[Estimate] = field(default_factory=list)  # After each descent.
    spins: np.ndarray | None = None
    seconds: float = 0.0  # Of the last descent.
    descents: int = 0  # With those that gained nothing, and so left no energy.

    @property
    def energy(self) -> Estimate:
        return self.energies[-1]

    def settings(self, hamiltonian: Hamiltonian) -> StepSettings:
        """Those of its next descent. Only the lowest level of a sector is polished."""
        if self.below:
            return replace(self.kind.settings, learning_rate=_PENALISED_RATE * self.kind.settings.learning_rate)
        return self.kind.settings_from(hamiltonian, self.energy if self.energies else None)

    def bias(self, hamiltonian: Hamiltonian) -> float:
        return energy_bias(hamiltonian, self.energies)

    def uncertainty(self, hamiltonian: Hamiltonian) -> float:
        return self.bias(hamiltonian) + self.energy.error


def first_distinct(excitations: np.ndarray, uncertainties: np.ndarray) -> int | None:
    """Of rising `excitations` above the ground level, the first that is more than twice its uncertainty."""
    distinct = np.flatnonzero(excitations > 2 * uncertainties)
    return int(distinct[0]) if len(distinct) else None


@dataclass
class LevelSearch:
    """Finds the lowest `depth` levels of each sector, and always two of the ground state's own.

    Attributes:
        accuracy: Of each excitation energy, relative to itself.
        budget: In the seconds that `Cost` counts.
        sectors: Those to search. By default they are the ground state's and those that a spin flip reaches from it.
        momenta: Those to search. By default they are all.
        kind: Of the wave functions. By default it suits the model.
    """

    hamiltonian: Hamiltonian
    depth: int
    accuracy: float
    budget: float
    seed: int
    sectors: list[Sector] | None = None
    momenta: list[tuple[int, ...]] | None = None
    progress: Progress = silent
    kind: Kind | None = None
    spent: float = 0.0

    def __post_init__(self) -> None:
        hamiltonian = self.hamiltonian
        self._symmetry = Symmetry.of(hamiltonian)
        self._topped: list[Level] = []
        self._seeds = (np.random.SeedSequence(self.seed, spawn_key=(2**28, number)) for number in count())
        has_total_spin = hamiltonian.is_isotropic and not hamiltonian.fields("Z").any()
        is_positive = not has_sign_problem(hamiltonian)
        suited = suited_kinds(hamiltonian, None, has_total_spin=has_total_spin, is_positive=is_positive)
        self._kind = self.kind or suited[0]

    def run(self) -> list[Level]:
        """All the levels, lowest first."""
        levels: list[Level] = []
        searched: list[Sector] = []
        wanted = self.sectors or self._first_sectors()
        while True:
            new = [each for sector in wanted if sector not in searched for each in self._lowest_of(sector)]
            searched += wanted
            if new or not levels:
                levels = _ranked(levels + self._train(new))
            if not levels:
                return []
            wanted = self.sectors or self._beside(levels[0].sector)
            if all(each in searched for each in wanted):
                due = self._next_levels(levels) or self._due(levels)
                if not due:
                    return levels
                levels = _ranked([each for each in levels if each not in due] + self._train(due))

    def _first_sectors(self) -> list[Sector]:
        hamiltonian = self.hamiltonian
        if hamiltonian.conserves_magnetisation:
            return best_magnetisations(magnetisations(hamiltonian), self._rough_energy)
        # Parities that the symmetries mix would leave no momenta.
        sectors = parity_sectors(hamiltonian)
        return (
            sectors
            if all(self._symmetry.keeping(each).order == self._symmetry.group.order for each in sectors)
            else [Sector()]
        )

    def _beside(self, sector: Sector) -> list[Sector]:
        if sector.magnetisation is None:
            return []
        return [Sector(each) for each in magnetisations(self.hamiltonian) if abs(each - sector.magnetisation) <= 2]

    def _rough_energy(self, sector: Sector) -> float:
        (level,) = self._train([self._fresh(sector, Character.identity(self.hamiltonian.sites))])
        return level.energy.mean

    def _lowest_of(self, sector: Sector) -> list[Level]:
        symmetry = self._symmetry.keeping(sector, flips=not self._kind.singlet)
        characters = [each for momentum in self.momenta or [None] for each in symmetry.characters(momentum)]  # type: ignore[list-item]
        return [self._fresh(sector, character) for character in characters]

    def _fresh(self, sector: Sector, character: Character, below: tuple[Level, ...] = ()) -> Level:
        rng = np.random.default_rng(next(self._seeds))
        # A sum of positive terms cannot be orthogonal to a positive ground state.
        kind = COMPLEX_UNITS if below and self._kind is REAL_UNITS else self._kind
        return Level(kind, sector, character, kind.first(self.hamiltonian, sector, character, rng)[-1], below)

    def _next_levels(self, levels: list[Level]) -> list[Level]:
        """The untrained ones above those that have had two descents. A sector is tried once at each depth."""
        tops = [
            each
            for each in levels
            if len(each.below) + 1 < max(self.depth, 2 if each is levels[0] else 1)
            and each.descents > 1
            and each not in self._topped
        ]
        self._topped += tops
        return [self._fresh(each.sector, each.character, (*each.below, each)) for each in tops]

    def _due(self, levels: list[Level]) -> list[Level]:
        """Those that need another descent and can have it: first the two of the gap, and all that may yet be one."""
        hamiltonian = self.hamiltonian
        ground = levels[0]
        excitations = np.array([each.energy.mean - ground.energy.mean for each in levels])
        uncertainties = np.array([each.uncertainty(hamiltonian) for each in levels])
        floor = ROUNDING * hamiltonian.error_scale(ground.energy.mean)
        first = first_distinct(excitations, np.hypot(uncertainties, uncertainties[0]) + floor)
        gap = excitations[-1 if first is None else first]
        contends = excitations - 3 * uncertainties <= gap
        tolerances = np.maximum(floor, self.accuracy * np.where(contends, _GAP_SHARE * gap, excitations))
        # A first descent is judged by its own last steps, which is enough only for a level that is plainly done.
        is_first = np.array([each.descents < 2 for each in levels])
        is_due = uncertainties > tolerances * np.where(is_first, _TRUST_IN_FIRST, 1)
        is_due |= is_first & (contends | (self.depth > 1))
        is_due &= [each.descents - len(each.energies) < _MOST_FAILURES for each in levels]
        for chosen, share in ((contends, 1), (~contends, _OTHERS_SHARE)):
            due: list[Level] = []
            left = share * self.budget - self.spent
            for level in sorted((levels[n] for n in np.flatnonzero(is_due & chosen)), key=lambda each: each.seconds):
                left -= (1 + _MEASURED) * _GROWTH * level.seconds
                # One that is far ahead of the others waits, since they may yet change what it needs.
                if left >= 0 and (not due or level.seconds < 2 * _GROWTH * due[0].seconds):
                    due.append(level)
            if due:
                return due
        return []

    def _train(self, levels: list[Level]) -> list[Level]:
        """Give each one descent, all in parallel. Leave out those whose sector has no such state."""
        tasks = [
            (level, [self._lower(each) for each in level.below], *self._plan(level), next(self._seeds))
            for level in levels
        ]

        def train(task: tuple[Level, list[Lower], WaveFunction, Effort, np.random.SeedSequence]) -> bool:
            return _descend(self.hamiltonian, *task, alone=len(tasks) == 1)

        found = []
        for first in range(0, len(tasks), _AT_ONCE):
            batch = tasks[first : first + _AT_ONCE]
            trained = levels[first : first + _AT_ONCE]
            found += [level for level, exists in zip(trained, parallel_map(train, batch), strict=True) if exists]
            self.spent += sum(level.seconds * (1 + _MEASURED if level.descents > 1 else 1) for level in trained)
            self.progress("Training the sectors", int(self.spent), int(max(self.spent, self.budget)))
        return found

    def _lower(self, level: Level) -> Lower:
        assert level.spins is not None
        sampler = level.wave_function.sampler(self.hamiltonian)
        chains = start_chains(level.spins, next(self._seeds), sampler.chains_per_block)
        return Lower.of(sampler, level.energy.mean, chains)

    def _plan(self, level: Level) -> tuple[WaveFunction, Effort]:
        """The wave function and the effort of its next descent, which is larger once there are samples enough."""
        hamiltonian = self.hamiltonian
        start = level.wave_function
        seconds = _GROWTH * level.seconds
        effort = FIRST_EFFORT
        remembered_steps = level.settings(hamiltonian).remembered_steps
        if level.energies:
            grown = level.kind.grown(hamiltonian, start, np.random.default_rng(next(self._seeds)))
            cost = Cost.of(hamiltonian, grown, remembered_steps)
            needed = level.kind.samples_per_parameter if remembered_steps > 1 else _SAMPLES_PER_PARAMETER
            if (
                cost.seconds(FIRST_EFFORT) <= seconds
                and cost.effort(seconds, FIRST_EFFORT).total >= needed * cost.parameters
            ):
                start = grown
            effort = Cost.of(hamiltonian, start, remembered_steps).effort(seconds, FIRST_EFFORT)
        level.descents += 1
        level.seconds = max(seconds, Cost.of(hamiltonian, start, remembered_steps).seconds(effort))
        return start, effort


def _ranked(levels: list[Level]) -> list[Level]:
    return sorted(levels, key=lambda each: each.energy.mean)


def _descend(
    hamiltonian: Hamiltonian,
    level: Level,
    lower: list[Lower],
    start: WaveFunction,
    effort: Effort,
    seed: np.random.SeedSequence,
    *,
    alone: bool,
) -> bool:
    """Train and measure `level` in place, and return whether it exists. A first descent is judged by its last steps."""
    for_spins, for_descent, for_energy = seed.spawn(3)
    family = PenalisedFamily(family_of(start), lower) if level.below else family_of(start)
    plan = Plan(
        "level",
        family,
        level.settings(hamiltonian),
        rule=None,
        first_samples=effort.samples,
        last_samples=effort.samples,
        most_chains=_MOST_CHAINS,
        averaged=_AVERAGED,
        annealed_steps=effort.steps,
        one_block=bool(level.below) or not alone,
    )
    random = level.sector.random_spins(plan.chains, hamiltonian.sites, np.random.default_rng(for_spins))
    descent = Descent(hamiltonian, plan, random if level.spins is None else level.spins, for_descent)
    race([descent], effort.steps)
    if descent.status is Status.FAILED:
        return bool(level.energies)
    trained = family.at(descent.mean_position())
    spins = current_spins(descent.chains)
    mean, error = descent.trace.late_energy()
    energy = Estimate(mean, _ROUGHNESS * error, descent.trace.late_variance())
    sampler = trained.sampler(hamiltonian)
    samples = int(_MEASURED * effort.total)
    chains = start_chains(spins, for_energy, math.inf if level.below else sampler.chains_per_block)
    number = int(for_energy.generate_state(1)[0])
    if level.below:
        sampler = OrthogonalSampler(sampler, lower)
        if not sampler.share_left(chains[0], math.ceil(samples / (4 * len(spins)))) > _LEAST_ORTHOGONAL:
            return bool(level.energies)
        energy = sample_energy(sampler, chains, seed=number, budget=samples)
    elif level.energies:
        energy = measure_energy(sampler, chains, seed=number, budget=samples, whole=True)
    if not math.isfinite(energy.mean + energy.error):
        return bool(level.energies)
    bars = _ROUGHNESS if len(level.energies) == 1 else 2  # A measured energy is worth more than a rough one.
    if not level.energies or energy.mean < level.energy.mean + bars * math.hypot(energy.error, level.energy.error):
        level.wave_function = trained
        level.spins = spins
        level.energies.append(energy)
    return True

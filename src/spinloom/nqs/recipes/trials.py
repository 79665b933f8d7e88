"""A trial is one wave function in one sector, with its past. The bench trains and measures it, and counts the work."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np

from spinloom.core.estimates import Estimate
from spinloom.core.progress import Progress, renamed
from spinloom.nqs.bias import SAFETY, energy_bias
from spinloom.nqs.recipes.budget import Cost, Effort
from spinloom.nqs.recipes.kinds import Kind, family_of
from spinloom.nqs.sampling.energy import measure_energy
from spinloom.nqs.sampling.full_sums import cost_of_full_sum
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.symmetry import Character, Symmetry
from spinloom.nqs.training.checkpoint import Checkpoint, Entry, digest, entry_of, remembered
from spinloom.nqs.training.descent import Descent, Plan
from spinloom.nqs.training.race import race
from spinloom.nqs.training.stopping import Status
from spinloom.nqs.wavefunctions.chains import current_spins, start_chains
from spinloom.nqs.wavefunctions.protocol import WaveFunction, character_of

_MOST_CHAINS = 1024
_AVERAGED = 0.25  # The part of an annealed descent that is cold enough.


@dataclass(eq=False)
class Trial:
    """A `wave_function` of some `kind`, and the `spins` of its chains.

    If it has a `symmetry`, its character may yet be refined within that. One that goes on in the same sector knows its
    `first_energy`. Once trained it has the `rough` energy of its last steps, their `history`, the `samples` and
    `seconds` that they took, and the trial that it came from as its `parent`; once measured, its `energy`.
    """

    kind: Kind
    wave_function: WaveFunction
    symmetry: Symmetry | None = None
    spins: np.ndarray | None = None
    parent: "Trial | None" = None
    first_energy: Estimate | None = None
    rough: Estimate = field(default=Estimate(math.inf, 0, 0))
    history: np.ndarray = field(default_factory=lambda: np.empty(0))
    samples: int = 0
    seconds: float = 0.0
    energy: Estimate | None = None

    def successor(self, wave_function: WaveFunction) -> "Trial":
        """An untrained trial that goes on from this one."""
        first_energy = self.rough if character_of(wave_function) is self.character else None
        return Trial(self.kind, wave_function, spins=self.spins, parent=self, first_energy=first_energy)

    @property
    def character(self) -> Character | None:
        return character_of(self.wave_function)

    @property
    def ceiling(self) -> float:
        """An energy that it has surely reached."""
        return self.rough.mean + 2 * self.rough.error

    def floor(self, hamiltonian: Hamiltonian) -> float:
        """An energy that further training will hardly pass. Its variance says how much is left to gain."""
        return self.rough.mean - 2 * self.rough.error - SAFETY * energy_bias(hamiltonian, [self.rough])

    def shares_its_sector_with(self, other: "Trial") -> bool:
        """Filters lie in the positive state's sector, as do all that they race against."""
        first = self.character
        second = other.character
        alike = not first or not second or (first.order == second.order and np.array_equal(first.values, second.values))
        same_group = not first or not second or np.array_equal(first.permutations, second.permutations)
        return alike and same_group and self.wave_function.sector == other.wave_function.sector


@dataclass
class Bench:
    """Does the work of one run, within a `budget` of seconds: of the clock if `is_timed`, and else as `Cost` counts."""

    hamiltonian: Hamiltonian
    seed: int
    budget: float
    is_timed: bool
    checkpoint: Checkpoint | None
    progress: Progress
    counted: float = 0.0
    clocked: float = 0.0
    _tasks: int = 0
    _past: str = ""

    @property
    def left(self) -> float:
        """What remains, as `Cost` counts. With a clock, the work so far tells how fast this machine is."""
        if not self.is_timed:
            return self.budget - self.counted
        return (self.budget - self.clocked) * (self.counted + 1) / (self.clocked + 1)

    def rng(self) -> np.random.Generator:
        """Random numbers that nothing else uses."""
        return np.random.default_rng(self._next_seed())

    def cost(self, trial: Trial) -> Cost:
        settings = trial.kind.settings_from(self.hamiltonian, trial.first_energy)
        return Cost.of(self.hamiltonian, trial.wave_function, settings.remembered_steps)

    def train(self, trial: Trial, effort: Effort, task: str) -> Trial:
        """The trial after one annealed descent. If its sector has no states, its energy stays infinite."""
        family = family_of(trial.wave_function)
        sites = self.hamiltonian.sites
        plan = Plan(
            task,
            family,
            trial.kind.settings_from(self.hamiltonian, trial.first_energy),
            None,
            effort.samples,
            effort.samples,
            _MOST_CHAINS,
            _AVERAGED,
            effort.steps,
        )
        spins = trial.wave_function.sector.random_spins(plan.chains, sites, self.rng())
        seed = self._next_seed()

        def descend(entry: Entry | None) -> dict[str, Any]:
            descent = Descent(self.hamiltonian, plan, spins if trial.spins is None else trial.spins, seed)
            time_left = self.budget - self.clocked if self.is_timed else math.inf
            race([descent], effort.steps, entry, renamed(self.progress, task), time_left)
            trace = descent.trace
            failed = descent.status is Status.FAILED
            rough = (math.inf, 0, 0) if failed else (*trace.late_energy(), trace.late_variance())
            spins_now = current_spins(descent.chains).astype(np.int8)
            return {"position": descent.mean_position(), "spins": spins_now, "rough": rough, "history": trace.energies}

        seconds = self.cost(trial).seconds(effort)
        found = self._done(descend, seconds, repr(trial.wave_function), effort)
        rough = Estimate(*map(float, found["rough"]))
        return replace(
            trial,
            wave_function=family.at(found["position"]),
            spins=found["spins"],
            rough=rough if math.isfinite(sum(found["rough"])) else Estimate(math.inf, 0, 0),
            history=np.array(found["history"]),
            samples=effort.total,
            seconds=seconds,
        )

    def measure(self, trial: Trial, samples: float) -> Estimate:
        """Give the trial its `energy`, from about so many fresh `samples`, or by a full sum if that is as cheap."""
        budget = int(samples)
        seed = int(self.rng().integers(2**62))

        def work(_: Entry | None) -> dict[str, Any]:
            assert trial.spins is not None
            sampler = trial.wave_function.sampler(self.hamiltonian)
            chains = start_chains(trial.spins, np.random.SeedSequence(seed), sampler.chains_per_block)
            energy = measure_energy(sampler, chains, seed=seed, budget=budget, whole=True, progress=self.progress)
            return {"energy": astuple(energy)}

        seconds = self.cost(trial).measure * min(budget, cost_of_full_sum(trial.wave_function))
        found = self._done(work, seconds, "measure", budget)
        trial.energy = Estimate(*map(float, found["energy"]))
        return trial.energy

    def _next_seed(self) -> np.random.SeedSequence:
        self._tasks += 1
        return np.random.SeedSequence(self.seed, spawn_key=(2**29, self._tasks))

    def _done(
        self, work: Callable[[Entry | None], dict[str, Any]], seconds: float, *description: object
    ) -> Mapping[str, Any]:
        """Do a task, unless the checkpoint holds the same one after the same past."""

        def timed(entry: Entry | None) -> dict[str, Any]:
            began = time.monotonic()
            return work(entry) | {"seconds": time.monotonic() - began}

        self._past = digest(self._past, *description)
        found = remembered(entry_of(self.checkpoint, self._past), timed)
        self.counted += seconds
        self.clocked += float(found["seconds"])
        return found

"""The plain RBM: race its starts, stop each when it has converged, average its late steps and measure it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.errors import whole_number
from spinloom.core.progress import Progress, renamed, silent
from spinloom.nqs.recipes import paper
from spinloom.nqs.recipes.ansatz import Ansatz
from spinloom.nqs.recipes.old_checkpoints import is_old, migrate
from spinloom.nqs.recipes.sectors import candidate_sectors
from spinloom.nqs.recipes.starts import Start, starts
from spinloom.nqs.sampling.energy import measure_energy
from spinloom.nqs.state import Branch
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.training.checkpoint import Checkpoint, entry_of
from spinloom.nqs.training.descent import Descent, Plan
from spinloom.nqs.training.race import by_energy, race
from spinloom.nqs.training.steps import StepSettings
from spinloom.nqs.training.stopping import Plateau, Status
from spinloom.nqs.wavefunctions.rbm.machine import RBM

MOST_SAMPLED_UNITS = 2**28  # Samples a step, times hidden units.

STEPS = StepSettings(
    learning_rate=0.75,
    diagonal_shift=0.02,
    momentum=0.9,
    weight_decay=0.002,
    largest_move=0.03,
    largest_weight_change=0.1,
    iterative=True,
)
ONE_FILTER = Plateau(share=0.005, negligible=5e-7, fewest_steps=320, grace=320)  # The ordered start is slow to relax.
FILTERS = replace(ONE_FILTER, fewest_steps=640)
DENSE = Plateau(
    share=0.03, negligible=2e-6, fewest_steps=640, last_chance=320
)  # By then its starts have met, or parted.
# Without off-diagonal terms the weights only sharpen, and all that goes on is that frozen chains slowly thaw.
CLASSICAL = Plateau(share=0.03, negligible=np.inf, fewest_steps=320)

_STEPS_IN_SECTOR_SEARCH = 160
_HIDDEN_UNITS_IN_ALL_CHAINS = 2**17
_FRESH = 2**32  # Added to the seed, for samples that no choice has depended on.


@dataclass(frozen=True)
class PlainRBM:
    """The recipe for one `hamiltonian` and `ansatz`. `samples` are for each step, and `start` holds first weights."""

    hamiltonian: Hamiltonian
    ansatz: Ansatz
    samples: int | None = None
    seed: int = 0
    start: RBM | None = None

    def __post_init__(self) -> None:
        if self.samples is not None:
            most = MOST_SAMPLED_UNITS // (self.ansatz.alpha * self.hamiltonian.sites)
            whole_number("the samples a step", self.samples, 2, most)

    def train(
        self,
        sector: Sector | None,
        steps: int | None,
        checkpoint: Checkpoint | None = None,
        progress: Progress = silent,
        seconds: float = math.inf,
    ) -> tuple[Branch, ...]:
        """The best descent of each name, lowest first. Without a `sector` it is searched for."""

        def rough_energy(sector: Sector) -> float:
            trials = self.descents(sector)
            entry = entry_of(checkpoint, "search", sector)
            race(trials, _STEPS_IN_SECTOR_SEARCH, entry, renamed(progress, "Finding the sector"))
            return by_energy(trials)[0].trace.late_energy()[0]

        sectors = [sector] if sector else candidate_sectors(self.hamiltonian, rough_energy)
        descents = [each for sector in sectors for each in self.descents(sector)]
        entry = entry_of(checkpoint, "plain RBM")
        if entry and is_old(entry.checkpoint):
            descents = migrate(entry, self, sectors)
        race(descents, steps, entry, progress, seconds)
        winner, branches = self._ranked(descents, progress)
        if winner.status is Status.BEATEN and steps is None:  # It was given up too soon, so it runs to its end alone.
            winner.status = Status.RUNNING
            race([winner], None, entry_of(checkpoint, "given up too soon"), progress)
            branches[0] = _measured(winner, self.seed + _FRESH, progress)
        return tuple(branches)

    def descents(self, sector: Sector) -> list[Descent]:
        """One from each start in that sector."""
        rng = np.random.default_rng(self.seed)
        if self.start:
            return [self.descent(Start.saved(self.start, self.hamiltonian, self.ansatz, sector, rng), 0)]
        return [
            self.descent(each, index) for index, each in enumerate(starts(self.hamiltonian, self.ansatz, sector, rng))
        ]

    def descent(self, start: Start, index: int) -> Descent:
        plan = self._plan(start)
        for_spins, for_chains = np.random.SeedSequence(self.seed, spawn_key=(2**31 + index,)).spawn(2)
        return Descent(self.hamiltonian, plan, start.spins(plan.chains, np.random.default_rng(for_spins)), for_chains)

    def _plan(self, start: Start) -> Plan:
        family, origin = start.family, start.family.origin
        rule = DENSE if not origin.translation else ONE_FILTER if origin.hidden == origin.visible else FILTERS
        # With fewer samples than a few for each parameter, SR fits their noise.
        wanted = max(2048 if origin.translation else 4096, 8 * family.size)
        fixed = self.samples or (paper.SAMPLES if paper.applies_to(family) else None)
        plan = Plan(
            start.name,
            family,
            STEPS,
            rule,
            first_samples=fixed or 512,
            last_samples=fixed or min(wanted, 8192, MOST_SAMPLED_UNITS // origin.hidden),
            most_chains=min(1024, max(64, _HIDDEN_UNITS_IN_ALL_CHAINS // origin.hidden)),
            averaged=0.5 if origin.translation else 0.125,  # A dense RBM's path bends, so less of it can be averaged.
        )
        if not len(self.hamiltonian.connections.moves):
            return replace(plan, rule=CLASSICAL)
        return paper.adapted(plan, rule, origin.visible) if paper.applies_to(family) else plan

    def _ranked(self, descents: list[Descent], progress: Progress) -> tuple[Descent, list[Branch]]:
        """Measure the best descent of each name. Return the winner, and the branches with its own first."""
        best_of_name = {each.plan.name: each for each in reversed(by_energy(descents))}.values()
        finished = [(_measured(each, self.seed, progress), each) for each in descents if each in best_of_name]
        # A start that was given up, and so measured roughly, comes first only if it is lower beyond doubt.
        finished.sort(key=lambda pair: pair[0].energy.mean + (0 if pair[0].converged else 3 * pair[0].energy.error))
        best, winner = finished[0]
        others = [branch for branch, _ in finished[1:]]
        if any(each.energy.mean - best.energy.mean < 2 * (each.energy.error + best.energy.error) for each in others):
            # Luck had a part in the choice, and would bias the energy downwards. New samples do not share that luck.
            best = _measured(winner, self.seed + _FRESH, progress)
        return winner, [best, *others]


def _measured(descent: Descent, seed: int, progress: Progress) -> Branch:
    """The average of the late steps, with its energy."""
    family = descent.plan.family
    converged = descent.status is Status.CONVERGED
    rbm = family.at(descent.mean_position())
    assert isinstance(rbm, RBM)
    filters = paper.late_filters(descent) if rbm.translation else np.empty(0)
    unsmoothed = np.empty(0)
    budget = descent.samples_so_far  # Measuring should not take longer than training did.
    if paper.applies_to(family) and len(filters) > 1:
        unsmoothed = filters
        filters = paper.smoothed(filters)
        rbm = rbm.with_weights(filters.mean(axis=0))
        budget *= 32 if converged else 1  # The fused kernel is that cheap.
    sampler = rbm.sampler(descent.hamiltonian)
    rough = descent.status is Status.BEATEN
    energy = measure_energy(
        sampler, descent.chains, seed=seed, budget=max(2**17, budget), rough=rough, progress=progress
    )
    return Branch(descent.plan.name, rbm, energy, converged, np.array(descent.trace.energies), filters, unsmoothed)

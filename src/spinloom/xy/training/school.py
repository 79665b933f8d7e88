"""From a lesson to a graph: choose the wiring and the hardship by trial, train, and train on until it is steady."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.progress import Progress
from spinloom.core.threads import parallel_map
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.realise import check_limits, overruns
from spinloom.xy.machine.simulation import Machine
from spinloom.xy.machine.verdict import start_disagreement
from spinloom.xy.task import Task, TaskKind
from spinloom.xy.training.baseline import Baseline
from spinloom.xy.training.layered import Features, layered_plan
from spinloom.xy.training.lessons import Jitter, Lesson, Units
from spinloom.xy.training.placement import placed_plan
from spinloom.xy.training.plan import Plan
from spinloom.xy.training.pupil import Hardship, Pupil

PEAK_RATE = 0.025
TRIAL_WIDTH = 128  # A wider network is tried at this width.
TRIAL_STEPS = (600, 2000)  # A trial takes a third of the steps, within these.
TRIAL_ROWS = 200  # Folds are added until so many rows have judged each choice, ...
FOLDS = 4  # or all have.
STEADY_STARTS = 0.002  # The share of the rows in which two starts may disagree, without another round.
LATTICE_STEADINESS = 0.9  # The many loops of a lattice give it more places to rest.
FEWEST_LEAVES = 32
EXTRA_ROUNDS = 3


@dataclass(frozen=True)
class Recipe:
    """One way to make a network.

    Attributes:
        hardship: What it bears while it trains.
        size: The most hidden spins, or on a topology the input spins around each output.
        deep: Whether the hidden spins are shared between two layers.
    """

    hardship: Hardship
    size: int
    deep: bool = False


class School:
    """Makes networks for one lesson on one machine.

    Args:
        lesson: What to learn. Its rows must be in random order.
        hardware: The machine, with its budgets.
        steps: Of a full training.
        seed: For all random choices.
        progress: Told of the trials and of each training.
    """

    def __init__(self, lesson: Lesson, hardware: Hardware, steps: int, seed: int, progress: Progress) -> None:
        self.lesson = lesson
        self.hardware = hardware
        self.steps = steps
        self.seed = seed
        self.progress = progress
        self._features = self._judged_features(kept=None)

    def graduate(self, hardships: Sequence[Hardship], width: int) -> Pupil:
        """Train the best network that the trials find, or refuse hardware that can hold none.

        Args:
            hardships: To choose among, mildest first.
            width: The most hidden spins that are worth having. A topology takes as many as its outputs can reach.
        """
        topology = self.hardware.topology
        useful = len(self._features.ranking)
        size = max(FEWEST_LEAVES, useful) if topology else width
        if topology:
            hardships = [replace(hardship, steadiness=LATTICE_STEADINESS) for hardship in hardships]
        recipes = [Recipe(hardship, size) for hardship in hardships]
        first = self.pupil(recipes[0], self.lesson)
        check_limits(self._standard_graph(first), self.hardware)
        shown = len(np.unique(first.plan.feature))
        if shown < 0.9 * useful:  # Of features that say the same, only some should be kept.
            self._features = self._judged_features(kept=shown)
        losses: dict[Recipe, np.ndarray] = {}
        recipe = self._best(recipes, losses)
        if topology:
            recipe = self._best([replace(recipe, size=2 * size), recipe], losses)
        elif size <= 2 * TRIAL_WIDTH and self._fits(deep := replace(recipe, deep=True)):
            recipe = self._best([deep, recipe], losses)
        pupil = self.pupil(recipe, self.lesson)
        pupil.learn(self.lesson, self.steps, PEAK_RATE, self.progress)
        self._steady(pupil, self.lesson)
        return pupil

    def revise(self, pupil: Pupil, lesson: Lesson) -> None:
        """Train a `pupil` on, more gently, with a longer `lesson`."""
        pupil.learn(lesson, self.steps // 2, PEAK_RATE / 3, self.progress)
        self._steady(pupil, lesson)

    def _judged_features(self, kept: int | None) -> Features:
        sample = self.lesson.features[:2000]
        judge = Baseline(self.lesson, Jitter(alone=0.1), self.seed, kept, is_quick=True)
        return Features(judge.ranking(), judge.influence(sample), sample)

    def _plan(self, recipe: Recipe) -> Plan:
        if self.hardware.topology:
            return placed_plan(self._features, self.hardware, recipe.size, self.seed)
        return layered_plan(self._features, self.hardware, recipe.size, recipe.deep, self.seed)

    def pupil(self, recipe: Recipe, lesson: Lesson) -> Pupil:
        """An untrained network after a `recipe`, with its first values suited to a `lesson`."""
        return Pupil(self._plan(recipe), self.hardware, lesson, recipe.hardship, self.seed)

    def _fits(self, recipe: Recipe) -> bool:
        return not overruns(self._standard_graph(self.pupil(recipe, self.lesson)), self.hardware)

    def _standard_graph(self, pupil: Pupil) -> SpinGraph:
        """The graph that takes features and gives outputs in standard units."""
        graph = pupil.graph(Units.plain(self.lesson.features.shape[1]), Units.plain(self.lesson.targets.shape[1]))
        return graph.with_task(Task(TaskKind.ONE_LABEL if self.lesson.are_classes else TaskKind.REGRESSION))

    def _best(self, recipes: Sequence[Recipe], losses: dict[Recipe, np.ndarray]) -> Recipe:
        """The last of the recipes that is within a standard error of the best. `losses` keeps the trials made."""
        if len(recipes) == 1:
            return recipes[0]
        new = [recipe for recipe in recipes if recipe not in losses]
        self.progress("Trying networks", len(losses), None)
        losses.update(zip(new, parallel_map(self._trial, new), strict=True))
        self.progress("Trying networks", len(losses), None)
        least = min((losses[recipe] for recipe in recipes), key=np.mean)
        excesses = ((recipe, losses[recipe] - least) for recipe in reversed(recipes))
        return next(recipe for recipe, excess in excesses if excess.mean() <= excess.std() / math.sqrt(len(excess)))

    def _trial(self, recipe: Recipe) -> np.ndarray:
        """The loss on each of some rows, of a short training on the others."""
        rows = np.arange(len(self.lesson))
        folds = np.array_split(rows, max(FOLDS, len(rows) // 2000))[: math.ceil(FOLDS * TRIAL_ROWS / len(rows))]
        if not self.hardware.topology:
            recipe = replace(recipe, size=min(recipe.size, TRIAL_WIDTH))
        steps = int(np.clip(self.steps // 3, *TRIAL_STEPS))
        outputs = []
        for fold in folds:
            others = self.lesson[np.delete(rows, fold)[:20_000]]
            pupil = self.pupil(recipe, others)
            pupil.learn(others, steps, PEAK_RATE)
            machine = Machine(self._standard_graph(pupil), self.hardware, self.seed)
            outputs.append(machine.outputs(self.lesson.features[fold]).outputs)
        judges = self.lesson[np.concatenate(folds)]
        found = np.vstack(outputs)
        # Jitter makes a classifier less sure of itself, which is no fault: its labels are what count.
        sharpenings = (1, 1.5, 2, 3) if judges.are_classes else (1,)
        return min((judges.losses(factor * found) for factor in sharpenings), key=np.mean)

    def _steady(self, pupil: Pupil, lesson: Lesson) -> None:
        """Train on for wider margins, while one is too small for the hardware or two starts rest apart."""
        for _ in range(EXTRA_ROUNDS):
            graph = self._standard_graph(pupil)
            rows = lesson.features[:20_000]
            has_rivals = (start_disagreement(graph, self.hardware, rows, self.seed) or 0) > STEADY_STARTS
            if not (has_rivals or overruns(graph, self.hardware, rows)):
                return
            hardship = pupil.hardship
            steadiness = hardship.steadiness * (1.25 if has_rivals else 1)
            pupil.hardship = replace(hardship, steadiness=steadiness, margin_weight=4 * hardship.margin_weight)
            pupil.learn(lesson, self.steps // 2, PEAK_RATE / 2, self.progress)

"""The two ways from a network to a graph, lowering it or training spins after it, and the choice between them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.progress import Progress
from spinloom.xy.compiling.calibration import affordable, calibrate
from spinloom.xy.compiling.guarding import guarded
from spinloom.xy.compiling.teaching import WIDEST, can_be_taught, taught, usual_width
from spinloom.xy.compiling.tuning import best_exact, best_robust
from spinloom.xy.data.accuracy import Accuracy
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.realise import Misfit
from spinloom.xy.machine.verdict import judge
from spinloom.xy.network.layers import Network
from spinloom.xy.task import Task

METHODS = ("auto", "lower", "train")
GOOD_R2 = 0.993  # On the samples, so that unseen ones reach 0.99.
NEARLY_GOOD_R2 = 0.98  # From here a wider network may reach that, ...
WIDENING = 3  # with so many times the spins.
GOOD_AGREEMENT = 0.98
FEWEST_ROWS = 20  # To train on some and to choose by the others.
MOST_RIVALLED_WEIGHTS = 20_000  # Trained spins seldom beat the lowering of a larger network, unless that fails.


@dataclass(frozen=True)
class Job:
    """A network to be made into a graph.

    Attributes:
        network: What the graph should compute.
        task: What its outputs are for.
        hardware: The machine.
        seen: The flat samples to tune or train on.
        rows: Those and the ones held back. On rough hardware all set the ranges, so that none is flagged.
        seed: For all random choices.
        progress: Told of the tuning and the training.
    """

    network: Network
    task: Task
    hardware: Hardware
    seen: np.ndarray
    rows: np.ndarray
    seed: int
    progress: Progress

    def graph(self, method: str) -> SpinGraph:
        """By one of the METHODS. `auto` trains where the lowering is impossible or not good enough, if that helps."""
        needs_training = self.hardware.is_reciprocal or self.hardware.topology
        if method == "lower" and needs_training:
            raise InputError("Expected one-way couplings and no topology, for the method lower. Leave the method out.")
        if method == "train" or needs_training:
            return self._taught()
        may_train = method == "auto" and can_be_taught(self.network)
        try:
            lowered = self._lowered()
        except Misfit:
            if not may_train:
                raise
            return self._taught()
        has_choice = may_train and not self.hardware.is_exact and len(self.seen) >= FEWEST_ROWS
        if not has_choice or self._is_good_enough(scores := self._scores(lowered)):
            return lowered
        try:
            trained, trained_scores = self._rival()
        except Misfit:
            return lowered
        return trained if self._is_better(trained_scores, scores) else lowered

    def _rival(self) -> tuple[SpinGraph, Accuracy]:
        """A trained graph and its scores. A regressor that just falls short gets a second try, with more spins."""
        unbiased = replace(self, seen=self.seen[len(self._judges) :])
        graph = unbiased._taught()
        scores = self._scores(graph)
        width = usual_width(self.network)
        may_grow = width < WIDEST and not self.hardware.max_spins
        if may_grow and NEARLY_GOOD_R2 <= (scores.r2 or 0) < GOOD_R2:
            wider = unbiased._taught(min(WIDENING * width, WIDEST))
            if self._is_better(wider_scores := self._scores(wider), scores):
                return wider, wider_scores
        return graph, scores

    def _lowered(self) -> SpinGraph:
        network = self.network
        task = self.task
        hardware = self.hardware
        if hardware.is_exact:
            return best_exact(network, task, calibrate(network, self.seen, rough=False), hardware, self.seen)
        calibration = calibrate(network, self.rows, rough=True)
        graph = best_robust(network, task, calibration, hardware, self.seen, self.seed, self.progress)
        return guarded(graph, network, self.rows, self.seed)

    def _taught(self, width: int | None = None) -> SpinGraph:
        width = width or usual_width(self.network)
        return taught(self.network, self.task, self.hardware, self.seen, self.rows, self.seed, self.progress, width)

    @property
    def _judges(self) -> np.ndarray:
        """The rows that choose between the methods. A trained graph must not see them: it could learn them by heart."""
        return self.seen[: np.clip(len(self.seen) // 4, 1, 500)]

    def _scores(self, graph: SpinGraph) -> Accuracy:
        repeated = np.resize(self._judges, (1000, self.seen.shape[1]))  # Each time with fresh noise.
        rows = affordable(self.network, repeated, 1000, work=2e8)
        return judge(graph, self.hardware, rows, self.network.outputs(rows), np.zeros(len(rows), bool), self.seed)

    def _is_good_enough(self, scores: Accuracy) -> bool:
        if scores.failures("", ""):
            return False
        if self.network.n_weights > MOST_RIVALLED_WEIGHTS:
            return True
        if self.task.classifies:
            return (scores.agreement or 0) >= GOOD_AGREEMENT
        return scores.r2 is None or scores.r2 >= GOOD_R2

    def _is_better(self, scores: Accuracy, other: Accuracy) -> bool:
        """A model that does not say what it is for must lose neither in its values nor in their order."""
        if bool(scores.failures("", "")) != bool(other.failures("", "")):
            return not scores.failures("", "")
        agreement = scores.agreement or 0
        to_match = other.agreement or 0
        if self.task.classifies:
            return agreement > to_match
        chance = math.sqrt((1 - to_match) / scores.rows)
        return scores.rms_error < other.rms_error and agreement >= to_match - chance

"""An ordinary digital network for the same lesson: the yardstick for the spins, and the judge of the features."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from spinloom.xy.training.descent import BATCH, Adam, one_cycle
from spinloom.xy.training.lessons import Jitter, Lesson

HIDDEN = 128
PEAK_RATE = 0.01
FEWEST_STEPS, MOST_STEPS = 1000, 10_000
PASSES = 10
WEIGHT_DECAY = 0.02
_PRUNING = (0.3, 0.9)  # The shares of the steps between which features are dropped.


class Baseline:
    """One hidden layer of ReLUs, trained with Adam and weight decay.

    Args:
        lesson: What to learn.
        jitter: Noise on the features while it trains.
        seed: For the first weights, the batches and the jitter.
        kept: If given, drop the weakest features as it learns, until so many are left.
        is_quick: Whether to take the fewest steps, which is enough to judge the features.
    """

    def __init__(
        self, lesson: Lesson, jitter: Jitter, seed: int, kept: int | None = None, is_quick: bool = False
    ) -> None:
        random = np.random.default_rng([seed, 5])
        n_features = lesson.features.shape[1]
        self._first = random.standard_normal((n_features, HIDDEN), np.float32) / np.float32(np.sqrt(n_features))
        self._bias = random.uniform(-1, 1, HIDDEN).astype(np.float32)
        self._second = np.zeros((HIDDEN, lesson.targets.shape[1]), np.float32)
        self._offset = np.zeros(lesson.targets.shape[1], np.float32)
        self._spread = lesson.features.std(axis=0)
        self._dropped = list(np.flatnonzero(self._spread == 0))
        steps = FEWEST_STEPS if is_quick else int(np.clip(PASSES * len(lesson) / BATCH, 2 * FEWEST_STEPS, MOST_STEPS))
        self._train(islice(lesson.batches(jitter, random), steps), steps, kept)

    def outputs(self, features: np.ndarray) -> np.ndarray:
        """Shaped (samples, outputs), for `features` shaped (samples, features). Both are in standard units."""
        return np.asarray(self._hidden(features) @ self._second + self._offset)

    def ranking(self) -> np.ndarray:
        """The features that vary, most useful first. Those that were dropped follow, the last to go first."""
        left = np.setdiff1d(np.arange(len(self._spread)), self._dropped)
        order = np.append(left[np.argsort(-self._saliency()[left])], self._dropped[::-1]).astype(int)
        return np.asarray(order[self._spread[order] > 0])

    def influence(self, features: np.ndarray) -> np.ndarray:
        """How far a typical change of each feature moves each output at these `features`: (outputs, features)."""
        active = (self._hidden(features[:256]) > 0).astype(np.float32)
        slopes = [np.abs((active * weights) @ self._first.T).mean(axis=0) for weights in self._second.T]
        return np.asarray(np.array(slopes) * self._spread)

    def _hidden(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(features @ self._first + self._bias, 0))

    def _saliency(self) -> np.ndarray:
        return np.asarray(np.abs(self._first) @ np.linalg.norm(self._second, axis=1) * self._spread)

    def _train(self, batches: Iterable[Lesson], steps: int, kept: int | None) -> None:
        n_features = len(self._spread)
        first_pace = min(1.0, 8 / np.sqrt(n_features))  # Adam moves a sum of many weights further than one of few.
        optimisers = [Adam(self._first, first_pace), *map(Adam, (self._bias, self._second, self._offset))]
        self._first[self._dropped] = 0
        for step, batch in enumerate(batches):
            features = batch.features
            hidden = self._hidden(features)
            of_outputs = batch.gradient(hidden @ self._second + self._offset)
            of_sums = (of_outputs @ self._second.T) * (hidden > 0)
            gradients = features.T @ of_sums, of_sums.sum(axis=0), hidden.T @ of_outputs, of_outputs.sum(axis=0)
            rate = PEAK_RATE * one_cycle(step / steps)
            for optimiser, gradient in zip(optimisers, gradients, strict=True):
                optimiser.step(gradient, rate)
            self._first *= np.float32(1 - WEIGHT_DECAY * rate)
            self._second *= np.float32(1 - WEIGHT_DECAY * rate)
            if kept is not None:
                self._drop_to(round(n_features * (kept / n_features) ** np.interp(step / steps, _PRUNING, (0, 1))))
            self._first[self._dropped] = 0

    def _drop_to(self, count: int) -> None:
        surplus = len(self._spread) - len(self._dropped) - count
        if surplus > 0:
            saliency = self._saliency()
            saliency[self._dropped] = np.inf
            self._dropped += list(np.argsort(saliency)[:surplus])

"""What a network is to learn, in standard units, and the loss that says how far it is from that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.errors import InputError
from spinloom.xy.data.tails import are_pixels
from spinloom.xy.task import Task
from spinloom.xy.training.descent import BATCH, Normals, batches

LABEL_SMOOTHING = 0.02
FARTHEST_SAMPLE = 3.0  # Standard units. A feature with a long tail is shrunk to this, or its phase would wrap.


@dataclass(frozen=True)
class Units:
    """Standard units for each column: value = centre + spread · standard value."""

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def plain(cls, columns: int) -> "Units":
        """For so many `columns` that are standard already."""
        return cls(np.zeros(columns), np.ones(columns))

    @classmethod
    def of_features(cls, rows: np.ndarray) -> "Units":
        """For `rows` shaped (samples, features). Features that look like pixels share one spread."""
        centre = rows.mean(axis=0, dtype=float)
        spread = rows.std(axis=0, dtype=float)
        low, high = rows.min(axis=0).astype(float), rows.max(axis=0).astype(float)
        if not (high > low).any():
            raise InputError("Expected samples that differ; every feature is constant.")
        spread = np.maximum(spread, np.maximum(high - centre, centre - low) / FARTHEST_SAMPLE)
        if are_pixels(low, high):
            spread[:] = np.median(spread[high > low])
        return cls(centre, np.where(spread > 0, spread, 1.0))

    @classmethod
    def of_outputs(cls, values: np.ndarray, task: Task) -> "Units":
        """For `values` shaped (samples, outputs). The scores of a `task` that classifies share one spread."""
        spread = values.std(axis=0)
        if task.classifies:
            spread[:] = np.sqrt(np.mean(spread**2))
        return cls(values.mean(axis=0), np.where(spread > 0, spread, 1e-30))

    def standard(self, values: np.ndarray) -> np.ndarray:
        """These `values`, shaped (samples, columns), in standard units and single precision."""
        standard = np.empty(values.shape, np.float32)
        for start in range(0, len(values), 4096):  # Without a copy of all in double precision.
            standard[start : start + 4096] = (values[start : start + 4096] - self.centre) / self.spread
        return standard


@dataclass(frozen=True)
class Jitter:
    """Noise on the features while a network trains, which smooths what it learns.

    Attributes:
        alone: On each feature by itself, in standard units.
        within: Shaped like the scatter within the classes, as a share of that. Much of it leads to Fisher's
            discriminant, which is hard to beat on a small table.
    """

    alone: float = 0.0
    within: float = 0.0


@dataclass(frozen=True)
class Lesson:
    """Features and targets in standard units, each shaped (samples, columns).

    The targets are values to match, or if `are_classes` the probability of each class.
    """

    features: np.ndarray
    targets: np.ndarray
    are_classes: bool

    @classmethod
    def of_classes(cls, features: np.ndarray, numbers: np.ndarray, classes: int) -> "Lesson":
        """To tell so many `classes` apart, given the `features` and the `numbers` of the classes of some samples."""
        chances = (1 - LABEL_SMOOTHING) * (numbers[:, None] == np.arange(classes)) + LABEL_SMOOTHING / classes
        return cls(features, chances.astype(np.float32), are_classes=True)

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: np.ndarray | slice) -> "Lesson":
        return replace(self, features=self.features[rows], targets=self.targets[rows])

    def batches(self, jitter: Jitter, random: np.random.Generator) -> Iterator["Lesson"]:
        """Yield BATCH rows at a time for ever, in `random` order and with fresh `jitter`."""
        normals = Normals(random)
        if jitter.within:
            number = self.targets.argmax(axis=1)
            is_member = (number == np.arange(self.targets.shape[1])[:, None]).astype(np.float32)
            centres = is_member @ self.features / np.maximum(is_member.sum(axis=1, keepdims=True), 1)
        for rows in batches(len(self), random):
            features = self.features[rows]
            if jitter.alone:
                features += jitter.alone * normals(*features.shape)
            if jitter.within:
                pairs = random.integers(len(self), size=(2, BATCH))
                first, second = self.features[pairs] - centres[number[pairs]]
                features += jitter.within / 2**0.5 * (first - second)
            yield Lesson(features, self.targets[rows], self.are_classes)

    def losses(self, outputs: np.ndarray) -> np.ndarray:
        """For each row of `outputs`, the cross-entropy of its scores or half its mean squared error."""
        if self.are_classes:
            return np.asarray(-(self.targets * np.log(softmax(outputs) + 1e-30)).sum(axis=1))
        return np.asarray(((outputs - self.targets) ** 2).mean(axis=1) / 2)

    def gradient(self, outputs: np.ndarray) -> np.ndarray:
        """Of the mean of the `losses`, with respect to the `outputs`."""
        if self.are_classes:
            return np.asarray((softmax(outputs) - self.targets) / len(outputs))
        return np.asarray((outputs - self.targets) / outputs.size)


def softmax(scores: np.ndarray) -> np.ndarray:
    """The probabilities for `scores` shaped (samples, classes). SciPy's takes longer to call than this to run."""
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))

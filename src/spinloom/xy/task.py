"""What a model's outputs are for, and how labels are read off them."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from spinloom.core.errors import InputError


class TaskKind(StrEnum):
    ONE_LABEL = "one label"  # The class with the largest output.
    SEVERAL_LABELS = "several labels"  # Every class whose output reaches the threshold.
    THRESHOLD = "threshold"  # The second of two classes if the last output reaches the threshold, as with one sigmoid.
    REGRESSION = "regression"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Task:
    """The kind of task, the names of its classes if it has any, and the threshold of the kinds that need one."""

    kind: TaskKind = TaskKind.UNKNOWN
    classes: tuple[int | str, ...] = ()
    threshold: float = 0.5

    def labels(self, outputs: np.ndarray) -> np.ndarray:
        """For outputs shaped (samples, outputs), the class of each row; with several labels, 0 or 1 for each output."""
        if self.kind is TaskKind.SEVERAL_LABELS:
            return np.asarray(outputs >= self.threshold, int)
        if self.kind is TaskKind.THRESHOLD:
            return np.asarray(np.array(self.classes or (0, 1))[(outputs[:, -1] >= self.threshold).astype(int)])
        if self.kind is TaskKind.REGRESSION:
            raise InputError("Expected a classifier, to read labels off; this model is a regressor.")
        return np.asarray(np.array(self.classes or range(outputs.shape[1]))[outputs.argmax(axis=1)])

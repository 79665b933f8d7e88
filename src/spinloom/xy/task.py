"""What a model's outputs are for, and how labels are read off them."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from spinloom.core.errors import InputError, choose, finite_number


class TaskKind(StrEnum):
    """How labels are read off the outputs, if they are."""

    ONE_LABEL = "one label"  # The class with the largest output.
    SEVERAL_LABELS = "several labels"  # Every class whose output reaches the threshold.
    THRESHOLD = "threshold"  # The second of two classes if the last output reaches the threshold, as with one sigmoid.
    REGRESSION = "regression"
    UNKNOWN = "unknown"


OPTIONS = {
    "classification": TaskKind.ONE_LABEL,
    "multilabel": TaskKind.SEVERAL_LABELS,
    "binary": TaskKind.THRESHOLD,
    "regression": TaskKind.REGRESSION,
}


@dataclass(frozen=True)
class Task:
    """The kind of task, the names of its classes if it has any, and the threshold of the kinds that need one."""

    kind: TaskKind = TaskKind.UNKNOWN
    classes: tuple[int | str, ...] = ()
    threshold: float = 0.5

    @property
    def classifies(self) -> bool:
        """Whether the model is known to give labels."""
        return self.kind not in (TaskKind.REGRESSION, TaskKind.UNKNOWN)

    def has_labels(self, outputs: int) -> bool:
        """Whether labels can be read off so many outputs. Of an unknown task's, the largest serves."""
        return self.classifies or (self.kind is TaskKind.UNKNOWN and outputs > 1)

    def check_labels(self, outputs: int) -> None:
        """Refuse to read labels where there are none."""
        if not self.has_labels(outputs):
            found = "has one output, and no threshold" if outputs == 1 else "is a regressor"
            raise InputError(f"Expected a classifier, to read labels off; this graph {found}. See compile's --task.")

    def as_told(self, kind: str | None, threshold: float | None, outputs: int) -> "Task":
        """This task, with what the user says in its place: a name from OPTIONS, or a threshold."""
        task = self if kind is None else replace(self, kind=OPTIONS[choose("the task", kind, OPTIONS)])
        if outputs == 1 and task.kind is TaskKind.ONE_LABEL:
            task = replace(task, kind=TaskKind.THRESHOLD)
        if threshold is not None:
            if task.kind is TaskKind.UNKNOWN:
                task = replace(task, kind=TaskKind.THRESHOLD if outputs == 1 else TaskKind.SEVERAL_LABELS)
            if task.kind not in (TaskKind.THRESHOLD, TaskKind.SEVERAL_LABELS):
                raise InputError(f"Expected a threshold only for the task binary or multilabel; this is {task.kind}.")
            task = replace(task, threshold=finite_number("the threshold", threshold))
        if task.kind is TaskKind.THRESHOLD and outputs > 2:
            raise InputError(f"Expected one or two outputs for the task binary; the model has {outputs}.")
        count = 2 if task.kind is TaskKind.THRESHOLD else outputs
        return task if task.classifies and len(task.classes) == count else replace(task, classes=())

    def labels(self, outputs: np.ndarray) -> np.ndarray:
        """For outputs shaped (samples, outputs), the class of each row; with several labels, 0 or 1 for each output."""
        if self.kind is TaskKind.SEVERAL_LABELS:
            return np.asarray(outputs >= self.threshold, int)
        if self.kind is TaskKind.THRESHOLD:
            return np.asarray(np.array(self.classes or (0, 1))[(outputs[:, -1] >= self.threshold).astype(int)])
        self.check_labels(outputs.shape[1])
        return np.asarray(np.array(self.classes or range(outputs.shape[1]))[outputs.argmax(axis=1)])

    def __str__(self) -> str:
        if self.kind is TaskKind.UNKNOWN:
            return "the model does not say, so its values are judged"
        has_threshold = self.kind in (TaskKind.THRESHOLD, TaskKind.SEVERAL_LABELS)
        return f"{self.kind}, at {self.threshold:g}" if has_threshold else str(self.kind)

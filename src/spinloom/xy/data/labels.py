"""The classes of a classifier's rows: read off its outputs, written to a file, and read back as the truth."""

import math
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

import numpy as np

from spinloom.core.cells import LABEL_NAMES, parse_numbers
from spinloom.core.columns import Table
from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.tables import as_text, write_rows
from spinloom.xy.data.answers import answer_table
from spinloom.xy.data.ids import Ids
from spinloom.xy.graph import SpinGraph
from spinloom.xy.task import TaskKind


def label_headings(graph: SpinGraph) -> list[str]:
    """What `write_labels` will put above the labels of this graph, which must have some."""
    outputs = len(graph.output_spin)
    graph.task.check_labels(outputs)
    return _headings(graph.classes, outputs) if graph.task.kind is TaskKind.SEVERAL_LABELS else ["label"]


def _headings(classes: Sequence[int | str], outputs: int) -> list[str]:
    return [str(name) for name in classes or range(outputs)]


def write_labels(path: PathLike, labels: np.ndarray, classes: Sequence[int | str] = (), ids: Ids = None) -> None:
    """Write a CSV file beside any ids of the rows: the column `label`, or with several labels one for each class."""
    names = ["label"] if labels.ndim == 1 else _headings(classes, labels.shape[1])
    rows = labels.reshape(len(labels), -1).tolist()
    write_rows(path, ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows), names, ids)


def true_scores(labels: Any, graph: SpinGraph, count: int, ids: Ids = None) -> np.ndarray:
    """Outputs off which the graph's task would read the true labels of `count` rows with these `ids`."""
    task = graph.task
    outputs = len(graph.output_spin)
    task.check_labels(outputs)
    if task.kind is TaskKind.SEVERAL_LABELS:
        table = answer_table(labels, count, ids, graph.classes)
        given = np.asarray(labels) if table is None else _class_columns(table, graph)
        if given.shape != (count, outputs) or not np.isin(given, (0, 1)).all():
            raise InputError(f"Expected 0 or 1 for {outputs} labels in each of {count:,} rows; got {given.shape}.")
        return np.asarray(task.threshold + given - 0.5)
    numbers = class_numbers(labels, graph, count, ids)[:, None]
    if task.kind is TaskKind.THRESHOLD:
        return np.repeat(task.threshold + numbers - 0.5, outputs, axis=1)
    return np.asarray(numbers == np.arange(outputs), float)


def class_numbers(labels: Any, graph: SpinGraph, count: int, ids: Ids = None) -> np.ndarray:
    """The number of the class of each of `count` rows, from class names, numbers of outputs, or one-hot rows."""
    outputs = 2 if graph.task.kind is TaskKind.THRESHOLD else len(graph.output_spin)
    table = answer_table(labels, count, ids, graph.classes)
    given = np.asarray(labels) if table is None else _label_column(table, graph)
    if given.size not in (count, count * outputs):
        raise InputError(f"Expected a label for each of {count:,} rows; got labels shaped {given.shape}.")
    if given.size > count:
        rows = given.reshape(count, -1)
        if rows.dtype.kind not in "biuf" or rows.min() < 0 or not np.allclose(rows.sum(axis=1), 1, atol=0.02):
            raise InputError(f"Expected one-hot rows that sum to 1, or {count:,} labels in a column headed `label`.")
        return np.asarray(rows.argmax(axis=1))
    found = given.ravel().tolist()
    numbers: dict[Any, int] = {label: number for number, label in enumerate(graph.classes or range(outputs))}
    if numbers.keys().isdisjoint(found):
        numbers = {number: number for number in range(outputs)}
    for row, label in enumerate(found):
        if label not in numbers:
            raise InputError(f"Expected each label to be one of {list(numbers)[:20]}; row {row} has {label!r}.")
    return np.array([numbers[label] for label in found])


def _label_column(table: Table, graph: SpinGraph) -> np.ndarray:
    """A table's labels, as the graph's class names or as numbers, or else its one-hot rows."""
    if table.cells.dtype != object and not table.names:
        return table.values
    names = [name for name in graph.classes if isinstance(name, str)]
    spelt = {normalize("NFC", spelling).casefold(): name for name in names for spelling in (name, as_text(name))}
    spelt |= {name: name for name in names}
    every = list(range(table.cells.shape[1]))
    holding = [column for column in every if str(table.cells[-1, column]).casefold() in spelt]
    # A column y may be a feature, so it comes last.
    choices = [table.index(*LABEL_NAMES), holding[0] if len(holding) == 1 else None, table.index("y")]
    columns = [column for column in choices if column is not None][:1] or table.features() or every
    if len(columns) > 1:
        return _class_columns(table, graph)
    cells = table.text(columns[0])
    numbers = parse_numbers(np.array(cells, object)).tolist()
    labels = [
        spelt.get(cell) or spelt.get(cell.casefold()) or (cell if math.isnan(number) else number)
        for cell, number in zip(cells, numbers, strict=True)
    ]
    return np.array(labels, object)


def _class_columns(table: Table, graph: SpinGraph) -> np.ndarray:
    """A column of numbers for each class: by name if any class heads one, and else in order."""
    if not table.names:
        return table.values
    names = [name for name in graph.classes if isinstance(name, str)]
    for headings in (names, [f"class {name}" for name in graph.classes]):
        if any(table.index(heading) is not None for heading in headings):
            return table.numbers(table.require(*headings))
    return table.numbers(table.features())

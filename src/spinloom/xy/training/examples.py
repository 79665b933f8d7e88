"""A user's rows and their right answers: which column is the target, and whether it holds classes or values."""

import math
import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spinloom.core.cells import ID, LABEL_NAMES, parse_numbers
from spinloom.core.columns import Table, is_frame
from spinloom.core.errors import InputError, choose, whole_number
from spinloom.core.files import split_array_name
from spinloom.core.limits import check_memory
from spinloom.core.tables import read_table
from spinloom.xy.data.answers import answer_table
from spinloom.xy.data.samples import Given, Samples, flat_samples, read_samples
from spinloom.xy.task import Task, TaskKind

FEWEST_ROWS = 10
MOST_GUESSED_CLASSES = 30  # Whole numbers are classes if they take no more values than this, ...
ROWS_FOR_A_CLASS = 5  # and each comes so often, on average.
MOST_FEATURES = 10_000
MOST_OUTPUTS = 1000  # Also of classes.
_BYTES_PER_VALUE = 24  # The least that training takes: the rows, and two scaled copies.
_MISSING = frozenset({"", "nan", "NaN", "NA", "N/A", "#N/A", "<NA>", "?"})


@dataclass(frozen=True)
class Examples:
    """Rows with their right answers.

    Attributes:
        rows: Shaped (samples, features).
        answers: The number of each row's class, or its values shaped (samples, outputs).
        task: One label among its classes, which are sorted; or regression.
        input_shape: Of one sample.
        feature_names: If there is a header.
        passed_over: The headings of the columns of ids and text, which are not features.
    """

    rows: np.ndarray
    answers: np.ndarray
    task: Task
    input_shape: tuple[int, ...]
    feature_names: tuple[str, ...]
    passed_over: tuple[str, ...]


def read_examples(data: Samples, target: Any, task: str | None) -> Examples:
    """Read what `train` is given. Its docstring has the meaning of `data`, `target` and `task`."""
    table = _table(data)
    columns = _target_columns(table, target) if table else None
    passed_over: tuple[str, ...] = ()
    if table and columns is not None:
        features = table.features(without=columns)
        if not features:
            raise InputError(f"Expected columns of numbers beside the target in {table.source}; found none.")
        names = tuple(table.names[column] for column in features if table.names)
        given = Given(table.numbers(features), names if all(names) else (), f" in {table.source}")
        passed_over = tuple(name for at, name in enumerate(table.names) if at not in {*features, *columns})
    else:
        given = read_samples(data)
        table, columns = _separate_targets(target, given)
    shape = given.array.shape[1:] or (1,)
    whole_number("the number of features", math.prod(shape), 1, MOST_FEATURES)
    whole_number("the number of targets", len(columns), 1, MOST_OUTPUTS)
    values = len(given.array) * (math.prod(shape) + len(columns))
    check_memory(f"the training of {len(given.array):,} rows", _BYTES_PER_VALUE * values, "Use fewer rows.")
    rows = flat_samples(given, shape)
    if len(rows) < FEWEST_ROWS:
        raise InputError(f"Expected at least {FEWEST_ROWS} rows, to train and to check; got {len(rows)}.")
    return Examples(rows, *_answers(table, columns, task), shape, given.names, passed_over)


def _table(data: Any) -> Table | None:
    if isinstance(data, str | os.PathLike):
        return read_table(data)
    return Table.of_frame(data) if is_frame(data) else None


def _target_columns(table: Table, target: Any) -> list[int] | None:
    """The columns that `target` names, or None if it holds the answers or names their file."""
    names = [target] if isinstance(target, str) else target
    is_list = isinstance(names, list | tuple) and 0 < len(names) < len(table.cells)
    if not is_list or not all(isinstance(name, str) for name in names):
        return None
    if len(names) == 1 and names[0] not in table.names and split_array_name(names[0])[0].is_file():
        return None
    if table.names:
        return table.require(*names)
    width = table.cells.shape[1] if table.cells.ndim == 2 else 0
    numbers = [str(number) for number in range(-width, width)]
    if not all(name in numbers for name in names):
        raise InputError(
            f"Expected the target to be a file, or the number of a column from 0 to {width - 1} since {table.source} "
            f"has no header; got {', '.join(names)}."
        )
    return [int(name) % width for name in names]


def _separate_targets(target: Any, samples: Given) -> tuple[Table, list[int]]:
    if isinstance(target, list | tuple) and len(target) == 1:
        (target,) = target
    count = len(samples.array)
    table = answer_table(target, count, samples.ids)
    if table is None:
        values = np.asarray(target.detach() if hasattr(target, "detach") else target)
        table = Table("the target", values if values.dtype.kind in "biuf" else values.astype(str).astype(object))
    if table.cells.ndim == 0 or len(table.cells) != count:
        raise InputError(f"Expected a target for each of {count:,} rows; {table.source} is shaped {table.cells.shape}.")
    table = Table(table.source, table.cells.reshape(count, -1), table.names, table.lines)
    return table, _answer_columns(table)


def _answer_columns(table: Table) -> list[int]:
    """In a table of targets: the column headed `label`, or else all but the ids. Classes must stand alone."""
    if (label := table.index(*LABEL_NAMES)) is not None:
        return [label]
    every = list(range(table.cells.shape[1]))
    if len(every) == 1 or not table.names:
        return every
    ids = [name for name, cells in table.ids().items() if ID.fullmatch(name) or len(set(cells)) == len(cells)]
    columns = [column for column in every if table.names[column] not in ids]
    if not columns or (len(columns) > 1 and any(map(table.is_text, columns))):
        found = ", ".join(map(repr, table.names))
        raise InputError(f"Cannot tell which column of {table.source} is the target; found {found}. Head it `target`.")
    return columns


def _answers(table: Table, columns: Sequence[int], task: str | None) -> tuple[np.ndarray, Task]:
    told = task and choose("the task", task, ("classification", "regression"))
    if told == "classification" and len(columns) > 1:
        raise InputError(f"Expected one column of classes; got {len(columns)} columns.")
    if told == "regression" or len(columns) > 1 or not (told or _holds_classes(table, columns[0])):
        values = table.numbers(columns).astype(float)
        if not np.ptp(values, axis=0).all():
            raise InputError(f"Expected a target that varies; one in {table.source} is constant.")
        return values, Task(TaskKind.REGRESSION)
    classes, numbers = np.unique(_labels(table, columns[0]), return_inverse=True)
    if not 2 <= len(classes) <= min(MOST_OUTPUTS, len(numbers) / 2):
        raise InputError(
            f"Expected from 2 to {MOST_OUTPUTS:,} classes, with several rows each; "
            f"the target in {table.source} has {len(classes):,} in {len(numbers):,} rows."
        )
    return numbers, Task(TaskKind.ONE_LABEL, tuple(classes.tolist()))


def _has_words(table: Table, column: int) -> bool:
    """Classes such as `setosa`, or `3` beside `4+`. A rare word among numbers is rather a fault in the table."""
    if table.cells.dtype != object:
        return False
    cells, counts = np.unique(table.cells[:, column].astype(str), return_counts=True)
    is_word = np.isnan(parse_numbers(cells.astype(object)).astype(float))
    return table.is_text(column) or (len(cells) <= MOST_GUESSED_CLASSES and counts[is_word].sum() >= ROWS_FOR_A_CLASS)


def _holds_classes(table: Table, column: int) -> bool:
    if _has_words(table, column):
        return True
    values = np.unique(table.numbers([column]).astype(float))
    return not (values % 1).any() and len(values) <= min(MOST_GUESSED_CLASSES, len(table.cells) / ROWS_FOR_A_CLASS)


def _labels(table: Table, column: int) -> np.ndarray:
    if _has_words(table, column):
        words = table.text(column)
        for row in (row for row, word in enumerate(words) if word in _MISSING):
            raise InputError(f"Expected a class in {table.place(row)}; found {words[row] or 'an empty cell'}.")
        _check_spellings(table, words)
        return np.array(words)
    numbers = table.numbers([column])[:, 0].astype(float)
    return numbers if (numbers % 1).any() else numbers.astype(int)


def _check_spellings(table: Table, words: list[str]) -> None:
    """`A` and `a` may be two classes, but a rare `Dog.` beside `dog` is a slip."""
    usual: dict[str, str] = {}
    for word, count in Counter(words).most_common():
        plain = unicodedata.normalize("NFKC", word).casefold().rstrip(".")
        first = usual.setdefault(" ".join(plain.split()), word)
        if first != word and count < ROWS_FOR_A_CLASS:
            where = table.place(words.index(word))
            raise InputError(f"Expected one spelling of the class {first!r}; found {word!r} in {where}.")

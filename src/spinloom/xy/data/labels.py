"""The classes of a classifier's rows: read off its outputs, written to a file, and read back as the truth."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike, atomic_path, check_readable
from spinloom.core.tables import as_text
from spinloom.xy.data.samples import read_samples
from spinloom.xy.graph import SpinGraph


def check_classifier(outputs: int) -> None:
    """Refuse to read classes off a single output, which would always be the largest."""
    if outputs < 2:
        raise InputError("Expected a graph with an output for each class, to read labels off; it has one output.")


def write_labels(path: PathLike, labels: Sequence[int | str | None]) -> None:
    """Write a CSV file with one column, under the heading `label`."""
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        cells = [as_text(label) if isinstance(label, str) else label for label in labels]
        csv.writer(file, lineterminator="\n").writerows([cell] for cell in ["label", *cells])


def class_numbers(labels: Any, graph: SpinGraph, count: int) -> np.ndarray:
    """The output that stands for each of `count` labels: class names, numbers of outputs, or one-hot rows."""
    outputs = len(graph.output_spin)
    check_classifier(outputs)
    is_file = isinstance(labels, str | os.PathLike)
    given = np.asarray(_names(labels, graph, count) or read_samples(labels, 1).array if is_file else labels)
    if given.size not in (count, count * outputs):
        raise InputError(f"Expected a label for each of {count:,} rows; got labels shaped {given.shape}.")
    if given.size > count:
        return np.asarray(given.reshape(count, -1).argmax(axis=1))
    numbers: dict[Any, int] = {label: number for number, label in enumerate(graph.classes or range(outputs))}
    if not numbers.keys() & set(given.ravel().tolist()) and given.dtype.kind in "biuf":
        numbers = {number: number for number in range(outputs)}
    for row, label in enumerate(given.ravel().tolist()):
        if label not in numbers:
            raise InputError(f"Expected each label to be one of {list(numbers)[:20]}; row {row} has {label!r}.")
    return np.array([numbers[label] for label in given.ravel().tolist()])


def _names(path: PathLike, graph: SpinGraph, count: int) -> list[str]:
    """A text file's labels, one to a line below any heading, if it holds the graph's class names. Otherwise none."""
    names = [name for name in graph.classes if isinstance(name, str)]
    spelt = {spelling.casefold(): name for name in names for spelling in (name, as_text(name))}
    spelt |= {name: name for name in names}
    if not names or Path(path).suffix.lower() not in (".csv", ".tsv", ".txt"):
        return []
    text = check_readable(path).read_text(encoding="utf-8-sig", errors="replace")
    separator = next((mark for mark in ";\t" if mark in text and mark not in "".join(names)), ",")
    try:
        rows = [[cell.strip() for cell in row] for row in csv.reader(text.split("\n"), delimiter=separator)]
    except csv.Error as error:
        raise InputError(f"Expected a label on each line of {path}; {error}.") from error
    found = []
    for row in filter(any, rows):
        known = [name for cell in row if (name := spelt.get(cell) or spelt.get(cell.casefold()))]
        found.append(known[0] if len(known) == 1 else separator.join(row))  # Any other row is refused by its text.
    first = next((place for place, name in enumerate(found) if name in names), None)
    return [] if first is None else found[min(first, max(0, len(found) - count)) :]

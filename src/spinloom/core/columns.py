"""A table that has been read, and which column of it means what."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from spinloom.core.cells import AMOUNT, ID, Name, parse_numbers
from spinloom.core.errors import InputError

_as_cells = np.vectorize(lambda cell: str(cell).strip(), "O")


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a data file, with the first axis counting rows. Columns are counted from 0."""

    source: Path | str
    cells: np.ndarray  # Numbers in any shape, or text shaped (rows, columns).
    names: tuple[str, ...] = ()  # Empty without a header.
    lines: Sequence[int] = ()  # The line of each row of a text file, from 1.
    row_labels: Mapping[str, list[str]] = field(default_factory=dict)  # The unnamed first column of pandas and R.
    may_be_prose: bool = False  # The names are the words of a comment, which need not be meant as a header.

    @classmethod
    def of_frame(cls, frame: Any) -> "Table":
        """Take a pandas data frame."""
        names = tuple(name.strip() if isinstance(name, str) else "" for name in frame.columns)
        is_numeric = all(kind.kind in "biuf" for kind in frame.dtypes)
        cells = frame.to_numpy(float, na_value=np.nan) if is_numeric else _as_cells(frame.to_numpy(object))
        return cls("the data frame", cells, names if any(names) else ())

    @cached_property
    def values(self) -> np.ndarray:
        """All the cells as finite numbers. Text gives float64, and an array keeps its shape and type."""
        return self.numbers()

    def numbers(self, columns: Sequence[int] | None = None) -> np.ndarray:
        """These columns as finite numbers, shaped (rows, columns). Any other cell is refused with its place."""
        cells = self.cells if columns is None else self.cells[:, list(columns)]
        values = parse_numbers(cells) if cells.dtype == object else cells
        if not np.isfinite(values).all():
            row, *rest = fault = tuple(np.argwhere(~np.isfinite(values))[0])
            where = f", column {(rest[0] if columns is None else columns[rest[0]]) + 1}" if len(rest) == 1 else ""
            found = repr(str(cells[fault])[:40]) if cells[fault] != "" else "an empty cell"
            raise InputError(f"Expected a finite number in {self.place(row)}{where}; found {found}.")
        return values

    def text(self, column: int) -> list[str]:
        """A column as it was written."""
        if self.cells.dtype != object:
            return [str(number).removesuffix(".0") for number in self.cells[:, column].tolist()]
        cells = self.cells[:, column]
        return [unicodedata.normalize("NFC", check_encoding(cell, self.source)) for cell in cells]

    def is_text(self, column: int) -> bool:
        """Whether a column holds words. One that mixes words and numbers is a column of numbers with a fault."""
        return self.cells.dtype == object and not any(map(AMOUNT.fullmatch, self.cells[:, column]))

    def index(self, *spellings: str) -> int | None:
        """The column under any of these names, whatever its case, spaces, punctuation and unit, or None."""
        stems = {Name.of(spelling).stem for spelling in spellings}
        found = [column for column, name in enumerate(self.names) if Name.of(name).stem in stems]
        if len(found) > 1:
            rivals = " and ".join(repr(self.names[column]) for column in found)
            raise InputError(f"Expected one column for {spellings[0]} in {self.source}; found {rivals}.")
        return found[0] if found else None

    def column(self, *spellings: str) -> np.ndarray | None:
        """The numbers of the column that `index` finds, or None."""
        found = self.index(*spellings)
        return None if found is None else self.numbers([found])[:, 0]

    def require(self, *wanted: str) -> list[int]:
        """The column of each name. One that is missing, doubled or in another unit is refused."""
        columns: list[int] = []
        for heading in wanted:
            column = self.names.index(heading) if self.names.count(heading) == 1 else self.index(heading)
            units = set() if column is None else {Name.of(heading).unit, Name.of(self.names[column]).unit} - {""}
            if column is None or column in columns or len(units) > 1:
                seen = ", ".join(map(repr, self.names[:20] if column is None else [self.names[column]])) or "no header"
                check_encoding(seen, self.source)
                raise InputError(f"Expected one column named {heading!r} in {self.source}; found {seen}.")
            columns.append(column)
        return columns

    def features(self, without: Sequence[int] = ()) -> list[int]:
        """The columns, in order, that are neither ids nor text nor among `without`. All, if there is no header."""
        columns = [column for column in range(self.cells.shape[1]) if column not in without]
        return [at for at in columns if not self.names or not (ID.fullmatch(self.names[at]) or self.is_text(at))]

    def ids(self, without: Sequence[int] = ()) -> dict[str, list[str]]:
        """The columns that name the rows, by heading: those called an id, or else a first column of text."""
        columns = [column for column, name in enumerate(self.names) if ID.fullmatch(name) and column not in without]
        if not columns and self.names and 0 not in without and self.is_text(0):
            columns = [0]
        return {**self.row_labels, **{self.names[column]: self.text(column) for column in columns}}

    def place(self, row: int) -> str:
        """Where a row, counted from 0, stands in the file: for messages."""
        return f"{self.source}, line {self.lines[row]}" if self.lines else f"{self.source}, row {row}"


def is_frame(value: Any) -> bool:
    """Whether `value` is a pandas data frame, without importing pandas."""
    return hasattr(value, "iloc") and hasattr(value, "columns")


def check_encoding(text: str, source: Path | str) -> str:
    """Refuse text in which another encoding has hidden a character, such as the ° of a unit."""
    if "\ufffd" in text:
        raise InputError(f"Expected UTF-8 in {source}; found {text}. Save the file as UTF-8.")
    return text

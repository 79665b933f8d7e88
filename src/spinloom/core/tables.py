"""Users' data files, as scripts and spreadsheets save them, and which column of them is which."""

import csv
import gzip
import re
import unicodedata
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from spinloom.core.cells import AMOUNT, ID, NUMBER, Name, parse_numbers
from spinloom.core.containers import ARRAY_SUFFIXES, read_container
from spinloom.core.delimited import Row, find_header, split_text
from spinloom.core.errors import InputError, choose
from spinloom.core.files import PathLike, atomic_path, check_kind, check_readable, check_writable, split_array_name
from spinloom.core.kinds import ARRAY

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_NOTES = re.compile(r"(note|comment|remark|description)s?", re.IGNORECASE)
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|mean|average):?\s*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    """The cells of a data file, with the first axis counting rows. Columns are counted from 0."""

    source: Path | str
    cells: np.ndarray  # The array of a binary file, or text shaped (rows, columns).
    names: tuple[str, ...] = ()  # Empty without a header.
    lines: Sequence[int] = ()  # The line of each row of a text file, from 1.
    row_labels: Mapping[str, list[str]] = field(default_factory=dict)  # The unnamed first column of pandas and R.
    may_be_prose: bool = False  # The names are the words of a comment, which need not be meant as a header.

    @classmethod
    def of_frame(cls, frame: Any) -> "Table":
        """Take a pandas data frame."""
        names = tuple(name if isinstance(name, str) else "" for name in frame.columns)
        is_numeric = all(kind.kind in "biuf" for kind in frame.dtypes)
        cells = frame.to_numpy(float, na_value=np.nan) if is_numeric else np.vectorize(str, "O")(frame.to_numpy(object))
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
            found = repr(str(cells[fault])[:40]) if str(cells[fault]).strip() else "an empty cell"
            raise InputError(f"Expected a finite number in {self.place(row)}{where}; found {found}.")
        return values

    def text(self, column: int) -> list[str]:
        """A column as it was written, without the spaces around each cell."""
        cells = [unicodedata.normalize("NFC", str(cell).strip()) for cell in self.cells[:, column].tolist()]
        for row in (row for row, cell in enumerate(cells) if "\ufffd" in cell):
            raise InputError(f"Expected UTF-8 in {self.place(row)}; found {cells[row]!r}. Save the file as UTF-8.")
        return cells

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
        have = list(map(Name.of, self.names))
        columns = []
        for heading, name in zip(wanted, map(Name.of, wanted), strict=True):
            alike = [column for column, other in enumerate(have) if other.stem == name.stem]
            exact = [column for column in alike if self.names[column] == heading]
            found = exact or [column for column in alike if have[column] == name]
            found = found or [column for column in alike if not (name.unit and have[column].unit)]
            if len(found) != 1 or found[0] in columns:
                seen = ", ".join(repr(self.names[column]) for column in alike or range(len(have))[:20]) or "no header"
                raise InputError(f"Expected one column named {heading!r} in {self.source}; found {seen}.")
            columns += found
        return columns

    def features(self, without: Sequence[int] = ()) -> list[int]:
        """The columns, in order, that are neither ids nor text nor among `without`. All, if there is no header."""
        columns = [column for column in range(self.cells.shape[1]) if column not in without]
        return [column for column in columns if not self.names or not (self._is_id(column) or self.is_text(column))]

    def ids(self, without: Sequence[int] = ()) -> dict[str, list[str]]:
        """The columns that name the rows, by heading: those called an id, or else a first column of text."""
        others = [column for column in range(len(self.names)) if column not in without]
        columns = list(filter(self._is_id, others))
        if not columns and 0 in others and self.is_text(0):
            columns = [0]
        return {**self.row_labels, **{self.names[column]: self.text(column) for column in columns}}

    def place(self, row: int) -> str:
        """Where a row, counted from 0, stands in the file: for messages."""
        return f"{self.source}, line {self.lines[row]}" if self.lines else f"{self.source}, row {row}"

    def _is_id(self, column: int) -> bool:
        return bool(self.names[column] and ID.fullmatch(self.names[column]))


def read_table(path: PathLike, columns: int | None = None, *, categories: bool = False) -> Table:
    """Read a data file. `file.npz:name` picks one array or sheet of several.

    `columns` is how many the caller expects. It only tells one column of decimal commas from two of whole numbers.
    `categories` says that the cells are sites or classes: then `1,5` is two cells, and a first row `0,1` is data.
    """
    file, name = split_array_name(path)
    source = check_readable(file)
    if source.suffix.lower() in ARRAY_SUFFIXES:
        array = read_container(source, name)
        if array.dtype.kind not in "biuf" or array.size == 0 or array.ndim == 0:
            raise InputError(f"Expected rows of real numbers in {source}; found {array.dtype} shaped {array.shape}.")
        return Table(source, array)
    if source.suffix.lower() == ".xlsx":
        sheet = read_container(source, name).tolist()
        rows = [Row(line, cells) for line, cells in enumerate(sheet, 1) if any(cells)]
    else:
        rows = split_text(source, read_text(source), columns, categories)
    return _tabulate(source, *find_header(source, rows, categories))


def read_array(path: PathLike, columns: int | None = None) -> np.ndarray:
    """Read the numbers of a data file, as `read_table` does. The first axis counts samples."""
    return read_table(path, columns).values


def read_text(path: PathLike) -> str:
    """Read a user's text file in UTF-8, unpacking it if it ends in `.gz`."""
    source = check_readable(path)
    opener = gzip.open if source.suffix.lower() == ".gz" else open
    try:
        with opener(source, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = str(file.read())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"Cannot unpack {source}; the file is damaged or of another kind.") from error
    if "\0" in text:
        kind = "UTF-16 or binary" if source.suffix.lower() in _SEPARATORS else f"a binary {source.suffix} file"
        raise InputError(f"Expected text in UTF-8; {source} is {kind}. Save it as CSV in UTF-8.")
    return text.replace("\ufeff", "").replace("\u200b", "")


def _tabulate(source: Path, header: Row | None, rows: list[Row]) -> Table:
    """Make the rows equally long, and leave out notes and empty columns."""
    if not rows:
        raise InputError(f"Expected rows of data in {source}; found none.")
    top = [cell.strip() for cell in (header or rows[0]).cells]
    width = max(len(top), len(rows[0].cells))
    top += [""] * (width - len(top))
    used = [at for at in range(width) if top[at] or any("".join(row.cells[at : at + 1]).strip() for row in rows)]
    used = [at for at in used if not (header and at and _NOTES.fullmatch(top[at]))]
    for row in rows:
        if len(row.cells) <= used[-1] or "".join(row.cells[width:]).strip():
            raise InputError(f"Expected {used[-1] + 1} values in {source}, line {row.line}; found {len(row.cells)}.")
    cells = np.array([row.cells[: used[-1] + 1] for row in rows], object)[:, used]
    if len(used) > 1 and _TOTAL.fullmatch(cells[-1, 0]) and cells[-1, 0] not in cells[:-1, 0]:
        raise InputError(f"Expected only samples in {source}; line {rows[-1].line} holds totals. Delete it.")
    table = Table(source, cells, lines=[row.line for row in rows])
    if header is None:
        return table
    names = tuple(top[at] for at in used)
    if len(names) > 1 and re.fullmatch(r"|Unnamed: 0", names[0]):
        table = replace(table, cells=cells[:, 1:], row_labels={"": table.text(0)})
        names = names[1:]
    return replace(table, names=names if any(names) else (), may_be_prose=header.is_comment and header.may_be_prose)


def check_array_path(path: PathLike) -> Path:
    """Refuse a path that `write_array` cannot write. Call it before the work."""
    _array_suffix(path)
    return check_kind(check_writable(path), ARRAY)


def _array_suffix(path: PathLike) -> str:
    return choose(f"the suffix of {path}", Path(path).suffix, (".npy", ".npz", *_SEPARATORS))


def write_array(
    path: PathLike, array: np.ndarray, names: Sequence[str] = (), ids: Mapping[str, Sequence[str]] | None = None
) -> None:
    """Write an array in the format that the suffix names.

    Text has a row for each sample, under any column `names` and beside any `ids`, as `Table.ids` gives them.
    """
    suffix = _array_suffix(path)
    if suffix in _SEPARATORS:
        write_rows(path, (np.ravel(sample).tolist() for sample in array), names, ids)
        return
    with atomic_path(path) as scratch, scratch.open("wb") as stream:
        (np.save if suffix == ".npy" else np.savez)(stream, array, allow_pickle=False)


def write_rows(
    path: PathLike, rows: Iterable[Iterable[Any]], names: Sequence[str], ids: Mapping[str, Sequence[str]] | None = None
) -> None:
    """Write a table of text, under a header if there are `names`. The columns of `ids` come first."""
    ids = ids or {}
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=_SEPARATORS.get(Path(path).suffix.lower(), ","), lineterminator="\n")
        if names:
            writer.writerow(map(as_text, [*ids, *names]))
        writer.writerows([*map(as_text, cells), *row] for row, *cells in zip(rows, *ids.values(), strict=True))


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a CSV cell as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(cell) else cell

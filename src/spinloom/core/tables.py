"""Users' data files, as scripts and spreadsheets save them: `.npy`, `.npz`, CSV and TSV."""

import csv
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spinloom.core.delimited import read_delimited
from spinloom.core.errors import InputError, choose
from spinloom.core.files import PathLike, atomic_path, check_readable, check_writable, split_array_name

_NUMPY_SUFFIXES = (".npy", ".npz")
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_INPUT_NAMES = {"x", "data", "input", "inputs", "images"}


@dataclass(frozen=True, eq=False)
class Table:
    """The finite numbers of a file, with its first axis counting rows, and its column names if it has a header."""

    source: Path
    values: np.ndarray
    names: tuple[str, ...] = ()
    lines: tuple[int, ...] = ()  # The line of each row of a text file, from 1.

    def column(self, *spellings: str) -> np.ndarray | None:
        """The column that `index` finds, or None."""
        found = self.index(*spellings)
        return None if found is None else self.values[:, found]

    def index(self, *spellings: str) -> int | None:
        """The place of the column under any of these names, whatever their case, spaces and punctuation, or None."""
        wanted = set(map(_plain_name, spellings))
        found = [index for index, name in enumerate(self.names) if _plain_name(name) in wanted]
        if len(found) > 1:
            rivals = " and ".join(repr(self.names[index]) for index in found)
            raise InputError(f"Expected one column for {spellings[0]} in {self.source}; found {rivals}.")
        return found[0] if found else None

    def place(self, row: int) -> str:
        """Where a row, counted from 0, stands in the file: for messages."""
        return f"{self.source}, line {self.lines[row]}" if self.lines else f"{self.source}, row {row}"


def read_table(path: PathLike, columns: int | None = None) -> Table:
    """Read a data file. `file.npz:name` picks one array of several.

    Text gives float64, shaped (rows, columns). NumPy files keep their shape and type. `columns` is how many
    the caller expects. It only tells one column of decimal commas from two of whole numbers, and enforces nothing.
    """
    file, array_name = split_array_name(path)
    source = check_readable(file)
    if source.suffix.lower() in _NUMPY_SUFFIXES:
        table = Table(source, _read_numpy(source, array_name))
    else:
        table = Table(source, *read_delimited(source, columns))
    finite = np.isfinite(table.values)
    if not finite.all():
        index = np.unravel_index(finite.argmin(), finite.shape)
        raise InputError(f"Expected finite numbers; found {table.values[index]} in {table.place(int(index[0]))}.")
    return table


def read_array(path: PathLike, columns: int | None = None) -> np.ndarray:
    """Read the numbers of a data file, as `read_table` does. The first axis counts samples."""
    return read_table(path, columns).values


def check_array_path(path: PathLike) -> Path:
    """Refuse a path that `write_array` cannot write. Call it before the work."""
    choose(f"the suffix of {path}", Path(path).suffix, (*_NUMPY_SUFFIXES, *_SEPARATORS))
    return check_writable(path)


def write_array(path: PathLike, array: np.ndarray, names: Sequence[str] = ()) -> None:
    """Write an array in the format that the suffix names. Text has a row for each sample, under any column names."""
    suffix = check_array_path(path).suffix.lower()
    with atomic_path(path) as scratch:
        if suffix in _NUMPY_SUFFIXES:
            with scratch.open("wb") as stream:
                (np.save if suffix == ".npy" else np.savez)(stream, array, allow_pickle=False)
            return
        with scratch.open("w", encoding="utf-8", newline="") as text:
            writer = csv.writer(text, delimiter=_SEPARATORS[suffix], lineterminator="\n")
            if names:
                writer.writerow(map(as_text, names))
            writer.writerows(np.ravel(sample).tolist() for sample in array)


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a CSV cell as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _read_numpy(source: Path, name: str | None) -> np.ndarray:
    try:
        with source.open("rb") as stream:
            content = np.load(stream, allow_pickle=False)
            array = np.asarray(
                content if isinstance(content, np.ndarray) else content[_pick_array(source, content.files, name)]
            )
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Expected a NumPy array of numbers at {source}; the file is damaged, pickled or of another kind."
        ) from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"Expected real numbers in {source}; found values of type {array.dtype}.")
    if array.size == 0 or array.ndim == 0:
        raise InputError(f"Expected at least one row of numbers in {source}; found an array of shape {array.shape}.")
    return array


def _pick_array(source: Path, present: list[str], name: str | None) -> str:
    if not present:
        raise InputError(f"Expected an array in {source}; found none.")
    if name is not None:
        return choose(f"the array in {source}", name, present)
    likely = present if len(present) == 1 else [key for key in present if key.lower() in _INPUT_NAMES]
    if len(likely) != 1:
        raise InputError(
            f"Expected one array in {source}; found {', '.join(present)}. Name one, as in {source}:{present[0]}"
        )
    return likely[0]


def _plain_name(name: str) -> str:
    """Drop a unit in brackets, the letter case, and all but letters and digits."""
    return re.sub(r"[(\[].*[)\]]|[\W_]", "", name).casefold()

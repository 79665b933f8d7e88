"""Read users' data files, as scripts and spreadsheets save them, and write ours for them."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from spinloom.core.cells import NUMBER
from spinloom.core.columns import Table
from spinloom.core.containers import CONTAINER_SUFFIXES, read_container, read_text
from spinloom.core.delimited import parse_table
from spinloom.core.errors import InputError, choose
from spinloom.core.files import PathLike, atomic_path, check_readable, split_array_name
from spinloom.core.kinds import ARRAY, Output, table_output

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_TOP_LINES = 100


def read_table(path: PathLike, columns: int | None = None, *, categories: bool = False) -> Table:
    """Read a data file. `file.npz:name` picks one array or sheet of several.

    `columns` is how many the caller expects. It only tells one column of decimal commas from two of whole numbers.
    `categories` says that the cells may be sites or classes: then a first row `0,1` is data, and so is a lone word.
    """
    file, name = split_array_name(path)
    source = check_readable(file)
    content = read_container(source, name) if source.suffix.lower() in CONTAINER_SUFFIXES else read_text(source)
    if isinstance(content, str):
        plain = None if categories else _read_plain(source, content, columns)
        return plain or parse_table(source, content, columns, categories)
    if content.dtype.kind not in "biuf" or content.size == 0 or content.ndim == 0:
        raise InputError(f"Expected rows of real numbers in {source}; found {content.dtype} shaped {content.shape}.")
    return Table(source, content)


def read_array(path: PathLike, columns: int | None = None) -> np.ndarray:
    """Read the numbers of a data file, as `read_table` does. The first axis counts samples."""
    return read_table(path, columns).values


def _read_plain(source: Path, text: str, columns: int | None) -> Table | None:
    """Leave a long table of nothing but numbers to NumPy, which is several times as fast, if it agrees on the top."""
    lines = text.rstrip().split("\n")
    with suppress(ValueError):
        top = parse_table(source, "\n".join(lines[:_TOP_LINES]), columns, categories=False)
        # Two columns may prove to be one of decimal commas further down.
        if len(lines) > 10 * _TOP_LINES and top.values.shape[1] != 2 and not top.ids():
            body = lines[top.lines[0] - 1 :]
            values = np.loadtxt(body, delimiter="," if "," in body[0] else None, comments=None, ndmin=2)
            if len(values) == len(body) and np.array_equal(values[: len(top.values)], top.values):
                return replace(top, cells=values, lines=range(top.lines[0], len(lines) + 1))
    return None


def array_output(path: PathLike, names: Sequence[str] = ()) -> Output:
    """For `check_outputs`: the file that `write_array` is to write."""
    return table_output(path, names) if _array_suffix(path) in _SEPARATORS else Output(path, ARRAY)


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

"""Find the block of numbers in a CSV or TSV file. The standard library's reader splits the cells."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from spinloom.core.errors import InputError

Row = tuple[int, list[str]]  # A line number, from 1, and its cells.

_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})
_NUMBER = re.compile(r"[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|nan|inf|infinity)", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|-|rad|deg|radians|degrees|°|%")
_NOTES = re.compile(r"(note|comment|remark|description)s?", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]+")
_MISSING = re.compile(r'((#?n/a|NA|null|NULL|None|#[A-Z/0]+[!?]|#?N/A)[", ;\t]*)+')
_SPOILT = re.compile(r"(\w+ )?[(<>~]?[+-]?\d+[.,．]\d+\S*( \w+)?")  # A decimal with at most a word beside it.
_DECIMAL = re.compile(r"[+-]?[0-9]+(,[0-9]+)?([eE][+-]?[0-9]+)?")


def read_delimited(source: Path, expected: int | None) -> tuple[np.ndarray, tuple[str, ...], tuple[int, ...]]:
    """Return the numbers, the column names (none without a header) and the line of each row.

    `expected` is the number of columns that the caller wants, if it knows.
    """
    text = source.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"Expected .npy, .npz, or CSV or TSV in UTF-8; {source} is binary or UTF-16.")
    lines = (text if text.isascii() else text.translate(_TYPOGRAPHY)).split("\n")
    numeric_lines = [line for line in lines if re.fullmatch(r'(?=.*[0-9])[-+0-9eE.,;|"\s]+', line)]
    separator = _separator(numeric_lines or lines)
    if separator == "," and _is_decimal_column(source, lines, numeric_lines, expected):
        separator = " "
    _check_commas(source, numeric_lines, separator)
    try:
        rows = _rows(lines, separator)
        width = max((len(_filled(cells)) for _, cells in _rows(numeric_lines[-1:], separator)), default=0)
        above, first = _find_start(source, rows, width)
        _check_lost_rows(source, lines, above[-1][0] if above else None, width)
        header = _header(above, first[1])
        notes = {column for column, name in enumerate(header) if column and _NOTES.fullmatch(name.strip())}
        columns = sorted({*_filled(first[1]), *_filled(header)} - notes) or _filled(first[1])
        body = (row for row in chain([first], rows) if row[1] != header and not _is_comment(row[1]))
        numbers = {line: _numbers(source, line, cells, columns, notes) for line, cells in body}
    except csv.Error as error:
        raise InputError(f"Expected a table of numbers in {source}; {error}.") from error
    values, places = np.array(list(numbers.values())), tuple(numbers)
    if not header:
        if _is_numbered_header(source, first, values, (cells for _, cells in _rows(numeric_lines[1:], separator))):
            return values[1:], (), places[1:]
        return values, (), places
    names = tuple(header[column].strip("# ") for column in columns)
    if not names[0] and len(names) > 1:  # The row labels that pandas and R write.
        return values[:, 1:], names[1:], places
    return values, names, places


def _separator(lines: list[str]) -> str:
    sample = [line.strip(" ") for line in lines[-200:]]
    for separator in ";\t|":
        if any(separator in line for line in sample):
            return separator
    # Nobody writes the whole numbers 05 or -0, or parts columns by commas and spaces in turn, as in 1,5 2,5.
    decimals = all(_DECIMAL.fullmatch(word) for line in sample for word in line.split())
    if decimals and any(re.search(r",0[0-9]|-0,|,[0-9]+ +[-+0-9]", line) for line in sample):
        return " "
    return "," if any("," in line for line in sample) else " "


def _is_decimal_column(source: Path, lines: list[str], numeric_lines: list[str], expected: int | None) -> bool:
    """Whether lines such as 1,5 hold one decimal each, and not two whole numbers."""
    if not numeric_lines or not all(_DECIMAL.fullmatch(line.strip()) for line in numeric_lines):
        return False
    heading = [line for line in lines[: lines.index(numeric_lines[0])] if line.strip()][-1:]
    if any(len(cells) == 2 for _, cells in _rows(heading, ",")):
        return False
    if expected is None:
        raise InputError(
            f"Cannot tell whether {source} holds one column of decimal commas or two of whole numbers. "
            "Write decimal points for one column, or put two names above two."
        )
    return expected == 1


def _check_commas(source: Path, lines: list[str], separator: str) -> None:
    """A comma within a cell is a decimal comma. Refuse the files in which it may group thousands instead."""
    cells = _rows([line for line in lines if ('"' if separator == "," else ",") in line], separator)
    with_comma = (cell for _, row in cells for cell in row if "," in cell)
    example = next(with_comma, None)
    if example is None:
        return
    grouped = all(re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", cell) for cell in chain([example], with_comma))
    if (grouped and separator != ";") or any("." in line for line in lines):
        raise InputError(
            f"Cannot tell whether the comma of {example!r} in {source} marks decimals or thousands. "
            "Save the file with one decimal mark and no thousands separators."
        )


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if any(map(str.strip, cells)):
            yield reader.line_num, cells


def _find_start(source: Path, rows: Iterator[Row], width: int) -> tuple[list[Row], Row]:
    """Return the rows above the data, and its first row. `width` is that of a row of numbers, or 0 if there is none."""
    above: list[Row] = []
    for line, cells in rows:
        filled = [cells[column].strip() for column in _filled(cells)]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
        labels_columns = not cells[0].strip() and len(filled) == width - 1 and _counts_up(filled)
        # A row that looks at all like data is data, so that a typing error in it is refused, not skipped as a title.
        is_data = 2 * numbers > len(filled) or (numbers > 0 and width in (0, len(filled)))
        if is_data and not labels_columns and not _is_comment(cells):
            return above, (line, cells)
        above.append((line, cells[1:] if cells[0].strip() == "#" else cells))
    raise InputError(f"Expected rows of numbers in {source}; found none.")


def _check_lost_rows(source: Path, lines: list[str], last_above: int | None, width: int) -> None:
    """Refuse spoilt data that would pass for a heading or a blank row. `""` is how pandas writes a lone NaN."""
    lost = [lines.index('""') + 1] if width == 1 and '""' in lines else []
    heading = lines[last_above - 1].strip('", ;\t') if last_above else ""
    if last_above and (_MISSING.fullmatch(heading) or (width == 1 and _SPOILT.fullmatch(heading))):
        lost.append(last_above)
    if lost:
        raise InputError(f"Expected a number in {source}, line {min(lost)}; found {lines[min(lost) - 1][:40]!r}.")


def _header(above: list[Row], first: list[str]) -> list[str]:
    """The nearest row above the data that names each column, passing over titles and units. It may lack the first."""
    for _, cells in reversed(above):
        named, filled = _filled(cells), _filled(first)
        covers = set(filled) - {0} <= set(named) and (len(cells) == len(first) or named == filled)
        if covers and not all(_UNIT.fullmatch(cells[column].strip()) for column in named):
            return cells
    return []


def _numbers(source: Path, line: int, cells: list[str], columns: list[int], notes: set[int]) -> np.ndarray:
    if len(cells) != len(columns) or columns[-1] >= len(cells):
        filled = set(_filled(cells)) - notes
        if columns[-1] >= len(cells) or not filled <= set(columns):
            raise InputError(f"Expected {len(columns)} values in {source}, line {line}; found {len(filled)}.")
        cells = [cells[column] for column in columns]
    try:
        return np.array("\0".join(cells).replace(",", ".").split("\0"), dtype=float)
    except ValueError as error:
        column, cell = next(pair for pair in zip(columns, cells, strict=True) if not _NUMBER.fullmatch(pair[1].strip()))
        found = repr(cell[:40]) if cell.strip() else "an empty cell"
        raise InputError(f"Expected a number in {source}, line {line}, column {column + 1}; found {found}.") from error


def _is_numbered_header(source: Path, first: Row, values: np.ndarray, below: Iterator[list[str]]) -> bool:
    """Whether a first row of 0, 1, 2, ... is the header that pandas gives to unnamed columns."""
    line, cells = first
    count, width = values.shape
    if count == 1 or not _counts_up(cells):
        return False
    unlike_the_rest = not any(_WHOLE_NUMBER.fullmatch(cell.strip()) for row in below for cell in row)
    if width <= 3 and not unlike_the_rest:  # Such as the first bond of an edge list.
        return False
    if width > 1 and (unlike_the_rest or values[1:].max() < width - 1):
        return True
    raise InputError(
        f"Cannot tell whether {source}, line {line}, numbers the columns or is data. "
        "Delete it if it is a header; if it is data, write its first value as 0.0 or put column names above it."
    )


def _filled(cells: list[str]) -> list[int]:
    return [column for column, cell in enumerate(cells) if cell.strip()]


def _counts_up(cells: list[str]) -> bool:
    return all(cell.strip() == str(column) for column, cell in enumerate(cells))


def _is_comment(cells: list[str]) -> bool:
    """A spreadsheet's errors, such as #N/A and #DIV/0!, are not comments."""
    return bool(re.match(r"\s*#(?!N/A|[A-Z/0]+[!?]|##+$)", cells[0]))

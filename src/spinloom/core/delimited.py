"""Which rows of a text file are its header and its data. The standard library splits the cells."""

import csv
import re
from itertools import dropwhile, takewhile, zip_longest
from pathlib import Path

import numpy as np

from spinloom.core.cells import ID, LABEL_NAMES, NOTES, NUMBER, UNIT, VALUE, Name
from spinloom.core.columns import Table
from spinloom.core.errors import InputError

Rows = dict[int, list[str]]  # By line, from 1.

_COMMENT = re.compile(r'^[ \t"]*#(?!N/A|[A-Z/0]+[!?]|##+[,;\t])[# ]*(.*)', re.MULTILINE)  # Not #N/A or #DIV/0!
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


def parse_table(source: Path, text: str, columns: int | None, categories: bool) -> Table:
    """The header is the last title that names every column, or else such a comment. See `read_table`."""
    lines = _COMMENT.sub("", text).split("\n")
    filled = [line for line in lines if line.strip(" ,;\t")]
    separator = max(",;\t| ", key=lambda mark: _merit(filled[-20:], mark))
    if separator == "," and not (categories and columns == 2) and _is_decimal_column(source, filled, columns):
        separator = "\t"
    rows = _split(source, lines, separator)
    _check_commas(source, rows, may_group=separator != ";")
    last = next(filter(_numeric, reversed(rows.values())), [])
    if not last or (categories and len(last) == 1):  # Here a word may be data.
        width = len(rows[max(rows)]) if rows else 0
        return _tabulate(source, [], dict(dropwhile(lambda item: len(item[1]) < width, rows.items())))
    above = takewhile(lambda line: not _numeric(last) <= _numeric(rows[line]), rows)
    titles = {line: rows[line] for line in above if not _may_be_data(rows[line], len(last))}
    header, headings = _header(titles, last, among_prose=separator == " ")
    start = max(headings or titles, default=0)
    rows = {line: row for line, row in rows.items() if line > start and row not in headings.values()}
    if header:
        return _tabulate(source, header, rows)
    comments = _split(source, [comment.replace('"', "") for comment in _COMMENT.findall(text)], separator)
    if header := _header(comments, last, among_prose=True)[0]:
        return _tabulate(source, header, rows, may_be_prose=separator == " " or len(last) == 1)
    return _tabulate(source, _pop_numbered_header(source, rows, categories), rows)


def _merit(lines: list[str], separator: str) -> tuple[int, bool, int]:
    """How many numbers a separator parts. A comma loses a tie, since it may be a decimal comma."""
    split = (next(csv.reader([line.strip(" ")[:9999]], delimiter=separator, skipinitialspace=True)) for line in lines)
    rows = [row for row in split if len(row) > 1 and (separator != " " or 2 * len(_numeric(row)) > len(row))]
    numbers = sum(len(_numeric(row)) for row in rows)
    return numbers, numbers > 0 and separator != ",", len(rows)


def _is_decimal_column(source: Path, lines: list[str], columns: int | None) -> bool:
    """Whether lines such as 1,5 hold one decimal each, and not two whole numbers."""
    is_decimal = [bool(NUMBER.fullmatch(line.strip())) and "." not in line and line[0] != "," for line in lines]
    if True not in is_decimal or not all(is_decimal[is_decimal.index(True) :]):
        return False
    if not is_decimal[0]:  # The heading above tells.
        return len(next(csv.reader([lines[is_decimal.index(True) - 1][:9999]]))) == 1
    is_plainly_decimal = any(re.search(r",0\d|-0,", line) for line in lines)  # Nobody writes 05 or -0.
    if columns is None and not is_plainly_decimal:
        raise InputError(f"Cannot tell whether {source} holds one column of decimal commas or two. Add a header.")
    return is_plainly_decimal or columns == 1


def _split(source: Path, lines: list[str], separator: str) -> Rows:
    if separator == " ":  # A unit in brackets stays with its name.
        lines = [re.sub(r" (?=[(\[])(?<=\w )", "", " ".join(line.split())) for line in lines]
    ended = ("nan\n" if line == '""' else line + "\n" for line in lines)  # pandas writes a lone NaN as "".
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        numbered = ((reader.line_num, list(map(str.strip, row))) for row in reader)
        return {line: row for line, row in numbered if any(row)}
    except csv.Error as error:
        raise InputError(f"Expected quotes in pairs in {source}, up to line {reader.line_num}; {error}.") from error


def _check_commas(source: Path, rows: Rows, may_group: bool) -> None:
    """A comma within a number is a decimal comma. Refuse the files in which it may group thousands instead."""
    commas = [cell for row in rows.values() for cell in row if "," in cell and NUMBER.fullmatch(cell)]
    points = (cell for row in rows.values() for cell in row if "." in cell and NUMBER.fullmatch(cell))
    is_grouped = may_group and all(re.fullmatch(r"\W?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    if commas and (is_grouped or any(points)):
        raise InputError(
            f"Cannot tell whether the comma of {commas[0]!r} in {source} marks decimals or thousands. "
            "Save the file with one decimal mark and no thousands separators."
        )


def _may_be_data(row: list[str], width: int) -> bool:
    """Even if only partly values, so that its fault is refused. `Run 3 of 5` has another width, and a word in front."""
    return row == ["-"] or any(map(VALUE.fullmatch, row if len(row) == width else row[:1]))


def _header(titles: Rows, data: list[str], among_prose: bool) -> tuple[list[str], Rows]:
    """The names in the last title that spans a row of `data`, joined to any units below it, and those rows."""
    end = max(_numeric(data))
    spanning = {line: row for line, row in titles.items() if len(row) > end and any(row[min(1, end) :])}
    words = [line for line, row in spanning.items() if not _numeric(row) and (len(row) == len(data) or not among_prose)]
    has_units = len(words) > 1 and all(map(UNIT.fullmatch, titles[words[-1]]))
    headings = {line: titles[line] for line in words[-2 if has_units else -1 :]}
    return [_with_unit(*cells) for cells in zip_longest(*headings.values(), fillvalue="")], headings


def _with_unit(name: str, unit: str = "") -> str:
    unit = unit.strip("()[]-")
    return f"{name} ({unit})" if unit and not Name.of(name).unit else name


def _pop_numbered_header(source: Path, rows: Rows, categories: bool) -> list[str]:
    """Remove a first row that is the 0, 1, 2, ... of pandas's unnamed columns, and return any names in it."""
    first, *below = rows.values()
    counted = [cell for cell in first if cell not in ("", "y", *LABEL_NAMES) and not ID.fullmatch(cell)]
    if not below or not counted or counted != [str(column) for column in range(len(counted))]:
        return []
    has_names = first[-1].isalpha() or (first[0] != "0" and below[0][0])
    is_above_floats = len(counted) > 1 and not any(cell.lstrip("-").isdecimal() for row in below for cell in row)
    if has_names or is_above_floats:  # pandas writes 1.0 for a float.
        return ["" if cell.isdecimal() else cell for cell in rows.pop(min(rows)) if has_names]
    if not categories:
        raise InputError(
            f"Cannot tell whether {source}, line {min(rows)}, numbers the columns or is data. "
            "Delete it if it is a header; if it is data, write its first value as 0.0 or put column names above it."
        )
    return []


def _tabulate(source: Path, header: list[str], rows: Rows, may_be_prose: bool = False) -> Table:
    """Check that the rows are equally long, and leave out notes, empty columns and the row labels of pandas and R."""
    if not rows:
        raise InputError(f"Expected rows of data in {source}; found none.")
    names = header + [""] * (len(rows[min(rows)]) - len(header))
    used = [at for at, name in enumerate(names) if name or any(any(row[at : at + 1]) for row in rows.values())]
    used = [at for at in used if not (at and NOTES.fullmatch(names[at]))] or used
    for line, row in rows.items():
        if len(row) <= used[-1] or any(row[len(names) :]):
            raise InputError(f"Expected {used[-1] + 1} values in {source}, line {line}; found {len(row)}.")
    cells = np.array([row[: used[-1] + 1] for row in rows.values()], object)
    first = cells[:, used[0]].tolist()
    if len(used) > 1 and _TOTAL.fullmatch(first[-1]) and first.count(first[-1]) == 1:
        raise InputError(f"Expected only samples in {source}; line {max(rows)} holds totals. Delete it.")
    row_labels = {"": first} if header and len(used) > 1 and names[used[0]] in ("", "Unnamed: 0") else {}
    used = used[1:] if row_labels else used
    names = [names[at] for at in used]
    return Table(source, cells[:, used], tuple(names) if any(names) else (), list(rows), row_labels, may_be_prose)


def _numeric(row: list[str]) -> set[int]:
    return {column for column, cell in enumerate(row) if NUMBER.fullmatch(cell.strip())}

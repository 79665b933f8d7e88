"""Which rows of a text file are its header and its data. The standard library splits the cells."""

import csv
import re
from functools import lru_cache
from itertools import takewhile, zip_longest
from pathlib import Path

from spinloom.core.cells import ID, LABEL_NAMES, NUMBER, UNIT, VALUE, Name
from spinloom.core.errors import InputError

Cells = tuple[str, ...]
Rows = dict[int, Cells]  # By line, from 1.

_COMMENT = re.compile(r'\s*"?#(?!N/A|[A-Z/0]+[!?]|##+[,;\t])')  # A spreadsheet's #N/A and #DIV/0! are no comments.


def split_table(source: Path, text: str, columns: int | None, categories: bool) -> tuple[Cells, Rows, bool]:
    """Return any header, the rows of data, and whether that header is only the words of a comment."""
    lines = text.split("\n")
    comments = {place: line for place, line in enumerate(lines) if "#" in line and _COMMENT.match(line)}
    # pandas writes a lone missing value as "".
    lines = ["" if place in comments else "nan" if line == '""' else line for place, line in enumerate(lines)]
    filled = [line for line in lines if line.strip(" ,;\t")]
    separator = max(",;\t| ", key=lambda mark: _merit(filled[-20:], mark))
    if separator == "," and not categories and _is_decimal_column(source, filled, columns):
        separator = "\t"
    rows = _split(source, lines, separator)
    _check_commas(source, rows, may_group=separator != ";")
    numeric = next(filter(None, map(_numeric, reversed(rows.values()))), None)
    width = len(next(reversed(rows.values()), ()))
    if not numeric or (categories and width == 1):
        return (), rows, False
    above = list(takewhile(lambda line: not numeric <= _numeric(rows[line]), rows))
    while above and _may_be_data(rows[above[-1]], width):
        above.pop()
    titles = {line: rows[line] for line in above if separator != " " or len(rows[line]) == width}
    header, header_lines = _header(titles, max(numeric))
    if header:
        repeats = [rows[line] for line in header_lines]
        return header, {line: row for line, row in rows.items() if line > header_lines[0] and row not in repeats}, False
    for line in above:
        del rows[line]
    remarks = _split(source, [line.replace('"', "").lstrip("# ") for line in comments.values()], separator)
    if header := _header({line: row for line, row in remarks.items() if len(row) == width}, max(numeric))[0]:
        return header, rows, separator == " " or width == 1
    return _pop_numbered_header(source, rows, categories), rows, False


def _split(source: Path, lines: list[str], separator: str) -> Rows:
    if separator == " ":  # A unit in brackets stays with its name.
        lines = [re.sub(r" (?=[(\[])(?<=\w )", "", " ".join(line.split())) for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    strip = lru_cache(4096)(str.strip)  # Equal cells, such as pixels, then share their memory.
    try:
        numbered = ((reader.line_num, tuple(map(strip, row))) for row in reader)
        return {line: row for line, row in numbered if any(row)}
    except csv.Error as error:
        raise InputError(f"Expected quotes in pairs in {source}, up to line {reader.line_num}; {error}.") from error


def _merit(lines: list[str], separator: str) -> tuple[int, bool, int]:
    """How many numbers a separator parts. A comma loses a tie, since it may be a decimal comma."""
    split = (next(csv.reader([line.strip(" ")[:9999]], delimiter=separator, skipinitialspace=True)) for line in lines)
    rows = [row for row in split if len(row) > 1 and (separator != " " or 2 * len(_numeric(row)) > len(row))]
    numbers = sum(len(_numeric(row)) for row in rows)
    return numbers, numbers > 0 and separator != ",", len(rows)


def _is_decimal_column(source: Path, lines: list[str], columns: int | None) -> bool:
    """Whether lines such as 1,5 hold one decimal each, and not two whole numbers."""
    start = next((place for place, line in enumerate(lines) if line[0] != "," and NUMBER.fullmatch(line.strip())), 0)
    if not lines or not all(NUMBER.fullmatch(line.strip()) and "." not in line for line in lines[start:]):
        return False
    if start:
        return len(next(csv.reader([lines[start - 1][:9999]]))) == 1
    if any(re.search(r",0\d|-0,", line) for line in lines):  # Nobody writes the whole numbers 05 or -0.
        return True
    if columns is None:
        raise InputError(f"Cannot tell whether {source} holds one column of decimal commas or two. Add a header.")
    return columns == 1


def _check_commas(source: Path, rows: Rows, may_group: bool) -> None:
    """A comma within a number is a decimal comma. Refuse the files in which it may group thousands instead."""
    commas = (cell for row in rows.values() if "," in "".join(row) for cell in row if "," in cell)
    points = (cell for row in rows.values() for cell in row if "." in cell and NUMBER.fullmatch(cell))
    if found := list(filter(NUMBER.fullmatch, commas)):
        is_grouped = may_group and all(re.fullmatch(r"\W?[1-9]\d{0,2},\d{3}", cell) for cell in found)
        if is_grouped or any(points):
            raise InputError(
                f"Cannot tell whether the comma of {found[0]!r} in {source} marks decimals or thousands. "
                "Save the file with one decimal mark and no thousands separators."
            )


def _may_be_data(row: Cells, width: int) -> bool:
    """Even if only partly values, so that its fault is refused. `Run 3 of 5` has another width, and a word in front."""
    return row == ("-",) or any(map(VALUE.fullmatch, row if len(row) == width else row[:1]))


def _header(rows: Rows, last_column: int) -> tuple[Cells, list[int]]:
    """The last row of words that reaches the last column of numbers, joined to any units below it, and their lines."""
    lines = [line for line, row in rows.items() if len(row) > last_column and any(row[min(1, last_column) :])]
    lines = [line for line in lines if not _numeric(rows[line])]
    if len(lines) < 2 or not all(map(UNIT.fullmatch, rows[lines[-1]])):
        return (rows[lines[-1]] if lines else ()), lines[-1:]
    pairs = zip_longest(rows[lines[-2]], (unit.strip("()[]-") for unit in rows[lines[-1]]), fillvalue="")
    return tuple(f"{name} ({unit})" if unit and not Name.of(name).unit else name for name, unit in pairs), lines[-2:]


def _pop_numbered_header(source: Path, rows: Rows, categories: bool) -> Cells:
    """Remove a first row that is the 0, 1, 2, ... of pandas's unnamed columns, and return any names in it."""
    line, first = next(iter(rows.items()))
    counted = [cell for cell in first if not ID.fullmatch(cell) and cell not in (*LABEL_NAMES, "y")]
    if len(rows) < 2 or not counted or counted != [str(column) for column in range(len(counted))]:
        return ()
    below = list(rows.values())[1:]
    has_names = first[-1].isalpha() or (ID.fullmatch(first[0]) and below[0][0])
    is_above_floats = len(counted) > 1 and not any(cell.lstrip("-").isdecimal() for row in below for cell in row)
    if has_names or is_above_floats:  # pandas writes 1.0 for a float.
        return tuple("" if cell.isdecimal() else cell for cell in rows.pop(line) if has_names)
    if not categories:
        raise InputError(
            f"Cannot tell whether {source}, line {line}, numbers the columns or is data. "
            "Delete it if it is a header; if it is data, write its first value as 0.0 or put column names above it."
        )
    return ()


def _numeric(cells: Cells | list[str]) -> set[int]:
    return {column for column, cell in enumerate(cells) if NUMBER.fullmatch(cell.strip())}

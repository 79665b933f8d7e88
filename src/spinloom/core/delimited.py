"""Which rows of a text file or a sheet are its header and its data. The standard library splits the cells."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from spinloom.core.cells import ID, LABEL_NAMES, NUMBER, UNIT, VALUE, Name
from spinloom.core.errors import InputError

_COMMENT = re.compile(r'\s*"?#(?!N/A|[A-Z/0]+[!?]|##+[,;\t])')  # A spreadsheet's #N/A and #DIV/0! are no comments.


class Row(NamedTuple):
    line: int  # From 1.
    cells: list[str]
    is_comment: bool = False
    may_be_prose: bool = False  # Only spaces part its cells.


def split_text(source: Path, text: str, columns: int | None, categories: bool) -> list[Row]:
    """Return the rows that are not blank. The last two arguments are those of `read_table`."""
    lines = ["nan" if line == '""' else line for line in text.split("\n")]  # As pandas writes a lone missing value.
    comments = {place for place, line in enumerate(lines, 1) if "#" in line and _COMMENT.match(line)}
    plain = [line for place, line in enumerate(lines, 1) if line.strip(" ,;\t") and place not in comments]
    separator = max(",;\t| ", key=lambda mark: _merit(plain[-20:], mark))
    if separator == "," and not categories and _is_decimal_column(source, plain, columns):
        separator = "\t"
    for place in comments:
        lines[place - 1] = lines[place - 1].replace('"', "").lstrip("# ")
    if separator == " ":
        lines = [re.sub(r"\s+([(\[]?)", lambda gap: gap[1] or " ", line.strip()) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = [
            Row(reader.line_num, cells, reader.line_num in comments, separator == " " or len(cells) == 1)
            for cells in reader
            if any(map(str.strip, cells))
        ]
    except csv.Error as error:
        raise InputError(f"Expected quotes in pairs in {source}, up to line {reader.line_num}; {error}.") from error
    _check_commas(source, rows, may_group=separator != ";")
    return rows


def _merit(lines: list[str], separator: str) -> tuple[int, bool, int]:
    """How many numbers a separator parts. A comma loses a tie, since it may be a decimal comma."""
    split = (next(csv.reader([line.strip(" ")[:9999]], delimiter=separator, skipinitialspace=True)) for line in lines)
    rows = [cells for cells in split if len(cells) > 1 and (separator != " " or 2 * len(_numeric(cells)) > len(cells))]
    numbers = sum(len(_numeric(cells)) for cells in rows)
    return numbers, numbers > 0 and separator != ",", len(rows)


def _is_decimal_column(source: Path, lines: list[str], columns: int | None) -> bool:
    """Whether lines such as 1,5 hold one decimal each, and not two whole numbers."""
    start = next((place for place, line in enumerate(lines) if NUMBER.fullmatch(line)), 0)
    if not lines or not all(NUMBER.fullmatch(line) and "." not in line for line in lines[start:]):
        return False
    if start:
        return len(next(csv.reader([lines[start - 1][:9999]]))) != 2
    if any(re.search(r",0\d|-0,", line) for line in lines):  # Nobody writes the whole numbers 05 or -0.
        return True
    if columns is None:
        raise InputError(
            f"Cannot tell whether {source} holds one column of decimal commas or two of whole numbers. "
            "Put one name above one column, or two names above two."
        )
    return columns == 1


def _check_commas(source: Path, rows: list[Row], may_group: bool) -> None:
    """A comma within a number is a decimal comma. Refuse the files in which it may group thousands instead."""
    plain = [row.cells for row in rows if not row.is_comment]
    commas = [
        cell for cells in plain if "," in "".join(cells) for cell in cells if "," in cell and NUMBER.fullmatch(cell)
    ]
    if commas and (
        (may_group and all(re.fullmatch(r"\W?[1-9]\d{0,2},\d{3}", cell.strip()) for cell in commas))
        or any("." in cell and NUMBER.fullmatch(cell) for cells in plain for cell in cells)
    ):
        raise InputError(
            f"Cannot tell whether the comma of {commas[0]!r} in {source} marks decimals or thousands. "
            "Save the file with one decimal mark and no thousands separators."
        )


def find_header(source: Path, rows: list[Row], categories: bool) -> tuple[Row | None, list[Row]]:
    """Return the header, with any row of units joined to it, and the rows of data.

    A row that is even partly values is data, so that a fault in it is refused and never passed over as a title.
    """
    plain = [row for row in rows if not row.is_comment]
    numeric = next(filter(None, (_numeric(row.cells) for row in reversed(plain))), None)
    if not numeric or (categories and len(plain[-1].cells) == 1):
        return None, plain
    start = next(place for place, row in enumerate(plain) if numeric <= _numeric(row.cells))
    while start and any(map(VALUE.fullmatch, plain[start - 1].cells)):
        start -= 1
    above = rows[: rows.index(plain[start])]
    headers = [row for row in above if _names_columns(row, numeric, len(plain[start].cells))]
    if not headers:
        return _numbered_header(source, plain[start:], categories)
    header = max(reversed(headers), key=lambda row: (not row.is_comment, not _is_units(row)))
    units = next((row for row in above if row.line > header.line and _is_units(row)), header._replace(cells=[]))
    after = plain[start:] if header.is_comment else plain[plain.index(header) + 1 :]
    data = [row for row in after if row.cells != header.cells and row.cells != units.cells]
    names = header.cells.copy()
    for column, unit in enumerate(cell.strip(" ()[]-") for cell in units.cells[: len(names)]):
        if unit and not Name.of(names[column]).unit:
            names[column] += f" ({unit})"
    return header._replace(cells=names), data


def _names_columns(row: Row, numeric: set[int], width: int) -> bool:
    """A title is too short to name the last column of numbers, and prose seldom has just one word for each."""
    named = {column for column, cell in enumerate(row.cells) if cell.strip()}
    return max(numeric) in named and (len(row.cells) == width or not (row.may_be_prose or row.is_comment))


def _numbered_header(source: Path, rows: list[Row], categories: bool) -> tuple[Row | None, list[Row]]:
    """Tell a first row of data from the 0, 1, 2, ... that pandas puts above unnamed columns."""
    first, *below = rows
    counted = [cell.strip() for cell in first.cells if not ID.fullmatch(cell) and cell not in LABEL_NAMES]
    if not below or not counted or counted != [str(column) for column in range(len(counted))]:
        return None, rows
    if first.cells[-1] in LABEL_NAMES or (ID.fullmatch(first.cells[0]) and below[0].cells[0]):
        return first._replace(cells=["" if cell.isdecimal() else cell for cell in first.cells]), below
    if len(counted) > 1 and not any(cell.strip(" -").isdecimal() for row in below for cell in row.cells):
        # pandas writes 1.0 for a float, so this row is unlike all the others.
        return None, below
    if categories:
        return None, rows
    raise InputError(
        f"Cannot tell whether {source}, line {first.line}, numbers the columns or is data. "
        "Delete it if it is a header; if it is data, write its first value as 0.0 or put column names above it."
    )


def _numeric(cells: list[str]) -> set[int]:
    return {column for column, cell in enumerate(cells) if NUMBER.fullmatch(cell)}


def _is_units(row: Row) -> bool:
    return all(map(UNIT.fullmatch, row.cells))

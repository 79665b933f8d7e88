"""A table of the right answers, read so that it has a row for each sample, in the samples' order."""

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from spinloom.core.cells import ID, LABEL_NAMES, NOTES, VALUE, Name
from spinloom.core.columns import Table, is_frame
from spinloom.core.tables import read_table
from spinloom.xy.data.ids import Ids, matching_rows

_TOP_ROWS = 20  # Among which a header may stand.


def answer_table(answers: Any, count: int, ids: Ids, classes: Collection[Any] | None = None) -> Table | None:
    """Open a file or a data frame for `count` samples with these `ids`, and return None for anything else.

    `classes` are given if the answers are known to be labels.
    """
    if isinstance(answers, str | os.PathLike):
        table = read_table(answers, None if classes is None else 2, categories=True)
    elif is_frame(answers):
        table = Table.of_frame(answers)
    else:
        return None
    if table.cells.dtype == object and not table.names:
        table = _with_header(table, count, classes or ())
    own_ids = table.ids() if len(table.names) > 1 else table.row_labels
    rows = matching_rows(ids, own_ids, f" in {table.source}")
    return replace(table, cells=table.cells[rows], lines=np.array(table.lines)[rows].tolist() if table.lines else ())


def _with_header(table: Table, count: int, classes: Collection[Any]) -> Table:
    """Among words, a header is a row with a name that we know, or else the last of those beyond `count`."""
    cells = table.cells
    known = [row for row, words in enumerate(cells[:_TOP_ROWS]) if len(words) > 1 and any(map(_is_heading, words))]
    start = known[0] + 1 if known else len(cells) - count
    if not 0 < start < len(cells):
        return table
    header = cells[start - 1]
    body = cells[start:]
    data = {*body.flat, *classes}
    if not known and any(cell in data or VALUE.fullmatch(cell) for cell in header if cell):
        return table
    row_labels = {"": body[:, 0].tolist()} if header[0] == "" else {}
    kept = [column for column, name in enumerate(header) if name and not (column and NOTES.fullmatch(name))]
    return Table(table.source, body[:, kept], tuple(header[kept]), table.lines[start:], row_labels)


def _is_heading(cell: str) -> bool:
    return bool(ID.fullmatch(cell)) or Name.of(cell).stem in LABEL_NAMES

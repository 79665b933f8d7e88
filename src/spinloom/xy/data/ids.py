"""Pair the rows of two tables by their ids."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from spinloom.core.cells import ID, Name
from spinloom.core.errors import InputError

Ids = Mapping[str, Sequence[str]] | None  # The columns that name the rows, by heading. None without a header.

_POSITIONS = ("", "row", "index")  # Under these headings, a column that counts 0, 1, 2, ... may be no id at all.


def matching_rows(ids: Ids, others: Ids, where: str) -> np.ndarray | slice:
    """For each row that `ids` names, the row with the same id among `others`, which stand `where`.

    Two columns pair the rows if they have one heading or the same ids. Without such a pair, rows go in order.
    """
    pairs = product((ids or {}).items(), (others or {}).items())
    for (heading, wanted), (other_heading, given) in sorted(pairs, key=lambda pair: _is_position(pair[0][0])):
        same_heading = Name.of(heading).stem == Name.of(other_heading).stem
        same_ids = set(wanted) == set(given)
        if (_is_position(heading) and _counts_rows(wanted)) or (_is_position(other_heading) and _counts_rows(given)):
            if same_heading and same_ids and wanted != given:
                raise InputError(
                    f"Cannot tell whether the rows{where} go in order or by their numbers, which are in another order "
                    "in the other table. Head both columns `id` to go by number, or delete one to go in order."
                )
        elif wanted == given:
            break
        elif (same_heading or same_ids) and (ID.fullmatch(other_heading) or len(set(given)) == len(given)):
            return _rows_of(wanted, given, f"{other_heading or 'row label'}", where)
    return slice(None)


def _is_position(heading: str) -> bool:
    return Name.of(heading).stem in _POSITIONS


def _counts_rows(cells: Sequence[str]) -> bool:
    return any(list(cells) == [str(first + row) for row in range(len(cells))] for first in (0, 1))


def _rows_of(wanted: Sequence[str], given: Sequence[str], heading: str, where: str) -> np.ndarray:
    rows: dict[str, int] = {}
    for row, name in enumerate(given):
        if rows.setdefault(name, row) != row:
            raise InputError(f"Expected each {heading} once{where}, to pair the rows; {name!r} comes twice.")
    for name in wanted:
        if name not in rows:
            raise InputError(
                f"Expected a row with the {heading} {name!r}{where}; found none. To pair the rows in order, "
                "delete that column."
            )
    return np.array([rows[name] for name in wanted])

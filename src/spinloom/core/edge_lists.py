"""Which columns of a user's table are the two sites of an edge, and which its weight."""

import re

import numpy as np

from spinloom.core.cells import Name
from spinloom.core.columns import Table
from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.tables import read_table

_WEIGHT_NAMES = ("weight", "weights", "w", "coupling", "strength", "value", "jij")
_COUPLING_SYMBOL = re.compile(r"K|t|J\w{1,3}")
_EDGE_NUMBER = re.compile(r"|unnamed\d+|id|index|(edge|bond)(id|no|number)?|no|number")


def read_edges(path: PathLike, *, both_directions: bool = False) -> np.ndarray:
    """Return rows of site, site and any weight. A named weight may stand anywhere, and a named edge number goes.

    A list with every edge in both directions is refused, unless `both_directions` says that it makes no difference.
    """
    table = read_table(path, categories=True)
    rows = table.numbers(_columns(table))
    if rows.ndim != 2 or rows.shape[1] not in (2, 3) or len(rows) < 2:
        return rows
    edges = set(map(tuple, rows[:, :2].tolist()))
    is_doubled = len(rows) > 2 and edges == {edge[::-1] for edge in edges}
    if is_doubled and not both_directions:
        raise InputError(
            f"Cannot tell whether {path} means each bond once or twice: it lists every one in both directions. "
            "Keep one direction, with twice the weight if both count."
        )
    if (
        table.lines
        and not table.names
        and not table.row_labels
        and not is_doubled
        and _may_start_with_header(table, rows)
    ):
        raise InputError(
            f"Cannot tell whether {table.place(0)}, numbers the columns or is an edge. "
            "Delete it if it is a header; if it is an edge, put the names source and target above it."
        )
    return rows


def _columns(table: Table) -> list[int] | None:
    """A capital J is the coupling, unless it is the partner of a site I."""
    weight = table.index(*_WEIGHT_NAMES)
    words = [name.partition(" ")[0] for name in table.names]
    if weight is None and len(words) > 2 and "J" in words and ("j" in words or not {"i", "I"} & set(words)):
        weight = words.index("J")
    if not table.names or (table.may_be_prose and weight is None):
        return None
    sites = [column for column, name in enumerate(table.names) if not _EDGE_NUMBER.fullmatch(Name.of(name).stem)]
    if weight is None and len(sites) == 3 and _COUPLING_SYMBOL.fullmatch(words[sites[2]]):
        weight = sites[2]
    sites = [column for column in sites if column != weight]
    sites.sort(key=lambda column: column == table.index("target", "to"))
    if len(sites) != 2:
        raise InputError(
            f"Expected two columns of sites in {table.source}, and at most an id and a weight beside them; found "
            f"{', '.join(map(repr, table.names))}. Head the couplings `weight`, and delete any other column."
        )
    return sites if weight is None else [*sites, weight]


def _may_start_with_header(table: Table, rows: np.ndarray) -> bool:
    """Whether a first row 0,1 or 0,1,2, which pandas puts above unnamed columns, is out of place as an edge."""
    if table.cells[0].tolist() != ["0", "1", "2"][: rows.shape[1]]:
        return False
    sites, degrees = np.unique(rows[:, :2], return_counts=True)
    is_repeated = (np.sort(rows[1:, :2]) == [0, 1]).all(axis=1).any()
    is_only_leaf = sites[degrees == 1].tolist() == [0]
    is_odd_weight = rows.shape[1] == 3 and "2" not in table.cells[1:, 2]
    return bool(is_repeated or is_only_leaf or is_odd_weight)

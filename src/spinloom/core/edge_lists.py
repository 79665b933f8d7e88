"""Which columns of a user's table are the two sites of an edge, and which its weight."""

import re
from pathlib import Path

import numpy as np

from spinloom.core.cells import Name
from spinloom.core.columns import Table
from spinloom.core.containers import CONTAINER_SUFFIXES, read_text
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
    table = read_table(path, 2, categories=True)
    rows = table.numbers(_columns(table))
    if rows.ndim != 2 or rows.shape[1] not in (2, 3) or len(rows) < 2:
        return rows
    edges = set(map(tuple, rows[:, :2].tolist()))
    if len(rows) > 2 and edges == {edge[::-1] for edge in edges}:
        if both_directions:
            return rows
        raise InputError(
            f"Cannot tell whether {path} means each bond once or twice: it lists every one in both directions. "
            "Keep one direction, with twice the weight if both count."
        )
    if _may_start_with_header(table, rows):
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
    """Whether a first row 0,1 or 0,1,2 may be what pandas puts above unnamed columns."""
    if table.names or table.row_labels or table.cells[0].tolist() not in (["0", "1"], ["0", "1", "2"]):
        return False
    comes_again = (np.sort(rows[1:, :2]) == [0, 1]).all(axis=1).any()
    if comes_again or _has_spaces(table):
        return bool(comes_again)
    return rows.shape[1] == 3 or (len(rows) > 2 and not _has_twin(rows))


def _has_spaces(table: Table) -> bool:
    """In its first row, where pandas puts none."""
    is_text = Path(table.source).suffix.lower() not in CONTAINER_SUFFIXES
    return is_text and " " in read_text(table.source).split("\n")[table.lines[0] - 1].strip()


def _has_twin(pairs: np.ndarray) -> bool:
    """Whether symmetries of the graph move the edge 0,1 and both its sites elsewhere, as in a lattice."""
    import igraph

    edges = np.unique(pairs, return_inverse=True)[1].reshape(-1, 2)
    symmetries = igraph.Graph(edges.tolist()).simplify().automorphism_group()
    ends = np.reshape([images[:2] for images in symmetries], (-1, 2))
    return bool((ends != [0, 1]).any(axis=0).all() and (ends > 1).any())

"""Which columns of a user's table are the two sites of an edge, and which its weight."""

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike
from spinloom.core.tables import Table, read_table

_WEIGHT_NAMES = ("weight", "weights", "w", "coupling", "strength", "value", "jij")
_LABEL_NAMES = ("id", "index", "edge", "edge id", "bond", "bond id", "bond no", "no", "number")


def read_edges(path: PathLike) -> np.ndarray:
    """Return rows of site, site and any weight. A named weight may stand anywhere, and a named edge number goes."""
    table = read_table(path, columns=2)
    rows = table.values
    if table.names:
        weight, label = _weight_column(table), table.index(*_LABEL_NAMES) if len(table.names) > 2 else None
        ends = [column for column in range(len(table.names)) if column not in (weight, label)]
        if weight is not None and len(ends) != 2:
            raise InputError(f"Expected two columns of sites beside the weight in {path}; got {table.names}.")
        rows = rows[:, ends + ([] if weight is None else [weight])]
    if rows.ndim == 2 and len(rows) > 2 and _lists_both_directions(rows):
        raise InputError(
            f"Cannot tell whether {path} means each bond once or twice: it lists every one in both directions. "
            "Keep one direction, with twice the weight if both count."
        )
    return rows


def _weight_column(table: Table) -> int | None:
    """A capital J is the coupling, unless it is the partner of a site I."""
    found, words = table.index(*_WEIGHT_NAMES), [name.partition(" ")[0] for name in table.names]
    if found is None and len(words) > 2 and "J" in words and ("j" in words or not {"i", "I"} & set(words)):
        return words.index("J")
    return found


def _lists_both_directions(rows: np.ndarray) -> bool:
    edges = set(map(tuple, rows[:, :2].tolist()))
    return rows.shape[1] in (2, 3) and edges == {edge[::-1] for edge in edges}

"""The named lattices. Nearest neighbours lie 1 apart, and sites and cells count as in NetKet."""

import math
from dataclasses import dataclass

_ROOT_3 = math.sqrt(3)


@dataclass(frozen=True)
class UnitCell:
    """The primitive `vectors`, the `offsets` of the sites of a cell, and the `bonds` between nearest neighbours.

    A bond is (site, site, the step from the first one's cell to the second's, its type). Parallel bonds share a type.
    """

    vectors: tuple[tuple[float, ...], ...]
    offsets: tuple[tuple[float, ...], ...]
    bonds: tuple[tuple[int, int, tuple[int, ...], int], ...]


def _bravais(vectors: tuple[tuple[float, ...], ...], *steps: tuple[int, ...]) -> UnitCell:
    return UnitCell(vectors, ((0,) * len(vectors),), tuple((0, 0, step, kind) for kind, step in enumerate(steps)))


UNIT_CELLS = {
    "chain": _bravais(((1,),), (1,)),
    "square": _bravais(((1, 0), (0, 1)), (1, 0), (0, 1)),
    "triangular": _bravais(((1, 0), (0.5, _ROOT_3 / 2)), (1, 0), (0, 1), (1, -1)),
    "cubic": _bravais(((1, 0, 0), (0, 1, 0), (0, 0, 1)), (1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "honeycomb": UnitCell(
        ((_ROOT_3, 0), (_ROOT_3 / 2, 1.5)),
        ((0, 0), (_ROOT_3 / 2, 0.5)),
        ((0, 1, (0, 0), 0), (1, 0, (1, 0), 1), (1, 0, (0, 1), 2)),
    ),
    "kagome": UnitCell(
        ((2, 0), (1, _ROOT_3)),
        ((1, 0), (0.5, _ROOT_3 / 2), (1.5, _ROOT_3 / 2)),
        (
            *((1, 2, (0, 0), 0), (2, 1, (1, 0), 0)),
            *((0, 2, (0, 0), 1), (2, 0, (0, 1), 1)),
            *((0, 1, (0, 0), 2), (1, 0, (-1, 1), 2)),
        ),
    ),
}

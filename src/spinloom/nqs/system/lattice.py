"""Sites and the bonds between them."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from spinloom.core.errors import InputError, choose, whole_number
from spinloom.core.files import PathLike

MOST_SITES = 65_536
Steps = list[tuple[int, ...]]

# The steps from a site to half of its nearest neighbours, and to half of its second neighbours.
_STEPS: dict[str, tuple[Steps, Steps]] = {
    "chain": ([(1,)], [(2,)]),
    "square": ([(1, 0), (0, 1)], [(1, 1), (1, -1)]),
    "triangular": ([(1, 0), (0, 1), (1, -1)], [(1, 1), (2, -1), (1, -2)]),
}
_BASIS = {"triangular": [[1, 0], [0.5, math.sqrt(3) / 2]]}


@dataclass(frozen=True, eq=False, repr=False)
class Lattice:
    """Sites numbered in C order over `shape`, joined by `edges` (E, 2) with `weights` (E).

    A pair may stand twice: a periodic direction of length 2 has a bond on each side.
    """

    kind: str  # chain, square, triangular or graph
    shape: tuple[int, ...]
    periodic: bool
    edges: np.ndarray
    weights: np.ndarray

    @classmethod
    def parse(cls, text: "Lattice | PathLike", *, periodic: bool = True) -> "Lattice":
        """Read `chain:L`, `square:AxB`, `triangular:AxB` or the path of an edge list."""
        if isinstance(text, Lattice):
            return text
        spelling = os.fspath(text).strip()
        regular = re.fullmatch(r"(\w{2,})\s*:\s*(-?\d+(?:\s*[xX×]\s*-?\d+)*)", spelling)
        if regular:
            return cls.regular(regular[1], *map(int, re.findall(r"-?\d+", regular[2])), periodic=periodic)
        if Path(spelling).is_file():
            return cls.read(spelling)
        raise InputError(
            f"Expected the lattice chain:L, square:AxB, triangular:AxB or an existing edge list; got {spelling!r}."
        )

    @classmethod
    def regular(cls, kind: str, *lengths: int, periodic: bool = True) -> "Lattice":
        """A chain of one length, or a square or triangular lattice of two (one length stands for both)."""
        kind = choose("the lattice", kind, _STEPS)
        nearest = _STEPS[kind][0]
        dimensions = len(nearest[0])
        if len(lengths) not in (1, dimensions):
            raise InputError(f"Expected {dimensions} length(s) for a {kind} lattice; got {len(lengths)}.")
        shape = tuple(whole_number(f"each length of the {kind}", length, 2) for length in lengths)
        shape *= dimensions // len(shape)
        whole_number("the number of sites", math.prod(shape), 2, MOST_SITES)
        edges = _bonds(shape, periodic, nearest)
        return cls(kind, shape, periodic, edges, np.ones(len(edges)))

    @classmethod
    def from_edges(cls, rows: ArrayLike, *, source: str = "the edge list") -> "Lattice":
        """Any graph, from rows of (site, site) or (site, site, weight). Sites count from 0, or from 1 if none is 0."""
        table = np.asarray(rows, dtype=float)
        if table.ndim != 2 or table.shape[1] not in (2, 3) or not len(table):
            raise InputError(
                f"Expected rows of site, site and an optional weight in {source}; got shape {table.shape}."
            )
        ends = table[:, :2]
        faults = {
            "finite numbers": ~np.isfinite(table).all(axis=1),
            f"whole site numbers from 0 to {MOST_SITES:,}": (ends != ends.round().clip(0, MOST_SITES)).any(axis=1),
            "two different sites": ends[:, 0] == ends[:, 1],
        }
        for expected, faulty in faults.items():
            if faulty.any():
                row = int(faulty.argmax())
                raise InputError(f"Expected {expected} in edge {row + 1} of {source}; got {table[row].tolist()}.")
        edges = ends.astype(np.int64) - min(1, int(ends.min()))
        unused = np.flatnonzero(np.bincount(edges.ravel()) == 0) + min(1, int(ends.min()))
        if unused.size:
            raise InputError(f"Expected sites numbered without gaps in {source}; site {unused[0]} has no edge.")
        weights = table[:, 2].copy() if table.shape[1] == 3 else np.ones(len(edges))
        return cls("graph", (int(edges.max()) + 1,), False, edges, weights)

    @classmethod
    def read(cls, path: PathLike) -> "Lattice":
        """Read an edge list from a table with the columns site, site and, optionally, weight."""
        from spinloom.nqs.system.edge_lists import read_edges  # The table reader is slow to import.

        return cls.from_edges(read_edges(path), source=os.fspath(path))

    @property
    def sites(self) -> int:
        return math.prod(self.shape)

    @property
    def cells(self) -> np.ndarray:
        """The integer coordinates of each site, shaped (sites, dimensions)."""
        return _cells(self.shape)

    @property
    def basis(self) -> np.ndarray:
        """The primitive vectors as rows, so that the sites lie at `cells @ basis`."""
        return np.array(_BASIS.get(self.kind, np.eye(len(self.shape))))

    def distances(self, origins: np.ndarray) -> np.ndarray:
        """From each origin to the nearest image of every site of a regular lattice, shaped (origins, sites)."""
        cells = self.cells
        steps = cells - cells[origins, None]
        if not self.periodic:
            direct: np.ndarray = np.linalg.norm(steps @ self.basis, axis=2)
            return direct
        # On a long, thin triangular torus the nearest image may lie many turns round the short way.
        turns = [1 + (self.kind == "triangular") * (max(self.shape) // length) for length in self.shape]
        images = (np.indices([2 * turn + 1 for turn in turns]).reshape(len(turns), -1).T - turns) * self.shape
        nearest = np.min([np.linalg.norm((cells + image) @ self.basis, axis=1) for image in images], axis=0)
        wrapped: np.ndarray = nearest[np.ravel_multi_index(tuple(np.moveaxis(steps, 2, 0)), self.shape, mode="wrap")]
        return wrapped

    def second_neighbours(self) -> np.ndarray:
        """The bonds between second neighbours, shaped (E, 2)."""
        if self.kind not in _STEPS:
            raise InputError("An edge list has no second neighbours. List them with their weights, and use heisenberg.")
        return _bonds(self.shape, self.periodic, _STEPS[self.kind][1])

    def __repr__(self) -> str:
        if self.kind not in _STEPS:
            return f"graph of {self.sites} sites and {len(self.edges)} edge" + "s" * (len(self.edges) != 1)
        return f"{self.kind}:{'x'.join(map(str, self.shape))}" + ("" if self.periodic else " (open)")


def _cells(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape).reshape(len(shape), -1).T


def _bonds(shape: tuple[int, ...], periodic: bool, steps: Steps) -> np.ndarray:
    ends = _cells(shape)[:, None] + np.array(steps)
    inside = periodic | ((ends >= 0) & (ends < shape)).all(axis=2)
    second = np.ravel_multi_index(tuple(np.moveaxis(ends, 2, 0)), shape, mode="wrap")
    first = np.broadcast_to(np.arange(len(ends))[:, None], second.shape)
    return np.asarray(np.stack([first, second], axis=2)[inside & (first != second)])

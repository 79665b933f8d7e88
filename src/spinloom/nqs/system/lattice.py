"""Sites and the bonds between them."""

import math
import os
import re
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from spinloom.core.errors import InputError, choose, whole_number
from spinloom.core.files import PathLike
from spinloom.nqs.system.unit_cells import UNIT_CELLS

MOST_SITES = 65_536
Bond = tuple[int, int, tuple[int, ...], int]


@dataclass(frozen=True, eq=False, repr=False)
class Lattice:
    """Sites in cells, and the edges that join them.

    Cells are numbered in C order, and the sites of one cell have consecutive numbers. Build one with `parse`,
    `regular` or `from_edges`.

    Attributes:
        kind: The name of a regular lattice, such as "kagome"; or "graph", which has one site a cell.
        shape: The number of cells along each axis.
        periodic: Whether the boundaries are joined.
        edges: Pairs of sites, shaped (E, 2). A pair may stand twice: a periodic direction of length 2 has a bond on
            each side.
        weights: The factor on each edge's coupling, shaped (E,).
        types: Of each edge, counted from 0, shaped (E,).
        coordinates: Of a graph's sites, if they were given, shaped (sites, dimensions). On the named lattices, nearest
            neighbours lie 1 apart.

    >>> lattice = nqs.Lattice.parse("kagome:2x3")
    >>> lattice.sites, lattice.edges.shape
    (18, (36, 2))
    """

    kind: str
    shape: tuple[int, ...]
    periodic: bool
    edges: np.ndarray
    weights: np.ndarray
    types: np.ndarray
    coordinates: np.ndarray | None = None

    @classmethod
    def parse(cls, text: "Lattice | PathLike", *, periodic: bool = True) -> "Lattice":
        """Read a `text` such as `chain:16`, `kagome:2x3` or the path of an edge list; open unless `periodic`."""
        if isinstance(text, Lattice):
            return text
        spelling = os.fspath(text).strip()
        regular = re.fullmatch(r"(\w{2,})\s*:\s*(-?\d+(?:\s*[xX×]\s*-?\d+)*)", spelling)
        if regular:
            return cls.regular(regular[1], *map(int, re.findall(r"-?\d+", regular[2])), periodic=periodic)
        if Path(spelling).is_file():
            return cls.read(spelling)
        names = ", ".join(f"{kind}:{'x'.join('ABC'[: len(cell.vectors)])}" for kind, cell in UNIT_CELLS.items())
        raise InputError(f"Expected the lattice {names} or an existing edge list; got {spelling!r}.")

    @classmethod
    def regular(cls, kind: str, *lengths: int, periodic: bool = True) -> "Lattice":
        """The lattice of that `kind`, with these `lengths` in cells (one stands for all); open unless `periodic`."""
        kind = choose("the lattice", kind, UNIT_CELLS)
        cell = UNIT_CELLS[kind]
        dimensions = len(cell.vectors)
        if len(lengths) not in (1, dimensions):
            raise InputError(f"Expected {dimensions} length(s) for a {kind} lattice; got {len(lengths)}.")
        shortest = 2 if len(cell.offsets) == 1 else 1
        shape = tuple(whole_number(f"each length of the {kind}", length, shortest) for length in lengths)
        shape *= dimensions // len(shape)
        whole_number("the number of sites", math.prod(shape) * len(cell.offsets), 2, MOST_SITES)
        edges, types = _repeated(cell.bonds, shape, len(cell.offsets), periodic)
        return cls(kind, shape, periodic, edges, np.ones(len(edges)), types)

    @classmethod
    def graph(cls, sites: int, edges: np.ndarray) -> "Lattice":
        """This many `sites`, joined by `edges` (E, 2) that count from 0."""
        sites = whole_number("the number of sites", sites, 1, MOST_SITES)
        return cls("graph", (sites,), False, edges, np.ones(len(edges)), np.zeros(len(edges), int))

    @classmethod
    def from_edges(
        cls,
        rows: ArrayLike,
        *,
        types: ArrayLike = 0,
        coordinates: ArrayLike | None = None,
        source: str = "the edge list",
    ) -> "Lattice":
        """Any graph.

        Args:
            rows: Of (site, site) or (site, site, weight). Sites count from 0, or from 1 if none is 0.
            types: The type of each edge, counted from 0, for models whose bonds differ.
            coordinates: Where each site lies, shaped (sites, 1 to 3).
            source: What errors call the rows.
        """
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
        first_site = min(1, int(ends.min()))
        edges = ends.astype(np.int64) - first_site
        unused = np.flatnonzero(np.bincount(edges.ravel()) == 0) + first_site
        if unused.size:
            raise InputError(f"Expected sites numbered without gaps in {source}; site {unused[0]} has no edge.")
        weights = table[:, 2].copy() if table.shape[1] == 3 else np.ones(len(edges))
        if np.shape(types) not in ((), (len(edges),)):
            raise InputError(f"Expected a type for each of the {len(edges)} edges; got shape {np.shape(types)}.")
        graph = cls.graph(int(edges.max()) + 1, edges)
        graph = replace(graph, weights=weights, types=graph.types + np.asarray(types, int))
        return graph if coordinates is None else graph.placed(coordinates)

    @classmethod
    def read(cls, path: PathLike) -> "Lattice":
        """Read an edge list from the table at `path`, with the columns site, site and, optionally, weight."""
        from spinloom.core.edge_lists import read_edges  # The table reader is slow to import.

        return cls.from_edges(read_edges(path), source=os.fspath(path))

    def placed(self, coordinates: ArrayLike | PathLike) -> "Lattice":
        """A graph with its sites at `coordinates`: an array or a table, with a row of x, y and z for each site."""
        if self.kind != "graph":
            raise InputError(f"Coordinates are for an edge list or a file of terms; {self} has its own.")
        if isinstance(coordinates, str | os.PathLike):
            from spinloom.nqs.system.coordinate_files import read_coordinates

            coordinates = read_coordinates(coordinates)
        places = np.array(coordinates, float)
        places = places[:, None] if places.ndim == 1 else places
        if places.ndim != 2 or len(places) != self.sites or not 1 <= places.shape[1] <= 3:
            raise InputError(f"Expected 1 to 3 coordinates for each of {self.sites} sites; got shape {places.shape}.")
        if not np.isfinite(places).all() or len(np.unique(places, axis=0)) < len(places):
            raise InputError("Expected finite coordinates, with no two sites in one place.")
        return replace(self, coordinates=places)

    @property
    def sites(self) -> int:
        """The number of sites."""
        return math.prod(self.shape) * self.sites_per_cell

    @property
    def sites_per_cell(self) -> int:
        """The number of sites in each cell."""
        return 1 if self.kind == "graph" else len(UNIT_CELLS[self.kind].offsets)

    @property
    def has_geometry(self) -> bool:
        """Whether its sites have positions."""
        return self.kind != "graph" or self.coordinates is not None

    @property
    def cells(self) -> np.ndarray:
        """The integer coordinates of each site's cell, shaped (sites, dimensions)."""
        return _cells(self.shape).repeat(self.sites_per_cell, axis=0)

    @property
    def basis(self) -> np.ndarray:
        """The primitive vectors, as rows."""
        return np.eye(1) if self.kind == "graph" else np.array(UNIT_CELLS[self.kind].vectors, float)

    @property
    def positions(self) -> np.ndarray:
        """Where each site lies, shaped (sites, dimensions)."""
        if self.kind != "graph":
            offsets = UNIT_CELLS[self.kind].offsets
            return np.asarray(self.cells @ self.basis + np.tile(offsets, (math.prod(self.shape), 1)))
        if self.coordinates is None:
            raise InputError(f"This needs to know where the sites lie, and the {self} has no coordinates.")
        return self.coordinates

    def translated(self, steps: np.ndarray) -> np.ndarray:
        """The site that each site goes to under each of the `steps` (…, dimensions), shaped (…, sites)."""
        cells = np.moveaxis(self.cells + steps[..., None, :], -1, 0)
        first_sites = self.sites_per_cell * np.ravel_multi_index(tuple(cells), self.shape, mode="wrap")
        return np.asarray(first_sites + np.arange(self.sites) % self.sites_per_cell)

    def unit_steps(self) -> np.ndarray:
        """`translated` by one cell along each axis."""
        return self.translated(np.eye(len(self.shape), dtype=int))

    def distances(self, origins: np.ndarray) -> np.ndarray:
        """From each of the `origins` to the nearest image of every site, shaped (origins, sites)."""
        positions = self.positions
        if not self.periodic:
            return np.asarray(np.linalg.norm(positions - positions[origins, None], axis=2))
        # On a long, thin, skew torus the nearest image may lie many turns round the short way.
        is_skew = bool(np.triu(self.basis @ self.basis.T, 1).any())
        turns = [1 + max(self.shape) // length if is_skew else 1 for length in self.shape]
        images = (_cells(tuple(2 * turn + 1 for turn in turns)) - turns) * self.shape @ self.basis
        from_first_cell = positions - positions[: self.sites_per_cell, None]
        nearest = np.min([np.linalg.norm(from_first_cell + image, axis=2) for image in images], axis=0)
        return np.asarray(nearest[origins[:, None] % self.sites_per_cell, self.translated(-self.cells[origins])])

    def second_neighbours(self) -> np.ndarray:
        """The bonds between second neighbours, shaped (E, 2)."""
        if self.kind == "graph":
            raise InputError("An edge list has no second neighbours. List them with their weights, and use heisenberg.")
        offsets = np.array(UNIT_CELLS[self.kind].offsets)
        within = range(self.sites_per_cell)
        no_step = (0,) * len(self.shape)
        lengths = {}
        for first, second, step in product(within, within, product(range(-2, 3), repeat=len(self.shape))):
            if (second, step) > (first, no_step):  # Each bond from one of its ends only.
                separation = step @ self.basis + offsets[second] - offsets[first]
                lengths[first, second, step, 0] = round(float(np.linalg.norm(separation)), 9)
        second_length = sorted(set(lengths.values()))[1]
        bonds = tuple(bond for bond, length in lengths.items() if length == second_length)
        return _repeated(bonds, self.shape, self.sites_per_cell, self.periodic)[0]

    def __repr__(self) -> str:
        if self.kind == "graph":
            return f"graph of {self.sites} sites and {len(self.edges)} {'edge' if len(self.edges) == 1 else 'edges'}"
        return f"{self.kind}:{'x'.join(map(str, self.shape))}" + ("" if self.periodic else " (open)")


def _cells(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape).reshape(len(shape), -1).T


def _repeated(
    bonds: tuple[Bond, ...], shape: tuple[int, ...], sites_per_cell: int, periodic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The edges and their types, when every cell has these bonds."""
    starts, ends, steps, types = map(np.array, zip(*bonds, strict=True))
    far_cells = _cells(shape)[:, None] + steps
    first = sites_per_cell * np.arange(len(far_cells))[:, None] + starts
    second = sites_per_cell * np.ravel_multi_index(tuple(np.moveaxis(far_cells, 2, 0)), shape, mode="wrap") + ends
    kept = (periodic | ((far_cells >= 0) & (far_cells < shape)).all(axis=2)) & (first != second)
    return np.stack([first, second], axis=2)[kept], np.broadcast_to(types, kept.shape)[kept]

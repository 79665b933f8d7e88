"""The sites of a machine, and which pairs of them can be coupled."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

from spinloom.core.edge_lists import read_edges
from spinloom.core.errors import InputError

MAX_SITES = 1_000_000
_GRID = re.compile(r"(king|square)\s*:\s*(\d{1,7})\s*[x×]\s*(\d{1,7})", re.IGNORECASE)
_NEIGHBOURS = {"square": ((0, 1), (1, 0)), "king": ((0, 1), (1, 0), (1, 1), (1, -1))}


@dataclass(frozen=True)
class Topology:
    """An open grid, such as `king:9x9`, whose sites count in C order; or any `links`, named after their file."""

    name: str
    links: tuple[tuple[int, int], ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, text: str, folder: Path = Path()) -> "Topology":
        """Take `king:AxB`, `square:AxB`, or the path from `folder` of a table with two sites on each line."""
        if grid := _GRID.fullmatch(text.strip()):
            topology = cls(f"{grid[1].lower()}:{int(grid[2])}x{int(grid[3])}")
        elif (folder / text).is_file():
            topology = cls(text, _read_links(folder / text))
        else:
            raise InputError(f"Expected topology to be king:AxB, square:AxB or a file of edges; got {text!r}.")
        if not 2 <= topology.n_sites <= MAX_SITES:
            raise InputError(f"Expected a topology of 2 to {MAX_SITES:,} sites; {text} has {topology.n_sites:,}.")
        return topology

    @property
    def shape(self) -> tuple[int, int] | None:
        """The rows and columns of a grid."""
        grid = None if self.links else _GRID.fullmatch(self.name)
        return (int(grid[2]), int(grid[3])) if grid else None

    @cached_property
    def n_sites(self) -> int:
        """The number of sites, whether or not they have a link."""
        return self.shape[0] * self.shape[1] if self.shape else max(map(max, self.links)) + 1

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """A symmetric matrix that is true where two sites can be coupled."""
        first, second = self._grid_links(*self.shape) if self.shape else np.array(self.links).T
        half = sparse.csr_array((np.ones(len(first), bool), (first, second)), (self.n_sites, self.n_sites))
        return sparse.csr_array(half + half.T)

    def _grid_links(self, rows: int, columns: int) -> np.ndarray:
        row, column = np.divmod(np.arange(self.n_sites), columns)
        links = []
        for down, right in _NEIGHBOURS[self.name.partition(":")[0]]:
            site = np.flatnonzero((row + down < rows) & (column + right >= 0) & (column + right < columns))
            links.append([site, site + down * columns + right])
        return np.hstack(links)

    def __str__(self) -> str:
        return self.name


def _read_links(path: Path) -> tuple[tuple[int, int], ...]:
    pairs = read_edges(path, both_directions=True)
    if pairs.shape[1:] != (2,):
        raise InputError(f"Expected two sites on each line of {path}, and no weight: a topology only allows links.")
    wrong = ((pairs % 1 != 0) | (pairs < 0) | (pairs >= MAX_SITES)).any(axis=1) | (pairs[:, 0] == pairs[:, 1])
    for line in np.flatnonzero(wrong)[:1]:
        raise InputError(f"Expected two different sites, counted from 0; edge {line + 1} of {path} is {pairs[line]}.")
    return tuple((int(first), int(second)) for first, second in np.unique(np.sort(pairs), axis=0))

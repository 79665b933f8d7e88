"""A dense RBM as a factor of a projected sum (Nomura, arXiv:2009.14777). The formulas are in `metropolis`."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from spinloom.core.threads import kernel
from spinloom.core.vectors import LANES, aligned, load, store
from spinloom.nqs.system.connections import Links
from spinloom.nqs.wavefunctions.metropolis import UnitTables
from spinloom.nqs.wavefunctions.sums.terms import Product, Terms, in_lanes


@dataclass(frozen=True, eq=False, repr=False)
class HiddenUnits:
    """The `parameters` (copies, ·) are W, bordered by a as a last column and b as a last row if it has `biases`."""

    parameters: np.ndarray
    sign_sites: np.ndarray
    biases: bool
    gradient_cost = 1.0

    @classmethod
    def of(cls, bordered: np.ndarray, sign_sites: np.ndarray) -> "HiddenUnits":
        """From W of each copy, with or without its border."""
        return cls(bordered.reshape(len(bordered), -1), sign_sites, bordered.shape[1] > len(sign_sites))

    @property
    def sites(self) -> int:
        return len(self.sign_sites)

    @property
    def matrices(self) -> np.ndarray:
        """Undo `of`."""
        return self.parameters.reshape(len(self.parameters), self.sites + self.biases, -1)

    @property
    def hidden(self) -> int:
        return int(self.matrices.shape[2]) - self.biases

    def with_parameters(self, parameters: np.ndarray) -> "HiddenUnits":
        return replace(self, parameters=parameters)

    def evaluator(self, terms: Terms) -> "UnitEvaluator":
        return UnitEvaluator(self, terms)

    def operations(self, links: float) -> float:
        """Complex numbers take four multiply-adds, and about as many shuffles."""
        per_product = 6 if np.iscomplexobj(self.parameters) else 2.5
        return per_product * (self.hidden + 1) * (2 * self.sites + 3 * links)

    def __repr__(self) -> str:
        return f"{'complex' if np.iscomplexobj(self.parameters) else 'real'} RBM of {self.hidden} hidden units"


class UnitEvaluator:
    """Each term reads its own permuted tables, so that all terms share the spins and the links."""

    def __init__(self, units: HiddenUnits, terms: Terms) -> None:
        self._units = units
        self._terms = terms
        bordered = units.matrices if units.biases else np.pad(units.matrices, ((0, 0), (0, 1), (0, 1)))
        self.tables = UnitTables.of(bordered[:, :-1, -1], bordered[:, -1, :-1], bordered[:, :-1, :-1], units.sign_sites)
        rows = np.concatenate([self.tables.gains, self.tables.origins[:, None]], axis=1)
        places, self._renamings, self._blocks = _layout(terms)
        self._table = aligned((*places.shape[:-1], units.hidden + 1, LANES), rows.dtype)
        _fill_lanes(
            rows.reshape(-1, units.hidden + 1),
            places.reshape(-1, LANES),
            self._table.reshape(-1, units.hidden + 1, LANES),
        )

    def multiply(self, spins: np.ndarray, links: Links, values: np.ndarray, for_gradient: bool) -> Product:
        dtype = self._table.dtype
        hidden = self._units.hidden
        own = aligned(values.shape, dtype)
        ratios = aligned((len(links.chosen), values.shape[1]), dtype)
        tanh = aligned((len(spins) if for_gradient else 0, hidden, values.shape[1]), dtype)
        downs = np.pad(spins < 0, ((0, 0), (0, 1))).astype(np.int64)
        sigmoids = aligned((3, hidden, LANES), dtype)
        _unit_terms(self._table, self._renamings, self._blocks, downs, links, own, ratios, tanh, sigmoids)
        return Product(values * own, ratios, lambda final: self._derivatives(spins, tanh, final))

    def _derivatives(self, spins: np.ndarray, tanh: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Σ_k value_k (g_k s) ⊗ tanh θ_k for each copy: a small matrix product for each sample."""
        units = self._units
        terms = self._terms
        images = np.ones((len(spins), 1, units.sites + units.biases, terms.order))
        images[:, 0, : units.sites] = spins[:, terms.permutations[: terms.order].T] * terms.signs[: terms.order]
        parts = 2 if np.iscomplexobj(values) else 1
        weighted = np.empty((len(spins), len(units.parameters), units.hidden + units.biases, parts, terms.order))
        _weigh(tanh, values, weighted)
        sums = images @ weighted.reshape(*weighted.shape[:2], -1, terms.order).mT
        return np.asarray(sums.view(values.dtype).reshape(len(spins), -1))


@lru_cache(maxsize=4)
def _layout(terms: Terms) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places of the tables' rows, and the renamings and blocks that share them.

    For each site, the phantom site and the origin, up and down, the place is its row among those of all copies.
    """
    size = terms.inverses.shape[1] + 2
    renamed = terms.renamings(size)
    tabled, leaders, blocks = terms.sharing(LANES)
    rows = 2 * (renamed + size * terms.copies[:, None])
    places = rows[..., None] + (np.arange(2) ^ (terms.signs < 0)[:, None, None])
    return in_lanes(places[tabled]), renamed[leaders], blocks


@kernel
def _weigh(tanh: np.ndarray, values: np.ndarray, weighted: np.ndarray) -> None:
    """Fill `weighted` (samples, copies, units, parts, order) with value · tanh θ. For the bias, tanh θ is 1."""
    samples, copies, columns, parts, order = weighted.shape
    for sample in range(samples):
        for copy in range(copies):
            for j in range(columns):
                for element in range(order):
                    term = copy * order + element
                    product = values[sample, term]
                    if j < tanh.shape[1]:
                        product *= tanh[sample, j, term]
                    weighted[sample, copy, j, parts - 1, element] = product.imag
                    weighted[sample, copy, j, 0, element] = product.real


@kernel
def _fill_lanes(rows: np.ndarray, places: np.ndarray, table: np.ndarray) -> None:
    for entry in range(len(places)):
        for column in range(rows.shape[1]):
            for lane in range(LANES):
                table[entry, column, lane] = rows[places[entry, lane], column]


@kernel
def _unit_terms(
    all_tables: np.ndarray,
    renamings: np.ndarray,
    all_blocks: np.ndarray,
    downs: np.ndarray,
    links: Links,
    values: np.ndarray,
    ratios: np.ndarray,
    tanh: np.ndarray,
    sigmoids: np.ndarray,
) -> None:
    """Fill `values` (samples, terms), `ratios` (links, terms) and any `tanh` (samples, hidden, terms)."""
    starts, chosen, moves = links
    blocks = all_blocks.size
    sites = downs.shape[1] - 1
    hidden = sigmoids.shape[1]
    columns = hidden + 1
    flipped = np.empty(sites, np.int64)
    for index in range(blocks):
        own_table, coset = divmod(index, len(renamings))
        table = all_tables[own_table]
        renaming = renamings[coset]
        block = all_blocks[own_table, coset]
        for sample in range(len(downs)):
            count = 0
            for site in range(sites):
                flipped[count] = 2 * renaming[site] * columns
                count += downs[sample, site]
            value = load(table, 2 * sites * columns)  # The phantom site's gain, which is 1.
            for j in range(columns):
                x = load(table, 2 * (sites + 1) * columns + j)
                for n in range(count):
                    x = x * load(table, flipped[n] + j)
                if j == hidden:
                    value = value * x
                    break
                value = value * (x + 1.0)
                p = 1.0 / (x + 1.0)
                store(sigmoids, j, p)
                store(sigmoids, hidden + j, x * p)
                if len(tanh):
                    store(tanh, (sample * hidden + j) * blocks + block, p - x * p)
            store(values, sample * blocks + block, value)
            for link in range(starts[sample], starts[sample + 1]):
                move = chosen[link]
                first = (2 * renaming[moves[move, 0]] + downs[sample, moves[move, 0]]) * columns
                second = (2 * renaming[moves[move, 1]] + downs[sample, moves[move, 1]]) * columns
                ratio = load(table, first + hidden) * load(table, second + hidden)
                q_row = hidden
                for place in range(2, moves.shape[1]):
                    if moves[move, place] < sites:
                        further = (2 * renaming[moves[move, place]] + downs[sample, moves[move, place]]) * columns
                        for j in range(hidden):
                            store(sigmoids, 2 * hidden + j, load(sigmoids, q_row + j) * load(table, further + j))
                        ratio = ratio * load(table, further + hidden)
                        q_row = 2 * hidden
                for j in range(hidden):
                    gain = load(table, first + j) * load(table, second + j)
                    ratio = ratio * (load(sigmoids, j) + load(sigmoids, q_row + j) * gain)
                store(ratios, link * blocks + block, ratio)

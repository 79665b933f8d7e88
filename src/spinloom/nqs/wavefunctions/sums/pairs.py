"""The pair product, ψ(s) = sign(U, D) · det f[U, D] (Nomura and Imada, arXiv:2005.14142).

U and D are the up and the down sites, and the sign is that of the permutation (U, D). Where Σz is not 0, phantom sites
of fixed spin fill up the shorter list. A symmetric f makes a state whose total spin is exactly |Σz|/2.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from spinloom.core.vectors import LANES, WIDTH, aligned
from spinloom.nqs.system.connections import Links
from spinloom.nqs.wavefunctions.metropolis import PairTables
from spinloom.nqs.wavefunctions.sums.determinants import PANEL, Layout, Outputs, Scratch, pair_terms
from spinloom.nqs.wavefunctions.sums.terms import Product, Terms, in_lanes

_DENSE = 0.67  # The time of a multiply-add in the tableau, beside one in the other kernels.


@dataclass(frozen=True, eq=False, repr=False)
class Pairs:
    """The real `parameters` (copies, ·) are all of f, or its lower triangle if it is `symmetric`."""

    parameters: np.ndarray
    sites: int
    magnetisation: int
    symmetric: bool
    gradient_cost = 0.6  # It is taken in single precision.

    @classmethod
    def of(cls, f: np.ndarray, magnetisation: int, *, symmetric: bool) -> "Pairs":
        """From `f` shaped (copies, size, size), where the size is that of the sites and the |Σz| phantom sites."""
        size = f.shape[1]
        parameters = f[:, *np.tril_indices(size)] if symmetric else f.reshape(len(f), -1)
        return cls(np.ascontiguousarray(parameters), size - abs(magnetisation), magnetisation, symmetric)

    @property
    def size(self) -> int:
        return self.sites + abs(self.magnetisation)

    @property
    def f(self) -> np.ndarray:
        return self.parameters.take(_places(self.size, self.symmetric), axis=1)

    def with_parameters(self, parameters: np.ndarray) -> "Pairs":
        return replace(self, parameters=parameters)

    def evaluator(self, terms: Terms) -> "PairEvaluator":
        return PairEvaluator(self, terms)

    def operations(self, links: float) -> float:
        """The tableau, two products for each link, and the copies into the tableau."""
        pairs = self.size // 2
        return _DENSE * (2 * (PANEL * -(-pairs // PANEL)) ** 3 + 3 * pairs * links + 12 * pairs**2)

    def __repr__(self) -> str:
        return "pair product"


class PairEvaluator:
    """Each term reads its own permuted f, so that all terms share U, D and the links.

    It comes last among the factors, since it sums its derivatives at once, while B is still in cache.
    """

    def __init__(self, pairs: Pairs, terms: Terms) -> None:
        self._pairs = pairs
        self._terms = terms
        self.tables = PairTables(pairs.f, np.full(abs(pairs.magnetisation), -np.sign(pairs.magnetisation), np.float32))

    @cached_property
    def _in_double(self) -> tuple[Layout, np.ndarray]:
        return self._in_lanes(LANES, np.float64)

    @cached_property
    def _in_single(self) -> tuple[Layout, np.ndarray]:
        return self._in_lanes(WIDTH, np.float32)

    def _in_lanes(self, lanes: int, dtype: type) -> tuple[Layout, np.ndarray]:
        layout = _layout(self._terms, self._pairs.size, self._pairs.symmetric, lanes)
        parameters: np.ndarray = self._pairs.parameters.astype(dtype)
        return layout, parameters.take(layout.places, out=aligned(layout.places.shape, dtype), mode="clip")

    def multiply(self, spins: np.ndarray, links: Links, values: np.ndarray, for_gradient: bool) -> Product:
        layout, f = self._in_single if for_gradient else self._in_double
        terms = values.shape[1]
        padded = layout.blocks.size * f.shape[2]
        values = values * _signs(self._terms, self._pairs.size)
        parts = [values.real, values.imag] if np.iscomplexobj(values) else [values]
        prefactors = np.zeros((len(parts), len(spins), padded))
        prefactors[..., :terms] = parts
        rows = np.zeros((len(parts) if for_gradient else 0, len(spins), self._pairs.parameters.size))
        found = Outputs(np.empty((len(spins), padded)), aligned((len(links.chosen), padded), f.dtype), rows)
        scratch = Scratch.of(layout, len(rows), f.dtype)
        pair_terms(f, layout, spins, self.tables.phantoms, links, prefactors, found, scratch)
        return Product(
            values * found.values[:, :terms],
            found.ratios,
            lambda _: rows[0] + 1j * rows[1] if len(rows) > 1 else rows[0],
        )


@lru_cache(maxsize=4)
def _places(size: int, symmetric: bool) -> np.ndarray:
    """Which parameter each entry of f is."""
    rows, columns = np.indices((size, size), np.uint32)
    if not symmetric:
        return np.asarray(rows * size + columns)
    larger = np.maximum(rows, columns)
    return np.asarray(larger * (larger + 1) // 2 + np.minimum(rows, columns))


@lru_cache(maxsize=4)
def _layout(terms: Terms, size: int, symmetric: bool, lanes: int) -> Layout:
    """Reversing all spins transposes f."""
    renamed = terms.renamings(size)
    entries = _places(size, symmetric)
    tabled, leaders, blocks = terms.sharing(lanes)
    rows, columns = np.tril_indices(size) if symmetric else np.indices((size, size)).reshape(2, -1)
    rows, columns = renamed[tabled][:, rows], renamed[tabled][:, columns]
    places = np.where(terms.signs[tabled, None] < 0, entries[columns, rows], entries[rows, columns])
    places += (terms.copies[tabled, None] * places.shape[1]).astype(np.uint32)
    return Layout(entries, in_lanes(places, lanes), renamed[leaders].astype(np.uint32), blocks)


@lru_cache(maxsize=4)
def _signs(terms: Terms, size: int) -> np.ndarray:
    """Renaming the sites multiplies ψ by the sign of the permutation. Reversing all spins swaps U and D."""
    renamed = terms.renamings(size)
    inversions = np.triu(renamed[:, :, None] > renamed[:, None]).sum(axis=(1, 2))
    return np.asarray((-1.0) ** inversions * terms.signs ** (size // 2))

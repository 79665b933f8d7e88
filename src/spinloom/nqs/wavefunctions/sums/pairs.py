"""The pair product, ψ(s) = sign(U, D) · det f[U, D] (Nomura and Imada, arXiv:2005.14142).

U and D are the up and the down sites, and the sign is that of the permutation (U, D). Where Σz is not 0, phantom sites
of fixed spin fill up the shorter list. A symmetric f makes a state whose total spin is exactly |Σz|/2.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from spinloom.core.vectors import LANES, aligned
from spinloom.nqs.system.connections import Links
from spinloom.nqs.wavefunctions.metropolis import PairTables
from spinloom.nqs.wavefunctions.sums.determinants import PANEL, Outputs, Scratch, pair_terms
from spinloom.nqs.wavefunctions.sums.terms import Product, Terms, in_lanes


@dataclass(frozen=True, eq=False, repr=False)
class Pairs:
    """The real `parameters` (copies, ·) are all of f, or its lower triangle if it is `symmetric`."""

    parameters: np.ndarray
    sites: int
    magnetisation: int
    symmetric: bool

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
        """The tableau, two products for each link, and the derivatives, which are scattered one at a time."""
        pairs = self.size // 2
        return 2 * (PANEL * -(-pairs // PANEL)) ** 3 + 3 * pairs * links + 24 * pairs**2

    def __repr__(self) -> str:
        return "pair product"


class PairEvaluator:
    """Each term has its own permuted f, so that all terms share U, D and the links.

    It comes last among the factors, since it sums its derivatives at once, while B is still in cache.
    """

    def __init__(self, pairs: Pairs, terms: Terms) -> None:
        self._parameters = pairs.parameters.size
        self._places, self._signs = _layout(terms, pairs.size, pairs.symmetric)
        self._f = pairs.parameters.take(self._places, out=aligned(self._places.shape), mode="clip")
        self.tables = PairTables(pairs.f, np.full(abs(pairs.magnetisation), -np.sign(pairs.magnetisation), np.float32))

    def multiply(self, spins: np.ndarray, links: Links, values: np.ndarray, for_gradient: bool) -> Product:
        values = values * self._signs
        parts = np.array([values.real, values.imag] if np.iscomplexobj(values) else [values])
        rows = np.zeros((len(parts) if for_gradient else 0, len(spins), self._parameters))
        found = Outputs(aligned(values.shape), aligned((len(links.chosen), values.shape[1])), rows)
        padded = PANEL * -(-self._f.shape[1] // (2 * PANEL))
        scratch = Scratch(
            aligned((2 * padded, padded, LANES)), aligned((padded, padded, LANES)), aligned((padded, padded, LANES))
        )
        pair_terms(self._f, self._places, spins, self.tables.phantoms, links, parts, found, scratch)
        return Product(
            values * found.values, found.ratios, lambda _: rows[0] + 1j * rows[1] if len(rows) > 1 else rows[0]
        )


@lru_cache(maxsize=4)
def _places(size: int, symmetric: bool) -> np.ndarray:
    """Which parameter each entry of f is."""
    rows, columns = np.indices((size, size), np.uint32)
    if not symmetric:
        return np.asarray(rows * size + columns)
    larger = np.maximum(rows, columns)
    return np.asarray(larger * (larger + 1) // 2 + np.minimum(rows, columns))


@lru_cache(maxsize=2)
def _layout(terms: Terms, size: int, symmetric: bool) -> tuple[np.ndarray, np.ndarray]:
    """The `_places` of each term in lanes, and its sign.

    Renaming the sites multiplies ψ by the sign of the permutation. Reversing all spins transposes f, and swaps U and D.
    """
    phantoms = np.broadcast_to(np.arange(terms.inverses.shape[1], size), (terms.count, size - terms.inverses.shape[1]))
    renamed = np.hstack([terms.inverses, phantoms])
    own = _places(size, symmetric)
    places = own[renamed[:, :, None], renamed[:, None]]
    places[terms.signs < 0] = places[terms.signs < 0].mT
    places += (terms.copies * (own.max() + 1)).astype(np.uint32)[:, None, None]
    inversions = np.triu(renamed[:, :, None] > renamed[:, None]).sum(axis=(1, 2))
    return in_lanes(places), (-1.0) ** inversions * terms.signs ** (size // 2)

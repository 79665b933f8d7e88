"""The terms of a projected sum, and what a factor of its wave function must offer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol, Self

import numpy as np

from spinloom.core.vectors import LANES, WIDTH
from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.groups import Group
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.metropolis import PairTables, UnitTables

Derivatives = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Terms:
    """Ψ(s) = Σ_k coefficients[k] ψ_c(gs), with c = `copies[k]` and (gs)_i = `signs[k]` · s[`permutations[k, i]`].

    The terms of one copy are consecutive. They fill the lanes of vectors, so the last few may be idle. If there are
    several `cosets`, each is a run of `WIDTH` terms: those of the first run, after one more renaming of the sites.
    """

    permutations: np.ndarray
    signs: np.ndarray
    copies: np.ndarray
    coefficients: np.ndarray
    order: int
    cosets: int

    @staticmethod
    @lru_cache(maxsize=4)
    def of(character: Character, copies: int) -> "Terms":
        used = character.order * copies
        numbers = np.arange(-(-used // LANES) * LANES)
        cosets = _cosets(character)
        copy = numbers % used // character.order
        element = np.resize(cosets, len(numbers))
        signs = np.where(character.flips[element], -1, 1).astype(np.float32)
        coefficients = character.values.conj()[element] * (numbers < used)
        return Terms(character.permutations[element], signs, copy, coefficients, character.order, len(cosets))

    @property
    def count(self) -> int:
        return len(self.copies)

    @cached_property
    def inverses(self) -> np.ndarray:
        """The site of the image that each site of s goes to."""
        return self.permutations.argsort(axis=1)

    def renamings(self, size: int) -> np.ndarray:
        """The `inverses`, followed by any phantom sites up to this `size`, which stay in place."""
        sites = self.inverses.shape[1]
        return np.hstack([self.inverses, np.broadcast_to(np.arange(sites, size), (self.count, size - sites))])

    def sharing(self, lanes: int) -> "Sharing":
        """For blocks of so many `lanes`."""
        run = WIDTH if self.cosets > 1 else 1
        by_coset = np.arange(-(-self.count // lanes) * lanes).reshape(-1, self.cosets, run)
        by_lane = by_coset.swapaxes(1, 2).reshape(-1, self.cosets)
        return Sharing(by_lane[:, 0] % self.count, by_lane[0], by_lane[::lanes] // lanes)

    def images(self, spins: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """gs for each row of `spins`, under its own `chosen` term."""
        return np.asarray(np.take_along_axis(spins, self.permutations[chosen], 1) * self.signs[chosen, None])

    def originals(self, images: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Undo `images`."""
        return np.asarray(np.take_along_axis(images, self.inverses[chosen], 1) * self.signs[chosen, None])


class Sharing(NamedTuple):
    """The cosets of one copy share their tables of parameters, which then stay in cache.

    Attributes:
        tabled: The terms whose parameters fill the lanes of the tables.
        leaders: The first term of each coset, which renames the sites for all of it.
        blocks: (tables, cosets). The number of each block of terms.
    """

    tabled: np.ndarray
    leaders: np.ndarray
    blocks: np.ndarray


def _cosets(character: Character) -> np.ndarray:
    """A row of elements for each coset of a subgroup that fills a vector, or else one row of all.

    Each coset is led by an element that reverses no spins.
    """
    sites = character.permutations.shape[1]
    everything = np.arange(character.order)[None]
    if character.order % WIDTH or character.order == WIDTH:
        return everything
    reversal = np.where(character.flips[:, None], [sites + 1, sites], [sites, sites + 1])
    group = Group(np.hstack([character.permutations.argsort(axis=1), reversal]))
    subgroup = np.flatnonzero(group.two_group(WIDTH, preferred=character.flips))
    cosets = group.products[subgroup].T[~character.flips]
    cosets = cosets[np.unique(cosets.min(axis=1), return_index=True)[1]]
    return cosets if cosets.size == character.order else everything


def in_lanes(values: np.ndarray, lanes: int = LANES) -> np.ndarray:
    """Turn an array shaped (terms, …) into one shaped (blocks, …, lanes)."""
    return np.ascontiguousarray(np.moveaxis(values.reshape(-1, lanes, *values.shape[1:]), 1, -1))


class Product(NamedTuple):
    """The `values` of the terms with one more factor, in units of e^`log_units`, and its own `ratios`.

    Those are shaped (links, terms), and may have idle columns at the end.

    Given the values after all factors, `derivatives` gives Σ_k value_k ∂ log ψ_k for this factor's parameters, shaped
    (samples, parameters).
    """

    values: np.ndarray
    ratios: np.ndarray
    derivatives: Derivatives
    log_units: np.ndarray | float = 0.0


class Evaluator(Protocol):
    """A factor, made ready for the terms of one sum."""

    @property
    def tables(self) -> UnitTables | PairTables | None:
        """For `metropolis`."""

    def multiply(self, spins: np.ndarray, links: Links, values: np.ndarray, for_gradient: bool) -> Product:
        """Take this factor into the `values` of the terms so far, shaped (samples, terms)."""


class Factor(Protocol):
    """One or more copies of a factor of ψ, with `parameters` shaped (copies, ·)."""

    @property
    def parameters(self) -> np.ndarray: ...

    @property
    def gradient_cost(self) -> float:
        """The time of a sample for a gradient, beside that of one for the energy alone."""

    def with_parameters(self, parameters: np.ndarray) -> Self: ...

    def evaluator(self, terms: Terms) -> Evaluator: ...

    def operations(self, links: float) -> float:
        """The multiply-adds for one term of a sample that has so many links."""

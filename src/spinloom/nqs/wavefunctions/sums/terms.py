"""The terms of a projected sum, and what a factor of its wave function must offer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol, Self

import numpy as np

from spinloom.core.vectors import LANES
from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.metropolis import PairTables, UnitTables

Derivatives = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Terms:
    """Ψ(s) = Σ_k coefficients[k] ψ_c(gs), with c = `copies[k]` and (gs)_i = `signs[k]` · s[`permutations[k, i]`].

    The terms of one copy are consecutive. They fill the lanes of vectors, so the last few may be idle.
    """

    permutations: np.ndarray
    signs: np.ndarray
    copies: np.ndarray
    coefficients: np.ndarray
    order: int

    @staticmethod
    @lru_cache(maxsize=4)
    def of(character: Character, copies: int) -> "Terms":
        used = character.order * copies
        numbers = np.arange(-(-used // LANES) * LANES)
        copy, element = np.divmod(numbers % used, character.order)
        signs = np.where(character.flips[element], -1, 1).astype(np.float32)
        coefficients = character.values.conj()[element] * (numbers < used)
        return Terms(character.permutations[element], signs, copy, coefficients, character.order)

    @property
    def count(self) -> int:
        return len(self.copies)

    @cached_property
    def inverses(self) -> np.ndarray:
        """The site of the image that each site of s goes to."""
        return self.permutations.argsort(axis=1)

    def images(self, spins: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """gs for each row of `spins`, under its own `chosen` term."""
        return np.asarray(np.take_along_axis(spins, self.permutations[chosen], 1) * self.signs[chosen, None])

    def originals(self, images: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Undo `images`."""
        return np.asarray(np.take_along_axis(images, self.inverses[chosen], 1) * self.signs[chosen, None])


def in_lanes(values: np.ndarray) -> np.ndarray:
    """Turn an array shaped (terms, …) into one shaped (blocks, …, LANES)."""
    return np.ascontiguousarray(np.moveaxis(values.reshape(-1, LANES, *values.shape[1:]), 1, -1))


class Product(NamedTuple):
    """The `values` of the terms with one more factor, in units of e^`log_units`, and its own `ratios` (links, terms).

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

    def with_parameters(self, parameters: np.ndarray) -> Self: ...

    def evaluator(self, terms: Terms) -> Evaluator: ...

    def operations(self, links: float) -> float:
        """The multiply-adds for one term of a sample that has so many links."""

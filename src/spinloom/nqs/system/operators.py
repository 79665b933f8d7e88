"""Sums of Pauli strings: Hamiltonians, observables and everything between."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from spinloom.core.errors import InputError, whole_number
from spinloom.core.files import PathLike
from spinloom.nqs.system.lattice import MOST_SITES

# A letter has two bits: the lower says that it flips its spin, and the higher that it reads it.
X, Z, Y = 1, 2, 3
LETTERS = {"X": X, "Y": Y, "Z": Z}
MOST_FACTORS = 2**25  # Terms, times the length of the longest.
CANCELLED = 1e-13  # A sum this much smaller than its parts is their rounding.

_NAMES = {letter: name for name, letter in LETTERS.items()}
_PHASES = np.array([[1, 1, 1, 1], [1, 1, -1j, 1j], [1, 1j, 1, -1j], [1, -1j, 1j, 1]])  # ab = phase[a, b] · (a xor b)
_NEGLIGIBLE = 1e-10  # Of the largest coefficient, in tests of Hermiticity and symmetry.
_TERMS_SHOWN = 6


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """Σ_t coefficients[t] · (a product of Pauli matrices), on sites that count from 0.

    Build one with `parse`, `pauli` or `of`. Operators add, subtract and multiply with each other and with numbers.

    Attributes:
        factors: Shaped (terms, longest string). Row t holds 4 · site + letter for each matrix of that product, in
            rising order after any padding of zeros. A row of zeros is the constant. No string stands twice.
        coefficients: Shaped (terms,).

    >>> nqs.Operator.parse("X0") * nqs.Operator.parse("Y0 Z1") + 2
    2 + 1j Z0 Z1
    """

    factors: np.ndarray
    coefficients: np.ndarray

    __array_ufunc__ = None  # So that a NumPy number on the left defers to `__rmul__`.

    @staticmethod
    def from_factors(factors: np.ndarray, coefficients: ArrayLike) -> "Operator":
        """Add the `coefficients` of equal strings, and drop those that cancel.

        A row of `factors` may be in any order, and names a site once.
        """
        values = np.broadcast_to(np.asarray(coefficients, complex), len(factors))
        if not np.isfinite(values).all():
            raise InputError(f"Expected finite coefficients; got {values[~np.isfinite(values)][0]}.")
        strings, which = unique_rows(np.sort(widened(factors, 1), axis=1))

        def summed(parts: np.ndarray) -> np.ndarray:
            sums, sizes = (np.bincount(which, each, len(strings)) for each in (parts, abs(values)))
            return np.where(abs(sums) > CANCELLED * sizes, sums, 0.0)

        sums = summed(values.real) + 1j * summed(values.imag)
        strings = strings[sums != 0]
        longest = max(1, int(strings.any(axis=0).sum()))
        return Operator(np.ascontiguousarray(strings[:, -longest:], np.int32), sums[sums != 0])

    @staticmethod
    def pauli(letters: str, sites: ArrayLike, coefficients: ArrayLike = 1.0) -> "Operator":
        """The same string on many sets of sites.

        Args:
            letters: The Pauli matrices of the string, such as "ZZ".
            sites: Where they act, shaped (terms, letters). The sites of one term differ.
            coefficients: One number for all terms, or one for each.

        >>> nqs.Operator.pauli("XY", [(0, 1), (1, 2)], 0.5)
        0.5 X0 Y1 + 0.5 X1 Y2
        """
        if not letters or set(letters.upper()) - set(LETTERS):
            raise InputError(f"Expected a string of X, Y and Z; got {letters!r}.")
        where = np.asarray(sites)
        expected = f"Expected {len(letters)} distinct site(s) from 0 to {MOST_SITES - 1:,} for each term of {letters}"
        if where.size % len(letters) or (where.ndim > 1 and where.shape[-1] != len(letters)):
            raise InputError(f"{expected}; got an array shaped {where.shape}.")
        where = where.reshape(-1, len(letters))
        faulty = (where != where.round().clip(0, MOST_SITES - 1)).any(axis=1)
        faulty |= (np.diff(np.sort(where, axis=1), axis=1) == 0).any(axis=1)
        if faulty.any():
            raise InputError(f"{expected}; got {where[faulty.argmax()].tolist()}.")
        factors = as_factor(where.astype(int), [LETTERS[each] for each in letters.upper()])
        return Operator.from_factors(factors, coefficients)

    @staticmethod
    def parse(text: str) -> "Operator":
        """Read `text` with one term a line, such as `-0.5 X0 Y3 Z4`, or as OpenFermion prints it."""
        from spinloom.nqs.system.term_files import parse_terms

        return parse_terms(text, "the terms")

    @staticmethod
    def of(operator: "Operator | PathLike | Any") -> "Operator":
        """Take `operator` from the path of a file of terms, or from NetKet, Qiskit or OpenFermion."""
        from spinloom.nqs.system.foreign import converted

        return converted(operator)

    @property
    def sites(self) -> int:
        """One more than the highest site that it acts on."""
        return int(self.factors.max(initial=0) + 3) // 4

    @property
    def letters(self) -> np.ndarray:
        """X, Y, Z or 0 for each of the `factors`."""
        return np.asarray(letter_of(self.factors))

    @property
    def lengths(self) -> np.ndarray:
        """The number of Pauli matrices in each term."""
        return np.asarray(np.count_nonzero(self.factors, axis=1))

    @property
    def constant(self) -> float:
        """The real part of the term without matrices: the mean over all states."""
        return float(self.coefficients[self.lengths == 0].real.sum())

    @property
    def is_hermitian(self) -> bool:
        """Whether all its coefficients are real."""
        return bool((abs(self.coefficients.imag) <= _NEGLIGIBLE * self._largest).all())

    @property
    def is_real(self) -> bool:
        """Whether its matrix is real in the basis of z."""
        return not (self.coefficients * 1j ** ((self.letters == Y).sum(axis=1) % 2)).imag.any()

    def terms_of(self, letters: str) -> tuple[np.ndarray, np.ndarray]:
        """The rising sites (terms, letters) and the real coefficients of the terms that spell `letters`."""
        factors = widened(self.factors, len(letters))[:, -len(letters) :]
        wanted = [LETTERS[each] for each in letters]
        chosen = (self.lengths == len(letters)) & (letter_of(factors) == wanted).all(axis=1)
        return site_of(factors[chosen]), self.coefficients[chosen].real

    def fields(self, letter: str) -> np.ndarray:
        """The coefficient of the `letter` X, Y or Z alone, on each site."""
        where, values = self.terms_of(letter)
        return np.bincount(where[:, 0], values, self.sites).astype(float)

    def couplings(self, letter: str) -> sp.csr_array:
        """The symmetric site-by-site matrix of the coefficients of XX, YY or ZZ, as the `letter` says."""
        where, values = self.terms_of(2 * letter)
        upper = sp.csr_array((values, tuple(where.T)), shape=(self.sites, self.sites))
        return upper + upper.T

    def moved(self, permutation: np.ndarray, *, flipped: bool = False) -> "Operator":
        """The operator with each site i renamed `permutation[i]`, and with every spin reversed if `flipped`."""
        factors = np.where(self.factors > 0, as_factor(permutation[site_of(self.factors)], self.letters), 0)
        readers = np.count_nonzero(self.letters & Z, axis=1)
        return Operator.from_factors(factors, self.coefficients * (-1) ** (readers * flipped))

    def commutes_with_total(self, letter: str) -> bool:
        """Whether it conserves Σx, Σy or Σz, by `letter`. The commutator of a string is a sum over its factors."""
        axis = LETTERS[letter]
        terms, places = np.nonzero((self.letters != 0) & (self.letters != axis))
        whole_number("the size of a commutator", len(terms) * self.factors.shape[1], 0, 8 * MOST_FACTORS)
        turned = self.factors[terms]
        turned[np.arange(len(terms)), places] ^= axis
        phases = _PHASES[self.letters[terms, places], axis]
        commutator = Operator.from_factors(turned, self.coefficients[terms] * phases)
        return commutator._largest <= _NEGLIGIBLE * self._largest

    def is_close(self, other: "Operator") -> bool:
        """Whether it differs from the `other` by rounding alone."""
        return total([self, _scaled(other, -1)])._largest <= _NEGLIGIBLE * self._largest

    @property
    def _largest(self) -> float:
        """The size of the largest coefficient. The constant counts only if it stands alone."""
        sizes = abs(self.coefficients)
        return float(sizes[self.lengths > 0].max(initial=0) or sizes.max(initial=0))

    def _like(self, result: "Operator", other: object) -> "Operator":
        """The result of arithmetic with `other`, as a value of this class where it can be."""
        return result

    def __add__(self, other: "Operator | complex") -> "Operator":
        return self._like(total([self, _operator(other)]), other)

    def __radd__(self, other: "Operator | complex") -> "Operator":
        return self + other

    def __sub__(self, other: "Operator | complex") -> "Operator":
        return self + -1 * other

    def __rsub__(self, other: complex) -> "Operator":
        return -self + other

    def __neg__(self) -> "Operator":
        return self * -1

    def __mul__(self, other: "Operator | complex") -> "Operator":
        return self._like(_product(self, _operator(other)), other)

    def __rmul__(self, other: complex) -> "Operator":
        return self * other

    def __truediv__(self, other: complex) -> "Operator":
        return self * (1 / other)

    def __matmul__(self, other: "Operator") -> "Operator":
        return self * other

    def lines(self, count: int | None = None) -> list[str]:
        """The first `count` terms, or all, as `parse` reads them."""
        return list(map(_line, self.coefficients[:count].tolist(), self.factors[:count].tolist()))

    def __repr__(self) -> str:
        more = f" + … ({len(self.factors):,} terms)" if len(self.factors) > _TERMS_SHOWN else ""
        return (" + ".join(self.lines(_TERMS_SHOWN)).replace("+ -", "- ") or "0") + more


def as_factor(site: Any, letter: Any) -> Any:
    """One whole number for a Pauli matrix on a site, or an array of them, as `Operator.factors` holds."""
    return 4 * site + letter


def site_of(factor: Any) -> Any:
    return factor >> 2


def letter_of(factor: Any) -> Any:
    return factor & 3


def total(operators: list[Operator]) -> Operator:
    """The sum of many operators, in one pass."""
    longest = max(each.factors.shape[1] for each in operators)
    factors = np.vstack([widened(each.factors, longest) for each in operators])
    return Operator.from_factors(factors, np.concatenate([each.coefficients for each in operators]))


def widened(rows: np.ndarray, width: int) -> np.ndarray:
    """Rows of at least `width` entries, padded with zeros on the left."""
    return np.pad(rows, ((0, 0), (max(0, width - rows.shape[1]), 0)))


def unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct rows, and the place of each row among them. It is many times faster than `np.unique`."""
    order = np.lexsort(rows.T[::-1])
    is_new = np.append(True, np.diff(rows[order], axis=0).any(axis=1))[: len(rows)]
    places = np.empty(len(rows), int)
    places[order] = is_new.cumsum() - 1
    return rows[order[is_new]], places


def _line(coefficient: complex, factors: list[int]) -> str:
    number = f"{coefficient if coefficient.imag else coefficient.real:.15g}".removeprefix("0+")
    return " ".join([number, *(f"{_NAMES[letter_of(factor)]}{site_of(factor)}" for factor in factors if factor)])


def _operator(value: "Operator | complex") -> Operator:
    if isinstance(value, int | float | complex | np.number):
        return Operator.from_factors(np.zeros((1, 1), int), complex(value))
    if not isinstance(value, Operator):
        raise InputError(f"Expected an operator or a number; got {type(value).__name__}. Convert it with Operator.of.")
    return value


def _scaled(operator: Operator, factor: complex) -> Operator:
    return Operator(operator.factors, factor * operator.coefficients)


def _product(left: Operator, right: Operator) -> Operator:
    """Join each pair of strings. A stable sort by site brings the two letters of a shared site together, in order."""
    shape = (len(left.factors), len(right.factors))
    width = left.factors.shape[1] + right.factors.shape[1]
    whole_number("the size of a product of operators", math.prod(shape) * width, 0, MOST_FACTORS)
    first, second = np.indices(shape).reshape(2, -1)
    joined = np.hstack([left.factors[first], right.factors[second]])
    by_site = np.where(joined > 0, site_of(joined), -1).argsort(axis=1, kind="stable")
    joined = np.take_along_axis(joined, by_site, axis=1)
    before = joined[:, :-1]
    after = joined[:, 1:]
    shared = (before > 0) & (site_of(before) == site_of(after))
    phases = np.where(shared, _PHASES[letter_of(before), letter_of(after)], 1).prod(axis=1)
    after[shared] ^= letter_of(before[shared])
    before[shared] = 0
    joined[letter_of(joined) == 0] = 0
    return Operator.from_factors(joined, left.coefficients[first] * right.coefficients[second] * phases)

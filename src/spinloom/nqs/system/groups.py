"""Finite groups of permutations, and the one-dimensional characters of their subgroups.

Elements are numbered, with the identity first. A subgroup is a mask over them. A character is an array over them too,
and is 0 outside its subgroup.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Tower(NamedTuple):
    """The `values` of a character, and the `generators` by which its subgroup was built up, one at a time."""

    values: np.ndarray
    generators: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Group:
    """All the `elements` of a group, shaped (order, points)."""

    elements: np.ndarray

    @classmethod
    def generated(cls, generators: Iterable[np.ndarray], points: int, largest_order: int) -> "Group":
        """Take the generators in turn, and pass over each that would make the group larger than `largest_order`."""
        elements = np.arange(points, dtype=np.int32)[None]
        taken: list[np.ndarray] = []
        for generator in generators:
            larger = _closure(elements, [*taken, generator], largest_order)
            if len(elements) < len(larger) <= largest_order:
                elements = larger
                taken.append(generator)
        return cls(elements)

    @property
    def order(self) -> int:
        return len(self.elements)

    @cached_property
    def products(self) -> np.ndarray:
        """The number of g∘h at [g, h]. Σ_i key_i g(h(i)) tells the elements apart, and is one matrix product."""
        points = self.elements.shape[1]
        keys = np.random.default_rng(0).integers(2**52 // points**2, size=points).astype(float)
        fingerprints = self.elements.astype(float) @ keys[self.elements.argsort(axis=1)].T
        rising = fingerprints[:, 0].argsort()
        return np.asarray(rising[fingerprints[rising, 0].searchsorted(fingerprints)], np.int32)

    @cached_property
    def conjugates(self) -> np.ndarray:
        """The number of g h g⁻¹ at [g, h]."""
        return np.asarray(self.products[self.products, self.products.argmin(axis=1)[:, None]])

    @cached_property
    def classes(self) -> np.ndarray:
        """The first element of each element's conjugacy class."""
        return np.asarray(self.conjugates.min(axis=0))

    def subgroup(self, members: np.ndarray) -> np.ndarray:
        """The smallest subgroup that holds the elements of the mask `members`."""
        inside: np.ndarray = members | (np.arange(self.order) == 0)
        while True:
            size = inside.sum()
            inside[self.products[np.ix_(inside, inside)]] = True
            if inside.sum() == size:
                return inside

    def generators(self, members: np.ndarray, given: np.ndarray) -> list[int]:
        """A few elements that generate the subgroup `members`, together with the elements of the mask `given`."""
        found = []
        reached = self.subgroup(given)
        while (members & ~reached).any():
            found.append(int((members & ~reached).argmax()))
            reached[found[-1]] = True
            reached = self.subgroup(reached)
        return found

    def abelian_core(self) -> np.ndarray:
        """A large normal subgroup whose elements commute. For a lattice it is that of the translations."""
        commute = self.products == self.products.T
        fixed_points = (self.elements == self.elements[0]).sum(axis=1)
        classes = [self.classes == first for first in np.unique(self.classes)]
        abelian = [self.subgroup(members) for members in classes if commute[np.ix_(members, members)].all()]
        core: np.ndarray = self.classes == 0
        for members in sorted(abelian, key=lambda members: (-members.sum(), fixed_points[members].sum())):
            if commute[np.ix_(core, members)].all():
                core = self.subgroup(core | members)
        return core

    def two_group(self, largest_order: int, preferred: np.ndarray) -> np.ndarray:
        """A subgroup whose order is the largest power of 2 that divides the group's, or else `largest_order`.

        By Sylow's theorems, any smaller one is doubled by some element that normalises it, and whose square it holds.
        Elements of the mask `preferred` are taken first.
        """
        inside: np.ndarray = np.arange(self.order) == 0
        while inside.sum() < largest_order:
            doubles = ~inside & inside[self.products.diagonal()] & inside[self.conjugates[:, inside]].all(axis=1)
            if not doubles.any():
                break
            inside[self.products[np.argmax(doubles * (1 + preferred)), inside]] = True
        return inside

    def trivial_tower(self) -> Tower:
        """The one character of the subgroup that holds the identity alone."""
        return Tower(np.eye(1, self.order, dtype=complex)[0])

    def extensions(self, tower: Tower, within: np.ndarray) -> list[Tower]:
        """Extend a character as far as it goes among the elements `within`, in every way.

        An element g that normalises the subgroup K and keeps χ extends it: if gᵐ is its first power in K, χ(g) may
        be any m-th root of χ(gᵐ). The states of character χ split into those of the m extensions, so none is lost.
        """
        values, generators = tower
        keeps = np.isclose(values[self.conjugates[:, generators]], values[list(generators)]).all(axis=1)
        candidates = self._preference[(keeps & within & (values == 0))[self._preference]]
        if not len(candidates):
            return [tower]
        powers = [int(candidates[0])]
        while values[powers[-1]] == 0:
            powers.append(self.products[powers[0], powers[-1]])
        members = np.flatnonzero(values)
        found = []
        for turn in range(len(powers)):
            root = np.exp(1j * (np.angle(values[powers[-1]]) + 2 * np.pi * turn) / len(powers))
            extended = values.copy()
            for exponent, power in enumerate(powers[:-1], 1):
                extended[self.products[power, members]] = root**exponent * values[members]
            found += self.extensions(Tower(extended, (*generators, powers[0])), within)
        return found

    def distinct(self, towers: list[Tower], *, up_to_conjugation: bool) -> list[Tower]:
        """One of each set of characters that induce the same representation, and so have the same levels."""
        found: dict[bytes, Tower] = {}
        for tower in towers:
            shares = tower.values / np.count_nonzero(tower.values)
            real, imaginary = (np.bincount(self.classes, part) for part in (shares.real, shares.imag))
            signs = (1, -1) if up_to_conjugation else (1,)
            # Adding 0 turns -0.0 into 0.0, whose bytes differ.
            key = min((np.append(real, sign * imaginary).round(7) + 0).tobytes() for sign in signs)
            found.setdefault(key, tower)
        return list(found.values())

    @cached_property
    def _preference(self) -> np.ndarray:
        """The order in which to extend: up the derived series, so that later elements normalise the earlier ones.

        Among equals, reflections come first, since their characters are real.
        """
        inverses = self.products.argmin(axis=1)
        depths = np.zeros(self.order, int)
        members = np.ones(self.order, bool)
        while True:
            commutators = self.products[self.conjugates[np.ix_(members, members)], inverses[members]]
            derived = self.subgroup(np.bincount(commutators.ravel(), minlength=self.order) > 0)
            if derived.sum() == members.sum():
                return np.lexsort((self.elements[:, 0], self.products.diagonal() != 0, -depths))
            members = derived
            depths += members


def _closure(elements: np.ndarray, generators: list[np.ndarray], largest_order: int) -> np.ndarray:
    """Multiply by the generators until nothing new comes, or there are too many."""
    known = {element.tobytes(): element for element in elements}
    newest = elements
    while len(newest) and len(known) <= largest_order:
        products = {each.tobytes(): each for generator in generators for each in newest[:, generator]}
        newest = np.array([each for key, each in products.items() if key not in known])
        known |= products
    return np.array(list(known.values()))

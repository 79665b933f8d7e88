"""The permutations of the sites, with or without a reversal of all spins, that commute with a Hamiltonian.

A symmetry g turns the configuration s into (gs)_i = ±s[permutation[i]].
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spinloom.core.errors import InputError, whole_number
from spinloom.nqs.system.groups import Group, Tower
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.operators import Z
from spinloom.nqs.system.sectors import Sector

LARGEST_ORDER = 2400  # That of a 10×10 triangular lattice with reversal. Of a larger group, a subgroup is used.
_EQUAL = 1e-11  # Coefficients that differ by this share of the largest count as one.
_PROBES = 40  # Random configurations. A relation between parities that is false fails on each with a chance of ½.

Momentum = int | Sequence[int]


@dataclass(frozen=True, eq=False, repr=False)
class Character:
    """A group of symmetries g with `values` χ_g, standing for the states with Ψ(gs) = χ_g Ψ(s).

    `permutations` is shaped (order, sites), and `flips` says which elements also reverse all spins. `momentum` is in
    units of 2π over the length of each axis, if the group holds the lattice's translations.
    """

    permutations: np.ndarray
    flips: np.ndarray
    values: np.ndarray
    label: str = ""
    momentum: tuple[int, ...] | None = None

    @classmethod
    def identity(cls, sites: int) -> "Character":
        """No symmetry at all."""
        return cls(np.arange(sites, dtype=np.int32)[None], np.zeros(1, bool), np.ones(1))

    @classmethod
    def of_momentum(cls, hamiltonian: Hamiltonian, momentum: Momentum) -> "Character":
        """The translations, with the character e^(ik·r) that the magnon Σ_j e^(ik·j) σ⁻_j has."""
        lattice = hamiltonian.lattice
        if not hamiltonian.translation_invariant:
            raise InputError(f"A momentum needs a periodic, uniform model on a named lattice; got {hamiltonian}.")
        given = np.atleast_1d(momentum).tolist()
        if len(given) != len(lattice.shape):
            raise InputError(f"Expected a momentum of {len(lattice.shape)} whole number(s) on {lattice}; got {given}.")
        waves = tuple(
            whole_number("each component of the momentum", wave, -length, length) % length
            for wave, length in zip(given, lattice.shape, strict=True)
        )
        steps = lattice.cells[:: lattice.sites_per_cell]
        values = _tidied(np.exp(2j * np.pi * (steps / lattice.shape) @ waves))
        return cls(lattice.translated(-steps), np.zeros(len(steps), bool), values, momentum_label(waves), waves)

    @property
    def order(self) -> int:
        return len(self.values)

    def images(self, spins: np.ndarray) -> np.ndarray:
        """gs for each row s of `spins` and each element g, shaped (samples, order, sites)."""
        return np.asarray(spins[:, self.permutations] * np.where(self.flips, -1, 1).astype(spins.dtype)[:, None])

    def __repr__(self) -> str:
        return f"{self.order} symmetries" + (f", {self.label}" if self.label else "")


@dataclass(frozen=True, eq=False, repr=False)
class Symmetry:
    """The permutations of sites, with or without a reversal of all spins, that commute with a Hamiltonian.

    Attributes:
        hamiltonian: The model.
        group: Lists at most 2,400 of them. It permutes the sites and two further points, which change places where all
            spins are reversed.
        order: The number of all of them.

    >>> nqs.Symmetry.of(nqs.heisenberg("square:6x6")).order
    576
    """

    hamiltonian: Hamiltonian
    group: Group
    order: int

    @classmethod
    def of(cls, hamiltonian: Hamiltonian, largest_order: int = LARGEST_ORDER) -> "Symmetry":
        """Find them from the terms of `hamiltonian`, on any graph. At most `largest_order` are listed."""
        sites = hamiltonian.sites
        permutations, flipping, order = symmetry_generators(hamiltonian)
        if hamiltonian.translation_invariant:  # They come first, so that a subgroup keeps them.
            permutations = [*hamiltonian.lattice.unit_steps(), *permutations]
        generators = [np.append(each, [sites, sites + 1]) for each in permutations]
        if flipping is not None:
            generators.insert(len(hamiltonian.lattice.shape), np.append(flipping, [sites + 1, sites]))
        return cls(hamiltonian, Group.generated(generators, sites + 2, largest_order), order)

    @property
    def permutations(self) -> np.ndarray:
        """Of the listed elements, shaped (elements, sites)."""
        return self.group.elements[:, :-2]

    @property
    def flips(self) -> np.ndarray:
        """Which of the listed elements reverse all spins."""
        return np.asarray(self.group.elements[:, -1] < self.group.elements[:, -2])

    def keeping(self, sector: Sector, *, flips: bool = True) -> "Symmetry":
        """The subgroup that maps `sector` to itself, and that reverses no spins unless `flips`."""
        images = self._everything.images(self._probes(sector))
        kept = sector.contains(images.reshape(-1, images.shape[2])).reshape(images.shape[:2]).all(axis=0)
        kept &= flips | ~self.flips
        return replace(self, group=Group(self.group.elements[kept]), order=int(kept.sum()))

    def momenta(self, momentum: Momentum | None = None) -> list[Character]:
        """The characters of the translations and the reversal, without those that only repeat another's levels.

        A graph has a large abelian subgroup in their place. With a `momentum`, only those that have it.
        """
        towers = self.group.extensions(self.group.trivial_tower(), self._abelian)
        if momentum is not None:
            wanted = Character.of_momentum(self.hamiltonian, momentum).momentum
            towers = [tower for tower in towers if self._momentum(tower.values) == wanted]
        return self._distinct(towers)

    def refinements(self, character: Character) -> list[Character]:
        """Split a `character` by the point group, into characters of subgroups that are as large as can be."""
        return self._distinct(self.group.extensions(self._tower(character), np.ones(self.group.order, bool)))

    def characters(self, momentum: Momentum | None = None) -> list[Character]:
        """The `refinements` of all `momenta`, or of one `momentum`. Every level lies in one of them."""
        return [refined for character in self.momenta(momentum) for refined in self.refinements(character)]

    def abelian_part(self, character: Character) -> Character:
        """The one of the `momenta` that a `character` refines."""
        return self._character(Tower(self._tower(character).values * self._abelian))

    def stabiliser_size(self, character: Character) -> int:
        """How many symmetries keep a `character`: all of them at k = 0, and fewest at a general momentum."""
        values, members = self._tower(character)
        return int(np.isclose(values[self.group.conjugates[:, members]], values[list(members)]).all(axis=1).sum())

    def holds(self, character: Character) -> bool:
        """Whether all the elements of a `character` are listed here."""
        return -1 not in self._numbers(character.permutations, character.flips)

    def character_of_signs(self, sign_sites: np.ndarray, sector: Sector) -> Character:
        """That of a state which is positive in `sector` but for the product of the spins on `sign_sites`."""
        probes = self._probes(sector)
        signs = self._everything.images(probes)[..., sign_sites].prod(axis=2)
        ratios = signs * signs[:, :1]
        return self._character(Tower(np.where((ratios == ratios[0]).all(axis=0), ratios[0], 0j)))

    def _tower(self, character: Character) -> Tower:
        members = self._numbers(character.permutations, character.flips)
        values = np.zeros(self.group.order, complex)
        values[members] = character.values
        return Tower(values, tuple(members))

    def _probes(self, sector: Sector) -> np.ndarray:
        return sector.random_spins(_PROBES, self.hamiltonian.sites, np.random.default_rng(0)).astype(np.int8)

    @property
    def _everything(self) -> Character:
        return Character(self.permutations, self.flips, np.ones(self.group.order))

    @cached_property
    def _number_of(self) -> dict[tuple[bytes, bool], int]:
        return {
            (row.tobytes(), flip): n for n, (row, flip) in enumerate(zip(self.permutations, self.flips, strict=True))
        }

    def _numbers(self, permutations: np.ndarray, flips: Sequence[bool] | np.ndarray) -> list[int]:
        """The place of each element in the group, or -1."""
        rows = permutations.astype(self.permutations.dtype)
        return [self._number_of.get((row.tobytes(), flip), -1) for row, flip in zip(rows, flips, strict=True)]

    @cached_property
    def _unit_steps(self) -> list[int] | None:
        """The elements that move a configuration by one cell along each axis, if the group has them all."""
        lattice = self.hamiltonian.lattice
        steps = self._numbers(_backward_steps(lattice), [False] * len(lattice.shape))
        return steps if lattice.periodic and -1 not in steps else None

    @cached_property
    def _abelian(self) -> np.ndarray:
        if self._unit_steps is None:
            return self.group.abelian_core()
        return self.group.subgroup(self._moves_no_site | np.isin(np.arange(self.group.order), self._unit_steps))

    @property
    def _moves_no_site(self) -> np.ndarray:
        """The identity, and any reversal of all spins."""
        return np.asarray((self.permutations == self.permutations[0]).all(axis=1))

    @cached_property
    def _abelian_generators(self) -> list[int]:
        """Their characters tell the sectors apart where there is no momentum."""
        return self.group.generators(self._abelian, self._moves_no_site)

    def _momentum(self, values: np.ndarray) -> tuple[int, ...] | None:
        if self._unit_steps is None or not values[self._unit_steps].all():
            return None
        shape = self.hamiltonian.lattice.shape
        return tuple(((np.angle(values[self._unit_steps]) / (2 * np.pi) * shape).round().astype(int) % shape).tolist())

    def _distinct(self, towers: list[Tower]) -> list[Character]:
        return list(map(self._character, self.group.distinct(towers, up_to_conjugation=self.hamiltonian.is_real)))

    def _character(self, tower: Tower) -> Character:
        values, generators = tower
        momentum = self._momentum(values)
        labels = []
        if momentum is not None:
            labels.append(momentum_label(momentum))
        elif (phases := values[self._abelian_generators]).all() and not np.allclose(phases, 1):
            labels.append(f"t = {_phases_label(phases)}")
        (reversal,) = self._numbers(self.permutations[:1], [True])
        if reversal >= 0 and values[reversal]:
            labels.append("even" if values[reversal].real > 0 else "odd")
        others = [each for each in generators if each != reversal and not self._abelian[each]]
        if others:
            labels.append(f"χ = {_phases_label(values[others])}")
        members = values != 0
        return Character(
            self.permutations[members], self.flips[members], _tidied(values[members]), ", ".join(labels), momentum
        )

    def __repr__(self) -> str:
        return f"{self.order:,} symmetries of {self.hamiltonian}"


def symmetry_generators(hamiltonian: Hamiltonian) -> tuple[list[np.ndarray], np.ndarray | None, int]:
    """Permutations that generate the symmetries, one that is a symmetry with all spins reversed, and their number.

    They are the automorphisms of a coloured graph, in which each term is joined to its Pauli matrices, and each
    matrix to its site.
    """
    import igraph

    sites = hamiltonian.sites
    terms, places = np.nonzero(hamiltonian.factors)
    matrices = np.arange(4 * sites).reshape(sites, 4)  # Numbered as in `factors`. Letter 0 stands for the site.
    edges = [np.column_stack([matrices[:, 0], matrices[:, letter]]) for letter in (1, 2, 3)]
    edges.append(np.column_stack([hamiltonian.factors[terms, places], 4 * sites + terms]))
    graph = igraph.Graph(4 * sites + len(hamiltonian.factors), np.vstack(edges).tolist())
    values = hamiltonian.coefficients.real * (hamiltonian.lengths > 0)
    reversed_values = values * (-1) ** np.count_nonzero(hamiltonian.letters & Z, axis=1)
    levels = np.unique([values, reversed_values])
    colour_of_level = 4 + np.append(0, np.diff(levels) > _EQUAL * abs(levels).max(initial=0)).cumsum()
    colours, reversed_colours = (
        np.append(matrices % 4, colour_of_level[levels.searchsorted(each)]).tolist()
        for each in (values, reversed_values)
    )

    def on_sites(mapping: list[int]) -> np.ndarray:
        return np.array([vertex // 4 for vertex in mapping[: 4 * sites : 4]])

    permutations = [on_sites(each) for each in graph.automorphism_group(color=colours)]
    order = graph.count_automorphisms(color=colours)
    if colours == reversed_colours:
        return permutations, np.arange(sites), 2 * order
    found, mapping, _ = graph.isomorphic_bliss(graph, return_mapping_12=True, color1=colours, color2=reversed_colours)
    return (permutations, on_sites(mapping), 2 * order) if found else (permutations, None, order)


def _backward_steps(lattice: Lattice) -> np.ndarray:
    return lattice.translated(-np.eye(len(lattice.shape), dtype=int))


def _tidied(values: np.ndarray) -> np.ndarray:
    """Real, if only rounding made them complex."""
    return values.real.round() if np.allclose(values.imag, 0) else values


def momentum_label(momentum: tuple[int, ...]) -> str:
    return f"k = {momentum[0]}" if len(momentum) == 1 else f"k = {momentum}"


def _phases_label(values: np.ndarray) -> str:
    angles = (round(angle) % 360 for angle in np.angle(values, deg=True))
    return "(" + ", ".join({0: "+", 180: "-"}.get(angle, f"{angle}°") for angle in angles) + ")"

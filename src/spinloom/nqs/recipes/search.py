"""The first trials of a ladder: every sector that may hold the ground state, coarsely at first and then refined."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from spinloom.core.errors import InputError
from spinloom.nqs.recipes.budget import Effort
from spinloom.nqs.recipes.kinds import REAL_UNITS, Kind, projection_of, suited_kinds
from spinloom.nqs.recipes.request import DEFAULT_ACCURACY
from spinloom.nqs.recipes.sectors import best_magnetisations, candidate_sectors
from spinloom.nqs.recipes.trials import Bench, Trial
from spinloom.nqs.system import signs
from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector, magnetisations, parity_sectors
from spinloom.nqs.system.symmetry import Character, Symmetry
from spinloom.nqs.wavefunctions.protocol import WaveFunction
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.sums.projected import Projected

FIRST_EFFORT = Effort(steps=96, samples=64)  # Takes a random start to within about a per cent.
SCOUTING_EFFORT = Effort(steps=25, samples=32)  # Does as much for a trained ψ that is projected onto another sector.
_SITES_OF_FIRST_EFFORT = 64
_DEAR = 0.03  # Of the budget, for one short descent.
_SPARE = 0.02  # Of the budget, for random starts in sectors that a projection reaches as well.
_TRIFLING_SECONDS = 1.5  # So much can be spared for any answer.
_SCOUTS_PER_SPARE = 20
_LEAST_SHARE = 0.1  # Of a parent's norm. A refinement with less is another state than its parent.
_VANISHING = 1e-6  # Of a projection, beside the size of its terms.
_PROBES = 17


def starting_effort(sites: int) -> Effort:
    """The first descent. Order spreads from many seeds in a random start, and takes longer to cross a large system."""
    size = max(1, sites / _SITES_OF_FIRST_EFFORT)
    return Effort(round(FIRST_EFFORT.steps * size**1.5), round(FIRST_EFFORT.samples * size))


@dataclass(frozen=True)
class Search:
    """For a state of this `accuracy`, over all that the user left open: `ansatz`, `sector` and `momentum`."""

    bench: Bench
    accuracy: float
    ansatz: str | None = None
    sector: Sector | None = None
    momentum: tuple[int, ...] | None = None
    _momenta: dict[tuple[Kind, Sector], list[Character]] = field(default_factory=dict, init=False)
    _symmetries: dict[tuple[bool, Sector], Symmetry] = field(default_factory=dict, init=False)

    @property
    def hamiltonian(self) -> Hamiltonian:
        return self.bench.hamiltonian

    @cached_property
    def symmetry(self) -> Symmetry:
        return Symmetry.of(self.hamiltonian)

    @cached_property
    def kinds(self) -> list[Kind]:
        # Of the levels at a fixed Σz, the lowest may have a larger total spin, unless all bonds oppose that.
        has_total_spin = self.hamiltonian.is_isotropic and (self.sector is None or self._is_plain_antiferromagnet)
        return suited_kinds(self.hamiltonian, self.ansatz, has_total_spin=has_total_spin, is_positive=self.is_positive)

    @property
    def is_positive(self) -> bool:
        """Whether the state is positive after a sign rotation, which settles its character (Perron and Frobenius)."""
        return self.momentum is None and not signs.has_sign_problem(self.hamiltonian)

    @property
    def spare(self) -> float:
        """The seconds for second opinions in one stage. They shrink with the work that a rough answer is worth."""
        return _SPARE * self.bench.budget * min(1, DEFAULT_ACCURACY / self.accuracy) ** 2

    def first_trials(self, plain: RBM | None = None) -> list[Trial]:
        """Random starts at the most symmetric momentum, and at the next as far as work can be spared.

        A `plain` RBM gives its sector, and may be a start.
        """
        sectors = self._sectors(plain.sector if plain else None)
        by_family = [self._starts_by_character(kind, sector, plain) for sector in sectors for kind in self.kinds]
        needed = [trial for starts in by_family for trial in next(starts, [])]
        return needed + self._spared(trial for starts in by_family for trials in starts for trial in trials)

    def other_momenta(self, trained: list[Trial]) -> list[Trial]:
        """The best ψ of each kind and sector among the `trained` first trials, projected onto each other momentum."""
        best: dict[tuple[Kind, Sector], Trial] = {}
        for trial in sorted(trained, key=lambda each: each.ceiling):
            if math.isfinite(trial.ceiling) and trial.character in self._momenta.get(_family(trial), ()):
                best.setdefault(_family(trial), trial)
        projections = (
            (trial, replace(trial.wave_function, character=character))  # type: ignore[type-var]
            for family, trial in best.items()
            for character in self._momenta[family]
            if character is not trial.character
        )
        return [self._trial(trial.kind, each, trial.spins) for trial, each in projections if _exists(each)]

    def refined(self, trial: Trial) -> list[Trial]:
        """Untrained successors in each refinement of its character, first those that hold most of it."""
        parent = trial.wave_function
        symmetry = trial.symmetry
        assert isinstance(parent, Projected)
        assert symmetry is not None
        assert trial.spins is not None
        children = [replace(parent, character=each) for each in symmetry.refinements(parent.character)]
        shares = np.array([_norm(each, trial.spins) for each in children]) / _norm(parent, trial.spins)
        ranked = [(shares[n], children[n]) for n in np.argsort(-shares)]
        if self.is_positive:
            return [trial.successor(child) for share, child in ranked if share > _LEAST_SHARE]
        starts = (
            trial.kind.first(self.hamiltonian, parent.sector, child.character, self.bench.rng())[-1]
            for share, child in ranked
            if not share > _LEAST_SHARE
        )
        successors = [trial.successor(child) for _, child in ranked if _exists(child)]
        return successors + self._spared(Trial(trial.kind, each) for each in starts if _exists(each))

    def effort(self, trial: Trial) -> Effort:
        """For the first descent in a sector: from a random start, or from a ψ that was trained in another."""
        if trial.spins is None:
            return starting_effort(self.hamiltonian.sites)
        effort = self.bench.cost(trial).effort(self.spare / _SCOUTS_PER_SPARE, SCOUTING_EFFORT)
        return min(effort, FIRST_EFFORT, key=lambda each: each.total)

    def _spared(self, trials: Iterable[Trial]) -> list[Trial]:
        """The first of these random starts, as many as the spare work can train.

        A projection is far cheaper, but stays near its ψ, and misses a state with another pattern of bonds.
        """
        chosen = []
        left = max(self.spare, _TRIFLING_SECONDS)
        for trial in trials:
            left -= self.bench.cost(trial).seconds(self.effort(trial))
            if left < 0:
                break
            chosen.append(trial)
        return chosen

    def _starts_by_character(self, kind: Kind, sector: Sector, plain: RBM | None) -> Iterator[list[Trial]]:
        """For each of the first characters that has a state."""
        for character in self._first_characters(kind, sector, plain):
            if starts := list(filter(_exists, self._starts(kind, sector, character, plain))):
                yield [self._trial(kind, each) for each in starts]

    def _first_characters(self, kind: Kind, sector: Sector, plain: RBM | None) -> list[Character]:
        """The momenta, the most symmetric first, or else the one character of a positive state."""
        symmetry = self._symmetry_of(kind, sector)
        rotation = signs.sign_rotation(self.hamiltonian)
        if self.is_positive and rotation is not None:
            character = symmetry.character_of_signs(rotation, sector)
            # The first steps need little symmetry.
            is_dear = self._is_dear(Trial(kind, self._starts(kind, sector, character, plain)[0]))
            return [symmetry.abelian_part(character) if is_dear else character]
        momenta = sorted(symmetry.momenta(self.momentum), key=lambda each: -symmetry.stabiliser_size(each))
        if not momenta:
            raise InputError(
                f"Expected fewer sites for a fixed momentum; {self.hamiltonian} has {self.hamiltonian.sites:,}."
            )
        self._momenta[kind, sector] = momenta
        return momenta

    def _symmetry_of(self, kind: Kind, sector: Sector) -> Symmetry:
        key = (kind.singlet, sector)
        if key not in self._symmetries:
            self._symmetries[key] = self.symmetry.keeping(sector, flips=not kind.singlet)
        return self._symmetries[key]

    def _trial(self, kind: Kind, wave_function: WaveFunction, spins: np.ndarray | None = None) -> Trial:
        """An untrained one, which knows the symmetry that it still lacks."""
        assert isinstance(wave_function, Projected)
        symmetry = self._symmetry_of(kind, wave_function.sector)
        character = wave_function.character
        lacks_some = symmetry.stabiliser_size(character) > character.order
        return Trial(kind, wave_function, symmetry if lacks_some else None, spins)

    def _starts(self, kind: Kind, sector: Sector, character: Character, plain: RBM | None) -> list[WaveFunction]:
        """The images of a translation-invariant RBM would all be alike, so only a dense one is projected."""
        if kind is REAL_UNITS and plain and not (plain.translation or plain.is_complex) and plain.sector == sector:
            return [projection_of(self.hamiltonian, plain, character, self.bench.rng())]
        return kind.first(self.hamiltonian, sector, character, self.bench.rng())

    def _is_dear(self, trial: Trial) -> bool:
        return self.bench.cost(trial).seconds(FIRST_EFFORT) > _DEAR * self.bench.budget

    def _sectors(self, likely: Sector | None) -> Iterable[Sector]:
        hamiltonian = self.hamiltonian
        if self.sector:
            return [self.sector]
        if hamiltonian.is_isotropic and not hamiltonian.fields("Z").any():
            return self._total_spins()
        if self.momentum is not None and not hamiltonian.conserves_magnetisation:
            sectors = parity_sectors(hamiltonian)
            are_kept = all(self.symmetry.keeping(each).momenta(self.momentum) for each in sectors)
            return sectors if are_kept else [Sector()]
        return [likely] if likely else candidate_sectors(hamiltonian, self._rough_energy)

    def _total_spins(self) -> list[Sector]:
        """Those worth a race, each as the sector with Σz = 2S."""
        hamiltonian = self.hamiltonian
        values = magnetisations(hamiltonian)
        rotation = signs.sign_rotation(hamiltonian)
        least = Sector(values[0])
        if self._is_plain_antiferromagnet:
            return [least]
        if self.is_positive and rotation is not None and hamiltonian.lengths.max() == 2:
            return [Sector(abs(hamiltonian.sites - 2 * int(rotation.sum())))]  # Lieb and Mattis.
        # The gap to the next spin may be lost in the noise of a rough energy, and the least spin is the likeliest.
        return list(dict.fromkeys([least, *best_magnetisations(values, self._rough_energy)]))

    @cached_property
    def _is_plain_antiferromagnet(self) -> bool:
        """Whether all bonds oppose their spins, and all sites are alike, so that no sublattice outweighs another."""
        hamiltonian = self.hamiltonian
        are_alike = len(np.unique(self.symmetry.permutations[:, 0])) == hamiltonian.sites
        return bool(are_alike and hamiltonian.lengths.max() == 2 and (hamiltonian.terms_of("ZZ")[1] > 0).all())

    def _rough_energy(self, sector: Sector) -> float:
        """From one short descent without symmetry."""
        kind = self.kinds[0]
        first = kind.first(self.hamiltonian, sector, Character.identity(self.hamiltonian.sites), self.bench.rng())
        return self.bench.train(Trial(kind, first[-1]), FIRST_EFFORT, "Finding the sector").rough.mean


def _family(trial: Trial) -> tuple[Kind, Sector]:
    return trial.kind, trial.wave_function.sector


def _exists(wave_function: WaveFunction) -> bool:
    """A projection vanishes if its sector is empty, or if ψ has a symmetry of its own with another character."""
    assert isinstance(wave_function, Projected)
    spins = wave_function.sector.random_spins(_PROBES, wave_function.sites, np.random.default_rng(0))
    return bool((abs(wave_function.evaluate(spins, Links.none(spins)).values) > _VANISHING).any())


def _norm(projected: Projected, spins: np.ndarray) -> float:
    """The share of ψ's squared norm that its projection keeps, from samples of its terms."""
    values = projected.evaluate(spins, Links.none(spins)).values
    return float(np.nanmean(abs(values) ** 2)) / projected.character.order

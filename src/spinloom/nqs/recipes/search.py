"""The first trials of a ladder: every sector that may hold the ground state, coarsely at first and then refined."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spinloom.core.errors import InputError
from spinloom.nqs.recipes.budget import Effort
from spinloom.nqs.recipes.kinds import REAL_UNITS, Kind, projection_of, suited_kinds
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

FIRST_EFFORT = Effort(steps=64, samples=96)  # Takes a random start to within about a per cent.
_SITES_OF_FIRST_EFFORT = 64
_DEAR = 0.03  # Of the budget, for one short descent.
_LEAST_SHARE = 0.1  # Of a parent's norm. A refinement with less would start from a sum that nearly cancels.


def starting_effort(sites: int) -> Effort:
    """The first descent. Order spreads from many seeds in a random start, and takes longer to cross a large system."""
    size = max(1, sites / _SITES_OF_FIRST_EFFORT)
    return Effort(round(FIRST_EFFORT.steps * size**1.5), round(FIRST_EFFORT.samples * size))


@dataclass(frozen=True)
class Search:
    """Over all that the user left open: the `ansatz`, the `sector` and the `momentum`."""

    bench: Bench
    ansatz: str | None = None
    sector: Sector | None = None
    momentum: tuple[int, ...] | None = None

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

    def first_trials(self, plain: RBM | None = None) -> list[Trial]:
        """Untrained, with the most symmetric momenta first. A `plain` RBM gives its sector, and may be a start."""
        ranked = []
        for sector in self._sectors(plain.sector if plain else None):
            for kind in self.kinds:
                symmetry = self.symmetry.keeping(sector, flips=not kind.singlet)
                rotation = signs.sign_rotation(self.hamiltonian)
                if self.is_positive and rotation is not None:
                    characters = [symmetry.character_of_signs(rotation, sector)]
                    # The first steps need little symmetry.
                    if self._is_dear(Trial(kind, self._starts(kind, sector, characters[0], plain)[0])):
                        characters = [symmetry.abelian_part(characters[0])]
                else:
                    characters = symmetry.momenta(self.momentum)
                for character in characters:
                    size = symmetry.stabiliser_size(character)
                    starts = self._starts(kind, sector, character, plain)
                    ranked += [
                        (size, Trial(kind, each, symmetry if size > character.order else None)) for each in starts
                    ]
        if not ranked:
            raise InputError(
                f"Expected fewer sites for a fixed momentum; {self.hamiltonian} has {self.hamiltonian.sites:,}."
            )
        return [trial for _, trial in sorted(ranked, key=lambda pair: -pair[0])]

    def refined(self, trial: Trial) -> list[Trial]:
        """Untrained successors in each refinement of its character, first those that hold most of it."""
        parent, symmetry = trial.wave_function, trial.symmetry
        assert isinstance(parent, Projected)
        assert symmetry is not None
        assert trial.spins is not None
        whole, ranked = _norm(parent, trial.spins), []
        for character in symmetry.refinements(parent.character):
            child = replace(parent, character=character)
            share = _norm(child, trial.spins) / whole
            if share > _LEAST_SHARE:
                ranked.append((share, trial.successor(child)))
            elif not self.is_positive and not self._is_dear(Trial(trial.kind, child)):
                fresh = trial.kind.first(self.hamiltonian, parent.sector, character, self.bench.rng())
                ranked += [(share, Trial(trial.kind, each)) for each in fresh[-1:]]
        return [child for _, child in sorted(ranked, key=lambda pair: -pair[0])]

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
        values, rotation = magnetisations(hamiltonian), signs.sign_rotation(hamiltonian)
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


def _norm(projected: Projected, spins: np.ndarray) -> float:
    """The share of ψ's squared norm that its projection keeps, from samples of its terms."""
    values = projected.evaluate(spins, Links.none(spins)).values
    return float(np.nanmean(abs(values) ** 2)) / projected.character.order

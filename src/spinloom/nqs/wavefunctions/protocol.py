"""All that sampling, training and analysis may ask of a wave function. Every call takes a block of configurations.

Configurations are rows of z = ±1.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from spinloom.nqs.system.connections import Links
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions.chains import Block
from spinloom.nqs.wavefunctions.jacobians import Jacobian

Rows = tuple[np.ndarray, ...]  # What a family needs to know of some samples in order to build their Jacobian.


class Draws(NamedTuple):
    """The local `energies` ⟨s|H|Ψ⟩/⟨s|Ψ⟩ of some chains, shaped (sweeps, chains).

    Samples from another distribution than |Ψ|² come with `weights` of that shape. `rows` follow the same order, in
    any number of pieces, and are empty unless a gradient is wanted. A sampler that can train excited states also
    gives the `spins`, shaped (sweeps, chains, sites).
    """

    energies: np.ndarray
    weights: np.ndarray | None
    rows: list[Rows]
    spins: np.ndarray | None = None


class WaveFunction(Protocol):
    @property
    def sites(self) -> int: ...

    @property
    def sector(self) -> Sector:
        """Ψ vanishes outside it."""

    @property
    def is_complex(self) -> bool: ...

    def log_values(self, spins: np.ndarray) -> np.ndarray:
        """The complex logarithm of Ψ, sign included, for configurations in the sector."""

    def ratios(self, spins: np.ndarray, links: Links) -> np.ndarray:
        """Ψ(moved)/Ψ for each of the links, which stay in the sector."""

    def sampler(self, hamiltonian: Hamiltonian) -> "Sampler":
        """Its fastest way to draw samples and their local energies."""


def character_of(wave_function: WaveFunction) -> Character | None:
    """The symmetries that it has by construction, if it names any as its `character`."""
    return getattr(wave_function, "character", None)


class Sampler(Protocol):
    """Advances Markov chains under one wave function. A sweep offers each spin about one move."""

    @property
    def hamiltonian(self) -> Hamiltonian: ...

    @property
    def wave_function(self) -> WaveFunction: ...

    @property
    def chains_per_block(self) -> float:
        """Enough to hide Python's overhead, and few enough to stay in cache."""

    def sample(self, block: Block, sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        """One configuration from each chain after so many sweeps, and the weight that turns its mean into Ψ's."""

    def draw(self, block: Block, sweeps: int) -> Draws:
        """Measure the energy after each sweep."""


class Family(Protocol):
    """Wave functions that a vector of `size` parameters moves among. They are counted from a start, at 0."""

    @property
    def size(self) -> int: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def weight_per_unit(self) -> float:
        """How far a weight moves, at most, when one parameter moves by 1."""

    def at(self, position: np.ndarray) -> WaveFunction: ...

    def sampler(self, hamiltonian: Hamiltonian, position: np.ndarray) -> Sampler:
        """One for a gradient: it may be less precise, and its draws have rows."""

    def jacobian(self, rows: Sequence[Rows], roots: np.ndarray | None) -> Jacobian:
        """The log-derivatives of samples whose weights, of mean 1, have these square `roots`."""

    def excess(self, position: np.ndarray) -> np.ndarray | float:
        """The part of the position that Ψ no longer feels, and that would wander off on noise alone."""

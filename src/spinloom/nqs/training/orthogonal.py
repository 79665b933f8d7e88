"""Excited states: a family that is pushed away from lower states, and the energy of what is orthogonal to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spinloom.nqs.sampling.equilibrium import weighted_samples
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.chains import Block, count_chains
from spinloom.nqs.wavefunctions.jacobians import Jacobian
from spinloom.nqs.wavefunctions.protocol import Draws, Family, Rows, Sampler, WaveFunction

_POOL = 8192  # Samples of each lower level.


@dataclass(frozen=True)
class Lower:
    """The `wave_function` and `energy` of a lower level, and its own samples with their `weights` and `logs` of Ψ."""

    wave_function: WaveFunction
    energy: float
    spins: np.ndarray
    weights: np.ndarray
    logs: np.ndarray

    @classmethod
    def of(cls, sampler: Sampler, energy: float, chains: list[Block]) -> "Lower":
        drawn = [weighted_samples(sampler, chains, 1) for _ in range(math.ceil(_POOL / count_chains(chains)))]
        spins, weights = map(np.concatenate, zip(*drawn, strict=True))
        spins = spins[weights > 0]
        weights = weights[weights > 0]
        return cls(sampler.wave_function, energy, spins, weights, sampler.wave_function.log_values(spins))

    def share(self, wave_function: WaveFunction, chosen: np.ndarray | slice = slice(None)) -> complex:
        """⟨Ψ_k|Ψ⟩/⟨Ψ_k|Ψ_k⟩, from the `chosen` samples. Those of Ψ would miss whatever part of Ψ_k it avoids."""
        with np.errstate(all="ignore"):
            ratios = np.exp(wave_function.log_values(self.spins[chosen]) - self.logs[chosen])
        return complex(np.average(np.where(np.isfinite(ratios), ratios, 0), weights=self.weights[chosen]))


def _parts(wave_function: WaveFunction, draws: Draws, lower: Sequence[Lower], shares: Sequence[complex]) -> np.ndarray:
    """c_k Ψ_k/Ψ on the samples of `draws`, shaped (lower levels, sweeps, chains), and 0 where one has no weight."""
    assert draws.spins is not None
    spins = draws.spins.reshape(-1, wave_function.sites)
    with np.errstate(all="ignore"):
        ratios = np.exp([each.wave_function.log_values(spins) for each in lower] - wave_function.log_values(spins))
        parts = (np.array(shares)[:, None] * ratios).reshape(-1, *draws.energies.shape)
    return np.where(np.isfinite(parts) & (_weights(draws) > 0), parts, 0)


@dataclass(frozen=True)
class _Wrapper:
    sampler: Sampler
    lower: Sequence[Lower]

    @property
    def hamiltonian(self) -> Hamiltonian:
        return self.sampler.hamiltonian

    @property
    def wave_function(self) -> WaveFunction:
        return self.sampler.wave_function

    @property
    def chains_per_block(self) -> float:
        return self.sampler.chains_per_block

    def sample(self, block: Block, sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        return self.sampler.sample(block, sweeps)


class PenalisedSampler(_Wrapper):
    """Its local energies are those of H + λP, where P keeps the lower states and λ is H's excitation energy."""

    def draw(self, block: Block, sweeps: int) -> Draws:
        draws = self.sampler.draw(block, sweeps)
        picks = block.uniform(draws.energies.size)
        shares = [each.share(self.wave_function, (picks * len(each.spins)).astype(int)) for each in self.lower]
        kept = _parts(self.wave_function, draws, self.lower, shares).sum(axis=0)
        kept = kept if np.iscomplexobj(draws.energies) else kept.real
        return draws._replace(energies=draws.energies + self.hamiltonian.excitation_energy * kept)


class OrthogonalSampler(_Wrapper):
    """Its draws describe Ψ - Σ c_k Ψ_k, which is orthogonal to the lower states. It takes those for eigenstates."""

    @cached_property
    def _shares(self) -> list[complex]:
        return [each.share(self.wave_function) for each in self.lower]

    def draw(self, block: Block, sweeps: int) -> Draws:
        draws = self.sampler.draw(block, sweeps)
        parts = _parts(self.wave_function, draws, self.lower, self._shares)
        left = 1 - parts.sum(axis=0)
        energies = draws.energies - np.tensordot([each.energy for each in self.lower], parts, 1)
        return Draws(energies / np.where(left == 0, 1, left), _weights(draws) * abs(left) ** 2, [])

    def share_left(self, block: Block, sweeps: int) -> float:
        """How much of Ψ's squared norm is orthogonal to the lower states, by so many `sweeps` of `block`."""
        draws = self.sampler.draw(block, sweeps)
        parts = _parts(self.wave_function, draws, self.lower, self._shares)
        return 1 - float(np.average(parts.sum(axis=0).real, weights=_weights(draws) + 1e-300))


@dataclass(frozen=True)
class PenalisedFamily:
    """A `family` whose descent ends in the level above the `lower` ones."""

    family: Family
    lower: Sequence[Lower]

    @property
    def size(self) -> int:
        return self.family.size

    @property
    def dtype(self) -> np.dtype:
        return self.family.dtype

    @property
    def weight_per_unit(self) -> float:
        return self.family.weight_per_unit

    def at(self, position: np.ndarray) -> WaveFunction:
        return self.family.at(position)

    def sampler(self, hamiltonian: Hamiltonian, position: np.ndarray) -> Sampler:
        return PenalisedSampler(self.family.sampler(hamiltonian, position), self.lower)

    def jacobian(self, rows: Sequence[Rows], roots: np.ndarray | None) -> Jacobian:
        return self.family.jacobian(rows, roots)

    def excess(self, position: np.ndarray) -> np.ndarray | float:
        return self.family.excess(position)


def _weights(draws: Draws) -> np.ndarray:
    return np.ones(draws.energies.shape) if draws.weights is None else draws.weights

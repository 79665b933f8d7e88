"""Excited states: a family that is pushed away from lower states, and the energy of what is orthogonal to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.chains import Block
from spinloom.nqs.wavefunctions.jacobians import Jacobian
from spinloom.nqs.wavefunctions.protocol import Draws, Family, Rows, Sampler, WaveFunction


@dataclass(frozen=True)
class Lower:
    """The `wave_functions` of lower levels of one sector, and their `energies`."""

    wave_functions: tuple[WaveFunction, ...] = ()
    energies: tuple[float, ...] = ()

    def ratios(self, wave_function: WaveFunction, draws: Draws) -> np.ndarray:
        """Ψ_k/Ψ on the samples of `draws`, shaped (samples, lower levels), and 0 where a sample has no weight."""
        assert draws.spins is not None
        spins = draws.spins.reshape(-1, wave_function.sites)
        with np.errstate(all="ignore"):
            ratios = np.exp(
                [each.log_values(spins) for each in self.wave_functions] - wave_function.log_values(spins)
            ).T
        return np.where(np.isfinite(ratios) & (_weights(draws)[:, None] > 0), ratios, 0)

    def shares(self, ratios: np.ndarray, draws: Draws) -> np.ndarray:
        """The c_k that bring Σ c_k Ψ_k nearest to Ψ on these samples."""
        roots = np.sqrt(_weights(draws))
        columns = roots[:, None] * ratios
        lengths = np.linalg.norm(columns, axis=0).clip(1e-300)
        return np.asarray(np.linalg.lstsq(columns / lengths, roots)[0] / lengths)


@dataclass(frozen=True)
class _Wrapper:
    sampler: Sampler
    lower: Lower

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
    """Its local energies are those of H + λP, where P keeps the lower states and λ is H's excitation energy.

    P is estimated within each draw, so all the chains should stand in one block.
    """

    def draw(self, block: Block, sweeps: int) -> Draws:
        draws = self.sampler.draw(block, sweeps)
        ratios = self.lower.ratios(self.wave_function, draws)
        kept = (ratios @ self.lower.shares(ratios, draws)).reshape(draws.energies.shape)
        kept = kept if np.iscomplexobj(draws.energies) else kept.real
        return draws._replace(energies=draws.energies + self.hamiltonian.excitation_energy * kept)


@dataclass(frozen=True)
class OrthogonalSampler(_Wrapper):
    """Its draws describe Ψ - Σ c_k Ψ_k, with the `shares` c_k. It takes each Ψ_k for an eigenstate."""

    shares: np.ndarray

    def draw(self, block: Block, sweeps: int) -> Draws:
        draws = self.sampler.draw(block, sweeps)
        parts = self.lower.ratios(self.wave_function, draws) * self.shares
        left = 1 - parts.sum(axis=1)
        energies = (draws.energies.ravel() - parts @ self.lower.energies) / np.where(left == 0, 1, left)
        weights = _weights(draws) * abs(left) ** 2
        return Draws(energies.reshape(draws.energies.shape), weights.reshape(draws.energies.shape), [])


@dataclass(frozen=True)
class PenalisedFamily:
    """A `family` whose descent ends in the level above the `lower` ones."""

    family: Family
    lower: Lower

    @cached_property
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


def orthogonalised(sampler: Sampler, lower: Lower, block: Block, sweeps: int) -> tuple[Sampler, float]:
    """The sampler of what is orthogonal to `lower`, by so many `sweeps` of `block`, and the share of Ψ that this is."""
    draws = sampler.draw(block, sweeps)
    ratios = lower.ratios(sampler.wave_function, draws)
    shares, weights = lower.shares(ratios, draws), _weights(draws)
    return OrthogonalSampler(sampler, lower, shares), float(weights @ abs(1 - ratios @ shares) ** 2 / weights.sum())


def _weights(draws: Draws) -> np.ndarray:
    return np.ones(draws.energies.size) if draws.weights is None else draws.weights.ravel()

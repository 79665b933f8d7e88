"""Markov chains over |Ψ|²: block Gibbs where it applies, and Metropolis for complex weights or a fixed Σz."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import scipy.special

from spinloom.core.errors import InputError
from spinloom.core.threads import parallel_map, pieces
from spinloom.nqs.montecarlo import kernels
from spinloom.nqs.montecarlo.couplings import Couplings, Field, Samples
from spinloom.nqs.montecarlo.energy import LocalEnergy, Terms
from spinloom.nqs.montecarlo.moves import Moves
from spinloom.nqs.rbm import RBM

Result = TypeVar("Result")

# Hidden units in a block of chains: enough to hide Python's overhead, and few enough to stay in cache.
_GIBBS_BLOCK = 65_536
_METROPOLIS_BLOCK = 24_576
_SWEEPS_BETWEEN_REVERSALS = 4


@dataclass
class Block:
    """Chains that one thread advances together, with their own stream of random numbers."""

    spins: Field
    stream: np.ndarray  # The states of SFC64 generators, (4, generators).
    last: Samples | None = None  # Kept while training; see `Sampler`.

    def random(self, count: int) -> np.ndarray:
        """`count` uniform int32."""
        return kernels.fill_random(self.stream, kernels.random_space(count))[:count]


def count_chains(chains: list[Block]) -> int:
    return sum(len(block.spins.values) for block in chains)


def current_spins(chains: list[Block]) -> np.ndarray:
    """Where each chain stands, shaped (chains, sites)."""
    return np.concatenate([block.spins.values for block in chains])


def new_stream(seed: np.random.SeedSequence) -> np.ndarray:
    return np.random.SFC64(seed).random_raw((4, kernels.GENERATORS))


def uses_gibbs(rbm: RBM) -> bool:
    return not rbm.is_complex and rbm.magnetisation is None


def start_chains(rbm: RBM, spins: np.ndarray, seed: np.random.SeedSequence, *, whole: bool = False) -> list[Block]:
    """Start a chain from each row of `spins`. The cut into blocks follows from the sizes alone; `whole` forgoes it."""
    blocks = len(spins) / max(16, (_GIBBS_BLOCK if uses_gibbs(rbm) else _METROPOLIS_BLOCK) / rbm.hidden)
    count = 1 if whole or blocks < 0.5 else 2 * math.ceil(blocks / 2)  # Even, to keep pairs of cores busy to the end.
    rows = pieces(len(spins), -(-len(spins) // count))
    return [
        Block(Field(spins[part].astype(np.float32)), new_stream(stream))
        for part, stream in zip(rows, seed.spawn(len(rows)), strict=True)
    ]


def random_spins(rbm: RBM, chains: int, rng: np.random.Generator) -> np.ndarray:
    """Uniformly random configurations in the RBM's sector."""
    if rbm.magnetisation is None:
        return rng.choice([-1.0, 1.0], (chains, rbm.visible))
    sorted_spins = np.where(np.arange(rbm.visible) < (rbm.visible + rbm.magnetisation) // 2, 1.0, -1.0)
    return rng.permuted(np.tile(sorted_spins, (chains, 1)), axis=1)


class Sampler:
    """Advances chains under one RBM, and evaluates its local energy.

    `for_gradient` spends less on precision, and leaves out reversals that no even function of the spins can see.
    Its Gibbs chains then also begin with tanh θ as the last step left it. That is one chain over visible and hidden
    spins, whose weights change after the hidden half of a sweep, and it saves a product with W.
    """

    def __init__(self, terms: Terms, rbm: RBM, *, for_gradient: bool = False) -> None:
        self.terms, self.rbm = terms, rbm
        self.couplings = Couplings(rbm, rough=for_gradient)
        self.local_energy = LocalEnergy(terms, self.couplings, rough=for_gradient)
        self._reverses = not rbm.magnetisation and (rbm.has_biases or not for_gradient)
        self._keeps_last = for_gradient and uses_gibbs(rbm) and not self._reverses
        self._sweep = self._gibbs_sweep() if uses_gibbs(rbm) else self._metropolis_sweep()

    def walk(self, block: Block, sweeps: int) -> Iterator[Samples]:
        """Advance a block of chains, and yield its samples after each sweep."""
        samples = (self._keeps_last and block.last) or self.couplings.evaluate(block.spins)
        for sweep in range(1, sweeps + 1):
            block.spins = self._sweep(block, samples)
            samples = self.couplings.evaluate(block.spins)
            block.last = samples if self._keeps_last else None
            yield samples
            if not self._reverses:
                continue
            if sweep == sweeps:
                block.spins = self._reverse(block, samples)
            elif sweep % _SWEEPS_BETWEEN_REVERSALS == 0:
                samples = self.couplings.evaluate(self._reverse(block, samples))

    def collect(self, chains: list[Block], sweeps: int, measure: Callable[[Samples], Result]) -> list[list[Result]]:
        """Measure each block after each sweep, in parallel. The result is indexed by block, then by sweep."""
        return parallel_map(lambda block: [measure(samples) for samples in self.walk(block, sweeps)], chains)

    def energies(self, chains: list[Block], sweeps: int) -> np.ndarray:
        """The local energy after each sweep, shaped (sweeps, chains)."""
        return np.hstack(self.collect(chains, sweeps, self.local_energy))

    def _reverse(self, block: Block, samples: Samples) -> Field:
        """Offer each chain s → -s, which local moves would take ages to reach in an ordered phase."""
        rbm, spins = self.rbm, samples.spins
        chance = 0.5
        if rbm.has_biases:
            # Ψ(-s)/Ψ(s) = e^(-2 a·s) Π cosh(θ - 2b)/cosh θ, and cosh(θ - 2b)/cosh θ = cosh 2b - t sinh 2b.
            if abs(rbm.b.real).max() > 2:  # t saturates, and that difference would lose its digits.
                log_ratio = (rbm.log_amplitude(-spins.values) - rbm.log_amplitude(spins.values)).real
            else:
                cosh, sinh = (part(2 * rbm.b).astype(self.couplings.dtype) for part in (np.cosh, np.sinh))
                log_ratio = np.log(abs(cosh - samples.tanh.values * sinh)).sum(axis=1) - 2 * spins.values @ rbm.a.real
            chance = scipy.special.expit(2 * log_ratio)
        count = len(spins.values)
        return spins.reversed(block.random(count) * 2.0**-32 + 0.5 < chance)

    def _gibbs_sweep(self) -> Callable[[Block, Samples], Field]:
        """|Ψ|² is itself an RBM, with visible bias 2a and two copies of each hidden unit."""
        bias = (2 * self.rbm.a).astype(self.couplings.real)

        def sweep(block: Block, samples: Samples) -> Field:
            tanh = np.ascontiguousarray(samples.tanh.values)  # `RingSampler` leaves it transposed.
            random = block.random(tanh.size + samples.spins.values.size)
            field = self.couplings.to_visible(Field(kernels.draw_hidden_pairs(tanh, random, np.empty_like(tanh))))
            return Field(kernels.draw_spins(field, bias, random[tanh.size :]))

        return sweep

    def _metropolis_sweep(self) -> Callable[[Block, Samples], Field]:
        """N proposals, drawn from the Hamiltonian's own off-diagonal terms."""
        moves = self.local_energy.moves
        assert isinstance(moves, Moves)
        if self.couplings.saturated:
            raise InputError(
                f"This RBM's weights (up to {abs(self.rbm.weights).max():.3g}) are too large for Metropolis sampling, "
                "which complex weights or a fixed magnetisation need."
            )
        weight = abs(moves.factor) ** 2

        def sweep(block: Block, samples: Samples) -> Field:
            spins = samples.spins.values.copy()
            random = block.random(2 * spins.size).reshape(*spins.shape, 2)
            kernels.metropolis(spins, samples.tanh.values, moves.ends, moves.tau, weight, random)
            return Field(spins)

        return sweep

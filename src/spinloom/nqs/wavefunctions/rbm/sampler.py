"""Markov chains over an RBM's |Ψ|²: block Gibbs where it applies, and Metropolis for complex weights or a sector."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.special

from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.blur import Blur
from spinloom.nqs.wavefunctions.chains import Block
from spinloom.nqs.wavefunctions.metropolis import metropolis
from spinloom.nqs.wavefunctions.protocol import Draws, Rows
from spinloom.nqs.wavefunctions.rbm import kernels
from spinloom.nqs.wavefunctions.rbm.couplings import Couplings, Field, Samples
from spinloom.nqs.wavefunctions.rbm.local_energy import LocalEnergy
from spinloom.nqs.wavefunctions.rbm.machine import RBM

# Hidden units in a block of chains.
_GIBBS_BLOCK = 65_536
_METROPOLIS_BLOCK = 24_576
_SWEEPS_BETWEEN_REVERSALS = 4


def uses_gibbs(rbm: RBM) -> bool:
    return not rbm.is_complex and rbm.sector.is_free


def chains_per_block(rbm: RBM) -> float:
    return max(16, (_GIBBS_BLOCK if uses_gibbs(rbm) else _METROPOLIS_BLOCK) / rbm.hidden)


class RBMSampler:
    """Advances chains under one RBM, and evaluates its local energy.

    Given a family's `rows` it serves a gradient: it spends less on precision, and leaves out reversals that no even
    function of the spins can see. Its Gibbs chains then also begin with tanh θ as the last step left it. That is one
    chain over visible and hidden spins, whose weights change after the hidden half of a sweep, and it saves a product
    with W.
    """

    def __init__(self, hamiltonian: Hamiltonian, rbm: RBM, rows: Callable[[Samples], Rows] | None = None) -> None:
        for_gradient = rows is not None
        self.hamiltonian = hamiltonian
        self.wave_function = rbm
        self.chains_per_block = chains_per_block(rbm)
        self.couplings = Couplings(rbm, rough=for_gradient)
        self.local_energy = LocalEnergy(hamiltonian, self.couplings, rough=for_gradient)
        self._rows = rows
        self._blur = Blur.if_needed(hamiltonian)
        self._reverses = rbm.sector.allows_reversal and (rbm.has_biases or not for_gradient)
        self._keeps_tanh = for_gradient and uses_gibbs(rbm) and not self._reverses
        self._sweep = self._gibbs_sweep() if uses_gibbs(rbm) else self._metropolis_sweep()

    def sample(self, block: Block, sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        for _ in self.walk(block, sweeps):
            pass
        if self._blur is None:
            return block.spins, np.ones(len(block.spins))
        spins = self._blur.applied(block, block.spins)
        return spins, self._blur.weights(*self.local_energy.with_densities(spins)[1:])

    def draw(self, block: Block, sweeps: int) -> Draws:
        energies, weights, rows = [], [], []
        for samples in self.walk(block, sweeps):
            if self._blur is None:
                energies.append(self.local_energy(samples))
            else:
                samples = self.couplings.evaluate(Field(self._blur.applied(block, samples.spins.values)))
                local, links, densities = self.local_energy.with_densities(samples.spins.values)
                energies.append(local)
                weights.append(self._blur.weights(links, densities))
            if self._rows:
                rows.append(self._rows(samples))
        return Draws(np.array(energies), np.array(weights) if weights else None, rows)

    def walk(self, block: Block, sweeps: int) -> Iterator[Samples]:
        """Advance a block of chains, and yield its samples of |Ψ|² after each sweep."""
        if self._keeps_tanh and block.kept is not None:
            samples = Samples(Field(block.spins), Field(block.kept))
        else:
            samples = self.couplings.evaluate(Field(block.spins))
        for sweep in range(1, sweeps + 1):
            samples = self.couplings.evaluate(self._sweep(block, samples))
            block.spins = samples.spins.values
            block.kept = samples.tanh.values if self._keeps_tanh else None
            block.cache = None
            yield samples
            if not self._reverses:
                continue
            if sweep == sweeps:
                block.spins = self._reverse(block, samples).values
            elif sweep % _SWEEPS_BETWEEN_REVERSALS == 0:
                samples = self.couplings.evaluate(self._reverse(block, samples))

    def _reverse(self, block: Block, samples: Samples) -> Field:
        """Offer each chain s → -s, which local moves would take ages to reach in an ordered phase."""
        rbm = self.wave_function
        spins = samples.spins
        chance = 0.5
        if rbm.has_biases:
            # Ψ(-s)/Ψ(s) = e^(-2 a·s) Π cosh(θ - 2b)/cosh θ, and cosh(θ - 2b)/cosh θ = cosh 2b - t sinh 2b.
            if abs(rbm.b.real).max() > 2:  # t saturates, and that difference would lose its digits.
                log_ratio = (rbm.log_amplitude(-spins.values) - rbm.log_amplitude(spins.values)).real
            else:
                cosh, sinh = (part(2 * rbm.b).astype(self.couplings.dtype) for part in (np.cosh, np.sinh))
                log_ratio = np.log(abs(cosh - samples.tanh.values * sinh)).sum(axis=1) - 2 * spins.values @ rbm.a.real
            chance = scipy.special.expit(2 * log_ratio)
        return spins.reversed(block.uniform(len(spins.values)) < chance)

    def _gibbs_sweep(self) -> Callable[[Block, Samples], Field]:
        """|Ψ|² is itself an RBM, with visible bias 2a and two copies of each hidden unit."""
        bias = (2 * self.wave_function.a).astype(self.couplings.real)

        def sweep(block: Block, samples: Samples) -> Field:
            tanh = np.ascontiguousarray(samples.tanh.values)  # `RingSampler` leaves it transposed.
            random = block.random(tanh.size + samples.spins.values.size)
            field = self.couplings.to_visible(Field(kernels.draw_hidden_pairs(tanh, random, np.empty_like(tanh))))
            return Field(kernels.draw_spins(field, bias, random[tanh.size :]))

        return sweep

    def _metropolis_sweep(self) -> Callable[[Block, Samples], Field]:
        """N proposals, drawn from the Hamiltonian's own off-diagonal terms."""
        rbm = self.wave_function
        moves = rbm.sector.proposals(self.hamiltonian.connections)
        tables = rbm.tables

        def sweep(block: Block, samples: Samples) -> Field:
            spins = samples.spins.values.astype(np.float32)
            random = block.random(2 * spins.size).reshape(*spins.shape, 2)
            metropolis(
                spins, np.zeros(len(spins), np.int64), moves, rbm.magnetisation is not None, random, tables, None
            )
            return Field(spins)

        return sweep

"""Markov chains in equilibrium with given weights, for states that training has not just left warm."""

import numpy as np

from spinloom.core.errors import whole_number
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import pieces, serial_blas
from spinloom.nqs.montecarlo.energy import Terms
from spinloom.nqs.montecarlo.sampling import Block, Sampler, current_spins, random_spins, start_chains
from spinloom.nqs.rbm import RBM
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.signs import classical_order

MOST_DRAWN_SPINS = 2**31
_WARM_UP_PASSES = (32, 64, 128, 256, 512, 1024, 2048)
_SWEEPS_BETWEEN_DRAWS = 4


def chain_count(sites: int) -> int:
    """Many chains give a steady error bar. Large systems mix slowly, and are better served by fewer, longer ones."""
    return 256 if sites <= 128 else 128 if sites <= 512 else 64


def equilibrate(
    hamiltonian: Hamiltonian, rbm: RBM, seed: int, progress: Progress = silent
) -> tuple[Sampler, list[Block]]:
    """Start every other chain in the classical order and the rest at random, and sweep until the two kinds agree."""
    for_spins, for_chains = np.random.SeedSequence(whole_number("the seed", seed, 0)).spawn(2)
    order = classical_order(hamiltonian)
    spins = random_spins(rbm, chain_count(rbm.visible), np.random.default_rng(for_spins))
    if rbm.magnetisation in (None, order.sum()):
        spins[::2] = order
    sampler, chains = Sampler(Terms(hamiltonian), rbm), start_chains(rbm, spins, for_chains)
    order = order.astype(np.float32)
    for done, sweeps in enumerate(_WARM_UP_PASSES):
        progress("Warming up", done, None)
        orders = np.hstack(sampler.collect(chains, sweeps, lambda samples: abs(samples.spins.values @ order)))
        ordered, disordered = orders.mean(axis=0).reshape(-1, 2).T
        if abs(ordered.mean() - disordered.mean()) <= 3 * np.sqrt((ordered.var() + disordered.var()) / len(ordered)):
            break
    sampler.collect(chains, sweeps, lambda samples: None)  # A margin, for what that test cannot resolve.
    return sampler, chains


def sample(state: State, count: int = 4096, *, seed: int = 0, progress: Progress = silent) -> np.ndarray:
    """Draw configurations from |Ψ|², as rows of ±1 in int8. The chains take turns, and sweep four times between."""
    sites = state.rbm.visible
    count = whole_number("the number of samples", count, 1, MOST_DRAWN_SPINS // sites)
    drawn = np.empty((count, sites), np.int8)
    with serial_blas():
        sampler, chains = equilibrate(state.hamiltonian, state.rbm, seed, progress)
        for rows in pieces(count, chain_count(sites)):
            sampler.collect(chains, _SWEEPS_BETWEEN_DRAWS, lambda samples: None)
            drawn[rows] = current_spins(chains)[: rows.stop - rows.start]
            progress("Sampling", rows.stop, count)
    return drawn

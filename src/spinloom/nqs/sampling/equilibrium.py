"""Markov chains in equilibrium with a wave function that training has not just left warm, and their samples."""

import math
from functools import partial

import numpy as np

from spinloom.core.errors import whole_number
from spinloom.core.progress import Progress, silent
from spinloom.nqs.sampling.spreading import advance
from spinloom.nqs.system.signs import classical_order
from spinloom.nqs.wavefunctions.chains import Block, start_chains
from spinloom.nqs.wavefunctions.protocol import Sampler

_WARM_UP_PASSES = (32, 64, 128, 256, 512, 1024, 2048)
_SWEEPS_BETWEEN_DRAWS = 4
_DRAWS_AT_ONCE = 16
_POOL = 4  # Effective weighted samples for each unweighted one, so that few are drawn twice.


def chain_count(sites: int) -> int:
    """Many chains give a steady error bar. Large systems mix slowly, and are better served by fewer, longer ones."""
    return 256 if sites <= 128 else 128 if sites <= 512 else 64


def weighted_samples(sampler: Sampler, chains: list[Block], sweeps: int) -> tuple[np.ndarray, np.ndarray]:
    """`Sampler.sample` of all the blocks, in parallel."""
    spins, weights = zip(*advance(partial(sampler.sample, sweeps=sweeps), chains), strict=True)
    return np.concatenate(spins), np.concatenate(weights)


def equilibrate(sampler: Sampler, seed: int, progress: Progress = silent) -> list[Block]:
    """Start every other chain in the classical order and the rest at random, and sweep until the two kinds agree."""
    for_spins, for_chains = np.random.SeedSequence(whole_number("the seed", seed, 0)).spawn(2)
    order = classical_order(sampler.hamiltonian)
    sector = sampler.wave_function.sector
    spins = sector.random_spins(chain_count(len(order)), len(order), np.random.default_rng(for_spins))
    if sector.contains(order[None])[0]:
        spins[::2] = order
    chains = start_chains(spins, for_chains, sampler.chains_per_block)
    for done, sweeps in enumerate(_WARM_UP_PASSES):
        progress("Warming up", done, None)
        draws = (weighted_samples(sampler, chains, sweeps // _DRAWS_AT_ONCE)[0] for _ in range(_DRAWS_AT_ONCE))
        ordered, disordered = np.mean([abs(spins @ order) for spins in draws], axis=0).reshape(-1, 2).T
        if abs(ordered.mean() - disordered.mean()) <= 3 * np.sqrt((ordered.var() + disordered.var()) / len(ordered)):
            break
    weighted_samples(sampler, chains, sweeps)  # A margin, for what that test cannot resolve.
    return chains


def unweighted_samples(sampler: Sampler, count: int, seed: int, progress: Progress = silent) -> np.ndarray:
    """Rows of ±1 in int8 from |Ψ|². The chains take turns. Weighted samples are resampled from a larger pool."""
    chains = equilibrate(sampler, seed, progress)
    rng = np.random.default_rng(seed)
    drawn = np.empty((count, sampler.hamiltonian.sites), np.int8)
    done = 0
    while done < count:
        spins, weights = weighted_samples(sampler, chains, _SWEEPS_BETWEEN_DRAWS)
        if np.ptp(weights):
            more = [weighted_samples(sampler, chains, _SWEEPS_BETWEEN_DRAWS) for _ in range(_DRAWS_AT_ONCE)]
            spins, weights = map(np.concatenate, zip((spins, weights), *more, strict=True))
            kept = math.ceil(weights.sum() ** 2 / (weights @ weights) / _POOL)
            marks = (rng.random() + rng.permutation(kept)) * weights.sum() / kept
            spins = spins[weights.cumsum().searchsorted(marks)]
        drawn[done : done + len(spins)] = spins[: count - done]
        done = min(count, done + len(spins))
        progress("Sampling", done, count)
    return drawn

"""The energy of a fixed wave function, from fresh samples or from a full sum."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from spinloom.core.estimates import Estimate, RunningMoments
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import pieces
from spinloom.nqs.sampling.full_sums import cost_of_full_sum, summed_energy
from spinloom.nqs.sampling.spreading import advance
from spinloom.nqs.wavefunctions.chains import Block, count_chains, current_spins, start_chains
from spinloom.nqs.wavefunctions.protocol import Sampler

ROUNDING = 3e-7  # Single precision shifts every sample alike, so no number of them averages it away.
_EXTREME = 50  # Standard deviations of the local energy, up to that of an excitation.
_PILOT_SWEEPS = 32
_FEWEST_CHAINS = 32
_FEWEST_SPINS = 2**22  # In all samples, so that rare flips are seen.
_SWEEPS_TO_MIX = 2**10
_MOST_SWEEPS = 2**14
_MOST_PASSES = 4
_SWEEPS_PER_AUTOCORRELATION_TIME = 30  # Holds R-hat near 1.03.
_SWEEPS_AT_ONCE = 64


def measure_energy(
    sampler: Sampler,
    chains: list[Block],
    *,
    seed: int = 0,
    budget: int = 2**21,
    rough: bool = False,
    whole: bool = False,
    progress: Progress = silent,
) -> Estimate:
    """Sum over all configurations if that costs no more than the `budget` of samples, and else `sample_energy`."""
    if cost_of_full_sum(sampler.wave_function) <= budget:
        return summed_energy(sampler.hamiltonian, sampler.wave_function)
    return sample_energy(sampler, chains, seed=seed, budget=budget, rough=rough, whole=whole, progress=progress)


def sample_energy(
    sampler: Sampler,
    chains: list[Block],
    *,
    seed: int = 0,
    budget: int = 2**21,
    rough: bool = False,
    whole: bool = False,
    progress: Progress = silent,
) -> Estimate:
    """Sample from where the chains stand until the error bar is small enough, or only briefly if `rough`.

    A pass takes at most `budget` samples for the sake of the error bar, and more only for the chains to mix.
    Each pass warms the chains and sizes the next one. Only the last gives the result. Chains that training has left
    warm need no such pilot: they may take the `whole` budget at once.
    """
    hamiltonian = sampler.hamiltonian
    scale = hamiltonian.excitation_energy
    passes = iter(np.random.SeedSequence(seed, spawn_key=(2**30,)).spawn(1 + _MOST_PASSES))
    # Too few chains leave the time to Python, and too many leave no sweeps. Copies part ways during the first pass.
    spins = current_spins(chains)
    spins = np.tile(spins, (max(1, int(min(1024, sampler.chains_per_block)) // len(spins)), 1))
    most_chains = max(_FEWEST_CHAINS, budget // (4 * _PILOT_SWEEPS))
    spins = spins[:most_chains]

    def one_pass(sweeps: int) -> Estimate:
        nonlocal spins
        chains = start_chains(spins, next(passes), sampler.chains_per_block)
        found = _estimate(sampler, chains, sweeps, progress)
        spins = current_spins(chains)
        return replace(found, error=math.hypot(found.error, ROUNDING * (found.mean - hamiltonian.constant)))

    def with_unseen(found: Estimate, sweeps: int) -> Estimate:
        """Rare configurations have extreme local energies, and the scatter knows nothing of one that was not drawn."""
        extreme = min(scale, _EXTREME * math.sqrt(found.variance))
        unseen = extreme * max(1, found.autocorrelation_time) / (sweeps * len(spins))
        return replace(found, error=math.hypot(found.error, unseen))

    affordable = budget / len(spins)
    sweeps = max(_PILOT_SWEEPS, 2 * math.ceil(affordable / 2)) if whole else _PILOT_SWEEPS
    found = one_pass(sweeps)
    if rough:
        return with_unseen(one_pass(2 * sweeps), 2 * sweeps)
    fewest = max(sweeps, _FEWEST_SPINS / spins.size)
    most = min(_MOST_SWEEPS, max(affordable, _SWEEPS_TO_MIX))
    for attempt in range(_MOST_PASSES):
        goal = _goal(found.variance / scale, hamiltonian.error_scale(found.mean))
        precise = found.error <= 1.35 * goal or sweeps >= affordable
        if (attempt or whole) and ((precise and found.mixed) or sweeps >= most):
            break
        for_error = sweeps * (with_unseen(found, sweeps).error / goal) ** 2
        needed = max(
            min(max(fewest, for_error), affordable),
            _PILOT_SWEEPS,
            _SWEEPS_PER_AUTOCORRELATION_TIME * found.autocorrelation_time,
        )
        sweeps = 2 * math.ceil(min(needed, most) / 2)
        found = one_pass(sweeps)
    return with_unseen(found, sweeps)


def _goal(own_error: float, size: float) -> float:
    """An error bar well below the state's own error, and no finer than is of use for an energy of this size."""
    return max(min(0.15 * own_error, 1.4e-5 * size), 0.005 * own_error, 2e-6 * size)


def _estimate(sampler: Sampler, chains: list[Block], sweeps: int, progress: Progress) -> Estimate:
    """Keep only each chain's sums, so that memory does not grow with the samples.

    With weights w of mean 1, the estimate errs as the plain mean of w (e - E) does.
    """
    half = sweeps // 2
    origin = None
    sums = np.zeros((2, 6, count_chains(chains)))
    for index in range(2):
        for part in pieces(half, _SWEEPS_AT_ONCE):
            draws = advance(partial(sampler.draw, sweeps=part.stop - part.start), chains)
            energies = np.hstack([each.energies for each in draws])
            origin = energies.real.mean() if origin is None else origin  # Subtracted, to keep the variance's digits.
            powers = [np.ones(energies.shape), energies.real - origin, abs(energies - origin) ** 2]
            if draws[0].weights is None:
                sums[index] += 2 * [power.sum(axis=0) for power in powers]
            else:
                w = np.hstack([each.weights for each in draws])  # type: ignore[misc]
                sums[index] += [(factor * power).sum(axis=0) for factor in (w, w * w) for power in powers]
            progress("Sampling the energy", index * half + part.stop, sweeps)
    w, we, wee, ww, wwe, wwee = sums.swapaxes(0, 1) / half
    norm = w.mean()
    mean = we.mean() / norm
    deviations = (we - mean * w) / norm
    squares = (wwee - 2 * mean * wwe + mean**2 * ww) / norm**2
    found = RunningMoments(origin + mean + deviations, (squares - deviations**2).clip(0), half).estimate()
    return replace(found, variance=max(0.0, float(wee.mean() / norm - mean**2)))

"""The energy of fixed weights, from fresh samples."""

import math
from dataclasses import replace

import numpy as np

from spinloom.core.estimates import Estimate, RunningMoments
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import pieces
from spinloom.nqs.montecarlo.ring import RingSampler
from spinloom.nqs.montecarlo.sampling import Block, Sampler, count_chains, current_spins, start_chains

ROUNDING = 3e-7  # Single precision shifts every sample alike, so no number of them averages it away.
_PILOT_SWEEPS = 32
_FEWEST_SPINS = 2**22  # In all samples, so that the rare flips of a weak field are seen.
_SWEEPS_TO_MIX, _MOST_SWEEPS, _MOST_PASSES = 2**10, 2**14, 4
_SWEEPS_PER_AUTOCORRELATION_TIME = 30  # Holds R-hat near 1.03.
_SWEEPS_AT_ONCE = 64


def sample_energy(
    sampler: Sampler | RingSampler,
    chains: list[Block],
    *,
    seed: int = 0,
    budget: int = 2**21,
    rough: bool = False,
    progress: Progress = silent,
) -> Estimate:
    """Sample from where the chains stand until the error bar is small enough, or only briefly if `rough`.

    A pass takes at most `budget` samples for the sake of the error bar, and more only for the chains to mix.
    Each pass warms the chains and sizes the next one. Only the last gives the result.
    """
    scale = sampler.terms.energy_scale
    passes = iter(np.random.SeedSequence(seed, spawn_key=(2**30,)).spawn(1 + _MOST_PASSES))

    def one_pass(sweeps: int) -> Estimate:
        nonlocal chains
        chains = start_chains(sampler.rbm, current_spins(chains), next(passes))
        found = _moments(sampler, chains, sweeps, progress).estimate()
        return replace(found, error=math.hypot(found.error, ROUNDING * found.mean))

    def with_unseen(found: Estimate, sweeps: int) -> Estimate:
        """Rare configurations have extreme local energies, and the scatter knows nothing of one that was not drawn."""
        unseen = scale * max(1, found.autocorrelation_time) / (sweeps * count_chains(chains))
        return replace(found, error=math.hypot(found.error, unseen))

    # Too few chains leave the time to Python. Copies part ways during the first pass.
    chains = chains * max(1, min(1024, 2**16 // sampler.rbm.hidden) // count_chains(chains))
    sweeps = _PILOT_SWEEPS
    found = one_pass(sweeps)
    if rough:
        return with_unseen(one_pass(2 * sweeps), 2 * sweeps)
    count = count_chains(chains)
    fewest, affordable = max(sweeps, _FEWEST_SPINS / (count * sampler.rbm.visible)), budget / count
    most = min(_MOST_SWEEPS, max(affordable, _SWEEPS_TO_MIX))
    for attempt in range(_MOST_PASSES):
        goal = _goal(found, scale)
        precise = found.error <= 1.35 * goal or sweeps >= affordable
        if attempt and ((precise and found.mixed) or sweeps >= most):
            break
        for_error = max(sweeps * (found.error / goal) ** 2, scale / (goal * count)) if goal > 0 else 0
        needed = max(
            min(max(fewest, for_error), affordable),
            _PILOT_SWEEPS,
            _SWEEPS_PER_AUTOCORRELATION_TIME * found.autocorrelation_time,
        )
        sweeps = 2 * math.ceil(min(needed, most) / 2)
        found = one_pass(sweeps)
    return with_unseen(found, sweeps)


def _goal(found: Estimate, energy_scale: float) -> float:
    """An error bar well below the state's own error, which is about variance/scale, and no finer than is of use."""
    own_error, size = found.variance / energy_scale, abs(found.mean)
    return max(min(0.15 * own_error, 1.4e-5 * size), 0.005 * own_error, 2e-6 * size)


def _moments(sampler: Sampler | RingSampler, chains: list[Block], sweeps: int, progress: Progress) -> RunningMoments:
    """Keep only each chain's sums, so that memory does not grow with the samples."""
    half, origin = sweeps // 2, None
    sums = np.zeros((2, 2, count_chains(chains)))
    for index in range(2):
        for part in pieces(half, _SWEEPS_AT_ONCE):
            energies = sampler.energies(chains, part.stop - part.start)
            origin = energies.real.mean() if origin is None else origin  # Subtracted, to keep the variance's digits.
            sums[:, index] += (energies.real - origin).sum(axis=0), (abs(energies - origin) ** 2).sum(axis=0)
            progress("Sampling the energy", index * half + part.stop, sweeps)
    mean, square = sums / half
    return RunningMoments(mean + origin, (square - mean**2).clip(0), half)

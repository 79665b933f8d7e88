"""The energy of fixed weights, from fresh samples."""

import math

import numpy as np

from spinloom.core.estimates import Estimate, RunningMoments
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import pieces
from spinloom.nqs.sampling import Block, Sampler

RELATIVE_ERROR = 1.4e-5
_SHARE_OF_VARIATIONAL_ERROR = 0.01  # No finer bar is worth its time, when the state itself is this far off.
_PILOT_SWEEPS = 32
_FEWEST_SPINS = 2**22  # In all samples, so that the rare flips of a weak field are seen.
_MOST_SWEEPS = 2**15
_SWEEPS_PER_AUTOCORRELATION_TIME = 30  # Holds R-hat near 1.03.
_SWEEPS_AT_ONCE = 64


def sample_energy(
    sampler: Sampler, chains: list[Block], *, coarseness: float = 1, progress: Progress = silent
) -> Estimate:
    """Sample until the error bar is small enough.

    Each pass only warms the chains and sizes the next one, so no sample in the result decided when to stop.
    """
    count = sum(len(block.spins.values) for block in chains)
    sweeps = _PILOT_SWEEPS
    found = _one_pass(sampler, chains, sweeps, silent)
    fewest = max(_PILOT_SWEEPS, _FEWEST_SPINS / (count * sampler.rbm.visible))
    for attempt in range(4):
        variational_error = found.variance / sampler.terms.energy_scale
        goal = coarseness * max(RELATIVE_ERROR * abs(found.mean), _SHARE_OF_VARIATIONAL_ERROR * variational_error)
        if attempt and ((found.error <= 1.35 * goal and found.mixed) or sweeps == _MOST_SWEEPS):
            break
        for_error = sweeps * (found.error / goal) ** 2 if goal > 0 else 0
        needed = max(fewest, for_error, _SWEEPS_PER_AUTOCORRELATION_TIME * found.autocorrelation_time)
        sweeps = min(_MOST_SWEEPS, 2 * math.ceil(needed / 2))
        found = _one_pass(sampler, chains, sweeps, progress)
    return found


def _one_pass(sampler: Sampler, chains: list[Block], sweeps: int, progress: Progress) -> Estimate:
    """Keep only each chain's sums, so that memory does not grow with the samples."""
    half, origin = sweeps // 2, None
    sums = np.zeros((2, 2, sum(len(block.spins.values) for block in chains)))
    for index in range(2):
        for part in pieces(half, _SWEEPS_AT_ONCE):
            energies = np.hstack(sampler.collect(chains, part.stop - part.start, sampler.local_energy))
            origin = energies.real.mean() if origin is None else origin  # Subtracted, to keep the variance's digits.
            sums[:, index] += (energies.real - origin).sum(axis=0), (abs(energies - origin) ** 2).sum(axis=0)
            progress("Sampling the energy", index * half + part.stop, sweeps)
    mean, square = sums / half
    return RunningMoments(mean + origin, (square - mean**2).clip(0), half).estimate()

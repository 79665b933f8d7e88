"""Spin configurations of a state, as a measurement of every z would give them."""

import numpy as np

from spinloom.core.errors import whole_number
from spinloom.core.progress import Progress, silent
from spinloom.core.threads import serial_blas
from spinloom.nqs.sampling.equilibrium import unweighted_samples
from spinloom.nqs.state import State

MOST_DRAWN_SPINS = 2**31


def sample(state: State, count: int = 4096, *, seed: int = 0, progress: Progress = silent) -> np.ndarray:
    """Draw configurations from |Ψ|², as rows of ±1 in int8, shaped (count, sites).

    Args:
        state: Its best rung is sampled.
        count: How many configurations.
        seed: One seed gives one result.
        progress: Is told how the work goes.

    >>> state = nqs.train(nqs.tfi("chain:8", field=0.5), steps=100)
    >>> nqs.sample(state, 100).shape
    (100, 8)
    """
    count = whole_number("the number of samples", count, 1, MOST_DRAWN_SPINS // state.hamiltonian.sites)
    with serial_blas():
        return unweighted_samples(state.wave_function.sampler(state.hamiltonian), count, seed, progress)

"""The bias of a trained state's observables, from how they change in wave functions near it."""

import math

import numpy as np

from spinloom.nqs.analysis.estimators import Quantities
from spinloom.nqs.state import State

_SMALL_STEP = 1e-4
_LARGEST_CHANGE = 100  # Of a weight, relative to itself. At a node it has no bound.


class Neighbours:
    """Wave functions near a state's best rung, as factors on the weights of its samples, and the bias that they imply.

    One is a small step of imaginary time, which reveals the error that the local energy still shows. The other is
    half-way to the rung before, which reveals what the last rung has changed.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._energy = state.energy.mean - state.hamiltonian.constant
        *lower, best = state.rungs
        self._before = next(
            (each for each in lower[::-1] if each.wave_function.sector == state.wave_function.sector), None
        )
        self._offset = 0.0
        self._scales = [1 / _SMALL_STEP]
        if self._before:
            spins = state.wave_function.sector.random_spins(64, state.hamiltonian.sites, np.random.default_rng(0))
            logarithms = self._log_ratios(spins)
            self._offset = float(np.median(np.append(logarithms[np.isfinite(logarithms)], 0)))
            # An observable errs as the root of the variance does, and the drift is the part of that which was removed.
            left = math.sqrt(best.energy.variance / max(self._before.energy.variance, best.energy.variance, 1e-300))
            self._scales.append(2 * left / max(0.5, 1 - left))

    def factors(self, spins: np.ndarray, values: Quantities) -> np.ndarray:
        """Shaped (1 + neighbours, samples), beginning with the best rung's own ones."""
        gap = self._state.hamiltonian.excitation_energy / 4
        changes = (2 * (values["energy"] - self._energy) / gap).clip(-_LARGEST_CHANGE, _LARGEST_CHANGE)
        factors = [np.ones(len(spins)), 1 - _SMALL_STEP * changes]
        if self._before:
            factors.append(np.exp(self._log_ratios(spins) - self._offset).clip(max=_LARGEST_CHANGE))
        return np.nan_to_num(factors, posinf=0, neginf=0)

    def bias(self, drifts: np.ndarray) -> np.ndarray:
        """From how far a value moves in each neighbour."""
        return np.asarray(np.linalg.norm(np.nan_to_num(drifts).T * self._scales, axis=-1))

    def _log_ratios(self, spins: np.ndarray) -> np.ndarray:
        assert self._before
        return np.asarray(
            self._before.wave_function.log_values(spins) - self._state.wave_function.log_values(spins)
        ).real

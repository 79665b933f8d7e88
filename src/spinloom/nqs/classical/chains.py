"""Markov chains of the classical Ising system whose couplings are an RBM's weights."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from spinloom.core.threads import Item, Result, parallel_map, pieces
from spinloom.nqs.classical import kernels
from spinloom.nqs.classical.clusters import ClusterMove, energy
from spinloom.nqs.classical.moments import MOMENTS, moments
from spinloom.nqs.wavefunctions.rbm.couplings import Couplings, Field
from spinloom.nqs.wavefunctions.rbm.machine import RBM

# The rows that follow the moments. The overlap q with the ordered pattern shows slow modes that the energy hides.
# The controls are a sweep's surprise times q, q³, q⁵ and q⁷: their means are 0, and they follow the slow noise in q.
OVERLAP = MOMENTS
CONTROLS = slice(MOMENTS + 1, None)

_CONTROLS = 4
_POWER_ITERATIONS = 40
_MOST_CACHED_WEIGHTS = 2**17
_LONGEST_BURST = 64  # Fields are computed afresh after so many sweeps, before rounding builds up in them.
_SWEEPS_BETWEEN_MOVES = 4  # A cluster move or an exchange costs several sweeps.


class ClassicalSystem:
    """E = -a·s - s W h - b·h over all visible and hidden spins, ready for sampling."""

    def __init__(self, rbm: RBM) -> None:
        self.rbm = rbm
        self.failure: BaseException | None = None
        self.spins = rbm.visible + rbm.hidden
        self.a = rbm.a.astype(np.float32)
        self.b = rbm.b.astype(np.float32)
        self.couplings = Couplings(rbm)
        # The leading singular vector of W is the pattern that orders first. In mean field it does so at a
        # temperature equal to its singular value, and fluctuations only lower that.
        mode = np.random.default_rng(0).normal(size=(1, rbm.visible)).astype(np.float32)
        for _ in range(_POWER_ITERATIONS):
            mode = self.on_visible(self.on_hidden(mode / (np.linalg.norm(mode) or 1)))
        self.melting_temperature = float(np.sqrt(np.linalg.norm(mode)))
        self.visible_order = _signs(mode[0])
        self.hidden_order = _signs(self.on_hidden(mode)[0])

    def share(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`parallel_map` for long runs of chains: after an error or Ctrl-C, all of them stop at their next burst."""

        def watched(call: Callable[..., Any], *arguments: object) -> Any:
            try:
                return call(*arguments)
            except BaseException as error:
                self.failure = error
                raise

        return list(watched(parallel_map, partial(watched, function), items))

    def on_hidden(self, visible: np.ndarray) -> np.ndarray:
        return self.couplings.to_hidden(Field(visible)).astype(np.float32, copy=False)

    def on_visible(self, hidden: np.ndarray) -> np.ndarray:
        return self.couplings.to_visible(Field(hidden)).astype(np.float32, copy=False)

    @cached_property
    def cluster_move(self) -> ClusterMove:
        return ClusterMove(self.rbm)

    @cached_property
    def matrices(self) -> tuple[kernels.MatrixRows, kernels.MatrixRows]:
        """W and its transpose."""
        weights = self.rbm.W.astype(np.float32)
        ring = self.rbm.translation and self.rbm.weights.shape == (1, self.rbm.visible)
        return _rows(weights, ring), _rows(weights.T, ring)


def _signs(values: np.ndarray) -> np.ndarray:
    return np.where(values < 0, np.float32(-1), np.float32(1))


def _rows(matrix: np.ndarray, circulant: bool) -> kernels.MatrixRows:
    count, length = matrix.shape
    index = np.arange(count, dtype=np.uint64)
    if circulant:
        return kernels.MatrixRows(np.tile(matrix[0], 2), length - index)
    return kernels.MatrixRows(matrix.ravel(), length * index)


class Chains:
    """`replicas` chains at each of some rising temperatures. Neighbouring temperatures exchange configurations.

    The chains start ordered or at random. Replicas never meet, so they are independent.
    """

    def __init__(
        self,
        system: ClassicalSystem,
        temperatures: np.ndarray,
        replicas: int,
        method: str,
        ordered: bool,
        seed: np.random.SeedSequence,
    ) -> None:
        self._system = system
        self._replicas = replicas
        self._method = method
        self._rng = np.random.Generator(np.random.SFC64(seed))
        self._streams = self._rng.integers(2**32, size=(4, max(system.a.size, system.b.size)), dtype=np.uint32)
        self._beta = np.repeat(1 / temperatures, replicas)
        self._tempering = len(temperatures) > 1
        self._parity = 0
        shape = len(self._beta), system.rbm.visible
        scrambled = self._rng.choice(np.array([-1, 1], np.float32), shape)
        self._visible = np.tile(system.visible_order, (shape[0], 1)) if ordered else scrambled
        self._hidden = _signs(system.on_hidden(self._visible) + system.b)

    def advance(self, sweeps: int) -> np.ndarray:
        """Sweep, and return the means of the moments, the overlap and the controls: (rows, temperatures, replicas)."""
        system = self._system
        clusters = self._method == "cluster"
        sums = np.zeros((MOMENTS + 1 + _CONTROLS, len(self._beta)))
        for burst in pieces(sweeps, _SWEEPS_BETWEEN_MOVES if clusters or self._tempering else _LONGEST_BURST):
            if system.failure:
                raise system.failure
            *observed, overlap, surprise = np.ascontiguousarray(
                self._sweep(burst.stop - burst.start).transpose(2, 0, 1)
            )
            controls = np.cumprod([surprise * overlap, *[overlap**2] * (_CONTROLS - 1)], axis=0)
            overlap = overlap if system.rbm.has_biases else abs(overlap)  # Without biases, s and -s are alike.
            sums += np.vstack([moments(*observed).sum(axis=1), overlap.sum(axis=0), controls.sum(axis=1)])
            if clusters:
                system.cluster_move.apply(self._visible, self._hidden, self._beta, self._rng)
            if self._tempering:
                self._exchange()
        return (sums / sweeps).reshape(len(sums), -1, self._replicas)

    def _sweep(self, sweeps: int) -> np.ndarray:
        system = self._system
        beta = self._beta
        metropolis = self._method == "metropolis"
        observed = np.zeros((sweeps, len(beta), kernels.OBSERVED))
        hidden = kernels.SpinLayer(self._hidden, system.on_hidden(self._visible), system.b, system.hidden_order)
        visible = kernels.SpinLayer(self._visible, system.on_visible(self._hidden), system.a, system.visible_order)
        if system.rbm.visible * system.rbm.hidden <= _MOST_CACHED_WEIGHTS:
            kernels.sweep_by_changes(visible, hidden, system.matrices, beta, metropolis, self._streams, observed)
            return observed
        for sweep, record in enumerate(observed):
            hidden = hidden._replace(field=system.on_hidden(self._visible)) if sweep else hidden
            kernels.observe(visible, hidden, beta, record)
            kernels.draw_layer(hidden, beta, metropolis, self._streams, record)
            visible = visible._replace(field=system.on_visible(self._hidden))
            kernels.draw_layer(visible, beta, metropolis, self._streams, record)
        return observed

    def _exchange(self) -> None:
        """Offer swaps to even and odd pairs of temperatures in turn, and accept with min(1, e^(Δβ ΔE))."""
        energies = energy(self._system.couplings, self._visible, self._hidden)
        rows = np.arange(len(energies))
        cold = rows.reshape(-1, self._replicas)[self._parity : -1 : 2].ravel()
        hot = cold + self._replicas
        gain = (self._beta[cold] - self._beta[hot]) * (energies[cold] - energies[hot])
        swapped = -self._rng.standard_exponential(len(cold)) < gain
        rows[cold[swapped]] = hot[swapped]
        rows[hot[swapped]] = cold[swapped]
        self._visible = self._visible[rows]
        self._hidden = self._hidden[rows]
        self._parity = 1 - self._parity

"""The trainable parameters of an RBM as one vector.

Every basis here is orthonormal in the space of a, b and the full W, so one diagonal shift suits all RBMs and sizes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import scipy.fft

from spinloom.nqs.montecarlo.couplings import Samples, from_spectrum
from spinloom.nqs.optimisation.jacobian import Jacobian, ProductJacobian, StoredJacobian
from spinloom.nqs.rbm import RBM

Rows = tuple[np.ndarray, ...]
_SATURATING_WEIGHT = 2.5


def joined(parts: Sequence[np.ndarray], *, bordered: bool = False) -> np.ndarray:
    """All the rows, each ending in a 1 if `bordered`. Single precision is ample for the Jacobian."""
    single = np.complex64 if parts[0].dtype.kind == "c" else np.float32
    if not bordered:
        return np.concatenate(parts, dtype=single) if len(parts) > 1 else parts[0].astype(single, copy=False)
    rows = np.empty((sum(map(len, parts)), parts[0].shape[1] + 1), single)
    np.concatenate(parts, out=rows[:, :-1])
    rows[:, -1] = 1
    return rows


def beyond_saturation(weights: np.ndarray) -> np.ndarray:
    """By how much each weight lies beyond the size at which it saturates its hidden unit."""
    return np.asarray(weights.real - weights.real.clip(-_SATURATING_WEIGHT, _SATURATING_WEIGHT))


class Coordinates(Protocol):
    """What a descent needs to know of its parameters."""

    @property
    def origin(self) -> RBM: ...

    @property
    def biases(self) -> bool:
        """Whether a and b are trained."""

    @property
    def size(self) -> int: ...

    @property
    def weight_per_unit(self) -> float:
        """How far a weight moves, at most, when one coordinate moves by 1."""

    def rows(self, samples: Samples) -> Rows:
        """What `jacobian` needs of these samples."""

    def jacobian(self, rows: Sequence[Rows]) -> Jacobian: ...

    def excess(self, position: np.ndarray) -> np.ndarray | float:
        """The part of the position that is `beyond_saturation`."""

    def rbm(self, position: np.ndarray) -> RBM:
        """The RBM at `position` from the origin."""


@dataclass(frozen=True)
class DenseCoordinates:
    """W, bordered by a as a last column and b as a last row when biases are trained."""

    origin: RBM
    biases: bool
    weight_per_unit = 1.0

    @property
    def size(self) -> int:
        return (self.origin.visible + self.biases) * (self.origin.hidden + self.biases)

    def rows(self, samples: Samples) -> Rows:
        return samples.spins.values, samples.tanh.values

    def jacobian(self, rows: Sequence[Rows]) -> Jacobian:
        return ProductJacobian(*(joined(parts, bordered=self.biases) for parts in zip(*rows, strict=True)))

    def excess(self, position: np.ndarray) -> np.ndarray:
        weights = self.rbm(position).weights
        excess = np.zeros((len(weights) + self.biases, weights.shape[1] + self.biases))
        excess[: len(weights), : weights.shape[1]] = beyond_saturation(weights)
        return excess.ravel()

    def position(self, rbm: RBM) -> np.ndarray:
        """Undo `rbm`, with biases. A sign becomes a phase in a, since e^(iπ s/2) = i s."""
        origin = self.origin
        a = rbm.a - origin.a + 0.5j * np.pi * (rbm.sign_sites != origin.sign_sites)
        return np.block([[rbm.weights - origin.weights, a[:, None]], [rbm.b - origin.b, 0]]).ravel()

    def rbm(self, position: np.ndarray) -> RBM:
        origin, change = self.origin, position.reshape(self.origin.visible + self.biases, -1)
        if not self.biases:
            return origin.with_weights(origin.weights + change)
        a, b, weights = change[:-1, -1], change[-1, :-1], change[:-1, :-1]
        return replace(origin, a=origin.a + a, b=origin.b + b, weights=origin.weights + weights)


class FourierCoordinates:
    """The Fourier components of the filters, then one a and one b for each filter when biases are trained.

    ∂ log Ψ/∂w_d = Σ_j s_(j+d) t_j is a cross-correlation, so in this basis it is the product s_k t_(-k).
    Real filters that are `even`, w_d = w_(-d), have real components: half as many, and none of the nearly flat odd
    directions along which SR is unstable.
    """

    def __init__(self, origin: RBM, biases: bool, even: bool) -> None:
        self.origin, self.biases, self.even = origin, biases, even
        self.alpha, self.shape = len(origin.weights), origin.weights.shape[1:]
        self._axes = tuple(range(-len(self.shape), 0))
        last = self.shape[-1]
        # A real transform keeps one of each pair ±k along the last axis; k = 0 and π stand for themselves.
        self._copies = np.where(2 * np.arange(last // 2 + 1) % last == 0, 1, 2)
        self._scale = np.sqrt(self._copies).astype(np.float32)
        self._to_filter = 1 / np.sqrt(self._copies * origin.visible)
        real_components = origin.hidden // last * len(self._copies) * (1 if even else 2)
        self._components = origin.hidden if origin.is_complex else real_components
        self.weight_per_unit = 1 / math.sqrt(origin.visible)
        self.size = self._components + biases * (1 + self.alpha)

    def rows(self, samples: Samples) -> Rows:
        spins, tanh = samples.spins, samples.tanh
        count = len(spins.values)
        if self.origin.is_complex:
            products = scipy.fft.ifftn(tanh.values.reshape(count, -1, *self.shape), axes=self._axes)
            products *= scipy.fft.fftn(spins.values.reshape(count, 1, *self.shape), axes=self._axes)
        else:
            products = tanh.spectrum(self.shape).conj()
            products *= spins.spectrum(self.shape)
            products = products.real * self._scale if self.even else (products * self._scale).view(spins.values.dtype)
        rows = products.reshape(count, -1)
        if not self.biases:
            return (rows,)
        sums = [field.values.reshape(count, -1, self.origin.visible).sum(axis=2) for field in (spins, tanh)]
        return (np.hstack([rows, np.hstack(sums) / math.sqrt(self.origin.visible)]),)

    def jacobian(self, rows: Sequence[Rows]) -> Jacobian:
        return StoredJacobian(joined([part for (part,) in rows]))

    def excess(self, position: np.ndarray) -> float:
        """None: a filter cannot saturate without every site feeling it."""
        return 0.0

    def rbm(self, position: np.ndarray) -> RBM:
        origin, components = self.origin, position[: self._components]
        if origin.is_complex:
            change = scipy.fft.fftn(components.reshape(origin.weights.shape), axes=self._axes, norm="forward")
        else:
            spectrum = (components if self.even else components.view(complex)).reshape(self.alpha, *self.shape[:-1], -1)
            change = from_spectrum(spectrum * self._to_filter, self.shape).reshape(origin.weights.shape)
        moved = origin.with_weights(origin.weights + change)
        if not self.biases:
            return moved
        biases = position[self._components :] / math.sqrt(origin.visible)
        return replace(moved, a=origin.a + biases[0], b=origin.b + np.repeat(biases[1:], origin.visible))

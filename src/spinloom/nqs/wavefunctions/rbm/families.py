"""RBMs as families: their trainable parameters as one vector.

Every basis here is orthonormal in the space of a, b and the full W, so one diagonal shift suits all RBMs and sizes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft

from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.jacobians import Jacobian, ProductJacobian, StoredJacobian
from spinloom.nqs.wavefunctions.protocol import Rows, Sampler
from spinloom.nqs.wavefunctions.rbm.couplings import Samples, from_spectrum
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.rbm.ring import RingSampler
from spinloom.nqs.wavefunctions.rbm.sampler import RBMSampler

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


def fastest_sampler(hamiltonian: Hamiltonian, rbm: RBM) -> Sampler:
    """The ring's fused kernel where it applies, for results in full precision."""
    is_even_filter = rbm.weights.shape == (1, rbm.visible) and np.allclose(rbm.weights[0, 1:], rbm.weights[0, :0:-1])
    is_plain = rbm.translation and not (rbm.is_complex or rbm.has_biases or np.ptp(rbm.sign_sites.astype(int)))
    if is_even_filter and is_plain and RingSampler.suits(hamiltonian, rbm):
        return RingSampler(hamiltonian, rbm)
    return RBMSampler(hamiltonian, rbm)


@dataclass(frozen=True)
class DenseFamily:
    """W, bordered by a as a last column and b as a last row when biases are trained."""

    origin: RBM
    biases: bool
    weight_per_unit = 1.0

    @property
    def size(self) -> int:
        return (self.origin.visible + self.biases) * (self.origin.hidden + self.biases)

    @property
    def dtype(self) -> np.dtype:
        return self.origin.weights.dtype

    def sampler(self, hamiltonian: Hamiltonian, position: np.ndarray) -> Sampler:
        return RBMSampler(hamiltonian, self.at(position), self.rows)

    def rows(self, samples: Samples) -> Rows:
        return samples.spins.values, samples.tanh.values

    def jacobian(self, rows: Sequence[Rows], roots: np.ndarray | None = None) -> Jacobian:
        spins, tanh = (joined(parts, bordered=self.biases) for parts in zip(*rows, strict=True))
        return ProductJacobian(spins, tanh, roots)

    def excess(self, position: np.ndarray) -> np.ndarray:
        """By how much each weight lies beyond the size at which it saturates its hidden unit."""
        weights = self.at(position).weights.real
        excess = np.zeros((len(weights) + self.biases, weights.shape[1] + self.biases))
        excess[: len(weights), : weights.shape[1]] = weights - weights.clip(-_SATURATING_WEIGHT, _SATURATING_WEIGHT)
        return excess.ravel()

    def at(self, position: np.ndarray) -> RBM:
        origin, change = self.origin, position.reshape(self.origin.visible + self.biases, -1)
        if not self.biases:
            return origin.with_weights(origin.weights + change)
        a = change[:-1, -1]
        b = change[-1, :-1]
        weights = change[:-1, :-1]
        return replace(origin, a=origin.a + a, b=origin.b + b, weights=origin.weights + weights)


class FourierFamily:
    """The Fourier components of the filters, then one a and one b for each filter when biases are trained.

    ∂ log Ψ/∂w_d = Σ_j s_(j+d) t_j is a cross-correlation, so in this basis it is the product s_k t_(-k).
    Real filters that are `even`, w_d = w_(-d), have real components: half as many, and none of the nearly flat odd
    directions along which SR is unstable.
    """

    def __init__(self, origin: RBM, biases: bool, even: bool) -> None:
        self.origin = origin
        self.biases = biases
        self.even = even
        self.alpha = len(origin.weights)
        self.shape = origin.weights.shape[1:]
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
        self.dtype = origin.weights.dtype
        self.is_even_ring_filter = even and len(self.shape) == 1

    def sampler(self, hamiltonian: Hamiltonian, position: np.ndarray) -> Sampler:
        rbm = self.at(position)
        if self.is_even_ring_filter and not self.biases and RingSampler.suits(hamiltonian, rbm, for_gradient=True):
            return RingSampler(hamiltonian, rbm, for_gradient=True)
        return RBMSampler(hamiltonian, rbm, self.rows)

    def rows(self, samples: Samples) -> Rows:
        spins = samples.spins
        tanh = samples.tanh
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

    def jacobian(self, rows: Sequence[Rows], roots: np.ndarray | None = None) -> Jacobian:
        return StoredJacobian(joined([part for (part,) in rows]), roots)

    def excess(self, position: np.ndarray) -> float:
        """None: a filter cannot saturate without every site feeling it."""
        return 0.0

    def at(self, position: np.ndarray) -> RBM:
        origin = self.origin
        components = position[: self._components]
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

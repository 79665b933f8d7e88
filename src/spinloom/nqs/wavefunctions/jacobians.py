"""The centred Jacobian O of log Ψ over a set of samples, (samples, parameters), as a linear map.

Where the samples have weights, each row is scaled by the square root of its own, and centred on the weighted mean.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import scipy.linalg

from spinloom.core.threads import parallel_map, pieces

_ENTRIES_PER_PIECE = 6_000_000  # Of a matrix product. Less is not worth a thread.
Map = Callable[[np.ndarray], np.ndarray]


class Jacobian(Protocol):
    """What the solvers need. Costs count multiply-adds at the speed of a matrix product."""

    dtype: np.dtype
    samples: int
    parameters: int
    mean_variance: float  # The mean diagonal of S.
    cost_of_gram_entry: float
    cost_of_product_entry: float

    def targets(self, values: np.ndarray) -> np.ndarray:
        """One real or complex value for each sample, in the form that `adjoint` takes."""

    def apply(self, step: np.ndarray) -> np.ndarray:
        """O step."""

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        """O† values."""

    def covariance_times(self, step: np.ndarray) -> np.ndarray:
        """S step, with S = O†O/samples."""

    def gram(self) -> np.ndarray:
        """O O†."""

    def preconditioner(self, shift: float) -> Map:
        """A cheap likeness of (S + shift)⁻¹."""


def _summed(function: Callable[[slice], np.ndarray], jacobian: Jacobian, cost_of_row: float) -> np.ndarray:
    """Add up `function` over pieces of the samples, which the threads share."""
    count = min(8, int(jacobian.samples * cost_of_row / (2 * _ENTRIES_PER_PIECE)) * 2)
    if not count:
        return function(slice(None))
    parts = parallel_map(function, pieces(jacobian.samples, -(-jacobian.samples // count)))
    return sum(parts[1:], parts[0])


def _stacked(values: np.ndarray) -> np.ndarray:
    """The √2 keeps the mean squares, since the samples double."""
    return np.asarray(np.concatenate([values.real, values.imag]) * np.float32(np.sqrt(2)))


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A real wave function can follow only the real part."""
    return (values if dtype.kind == "c" else values.real).astype(dtype)


class StoredJacobian:
    """Rows held in memory, which it overwrites.

    Where Ψ is complex but its `real_parameters` are not, the real and imaginary parts count as samples of their own.
    """

    cost_of_product_entry = 6.0  # A matrix-vector product waits for memory.

    def __init__(self, rows: np.ndarray, roots: np.ndarray | None = None, *, real_parameters: bool = False) -> None:
        rows -= ((np.ones(len(rows)) if roots is None else roots**2) / len(rows)).astype(rows.dtype) @ rows
        if roots is not None:
            rows *= roots[:, None].astype(np.float32)
        self._is_stacked = real_parameters and np.iscomplexobj(rows)
        rows = _stacked(rows) if self._is_stacked else rows
        self.rows, self.dtype = rows, rows.dtype
        self.samples, self.parameters = rows.shape
        self.cost_of_gram_entry = self.parameters / 2
        flat = rows.ravel("K")
        self.mean_variance = float(np.vdot(flat, flat).real) / rows.size

    def targets(self, values: np.ndarray) -> np.ndarray:
        return _as_type(_stacked(values) if self._is_stacked else values, self.dtype)

    def apply(self, step: np.ndarray) -> np.ndarray:
        result: np.ndarray = self.rows @ step
        return result

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        result: np.ndarray = (values.conj() @ self.rows).conj()
        return result

    def covariance_times(self, step: np.ndarray) -> np.ndarray:
        def piece(part: slice) -> np.ndarray:
            result: np.ndarray = (self.rows[part] @ step).conj() @ self.rows[part]
            return result

        return np.asarray(_summed(piece, self, self.cost_of_product_entry * self.parameters).conj() / self.samples)

    def covariance(self) -> np.ndarray:
        """S."""
        total = _summed(lambda part: self.rows[part].conj().T @ self.rows[part], self, self.parameters**2 / 2)
        return np.asarray(total / self.samples)

    def gram(self) -> np.ndarray:
        result: np.ndarray = self.rows @ self.rows.conj().T
        return result

    def preconditioner(self, shift: float) -> Map:
        """The diagonal of S, which in the Fourier basis is most of it."""
        diagonal = np.einsum("sp,sp->p", self.rows.conj(), self.rows).real / self.samples + shift
        return lambda residual: residual / diagonal


class ProductJacobian:
    """Rows s ⊗ t of a dense RBM, never built. With biases, s and t each end in a 1."""

    cost_of_product_entry = 1.0

    def __init__(self, spins: np.ndarray, tanh: np.ndarray, roots: np.ndarray | None = None) -> None:
        self._roots = np.ones(len(spins), np.float32) if roots is None else roots.astype(np.float32)
        weighted_spins = spins
        if roots is not None:
            tanh = tanh * self._roots[:, None]
            weighted_spins = spins * self._roots[:, None]
        self.spins, self.tanh, self.dtype = spins, tanh, tanh.dtype
        self.samples = len(spins)
        self.parameters = spins.shape[1] * tanh.shape[1]
        self.cost_of_gram_entry = spins.shape[1] + tanh.shape[1] + 60  # Four elementwise passes follow the products.
        self._mean = self._times(weighted_spins.T, tanh).ravel() / self.samples
        mean_square = float(np.vdot(tanh, tanh).real) / tanh.size  # Since s² = 1.
        self.mean_variance = mean_square - float(np.vdot(self._mean, self._mean).real) / self.parameters

    def targets(self, values: np.ndarray) -> np.ndarray:
        return _as_type(values, self.dtype)

    def apply(self, step: np.ndarray) -> np.ndarray:
        return self._apply(step, slice(None))

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        return self._adjoint(values, slice(None))

    def covariance_times(self, step: np.ndarray) -> np.ndarray:
        def piece(part: slice) -> np.ndarray:
            return self._adjoint(self._apply(step, part), part)

        return np.asarray(_summed(piece, self, 2 * self.parameters) / self.samples)

    def gram(self) -> np.ndarray:
        """(s sᵀ) ∘ (t t†), centred on both sides."""
        gram = np.empty((self.samples, self.samples), self.dtype)
        overlap = self._apply(self._mean.conj(), slice(None))
        adjoint_tanh = self.tanh.conj().T
        columns = overlap.conj() + self._roots * np.vdot(self._mean, self._mean)

        def fill(part: slice) -> None:
            rows = np.matmul(self.tanh[part], adjoint_tanh, out=gram[part])
            rows *= self.spins[part] @ self.spins.T
            rows -= np.column_stack([overlap, self._roots])[part] @ np.vstack([self._roots, columns])

        parallel_map(fill, pieces(self.samples, 128))
        return gram

    def preconditioner(self, shift: float) -> Map:
        """The diagonal of S in the eigenvectors of cov s ⊗ cov t (George et al., arXiv:1806.03884)."""
        left, right = (scipy.linalg.eigh(part.conj().T @ part, driver="evd")[1] for part in (self.spins, self.tanh))
        spins = self.spins @ left
        tanh = self.tanh @ right
        mean = left.T @ self._mean.reshape(len(left), -1) @ right
        diagonal = ((spins**2).T @ abs(tanh) ** 2 / self.samples - abs(mean) ** 2).clip(0) + shift

        def solve(residual: np.ndarray) -> np.ndarray:
            rotated = left.T @ residual.reshape(len(left), -1) @ right.conj()
            result: np.ndarray = (left @ (rotated / diagonal) @ right.T).ravel()
            return result

        return solve

    def _apply(self, step: np.ndarray, part: slice) -> np.ndarray:
        fields = self._times(self.spins[part], step.reshape(self.spins.shape[1], -1))
        result: np.ndarray = np.einsum("sj,sj->s", fields, self.tanh[part])
        return np.asarray(result - self._roots[part] * (self._mean @ step))

    def _adjoint(self, values: np.ndarray, part: slice) -> np.ndarray:
        sums = self._times(self.spins[part].T, values.conj()[:, None] * self.tanh[part]).ravel()
        return np.asarray((sums - np.vdot(values, self._roots[part]) * self._mean).conj())

    def _times(self, real: np.ndarray, other: np.ndarray) -> np.ndarray:
        """A real matrix times a possibly complex one, at half the cost of a complex product."""
        result: np.ndarray = (real @ other.view(real.dtype)).view(self.dtype)
        return result

"""The centred Jacobian O of log Ψ over a set of samples, (samples, parameters), as a linear map."""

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

    def apply(self, step: np.ndarray) -> np.ndarray:
        """O step."""

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        """O† values, for values of zero mean."""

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


class StoredJacobian:
    """Rows held in memory: small for a translation-invariant RBM."""

    cost_of_product_entry = 6.0  # A matrix-vector product waits for memory.

    def __init__(self, rows: np.ndarray) -> None:
        rows -= np.full(len(rows), 1 / len(rows), rows.dtype) @ rows
        self.rows, self.dtype = rows, rows.dtype
        self.samples, self.parameters = rows.shape
        self.cost_of_gram_entry, flat = self.parameters / 2, rows.ravel("K")
        self.mean_variance = float(np.vdot(flat, flat).real) / rows.size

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

    def __init__(self, spins: np.ndarray, tanh: np.ndarray) -> None:
        self.spins, self.tanh, self.dtype = spins, tanh, tanh.dtype
        self.samples, self.parameters = len(spins), spins.shape[1] * tanh.shape[1]
        self.cost_of_gram_entry = spins.shape[1] + tanh.shape[1] + 60  # Four elementwise passes follow the products.
        self._mean = self._times(spins.T, tanh).ravel() / self.samples
        mean_square = float(np.vdot(tanh, tanh).real) / tanh.size  # Since s² = 1.
        self.mean_variance = mean_square - float(np.vdot(self._mean, self._mean).real) / self.parameters

    def apply(self, step: np.ndarray) -> np.ndarray:
        return self._apply(step, slice(None))

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        return self._adjoint(values, slice(None))

    def covariance_times(self, step: np.ndarray) -> np.ndarray:
        def piece(part: slice) -> np.ndarray:
            values = self._apply(step, part)
            result: np.ndarray = self._adjoint(values, part) - values.sum() * self._mean.conj()
            return result

        return np.asarray(_summed(piece, self, 2 * self.parameters) / self.samples)

    def gram(self) -> np.ndarray:
        """(s sᵀ) ∘ (t t†), centred on both sides."""
        gram = np.empty((self.samples, self.samples), self.dtype)
        overlap, adjoint_tanh = self._apply(self._mean.conj(), slice(None)), self.tanh.conj().T
        columns = overlap.conj() + np.vdot(self._mean, self._mean)

        def fill(part: slice) -> None:
            rows = np.matmul(self.tanh[part], adjoint_tanh, out=gram[part])
            rows *= self.spins[part] @ self.spins.T
            rows -= overlap[part, None]
            rows -= columns

        parallel_map(fill, pieces(self.samples, 128))
        return gram

    def preconditioner(self, shift: float) -> Map:
        """The diagonal of S in the eigenvectors of cov s ⊗ cov t (George et al., arXiv:1806.03884)."""
        left, right = (scipy.linalg.eigh(part.conj().T @ part, driver="evd")[1] for part in (self.spins, self.tanh))
        spins, tanh = self.spins @ left, self.tanh @ right
        mean = left.T @ self._mean.reshape(len(left), -1) @ right
        diagonal = ((spins**2).T @ abs(tanh) ** 2 / self.samples - abs(mean) ** 2).clip(0) + shift

        def solve(residual: np.ndarray) -> np.ndarray:
            rotated = left.T @ residual.reshape(len(left), -1) @ right.conj()
            result: np.ndarray = (left @ (rotated / diagonal) @ right.T).ravel()
            return result

        return solve

    def _apply(self, step: np.ndarray, part: slice) -> np.ndarray:
        fields = self._times(self.spins[part], step.reshape(self.spins.shape[1], -1))
        result: np.ndarray = np.einsum("sj,sj->s", fields, self.tanh[part]) - self._mean @ step
        return result

    def _adjoint(self, values: np.ndarray, part: slice) -> np.ndarray:
        return self._times(self.spins[part].T, values.conj()[:, None] * self.tanh[part]).ravel().conj()

    def _times(self, real: np.ndarray, other: np.ndarray) -> np.ndarray:
        """A real matrix times a possibly complex one, at half the cost of a complex product."""
        result: np.ndarray = (real @ other.view(real.dtype)).view(self.dtype)
        return result

"""The Lanczos method."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from spinloom.core.progress import Progress, silent
from spinloom.nqs.system.matrices import Matrix

RESIDUAL = 1e-9  # Of the lowest state, in the matrix's unit. It bounds the error of the energy.


@dataclass(frozen=True)
class RitzValues:
    """Ritz values in rising order, and the squared amplitude of the normalised start vector on each."""

    energies: np.ndarray
    weights: np.ndarray


def lanczos(matrix: Matrix, start: np.ndarray, *, progress: Progress = silent) -> RitzValues:
    """Iterate from the vector `start`, which may be overwritten, until the lowest state has converged.

    Only two vectors are kept. Their loss of orthogonality may repeat a Ritz value, and the copies share its weight.
    """
    vector = start.astype(np.result_type(start, matrix.dtype), order="C", copy=False)
    other = np.zeros_like(vector)
    add_multiple = scipy.linalg.get_blas_funcs("axpy", (vector,))
    beta = float(np.linalg.norm(vector))
    alphas: list[float] = []
    betas: list[float] = []
    while True:
        vector /= beta
        matrix.multiply(vector, other, -beta)
        alphas.append(float(np.vdot(vector, other).real))
        other = add_multiple(vector, other, a=-alphas[-1])
        beta = float(np.linalg.norm(other))
        progress("Lanczos steps", len(alphas), None)
        _, lowest = scipy.linalg.eigh_tridiagonal(alphas, betas, select="i", select_range=(0, 0))
        if beta * abs(lowest[-1, 0]) <= RESIDUAL:
            values, vectors = scipy.linalg.eigh_tridiagonal(alphas, betas)
            return RitzValues(matrix.constant + matrix.scale * values, vectors[0] ** 2)
        betas.append(beta)
        vector, other = other, vector

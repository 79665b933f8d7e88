"""Stochastic reconfiguration (Sorella, PRB 64, 024512): the step δ with (S + shift) δ = O†e/n, by the cheapest route.

S = O†O/n is the covariance of the log-derivatives over n samples, and e holds their centred local energies.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from spinloom.nqs.wavefunctions.jacobians import Jacobian, StoredJacobian

Solver = Callable[[Jacobian, np.ndarray, float], np.ndarray]

# The gradient is noisy, and each solve starts from the last one, so a rough solution is as good as an exact one.
_RESIDUAL = 0.02
_MOST_ITERATIONS = 8
_COST_OF_CHOLESKY = 0.4  # Times size³: a sixth as many multiply-adds, at well under the speed of a matrix product.


def natural_gradient(jacobian: Jacobian, energies: np.ndarray, shift: float, iterative: bool = True) -> np.ndarray:
    """Solve for δ. If rounding spoils a factorisation, conjugate gradients still give a finite descent direction."""
    try:
        return cheapest_solver(jacobian, iterative)(jacobian, energies, shift)
    except np.linalg.LinAlgError:
        return by_conjugate_gradients(jacobian, energies, shift)


def cheapest_solver(jacobian: Jacobian, iterative: bool) -> Solver:
    samples = jacobian.samples
    parameters = jacobian.parameters
    costs: dict[Solver, float] = {
        in_sample_space: samples**2 * jacobian.cost_of_gram_entry + _COST_OF_CHOLESKY * samples**3,
    }
    if iterative:
        costs[by_conjugate_gradients] = _MOST_ITERATIONS * 2 * samples * parameters * jacobian.cost_of_product_entry
    if isinstance(jacobian, StoredJacobian):
        costs[in_parameter_space] = samples * parameters**2 / 2 + _COST_OF_CHOLESKY * parameters**3
    return min(costs, key=costs.__getitem__)


def in_parameter_space(jacobian: Jacobian, energies: np.ndarray, shift: float) -> np.ndarray:
    """Plain SR: factorise S + shift."""
    assert isinstance(jacobian, StoredJacobian)
    return solve_shifted(jacobian.covariance(), shift, jacobian.adjoint(energies) / jacobian.samples)


def in_sample_space(jacobian: Jacobian, energies: np.ndarray, shift: float) -> np.ndarray:
    """minSR (Chen and Heyl, arXiv:2302.01941): the same step is O†(O O† + n·shift)⁻¹ e."""
    weights = solve_shifted(jacobian.gram(), shift * jacobian.samples, energies)
    return jacobian.adjoint(weights)


def by_conjugate_gradients(jacobian: Jacobian, energies: np.ndarray, shift: float) -> np.ndarray:
    """Matrix-free SR."""

    def operator(apply: Callable[[np.ndarray], np.ndarray]) -> scipy.sparse.linalg.LinearOperator:
        return scipy.sparse.linalg.LinearOperator((jacobian.parameters,) * 2, apply, dtype=jacobian.dtype)

    step: np.ndarray = scipy.sparse.linalg.cg(
        operator(lambda trial: jacobian.covariance_times(trial) + shift * trial),
        jacobian.adjoint(energies) / jacobian.samples,
        M=operator(jacobian.preconditioner(shift)),
        rtol=_RESIDUAL,
        maxiter=_MOST_ITERATIONS,
    )[0]
    return step


def solve_shifted(hermitian: np.ndarray, shift: float | np.ndarray, right: np.ndarray) -> np.ndarray:
    """(hermitian + shift)⁻¹ right, by a Cholesky factorisation that overwrites the matrix."""
    hermitian.flat[:: len(hermitian) + 1] += shift
    # The transpose is in LAPACK's order, which saves a copy; it is also the conjugate.
    solve = scipy.linalg.get_lapack_funcs("posv", (hermitian,))
    _, conjugate, failed = solve(hermitian.T, right.conj(), lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError
    solution: np.ndarray = conjugate.conj()
    return solution

"""Exact expectation values: the ground state of a small system, and the correlations of the Ising chain."""

import numpy as np
import scipy.sparse.linalg

from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.matrices import Matrix
from spinloom.nqs.system.signs import classical_order

_MOST_DENSE = 64
_EQUAL_LEVELS = 1e-9


def ground_vector(matrix: Matrix, start: np.ndarray) -> tuple[float, np.ndarray]:
    """The lowest level that the vector `start` has a share in, and that share, normalised."""
    dtype = np.result_type(start, matrix.dtype)

    def times(vector: np.ndarray) -> np.ndarray:
        product = np.zeros(len(start), dtype)
        matrix.multiply(np.ascontiguousarray(vector.ravel(), dtype), product)
        return product

    if len(start) <= _MOST_DENSE:
        levels, vectors = np.linalg.eigh(np.array([times(row) for row in np.eye(len(start))]).T)
    else:  # The shift keeps the start out of the null space, where ARPACK would replace it.
        shifted = scipy.sparse.linalg.LinearOperator(2 * start.shape, lambda v: times(v) - 2 * v.ravel(), dtype=dtype)
        levels, vectors = scipy.sparse.linalg.eigsh(shifted, 1, which="SA", v0=start.astype(dtype), tol=1e-11)
        return matrix.constant + matrix.scale * float(levels[0] + 2), vectors[:, 0]
    shares = start @ vectors.conj()
    lowest = levels[abs(shares) > 1e-9].min()
    vector = vectors @ (shares * (abs(levels - lowest) < _EQUAL_LEVELS))
    return matrix.constant + matrix.scale * float(lowest), vector / np.linalg.norm(vector)


def free_fermion_values(hamiltonian: Hamiltonian, origin: int, region: np.ndarray) -> dict[str, np.ndarray | float]:
    """Observables of an Ising chain from its Majorana correlations G (Pfeuty, Ann. Phys. 57, 79, 1970).

    Args:
        hamiltonian: One that `is_ising_chain`. A frustrated ring gives nothing.
        origin: The site that `zz`, `xx` and `yy` run from.
        region: Rising sites. `renyi2` is left out unless they are consecutive.
    """
    sites = hamiltonian.sites
    bonds, zz = hamiltonian.terms_of("ZZ")
    order = classical_order(hamiltonian)
    fields = hamiltonian.fields("X")
    if (zz * order[bonds].prod(axis=1) > 0).any():
        return {}
    # Rotations of single spins make it a ferromagnet in a positive field, whose ground state has Πx = 1.
    along = np.where(fields > 0, -1.0, 1.0)
    hops = np.diag(abs(fields))
    inner = bonds[:, 1] - bonds[:, 0] == 1
    hops[*bonds[inner].T] = abs(zz[inner])
    hops[*bonds[~inner].T[::-1]] = abs(zz[~inner]) * (-1) ** (sites - 1)
    left, _, right = np.linalg.svd(hops)
    left[:, -1] *= np.linalg.det(left @ right).round()  # The edge mode of an open chain has no sign of its own.
    g = left @ right
    spans = [sorted((origin, site)) for site in range(sites)]
    xx = g[origin, origin] * g.diagonal() - g[origin] * g[:, origin]
    xx[origin] = 1
    across = order * along
    found: dict[str, np.ndarray | float] = {
        "z": np.zeros(sites),
        "x": along * g.diagonal(),
        "zz": order[origin] * order * [np.linalg.det(g[i:j, i + 1 : j + 1]) for i, j in spans],
        "xx": along[origin] * along * xx,
        "yy": across[origin] * across * [np.linalg.det(g[i + 1 : j + 1, i:j]) for i, j in spans],
        "magnetisation_z": 0.0,
        "magnetisation_x": float(np.mean(along * g.diagonal())),
    }
    if np.ptp(region) == len(region) - 1:
        purity = float(np.prod((1 + np.linalg.svd(g[np.ix_(region, region)], compute_uv=False) ** 2) / 2))
        found |= {"purity": purity, "renyi2": 0 - np.log(purity)}
    return found

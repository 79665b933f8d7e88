"""Slow, obvious quantum mechanics on full matrices. Site 0 is the leading tensor factor, and up comes first."""

from functools import reduce
from itertools import product

import numpy as np
import scipy.sparse as sp

PAULI = {"x": [[0, 1], [1, 0]], "y": [[0, -1j], [1j, 0]], "z": [[1, 0], [0, -1]]}


def all_spins(sites):
    return np.array(list(product([1, -1], repeat=sites)))


def pauli(sites, axis, *where):
    """The product of the Pauli matrices along `axis` on the sites `where`."""
    factors = [sp.csr_array(np.array(PAULI[axis]) if site in where else np.eye(2)) for site in range(sites)]
    return reduce(lambda left, right: sp.kron(left, right, format="csr"), factors)


def matrix(hamiltonian):
    n = hamiltonian.sites
    terms = [hamiltonian.x[i] * pauli(n, "x", i) + hamiltonian.z[i] * pauli(n, "z", i) for i in range(n)]
    for (i, j), zz, exchange in zip(hamiltonian.bonds, hamiltonian.zz, hamiltonian.exchange, strict=True):
        terms.append(zz * pauli(n, "z", i, j) + exchange * (pauli(n, "x", i, j) + pauli(n, "y", i, j)))
    return sum(terms).real.toarray()


def rbm_vector(a, b, weights, sign_sites=0, magnetisation=None):
    """The normalised wave function of an RBM, on `all_spins`."""
    spins = all_spins(len(a))
    psi = np.exp(spins @ a) * np.cosh(b + spins @ weights).prod(axis=1) * (spins**sign_sites).prod(axis=1)
    if magnetisation is not None:
        psi = psi * (spins.sum(axis=1) == magnetisation)
    return psi / np.linalg.norm(psi)

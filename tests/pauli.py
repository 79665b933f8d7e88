"""Slow, obvious quantum mechanics on full matrices. Site 0 is the leading tensor factor, and up comes first."""

from functools import reduce
from itertools import product

import numpy as np
import scipy.sparse as sp

from spinloom import nqs
from spinloom.core.estimates import Estimate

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


def state_vector(state):
    rbm = state.rbm
    return rbm_vector(rbm.a, rbm.b, rbm.W, rbm.sign_sites, rbm.magnetisation)


def state_of(hamiltonian, rbm):
    """A state with these weights, whatever their energy."""
    return nqs.State(hamiltonian, (nqs.Branch("given", rbm, Estimate(0.0, 0.0), True),), None, 0)


def random_state(hamiltonian, *, translation=False, is_complex=False, magnetisation=None, size=0.2, seed=0):
    """Random weights and biases with two hidden units a site, and a sign on every other site."""
    rng, sites = np.random.default_rng(seed), hamiltonian.sites

    def draw(*shape):
        return size * (rng.normal(size=shape) + (0.5j * rng.normal(size=shape) if is_complex else 0))

    shapes = (
        [(2, *hamiltonian.lattice.shape), (1,), (2,)] if translation else [(sites, 2 * sites), (sites,), (2 * sites,)]
    )
    options = {"translation": translation, "sign_sites": np.arange(sites) % 2, "magnetisation": magnetisation}
    return state_of(hamiltonian, nqs.RBM.of(*(draw(*shape) for shape in shapes), **options))

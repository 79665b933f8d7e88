"""Slow, obvious twins of the nqs engine: dense matrices and sums over every configuration."""

from functools import reduce
from itertools import product

import numpy as np
import scipy.sparse as sp

from spinloom.nqs.wavefunctions.rbm.machine import RBM

PAULI = {"x": [[0, 1], [1, 0]], "y": [[0, -1j], [1j, 0]], "z": [[1, 0], [0, -1]]}


def configurations(sites):
    return np.array(list(product([1.0, -1.0], repeat=sites)))


def index_of(spins):
    return ((spins < 0) @ 2 ** np.arange(spins.shape[-1])[::-1]).astype(int)


def pauli(sites, axis, *where):
    factors = [sp.csr_array(PAULI[axis] if site in where else np.eye(2)) for site in range(sites)]
    return reduce(lambda left, right: sp.kron(left, right, "csr"), factors)


def matrix(operator, sites=None):
    """Each term as a Kronecker product, read from its text."""
    sites = sites or operator.sites
    total = sp.csr_array((2**sites, 2**sites), dtype=complex)
    for coefficient, *names in map(str.split, operator.lines()):
        letters = {int(name[1:]): name[0].lower() for name in names}
        factors = [sp.csr_array(PAULI[letters[site]] if site in letters else np.eye(2)) for site in range(sites)]
        total = total + complex(coefficient) * reduce(lambda left, right: sp.kron(left, right, "csr"), factors)
    return total if total.imag.count_nonzero() else total.real


def ground_energy(hamiltonian):
    return np.linalg.eigvalsh(matrix(hamiltonian).toarray())[0]


def wave_function(rbm):
    spins = configurations(rbm.visible)
    psi = spins[:, rbm.sign_sites].prod(axis=1) * np.exp(spins @ rbm.a) * np.cosh(spins @ rbm.W + rbm.b).prod(axis=1)
    if rbm.magnetisation is not None:
        psi = psi * (spins.sum(axis=1) == rbm.magnetisation)
    for where, value in rbm.parities:
        psi = psi * (spins[:, where].prod(axis=1) == value)
    return psi / np.linalg.norm(psi)


def energy(hamiltonian, rbm):
    psi = wave_function(rbm)
    return np.vdot(psi, matrix(hamiltonian) @ psi).real


def state_energy(state):
    """By a full sum over the public amplitudes."""
    psi = state.amplitudes(configurations(state.hamiltonian.sites))
    return np.vdot(psi, matrix(state.hamiltonian) @ psi).real / np.vdot(psi, psi).real


def random_rbm(hamiltonian, *, translation=False, imaginary=False, biases=True, size=0.15, alpha=2, seed=0):
    rng, n = np.random.default_rng(seed), hamiltonian.sites

    def draw(*shape):
        return size * (rng.normal(size=shape) + (1j * rng.normal(size=shape) if imaginary else 0))

    return RBM.of(
        draw(alpha, *hamiltonian.lattice.shape) if translation else draw(n, alpha * n),
        biases * draw(1 if translation else n),
        biases * draw(alpha if translation else alpha * n),
        translation=translation,
        sign_sites=rng.random(n) < 0.5,
        magnetisation=n % 2 if hamiltonian.conserves_magnetisation else None,
    )

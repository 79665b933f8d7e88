"""Slow, obvious quantum mechanics on full matrices. Site 0 is the leading tensor factor, and up comes first."""

import dense
import numpy as np
from dense import configurations as all_spins
from dense import pauli  # noqa: F401

from spinloom import nqs
from spinloom.core.estimates import Estimate


def matrix(hamiltonian):
    return dense.matrix(hamiltonian).toarray()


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

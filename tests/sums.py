"""Random wave functions in a sector, and the formula of a projected sum."""

from dataclasses import replace

import dense
import numpy as np

from spinloom import nqs
from spinloom.nqs.system.sectors import Sector, parity_sectors
from spinloom.nqs.wavefunctions.sums.pairs import Pairs
from spinloom.nqs.wavefunctions.sums.projected import Projected
from spinloom.nqs.wavefunctions.sums.units import HiddenUnits


def sector_of(hamiltonian):
    return Sector(hamiltonian.sites % 2) if hamiltonian.conserves_magnetisation else parity_sectors(hamiltonian)[-1]


def random_rbm(hamiltonian, **options):
    return replace(dense.random_rbm(hamiltonian, **options), parities=sector_of(hamiltonian).parities)


def random_sum(hamiltonian, units=None, pairs=None, magnetisation=None, which=0, copies=1, biases=True):
    rng, sites = np.random.default_rng(0), hamiltonian.sites
    sector = sector_of(hamiltonian) if magnetisation is None else Sector(magnetisation)
    factors = []
    if units:
        real, imaginary = rng.normal(0, 0.2, (2, copies, sites + biases, 5))
        factors.append(HiddenUnits.of(real + 1j * imaginary if units == "complex" else real, rng.random(sites) < 0.5))
    if pairs:
        size = sites + abs(sector.magnetisation)
        factors.append(
            Pairs.of(rng.normal(size=(copies, size, size)), sector.magnetisation, symmetric=pairs == "singlet")
        )
    characters = nqs.Symmetry.of(hamiltonian).keeping(sector).characters()
    sums = (Projected(tuple(factors), character, sector) for character in characters)
    return [each for each in sums if np.linalg.norm(formula(each)) > 1e-6][which]


def formula(projected):
    """Σ_g χ* Σ_copies Π_factors, term by term, on all configurations."""
    spins = dense.configurations(projected.sites)
    inside = projected.sector.contains(spins)
    psi = np.zeros(len(spins), complex)
    for copy in range(projected.copies):
        psi[inside] += np.prod([factor_values(each, copy, spins[inside]) for each in projected.factors], axis=0)
    return psi[dense.index_of(projected.character.images(spins))] @ projected.character.values.conj()


def factor_values(factor, copy, spins):
    if isinstance(factor, HiddenUnits):
        w = factor.matrices[copy] if factor.biases else np.pad(factor.matrices[copy], (0, 1))
        theta = spins @ w[:-1] + w[-1]
        return (
            spins[:, factor.sign_sites].prod(axis=1) * np.exp(spins @ w[:-1, -1]) * np.cosh(theta[:, :-1]).prod(axis=1)
        )
    filled = np.pad(spins, ((0, 0), (0, abs(factor.magnetisation))), constant_values=-np.sign(factor.magnetisation))
    order = (-filled).argsort(axis=1, kind="stable")
    up, down = np.split(order, 2, axis=1)
    return np.linalg.det(np.eye(factor.size)[order]) * np.linalg.det(factor.f[copy][up[:, :, None], down[:, None]])

"""Every wave function against its formula, through the one protocol."""

import dense
import numpy as np
import pytest
import scipy.stats
from models import GENERAL
from sums import formula, random_rbm, random_sum

from spinloom import nqs
from spinloom.nqs.sampling.energy import sample_energy
from spinloom.nqs.sampling.equilibrium import equilibrate, unweighted_samples
from spinloom.nqs.sampling.full_sums import amplitudes, summed_energy
from spinloom.nqs.sampling.local_values import local_values
from spinloom.nqs.system.connections import Connections
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.symmetry import Character
from spinloom.nqs.wavefunctions import storage
from spinloom.nqs.wavefunctions.chains import start_chains
from spinloom.nqs.wavefunctions.sums.family import ProjectedFamily
from spinloom.nqs.wavefunctions.sums.pairs import Pairs
from spinloom.nqs.wavefunctions.sums.projected import Projected

RING, WEAK = nqs.j1j2("chain:8", 0.3), nqs.tfi("chain:6", 0.05)
CASES = {
    "singlet": lambda: (RING, random_sum(RING, pairs="singlet")),
    "singlet with momentum": lambda: (RING, random_sum(RING, pairs="singlet", which=2, copies=2)),
    "triplet": lambda: (RING, random_sum(RING, pairs="singlet", magnetisation=2, which=1)),
    "pairs": lambda: (h := nqs.xxz("chain:6", 0.5), random_sum(h, pairs="any", which=1)),
    "pairs, odd": lambda: (h := nqs.xxz("chain:7", 0.5), random_sum(h, pairs="any", magnetisation=-3, which=1)),
    "pairs, six cosets": lambda: (h := nqs.xxz("square:2x4", 0.5), random_sum(h, pairs="any", copies=2)),
    "product": lambda: (RING, random_sum(RING, "complex", "singlet", copies=3, biases=False)),
    "real product": lambda: (RING, random_sum(RING, "real", "any", which=3)),
    "product, ring exchange": lambda: (h := GENERAL["ring exchange"], random_sum(h, "complex", "singlet")),
    "real units": lambda: (h := nqs.tfi("square:2x3", 2), random_sum(h, "real", which=1)),
    "weak field, units": lambda: (WEAK, random_sum(WEAK, "real")),
    "weak field, RBM": lambda: (WEAK, random_rbm(WEAK)),
    **{f"{name}, units": lambda h=h: (h, random_sum(h, "complex", which=-1)) for name, h in GENERAL.items()},
    **{f"{name}, RBM": lambda h=h: (h, random_rbm(h, imaginary=True)) for name, h in GENERAL.items()},
    "real RBM with a parity": lambda: (h := GENERAL["xyz"], random_rbm(h)),
}


@pytest.fixture(params=CASES)
def case(request):
    hamiltonian, wave_function = CASES[request.param]()
    psi = formula(wave_function) if isinstance(wave_function, Projected) else dense.wave_function(wave_function)
    return hamiltonian, wave_function, psi / np.linalg.norm(psi)


def test_amplitudes_and_local_values_match_dense_matrices(case):
    hamiltonian, wave_function, psi = case
    spins = dense.configurations(hamiltonian.sites)
    for each in (wave_function, storage.from_arrays(storage.to_arrays(wave_function))):
        found = amplitudes(each, spins)
        assert np.allclose(found, psi * np.vdot(psi, found), atol=1e-9 * abs(found).max())
    present = abs(psi) > 1e-7
    other = nqs.Operator.parse("0.3 X0\n2j Y1 Z2\n1 X0 Y2\n0.5 X0 X1 Y3 Y4\n7")
    for operator in (hamiltonian, other):
        local = local_values(wave_function, Connections.of(operator, hamiltonian.sites), spins[present])
        assert np.allclose(local * psi[present], (dense.matrix(operator, hamiltonian.sites) @ psi)[present], atol=1e-8)


def test_sampled_and_summed_energies_match_the_dense_matrix(case):
    hamiltonian, wave_function, psi = case
    product = dense.matrix(hamiltonian) @ psi
    energy = np.vdot(psi, product).real
    summed = summed_energy(hamiltonian, wave_function)
    assert (summed.mean, summed.variance) == pytest.approx((energy, np.vdot(product, product).real - energy**2))
    sampler = wave_function.sampler(hamiltonian)
    sampled = sample_energy(sampler, equilibrate(sampler, 0), budget=2**14)
    assert sampled.mean == pytest.approx(energy, abs=4.5 * sampled.error)
    assert sampled.error < 0.03 * np.sqrt(summed.variance) + 0.01


@pytest.mark.parametrize("name", ["singlet with momentum", "product", "weak field, RBM", "kitaev, RBM"])
def test_unweighted_samples_follow_the_squared_amplitude(name):
    hamiltonian, wave_function = CASES[name]()
    density = abs(amplitudes(wave_function, dense.configurations(hamiltonian.sites))) ** 2
    counts = np.bincount(
        dense.index_of(unweighted_samples(wave_function.sampler(hamiltonian), 8000, 0)), minlength=len(density)
    )
    expected = 8000 * density / density.sum()
    assert not counts[expected < 1e-9].any()
    common = expected > 5
    statistic = ((counts - expected)[common] ** 2 / expected[common]).sum()
    assert scipy.stats.chi2.sf(statistic / 1.5, common.sum()) > 1e-3  # Successive draws are a little correlated.


@pytest.mark.parametrize("name", [name for name in CASES if "RBM" not in name and "weak" not in name][:10])
def test_log_derivatives_match_finite_differences(name):
    hamiltonian, projected = CASES[name]()
    family, rng = ProjectedFamily(projected), np.random.default_rng(0)
    (block,) = start_chains(
        projected.sector.random_spins(12, hamiltonian.sites, rng), np.random.SeedSequence(0), np.inf
    )
    draws = family.sampler(hamiltonian, np.zeros(family.size, family.dtype)).draw(block, 1)
    weights = draws.weights[0] / draws.weights.mean()
    jacobian = family.jacobian(draws.rows, np.sqrt(weights))
    move = rng.normal(size=family.size) + (1j * rng.normal(size=family.size) if family.dtype == complex else 0)
    used = block.spins[weights > 0]
    change = np.zeros(12, complex)
    change[weights > 0] = np.expm1(family.at(1e-7 * move).log_values(used) - projected.log_values(used)) / 1e-7
    expected = jacobian.targets(np.sqrt(weights) * (change - np.average(change, weights=weights)))
    assert np.allclose(jacobian.apply(move), expected, atol=1e-3 * abs(expected).max() + 1e-4)  # Single precision.


@pytest.mark.parametrize("magnetisation", [0, 2, -4])
def test_a_symmetric_pair_product_has_an_exact_total_spin(magnetisation):
    psi = formula(random_sum(RING, pairs="singlet", magnetisation=magnetisation))
    totals = [sum(dense.pauli(8, axis, site) for site in range(8)) for axis in "xyz"]
    size = abs(magnetisation)
    assert np.allclose(sum(total @ (total @ psi) for total in totals), size * (size + 2) * psi)


def test_error_bars_cover_the_full_sum_as_often_as_they_should():
    state = nqs.train(nqs.tfi("chain:12", 1.3), steps=60, samples=256)
    sampler = state.rbm.sampler(state.hamiltonian)
    found = [sample_energy(sampler, equilibrate(sampler, seed), seed=seed, budget=2**16) for seed in range(20)]
    scores = np.array([(each.mean - dense.state_energy(state)) / each.error for each in found])
    assert 1e-3 < scipy.stats.chi2.cdf(scores @ scores, 20) < 1 - 1e-3
    assert abs(scores.mean()) < 3.5 / np.sqrt(20)


def test_a_sample_that_single_precision_spoils_has_no_weight():
    """Sites 0 and 1 hardly pair, so the first pivot is tiny wherever their spins differ."""
    f = np.random.default_rng(0).normal(size=(1, 8, 8))
    f[0, 0, 1] = f[0, 1, 0] = 1e-9
    pairs = Projected((Pairs.of(f, 0, symmetric=True),), Character.identity(8), Sector(0))
    family = ProjectedFamily(pairs)
    (block,) = start_chains(Sector(0).random_spins(400, 8, np.random.default_rng(0)), np.random.SeedSequence(0), np.inf)
    draws = family.sampler(RING, np.zeros(family.size)).draw(block, 1)
    precise, kept = local_values(pairs, RING.connections, draws.spins[0]), draws.weights[0] > 0
    distances = abs(precise - np.median(precise))
    assert 0 < (~kept).sum() <= (draws.spins[0, :, 0] != draws.spins[0, :, 1]).sum()
    assert (abs(draws.energies[0] - precise) < distances + 20 * np.median(distances))[kept].all()

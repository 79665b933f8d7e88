"""The true ground state's observables, from guides that are plainly wrong."""

import dense
import numpy as np
import pauli
import pytest
import scipy.linalg
from expectations import assert_within_bars, ground_vector, mean, observables
from sums import random_sum

from spinloom import nqs
from spinloom.core.estimates import Estimate
from spinloom.core.threads import limit_threads
from spinloom.nqs.analysis import guides, jastrow_fit
from spinloom.nqs.analysis.averaging import symmetries
from spinloom.nqs.analysis.jastrow_fit import OrderTuning
from spinloom.nqs.analysis.rare_moves import mended
from spinloom.nqs.reference.expectations import free_fermion_values
from spinloom.nqs.sampling.jastrow import Jastrow
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.wavefunctions.blur import Blur

RNG = np.random.default_rng(0)
SIGNS = nqs.Lattice.from_edges([(site, site + 1, sign) for site, sign in enumerate(RNG.choice([-1, 1], 9))])
MODELS = {
    "critical ring": nqs.tfi("chain:8", 1),
    "weak field": nqs.tfi("chain:4", 0.05),
    "random signs": nqs.tfi(SIGNS, 0.2),
    "longitudinal field": nqs.tfi("square:2x3", -2, longitudinal=0.3),
    "isotropic": nqs.heisenberg("honeycomb:2x2"),
    "easy plane": nqs.xxz(nqs.Lattice.parse("chain:8", periodic=False), 0.3),
    "parity": nqs.xyz("chain:6", jx=-1, jy=-0.4, jz=0.6),
}


def true_values(hamiltonian, data):
    """Of two ground states that rounding cannot tell apart, the one that is even under reversal."""
    psi = ground_vector(hamiltonian)
    if hamiltonian.is_ising and not hamiltonian.fields("Z").any():
        psi = (psi + psi[::-1]) / np.linalg.norm(psi + psi[::-1])
    found = observables(hamiltonian, psi, data)
    return psi, {name: value for name, value in found.items() if name not in ("variance", "v_score")}


@pytest.fixture(params=["trained", "Jastrow"])
def guide(request, monkeypatch):
    """Small systems keep their trained guide, unless any gain is enough."""
    monkeypatch.setattr(guides, "_LEAST_GAIN", 0 if request.param == "Jastrow" else np.inf)
    return request.param


@pytest.mark.parametrize("name", MODELS)
def test_a_rough_guide_gives_the_ground_state(name, guide):
    hamiltonian = MODELS[name]
    if guide == "Jastrow" and Blur.if_needed(hamiltonian):
        pytest.skip("Weak terms keep the trained guide at this size.")
    operator = nqs.Operator.parse("1 Z0\n0.5 X0 X3\n-1 Y1 Y2 Z0 Z3")
    found = nqs.measure(
        nqs.train(hamiltonian, steps=200 if name == "random signs" else 40), operators={"own": operator}, samples=4000
    )
    data, own = found.dataset, found.operators["own"]
    psi, expected = true_values(hamiltonian, data)
    assert data.method == "projection"
    assert all("frozen" in each for each in found.doubts)
    if found.doubts:
        expected = {name: expected[name] for name in ("energy", "z", "zz", "bond_zz")}
    assert ("Jastrow" in data.guide) == (guide == "Jastrow" and not found.doubts)
    assert_within_bars(data, expected, biases=2, bars=4)
    assert all(np.allclose(data[f"{name}_exact"], value, atol=1e-6) for name, value in expected.items())
    assert own.mean == pytest.approx(mean(psi, operator).real, abs=4 * own.error + 2 * own.bias)
    assert (data.zz_error + data.zz_bias).max() < 0.04


def test_a_guide_that_misjudges_rare_flips_is_mended():
    hamiltonian = nqs.tfi(nqs.Lattice.parse("chain:6", periodic=False), 0.1)
    weights = (np.eye(6, 5) + np.eye(6, 5, -1)) * [0.6, 1, 2.5, 2.5, 0.8]
    state = pauli.state_of(hamiltonian, nqs.RBM.of(weights))
    rbm, _ = mended(hamiltonian, state.rbm, nqs.sample(state, 512).astype(np.float32))
    assert np.exp(rbm.log_amplitude(1 - 2 * np.eye(6))[1:-1] - rbm.log_amplitude(np.ones(6))) == pytest.approx(
        0.025, rel=0.2
    )
    found = nqs.measure(state, samples=2000)
    data = found.dataset
    assert "frozen" in found.doubts[0]
    assert_within_bars(data, {"x": data.x_exact}, biases=2, bars=3)


def test_symmetry_gives_exact_zeros_and_equal_axes():
    assert nqs.expect(nqs.train(MODELS["random signs"], steps=20), nqs.Operator.parse("Z0"), samples=1).mean == 0
    data = nqs.measure(nqs.train(nqs.heisenberg("chain:6"), steps=20), samples=1).dataset
    assert (data.xx == data.zz).all()


def test_a_guide_with_wrong_signs_serves_by_its_size():
    hamiltonian = nqs.heisenberg("chain:6")
    guide = random_sum(hamiltonian, "real")
    state = nqs.State(hamiltonian, (), None, 0, (nqs.Rung("sum", guide, Estimate(0.0, 0.0, 1.0)),))
    data = nqs.measure(state, samples=500).dataset
    assert_within_bars(data, {name: data[f"{name}_exact"] for name in ("energy", "zz")}, biases=2)


@pytest.mark.parametrize("kind", ["RBM", "Jastrow"])
def test_a_walk_follows_the_exponential_of_the_hamiltonian(kind):
    """With their weights, walkers from s reach s' as Ψ(s') ⟨s'|e^(-τH)|s⟩/Ψ(s). The model has every kind of move."""
    hamiltonian = nqs.xyz("chain:6", jx=-1, jy=-0.4, jz=0.6) + nqs.Operator.parse("-0.7 X0\n-0.2 X3\n0.5 Z1\n2")
    spins = dense.configurations(6)
    couplings = np.triu(np.random.default_rng(0).normal(0, 0.1, (7, 7)), 1).astype(np.float32)
    guide = dense.random_rbm(hamiltonian, size=0.08) if kind == "RBM" else Jastrow(couplings + couplings.T, Sector())
    psi = np.exp(guide.log_values(spins).real)
    expected = psi * scipy.linalg.expm(-0.15 * dense.matrix(hamiltonian).toarray().real)[21] / psi[21]
    walkers = np.tile(spins[21], (40_001, 1)).astype(np.int8)
    weights = np.exp(guides.walk_under(hamiltonian, guide)(walkers, 0.15, np.random.default_rng(0)).log_weights)
    arrivals = (walkers @ spins.T == 6) * weights[:, None]
    assert (abs(arrivals.mean(axis=0) - expected) < (4.5 * arrivals.std(axis=0) + 0.05) / np.sqrt(len(walkers))).all()


def test_tuning_gives_a_guide_the_order_that_is_asked_for(monkeypatch):
    monkeypatch.setattr(jastrow_fit, "_LARGEST_TUNING", np.inf)
    hamiltonian = nqs.tfi("chain:10")
    spins = dense.configurations(10)
    flat = Jastrow(np.zeros((11, 11), np.float32), Sector())
    ordered = np.random.default_rng(0).choice(spins, 2000, p=ground_vector(hamiltonian) ** 2)
    tuning = OrderTuning(flat, symmetries(hamiltonian, Sector()), ordered)
    features = tuning.features(spins)
    drift = 0.2 * features.std(axis=0)
    psi = np.exp(tuning.tuned(features, drift).log_values(spins).real)
    assert np.average(features, 0, psi) - features.mean(axis=0) == pytest.approx(drift, rel=0.3)
    assert np.allclose(psi, psi[::-1])


def test_threads_and_exact_values_do_not_change_a_projection(guide):
    state = nqs.train(nqs.tfi("chain:6", 1.5), steps=20)

    def run(threads):
        with limit_threads(threads):
            return nqs.measure(state, samples=1, exact=threads > 1).dataset

    alone, other = run(1), run(3)
    assert alone.identical(other.drop_vars([name for name in other if name.endswith("_exact")]))


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("sites", [6, 7])
def test_free_fermions_match_dense_matrices(sites, periodic):
    rng, lattice = np.random.default_rng(sites), nqs.Lattice.parse(f"chain:{sites}", periodic=periodic)
    order = rng.choice([-1, 1], sites)
    zz = [(i, j, -rng.uniform(0.5, 1.5) * order[i] * order[j]) for i, j in lattice.edges]
    hamiltonian = nqs.Hamiltonian.from_terms(lattice, zz=zz, x=list(enumerate(rng.normal(size=sites))))
    state = pauli.random_state(hamiltonian)
    data = nqs.measure(state, origin=2, region=[1, 2, 3], variational=True, exact=False, samples=1).dataset
    expected = observables(hamiltonian, ground_vector(hamiltonian), data)
    found = free_fermion_values(hamiltonian, 2, np.array([1, 2, 3]))
    for name in ("x", "zz", "xx", "yy", "renyi2"):
        assert np.allclose(found[name], expected[name], atol=1e-7), name


@pytest.mark.slow
def test_the_critical_ring_has_its_true_long_range_order():
    found = nqs.measure(nqs.train(nqs.tfi("chain:64", 1)))
    data = found.dataset
    names = ("magnetisation_squared", "magnetisation_x", "zz", "renyi2")
    assert_within_bars(data, {name: data[f"{name}_exact"] for name in names}, biases=2, bars=3)
    assert (3 * data.zz_error + 2 * data.zz_bias)[32] < 0.1 * data.zz_exact[32]
    assert found["exponent"].mean == pytest.approx(0.25, abs=0.04)

from dataclasses import replace

import dense
import numpy as np
import pytest
import scipy.stats

from spinloom import nqs
from spinloom.core.estimates import estimate
from spinloom.nqs.system.connections import single_flips
from spinloom.nqs.wavefunctions import chains as streams
from spinloom.nqs.wavefunctions.chains import start_chains
from spinloom.nqs.wavefunctions.rbm import kernels
from spinloom.nqs.wavefunctions.rbm.couplings import Couplings, Field
from spinloom.nqs.wavefunctions.rbm.families import FourierFamily
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.rbm.moves import Moves, RingFlips
from spinloom.nqs.wavefunctions.rbm.ring import RingSampler
from spinloom.nqs.wavefunctions.rbm.sampler import RBMSampler

MODELS = [
    nqs.tfi("chain:6", 0.8),
    nqs.tfi("square:2x3", -1.3, coupling=-0.7, longitudinal=0.4),
    nqs.heisenberg("chain:7"),
    nqs.xxz("triangular:2x3", -0.6, field=0.5),
    nqs.model("xxz", "square:2x3", periodic=False, delta=2, longitudinal=0.3),
    nqs.j1j2("square:2x4", 0.4),
]


def random_spins(rbm, count, rng):
    return rbm.sector.random_spins(count, rbm.sites, rng)


def one_block(spins):
    return start_chains(spins, np.random.SeedSequence(0), np.inf)[0]


def draw(hamiltonian, rbm, spins, sweeps, measure):
    """Measurements shaped (chains, sweeps)."""
    return np.array([measure(each) for each in RBMSampler(hamiltonian, rbm).walk(one_block(spins), sweeps)]).T


def test_fast_tanh_is_as_good_as_single_precision_allows():
    x = np.linspace(-12, 12, 100_001, dtype=np.float32)[None]
    assert abs(kernels.tanh_single(x, 0 * x[0]) - np.tanh(x.astype(float))).max() < 4e-7


@pytest.mark.parametrize("shape", [(5,), (3, 4)])
def test_filters_spread_by_translation(shape):
    filters = np.random.default_rng(0).normal(size=(2, *shape))
    cells = list(np.ndindex(shape))
    expected = [[w[tuple(np.subtract(i, j) % shape)] for w in filters for j in cells] for i in cells]
    assert np.array_equal(RBM.of(filters, translation=True).W, expected)


@pytest.mark.parametrize("shape", [(101,), (10, 12)])
def test_fft_couplings_match_the_matrix(shape):
    rng = np.random.default_rng(0)
    rbm = RBM.of(rng.normal(0, 0.05, (2, *shape)), translation=True)
    couplings, spins, hidden = Couplings(rbm), random_spins(rbm, 3, rng), rng.normal(size=(3, rbm.hidden))
    assert couplings.uses_fft
    assert np.allclose(couplings.to_hidden(Field(spins)), spins @ rbm.W, atol=1e-5)
    assert np.allclose(couplings.to_visible(Field(hidden)), hidden @ rbm.W.T, atol=1e-5)


@pytest.mark.parametrize("hamiltonian", MODELS, ids=repr)
@pytest.mark.parametrize("imaginary", [False, True])
@pytest.mark.parametrize("size", [0.15, 0.6])
def test_local_energy_matches_the_dense_matrix(hamiltonian, imaginary, size):
    rbm = dense.random_rbm(hamiltonian, imaginary=imaginary, size=size, translation=hamiltonian.lattice.periodic)
    psi = dense.wave_function(rbm)
    sampler = RBMSampler(hamiltonian, rbm)
    local = sampler.local_energy(sampler.couplings.evaluate(Field(dense.configurations(rbm.visible)[psi != 0])))
    expected = (dense.matrix(hamiltonian) @ psi)[psi != 0]
    assert np.linalg.norm(local * psi[psi != 0] - expected) < (1e-5 if size < 0.5 else 1e-4) * np.linalg.norm(expected)


@pytest.mark.parametrize("hamiltonian", MODELS, ids=repr)
@pytest.mark.parametrize("imaginary", [False, True])
def test_samples_follow_the_squared_amplitude(hamiltonian, imaginary):
    rbm = dense.random_rbm(hamiltonian, imaginary=imaginary, size=0.1)
    start = random_spins(rbm, 20_000, np.random.default_rng(0))
    last = draw(hamiltonian, rbm, start, 25, lambda samples: dense.index_of(samples.spins.values))[:, -1]
    expected = len(last) * abs(dense.wave_function(rbm)) ** 2
    counts = np.bincount(last, minlength=len(expected))
    assert not counts[expected == 0].any()
    assert scipy.stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


@pytest.mark.parametrize(("alpha", "tolerance"), [(1, 1e-4), (1, 1e-7), (2, 1e-6)])
def test_series_on_the_ring_matches_the_direct_product(alpha, tolerance):
    rng, distance = np.random.default_rng(0), np.minimum(np.arange(601), np.arange(601, 0, -1))
    filters = 0.5 / (1 + distance**2) * rng.uniform(0.5, 1, (alpha, 601)) + 0.4 / 601
    couplings = Couplings(RBM.of(filters, np.array(0.1), rng.normal(0, 0.1, alpha), translation=True))
    samples = couplings.evaluate(Field(random_spins(couplings.rbm, 20, rng)))
    series = RingFlips.if_cheaper(couplings, tolerance).ratios(samples)
    assert np.allclose(series, Moves(couplings, single_flips(601)).ratios(samples), rtol=tolerance + 1e-5, atol=0)


@pytest.mark.parametrize("dtype", [float, complex])
def test_one_chain_with_zero_weights_changes_parity(dtype):
    rbm = RBM.of(np.zeros((6, 6), dtype))
    parity = estimate(draw(nqs.tfi("chain:6"), rbm, np.ones((1, 6)), 4000, lambda s: s.spins.values.prod(axis=1)))
    assert abs(parity.mean) < 5 / np.sqrt(4000)


def test_huge_weights_do_not_overflow():
    rbm, up = RBM.of(np.full((1, 8), 200.0), translation=True), np.ones((1, 8))
    sampler = RBMSampler(nqs.tfi("chain:8"), rbm)
    assert rbm.log_amplitude(up) == pytest.approx(8 * 1600)
    assert sampler.local_energy(sampler.couplings.evaluate(Field(up))) == pytest.approx(-8)
    assert (draw(nqs.tfi("chain:8"), rbm, up, 5, sampler.local_energy) == -8).all()


def test_random_bits_are_those_of_numpys_sfc64():
    generators = [np.random.SFC64(seed) for seed in range(streams.GENERATORS)]
    state = np.column_stack([generator.state["state"]["state"] for generator in generators]).copy()
    halves = [streams.fill_random(state, streams.random_space(count)) for count in (5, 2000)]
    bits = np.concatenate(halves).view(np.uint64).reshape(-1, len(generators))
    assert np.array_equal(bits.T, [generator.random_raw(len(bits)) for generator in generators])


def even_filter(length):
    distance = np.minimum(np.arange(length), np.arange(length, 0, -1))
    return RBM.of([0.5 / (1 + 2 * distance**2) + 0.3 / length], translation=True)


@pytest.mark.parametrize("length", [2, 3, 8, 30, 49, 64, 1000])
@pytest.mark.parametrize(("for_gradient", "tolerance"), [(False, 3e-6), (True, 1e-3)])
def test_fused_ring_measures_what_the_plain_sampler_does(length, for_gradient, tolerance):
    rbm = even_filter(length)
    rbm = replace(rbm, sign_sites=np.full(length, length % 2 == 1))
    hamiltonian = nqs.tfi(f"chain:{length}", 0.7, coupling=1.3)
    second = [(i, (i + 2) % length, 0.4) for i in range(length) if length > 2]
    hamiltonian = 1e30 * (hamiltonian + nqs.Hamiltonian.from_terms(hamiltonian.lattice, zz=second) + 0.5)
    block = one_block(random_spins(rbm, 21, np.random.default_rng(0)))
    energies, _, [(rows,)], _ = RingSampler(hamiltonian, rbm, for_gradient=for_gradient).draw(block, 3)
    plain = RBMSampler(hamiltonian, rbm)
    samples = plain.couplings.evaluate(Field(block.spins))
    assert np.allclose(energies[-1], plain.local_energy(samples), rtol=0, atol=length * 1e30 * tolerance)
    if for_gradient:
        assert np.allclose(block.kept, samples.tanh.values, atol=2e-6)
        assert np.allclose(rows[-21:], FourierFamily(rbm, False, True).rows(samples)[0], rtol=1e-5, atol=2e-5)


def test_fused_ring_follows_the_squared_amplitude():
    rbm = even_filter(6)
    block = one_block(random_spins(rbm, 40_000, np.random.default_rng(0)))
    spins, _ = RingSampler(nqs.tfi("chain:6"), rbm).sample(block, 60)
    counts = np.bincount(dense.index_of(spins), minlength=64)
    assert scipy.stats.chisquare(counts, counts.sum() * dense.wave_function(rbm) ** 2).pvalue > 1e-3

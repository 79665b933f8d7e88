from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
from pauli import state_of

from spinloom import nqs

RNG = np.random.default_rng(0)


def peaked(*shape):
    filters = np.random.default_rng(0).normal(0.01, 0.005, (1, *shape))
    filters.flat[0] = 0.6
    return filters


def weights_of(hamiltonian, filters):
    return nqs.weights(state_of(hamiltonian, nqs.RBM.of(filters, translation=True)))


@pytest.mark.parametrize(
    ("length", "first", "last"), [(32, 14, 18), (256, 112, 144), (20, 9, 11), (7, 3, 4), (2, 1, 1)]
)
def test_the_tail_is_the_papers_whatever_the_origin_and_sign(length, first, last):
    filters = peaked(length)
    found = weights_of(nqs.tfi(f"chain:{length}"), -np.roll(filters, 5))
    assert found.tail.mean == pytest.approx(filters[0, first : last + 1].mean())
    np.testing.assert_allclose(found.dataset["map"], filters[0])
    np.testing.assert_allclose(found.dataset.filters, filters)
    assert found.dataset.profile[1] == pytest.approx((filters[0, 1] + filters[0, -1]) / 2)


def test_idle_filters_have_no_say_and_equal_ones_add_in_squares():
    ring, one = nqs.tfi("chain:32"), peaked(32)
    tail = weights_of(ring, one).tail.mean
    assert weights_of(ring, np.vstack([one, 1e-4 * one[:, ::-1]])).tail.mean == pytest.approx(tail)
    assert weights_of(ring, np.vstack([one, -np.roll(one, 3)]) / np.sqrt(2)).tail.mean == pytest.approx(tail)


def test_an_antiferromagnet_has_the_tail_of_its_ferromagnet():
    staggered = np.roll(peaked(32) * (-1) ** np.arange(32), 3)
    found = weights_of(nqs.tfi("chain:32", coupling=-1), staggered)
    assert found.tail.mean == pytest.approx(weights_of(nqs.tfi("chain:32"), peaked(32)).tail.mean)


@pytest.mark.parametrize("lattice", ["chain:12", "square:4x6", "triangular:6x6"])
def test_a_dense_copy_with_shuffled_units_gives_the_same_result(lattice):
    hamiltonian = nqs.tfi(lattice)
    rbm = nqs.RBM.of(peaked(*hamiltonian.lattice.shape), translation=True)
    dense = nqs.RBM.of(RNG.permutation(rbm.W, axis=1) * RNG.choice([-1, 1], rbm.hidden))
    first, second = (nqs.weights(state_of(hamiltonian, each)).dataset for each in (rbm, dense))
    for name in ("w_tail", "profile", "map"):
        np.testing.assert_allclose(first[name], second[name])


@pytest.mark.parametrize(
    ("lattice", "squares"),
    [
        (nqs.Lattice.parse("square:4x4"), [0, 1, 2, 4, 5, 8]),
        (nqs.Lattice.parse("triangular:6x6"), [0, 1, 3, 4, 7, 9, 12]),
        (nqs.Lattice.parse("chain:4", periodic=False), [0, 1, 4, 9]),
        (nqs.Lattice.from_edges([(0, 1), (0, 2), (0, 3)]), [0, 1, 4]),
    ],
)
def test_distances(lattice, squares):
    found = nqs.weights(state_of(nqs.tfi(lattice), nqs.RBM.of(0.5 * np.eye(lattice.sites) + 0.01))).dataset
    np.testing.assert_allclose(found.distance**2, squares)
    np.testing.assert_allclose(found.profile, [0.51] + [0.01] * (len(squares) - 1))
    assert found.w_tail == pytest.approx(0.01)


@pytest.mark.parametrize("memory", [0, 0.7])
def test_the_error_matches_the_scatter_of_correlated_training_noise(memory):
    rng, tails = np.random.default_rng(0), []
    for _ in range(100):
        noise = scipy.signal.lfilter([1e-3], [1, -memory], rng.normal(size=(64, 1, 16)), axis=0)[32:]
        state = state_of(nqs.tfi("chain:16"), nqs.RBM.of(peaked(16) + noise.mean(axis=0), translation=True))
        tails.append(nqs.weights(state, replace(state.branches[0], late_weights=peaked(16) + noise)).tail)
    ratio = np.std([tail.mean for tail in tails]) / np.mean([tail.error for tail in tails])
    assert ratio == pytest.approx(1, abs=4 / np.sqrt(200))


def test_zero_weights_have_no_tail():
    assert nqs.weights(state_of(nqs.tfi("chain:4"), nqs.RBM.of(np.zeros((4, 4))))).tail.mean == 0


@pytest.mark.parametrize("lattice", ["chain:16", "triangular:4x6"])
def test_the_command(cli, lattice):
    hamiltonian = nqs.tfi(lattice)
    state = state_of(hamiltonian, nqs.RBM.of(peaked(*hamiltonian.lattice.shape), translation=True))
    state.save("state.nc")
    result = cli("nqs weights state.nc --out w.nc --figure w.png --json")
    assert result.json["w_tail"] == nqs.weights(state).tail.mean == nqs.Weights.load("w.nc").tail.mean
    assert Path("w.png").stat().st_size > 10_000


def test_a_file_of_version_1_opens():
    saved = nqs.Weights.load(Path(__file__).parents[1] / "data" / "weights-v1.nc")
    assert saved.scaled_tail.mean == pytest.approx(0.17)


@pytest.mark.parametrize(
    "command", ["weights short.nc", "thermal short.nc --temperatures 1", "export short.nc --out short.npz"]
)
def test_the_doubts_of_a_state_carry_on(cli, command):
    nqs.train(nqs.tfi("chain:8", 1.5), steps=3).save("short.nc")
    run = cli(f"nqs {command}")
    assert run.status == 3
    assert "not converged" in run.err

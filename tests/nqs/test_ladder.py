from dataclasses import astuple

import dense
import numpy as np
import pytest
from models import GENERAL

from spinloom import InputError, nqs
from spinloom.core.threads import limit_threads
from spinloom.nqs.recipes import train as recipe
from spinloom.nqs.recipes.broken_symmetry import broken_symmetry
from spinloom.nqs.reference import exact_states

RING = nqs.j1j2("chain:10", 0.3)
FERRIMAGNET = nqs.heisenberg(nqs.Lattice.from_edges([(0, 2), (0, 3), (0, 4), (1, 4), (1, 5), (1, 6), (1, 7), (2, 3)]))


def assert_within(state, accuracy):
    summed, exact = dense.state_energy(state), dense.ground_energy(state.hamiltonian)
    assert state.energy.mean == pytest.approx(summed, abs=5 * state.energy.error + 1e-9)
    assert summed - exact <= accuracy * state.hamiltonian.error_scale(exact)
    assert state.converged


@pytest.mark.parametrize("lattice", ["triangular:4x4", "kagome:2x2"])
def test_frustrated_clusters_get_the_right_phase_without_exact_diagonalisation(lattice, monkeypatch):
    hamiltonian = nqs.heisenberg(lattice)
    with monkeypatch.context() as patch:
        patch.setattr(recipe, "exact_energy", lambda *_: None)
        patch.setattr(exact_states, "lanczos", None)
        state = nqs.train(hamiltonian)
    exact = nqs.exact(hamiltonian, state)
    assert state.energy.mean == pytest.approx(exact.rbm_energy, abs=1e-8)
    assert exact.fidelity > 0.99
    assert state.energy.mean - exact.energy < min(1e-4 * abs(exact.energy), 10 * state.energy_bias + 1e-8)


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))])
def test_a_rough_answer_finds_a_ground_state_whose_bonds_differ_from_those_at_zero_momentum(seed):
    state = nqs.train(nqs.heisenberg("kagome:2x3"), accuracy=1e-3, seed=seed)
    assert state.wave_function.character.momentum == (1, 0)
    assert state.relative_error < 1e-3


@pytest.mark.parametrize(
    "hamiltonian",
    [
        FERRIMAGNET,
        nqs.heisenberg(nqs.Lattice.from_edges([(0, leaf) for leaf in range(1, 6)])),
        nqs.heisenberg("chain:7"),
        nqs.j1j2("chain:6", 0.3, longitudinal=2.5),
        nqs.model("tfi", "chain:6", periodic=False),
        GENERAL["ring exchange"],
        GENERAL["Dzyaloshinskii-Moriya along x"],
        1e-9 * RING + 5e-7,
    ],
    ids=repr,
)
def test_defaults_reach_their_accuracy_in_every_kind_of_sector(hamiltonian):
    assert_within(nqs.train(hamiltonian), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERAL)
def test_any_hamiltonian_reaches_a_thousandth(name):
    assert_within(nqs.train(GENERAL[name]), 1e-3)


@pytest.mark.parametrize("ansatz", ["projected", "pairs", "product"])
def test_each_ansatz_can_be_named_and_survives_its_file(ansatz, tmp_path):
    state = nqs.train(nqs.xxz("chain:6", 0.5), ansatz=ansatz, steps=60, samples=64)
    assert_within(state, 1e-3)
    spins = dense.configurations(6)
    assert np.allclose(np.concatenate([state.amplitudes(part) for part in np.split(spins, 8)]), state.amplitudes(spins))
    state.save(tmp_path / "state.nc")
    loaded = nqs.State.load(tmp_path / "state.nc")
    assert repr(loaded) == repr(state)
    assert np.array_equal(loaded.amplitudes(dense.configurations(6)), state.amplitudes(dense.configurations(6)))


def test_a_fixed_momentum_and_magnetisation_give_that_sectors_lowest_level(cli):
    run = cli("nqs train --model heisenberg --lattice chain:8 --magnetisation 2 --momentum 3 --json")
    assert run.status == 0
    assert run.json["exact_energy"] > dense.ground_energy(nqs.heisenberg("chain:8")) + 1
    assert run.json["energy"] == pytest.approx(run.json["exact_energy"], rel=1e-4)
    state, spins = nqs.State.load("state.nc"), dense.configurations(8)
    assert np.allclose(
        state.amplitudes(np.roll(spins, 1, axis=1)), np.exp(2j * np.pi * 3 / 8) * state.amplitudes(spins)
    )
    assert "--ansatz rbm" in cli("nqs weights state.nc").err


def test_the_ring_stays_on_the_papers_rbm_until_it_is_asked_to_climb():
    plain = nqs.train(nqs.tfi("chain:10", 1))
    assert [rung.name for rung in plain.rungs] == ["plain RBM"]
    climbed = nqs.train(plain.hamiltonian, start=plain, accuracy=1e-5)
    assert climbed.rbm is plain.rbm
    assert_within(climbed, 1e-5)


def test_an_accuracy_that_is_missed_is_status_3(cli):
    run = cli("nqs train --model j1j2 --lattice chain:18 --j2 0.9 --accuracy 1e-9 --time 0.5 --json")
    assert run.status == 3
    assert "more than 1e-09" in run.err
    assert run.json["energy_bias"] > 0


def test_one_seed_gives_one_ladder_whatever_the_threads_and_the_interruptions(tmp_path):
    whole = []
    with limit_threads(1):
        straight = nqs.train(RING, accuracy=1e-9, seed=3, progress=lambda *call: whole.append(call))
    assert whole[-1][0] == "Climbing"
    for stop in (30, 100, len(whole) - 140):  # The last falls where the solver remembers earlier steps.
        calls = iter(range(stop))
        with pytest.raises(StopIteration):
            nqs.train(RING, accuracy=1e-9, seed=3, checkpoint=tmp_path / "run.npz", progress=lambda *_: next(calls))  # noqa: B023
    steps = []
    resumed = nqs.train(
        RING, accuracy=1e-9, seed=3, checkpoint=tmp_path / "run.npz", progress=lambda *call: steps.append(call)
    )
    assert [astuple(rung.energy) for rung in resumed.rungs] == [astuple(rung.energy) for rung in straight.rungs]
    again = []
    nqs.train(RING, accuracy=1e-9, seed=3, checkpoint=tmp_path / "run.npz", progress=lambda *call: again.append(call))
    assert steps
    assert not again


def test_a_plainly_broken_symmetry_is_named():
    chain = nqs.model("tfi", "chain:8", field=0.3, periodic=False)
    assert "reverses all spins" in broken_symmetry(chain, nqs.RBM.of(np.zeros((8, 8)), a=2), 0)
    assert broken_symmetry(chain, nqs.RBM.of(np.ones((8, 1))), 0) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 2, "ansatz": "pairs"}, "plain RBM alone"),
        ({"ansatz": "rbm", "momentum": 0}, "plain RBM alone"),
        ({"accuracy": 0}, "relative accuracy"),
        ({"time": float("nan")}, "time above 0"),
        ({"ansatz": "pair"}, "Did you mean 'pairs'"),
        ({"momentum": (0, 1)}, "1 whole number"),
        ({"magnetisation": 10, "momentum": 1}, "No state"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        nqs.train(RING, **options)


def test_a_symmetric_rbm_in_the_wrong_phase_is_status_3(cli):
    run = cli("nqs train --model heisenberg --lattice triangular:4x4 --symmetry translation --alpha 2 --json")
    assert run.status == 3
    assert not run.json["converged"]
    assert "above the exact one" in run.err

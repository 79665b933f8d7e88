import tracemalloc

import dense
import numpy as np
import pytest
from models import GENERAL

from spinloom import InputError, nqs
from spinloom.core.threads import limit_threads
from spinloom.nqs.recipes.ansatz import Ansatz
from spinloom.nqs.recipes.denoising import denoised
from spinloom.nqs.recipes.plain_rbm import PlainRBM
from spinloom.nqs.recipes.starts import Start
from spinloom.nqs.training import solver
from spinloom.nqs.training.stopping import Plateau, Status


def descent_from(hamiltonian, start, samples):
    return PlainRBM(hamiltonian, Ansatz.suited_to(hamiltonian, 1, None, None, None), samples).descent(start, 0)


def assert_honest(state, within):
    """The energy is that of the saved weights, and they are `within` a relative distance of the ground state."""
    summed, exact = dense.state_energy(state), dense.ground_energy(state.hamiltonian)
    assert state.energy.mean == pytest.approx(summed, abs=5 * state.energy.error + 2e-6 * abs(exact))
    assert summed - exact <= within * abs(exact)


@pytest.mark.parametrize(("field", "optimum", "tail"), [(0.9, -19.43223540, 0.1546), (1.1, -21.49372630, 0.0452)])
def test_defaults_reach_the_optimum_of_the_ring(field, optimum, tail):
    """The optima are from full sums and BFGS."""
    state = nqs.train(nqs.tfi("chain:16", field))
    assert state.converged
    assert dense.energy(state.hamiltonian, state.rbm) == pytest.approx(optimum, rel=1e-5)
    assert state.energy.error < 2e-5 * abs(optimum)
    assert nqs.weights(state).scaled_tail.mean == pytest.approx(tail, abs=0.01)


STAR = nqs.Lattice.from_edges([(0, leaf) for leaf in range(1, 6)])
DIMERS = nqs.Lattice.from_edges([(0, 1), (2, 3), (4, 5)])


@pytest.mark.parametrize(
    ("hamiltonian", "alpha", "within"),
    [
        (nqs.tfi("chain:2"), 1, 1e-4),
        (nqs.tfi("chain:6", 1), 1, 2e-3),
        (nqs.tfi("chain:6", -1), 1, 2e-3),
        (nqs.tfi("chain:8", 0), 1, 1e-4),
        (nqs.tfi("chain:7", 1.5, coupling=-1), 1, 2e-3),
        (nqs.tfi("chain:8", 0.05), 1, 2e-5),
        (nqs.tfi("chain:8", 30), 1, 1e-5),
        (1e-6 * nqs.tfi("chain:8", 0.7, coupling=-1), 1, 2e-3),
        (nqs.tfi("square:3x3", 2, longitudinal=-0.3), 1, 1e-3),
        (nqs.model("tfi", "chain:8", periodic=False), 1, 1e-3),
        (nqs.heisenberg("chain:8"), 1, 1e-3),
        (nqs.heisenberg("chain:8", longitudinal=2.5), 1, 1e-2),
        (nqs.heisenberg(DIMERS), 2, 1e-2),
        (nqs.xxz("chain:8", -1.5), 1, 1e-6),
        (nqs.xxz(STAR, 3), 1, 1e-3),
        (nqs.heisenberg(STAR) + nqs.Hamiltonian.from_terms(STAR, z=[(0, -3)]), 1, 1e-3),
        (nqs.xxz("chain:6", 0.5, field=1), 2, 2e-2),
        (nqs.heisenberg("chain:5"), 3, 2e-2),
        (nqs.j1j2("chain:6", 0.8), 3, 2e-2),
        (nqs.heisenberg("triangular:3x3"), 2, 2e-2),
    ],
    ids=repr,
)
def test_every_kind_of_model_trains_to_its_ground_state(hamiltonian, alpha, within):
    assert_honest(nqs.train(hamiltonian, alpha=alpha, steps=240, samples=512), within)


@pytest.mark.parametrize("seed", range(3))
def test_random_hamiltonians_get_the_energy_of_their_weights(seed):
    rng, pairs = np.random.default_rng(seed), [(i, j) for i in range(5) for j in range(i)]
    hamiltonian = nqs.Hamiltonian.from_terms(
        "chain:5",
        zz=[(*pair, rng.normal()) for pair in pairs],
        exchange=[(*pair, rng.normal()) for pair in pairs[::2]],
        x=[(i, rng.normal()) for i in range(5)],
        z=[(i, rng.normal()) for i in range(5)],
    )
    assert_honest(nqs.train(hamiltonian, alpha=3, steps=240, samples=512), 2e-2)


@pytest.mark.parametrize("name", GENERAL)
def test_a_plain_rbm_trains_on_any_hamiltonian(name):
    assert_honest(nqs.train(GENERAL[name], alpha=2, steps=120, samples=256), 5e-2)


@pytest.mark.parametrize("lattice", ["chain:4", "square:3x3", "chain:24"])
def test_a_weak_field_still_gets_its_second_order_energy(lattice):
    hamiltonian = nqs.tfi(lattice, 0.05)
    classical = -len(hamiltonian.lattice.edges)
    energy = nqs.train(hamiltonian, steps=200, samples=512).energy
    exact = nqs.exact(hamiltonian).energy
    assert exact - 4 * energy.error < energy.mean < exact + 0.03 * (classical - exact)
    assert energy.variance > 0


def test_training_stops_at_once_at_zero_variance():
    state = nqs.train(nqs.tfi("chain:8", 0, coupling=-1, longitudinal=1.9))
    assert state.energy.mean == pytest.approx(-8, abs=1e-3)
    assert len(state.branches[0].history) <= 320


@pytest.mark.parametrize("hamiltonian", [nqs.tfi("chain:128", 1.5), nqs.j1j2("chain:8", 0.5)], ids=repr)
def test_one_seed_gives_one_result_whatever_the_threads(hamiltonian):
    states = []
    for threads in (1, 3):
        with limit_threads(threads):
            states.append(nqs.train(hamiltonian, alpha=2, steps=20, samples=2048, seed=5))
    assert states[0].energy == states[1].energy
    assert np.array_equal(states[0].rbm.weights, states[1].rbm.weights)


@pytest.mark.parametrize("hamiltonian", [nqs.tfi("chain:8", 1.5), nqs.j1j2("chain:8", 0.5)], ids=repr)
def test_a_resumed_run_is_the_run_itself(hamiltonian, tmp_path):
    straight = nqs.train(hamiltonian, steps=50)
    nqs.train(hamiltonian, steps=23, checkpoint=tmp_path / "run.npz")
    resumed = nqs.train(hamiltonian, steps=50, checkpoint=tmp_path / "run.npz")
    assert np.array_equal(resumed.rbm.weights, straight.rbm.weights)
    assert resumed.energy == straight.energy
    with pytest.raises(InputError, match="at least the 50 steps"):
        nqs.train(hamiltonian, steps=30, checkpoint=tmp_path / "run.npz")
    with pytest.raises(InputError, match="not a checkpoint of this"):
        nqs.train(hamiltonian, steps=50, seed=1, checkpoint=tmp_path / "run.npz")


def test_a_winner_that_was_given_up_runs_to_its_end(monkeypatch):
    verdict, judged = Plateau.verdict, []

    def beats_the_first_two(rule, descent, *others):
        judged.append(descent)
        return Status.BEATEN if len(judged) <= 2 else verdict(rule, descent, *others)

    monkeypatch.setattr(Plateau, "verdict", beats_the_first_two)
    state = nqs.train(nqs.tfi("chain:8", 1.5))
    assert state.converged
    assert_honest(state, 1e-4)


def test_training_goes_on_from_a_saved_state_and_can_widen_it():
    first = nqs.train(nqs.tfi("chain:10", 1), steps=100)
    wider = nqs.train(first.hamiltonian, start=first, alpha=2, symmetry="none", steps=120)
    assert wider.branches[0].history[0] == pytest.approx(first.energy.mean, rel=1e-2)
    assert wider.rbm.W.shape == (10, 20)
    assert dense.energy(wider.hamiltonian, wider.rbm) < dense.energy(first.hamiltonian, first.rbm)
    assert_honest(nqs.train(nqs.tfi("chain:10", -1.1), start=first, steps=60), 2e-3)


@pytest.mark.parametrize("translation", [True, False])
def test_zero_weights_and_few_samples_give_a_finite_step(translation):
    rbm = nqs.RBM.of(np.zeros((2, 8) if translation else (8, 16)), translation=translation)
    descent = descent_from(nqs.tfi("chain:8"), Start.of("zero", rbm, biases=True), 4)
    for _ in range(5):
        descent.step()
    assert np.isfinite(descent.position).all()
    assert descent.position.any()


def test_a_failed_solve_keeps_the_last_good_weights(monkeypatch):
    rbm = dense.random_rbm(nqs.tfi("chain:6"))
    descent = descent_from(nqs.tfi("chain:6"), Start.of("random", rbm, biases=True), 64)
    monkeypatch.setattr(
        solver, "natural_gradient", lambda jacobian, *_: np.full(jacobian.parameters, np.nan, "float32")
    )
    descent.step()
    assert np.array_equal(descent.wave_function.weights, rbm.weights)


def test_memory_does_not_grow_as_samples_times_sites_squared():
    rbm = nqs.RBM.of(0.5 * np.eye(1, 256), translation=True)
    descent = descent_from(nqs.tfi("chain:256"), Start.of("peak", rbm, biases=False, even=True), 100_000)
    tracemalloc.start()
    descent.step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 100_000 * 256


def test_denoising_removes_noise_and_leaves_a_clean_profile_alone():
    distance = np.minimum(np.arange(256), np.arange(256, 0, -1))
    truth = 0.5 / (1 + distance**2) + 0.2 / 256
    noisy = truth + np.random.default_rng(0).normal(0, 1e-3, (16, 129))[:, distance]
    assert np.std(denoised(noisy).mean(axis=0) - truth) < 0.6 * np.std(noisy.mean(axis=0) - truth)
    assert np.allclose(denoised(np.tile(truth, (16, 1))), truth, rtol=0, atol=1e-12)


def test_the_command_reports_a_run_that_has_not_converged(cli):
    short = cli("nqs train --lattice chain:8 --field 1.5 --steps 3 --out short.nc --json")
    assert (short.status, short.json["converged"]) == (3, False)
    assert "not converged" in short.err
    assert nqs.State.load("short.nc").energy.mean == short.json["energy"]
    full = cli("nqs train --model TFI --lattice chain:8 --field 1.5 --out full.nc --json")
    assert (full.status, full.json["converged"]) == (0, True)
    assert full.json["exact_energy"] == pytest.approx(dense.ground_energy(nqs.tfi("chain:8", 1.5)))


def test_real_weights_under_a_sign_problem_are_never_silent(cli):
    forced = cli("nqs train --model heisenberg --lattice chain:3 --real")
    assert forced.status == 3
    assert "sign problem" in forced.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--alpha 0", "alpha"),
        ("--steps -1", "steps"),
        ("--samples 1", "samples"),
        ("--samples 9999999999", "samples"),
        ("--open --symmetry translation", "periodic"),
        ("--magnetisation 0", "conserves"),
        ("--model heisenberg --magnetisation 1", "steps of 2"),
        ("--lattice square:200x200", "hidden units"),
        ("--out .", "folder"),
        ("--start missing.nc", "found nothing"),
    ],
)
def test_bad_options_exit_with_2(cli, options, message):
    refused = cli(f"nqs train --lattice chain:8 {options}")
    assert refused.status == 2
    assert message in refused.err

import tracemalloc
from functools import partial
from pathlib import Path

import dense
import numpy as np
import pauli
import pytest
import scipy.stats
from expectations import assert_within_bars, ground_vector, mean, observables, vector_of
from models import GENERAL
from sums import random_rbm, random_sum

from spinloom import nqs
from spinloom.core.estimates import Estimate
from spinloom.core.threads import limit_threads
from spinloom.nqs.analysis import variational as sampling
from spinloom.nqs.analysis.pure import can_project

DATA = Path(__file__).parents[1] / "data"
OPEN_SQUARE = nqs.Lattice.parse("square:2x3", periodic=False)
GRAPH = nqs.Lattice.from_edges([(0, 1, 1), (1, 2, -0.5), (0, 2, 2), (2, 3, 1), (3, 4, 1)])
LOPSIDED = nqs.Operator.parse("0.3 X0\n2j Y1 Y2\n1 X0 Y2 Z3\n0.5 X0 X1 Y3 Y4\n1 Z1\n7")
measure = partial(nqs.measure, variational=True, exact=False)


def summed_state(hamiltonian, *factors, **options):
    rung = nqs.Rung("sum", random_sum(hamiltonian, *factors, **options), Estimate(0.0, 0.0, 1.0))
    return nqs.State(hamiltonian, (), None, 0, (rung,))


STATES = {
    "tied": lambda: pauli.random_state(nqs.tfi("chain:6", -1), size=0.15, translation=True),
    "complex": lambda: pauli.random_state(nqs.tfi("chain:5", longitudinal=0.3), size=0.15, is_complex=True),
    "open": lambda: pauli.random_state(nqs.tfi(OPEN_SQUARE, 2), size=0.15),
    "sector": lambda: pauli.random_state(nqs.xxz("square:2x3", 0.5), size=0.15, magnetisation=0),
    "graph": lambda: pauli.random_state(nqs.heisenberg(GRAPH, field=0.5), size=0.15),
    "placed": lambda: pauli.random_state(nqs.tfi(GRAPH.placed([(0, 0), (1, 0), (0, 1), (1, 2), (2, 2)])), size=0.15),
    "weak field": lambda: pauli.random_state(nqs.tfi("chain:5", 0.05), size=0.15),
    "parity": lambda: pauli.state_of(GENERAL["xyz"], random_rbm(GENERAL["xyz"], size=0.1, seed=1)),
    "pairs, kagome": lambda: summed_state(nqs.heisenberg("kagome:1x2"), pairs="singlet"),
    "product with momentum": lambda: summed_state(nqs.j1j2("chain:8", 0.3), "complex", "singlet", which=2),
    "units, honeycomb": lambda: summed_state(GENERAL["kitaev"], "complex", which=-1),
}


@pytest.mark.parametrize("name", STATES)
def test_every_observable_matches_full_sums(name):
    state = STATES[name]()
    psi, origin = vector_of(state), {"open": 4, "graph": 2}.get(name)
    for variational in {True, can_project(state)}:  # By samples, and with a sign problem by a full sum too.
        found = measure(
            state, origin=origin, region=[0, 3], operators={"any": LOPSIDED}, variational=variational, samples=2**13
        )
        data, value = found.dataset, found.operators["any"]
        assert_within_bars(data, observables(state.hamiltonian, psi, data))
        assert max(data.xx_error.max(), data.zz_error.max(), data.purity_error) < 0.05
        assert value.mean == pytest.approx(mean(psi, LOPSIDED).real, abs=5 * value.error + 1e-6)
        assert value.imaginary.mean == pytest.approx(mean(psi, LOPSIDED).imag, abs=5 * value.imaginary.error + 1e-6)


def test_error_bars_match_the_scatter():
    state = pauli.random_state(nqs.tfi("chain:6", -1), size=0.15)
    runs = [measure(state, samples=4096, seed=seed).dataset for seed in range(24)]
    expected = observables(state.hamiltonian, vector_of(state), runs[0])
    for name in ("energy", "variance", "v_score", "renyi2", "magnetisation_x", "xx", "zz"):
        scores = [np.ravel((run[name] - expected[name]) / run[f"{name}_error"])[-1] for run in runs]
        assert 1e-4 < scipy.stats.chi2.cdf(np.sum(np.square(scores)), len(scores)) < 1 - 1e-4, name


def test_a_long_ring_gives_the_same_through_its_fast_path():
    weights = np.full((1, 256), 0.1 / 256)
    weights[0, [-1, 0, 1]] = 0.2, 0.5, 0.2
    ring = nqs.RBM.of(weights, translation=True)
    fast, direct = (
        measure(pauli.state_of(nqs.tfi("chain:256"), rbm), samples=4096, seed=seed).dataset
        for seed, rbm in enumerate((ring, nqs.RBM.of(ring.W)))
    )
    for name in ("xx", "yy", "zz", "x", "renyi2"):
        errors = np.hypot(fast[f"{name}_error"], direct[f"{name}_error"])
        assert (abs(fast[name] - direct[name]) <= 5 * errors + 1e-5).all(), name


def test_the_sign_rotation_does_not_show():
    state = nqs.train(nqs.heisenberg("chain:4"), alpha=2, steps=300)
    data = measure(state).dataset
    assert state.rbm.sign_sites.any()
    for name in ("xx", "yy", "zz"):
        assert data[name][1] == pytest.approx(-2 / 3, abs=0.02)


def test_an_ordered_state_visits_both_sectors():
    data = measure(nqs.train(nqs.tfi("chain:12", 0.2), steps=200)).dataset
    assert_within_bars(data, {"magnetisation_z": 0})
    assert data.zz[6] == pytest.approx(0.98985, abs=1e-3)


def test_huge_weights_give_the_values_of_a_cat_state():
    result = measure(pauli.state_of(nqs.tfi("chain:8"), nqs.RBM.of(np.full((8, 8), 200.0))), samples=1)
    assert result["energy"].mean == -8
    assert result["renyi2"].mean == pytest.approx(np.log(2), abs=5 * result["renyi2"].error)
    assert result.dataset.xx.data.tolist() == [1, 0, 0, 0, 0, 0, 0, 0]


def test_threads_do_not_change_the_result():
    state = pauli.random_state(nqs.heisenberg("square:6x6"), magnetisation=0, size=0.03)

    def run(threads):
        with limit_threads(threads):
            return measure(state, samples=1).dataset

    assert run(1).identical(run(3))


def test_memory_does_not_grow_with_the_samples():
    state = pauli.random_state(nqs.tfi("chain:32"), translation=True, size=0.05)

    def peak(samples):
        tracemalloc.start()
        measure(state, samples=samples)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    few = min(peak(8192), peak(8192))
    assert peak(100_000) < 1.5 * few


def test_samples_follow_the_squared_amplitude():
    state = pauli.random_state(nqs.tfi("chain:4"), size=0.15)
    spins = nqs.sample(state, 10_000)
    counts = np.bincount((spins < 0) @ [8, 4, 2, 1], minlength=16)
    assert scipy.stats.chisquare(counts, 10_000 * pauli.state_vector(state) ** 2).pvalue > 1e-4


@pytest.mark.parametrize("lattice", ["chain:6", "triangular:2x3", GRAPH], ids=repr)
def test_measure_command(cli, lattice):
    pauli.state_of(h := nqs.tfi(lattice, 3), nqs.RBM.of(0.3 * np.eye(h.sites))).save("state.nc")
    run = cli("nqs measure state.nc --region 0:1,4 --samples 500 --out m.nc --figure m.png --json")
    saved = nqs.Measurement.load("m.nc")
    assert (run.status, run.json["region"]) == (0, [0, 1, 4])
    assert run.json["xx"] == saved.dataset.xx.data.tolist()
    assert Path("m.png").read_bytes().startswith(b"\x89PNG")
    assert str(saved["energy"]) in cli("nqs measure state.nc --samples 500").out


@pytest.mark.parametrize(
    "options", ["--region 0:5", "--region 6", "--region 0.5", "--origin -1", "--samples 0", "--out .", "--figure a.b"]
)
def test_measure_refuses_bad_options(cli, options):
    pauli.random_state(nqs.tfi("chain:6")).save("state.nc")
    assert cli(f"nqs measure state.nc {options}").status == 2


def test_the_table_shows_every_inequivalent_bond_and_names_a_broken_symmetry():
    weights = np.kron(np.eye(4), [[0.9], [-0.9]])  # One of the two dimer coverings.
    state = pauli.state_of(nqs.j1j2("chain:8", 0.5), nqs.RBM.of(weights, magnetisation=0))
    found = measure(state, samples=2000)
    assert "H treats the bonds" in found.summary()["Broken symmetry"]
    assert next(label for label in found.summary() if label.startswith("Bond")) == "Bond 0-1 and 3 alike"
    assert measure(state, origin=1, samples=2000).table()["From site 1 to"][:2] == ["0", "2"]


def test_orders_follow_their_definitions():
    state = summed_state(nqs.heisenberg("triangular:3x3"), "complex", which=1)
    found, psi, lattice = nqs.measure(state, exact=False), vector_of(state), state.hamiltonian.lattice
    spins, density = pauli.all_spins(9), abs(psi) ** 2
    here, right, up, both = lattice.translated(np.array([(0, 0), (1, 0), (0, 1), (1, 1)]))
    triangles = np.vstack([np.column_stack([here, right, up]), np.column_stack([right, both, up])])
    turns = (("XYZ", 1), ("YZX", 1), ("ZXY", 1), ("XZY", -1), ("YXZ", -1), ("ZYX", -1))
    turned = dense.matrix(sum(nqs.Operator.pauli(each, triangles, sign / 18) for each, sign in turns), 9) @ psi
    assert found["chirality"].mean == pytest.approx(np.vdot(psi, turned).real, abs=1e-9)
    assert found["chiral_order"].mean == pytest.approx(np.vdot(turned, turned).real)
    phases = np.exp(1j * lattice.positions @ found.dataset.wave_vector.data[1:].T)
    dimers = [
        density @ abs((spins[:, a] * spins[:, b]) @ phases / 9) ** 2
        for a, b in ((here, right), (here, up), (right, up))
    ]
    assert found["dimer_order"].mean == pytest.approx(np.max(dimers))


def test_the_binder_ratio_and_the_correlation_length_of_a_ring():
    psi, spins = ground_vector(nqs.tfi("chain:8", 1.2)), pauli.all_spins(8)
    data = nqs.measure(nqs.train(nqs.tfi("chain:8", 1.2), steps=20), samples=1).dataset
    second, fourth = (psi**2 @ spins.sum(axis=1) ** power for power in (2, 4))
    beside = psi**2 @ abs(spins @ np.exp(2j * np.pi * np.arange(8) / 8)) ** 2
    assert data.binder_exact == pytest.approx(1 - fourth / (3 * second**2))
    assert data.correlation_length_exact == pytest.approx(np.sqrt(second / beside - 1) / (2 * np.sin(np.pi / 8)))


def test_operators_are_read_from_files(cli):
    nqs.train(nqs.tfi("chain:6", 2), steps=40).save("state.nc")
    Path("hop.txt").write_text("1 X0 X2\n1j X1\n")
    Path("far.txt").write_text("1 Z6\n")
    hop = cli("nqs measure state.nc --operator hop.txt --samples 500 --json").json["operators"]["hop"]
    for part in (hop, hop["imaginary"]):
        assert 0.8 < part["exact"] == pytest.approx(part["mean"], abs=4 * part["error"] + 2 * part["bias"])
    assert "reaches site 6" in cli("nqs measure state.nc --operator far.txt").err
    assert "share one" in cli("nqs measure state.nc --operator hop.txt --operator other/hop.txt").err


def test_the_first_format_still_opens():
    assert "Energy" in str(nqs.Measurement.load(DATA / "measurement-v1.nc"))
    assert nqs.Measurement.load(DATA / "measurement-v1.nc").dataset.sizes["site"] == 6


def test_rounding_does_not_put_an_eigenstate_below_its_energy():
    energy = measure(nqs.train(nqs.heisenberg("chain:2"), steps=60), samples=1)["energy"]
    assert abs(energy.mean + 6) <= 3 * energy.error < 1e-4


def test_quick_draws_sharpen_the_diagonal_values_of_a_dear_state(monkeypatch):
    monkeypatch.setattr(sampling, "sample_seconds", lambda *_: 1.0)
    state = STATES["sector"]()
    quick, plain = measure(state).dataset, measure(state, samples=2048).dataset
    assert (quick.samples, quick.diagonal_samples) == (2048, 32768)
    expected = observables(state.hamiltonian, vector_of(state), quick)
    assert_within_bars(quick, {name: expected[name] for name in ("energy", "zz", "xx", "bond_zz", "structure_factor")})
    assert quick.structure_factor_peak_error < plain.structure_factor_peak_error / 2.5
    assert quick.structure_factor_peak_bias == pytest.approx(plain.structure_factor_peak_bias, rel=0.5)

import tracemalloc
from pathlib import Path

import numpy as np
import pauli
import pytest
import scipy.stats

from spinloom import nqs
from spinloom.core.threads import limit_threads

DATA = Path(__file__).parents[1] / "data"
OPEN_SQUARE = nqs.Lattice.parse("square:2x3", periodic=False)
GRAPH = nqs.Lattice.from_edges([(0, 1, 1), (1, 2, -0.5), (0, 2, 2), (2, 3, 1), (3, 4, 1)])


def dense_observables(state, origin, region):
    psi, lattice, n = pauli.state_vector(state), state.hamiltonian.lattice, state.hamiltonian.sites

    def mean(axis, *sites):
        return np.vdot(psi, pauli.pauli(n, axis, *sites) @ psi).real if len(set(sites)) == len(sites) else 1.0

    def partner(site, step):
        return np.ravel_multi_index(lattice.cells[site] + lattice.cells[step], lattice.shape, mode="wrap")

    found = {axis: np.array([mean(axis, i) for i in range(n)]) for axis in "zx"}
    for axis in "zxy":
        pairs = [[(i, partner(i, j)) for i in range(n)] if origin is None else [(origin, j)] for j in range(n)]
        found[axis * 2] = [np.mean([mean(axis, *pair) for pair in group]) for group in pairs]
    applied, spins = pauli.matrix(state.hamiltonian) @ psi, pauli.all_spins(n)
    energy = np.vdot(psi, applied).real
    variance = np.linalg.norm(applied) ** 2 - energy**2
    split = np.moveaxis(psi.reshape((2,) * n), region, range(len(region))).reshape(2 ** len(region), -1)
    return found | {
        "energy": energy,
        "variance": variance,
        "v_score": n * variance / energy**2,
        "magnetisation_z": found["z"].mean(),
        "magnetisation_x": found["x"].mean(),
        "abs_magnetisation": abs(psi) ** 2 @ abs(spins.mean(axis=1)),
        "magnetisation_squared": abs(psi) ** 2 @ spins.mean(axis=1) ** 2,
        "renyi2": -np.log(np.sum(np.linalg.svd(split, compute_uv=False) ** 4)),
    }


def assert_within_bars(data, name, expected):
    assert (abs(data[name] - expected) <= 5 * data[f"{name}_error"] + 1e-5).all(), (name, data[name].data, expected)


@pytest.mark.parametrize(
    ("hamiltonian", "options", "origin"),
    [
        (nqs.tfi("chain:6", -1), {"translation": True}, None),
        (nqs.tfi("chain:5", longitudinal=0.3), {"is_complex": True}, None),
        (nqs.tfi(OPEN_SQUARE, 2), {}, 4),
        (nqs.xxz("square:2x3", 0.5), {"magnetisation": 0}, None),
        (nqs.heisenberg("triangular:3x2"), {"magnetisation": 2, "is_complex": True, "translation": True}, None),
        (nqs.heisenberg(GRAPH, field=0.5), {}, 2),
    ],
    ids=repr,
)
def test_every_observable_matches_full_sums(hamiltonian, options, origin):
    state = pauli.random_state(hamiltonian, size=0.15, **options)
    data = nqs.measure(state, origin=origin, region=[0, 3]).dataset
    for name, expected in dense_observables(state, origin, [0, 3]).items():
        assert_within_bars(data, name, expected)
    assert max(data.xx_error.max(), data.zz_error.max(), data.renyi2_error) < 0.02
    lattice = hamiltonian.lattice
    if lattice.kind != "graph":
        waves = pauli.all_spins(lattice.sites) @ np.exp(1j * lattice.cells @ lattice.basis @ data.wave_vector.data.T)
        assert_within_bars(
            data, "structure_factor", abs(pauli.state_vector(state)) ** 2 @ abs(waves) ** 2 / lattice.sites
        )


def test_error_bars_match_the_scatter():
    state = pauli.random_state(nqs.tfi("chain:6", -1), size=0.15)
    expected = dense_observables(state, None, [0, 1, 2])
    runs = [nqs.measure(state, samples=4096, seed=seed).dataset for seed in range(24)]
    for name in ("energy", "variance", "v_score", "renyi2", "magnetisation_x", "xx", "zz"):
        scores = [np.ravel((run[name] - expected[name]) / run[f"{name}_error"])[-1] for run in runs]
        assert 1e-4 < scipy.stats.chi2.cdf(np.sum(np.square(scores)), len(scores)) < 1 - 1e-4, name


def test_a_long_ring_gives_the_same_through_its_fast_path():
    weights = np.full((1, 256), 0.1 / 256)
    weights[0, [-1, 0, 1]] = 0.2, 0.5, 0.2
    ring = nqs.RBM.of(weights, translation=True)
    fast, direct = (
        nqs.measure(pauli.state_of(nqs.tfi("chain:256"), rbm), samples=4096, seed=seed).dataset
        for seed, rbm in enumerate((ring, nqs.RBM.of(ring.W)))
    )
    for name in ("xx", "yy", "zz", "x", "renyi2"):
        errors = np.hypot(fast[f"{name}_error"], direct[f"{name}_error"])
        assert (abs(fast[name] - direct[name]) <= 5 * errors + 1e-5).all(), name


def test_the_sign_rotation_does_not_show():
    state = nqs.train(nqs.heisenberg("chain:4"), alpha=2, steps=300)
    data = nqs.measure(state).dataset
    assert state.rbm.sign_sites.any()
    for name in ("xx", "yy", "zz"):
        assert data[name][1] == pytest.approx(-2 / 3, abs=0.02)


def test_an_ordered_state_visits_both_sectors():
    data = nqs.measure(nqs.train(nqs.tfi("chain:12", 0.2), steps=200)).dataset
    assert_within_bars(data, "magnetisation_z", 0)
    assert data.zz[6] == pytest.approx(0.98985, abs=1e-3)


def test_overflow_is_a_doubt_and_spares_the_rest():
    result = nqs.measure(pauli.state_of(nqs.tfi("chain:8"), nqs.RBM.of(np.full((8, 8), 200.0))), samples=1)
    assert result["energy"].mean == -8
    assert result["renyi2"].mean == pytest.approx(np.log(2), abs=5 * result["renyi2"].error)
    assert "overflow" in result.doubts[0]


def test_threads_do_not_change_the_result():
    state = pauli.random_state(nqs.heisenberg("square:6x6"), magnetisation=0, size=0.03)

    def run(threads):
        with limit_threads(threads):
            return nqs.measure(state, samples=1).dataset

    assert run(1).identical(run(3))


def test_memory_does_not_grow_with_the_samples():
    state = pauli.random_state(nqs.tfi("chain:32"), translation=True, size=0.05)

    def peak(samples):
        tracemalloc.start()
        nqs.measure(state, samples=samples)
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
    pauli.random_state(nqs.tfi(lattice)).save("state.nc")
    run = cli("nqs measure state.nc --region 0:1,4 --samples 9000 --out m.nc --figure m.png --json")
    saved = nqs.Measurement.load("m.nc")
    assert (run.status, run.json["region"]) == (0, [0, 1, 4])
    assert run.json["xx"] == saved.dataset.xx.data.tolist()
    assert Path("m.png").read_bytes().startswith(b"\x89PNG")
    assert str(saved["energy"]) in cli("nqs measure state.nc --samples 9000").out


@pytest.mark.parametrize(
    "options", ["--region 0:5", "--region 6", "--region 0.5", "--origin -1", "--samples 0", "--out .", "--figure a.b"]
)
def test_measure_refuses_bad_options(cli, options):
    pauli.random_state(nqs.tfi("chain:6")).save("state.nc")
    assert cli(f"nqs measure state.nc {options}").status == 2


def test_the_first_format_still_opens():
    assert nqs.Measurement.load(DATA / "measurement-v1.nc").dataset.sizes["site"] == 6


def test_rounding_does_not_put_an_eigenstate_below_its_energy():
    energy = nqs.measure(nqs.train(nqs.heisenberg("chain:2"), steps=60), samples=1)["energy"]
    assert abs(energy.mean + 6) <= 3 * energy.error < 1e-4

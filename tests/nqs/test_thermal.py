from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from pauli import all_spins, random_state, state_of

from spinloom import InputError, nqs
from spinloom.core.threads import limit_threads
from spinloom.nqs.classical import chains as thermal_chains
from spinloom.nqs.classical import kernels as thermal_kernels
from spinloom.nqs.classical.peak import locate_peak

QUANTITIES = ("energy", "energy_variance", "specific_heat", "magnetisation", "susceptibility", "binder_cumulant")


def ring(length, tail=0.17):
    weights = np.full(length, tail / length)
    weights[[-1, 0, 1]] += [0.17, 0.55, 0.23]
    return nqs.RBM.of(weights[None], translation=True)


def glass(visible, hidden, size):
    rng = np.random.default_rng(1)
    return nqs.RBM.of(size * rng.normal(size=(visible, hidden)), *(0.2 * rng.normal(size=n) for n in (visible, hidden)))


def assert_agrees(sampled, exact):
    assert sampled.equilibrated.all()
    for name in QUANTITIES:
        assert (abs(sampled[name] - exact[name]) <= 4.5 * sampled[f"{name}_error"]).all(), name


@pytest.mark.parametrize("rbm", [glass(5, 4, 0.5), ring(5)])
@pytest.mark.parametrize("temperature", [0.3, 1.7])
def test_exact_sums_match_a_sum_over_both_layers(rbm, temperature):
    s, h = all_spins(rbm.visible), all_spins(rbm.hidden)
    energy = -(s @ rbm.a)[:, None] - s @ rbm.W @ h.T - h @ rbm.b
    chance = np.exp(-energy / temperature) / np.exp(-energy / temperature).sum()
    m1, m2, m4 = (chance.sum(axis=1) @ abs(s.mean(axis=1)) ** power for power in (1, 2, 4))
    mean, spins = (chance * energy).sum(), rbm.visible + rbm.hidden
    variance = (chance * (energy - mean) ** 2).sum() / spins
    susceptibility = rbm.visible * (m2 - m1**2) / temperature
    found = nqs.thermal(rbm, temperature).dataset
    assert [found[name].item() for name in QUANTITIES] == pytest.approx(
        [mean / spins, variance, variance / temperature**2, m1, susceptibility, 1 - m4 / (3 * m2**2)]
    )


@pytest.mark.parametrize("method", ["gibbs", "cluster", "tempering", "metropolis"])
def test_twelve_sites_agree_with_enumeration(method):
    sampled = nqs.thermal(ring(12), "0.2:2:0.3", method=method, precision=0.02).dataset
    assert_agrees(sampled, nqs.thermal(ring(12), "0.2:2:0.3").dataset)
    assert (sampled.specific_heat_error <= 0.02 * sampled.specific_heat.clip(0.1)).all()


@pytest.mark.parametrize("by_changes", [True, False])
@pytest.mark.parametrize(
    "rbm",
    [glass(7, 10, 0.3), nqs.RBM.of(np.random.default_rng(0).normal(size=(2, 3, 4)) ** 3 / 8, 0.1, translation=True)],
)
def test_biases_signs_and_two_dimensions(rbm, by_changes, monkeypatch):
    if not by_changes:
        monkeypatch.setattr(thermal_chains, "_MOST_CACHED_WEIGHTS", 0)
    assert_agrees(nqs.thermal(rbm, "1.5", method="cluster").dataset, nqs.thermal(rbm, "1.5").dataset)


def test_a_long_ring_matches_its_transfer_matrix_down_to_low_temperature():
    """Two equal couplings make an Ising ring of 2L spins, whose walls single flips would take ages to remove."""
    weights, temperatures = np.zeros((1, 400)), np.array([0.12, 0.25, 0.6])
    weights[0, :2] = 0.5

    def log_z(beta):
        return np.log(np.cosh(beta / 2)) + np.log1p(np.tanh(beta / 2) ** 800) / 800

    beta, step = 1 / temperatures, 1e-3
    exact = beta**2 * (log_z(beta + step) - 2 * log_z(beta) + log_z(beta - step)) / step**2
    found = nqs.thermal(nqs.RBM.of(weights, translation=True), temperatures, precision=0.05).dataset
    assert found.equilibrated.all()
    assert (abs(found.specific_heat - exact) < 4.5 * found.specific_heat_error).all()


def test_a_glass_is_tempered_by_default():
    rbm = glass(17, 12, 0.6)
    sampled = nqs.thermal(rbm, [0.25], precision=0.05).dataset
    assert sampled.method == "tempering"
    assert_agrees(sampled, nqs.thermal(rbm, [0.25], method="exact").dataset)


def test_error_bars_match_the_scatter_between_seeds():
    runs = [nqs.thermal(ring(24), 0.6, method="gibbs", sweeps=256, seed=seed).dataset for seed in range(40)]
    runs = xr.concat(runs, "seed", data_vars="all")
    for name in QUANTITIES:
        assert runs[name].std(ddof=1) / runs[f"{name}_error"].mean() == pytest.approx(1, abs=4 / np.sqrt(2 * 39))


def test_free_spins_are_not_periodic_under_metropolis():
    free = nqs.RBM.of(np.zeros((6, 6)))
    assert_agrees(nqs.thermal(free, 1, method="metropolis").dataset, nqs.thermal(free, 1).dataset)


def test_huge_weights_stay_finite():
    found = nqs.thermal(nqs.RBM.of(np.full((20, 8), 200.0)), "0.001,1").dataset
    np.testing.assert_allclose(found.energy, -200 * 160 / 28)
    assert (found.specific_heat < 1e-6).all()
    assert found.equilibrated.all()


def test_results_depend_on_neither_threads_nor_other_temperatures():
    with limit_threads(1):
        alone = nqs.thermal(ring(40), 0.7, precision=0.05, seed=3).dataset
    with limit_threads(3):
        among = nqs.thermal(ring(40), "0.7,1", precision=0.05, seed=3).dataset
    assert alone.specific_heat.item() == among.specific_heat[0]


def test_the_kernels_exponential_and_generator():
    x = np.linspace(0, 100, 401, dtype=np.float32)
    np.testing.assert_allclose([1 / thermal_kernels._exp(value) for value in x], np.exp(-x), atol=2e-6)
    streams, uniform = np.array([[123456789], [4000000000], [987654321], [1]], np.uint32), np.empty(1, np.float32)
    a, b, c, counter = streams[:, 0].tolist()
    for _ in range(20):
        bits = (a + b + counter) % 2**32
        a, b, c, counter = b ^ b >> 9, 9 * c % 2**32, ((c << 21 | c >> 11) + bits) % 2**32, counter + 1
        thermal_kernels._fill_uniform(uniform, streams)
        assert uniform[0] == pytest.approx(bits / 2**32, abs=1e-7)


def test_the_peak_is_found_between_points_and_not_at_an_end():
    x = np.array([0.2, 0.5, 0.6, 1.0, 1.1])
    place, height = locate_peak(x, 2 - (x - 0.68) ** 2, np.zeros(5))
    assert (place.mean, place.error, height.mean) == pytest.approx((0.68, 0, 2))
    assert np.isnan(locate_peak(x, x, np.zeros(5))[0].mean)


@pytest.mark.parametrize("spacing", [0.02, 0.05, 0.1, 0.2])
def test_the_errors_of_a_peak_cover_the_coarseness_of_the_grid(spacing):
    """Schottky's anomaly, whose top is at T = 0.833557 and C = 0.439229."""
    for offset in np.linspace(0, spacing, 7):
        x = np.arange(0.3, 2, spacing) + offset
        place, height = locate_peak(x, (x * np.cosh(1 / x)) ** -2, 0 * x)
        assert abs(place.mean - 0.833557) < 2 * place.error + 1e-4 < spacing
        assert abs(height.mean - 0.439229) < 2 * height.error + 1e-5


def test_the_command_writes_what_it_prints(cli):
    state_of(nqs.tfi("chain:12"), ring(12)).save("state.nc")
    result = cli("nqs thermal state.nc --temperatures 0.3:1.5:0.1 --out heat.nc --figure heat.png --json")
    saved = nqs.Thermodynamics.load("heat.nc")
    assert result.status == 0
    assert result.json["specific_heat"] == saved.dataset.specific_heat.values.tolist()
    assert 0.3 < saved.peak_temperature.mean < 1
    assert Path("heat.png").stat().st_size > 10_000


def test_a_point_out_of_equilibrium_is_flagged(cli):
    state_of(nqs.tfi("chain:14"), glass(14, 20, 0.6)).save("state.nc")
    result = cli("nqs thermal state.nc --temperatures 0.2,3 --method gibbs --sweeps 256 --json")
    assert (result.status, result.json["equilibrated"]) == (3, [False, True])
    assert "T = 0.2:" in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--temperatures 0:1:0.5", "positive temperatures"),
        ("--method exact", "from 1 to 24"),
        ("--method gibs", "Did you mean 'gibbs'"),
        ("--precision 0", "precision"),
        ("--sweeps -1", "sweeps"),
        ("--out state.nc", "would replace"),
        ("--figure heat.doc", "suffix"),
    ],
)
def test_bad_options_are_refused(cli, options, message):
    state_of(nqs.tfi("chain:30"), ring(30)).save("state.nc")
    result = cli(f"nqs thermal state.nc {options}")
    assert result.status == 2
    assert message in result.err


def test_complex_weights_are_refused():
    with pytest.raises(InputError, match="complex"):
        nqs.thermal(random_state(nqs.tfi("chain:4"), is_complex=True))


def test_a_file_of_version_1_opens():
    saved = nqs.Thermodynamics.load(Path(__file__).parents[1] / "data" / "thermodynamics-v1.nc")
    np.testing.assert_allclose(saved.dataset.specific_heat, nqs.thermal(ring(6), "0.3:0.9:0.2").dataset.specific_heat)


def test_ctrl_c_stops_the_chains_of_every_thread():
    def interrupt(task, done, total):
        if done:
            raise KeyboardInterrupt

    # The hot temperature is precise at once; the cold one would go on for hours.
    rbm = nqs.RBM.of(np.roll(np.pad([0.3, 0.8, 0.3], (0, 61)), -1)[None], translation=True)
    with limit_threads(2), pytest.raises(KeyboardInterrupt):
        nqs.thermal(rbm, [0.4, 1e6], precision=1e-4, method="gibbs", progress=interrupt)

import numpy as np
import pytest
from onnx_models import Chain, perceptron
from random_graphs import random_graph, samples
from scipy.integrate import solve_ivp

from spinloom import InputError, xy
from spinloom.core.threads import limit_threads
from spinloom.papers.xy_circuits import TABLE_1, circles

HBAR = 658.2119569


@pytest.fixture
def follower():
    circuit = xy.Circuit()
    return circuit.graph(circuit.mean(circuit.input()))


def slow_twin(graph, row, start, model, duration, back_coupling=0.0):
    """The equations as the documentation writes them, in physical units, for one sample. Returns the outputs."""
    working = graph.working_spin
    coupling = graph.drive.toarray()[working]
    rates = model.rate * coupling / np.abs(coupling).sum(axis=1, keepdims=True)
    rates[:, working] += back_coupling * rates[:, working].T
    phase = np.zeros(graph.n_spins)
    phase[graph.input_spin], phase[graph.reference_spin] = graph.encode(row[None])[0], graph.reference_phase

    def kuramoto(time, theta):
        phase[working] = theta
        return model.detuning + (rates * np.sin(phase - theta[:, None])).sum(axis=1)

    if isinstance(model, xy.Kuramoto):
        phase[working] = solve_ivp(kuramoto, (0, duration), start, rtol=1e-10, atol=1e-10).y[:, -1]
        return graph.decode(phase[graph.output_spin])
    gamma, gamma_r, scattering, g, g_r = 0.16, model.reservoir_decay, 0.01, 6, 12
    density = gamma_r * (model.pump - 1) / scattering
    omega = (g * density + g_r * gamma / scattering) / HBAR + model.detuning
    field = np.sqrt(density) * np.exp(1j * phase)

    def polariton(time, state):
        psi, n = np.split(state, 2)
        field[working] = psi
        own = (scattering * n - gamma) / 2 - 1j * (g * abs(psi) ** 2 + g_r * n) / HBAR + 1j * omega
        pump = model.pump * gamma * gamma_r / scattering
        return np.append(own * psi + rates @ field, pump - (gamma_r + scattering * abs(psi) ** 2) * n)

    initial = np.append(np.sqrt(density) * np.exp(1j * start), np.full(len(start), gamma / scattering))
    field[working] = solve_ivp(polariton, (0, duration), initial, rtol=1e-9, atol=1e-9).y[: len(start), -1]
    return graph.decode(np.angle(field[graph.output_spin]))


@pytest.mark.parametrize(
    "model",
    [
        xy.Kuramoto(detuning=2e-4),
        xy.Polariton(pump=4 / 3, compensate=False),
        xy.Polariton(pump=2, detuning=-3e-4, rate=0.01, compensate=False),
        xy.Polariton(pump=1.5, reservoir_decay=0.02, compensate=False),
    ],
)
@pytest.mark.parametrize("back_coupling", [0.0, 0.2])
def test_the_transient_matches_scipy(model, back_coupling):
    count = 9 if back_coupling else 2  # Few samples and many are added up by different loops.
    graph, rows = random_graph(), samples(count)
    start = np.random.default_rng(2).uniform(-3, 3, (count, graph.spins))
    hardware = xy.Hardware(back_coupling=back_coupling)
    result = xy.evolve(graph, rows, model, hardware=hardware, duration=900, start=start, tolerance=1e-8)
    wanted = [slow_twin(graph, *case, model, 900, back_coupling) for case in zip(rows[-2:], start[-2:], strict=True)]
    np.testing.assert_allclose(result.outputs[-2:], wanted, atol=1e-5)


def test_kuramoto_reaches_the_closed_form():
    graph, rows = random_graph(spins=30), samples(150)
    result = xy.evolve(graph, rows)
    np.testing.assert_allclose(result.outputs, xy.simulate(graph, rows), atol=1e-8)
    assert not result.doubts


def test_kuramoto_reaches_the_closed_form_of_a_graph_with_tiny_swings_and_margins():
    import torch

    torch.manual_seed(0)
    points, _ = circles(500)
    relu = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2))
    for model in (TABLE_1.to_onnx(), relu):
        result = xy.evolve(xy.compile(model, points), points[:40])
        assert result.max_error < 1e-5
        assert not result.doubts


def test_relaxation_follows_the_same_path_as_the_integrator():
    graph, rows = random_graph(spins=30), samples(40)
    free, timed = xy.evolve(graph, rows), xy.evolve(graph, rows, duration=1e7, tolerance=1e-8)
    np.testing.assert_allclose(free.settling_time, timed.settling_time, rtol=0.01)
    start = free.trace["phase"].values[0]
    for point in (30, 70, 110):
        then = xy.evolve(graph, rows[:1], duration=free.trace_time[point], start=start[None], tolerance=1e-8)
        phase = free.trace["phase"].sel(spin=graph.output_spin).values[point]
        np.testing.assert_allclose(graph.decode(phase), then.outputs[0], atol=0.01)


@pytest.fixture(scope="module")
def ideal():
    """Margins reach down to 1e-8."""
    x = np.random.default_rng(0).normal(size=(200, 30))
    return xy.compile(perceptron([30, 200, 200, 4]), x), x


def test_a_large_ideal_graph_comes_to_rest_at_the_closed_form(ideal):
    result = xy.evolve(ideal[0], ideal[1][:3])
    assert result.max_error < 1e-5
    assert not result.doubts


def test_rounding_does_not_keep_tied_maxima_from_settling():
    net, random, x = Chain([1, 1, 14, 14]), np.random.default_rng(0), "x"
    for channels in (1, 4):
        weights, bias = (random.normal(size=shape).astype(np.float32) for shape in ((4, channels, 3, 3), 4))
        x = net("Relu", net("MaxPool", net("Conv", x, weights, bias), kernel_shape=[2, 2], strides=[2, 2]))
    graph, blank = xy.compile(net.model(x), random.random((50, 196))).graph, np.zeros((2, 196))
    time_constant = 1 / (xy.Kuramoto().rate * xy.spin_states(graph, blank).margin.min())
    # Four comparisons stand in series, and each locks in about ten time constants once its sources have.
    assert (xy.evolve(graph, blank).settling_time < 40 * time_constant).all()


def test_a_long_run_that_cannot_lock_is_refused_at_once(ideal):
    with pytest.raises(InputError, match="end before its spins lock"):
        xy.evolve(*ideal, "polariton")
    assert xy.evolve(ideal[0], ideal[1][:2], "polariton", duration=100).unlocked_rows.tolist() == [0, 1]


def test_spins_that_lock_at_the_wrong_answer_are_a_doubt(follower):
    result = xy.evolve(follower, [[-0.3], [0.3]], xy.Polariton(pump=2, compensate=False))
    assert not len(result.unlocked_rows)
    assert "RMS error against the closed form" in result.doubts[0]


def test_the_settling_time_of_one_spin(follower):
    # tan(θ/2) decays as exp(-rate t), and the spin counts as locked at a lag of 1e-3.
    result = xy.evolve(follower, [[0.0]], start=np.array([[2.0]]))
    assert result.settling_time.item() == pytest.approx(np.log(np.tan(1) / 5e-4) / 0.004, rel=0.01)
    assert result.trace["phase"].values[[0, -1], 0] == pytest.approx([2, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("pump", "rate", "offset"), [(1.2, 0.001, 0.316), (4 / 3, 0.001, -0.045), (2, 0.001, -1.077), (2, 0.04, -1.224)]
)
def test_the_blueshift_turns_a_driven_condensate_unless_compensated(follower, pump, rate, offset):
    for compensate, wanted in ((False, offset), (True, 0)):
        model = xy.Polariton(pump=pump, rate=rate, compensate=compensate)
        assert xy.evolve(follower, [[0.3]], model).outputs.item() == pytest.approx(0.3 + wanted, abs=1e-3)


@pytest.mark.parametrize("pump", [None, 2])
def test_compensation_brings_a_whole_graph_near_the_closed_form(pump):
    errors = [
        xy.evolve(random_graph(), samples(30), xy.Polariton(pump=pump, compensate=compensate)).max_error
        for compensate in (True, False)
    ]
    assert errors[0] < min(0.03, errors[1] / 5)


def test_a_spin_detuned_beyond_its_drive_does_not_lock(follower):
    near = xy.evolve(follower, [[0.0]], xy.Kuramoto(detuning=0.002))
    assert near.outputs.item() == pytest.approx(np.arcsin(0.5), abs=1e-6)
    far = xy.evolve(follower, [[0.0]], xy.Kuramoto(detuning=0.005))
    assert list(far.unlocked_spins) == [1]
    assert np.isnan(far.settling_time).all()
    assert "failed to lock" in far.doubts[0]


def test_a_spin_whose_sources_cancel_does_not_lock():
    circuit = xy.Circuit()
    graph = circuit.graph(circuit.block((circuit.input(), 1), (circuit.input(), -1)))
    assert list(xy.evolve(graph, [[0.5, 0.5], [0.5, -0.5]]).unlocked_rows) == [0]


@pytest.mark.parametrize(
    ("model", "coherence_time"),
    [(xy.Kuramoto(coherence_time=1e5), 1e5), (xy.Polariton(spot_area=500, rate=0.001), 4 * 500 * 8 / 0.16)],
)
def test_the_phase_variance_is_one_over_the_locking_rate_times_the_coherence_time(follower, model, coherence_time):
    count = 3000
    result = xy.evolve(
        follower, np.zeros((count, 1)), model, duration=12 / model.rate, exposure=0, start=np.zeros((count, 1))
    )
    # Five standard errors of a variance, and 5% for the condensate's changed density.
    assert result.outputs.var() == pytest.approx(1 / (model.rate * coherence_time), rel=5 * np.sqrt(2 / count) + 0.05)


def test_exposure_averages_noise_and_strong_noise_unlocks(follower):
    rows, model = np.zeros((200, 1)), xy.Kuramoto(coherence_time=1e4)
    assert (
        xy.evolve(follower, rows, model).outputs.std() < xy.evolve(follower, rows, model, exposure=0).outputs.std() / 3
    )
    assert len(xy.evolve(follower, rows, xy.Kuramoto(coherence_time=50)).unlocked_rows) == 200


def test_one_seed_gives_one_result_whatever_the_threads():
    def outputs(threads, seed):
        with limit_threads(threads):
            model = xy.Polariton(spot_area=100, detuning_spread=1e-4)
            return xy.evolve(random_graph(), samples(130), model, duration=500, seed=seed).outputs

    np.testing.assert_array_equal(outputs(1, 3), outputs(3, 3))
    assert not np.allclose(outputs(1, 3), outputs(1, 4))


@pytest.fixture
def files(cli):
    random_graph().save("graph.npz")
    np.save("x.npy", samples(5))


@pytest.mark.parametrize("dynamics", ["kuramoto", "Polariton --set pump=1.5 --set compensate=true"])
def test_the_command_reports_and_plots(cli, files, tmp_path, dynamics):
    outcome = cli(f"xy run graph.npz x.npy --out y.npy --plot t.png --json --dynamics {dynamics}")
    assert outcome.status == 0
    assert min(outcome.json["settling_time"]) > 1000
    assert outcome.json["unlocked_spins"] == []
    np.testing.assert_allclose(np.load("y.npy"), xy.simulate(random_graph(), samples(5)), atol=0.05)
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


def test_unlocked_spins_and_rows_out_of_range_give_status_3(cli, files):
    outcome = cli("xy run graph.npz x.npy --out y.npy --dynamics kuramoto --set duration=100")
    assert (outcome.status, "failed to lock" in outcome.err) == (3, True)
    np.save("x.npy", [[0, 0, 0], [255, 0, 0]])
    assert cli("xy run graph.npz x.npy --out y.npy --dynamics kuramoto").status == 3
    assert np.isnan(np.load("y.npy")[:, 0]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("kuramato", "Did you mean 'kuramoto'"),
        ("kuramoto --set pump=2", "setting of the kuramoto model"),
        ("polariton --set pump=1", "above the threshold"),
        ("polariton --set spot_area=0", "above 0"),
        ("polariton --set rate=nan", "finite"),
        ("polariton --set rate", "KEY=NUMBER"),
        ("polariton --set duration=-1", "duration above 0"),
        ("polariton --set duration=1e15", "at most"),
        ("kuramoto --set exposure=10", "has none"),
        ("kuramoto --plot t.xyz", "suffix"),
    ],
)
def test_bad_settings_are_refused(cli, files, options, message):
    outcome = cli(f"xy run graph.npz x.npy --out y.npy --dynamics {options}")
    assert outcome.status == 2
    assert message in outcome.err


def test_starting_phases_of_the_wrong_shape_are_refused(follower):
    with pytest.raises(InputError, match="starting phases"):
        xy.evolve(follower, [[0.0]], start=np.zeros((2, 1)))

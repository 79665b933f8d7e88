"""What `xy` says of a graph on its machine is so: by its task, over many devices, for every key of the hardware."""

import csv
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import Chain, onnx_outputs, perceptron
from random_graphs import random_graph, samples
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xy_judges import integrated, read_out, relaxed

from spinloom import InputError, xy

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, UNSEEN = np.random.default_rng(0).uniform(-1, 1, (2, 1000, 4))


def rms_errors(found, wanted):
    return np.sqrt(np.mean((found - wanted) ** 2, axis=0)) / np.ptp(wanted, axis=0)


def r2(found, wanted):
    return 1 - np.mean((found - wanted) ** 2, axis=0) / wanted.var(axis=0)


def regressor(hidden, activation="relu", x=X):
    """Three outputs in units of their own, one near 850."""
    y = np.column_stack(
        [np.sin(2 * x[:, 0]) + x[:, 1] ** 2, x[:, 2] * x[:, 3] + x[:, 0] / 2, np.exp(x[:, 1]) - x[:, 3]]
    )
    model = MLPRegressor(
        hidden_layer_sizes=(hidden,), activation=activation, max_iter=40, learning_rate_init=0.01, random_state=0
    ).fit(x, y)
    model.coefs_[-1] *= [1e-3, 1, 40]
    model.intercepts_[-1] = model.intercepts_[-1] * [1e-3, 1, 40] + [0, 850, -3]
    return model


def saved(model, x=X):
    onnx.save(model, "net.onnx")
    np.save("x.npy", x)


def test_each_output_is_judged_over_its_own_range():
    model = regressor(12)
    compiled = xy.compile(model, X, hardware=xy.Hardware(phase_noise=0.1), method="lower")
    found, wanted = read_out(compiled.graph, relaxed(compiled.graph, UNSEEN, 0.1)), model.predict(UNSEEN)
    assert compiled.accuracy.rms_errors == pytest.approx(rms_errors(found, wanted), rel=0.3)  # Of 200 rows' range.
    assert 1 - compiled.accuracy.r2 == pytest.approx(1 - r2(found, wanted).min(), rel=0.4)
    assert compiled.noise_limit < 0.1


def test_a_regressor_is_tuned_and_judged_on_its_values():
    model = regressor(24)
    compiled = xy.compile(model, X, hardware="noisy", method="lower")
    found, wanted = read_out(compiled.graph, relaxed(compiled.graph, UNSEEN, 0.01)), model.predict(UNSEEN)
    assert (compiled.agreement, compiled.doubts) == (None, ())
    assert r2(found, wanted).min() > 0.99
    assert np.ptp(found, axis=0) == pytest.approx(np.ptp(wanted, axis=0), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [12, 24, 64])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_regressors_of_features_with_tails_keep_an_r2_of_99_percent(hidden, activation):
    x, unseen = np.random.default_rng(hidden).normal(0, 0.5, (2, 1000, 8))
    model = regressor(hidden, activation, x)
    graph = xy.compile(model, x, hardware="noisy").graph
    assert r2(read_out(graph, relaxed(graph, unseen, 0.01)), model.predict(unseen)).min() > 0.99


@pytest.mark.slow
def test_a_taught_regressor_follows_its_model_in_the_far_tails():
    """Without questions out there, a spin's drive vanished in one row of thousands, and the output was far off."""
    random = np.random.default_rng(0)
    x = random.normal(0, 0.5, (1000, 5))
    model = regressor(24, "tanh", x)
    rows = random.normal(0, 0.5, (200_000, 5))
    farthest = rows[np.argsort(np.linalg.norm(rows, axis=1))[-200:]]
    outputs = xy.simulate(xy.compile(model, x, hardware="noisy", method="train").graph, farthest)
    assert (np.abs(outputs - model.predict(farthest)) < 0.25 * np.ptp(model.predict(x), axis=0)).all()


def test_the_order_of_outputs_never_decides_the_status_of_a_model_that_does_not_say():
    net, random = Chain(["n", 4]), np.random.default_rng(0)
    nearly_equal = random.normal(size=(4, 1)) + 1e-3 * random.normal(size=(4, 3))
    model = net.model(net("MatMul", "x", nearly_equal))
    unknown = xy.compile(model, X, hardware="noisy", method="lower")
    assert unknown.agreement < 0.9
    assert unknown.doubts == ()
    assert "classes agree" in xy.compile(model, X, hardware="noisy", method="lower", task="classification").doubts[0]


def test_a_one_way_graph_fails_on_a_reciprocal_machine(cli):
    xy.compile(perceptron([4, 8, 3]), X, hardware="noisy", method="lower").save("graph.npz")
    np.save("x.npy", UNSEEN[:100])
    outcome = cli("xy run graph.npz x.npy --out y.npy --hardware reciprocal --json")
    assert outcome.status == 3
    assert outcome.json["rms_error"] > 0.1


def test_an_ideal_graph_on_noisy_hardware_has_status_3_and_its_error_in_json(cli):
    saved(perceptron([4, 8, 3]))
    assert cli("xy compile net.onnx --data x.npy --out graph.npz").status == 0
    outcome = cli("xy run graph.npz x.npy --out y.npy --hardware noisy --json")
    assert outcome.status == 3
    wanted = onnx_outputs(perceptron([4, 8, 3]), X)
    assert outcome.json["rms_error"] == pytest.approx(rms_errors(np.load("y.npy"), wanted).max(), rel=1e-3)


def test_a_row_beyond_the_samples_is_right_or_flagged():
    x = np.linspace(0, 6.28, 300)[:, None]
    model = MLPRegressor(hidden_layer_sizes=(16,), solver="lbfgs", random_state=1).fit(x - 3, np.sin(x[:, 0]))
    model.intercepts_[0] -= 3 * model.coefs_[0][0]
    further = np.linspace(-3, 10, 131)[:, None]
    outputs = xy.run(xy.compile(model, x, hardware="noisy", method="lower"), further).outputs[:, 0]
    assert not np.isnan(outputs[30:93]).any()
    assert np.nanmax(np.abs(outputs - model.predict(further))) < 0.2 * np.ptp(model.predict(x))


def test_ordinary_rows_are_not_flagged():
    flagged = rows = 0
    for load, seed in ((load, seed) for load in (load_wine, load_breast_cancer) for seed in range(3)):
        x, y = load(return_X_y=True)
        unseen, seen = np.split(np.random.default_rng(seed).permutation(len(x)), [len(x) // 4])
        model = make_pipeline(StandardScaler(), MLPClassifier((8,), max_iter=100, random_state=0)).fit(x[seen], y[seen])
        graph = xy.compile(model, x[seen], hardware="noisy", method="lower").graph
        assert len(xy.run(graph, x[seen]).out_of_range) == 0
        flagged += len(xy.run(graph, x[unseen]).out_of_range)
        rows += len(unseen)
    assert flagged < 0.005 * rows + 2 * np.sqrt(0.005 * rows)


@pytest.mark.parametrize("options", ["--hardware lab.toml", "--set pump=1.4 --set compensate=true"])
def test_the_export_holds_the_corrections_that_were_simulated(cli, options):
    graph, x = random_graph(), samples(3)
    graph.save("graph.npz")
    np.save("x.npy", x)
    Path("lab.toml").write_text("pump = 1.4\n")
    assert cli(f"xy run graph.npz x.npy --out y.npy --dynamics polariton {options}").status == 0
    exported = cli(f"xy export graph.npz --out lab --json {options}").json
    rates = np.zeros((graph.n_spins, graph.n_spins), complex)
    for line in csv.DictReader(Path("lab/couplings.csv").read_text().splitlines()):
        rate = float(line["condensate_rate"]) * np.exp(1j * float(line["condensate_delay"]))
        rates[int(line["target"]), int(line["source"])] = rate

    pump, hbar, working = exported["pump"], 658.2119569, graph.working_spin
    density = 0.24 * (pump - 1) / 0.01
    field = np.sqrt(density) * np.exp(1j * relaxed(graph, x))
    reservoir = np.full((3, graph.spins), 16.0)
    for _ in range(int(2 * exported["settling_time"] / 2)):  # Euler steps of 2 ps.
        own = np.abs(field[:, working]) ** 2
        shift = (6 * (own - density) + 12 * (reservoir - 16)) / hbar
        slope = ((0.01 * reservoir - 0.16) / 2 - 1j * shift) * field[:, working] + (field @ rates.T)[:, working]
        reservoir += 2 * (pump * 0.16 * 0.24 / 0.01 - (0.24 + 0.01 * own) * reservoir)
        field[:, working] += 2 * slope
    np.testing.assert_allclose(read_out(graph, np.angle(field)), np.load("y.npy"), atol=1e-3)
    uncorrected = xy.evolve(graph, x, xy.Polariton(pump=1.4, compensate=False)).outputs
    assert np.abs(uncorrected - np.load("y.npy")).max() > 0.1


def test_the_exported_tolerances_cost_one_percent():
    graph, x = random_graph(), samples(200)
    found, clean = xy.operation(graph, x), xy.simulate(graph, x)
    detuning = np.random.default_rng(0).normal(0, found.detuning_tolerance / 0.004, (len(x), graph.n_spins))
    detuned = read_out(graph, integrated(graph, x, detuning=detuning, steps=200))
    assert rms_errors(detuned, clean).max() == pytest.approx(0.01, rel=0.5)  # It rests on eight devices.
    pumped = xy.evolve(graph, x, xy.Polariton(pump=4 / 3 * (1 + found.pump_tolerance))).outputs
    assert rms_errors(pumped, xy.evolve(graph, x, xy.Polariton()).outputs).max() == pytest.approx(0.01, rel=0.5)


def test_disorder_is_judged_over_many_devices():
    model = perceptron([4, 8, 3])
    compiled = xy.compile(model, X, hardware=xy.Hardware(coupling_disorder=0.02), method="lower")
    graph, found, wanted = compiled.graph, compiled.accuracy, onnx_outputs(model, UNSEEN[:200])
    gains = np.random.default_rng(1).normal(1, 0.02, (40, graph.couplings))
    errors = [rms_errors(read_out(graph, relaxed(graph, UNSEEN[:200], gain=gain)), wanted).max() for gain in gains]
    assert found.devices == 40
    assert found.rms_error == pytest.approx(np.mean(errors), abs=5 * np.std(errors) / np.sqrt(20))
    assert found.rms_error_spread == pytest.approx(np.std(errors), rel=0.7)
    assert "Yield" in str(compiled)


@pytest.mark.parametrize("flaw", [{"back_coupling": 0.2}, {"drive_noise": 0.02}, {"detuning_spread": 5e-5}])
def test_flaws_cost_what_an_independent_integrator_finds(flaw):
    graph, x = random_graph(), samples(600)
    found = xy.run(graph, x, hardware=xy.Hardware(**flaw, coupling_rate=0.004)).accuracy
    detuning = np.random.default_rng(1).normal(0, flaw.get("detuning_spread", 0) / 0.004, (len(x), graph.n_spins))
    phase = integrated(graph, x, flaw.get("back_coupling", 0), detuning, flaw.get("drive_noise", 0), steps=200)
    errors = rms_errors(read_out(graph, phase), xy.simulate(graph, x))
    # Over devices the figure is a mean of RMS errors, which for one static offset is √(2/π) of their RMS.
    expected, tolerance = (0.8 * errors, 0.4) if found.devices > 1 else (errors, 0.2 if "drive_noise" in flaw else 1e-4)
    assert found.rms_errors == pytest.approx(expected, rel=tolerance)


def test_noise_passes_through_every_spin_of_a_graph_with_some_back_coupling():
    """In the order of a colouring, a spin would not feel the noise of all that come before it."""
    graph = xy.compile(perceptron([4, 8, 3], "Sigmoid"), X, hardware="noisy", method="lower").graph
    x = UNSEEN[:300]
    found = xy.simulate(graph, x, hardware=xy.Hardware(drive_noise=0.003, back_coupling=0.01))
    wanted = read_out(graph, integrated(graph, x, back_coupling=0.01, drive_noise=0.003, steps=300))
    clean = xy.simulate(graph, x, hardware=xy.Hardware(back_coupling=0.01))
    assert rms_errors(found, clean) == pytest.approx(rms_errors(wanted, clean), rel=5 / np.sqrt(len(x)))


def test_no_key_of_the_hardware_is_ignored():
    graph, x = random_graph(), samples(50)
    values = {"coupling_bits": 4, "reference_bits": 3, "coupling_levels": 5, "topology": "king:2x2", "pump": 2}
    values |= dict.fromkeys(("max_fan_in", "max_fan_out", "max_spins"), 2) | {"max_references": 1, "min_margin": 0.99}
    graph = replace(graph, reference_phase=graph.reference_phase + 0.1)
    base = {"detuning_spread": 1e-5, "pump_error": 1e-3}
    plain = xy.run(graph, x, hardware=xy.Hardware(**base))
    for key in {field.name for field in fields(xy.Hardware)} - {"name", "calibrated"}:
        found = xy.run(graph, x, hardware=xy.Hardware(**{**base, key: values.get(key, 0.05)}))
        assert found.doubts != plain.doubts or not np.array_equal(found.outputs, plain.outputs), key


def test_the_rate_of_the_dynamics_suits_the_detuning():
    result = xy.evolve(random_graph(), samples(20), hardware=xy.Hardware(detuning_spread=0.002))
    assert (result.model.rate, len(result.unlocked_rows)) == (0.1, 0)


def test_a_classifier_is_read_from_its_logits_on_noisy_hardware(cli):
    saved(perceptron([4, 8, 3], last="Softmax"))
    found = cli("xy compile net.onnx --data x.npy --out graph.npz --hardware precise --json").json
    assert (found["logits"], found["task"]) == (True, "one label")
    assert found["rms_error"] < 0.02
    assert not cli("xy compile net.onnx --data x.npy --out graph.npz --json").json["logits"]


@pytest.mark.parametrize("labels", [X[:, :3] > 0, np.where(X[:, 0] > X[:, 1], "yes", "no")], ids=["several", "two"])
def test_labels_are_those_of_predict(labels):
    model = MLPClassifier((6,), max_iter=20, learning_rate_init=0.02, random_state=0).fit(X, labels)
    assert np.mean(xy.run(xy.compile(model, X), UNSEEN).labels == model.predict(UNSEEN)) > 0.998


def test_one_sigmoid_output_gives_labels():
    model = perceptron([4, 8, 1], last="Sigmoid")
    for threshold in (None, 0.6):
        labels = xy.run(xy.compile(model, X, task="binary", threshold=threshold), UNSEEN).labels
        assert np.mean(labels == (onnx_outputs(model, UNSEEN)[:, 0] >= (threshold or 0.5))) > 0.998
    with pytest.raises(InputError, match="is a regressor"):
        _ = xy.run(xy.compile(regressor(12), X), UNSEEN).labels


def test_outputs_read_from_a_wrong_zero_have_status_3(cli):
    graph = xy.compile(perceptron([4, 8, 3]), X).graph
    graph.save("graph.npz")
    np.save("measured.npy", relaxed(graph, X[:5])[:, graph.output_spin] + 0.01)
    outcome = cli("xy decode graph.npz measured.npy --out y.npy")
    assert (outcome.status, "check the zero of phase" in outcome.err) == (3, True)


def test_the_page_of_a_check_leads_with_its_verdict(cli):
    saved(perceptron([4, 8, 3]), X[:200])
    cli("xy compile net.onnx --data x.npy --out graph.npz")
    for hardware, status, verdict in (("ideal", 0, "passes"), ("noisy", 3, "fails")):
        assert cli(f"xy check graph.npz net.onnx x.npy --hardware {hardware} --report page.html").status == status
        assert f"<h1>The graph {verdict} its check</h1>" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_printed_figures_hold_on_unseen_rows_for_random_networks_and_machines(seed):
    random = np.random.default_rng(seed)
    sizes = [4, *random.integers(4, 16, random.integers(1, 3)), random.integers(2, 5)]
    task = random.choice(["classification", "regression"])
    noise, disorder = random.choice([1e-3, 0.01, 0.1, 0.4]), random.choice([0, 0, 0.003, 0.03])
    hardware = xy.Hardware(
        phase_noise=noise,
        coupling_disorder=disorder,
        coupling_bits=random.choice([5, 8, 12]),
        back_coupling=int(seed % 4 == 3),
    )
    model = perceptron(sizes, random.choice(["Relu", "Tanh"]), seed)
    compiled = xy.compile(model, X, hardware=hardware, task=task, seed=seed)
    graph, wanted = compiled.graph, onnx_outputs(model, UNSEEN)
    gains = random.normal(1, disorder, (12 if disorder else 2, graph.couplings))
    devices = np.array([read_out(graph, relaxed(graph, UNSEEN, noise, gain, k)) for k, gain in enumerate(gains)])
    ran = xy.run(graph, UNSEEN, seed=seed)
    for found, reference, rows in ((compiled.accuracy, wanted, 200), (ran.accuracy, xy.simulate(graph, UNSEEN), 1000)):
        ranges = np.ptp(reference, axis=None if task == "classification" else 0)
        errors = (np.sqrt(np.mean((devices - reference) ** 2, axis=1)) / ranges).max(axis=1)
        # The range of fewer rows is up to a third narrower, which errs on the safe side.
        low, high = errors.mean() * np.array([1 - 4 / np.sqrt(rows), 1.5 if rows < 1000 else 1.15])
        assert low - 1.5 * errors.std() < found.rms_error < high + 1.5 * errors.std()
        agreement = (devices.argmax(axis=2) == reference.argmax(axis=1)).mean(axis=1)
        if task == "classification":
            allowed = 4 * np.sqrt((1.005 - agreement.mean()) / rows) + 1.5 * agreement.std()
            assert found.agreement == pytest.approx(agreement.mean(), abs=allowed)
    ranges = np.ptp(wanted, axis=None if task == "classification" else 0)
    assert ran.doubts or (np.sqrt(np.nanmean((ran.outputs - wanted) ** 2, axis=0)) / ranges).max() <= 0.1

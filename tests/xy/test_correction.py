"""Calibrating a flawed device, and training on it."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx_models import perceptron
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from xy_judges import integrated, read_out, relaxed

from spinloom import InputError, xy
from spinloom.xy.training.layered import Features, layered_plan
from spinloom.xy.training.lessons import Jitter, Lesson, Units
from spinloom.xy.training.pupil import Hardship, Pupil

X, UNSEEN = np.random.default_rng(0).uniform(-1, 1, (2, 400, 5))


@pytest.fixture(scope="module")
def one_way():
    return xy.compile(perceptron([5, 6, 3]), X, hardware="noisy", method="lower").graph


@pytest.fixture(scope="module")
def reciprocal():
    hardware, x = xy.Hardware.of("reciprocal"), 2 * X.astype(np.float32)
    lesson = Lesson(x, np.tanh(x[:, :3] + x[:, 3:4] * x[:, 4:] / 2), are_classes=False)
    plan = layered_plan(Features(np.arange(5), np.ones((3, 5)), x), hardware, 12, False, 0)
    pupil = Pupil(plan, hardware, lesson, Hardship(0.02, Jitter(), 0.8), 0)
    pupil.learn(lesson, 600, 0.02)
    return pupil.graph(Units(np.zeros(5), np.full(5, 0.5)), Units.plain(3))


def gains(graph, disorder):
    return np.random.default_rng(1).normal(1, disorder, graph.couplings)


def error(design, programmed, phase):
    wanted = read_out(design, relaxed(design, UNSEEN))
    return (np.sqrt(np.mean((read_out(programmed, phase) - wanted) ** 2, axis=0)) / np.ptp(wanted, axis=0)).max()


@pytest.mark.parametrize("misreading", [0, 0.02])
def test_a_compiled_graph_is_corrected_within_its_bits(one_way, misreading):
    gain, random = gains(one_way, 0.1), np.random.default_rng(2)
    measured = relaxed(one_way, X, 0.01, gain) + random.normal(0, misreading, (len(X), one_way.n_spins))
    result = xy.calibrate(one_way, measured + random.uniform(-3, 3, (len(X), 1)), X)
    before, after = (error(one_way, graph, relaxed(graph, UNSEEN, gain=gain)) for graph in (one_way, result.graph))
    assert after < before / 5
    assert result.doubts == ()
    assert result.flaws.disorder == pytest.approx(0.1, rel=0.25)
    assert np.array_equal(result.graph.source, one_way.source)
    exact, rounded = (xy.simulate(result.graph, X, hardware=xy.Hardware(coupling_bits=bits)) for bits in (None, 8))
    np.testing.assert_allclose(exact, rounded, atol=1e-9)


def test_the_gains_and_detunings_of_a_reciprocal_device_are_found(cli, reciprocal):
    gain, working = gains(reciprocal, 0.2), reciprocal.working_spin
    detuning = np.random.default_rng(2).normal(0, 1e-5, reciprocal.n_spins)

    def device(graph, x):
        return integrated(graph, x, detuning=detuning / 0.004, gain=gain, steps=600)

    reciprocal.save("graph.npz")
    np.save("typical.npy", X)
    assert cli("xy calibrate graph.npz --data typical.npy --rows 200 --out x.csv --json").json["rows"] == 200
    np.save("measured.npy", device(reciprocal, np.loadtxt("x.csv", delimiter=",")))
    outcome = cli("xy calibrate graph.npz measured.npy --data x.csv --out fixed.npz --flaws flaws.csv --json")
    assert outcome.status == 0
    lines = list(csv.DictReader(Path("flaws.csv").read_text().splitlines()))
    found_gain, found_detuning = np.split(np.array([line["value"] for line in lines], float), [len(gain)])
    known = np.delete(np.arange(len(gain)), outcome.json["undetermined_couplings"])
    assert np.corrcoef(found_gain[known], gain[known])[0, 1] > 0.85
    assert np.corrcoef(found_detuning, detuning[working])[0, 1] > 0.85
    fixed = xy.SpinGraph.load("fixed.npz")
    before, after = (error(reciprocal, graph, device(graph, UNSEEN)) for graph in (reciprocal, fixed))
    assert after < before / 5
    assert error(reciprocal, fixed, xy.spin_states(fixed, UNSEEN, hardware=fixed.hardware.without_flaws()).phase) < 0.02


def test_outputs_alone_correct_only_the_readout_and_say_so(one_way):
    gain = gains(one_way, 0.1)
    result = xy.calibrate(one_way, relaxed(one_way, X, 0.01, gain)[:, one_way.output_spin], X)
    assert len(result.undetermined_couplings) == one_way.couplings
    assert any("Measure every spin" in doubt for doubt in result.doubts)
    before, after = (error(one_way, graph, relaxed(graph, UNSEEN, 0.01, gain)) for graph in (one_way, result.graph))
    assert after < before
    assert result.after.rms_error == pytest.approx(after, rel=0.3)


def test_the_survey_knows_that_twin_references_cannot_be_told_apart():
    builder = xy.GraphBuilder()
    spin = builder.combine([builder.inputs(range(5))], weights=1.0, constant=6.0)
    graph = xy.fit_to_hardware(builder.build(spin), "noisy", X)
    plan = xy.survey(graph, X, 100)
    assert plan.rows.shape == (100, 5)
    is_twin = np.isin(graph.source, graph.reference_spin[graph.reference_phase == 0]) & (np.abs(graph.coupling) == 1)
    assert is_twin.sum() >= 5
    assert np.isin(np.flatnonzero(is_twin), plan.undetermined_couplings).all()


def test_the_survey_asks_only_for_rows_in_range(one_way):
    assert len(xy.run(one_way, xy.survey(one_way, X, 100).rows).out_of_range) == 0


def test_samples_in_another_order_are_refused(one_way):
    with pytest.raises(InputError, match="in the order of the measured rows"):
        xy.calibrate(one_way, relaxed(one_way, X), X[::-1])


def test_training_on_the_device_needs_only_its_phases(reciprocal):
    flawed = replace(reciprocal.hardware, coupling_disorder=0.2, detuning_spread=1e-5)
    device, shown = xy.SimulatedDevice(reciprocal, flawed, seed=3), []

    def laboratory(coupling, rows, nudge):
        levels = 127 * coupling[reciprocal.is_link] / np.abs(coupling[reciprocal.is_link]).max()
        np.testing.assert_allclose(levels, levels.round(), atol=1e-9)
        shown.append(0 if nudge.any() else len(rows))
        return device(coupling, rows, nudge) + 0.7  # The detector has its own zero.

    result = xy.train_on_device(reciprocal, laboratory, X, samples=4000)
    before, after = (error(reciprocal, graph, device(graph.coupling, UNSEEN)) for graph in (reciprocal, result.graph))
    assert after < before / 3
    assert result.after.rms_error == pytest.approx(after, rel=0.3)
    assert sum(shown) == result.samples <= 4000


def test_training_on_the_device_refuses_one_way_graphs_and_odd_answers(one_way, reciprocal):
    with pytest.raises(InputError, match="reciprocal graph"):
        xy.train_on_device(one_way, xy.SimulatedDevice(one_way), X)
    with pytest.raises(InputError, match="finite phases shaped"):
        xy.train_on_device(reciprocal, lambda coupling, rows, nudge: np.zeros(3), X)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("way", ["compiled", "reciprocal", "on the device"])
def test_four_fifths_of_the_loss_on_digits_are_won_back(way):
    images, digits = load_digits(return_X_y=True)
    seen, unseen = np.split(np.random.default_rng(0).permutation(len(images)), [1300])
    x, y = images[seen] / 16, digits[seen]
    if way == "compiled":
        graph = xy.compile(MLPClassifier((32,), random_state=0).fit(x, y), x, hardware="noisy").graph
        flawed = replace(graph.hardware, coupling_disorder=0.1)
    else:
        graph = xy.train(x, y, hardware=replace(xy.Hardware.of("reciprocal"), max_spins=110)).graph
        flawed = replace(graph.hardware, coupling_disorder=0.3, detuning_spread=2e-5, coupling_rate=0.004)

    def accuracy(programmed, hardware, seed):
        outputs = xy.simulate(programmed, images[unseen] / 16, hardware=hardware, seed=seed)
        return np.mean(outputs.argmax(axis=1) == digits[unseen])

    lost = left = 0
    for seed in range(4):
        device = xy.SimulatedDevice(graph, flawed, seed)
        if way == "on the device":
            fixed = xy.train_on_device(graph, device, x, samples=20_000).graph
        else:
            fixed = xy.calibrate(graph, device(graph.coupling, x[:1000]), x[:1000]).graph
        lost += accuracy(graph, graph.hardware, seed) - accuracy(graph, flawed, seed)
        left += accuracy(graph, graph.hardware, seed) - accuracy(fixed, flawed, seed)
    assert left < lost / 5

"""Compiling for imperfect hardware, judged by the spin equation with its own noise and rounding."""

import numpy as np
import pytest
from onnx_models import Chain, onnx_outputs, perceptron, relative_error, slow_spins
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from spinloom import InputError, xy

X, UNSEEN = np.random.default_rng(0).uniform(-1, 1, (2, 300, 12))
MODEL = perceptron([12, 8, 3])


def rms_error(found, wanted):
    return (np.sqrt(np.mean((found - wanted).reshape(-1, wanted.shape[1]) ** 2, axis=0)) / np.ptp(wanted, axis=0)).max()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_digits_agree_at_a_hundredth_of_a_radian_and_8_bits(activation):
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    seen, unseen = x[order[:1200]] / 16, np.tile(x[order[1200:]] / 16, (5, 1))
    model = MLPClassifier((32,), activation, max_iter=60, learning_rate_init=0.005, random_state=0)
    graph = xy.compile(model.fit(seen, y[order[:1200]]), seen, hardware="noisy", logits=True).graph
    assert graph.spins <= 170
    assert len(graph.input_spin) <= 128
    assert len(graph.reference_spin) <= 500
    assert np.mean(slow_spins(graph, unseen, 1e-2, 8)[0].argmax(axis=1) == model.predict(unseen)) > 0.985
    np.testing.assert_allclose(slow_spins(graph, seen[:9], bits=8)[0], slow_spins(graph, seen[:9])[0], atol=1e-9)
    assert len(xy.run(graph, unseen).out_of_range) == 0
    assert len(xy.run(graph, 255 * unseen[:50]).out_of_range) == 50


def test_convolution_pooling_products_and_softmax_bear_noise():
    net, random = Chain([1, 1, 3, 4]), np.random.default_rng(0)
    x = net("MaxPool", net("Conv", "x", random.normal(size=(3, 1, 2, 2))), kernel_shape=[2, 2])
    x = net("PRelu", net("Flatten", x), random.uniform(0, 0.5, 6))
    model = net.model(net("Softmax", net.dense(net("Gelu", net.dense(x, 6, 5, random)), 5, 3, random)))
    graph = xy.compile(model, X[:100], hardware=xy.Hardware(phase_noise=1e-4), logits=False, method="lower").graph
    assert rms_error(slow_spins(graph, UNSEEN, 1e-4)[0], onnx_outputs(model, UNSEEN.reshape(-1, 1, 3, 4))) < 0.02


@pytest.mark.parametrize(("noise", "limit"), [(0, 1e-4), (1e-4, 5e-3)])
def test_fan_in_and_fan_out_are_kept(noise, limit):
    graph = xy.compile(MODEL, X, hardware=xy.Hardware(phase_noise=noise, max_fan_in=6, max_fan_out=5)).graph
    assert np.bincount(graph.target).max() <= 6
    assert np.bincount(graph.source).max() <= 5
    assert rms_error(slow_spins(graph, UNSEEN, noise)[0], onnx_outputs(MODEL, UNSEEN)) < limit
    assert xy.check(graph, MODEL, UNSEEN).layers[-1].rms_error < limit


def test_margins_and_budgets_are_kept():
    hardware = xy.Hardware(phase_noise=1e-3, coupling_bits=8, min_margin=0.1, max_spins=55, max_references=4)
    graph = xy.compile(MODEL, X, hardware=hardware).graph
    outputs, _, margin = slow_spins(graph, UNSEEN, bits=8)
    assert graph.n_spins <= 55
    assert len(graph.reference_spin) <= 4
    assert margin.min() > 0.095  # Unseen rows may dip a little below what the calibration rows kept.
    assert rms_error(outputs, onnx_outputs(MODEL, UNSEEN)) < 0.02


def test_a_spin_budget_is_met_on_a_machine_without_noise():
    compiled = xy.compile(MODEL, X, hardware=xy.Hardware(max_spins=57))
    assert compiled.graph.n_spins <= 57
    assert relative_error(xy.run(compiled, UNSEEN), onnx_outputs(MODEL, UNSEEN)) < 1e-3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_spins": 30, "phase_noise": 0.01}, "max_spins is 30 but the graph needs 41, 11 too many"),
        ({"max_spins": 30}, "max_spins is 30 but the graph needs 57, 27 too many"),
        ({"max_fan_in": 2}, "max_fan_in is 2 but the graph needs 4"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_limit_that_binds(settings, message):
    with pytest.raises(InputError, match=message):
        xy.compile(MODEL, X[:30], hardware=xy.Hardware(**settings), method="lower")


def test_a_margin_that_cannot_be_kept_is_refused():
    with pytest.raises(InputError, match=r"min_margin is 1 but the graph has 0\.\d+, .* too little"):
        xy.compile(perceptron([12, 3]), X[:30], hardware=xy.Hardware(min_margin=1), method="lower")


def test_tolerance_curves_match_an_independent_simulation():
    graph, wanted = xy.compile(MODEL, X, hardware="precise").graph, onnx_outputs(MODEL, UNSEEN)
    found = xy.tolerance(graph, UNSEEN, noise="1e-3,0.03", bits=[4, 8], model=MODEL, labels=wanted.argmax(axis=1))
    for noise, bits in ((1e-3, 8), (1e-3, 4), (0.03, 8)):
        point = found.dataset.sel(phase_noise=noise, coupling_bits=bits)
        outputs = np.array([slow_spins(graph, UNSEEN, noise, bits, seed)[0] for seed in range(6)])
        assert abs(point.rms - rms_error(outputs, wanted)) < 5 * point.rms_error
        assert (
            abs(point.agreement - np.mean(outputs.argmax(axis=2) == wanted.argmax(axis=1))) < 5 * point.agreement_error
        )
        assert point.accuracy == point.agreement

"""Fitted functions, normalisation and recurrence in models written by hand, judged by onnxruntime on unseen rows."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import Chain, onnx_outputs, perceptron, relative_error, slow_spins

from spinloom import InputError, xy
from spinloom.xy.importers import translate

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def error(model, x, **options):
    """The worst output's, over its own range, on the rows that the compiler did not see."""
    half = len(x) // 2
    compiled, wanted = xy.compile(model, x[:half], **options), onnx_outputs(model, x[half:])
    assert not compiled.doubts
    return (np.abs(xy.run(compiled, x[half:]).outputs - wanted) / np.ptp(wanted, axis=0).clip(1e-3)).max()


FUNCTIONS = {
    "exp": (lambda net: net("Exp", "x"), -4, 3),
    "log": (lambda net: net("Log", "x"), 0.01, 50),
    "root": (lambda net: net("Sqrt", "x"), 0, 9),
    "reciprocal": (lambda net: net("Reciprocal", "x"), -8, -0.5),
    "inverse square": (lambda net: net("Pow", "x", -2.0), 0.5, 4),
    "power": (lambda net: net("Pow", "x", 1.7), 0, 3),
    "sine": (lambda net: net("Sin", "x"), 100, 107),
    "cosine": (lambda net: net("Cos", "x"), -2, 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_fitted_function_is_right_in_its_range_and_right_or_flagged_beyond(name):
    build, low, high = FUNCTIONS[name]
    net, random = Chain(["n", 2], np.float64), np.random.default_rng(0)
    model = net.model(build(net))
    compiled, x = xy.compile(model, random.uniform(low, high, (300, 2))), random.uniform(low, high, (200, 2))
    found = relative_error(slow_spins(compiled.graph, x)[0], onnx_outputs(model, x))
    assert found < 1e-3
    assert found / 2 <= xy.check(compiled, model, x).bound  # Its yardstick is the narrower output's range.
    far = np.repeat((low + high) / 2 + (high - low) * np.sinh(np.linspace(-4, 4, 401))[:, None], 2, axis=1)
    outputs, wanted = xy.run(compiled, far).outputs, onnx_outputs(model, far)
    allowed = 1e-3 * (np.abs(wanted) + np.ptp(onnx_outputs(model, x)))
    assert (np.isnan(outputs) | (np.abs(outputs - wanted) <= allowed)).all()


@pytest.mark.parametrize("name", ["exp", "log", "reciprocal", "cosine"])
def test_a_fitted_function_bears_noise(name):
    build, low, high = FUNCTIONS[name]
    net = Chain(["n", 1], np.float64)
    x = np.random.default_rng(0).uniform(max(low, 0.5) if name == "log" else low, high, (600, 1))
    model = net.model(build(net))
    outputs = xy.run(xy.compile(model, x[:400], hardware="precise"), x[400:]).outputs
    assert np.std(outputs - onnx_outputs(model, x[400:])) < 0.02 * np.ptp(outputs)


def test_normalisations_as_exporters_spell_them():
    net = Chain(["n", 6])
    z = net.dense("x", 6, 8, RANDOM)
    centred = net("Sub", z, net("ReduceMean", z, [-1]))
    variance = net("ReduceMean", net("Pow", centred, 2.0), [-1])
    layer = net("Div", centred, net("Sqrt", net("Add", variance, 1e-5)))
    by_deviation = net("Div", centred, net("Add", net("Sqrt", variance), 1e-6))
    rms = net("Mul", z, net("Reciprocal", net("Sqrt", net("Add", net("ReduceMean", net("Mul", z, z), [-1]), 1e-6))))
    unit = net("Div", z, net("Expand", net("Clip", net("ReduceL2", z, [-1]), 1e-12), net("Shape", z)))
    group = net("Reshape", net("InstanceNormalization", net("Reshape", z, [1, 2, 4]), np.ones(2), np.zeros(2)), [1, 8])
    assert error(net.model(layer, by_deviation, rms, unit, group), normal(300, 6)) < 1e-3


def test_a_blank_sample_is_normalised_too():
    net, x = Chain(["n", 8]), normal(200, 8)
    x[::10] = 0
    assert error(net.model(net("LayerNormalization", "x", np.ones(8), epsilon=1e-12)), x) < 1e-3


def test_exponentials_of_large_scores_as_exporters_spell_them():
    net = Chain(["n", 4])
    exp = net("Exp", "x")
    total = net("ReduceSum", exp, [-1])
    softplus = net("Log", net("Add", exp, 1.0))
    sigmoid = net("Div", 1.0, net("Add", 1.0, net("Exp", net("Neg", "x"))))
    elu = net("Where", net("Greater", "x", 0.0), "x", net("Mul", net("Sub", exp, 1.0), 1.5))
    assert (
        error(net.model(net("Div", exp, total), net("Log", total), softplus, sigmoid, elu), 12 * normal(200, 4)) < 1e-3
    )


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("RNN", {"activations": ["Relu", "LeakyRelu"], "activation_alpha": [0.2], "direction": "bidirectional"}),
        ("GRU", {"direction": "reverse"}),
        (
            "GRU",
            {
                "linear_before_reset": 1,
                "activations": ["HardSigmoid", "Tanh"],
                "activation_alpha": [0.2],
                "activation_beta": [0.5],
            },
        ),
        ("LSTM", {"direction": "bidirectional", "clip": 1.5}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_recurrent_layers_with_their_options(operator, attributes):
    net, gates = Chain(["time", 1, 2]), {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    weights = normal(ways, 3 * gates, 2), 0.5 * normal(ways, 3 * gates, 3), normal(ways, 6 * gates)
    starts = [normal(ways, 1, 3)] + [0.5 * normal(ways, 1, 3), normal(ways, 9)] * (operator == "LSTM")
    outputs = net(operator, "x", *weights, np.array([4], np.int32), *starts, hidden_size=3, outputs=2, **attributes)
    model, x = net.model(*outputs), normal(120, 5, 2).astype(np.float32)
    wanted = onnx_outputs(model, x[60:], lambda sample: sample[:, None])
    assert relative_error(xy.run(xy.compile(model, x[:60]), x[60:]), wanted) < 1e-3


def test_a_loop_is_unrolled_and_an_endless_one_refused(monkeypatch):
    monkeypatch.setattr(translate, "MOST_ITERATIONS", 50)

    def model(steps):
        net = Chain([1, 6, 2])
        nodes = [
            helper.make_node("Gather", ["x", "step"], ["given"], axis=1),
            helper.make_node("Add", ["given", "state"], ["sum"]),
            helper.make_node("Tanh", ["sum"], ["new"]),
            helper.make_node("Identity", ["new"], ["shown"]),
            helper.make_node("Identity", ["goes"], ["goes on"]),
        ]
        kinds = {"step": 7, "goes": 9, "goes on": 9}
        inputs, outputs = (
            [helper.make_tensor_value_info(name, kinds.get(name, 1), [] if name in kinds else [1, 2]) for name in names]
            for names in (("step", "goes", "state"), ("goes on", "new", "shown"))
        )
        if not steps:
            nodes[:4] = [helper.make_node("Identity", ["state"], [name]) for name in ("new", "shown")]
        body = helper.make_graph(nodes, "body", inputs, outputs)
        return net.model(*net("Loop", steps or 10**12, True, np.zeros((1, 2)) if steps else "x", body=body, outputs=2))

    assert error(model(6), normal(100, 6, 2)) < 1e-3
    with pytest.raises(InputError, match="loops are unrolled"):
        xy.compile(model(None), normal(10, 6, 2))


@pytest.mark.parametrize("axis", [0, 1])
def test_opset_6_broadcasts_along_the_axis_that_it_names(axis):
    net, x, bias = Chain([3, 3, 3], opset=6), normal(20, 3, 3, 3), np.array([1.0, 10.0, 100.0])
    net("Add", "x", bias, broadcast=1, axis=axis)
    model = net.model()
    model.ir_version = 3
    model.graph.input.append(helper.make_tensor_value_info("w0", onnx.TensorProto.FLOAT, [3]))
    wanted = x + bias.reshape(-1, *[1] * (2 - axis))
    assert relative_error(xy.run(xy.compile(model, x), x), wanted.reshape(20, -1)) < 1e-6


def test_a_graph_of_format_1_is_checked_although_its_softmax_is_built_otherwise_today():
    graph, x = Path(__file__).parents[1] / "data" / "graph-v1-softmax.npz", normal(200, 3)
    assert not xy.check(graph, perceptron([3, 4, 3], last="Softmax"), x).doubts
    assert xy.check(graph, perceptron([3, 4, 3], last="Softmax", seed=1), x).doubts


def branching(net, condition, operators):
    branches = {
        f"{side}_branch": helper.make_graph(
            [helper.make_node(operator, ["x"], [side])], side, [], [onnx.ValueInfoProto(name=side)]
        )
        for side, operator in zip(("then", "else"), operators, strict=True)
    }
    return net.model(net("If", condition, **branches))


def test_an_input_that_never_changes_is_built_in_and_watched():
    net, x = Chain([1, 3]), normal(40, 3)
    model = branching(net, net("Equal", "rate", 16000), ("Tanh", "Relu"))
    model.graph.input.append(helper.make_tensor_value_info("rate", onnx.TensorProto.INT64, []))
    compiled = xy.compile(model, {"rate": np.full(40, 16000), "x": x})
    result = xy.run(compiled, (x[:3], [16000, 16001, 8000]))
    np.testing.assert_allclose(result.outputs, np.tanh(x[:3]) * [[1], [np.nan], [np.nan]], atol=1e-3)


def test_a_branch_on_a_score_is_no_tail_to_cut():
    net = Chain([1, 1])
    model = branching(net, net("Greater", net("Sigmoid", "x"), 0.5), ("Tanh", "Relu"))
    with pytest.raises(InputError, match=r"cannot jump.\n.*--output 't0'"):
        xy.compile(model, normal(40, 1))


def test_limits_that_depend_on_the_sample():
    net = Chain([1, 4])
    floor = net("Sub", net("ReduceMax", "x", keepdims=0), 1.0)
    assert error(net.model(net("Clip", "x", floor)), normal(100, 4)) < 1e-3


def test_one_output_is_chosen_and_a_random_tail_is_cut_and_named(cli, tmp_path):
    net, x = Chain([1, 4]), normal(50, 4)
    hidden = net("Tanh", net.dense("x", 4, 5, RANDOM))
    logits, value = net.dense(hidden, 5, 3, RANDOM), net.dense(hidden, 5, 1, RANDOM)
    wanted = onnx_outputs(net.model(logits, value), x)
    onnx.save(net.model(net("Multinomial", logits, name="draw"), value), "policy.onnx")
    np.save("x.npy", x)
    outcome = cli("xy compile policy.onnx --data x.npy --out graph.npz --json")
    assert (outcome.status, outcome.json["cut"]) == (0, ["draw (Multinomial)"])
    assert relative_error(xy.run("graph.npz", x), wanted) < 1e-3
    assert cli(f"xy compile policy.onnx --data x.npy --out graph.npz --output {value}").status == 0
    assert relative_error(xy.run("graph.npz", x), wanted[:, 3:]) < 1e-3
    assert cli("xy check graph.npz policy.onnx x.npy").status == 0
    assert value in cli("xy compile policy.onnx --data x.npy --out graph.npz --output worth").err

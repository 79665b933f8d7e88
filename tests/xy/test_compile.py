"""Compiling for ideal hardware, judged by onnxruntime and by the spin equation alone."""

import copy

import numpy as np
import onnx
import pytest
from onnx_models import Chain, onnx_outputs, perceptron, relative_error, slow_spins

from spinloom import InputError, xy
from spinloom.papers.xy_circuits import F1, F2, TABLE_1, TABLE_3, TABLE_3_CORRECTED
from spinloom.xy.compiling.catalogue import TINY_SWING, exact_gadget, largest_error
from spinloom.xy.compiling.fitting import Goal, search
from spinloom.xy.compiling.gadgets import trace
from spinloom.xy.network.primitives.curves import CURVES, DECAY

SMOOTH = ("Tanh", "Sigmoid", "Softplus", "Elu", "Selu", "Gelu", "Mish", "HardSwish")
ACTIVATIONS = ("Relu", "LeakyRelu", "Abs", "HardSigmoid", *SMOOTH)


def normal(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_compiles(model, shape, limit=1e-3, **options):
    """Compile on some samples, and judge on others."""
    compiled, unseen = xy.compile(model, normal(60, *shape), **options), normal(40, *shape, seed=2)
    assert not compiled.doubts
    assert relative_error(xy.run(compiled, unseen), onnx_outputs(model, unseen)) < limit
    return compiled


def random_model(seed):
    """Dense layers with any activation, residual sums, maxima and products."""
    random, net = np.random.default_rng(seed), Chain(["n", 3])
    x = net.dense("x", 3, 4, random)
    for _ in range(random.integers(1, 4)):
        y = net(random.choice(ACTIVATIONS), net.dense(x, 4, 4, random))
        x = y if random.random() < 0.4 else net(random.choice(["Add", "Sub", "Mul", "Max", "Min"]), x, y)
    x = net.dense(x, 4, 3, random)
    return net.model(net("Softmax", x) if seed % 5 == 0 else x)


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_a_64_32_10_network_takes_170_spins(activation):
    model = perceptron([64, 32, 10], activation)
    compiled, x = assert_compiles(model, [64]), normal(50, 64, seed=3)
    assert compiled.graph.spins <= 170
    assert relative_error(slow_spins(compiled.graph, x)[0], onnx_outputs(model, x)) < 1e-3
    assert compiled.agreement == 1


def test_the_reported_noise_limit_is_what_the_graph_bears():
    compiled, x = xy.compile(perceptron([8, 16, 4]), normal(500, 8)), normal(500, 8, seed=2)
    moved = slow_spins(compiled.graph, x, compiled.noise_limit)[0] - slow_spins(compiled.graph, x)[0]
    assert moved.std() / compiled.accuracy.output_range == pytest.approx(0.01, rel=0.25)
    assert compiled.noise_limit < 1e-6


@pytest.mark.parametrize("seed", range(30))
def test_random_networks_match_onnxruntime_and_never_beat_the_bound(seed):
    model, random = random_model(seed), np.random.default_rng(seed)
    compiled = xy.compile(model, random.uniform(-1, 1, (200, 3)))
    x = np.vstack([random.uniform(-1, 1, (300, 3)), random.choice([-1.0, 0.0, 1.0], (60, 3))]).astype(np.float32)
    error = relative_error(slow_spins(compiled.graph, x)[0], onnx_outputs(model, x))
    assert error < 1e-3
    assert error <= xy.check(compiled, model, x, box=(-1, 1)).bound < np.inf


@pytest.mark.parametrize("network", [TABLE_1, TABLE_3, TABLE_3_CORRECTED, F1, F2])
def test_the_papers_networks_and_functions(network):
    data, x = np.random.default_rng(0).uniform(-1.5, 1.5, (2, 2000, len(network.hidden[0]) - 1))
    compiled = xy.compile(network.to_onnx(), data)
    assert compiled.graph.spins <= 14
    error = relative_error(slow_spins(compiled.graph, x)[0], network(x))
    assert error < 1e-3
    assert error <= xy.check(compiled, network.to_onnx(), x).bound < 0.01


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Gelu", "Selu"])
def test_a_row_is_right_or_flagged_however_far_out(activation):
    model = perceptron([6, 20, 20, 3], activation)
    compiled = xy.compile(model, normal(300, 6))
    assert not len(xy.run(compiled, normal(5000, 6, seed=2)).out_of_range)
    for scale in (3, 10, 20, 40, 1e3, 1e9):
        x = scale * normal(100, 6, seed=3)
        outputs, wanted = xy.run(compiled, x).outputs, onnx_outputs(model, x)
        assert not (np.abs(outputs - wanted) > 1e-3 * np.ptp(wanted)).any()
    assert np.isnan(outputs).all()


@pytest.mark.parametrize("curve", CURVES, ids=lambda curve: curve.name)
def test_catalogued_gadgets_follow_their_curves_everywhere(curve):
    gadget = exact_gadget(curve, 0.0)
    z = np.concatenate([np.linspace(0, 30, 30_001), np.geomspace(31, 1e6, 50)])
    z = z if curve.one_sided else np.concatenate([-z[:0:-1], z])
    exact = curve.function(z)
    assert np.abs(gadget.offset + gadget.output(z[None]).imag / gadget.gain - exact).max() < 1e-5
    slopes = np.diff(exact) / np.diff(z)
    assert np.abs(slopes).max() <= curve.steepest  # The guaranteed bound rests on this,
    assert slopes.min() > -1e-12 or slopes.max() < 1e-12  # and on this.


def test_the_fitter_finds_a_gadget_and_predicts_its_noise():
    *_, gadget = search(Goal(DECAY, TINY_SWING), 3, starts=12)
    assert largest_error(gadget, DECAY) < 1e-3
    builder, tangent = xy.GraphBuilder(), 0.3
    graph = builder.build(gadget.wire(builder, builder.inputs([0])[:, None], 0.0)[0, -1])
    phase = slow_spins(graph, np.full(20_000, np.arctan(tangent)), noise=1e-9)[0]
    _, sine, noise, _ = trace(gadget.drive, 0.0, np.array([[tangent]]), np.array([1e-9, 0, 0]))
    assert phase.mean() == pytest.approx(sine[0], abs=1e-10)
    assert phase.std() == pytest.approx(noise[0], rel=0.03)


def test_all_that_is_linear_costs_one_spin_for_each_output():
    net = Chain([1, 2, 6, 6])
    x = net("BatchNormalization", net("Conv", "x", normal(3, 2, 3, 3)), *np.abs(normal(4, 3)))
    x = net("Flatten", net("Transpose", net("AveragePool", x, kernel_shape=[2, 2]), perm=[0, 2, 3, 1]))
    assert assert_compiles(net.model(net("MatMul", x, normal(27, 5))), [2, 6, 6], 1e-6).graph.spins == 5


@pytest.mark.parametrize("flipped", [0, 1])
def test_gemm_honours_its_transposition_flag(flipped):
    net = Chain(["n", 4])
    assert_compiles(net.model(net("Gemm", "x", normal(4, 4), normal(4), transB=flipped, alpha=0.5, beta=2.0)), [4])


@pytest.mark.parametrize(
    "attributes",
    [
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID", "strides": [2, 1]},
        {"strides": [2, 2], "pads": [0, 0, 1, 1]},
        {"dilations": [2, 3], "pads": [1, 0, 2, 1], "group": 2},
    ],
)
def test_convolution_with_any_padding(attributes):
    net = Chain([1, 2, 5, 5])
    weights = normal(4, 2 // attributes.get("group", 1), 2, 2)
    assert_compiles(net.model(net("Relu", net("Conv", "x", weights, normal(4), **attributes))), [2, 5, 5])


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 3], "pads": [1, 0, 0, 2], "output_padding": [1, 0], "group": 2},
        {"dilations": [2, 1], "strides": [3, 1]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [6, 8]},
    ],
)
def test_transposed_convolution_is_linear(attributes):
    net = Chain([1, 4, 3, 4])
    weights = normal(4, 6 // attributes.get("group", 1), 3, 3)
    model = net.model(net("ConvTranspose", "x", weights, normal(6), **attributes))
    graph = assert_compiles(model, [4, 3, 4], 1e-6).graph
    assert graph.depth == 1


@pytest.mark.parametrize("channels_last", [False, True])
def test_flattening_keeps_the_models_order(channels_last):
    shape = [3, 4, 2] if channels_last else [2, 3, 4]
    net = Chain(["n", *shape])
    x = net("Relu", net("Conv", net("Transpose", "x", perm=[0, 3, 1, 2]) if channels_last else "x", normal(2, 2, 1, 1)))
    x = net("Flatten", net("Transpose", x, perm=[0, 2, 3, 1]) if channels_last else x)
    assert_compiles(net.model(net("MatMul", x, normal(24, 3))), shape)


def test_folded_batch_norm_survives_saving(tmp_path):
    net = Chain(["n", 5])
    x = net("BatchNormalization", net("MatMul", "x", normal(5, 4)), *normal(3, 4), 0.1 + normal(4) ** 2, epsilon=0.05)
    model = net.model(net("Relu", x))
    xy.compile(model, normal(50, 5)).save(tmp_path / "graph.npz")
    x = normal(30, 5, seed=2)
    assert relative_error(xy.run(tmp_path / "graph.npz", x), onnx_outputs(model, x)) < 1e-3


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_a_fixed_batch_takes_any_number_of_rows(batch):
    net, weights, x = Chain([batch, 2, 3]), normal(6, 2), normal(3, 2, 3, seed=2)
    model = net.model(net("Tanh", net("MatMul", net("Reshape", "x", [4 if batch == 4 else 1, 6]), weights)))
    compiled = xy.compile(model, normal(51, 2, 3))
    assert compiled.max_error < 1e-3
    assert relative_error(xy.run(compiled, x), np.tanh(x.reshape(3, 6) @ weights)) < 1e-3


def test_softmax_keeps_the_winner_of_large_close_logits():
    net, random = Chain(["n", 10]), np.random.default_rng(0)
    model = net.model(net("Softmax", "x"))
    x = random.uniform(-100, 80, (1200, 10))
    x[np.arange(1200), random.integers(5, size=1200)] = 100
    x[np.arange(1200), random.integers(5, 10, size=1200)] = 100 + random.choice([-0.02, 0.02], 1200)
    result = xy.run(xy.compile(model, x[:200]), x[200:])
    assert np.array_equal(result.labels, x[200:].argmax(axis=1))
    assert relative_error(result, onnx_outputs(model, x[200:])) < 5e-3


def test_logits_stop_before_the_final_softmax():
    compiled, x = xy.compile(perceptron([4, 8, 3], last="Softmax"), normal(50, 4), logits=True), normal(20, 4, seed=2)
    assert relative_error(xy.run(compiled, x), onnx_outputs(perceptron([4, 8, 3]), x)) < 1e-3


def test_pooling_before_a_relu_and_after_it_cost_the_same():
    spins = []
    for order in (("Relu", "MaxPool"), ("MaxPool", "Relu")):
        net = Chain([1, 1, 6, 6])
        x = net("Conv", "x", normal(2, 1, 3, 3))
        for operator in order:
            x = net(operator, x, **({"kernel_shape": [2, 2], "strides": [2, 2]} if operator == "MaxPool" else {}))
        spins.append(assert_compiles(net.model(x), [1, 6, 6]).graph.spins)
    assert spins[0] == spins[1] <= 8 * 23 + 36


def test_activations_as_exporters_spell_them():
    net = Chain(["n", 5])
    gelu = net("Mul", net("Mul", "x", net("Add", net("Erf", net("Div", "x", 2**0.5)), 1.0)), 0.5)
    silu = net("Mul", "x", net("Sigmoid", "x"))
    leaky = net("Where", net("GreaterOrEqual", "x", 0.0), "x", net("Mul", "x", 0.2))
    capped = net("Where", net("LessOrEqual", "x", 0.5), "x", 0.5)
    scaled = net("Mul", "x", 2.0)
    softplus = net("Where", net("Greater", scaled, 20.0), "x", net("Div", net("Softplus", scaled), 2.0))
    logs = net("Log", net("Sigmoid", "x")), net("Log", net("Softmax", "x"))
    assert_compiles(net.model(gelu, silu, leaky, capped, softplus, *logs), [5])


def test_what_else_exporters_leave_in_a_file():
    """Padding with -∞, limits that mean none, a branch on a shape, an unused input, and nodes out of order."""
    net = Chain([1, 1, 5])
    x = net("MaxPool", net("Pad", "x", [0, 0, 2, 0, 0, 1], -np.inf), kernel_shape=[3], strides=[2])
    x = net("Min", net("Clip", x, -3e38, 1.0), np.inf)
    branches = {
        f"{side}_branch": onnx.helper.make_graph(
            [onnx.helper.make_node(operator, [x], [side])], side, [], [onnx.ValueInfoProto(name=side)]
        )
        for side, operator in (("then", "Softsign"), ("else", "Sin"))
    }
    model = net.model(net("If", net("Equal", net("Size", x), 3), **branches))
    unseen = normal(30, 1, 5, seed=2)
    wanted = onnx_outputs(model, unseen)
    model.graph.node.reverse()
    model.graph.input.append(onnx.helper.make_tensor_value_info("training", onnx.TensorProto.BOOL, []))
    assert relative_error(xy.run(xy.compile(model, normal(50, 5)), unseen), wanted) < 1e-3


def test_float64_convolution_and_open_image_sizes():
    net = Chain(["n", 2, "length"], np.float64)
    weights, x = normal(1, 2, 3).astype(float), normal(20, 2, 7, seed=2)
    compiled = xy.compile(net.model(net("Relu", net("Conv", "x", weights))), normal(50, 7, 2))
    wanted = np.einsum("nclk,ck->nl", np.lib.stride_tricks.sliding_window_view(x, 3, axis=2), weights[0]).clip(0)
    assert compiled.max_error < 1e-3
    assert relative_error(xy.run(compiled, x), wanted) < 1e-3


def test_an_outlier_that_spoils_the_graph_is_named():
    x = normal(100, 6)
    x[np.random.default_rng(0).permutation(100)[-1], 2] = 1e6
    compiled = xy.compile(perceptron([6, 20, 3]), x)
    assert compiled.max_error > 1e-3
    assert f"value 2 of row {x[:, 2].argmax()} is 1e+06" in compiled.doubts[-1]


def test_features_of_any_scale_and_outputs_that_are_constant():
    scale, net = np.array([1e-4, 1, 1e5, 0]), Chain(["n", 4], np.float64)
    x = net("Relu", net("MatMul", net("Div", "x", np.where(scale, scale, 1)), normal(4, 6)))
    model = net.model(net("Pad", x, [0, 0, 0, 1], 0.5), "x")
    compiled, unseen = xy.compile(model, normal(100, 4) * scale), normal(50, 4, seed=2) * scale
    np.testing.assert_allclose(xy.run(compiled, unseen), onnx_outputs(model, unseen), rtol=1e-6, atol=1e-3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: net("Floor", net("Relu", "x"), name="stair"), r"'stair' \(Floor\).*\n.* pass --output 't0'.$"),
        (lambda net: net("Div", 1.0, "x"), "must stay clear of 0"),
        (lambda net: net("Log", "x"), "must stay above 0"),
        (lambda net: net("Where", net("Greater", "x", 1.0), "x", 0.0), "cannot jump"),
        (lambda net: net("Cast", "x", to=onnx.TensorProto.INT64), "can be cast only"),
        (lambda net: net("Mul", "x", np.nan), "finite weights"),
        (lambda net: net("MatMul", "x", normal(5, 2)), r"shaped \(1, 3\) and \(5, 2\)"),
        (lambda net: net("Tile", "x", [10**6, 10**6]), "has room for"),
        (lambda net: net("Relu", net("Tile", "x", [1, 5_000_000])), "has room for"),
        (lambda net: net("Expand", "x", [5_000_000, 3]), "has room for"),
        (lambda net: net("Add", "x", net("Tile", np.ones((10, 3)), [5_000_000, 1])), "has room for"),
        (lambda net: net("Add", "x", net("Tile", np.ones((1, 1)), [5_000_000, 1])), "has room for"),
        (lambda net: net("Relu", "t0"), "without loops"),
        (lambda net: net("Add", "x", "nowhere"), "no earlier node"),
    ],
)
def test_what_spins_cannot_do_is_refused(build, message):
    net = Chain(["n", 3])
    with pytest.raises(InputError, match=message):
        xy.compile(net.model(build(net)), normal(20, 3))


def test_weights_in_a_side_file(tmp_path, monkeypatch):
    model, folder = perceptron([30, 20, 3]), tmp_path / "models"
    folder.mkdir()
    onnx.save(copy.deepcopy(model), folder / "net.onnx", save_as_external_data=True, location="net.data")
    monkeypatch.chdir(tmp_path)
    x = normal(50, 30)
    assert relative_error(xy.run(xy.compile("models/net.onnx", x), x), onnx_outputs(model, x)) < 1e-3
    (folder / "net.data").rename(tmp_path / "net.data")
    with pytest.raises(InputError, match=r"side file.*net\.data"):
        xy.compile("models/net.onnx", x)
    (folder / "link.data").symlink_to(tmp_path / "net.data")
    for location in ("../net.data", str(tmp_path / "net.data"), "link.data"):
        stub = onnx.load(folder / "net.onnx", load_external_data=False)
        stub.graph.initializer[0].external_data[0].value = location
        (folder / "outside.onnx").write_bytes(stub.SerializeToString())
        with pytest.raises(InputError, match="side file"):
            xy.compile(folder / "outside.onnx", x)


def test_a_torch_module_in_training_mode_is_left_as_it_was():
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.SiLU(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten()
    module, x = nn.Sequential(*layers, nn.Linear(16, 5), nn.Softplus(), nn.Linear(5, 3)), 1 + normal(80, 3, 6, 6)
    module(torch.tensor(x))
    before = copy.deepcopy(module.state_dict())
    compiled = xy.compile(module, np.moveaxis(x[:50], 1, -1))
    assert all(part.training for part in module.modules())
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert relative_error(xy.run(compiled, x[50:]), module.eval()(torch.tensor(x[50:])).detach().numpy()) < 1e-3


def test_images_without_a_channel_axis_are_not_taken_for_channels():
    import torch
    from torch import nn

    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(1, 3, 3), nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.Softmax(dim=1))
    x = normal(80, 4, 4)
    wanted = module(torch.tensor(x[50:, None])).detach().numpy().reshape(30, -1)
    assert relative_error(xy.run(xy.compile(module, x[:50]), x[50:]), wanted) < 1e-3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_pipeline_that_picks_columns_by_name(tmp_path):
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures

    frame = pd.DataFrame(normal(200, 4).astype(float), columns=["a (cm)", "unused", "b", "c"])
    columns = make_column_transformer((SimpleImputer(), ["c"]), (PolynomialFeatures(), ["b", "a (cm)"]))
    pipeline = make_pipeline(columns, MLPRegressor(hidden_layer_sizes=(5,), max_iter=5, random_state=0))
    wanted = pipeline.fit(frame, frame["c"]).predict(frame)
    shuffled = frame[["c", "b", "a (cm)", "unused"]].assign(target=wanted)
    xy.compile(pipeline, shuffled).save(tmp_path / "graph.npz")
    for samples in (frame.to_numpy(), shuffled):
        result = xy.run(tmp_path / "graph.npz", samples)
        assert relative_error(result.outputs[:, 0], wanted) < 1e-3
    with pytest.raises(InputError, match="one output"):
        _ = result.labels
    if "loss" in MLPRegressor().get_params():  # From scikit-learn 1.7.
        with pytest.raises(InputError, match="skl2onnx converts"):
            xy.compile(MLPRegressor(loss="poisson", max_iter=2).fit(frame, abs(wanted)), frame)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("names", [("no", "yes"), (7, 3, 5), None])
def test_scikit_learn_pipelines(names):
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    z = normal(300, 4).astype(float)
    x, y = z * [1, 100, 1e-2, 1] + [0, 500, 0, 3], np.array(names)[z[:, : len(names)].argmax(1)] if names else z[:, 0]
    network = (MLPClassifier if names else MLPRegressor)(
        hidden_layer_sizes=(8,), max_iter=60, learning_rate_init=0.02, random_state=0
    )
    pipeline = make_pipeline(StandardScaler(), network)
    with pytest.raises(InputError, match="fitted"):
        xy.compile(pipeline, x)
    result = xy.run(xy.compile(pipeline.fit(x[:200], y[:200]), x[:200]), x[200:])
    if names:
        assert relative_error(result, pipeline.predict_proba(x[200:])) < 1e-3
        assert np.array_equal(result.labels, pipeline.predict(x[200:]))
    else:
        assert relative_error(result.outputs[:, 0], pipeline.predict(x[200:])) < 1e-3

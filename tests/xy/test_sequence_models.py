"""Tokens, masks, attention, recurrence and several inputs, from PyTorch by both exporters and from scikit-learn."""

import io
import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx_models import Chain, onnx_outputs, relative_error, slow_spins
from torch import nn

from spinloom import InputError, xy

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RANDOM = np.random.default_rng(0)
REALS = RANDOM.normal(size=(160, 5, 4)).astype(np.float32)
LENGTHS = RANDOM.integers(1, 6, 160)
MASKS = (np.arange(5) < LENGTHS[:, None]).astype(np.int64)
TOKENS = RANDOM.integers(1, 7, (160, 5)) * MASKS


class Model(nn.Module):
    """`function(self, *inputs)`, with some layers."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def encoder(layers=1):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


def attend(model, x, mask, fill):
    scores = torch.einsum("btd,bsd->bts", model.query(x), x)
    return fill(scores, mask[:, None, :]).softmax(-1) @ x


def packed(model, x, lengths):
    sequence, last = model.gru(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))
    return nn.utils.rnn.pad_packed_sequence(sequence, batch_first=True)[0].sum(1) + last[0]


def at_last_token(model, x):
    states, last = model.gru(model.embedding(x))[0], (x != 0).sum(1) - 1
    return states[torch.arange(len(x)), last] + states.gather(1, last[:, None, None].expand(-1, 1, 3))[:, 0]


MODELS = {
    "state at the last token": lambda: (
        Model(at_last_token, embedding=nn.Embedding(7, 4), gru=nn.GRU(4, 3, batch_first=True)),
        [TOKENS],
    ),
    "transformer on padded tokens": lambda: (
        Model(
            lambda m, x: m.encoder(m.embedding(x), src_key_padding_mask=x == 0)[:, 0],
            embedding=nn.Embedding(7, 4),
            encoder=encoder(2),
        ),
        [TOKENS],
    ),
    "causal transformer": lambda: (
        Model(lambda m, x: m.encoder(x, nn.Transformer.generate_square_subsequent_mask(5)), encoder=encoder()),
        [REALS],
    ),
    "tokens with an added mask": lambda: (
        Model(
            lambda m, x, mask: attend(m, m.embedding(x), mask, lambda z, mask: z + (1.0 - mask) * torch.finfo().min),
            embedding=nn.Embedding(7, 4),
            query=nn.Linear(4, 4),
        ),
        [TOKENS, MASKS],
    ),
    "numbers with a filled mask": lambda: (
        Model(
            lambda m, x, mask: attend(m, x, mask, lambda z, mask: z.masked_fill(mask == 0, -1e4)), query=nn.Linear(4, 4)
        ),
        [REALS, MASKS.astype(np.float32)],
    ),
    "tokens beside numbers": lambda: (
        Model(
            lambda m, x, tokens: m.norm(x + m.embedding(tokens)), embedding=nn.Embedding(7, 4), norm=nn.GroupNorm(1, 5)
        ),
        [REALS, TOKENS],
    ),
    "both ways": lambda: (
        Model(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)),
        [REALS],
    ),
    "packed sequences": lambda: (Model(packed, gru=nn.GRU(4, 3, batch_first=True)), [REALS, LENGTHS]),
}


def scripted_export(module, inputs):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, tuple(torch.tensor(x[:1]) for x in inputs), file, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def assert_follows(name, export):
    torch.manual_seed(0)
    module, inputs = MODELS[name]()
    module.eval()
    seen, unseen = (
        tuple(x[part] for x in inputs) if len(inputs) > 1 else inputs[0][part]
        for part in (slice(100), slice(100, None))
    )
    model = export(module, inputs)
    compiled = xy.compile(model, seen)
    wanted = np.array([module(*(torch.tensor(x[[row]]) for x in inputs)).detach().ravel() for row in range(100, 160)])
    assert not compiled.doubts
    assert (np.abs(xy.run(compiled, unseen).outputs - wanted) < 1e-3 * np.ptp(wanted, axis=0)).all()
    return compiled, model, unseen


@pytest.mark.parametrize("name", MODELS)
def test_the_torchscript_exporter(name):
    compiled, model, unseen = assert_follows(name, scripted_export)
    assert not xy.check(compiled, model, unseen).doubts


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if "added mask" in name else pytest.mark.slow) for name in MODELS],
)
def test_the_module_itself(name):
    assert_follows(name, lambda module, inputs: module)


def test_the_attention_operator_with_a_mask_as_an_input():
    net, mask = Chain([1, 1, 5, 4], opset=23), MASKS[:, None, :].repeat(5, 1) > 0
    model = net.model(net("Attention", "x", "x", "x", "mask"))
    model.graph.input.append(onnx.helper.make_tensor_value_info("mask", onnx.TensorProto.BOOL, [1, 5, 5]))
    x = torch.tensor(REALS[100:])
    wanted = nn.functional.scaled_dot_product_attention(x, x, x, torch.tensor(mask[100:])).numpy().reshape(60, -1)
    compiled = xy.compile(model, (REALS[:100], mask[:100]))
    assert relative_error(xy.run(compiled, (REALS[100:], mask[100:])), wanted) < 1e-3


def test_tokens_are_one_hot_spins_and_only_tokens_are_taken(tmp_path):
    net = Chain(["n", 5], np.int64)
    net.dtype = np.dtype(np.float32)
    net("Tanh", net("Gather", RANDOM.normal(size=(7, 2)), "x"))
    model = net.model()
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    compiled = xy.compile(model, TOKENS % 4)
    compiled.save(tmp_path / "graph.npz")
    graph = xy.SpinGraph.load(tmp_path / "graph.npz")
    assert (graph.input_vocabulary, len(graph.input_spin), graph.spins) == (7, 35, 10)
    assert relative_error(slow_spins(graph, TOKENS)[0], onnx_outputs(model, TOKENS)) < 1e-6
    assert xy.check(graph, model, TOKENS).bound < 1e-3
    with pytest.raises(InputError, match="tokens from 0 to 6"):
        xy.run(graph, TOKENS + 1)


def test_several_inputs_on_the_command_line(cli):
    module, inputs = MODELS["tokens with an added mask"]()
    model = scripted_export(module, inputs)
    onnx.save(model, "model.onnx")
    names = [value.name for value in model.graph.input]
    np.savez("both.npz", **dict(zip(names, inputs, strict=True)))
    np.save("tokens.npy", TOKENS)
    np.save("masks.npy", MASKS)
    wanted = module(*map(torch.tensor, inputs)).detach().numpy().reshape(160, -1)
    for data in ("both.npz", "tokens.npy --data masks.npy"):
        assert cli(f"xy compile model.onnx --data {data} --out graph.npz").status == 0
        assert cli("xy run graph.npz both.npz --out y.npy").status == 0
        assert relative_error(np.load("y.npy"), wanted) < 1e-3
    assert list(xy.run("graph.npz", (TOKENS[:2], MASKS[:2] * [[1], [2]])).out_of_range) == [1]
    outcome = cli("xy compile model.onnx --data tokens.npy --out graph.npz")
    assert outcome.status == 2
    assert all(name in outcome.err for name in names)


@pytest.mark.parametrize("with_numbers", [False, True])
def test_one_hot_encoders_and_linear_models(with_numbers):
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    x = np.column_stack([TOKENS[:, :2], REALS[:, 0, 0] if with_numbers else LENGTHS]).astype(np.float32)
    y = (x[:, 0] % 3).astype(int)
    for last, labels in ((LogisticRegression(), y), (LogisticRegression(), y > 0), (Ridge(), y + x[:, 2])):
        columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), [0, 1]), remainder="passthrough")
        pipeline = make_pipeline(columns, last).fit(x, labels)
        wanted = getattr(pipeline, "predict_proba", pipeline.predict)(x[100:]).reshape(60, -1)
        for model in (pipeline, to_onnx(pipeline, x[:1])):
            compiled = xy.compile(model, x[:100])
            assert relative_error(xy.run(compiled, x[100:]), wanted) < 1e-3
            assert compiled.graph.task.classifies == hasattr(last, "classes_")
            assert compiled.graph.input_vocabulary == (0 if with_numbers else 7)


def test_a_recurrent_network_runs_on_about_one_steps_spins():
    torch.manual_seed(0)
    module = Model(lambda m, x: m.gru(x)[0][:, -1], gru=nn.GRU(1, 6, 2, batch_first=True))
    x = RANDOM.normal(size=(40, 15, 1)).astype(np.float32)
    graph = xy.compile(scripted_export(module, [x]), x).graph
    schedule = xy.self_lock(graph)
    assert schedule.pool < 1.2 * graph.spins / 15
    assert schedule.verify(x) == 0

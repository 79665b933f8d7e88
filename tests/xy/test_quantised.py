"""Models that ONNX Runtime quantised compile as the smooth function that they approximate."""

import numpy as np
import onnx
import pytest
from onnx_models import Chain, onnx_outputs, relative_error
from onnxruntime import quantization

from spinloom import xy

X = np.random.default_rng(0).normal(size=(300, 2, 4, 4)).astype(np.float32)
FORMATS = {"QDQ": quantization.QuantFormat.QDQ, "operators": quantization.QuantFormat.QOperator}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = iter(X)

    def get_next(self):
        return next(({"x": sample[None]} for sample in self.samples), None)


def convolutional(last=None):
    net, random = Chain([1, 2, 4, 4]), np.random.default_rng(0)
    x = net("Relu", net("Conv", "x", random.normal(size=(2, 2, 3, 3)) / 4, np.array([0.2, -0.1]), pads=[1] * 4))
    x = net("Flatten", net("MaxPool", net("Add", x, "x"), kernel_shape=[2, 2], strides=[2, 2]))
    x = net("MatMul", net("Sigmoid", net.dense(x, 8, 6, random)), random.normal(size=(6, 3)))
    model = net.model(net(last, x) if last else x)
    return onnx.shape_inference.infer_shapes(model)


def quantised(model, form, path, **options):
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, weight_type=quantization.QuantType.QUInt8, **options)
    else:
        quantization.quantize_static(
            model, path, Calibration(), FORMATS[form], activation_type=quantization.QuantType.QUInt8, **options
        )
    return onnx.load(path)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", [*FORMATS, "dynamic"])
def test_the_graph_is_as_near_to_the_float_model_as_its_weights_allow(form, per_channel, tmp_path):
    model = quantised(
        convolutional(), form, tmp_path / "model.onnx", per_channel=per_channel, reduce_range=form != "dynamic"
    )
    compiled = xy.compile(model, X[:200])
    outputs = xy.run(compiled, X[200:])
    assert not compiled.doubts
    assert relative_error(outputs, onnx_outputs(convolutional(), X[200:])) < 0.015
    distance = (np.abs(outputs.outputs - (rounded := onnx_outputs(model, X[200:]))) / np.ptp(rounded, axis=0)).max()
    assert compiled.quantised.max_error == pytest.approx(distance, rel=0.6)
    assert compiled.max_error < 1e-3 < distance < 0.05
    assert compiled.graph.spins <= 1.1 * xy.compile(convolutional(), X[:200]).graph.spins
    assert xy.check(compiled, model, X[200:]).accuracy.max_error < 1e-3


@pytest.mark.parametrize("form", FORMATS)
def test_the_logits_behind_a_quantised_softmax(form, tmp_path):
    model = quantised(convolutional("Softmax"), form, tmp_path / "model.onnx", reduce_range=True)
    compiled = xy.compile(model, X[:200], logits=True)
    assert relative_error(xy.run(compiled, X[200:]), onnx_outputs(convolutional(), X[200:])) < 0.015
    assert compiled.quantised.max_error < 0.05
    assert "From the quantised model" in str(compiled)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_lstm(per_channel, tmp_path):
    net, random = Chain([4, 1, 8]), np.random.default_rng(0)
    model = net.model(
        net("LSTM", "x", random.normal(size=(1, 12, 8)) / 3, random.normal(size=(1, 12, 3)), hidden_size=3)
    )
    x = X.reshape(-1, 4, 8)
    wanted = onnx_outputs(model, x[200:], lambda sample: sample[:, None])
    model = quantised(model, "dynamic", tmp_path / "model.onnx", per_channel=per_channel)
    assert "DynamicQuantizeLSTM" in {node.op_type for node in model.graph.node}
    assert relative_error(xy.run(xy.compile(model, x[:200]), x[200:]), wanted) < 0.015

"""Small ONNX models written by hand, and judges that share no code with the compiler."""

from itertools import pairwise

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper


class Chain:
    """Write a model node by node: `net("Relu", net("Gemm", "x", w, b))`. Arrays become weights."""

    def __init__(self, shape, dtype=np.float32, opset=20):
        self.shape, self.dtype, self.opset = shape, np.dtype(dtype), opset
        self.nodes, self.weights = [], []

    def __call__(self, operator, *inputs, name=None, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}" + "'" * place for place in range(outputs)]
        self.nodes.append(helper.make_node(operator, list(map(self._named, inputs)), names, name, **attributes))
        return names if outputs > 1 else names[0]

    def _named(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def dense(self, x, inputs, outputs, random, scale=1.0):
        weights = random.normal(size=(inputs, outputs)) * scale / np.sqrt(inputs)
        return self("Gemm", x, weights, 0.3 * random.normal(size=outputs))

    def model(self, *outputs):
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        described = [helper.make_tensor_value_info(name, kind, None) for name in outputs or self.nodes[-1].output]
        inputs = [helper.make_tensor_value_info("x", kind, self.shape)]
        graph = helper.make_graph(self.nodes, "test", inputs, described, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)


def perceptron(sizes, activation="Relu", seed=0, last=None, scale=1.5):
    net, random, x = Chain(["n", sizes[0]]), np.random.default_rng(seed), "x"
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        x = net.dense(net(activation, x) if index else x, inputs, outputs, random, scale)
    return net.model(net(last, x) if last else x)


def onnx_outputs(model, samples, batched=lambda sample: sample[None]):
    """Run onnxruntime on one sample at a time."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = session.get_inputs()[0]
    samples = np.asarray(samples, {"tensor(float)": np.float32, "tensor(int64)": int}.get(feed.type, float))
    return np.array([np.concatenate([y.ravel() for y in session.run(None, {feed.name: batched(x)})]) for x in samples])


def slow_spins(graph, samples, noise=0.0, bits=None, seed=0):
    """The spin equation, one spin at a time, from the arrays of the fixed format alone: outputs, phases and margins."""
    random, x = np.random.default_rng(seed), np.reshape(samples, (len(samples), -1))
    if graph.input_vocabulary:
        x = np.eye(graph.input_vocabulary)[x.astype(int)].reshape(len(x), -1)
    phase, margin = np.zeros((len(x), graph.n_spins)), np.ones((len(x), graph.n_spins))
    phase[:, graph.input_spin] = x[:, graph.input_index] * graph.input_scale + graph.input_offset
    phase += random.normal(0, noise, phase.shape)
    phase[:, graph.reference_spin] = graph.reference_phase
    spins = np.exp(1j * phase)
    for spin in np.unique(graph.target):
        edges = np.flatnonzero(graph.target == spin)
        coupling = graph.coupling[edges]
        if bits:
            step = np.abs(coupling).max() / (2 ** (bits - 1) - 1)
            coupling = np.round(coupling / step) * step
        field = -spins[:, graph.source[edges]] @ coupling
        phase[:, spin] = np.angle(field) + random.normal(0, noise, len(x))
        spins[:, spin], margin[:, spin] = np.exp(1j * phase[:, spin]), np.abs(field) / np.abs(coupling).sum()
    turned = np.angle(np.exp(1j * (phase[:, graph.output_spin] - graph.output_carrier)))
    return turned * graph.output_scale + graph.output_offset, phase, margin


def relative_error(found, wanted):
    return np.abs(np.asarray(found) - wanted).max() / np.ptp(wanted)

"""Networks and images for the benchmarks, made from a seed."""

from itertools import pairwise

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.ndimage import gaussian_filter


def strokes(count):
    """Smooth random blots on a black ground, shaped and scaled like MNIST's digits."""
    noise = gaussian_filter(np.random.default_rng(0).standard_normal((count, 1, 28, 28), np.float32), (0, 0, 2, 2))
    return np.clip(3 * noise / noise.std() - 2, 0, 1)


def zoo_network():
    """The architecture of the ONNX model zoo's MNIST network, mnist-8, with random weights."""
    layers = []
    for filters, window in (((8, 1, 5, 5), (2, 2)), ((16, 8, 5, 5), (3, 3))):
        layers.append(("Conv", filters, {"auto_pad": "SAME_UPPER"}))
        layers.append(("Relu", None, {}))
        layers.append(("MaxPool", None, {"kernel_shape": window, "strides": window}))
    return _network((1, 28, 28), [*layers, ("Flatten", None, {}), *_dense((256, 10), "Relu")])


def perceptron(*widths):
    return _network(widths[:1], _dense(widths, "Tanh"))


def _dense(widths, activation):
    layers = [
        layer
        for inputs, outputs in pairwise(widths)
        for layer in (("Gemm", (outputs, inputs), {"transB": 1}), (activation, None, {}))
    ]
    return layers[:-1]


def _network(shape, layers):
    """A chain of (operator, shape of its weights or None, attributes)."""
    rng, nodes, constants = np.random.default_rng(0), [], {}
    for index, (operator, weights, attributes) in enumerate(layers):
        own = {}
        if weights:
            own[f"w{index}"] = rng.normal(0, np.prod(weights[1:]) ** -0.5, weights)
            own[f"b{index}"] = rng.normal(0, 0.1, weights[0])
            outputs = weights[0]
        nodes.append(helper.make_node(operator, [f"x{index}", *own], [f"x{index + 1}"], **attributes))
        constants |= own
    graph = helper.make_graph(
        nodes,
        "benchmark",
        [helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, ["batch", *shape])],
        [helper.make_tensor_value_info(f"x{len(layers)}", onnx.TensorProto.FLOAT, ["batch", outputs])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

"""Normalisation, by stored statistics or by the sample's own."""

from typing import Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.primitives.ranged import INVERSE_NORM
from spinloom.xy.network.signals import Signal

EPSILON = 1e-5  # ONNX's default.
TINY_NORM = 1e-30  # So that a vector of zeros stays as it is.


def batch_norm(node: Node) -> Signal:
    """BatchNormalization, which is linear."""
    if node.attribute("training_mode") or any(node.proto.output[1:]):
        raise InputError("it is in training mode; export the model for inference")
    scale, bias, mean, variance = (_by_channel(node, position) for position in range(1, 5))
    factor: np.ndarray = scale / np.sqrt(variance + node.attribute("epsilon", EPSILON))
    return (node.x - mean) * factor + bias


def layer_norm(node: Node) -> list[Any]:
    """LayerNormalization, and its RMS forms, which subtract no mean."""
    x = node.x
    tracer = node.tracer
    centred = node.proto.op_type == "LayerNormalization"
    index = x.grouped(range(len(x.shape))[node.attribute("axis", -1) :], keep=True)
    y, mean, factor = tracer.normalised(x, index, node.attribute("epsilon", EPSILON), centred)
    y = tracer.multiply(y, node.inputs[1]) + node.optional(2, 0.0)
    return [y, mean, factor] if centred else [y, factor]


def group_norm(node: Node) -> Signal:
    """GroupNormalization, and InstanceNormalization, in which each channel is a group."""
    batch, channels = node.x.shape[:2]
    x = node.x.reshaped(batch, node.attribute("num_groups", channels), -1)
    y, _, _ = node.tracer.normalised(x, x.grouped([2], keep=True), node.attribute("epsilon", EPSILON), centred=True)
    # Before opset 21 a whole group shares its scale and bias.
    scale, bias = (np.repeat(each, channels // len(each), 0) for each in (_by_channel(node, 1), _by_channel(node, 2)))
    return y.reshaped(*node.x.shape) * scale + bias


def unit_norm(node: Node) -> Signal:
    """LpNormalization, and scikit-learn's Normalizer."""
    tracer = node.tracer
    x = node.tracer.held(node.x)
    index = x.grouped([node.attribute("axis", -1)], keep=True)
    kind = node.attribute("norm", "MAX") if node.proto.op_type == "Normalizer" else f"L{node.attribute('p', 2)}"
    if kind == "L2":
        return tracer.multiply(x, tracer.apply(INVERSE_NORM, tracer.weighted(tracer.square(x), index, 1.0) + TINY_NORM))
    norm = (
        tracer.reduce(x, index, tracer.maximum) if kind == "MAX" else tracer.weighted(tracer.kink(x, -1.0), index, 1.0)
    )
    return tracer.multiply(x, tracer.power(norm + TINY_NORM, -1.0))


def local_response_norm(node: Node) -> Signal:
    """LRN: x (bias + α · the mean of x² over neighbouring channels)^-β."""
    tracer = node.tracer
    x = node.x
    size = node.attribute("size")
    padding = [(0, 0)] * len(x.shape)
    padding[1] = ((size - 1) // 2, size // 2)
    index = np.lib.stride_tricks.sliding_window_view(np.pad(x.index, padding, constant_values=-1), size, axis=1)
    energy = tracer.weighted(tracer.square(x), index, node.attribute("alpha", 1e-4) / size)
    return tracer.multiply(x, tracer.power(energy + node.attribute("bias", 1.0), -node.attribute("beta", 0.75)))


def _by_channel(node: Node, position: int) -> np.ndarray:
    array = node.numbers(position)
    return array.reshape(array.shape + (1,) * (len(node.x.shape) - 1 - array.ndim))

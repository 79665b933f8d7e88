"""Softmaxes, and operators that depend on the node before: exporters spell some activations with Where or Log."""

from dataclasses import dataclass

import numpy as np

from spinloom.core.errors import InputError
from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.signals import Signal, Value, aligned

SOFTPLUS_IS_LINEAR = 15.0  # Beyond this, softplus(x) - x is under 4e-7.


@dataclass(frozen=True)
class Comparison:
    """True where `excess` is positive. Only a Where can take it."""

    excess: Signal


def compare(node: Node) -> Comparison:
    a, b = node.inputs if node.proto.op_type.startswith("Greater") else node.inputs[::-1]
    return Comparison(Signal.of(a) - b)


def choose(node: Node) -> Signal:
    """Where(excess > 0, a, b), if a and b meet where the choice changes. Spins cannot jump."""
    excess, a, b = node.inputs[0].excess, Signal.of(node.inputs[1]), Signal.of(node.inputs[2])
    if (ratio := _ratio(a - b, excess)) is not None:
        return b + node.tracer.kink(excess) * ratio
    maker = node.maker(2)
    while maker and maker.proto.op_type in ("Div", "Mul", "Identity"):
        maker = maker.maker(0)
    if maker and maker.proto.op_type == "Softplus":  # PyTorch switches to x above a threshold.
        threshold = (maker.x - excess).sums
        is_late = not threshold.matrix.nnz and (threshold.bias >= SOFTPLUS_IS_LINEAR).all()
        if is_late and _ratio(a - b, maker.x - maker.results[0]) is not None:
            return b
    raise InputError("its two choices must meet where its condition changes, since spins cannot jump")


def log(node: Node) -> Signal:
    maker = node.maker(0)
    if maker and maker.proto.op_type == "Sigmoid":
        return node.tracer.softplus(maker.x * -1.0) * -1.0
    if maker and maker.proto.op_type == "Softmax":
        return log_softmax(maker)
    raise InputError("a Log is supported only straight after a Softmax or a Sigmoid")


def softmax(node: Node) -> Signal:
    return node.tracer.softmax(*_scores(node))


def log_softmax(node: Node) -> Signal:
    """z - log Σ e^z, with the sum as a tree of softplus units."""
    x, index = _scores(node)
    return x - node.tracer.reduce(x, index, node.tracer.log_add_exp)


def _scores(node: Node) -> tuple[Signal, np.ndarray]:
    """A softmax's input and its groups. Before opset 13, a group spans every axis from `axis` on."""
    x, rank = node.tracer.held(node.x), len(node.x.shape)
    axes = [node.attribute("axis", -1)] if node.opset >= 13 else range(rank)[node.attribute("axis", 1) :]
    return x, x.grouped(axes, keep=True)


def activation_to_delay(pool: Node) -> Node | None:
    """The activation before a max pool, if it never decreases. max(f(a), f(b)) is then f(max(a, b)), at less cost."""
    maker = pool.maker(0) if pool.proto.op_type in ("MaxPool", "GlobalMaxPool") else None
    rising = ("Relu", "LeakyRelu", "Clip", "HardSigmoid", "Tanh", "Sigmoid", "Softplus", "Elu", "Selu")
    if maker and maker.proto.op_type in rising and min(maker.attribute("alpha", 0), maker.attribute("gamma", 0)) >= 0:
        return maker
    return None


def _ratio(a: Value, b: Value) -> np.ndarray | None:
    """The k with a = k · b in each element, if there is one."""
    shape, (top, bottom) = aligned(a, b)
    width = max(top.matrix.shape[1], bottom.matrix.shape[1])
    ratio = top.over(width).multiply(bottom.over(width)).sum(axis=1) + top.bias * bottom.bias
    ratio /= bottom.matrix.power(2).sum(axis=1) + bottom.bias**2 + 1e-300
    rest, size = top - bottom * ratio, abs(top.matrix).sum(axis=1) + np.abs(top.bias)
    return ratio.reshape(shape) if (abs(rest.matrix).sum(axis=1) + np.abs(rest.bias) <= 1e-6 * size).all() else None

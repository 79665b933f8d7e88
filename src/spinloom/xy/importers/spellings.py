"""Softmaxes, and operators that depend on the node before: exporters spell some functions in several nodes."""

from dataclasses import dataclass

import numpy as np

from spinloom.core.errors import InputError
from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.primitives.ranged import Logarithm
from spinloom.xy.network.signals import Signal, Value, aligned

SOFTPLUS_IS_LINEAR = 15.0  # Beyond this, softplus(x) - x is under 4e-7.


@dataclass(frozen=True)
class Comparison:
    """True where `excess` is positive if it `is_order`, and else where that is 0. Only a Where can take it."""

    excess: Signal
    is_order: bool


def choose(node: Node) -> Signal:
    """Where(excess > 0, a, b), if a and b meet where the choice changes. Spins cannot jump."""
    excess = node.inputs[0].excess
    a = Signal.of(node.inputs[1])
    b = Signal.of(node.inputs[2])
    if (ratio := _ratio(a - b, excess)) is not None:
        return b + node.tracer.kink(excess) * ratio if node.inputs[0].is_order else b
    if elu := _spelled_elu(node):
        return elu
    maker = node.maker(2)
    while maker and maker.proto.op_type in ("Div", "Mul", "Identity"):
        maker = maker.maker(0)
    if maker and maker.proto.op_type == "Softplus":  # PyTorch switches to x above a threshold.
        threshold = (maker.x - excess).sums
        is_late = not threshold.matrix.nnz and (threshold.bias >= SOFTPLUS_IS_LINEAR).all()
        if is_late and _ratio(a - b, maker.x - maker.results[0]) is not None:
            return b
    raise InputError("its two choices must meet where its condition changes, since spins cannot jump")


def _spelled_elu(node: Node) -> Signal | None:
    """Where(x > 0, k x, f), in which f is a multiple of Elu(x) or of e^x - 1, as JAX and Keras write Elu and Selu."""
    excess = node.inputs[0].excess
    a = Signal.of(node.inputs[1])
    b = Signal.of(node.inputs[2])
    maker = node.maker(2)
    while maker and maker.proto.op_type in ("Mul", "Sub", "Add", "Identity"):
        maker = maker.maker(0) or maker.maker(-1)
    if not maker or maker.proto.op_type not in ("Elu", "Exp") or not node.inputs[0].is_order:
        return None
    is_exp = maker.proto.op_type == "Exp"
    same = _ratio(maker.x, excess)
    above = _ratio(a, excess)
    below = _ratio(b, maker.results[0] - float(is_exp))
    if same is None or above is None or below is None or not np.allclose(same, 1):
        return None
    positive = node.tracer.kink(excess)
    alpha = float(maker.attribute("alpha", 1))
    return positive * above + node.tracer.exponential_tail(excess, positive) * below * alpha


def log(node: Node) -> Signal:
    """Log. After a sigmoid, a softmax or a sum of exponentials it takes a form that holds for scores of any size."""
    tracer = node.tracer
    if sigmoid := node.maker(0, "Sigmoid"):
        return -tracer.softplus(-sigmoid.x)
    if maker := node.maker(0, "Softmax"):
        return log_softmax(maker)
    if exponent := _exponent_beside_one(node, 0):
        return tracer.softplus(exponent)
    if (total := node.maker(0, "ReduceSum")) and (exp := total.maker(0, "Exp")):
        return tracer.reduce(tracer.held(exp.x), reduced_index(total), tracer.log_add_exp)
    return tracer.apply(Logarithm(), node.x)


def reciprocal(node: Node, position: int = 0) -> Signal:
    """1 / the input of a `node` at a `position`. That of a root is one function, and that of 1 + e^x is a sigmoid."""
    if root := node.maker(position, "Sqrt"):
        return node.tracer.power(root.x, -0.5)
    if exponent := _exponent_beside_one(node, position):
        return node.tracer.sigmoid(-exponent)
    if expanded := node.maker(position, "Expand"):
        return reciprocal(expanded).broadcast(node.inputs[position].shape)
    return node.tracer.power(node.inputs[position], -1.0)


def spelled_softmax(quotient: Node) -> Signal | None:
    """The softmax, if the `quotient` is e^x / Σ e^x."""
    exp = quotient.maker(0, "Exp")
    total = quotient.maker(1, "ReduceSum")
    if exp and total and total.maker(0) is exp and total.attribute("keepdims", 1):
        return quotient.tracer.softmax(quotient.tracer.held(exp.x), reduced_index(total))
    return None


def reduced_index(node: Node) -> np.ndarray:
    """The groups of elements that a reducing or globally pooling `node` combines, as `Signal.grouped` gives them."""
    x = node.x
    every = range(len(node.x.shape))
    if node.proto.op_type.startswith("Global"):
        return x.grouped(every[2:], keep=True)
    axes = list(np.ravel(node.constant(1, "axes", [])))
    return x.grouped(axes or ([] if node.attribute("noop_with_empty_axes") else every), node.attribute("keepdims", 1))


def _exponent_beside_one(node: Node, position: int) -> Signal | None:
    """x, if an input is 1 + e^x."""
    total = node.maker(position, "Add")
    if not total:
        return None
    for side in (0, 1):
        exp = total.maker(side, "Exp")
        one = total.inputs[1 - side]
        if exp and not isinstance(one, Signal) and np.all(one == 1):
            return exp.x.broadcast(total.results[0].shape)
    return None


def softmax(node: Node) -> Signal:
    """Softmax."""
    return node.tracer.softmax(*_scores(node))


def log_softmax(node: Node) -> Signal:
    """z - log Σ e^z, with the sum as a tree of softplus units."""
    x, index = _scores(node)
    return x - node.tracer.reduce(x, index, node.tracer.log_add_exp)


def _scores(node: Node) -> tuple[Signal, np.ndarray]:
    """A softmax's input and its groups. Before opset 13, a group spans every axis from `axis` on."""
    x = node.tracer.held(node.x)
    rank = len(node.x.shape)
    axes = [node.attribute("axis", -1)] if node.opset >= 13 else range(rank)[node.attribute("axis", 1) :]
    return x, x.grouped(axes, keep=True)


def activation_to_delay(pool: Node) -> Node | None:
    """The activation before a max pool, if it never decreases. max(f(a), f(b)) is then f(max(a, b)), at less cost."""
    maker = pool.maker(0) if pool.proto.op_type in ("MaxPool", "GlobalMaxPool") else None
    rising = ("Relu", "LeakyRelu", "Clip", "HardSigmoid", "Tanh", "Sigmoid", "Softplus", "Elu", "Selu")
    if not maker or any(isinstance(value, Signal) for value in maker.inputs[1:]):
        return None
    if maker.proto.op_type in rising and min(maker.attribute("alpha", 0), maker.attribute("gamma", 0)) >= 0:
        return maker
    return None


def _ratio(a: Value, b: Value) -> np.ndarray | None:
    """The k with a = k · b in each element, if there is one."""
    shape, (top, bottom) = aligned(a, b)
    width = max(top.matrix.shape[1], bottom.matrix.shape[1])
    ratio = top.over(width).multiply(bottom.over(width)).sum(axis=1) + top.bias * bottom.bias
    ratio /= bottom.matrix.power(2).sum(axis=1) + bottom.bias**2 + 1e-300
    rest = top - bottom * ratio
    size = abs(top.matrix).sum(axis=1) + np.abs(top.bias)
    return ratio.reshape(shape) if (abs(rest.matrix).sum(axis=1) + np.abs(rest.bias) <= 1e-6 * size).all() else None

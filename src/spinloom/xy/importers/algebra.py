"""Products of matrices and tensors, quotients and powers."""

import math
from collections.abc import Sequence
from string import ascii_letters
from typing import Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.xy.importers import spellings
from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.primitives.ranged import Exponential, Logarithm
from spinloom.xy.network.signals import Signal, Value, check_size, concatenate, select
from spinloom.xy.network.tracing import Tracer


def matmul(tracer: Tracer, a: Value, b: Value, transpose: Sequence[bool] = (False, False)) -> Signal:
    """`a` @ `b` by NumPy's rules, traced by the `tracer`. `transpose` says which of the two to transpose first."""
    left, right = (
        array.swapaxes(-1, -2) if flip and array.ndim > 1 else array
        for array, flip in zip((_stand_in(a), _stand_in(b)), transpose, strict=True)
    )
    if left.shape[-1] != right.shape[-2 if right.ndim > 1 else 0]:
        raise InputError(f"it multiplies matrices shaped {left.shape} and {right.shape}")
    if right.ndim > 1:
        right = right.swapaxes(-1, -2)
        if left.ndim > 1:
            left, right = left[..., :, None, :], right[..., None, :, :]
    return _contracted(tracer, a, b, left, right)


def gemm(node: Node) -> Signal:
    """Gemm."""
    a, b, *rest = node.inputs
    flips = [node.attribute("transA"), node.attribute("transB")]
    y: Signal = matmul(node.tracer, a if isinstance(b, Signal) else node.x, b, flips) * node.attribute("alpha", 1.0)
    return y + Signal.of(rest[0]) * float(node.attribute("beta", 1.0)) if rest and rest[0] is not None else y


def einsum(node: Node) -> Signal:
    """Einsum, two operands at a time, starting from a signal."""
    terms, result = _subscripts(node.attribute("equation"), [_stand_in(value).ndim for value in node.inputs])
    operands = sorted(zip(node.inputs, terms, strict=True), key=lambda pair: not isinstance(pair[0], Signal))
    (x, letters), *rest = operands if len(operands) > 1 else [*operands, (1.0, "")]
    for step, (other, own) in enumerate(rest, 1):
        needed = result + "".join(term for _, term in rest[step:])
        kept = "".join(letter for letter in dict.fromkeys(needed) if letter in letters + own)
        summed = "".join(letter for letter in dict.fromkeys(letters + own) if letter not in kept)
        arrays = [_arranged(_stand_in(x), letters, kept + summed), _arranged(_stand_in(other), own, kept + summed)]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        check_size(math.prod(shape[: len(kept)]), math.prod(shape))
        left, right = (np.broadcast_to(array, shape).reshape(*shape[: len(kept)], -1) for array in arrays)
        x = _contracted(node.tracer, x, other, left, right)
        letters = kept
    return Signal.of(x)


def cumulative_sum(node: Node) -> Signal:
    """CumSum."""
    x = node.x
    axis = int(node.numbers(1).item())
    check_size(len(x.sums), len(x.sums) * x.shape[axis])
    counts = np.tri(x.shape[axis], k=-node.attribute("exclusive", 0))
    lines = x.take(np.moveaxis(x.index, axis, -1))
    y = matmul(node.tracer, lines, counts if node.attribute("reverse") else counts.T)
    return y.take(np.moveaxis(y.index, -1, axis))


def divide(node: Node) -> Signal:
    """Div. Whole numbers are divided as such only where they are tokens, since that jumps."""
    a, b = node.inputs
    if any(isinstance(value, np.ndarray) and value.dtype.kind in "iu" for value in node.inputs):
        return node.tabulated(lambda a, b: np.trunc(a / b))
    if not isinstance(b, Signal):
        return node.x * np.asarray(1 / node.numbers(1))
    return spellings.spelled_softmax(node) or node.tracer.multiply(a, spellings.reciprocal(node, 1))


def power(node: Node) -> Signal:
    """Pow. A varying exponent gives e^(y log x)."""
    tracer = node.tracer
    base, exponent = node.inputs
    if isinstance(exponent, Signal):
        if not isinstance(base, Signal) and (base <= 0).any():
            raise InputError("its base must stay above 0, since its exponent depends on the sample")
        logarithm = tracer.apply(Logarithm(), base) if isinstance(base, Signal) else np.log(node.numbers(0))
        return tracer.apply(Exponential(), tracer.multiply(exponent, logarithm))
    exponents = node.numbers(1)
    y = x = node.x * np.ones(exponents.shape)
    for value in np.unique(exponents).tolist():
        y = select(exponents == value, tracer.power(select(exponents == value, x, 1.0), value), y)
    return y


def linear_model(node: Node) -> Any:
    """scikit-learn's LinearRegressor and LinearClassifier. The latter's label is read off its scores."""
    tracer = node.tracer
    x = node.x.reshaped(-1, node.x.shape[-1])
    weights = np.reshape(node.attribute("coefficients"), (-1, x.shape[1]))
    scores = matmul(tracer, x, weights.T) + np.array(node.attribute("intercepts", 0.0))
    is_classifier = node.proto.op_type == "LinearClassifier"
    transform = node.attribute("post_transform", "NONE")
    if is_classifier and len(weights) == 1:
        raise InputError("it must have a row of coefficients for each class, as skl2onnx writes it")
    if transform == "SOFTMAX":
        scores = tracer.held(scores)
        scores = tracer.softmax(scores, scores.grouped([1], keep=True))
    elif transform == "LOGISTIC":
        scores = tracer.sigmoid(scores)
    elif transform != "NONE":
        raise InputError(f"its post_transform must be NONE, SOFTMAX or LOGISTIC; got {transform}")
    return [None, scores] if is_classifier else scores


def feature_vector(node: Node) -> Signal:
    """FeatureVectorizer."""
    parts = map(Signal.of, node.inputs)
    return concatenate([part.reshaped(part.shape[0] if len(part.shape) > 1 else 1, -1) for part in parts])


def _stand_in(value: Value) -> np.ndarray:
    """A constant, or the numbers of a signal's elements, so that NumPy's rules for shapes apply to both."""
    return value.index if isinstance(value, Signal) else np.asarray(value, float)


def _contracted(tracer: Tracer, a: Value, b: Value, left: np.ndarray, right: np.ndarray) -> Signal:
    """Σ a · b over the last axis of their stand-ins, `left` and `right`."""
    if isinstance(a, Signal) and isinstance(b, Signal):
        left, right = np.broadcast_arrays(left, right)
        products = tracer.multiply(tracer.held(a).take(left), tracer.held(b).take(right))
        return tracer.weighted(products, products.index, 1.0)
    return tracer.weighted(a, left, right) if isinstance(a, Signal) else tracer.weighted(Signal.of(b), right, left)


def _subscripts(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with spare letters in place of any ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return terms, result.replace("...", spare)


def _arranged(array: np.ndarray, letters: str, order: str) -> np.ndarray:
    """An array whose axes have these `letters`, with an axis for each letter of the `order`."""
    present = "".join(letter for letter in order if letter in letters)
    missing = [axis for axis, letter in enumerate(order) if letter not in letters]
    return np.expand_dims(np.einsum(f"{letters}->{present}", array), missing)

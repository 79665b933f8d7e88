"""Operators on tokens, masks and other whole numbers. Spins cannot jump, but between whole numbers they need not."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from spinloom.core.errors import InputError
from spinloom.xy.importers import moves, spellings
from spinloom.xy.importers.algebra import matmul
from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.signals import INFINITE, UNBOUNDED, Signal, check_size, select
from spinloom.xy.network.tracing import Tracer

MOST_KINKED = 256  # Categories that are told apart by kinks, whose errors grow with their number.
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Equal": np.equal,
}


def cast(node: Node) -> Any:
    """Cast and CastLike."""
    if node.proto.op_type == "CastLike":
        if isinstance(node.inputs[1], Signal):
            return node.inputs[0] if isinstance(node.inputs[0], Signal) else node.numbers(0).astype(node.precision)
        dtype = node.inputs[1].dtype
    else:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(node.attribute("to"))
    x = node.x
    tracer = node.tracer
    if dtype in (np.float16, np.float32, np.float64):
        return x
    if dtype.kind in "biu" and (table := tracer.tabulated(lambda values: values[0].astype(dtype), x)):
        return table
    if dtype.kind == "b" and tracer.is_whole(x):
        return -_equal(tracer, x) + 1.0
    if dtype.kind in "iu" and (tracer.is_whole(x) or node.proto.output[0] in node.roles.indices):
        return x
    raise InputError(f"a signal can be cast only to a floating-point type, not to {dtype}, since spins cannot jump")


def compare(node: Node) -> Signal | spellings.Comparison | np.ndarray:
    """A comparison. That of whole numbers is 0 or 1; any other can only go to a Where."""
    tracer = node.tracer
    kind = node.proto.op_type
    if any(not isinstance(value, Signal) and np.isinf(value).all() for value in node.inputs):
        return np.asarray(_COMPARISONS[kind](*map(_infinite_part, node.inputs)))
    if table := tracer.tabulated(lambda values: _COMPARISONS[kind](*values), *node.inputs):
        return table
    a, b = node.inputs[::-1] if kind.startswith("Less") else node.inputs
    excess = Signal.of(a) - b
    offset = excess.sums.bias.reshape(excess.shape)
    if not tracer.is_whole(excess - offset):
        return spellings.Comparison(excess, is_order=kind != "Equal")
    if kind == "Equal":
        return _equal(tracer, excess) * np.asarray(offset % 1 == 0)
    rounded = np.floor(offset) + 1 if kind.endswith("OrEqual") else np.ceil(offset)
    return tracer.clip(excess - offset + rounded, 0.0, 1.0)


def logic(node: Node) -> Signal:
    """And, Or and Xor, of signals that are 0 or 1."""
    both = node.tracer.multiply(*node.inputs)
    if node.proto.op_type == "And":
        return both
    return node.x + Signal.of(node.inputs[1]) - both * (2.0 if node.proto.op_type == "Xor" else 1.0)


def where(node: Node) -> Signal:
    """Where. A choice of -∞ that depends on the sample becomes a deep but finite drop."""
    condition, chosen, other = node.inputs
    if isinstance(condition, spellings.Comparison):
        return spellings.choose(node)
    if not isinstance(condition, Signal):
        return select(condition, chosen, other)
    for mask, fill, kept in ((condition, chosen, other), (-condition + 1.0, other, chosen)):
        if not isinstance(fill, Signal) and np.max(fill) <= -UNBOUNDED:
            return (Signal.of(kept) - mask * node.tracer.mask_depth) * np.ones(np.shape(fill))
    return node.tracer.blend(condition, chosen, other)


def gather(node: Node) -> Any:
    """Gather. With indices that depend on the sample it is an embedding: their one-hot form times the table."""
    table, indices = node.inputs
    if not isinstance(indices, Signal):
        return moves.move(node)
    rows = table.index if isinstance(table, Signal) else table
    axis = range(rows.ndim)[node.attribute("axis", 0)]
    rows = np.moveaxis(rows, axis, 0)
    matrix = rows.reshape(len(rows), -1)
    chosen = _one_hot(node.tracer, indices, np.arange(len(rows)))
    y = matmul(node.tracer, chosen, table.take(matrix) if isinstance(table, Signal) else matrix)
    rank = len(indices.shape)
    return y.take(np.moveaxis(y.index.reshape(indices.shape + rows.shape[1:]), range(rank), range(axis, axis + rank)))


def gather_nd(node: Node) -> Any:
    """GatherND. Indices that depend on the sample, such as that of a sequence's last token, pick as in `gather`."""
    table = node.x
    indices = node.inputs[1]
    if not isinstance(indices, Signal) or node.attribute("batch_dims"):
        return moves.move(node)
    lengths = table.shape[: indices.shape[-1]]
    rest = table.shape[indices.shape[-1] :]
    strides = np.array([math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))])
    row = node.tracer.weighted(indices, indices.index, strides)
    chosen = _one_hot(node.tracer, row, np.arange(math.prod(lengths)))
    return matmul(node.tracer, chosen, table.reshaped(math.prod(lengths), -1)).reshaped(*row.shape, *rest)


def gather_elements(node: Node) -> Any:
    """GatherElements. Indices that depend on the sample pick as in `gather`."""
    table = node.x
    indices = node.inputs[1]
    tracer = node.tracer
    if not isinstance(indices, Signal):
        return moves.move(node)
    axis = range(len(table.shape))[node.attribute("axis", 0)]
    within = tuple(slice(None if each == axis else length) for each, length in enumerate(indices.shape))
    lines = tracer.held(table).take(np.expand_dims(np.moveaxis(table.index[within], axis, -1), axis))
    terms = tracer.multiply(_one_hot(tracer, indices, np.arange(table.shape[axis])), lines)
    return tracer.weighted(terms, terms.index, 1.0)


def one_hot(node: Node) -> Signal:
    """OneHot."""
    depth = int(node.numbers(1).item())
    off, on = node.numbers(2)
    check_size(depth * len(node.x.sums))
    y = _one_hot(node.tracer, node.x, np.arange(depth))
    return y.take(np.moveaxis(y.index, -1, node.attribute("axis", -1))) * float(on - off) + float(off)


def one_hot_encoder(node: Node) -> Signal:
    """scikit-learn's OneHotEncoder."""
    if not node.attribute("cats_int64s"):
        raise InputError("its categories must be whole numbers; number them, and fit the model again")
    return _one_hot(node.tracer, node.x, np.array(node.attribute("cats_int64s")))


def _infinite_part(value: Signal | np.ndarray) -> np.ndarray:
    """±∞ where a value is infinite, and else 0."""
    bias = Signal.of(value).sums.bias.reshape(value.shape)
    return np.where(np.abs(bias) >= INFINITE, np.copysign(np.inf, bias), 0.0)


def _equal(tracer: Tracer, x: Signal) -> Signal:
    """1 where a whole number is 0, and else 0."""
    return _one_hot(tracer, x, np.zeros(1))[..., 0]


def _one_hot(tracer: Tracer, x: Signal, categories: np.ndarray) -> Signal:
    """Whether whole numbers equal each category, on a new last axis.

    Unless they are tokens, that is the peak relu(x - k + 1) - 2 relu(x - k) + relu(x - k - 1) for the category k.
    """
    shape = (*x.shape, len(categories))
    check_size(math.prod(shape))
    if tracer.tokens.width and (sums := tracer.tokens.one_hot(x.sums, categories)) is not None:
        return Signal(shape, sums)
    if len(categories) > MOST_KINKED:
        raise InputError(
            f"it picks among {len(categories):,} rows. Above {MOST_KINKED}, every value of a sample must be a token "
            "within its table, or a mask of 0 and 1"
        )
    corners, corner = np.unique(categories[:, None] + np.array([-1, 0, 1]), return_inverse=True)
    kinks = tracer.kink(x[..., None] - corners.astype(float))
    return tracer.weighted(kinks, kinks.index[..., corner.reshape(-1, 3)], np.array([1.0, -2.0, 1.0]))

"""One handler for each ONNX operator that may act on the sample. Any operator may act on constants."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx

from spinloom.core.errors import InputError
from spinloom.xy.importers import spellings, windows
from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.layers import Affine
from spinloom.xy.network.primitives.curves import ERF, GELU_GATE, MISH_GATE, RECIPROCAL, TANH
from spinloom.xy.network.signals import Signal, Tracer, Value, check_size

Handler = Callable[[Node], Any]


def _move(node: Node, data: slice = slice(1)) -> list[Signal]:
    """Run an operator that only moves elements on their numbers. Number 0 is kept for padding."""
    positions = range(len(node.inputs))[data]
    inputs = [None if position in positions else node.constant(position) for position in range(len(node.inputs))]
    parts, proto = [Affine.constant(0.0)], node.proto
    if proto.op_type == "Pad":
        parts = [Affine.constant(np.clip(node.numbers(2, "value", 0.0), -1e38, 1e38))]
        inputs[2:3] = [None] * len(inputs[2:3])
        proto = onnx.helper.make_node("Pad", proto.input, proto.output)
        proto.attribute.extend(one for one in node.proto.attribute if one.name != "value")
    for position in positions:
        signal = Signal.of(node.inputs[position])
        inputs[position] = (signal.index + sum(map(len, parts))).astype(np.float32)
        parts.append(signal.sums)
    check_size(sum(map(len, parts)))
    whole = Signal((sum(map(len, parts)),), Affine.stack(parts))
    return [whole.take(np.asarray(index).astype(np.int32)) for index in node.evaluate(inputs, proto)]


def _resize(node: Node) -> Any:
    is_nearest = node.attribute("mode", "nearest") == "nearest"
    crops = node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    if node.attribute("extrapolation_value") or (crops and not is_nearest):
        raise InputError("cropping is supported only in the mode 'nearest', without an extrapolation value")
    return _move(node) if is_nearest else windows.interpolate(node)


def _impute(node: Node) -> Signal:
    if not math.isnan(node.attribute("replaced_value_float", 0.0)):
        raise InputError("it may replace only NaN, which no sample holds, since spins cannot jump")
    return node.x


def _reshape(node: Node) -> Signal:
    return Signal(node.evaluate([np.zeros(node.x.shape, np.float32), *node.inputs[1:]])[0].shape, node.x.sums)


def _cast(node: Node) -> Any:
    if node.proto.op_type == "CastLike":
        if isinstance(node.inputs[1], Signal):
            return node.inputs[0] if isinstance(node.inputs[0], Signal) else node.numbers(0).astype(node.precision)
        dtype = node.inputs[1].dtype
    else:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(node.attribute("to"))
    if dtype not in (np.float32, np.float64):
        raise InputError(f"a signal can be cast only to float32 or float64, not to {dtype}")
    return node.x


def _dropout(node: Node) -> Signal:
    if node.constant(2) and node.constant(1, default=0.5):
        raise InputError("it is in training mode; export the model for inference")
    return node.x


def _matmul(tracer: Tracer, a: Value, b: Value, transpose: Sequence[bool] = (False, False)) -> Signal:
    # A signal stands in as the numbers of its elements, so that NumPy's rules for shapes apply to both kinds.
    left, right = (
        array.swapaxes(-1, -2) if flip and array.ndim > 1 else array
        for value, flip in zip((a, b), transpose, strict=True)
        for array in [value.index if isinstance(value, Signal) else np.asarray(value, float)]
    )
    if left.shape[-1] != right.shape[-2 if right.ndim > 1 else 0]:
        raise InputError(f"it multiplies matrices shaped {left.shape} and {right.shape}")
    if right.ndim > 1:
        right = right.swapaxes(-1, -2)
        if left.ndim > 1:
            left, right = left[..., :, None, :], right[..., None, :, :]
    if isinstance(a, Signal) and isinstance(b, Signal):
        products = tracer.multiply(tracer.held(a).take(left), tracer.held(b).take(right))
        return tracer.weighted(products, products.index, 1.0)
    return tracer.weighted(a, left, right) if isinstance(a, Signal) else tracer.weighted(Signal.of(b), right, left)


def _gemm(node: Node) -> Signal:
    a, b, *rest = node.inputs
    flips = [node.attribute("transA"), node.attribute("transB")]
    y: Signal = _matmul(node.tracer, a if isinstance(b, Signal) else node.x, b, flips) * node.attribute("alpha", 1.0)
    return y + Signal.of(rest[0]) * float(node.attribute("beta", 1.0)) if rest and rest[0] is not None else y


def _batch_norm(node: Node) -> Signal:
    if node.attribute("training_mode") or any(node.proto.output[1:]):
        raise InputError("it is in training mode; export the model for inference")
    scale, bias, mean, variance = (
        array.reshape(array.shape + (1,) * (len(node.x.shape) - 1 - array.ndim))
        for array in map(node.numbers, range(1, 5))
    )
    factor: np.ndarray = scale / np.sqrt(variance + node.attribute("epsilon", 1e-5))
    return (node.x - mean) * factor + np.asarray(bias)


def _power(node: Node) -> Signal:
    exponents = np.unique(node.numbers(1))
    if len(exponents) > 1 or exponents[0] not in (1, 2, 3, 4):
        raise InputError(f"the exponent must be 1, 2, 3 or 4; got {exponents}")
    return reduce(node.tracer.multiply, [node.x * np.ones(node.numbers(1).shape)] * int(exponents[0]))


def _reduce(how: str, node: Node) -> Signal:
    x, tracer, every = node.x, node.tracer, range(len(node.x.shape))
    if node.proto.op_type.startswith("Global"):
        index = x.grouped(every[2:], keep=True)
    else:
        axes = list(np.ravel(node.constant(1, "axes", [])))
        index = x.grouped(
            axes or ([] if node.attribute("noop_with_empty_axes") else every), node.attribute("keepdims", 1)
        )
    if how in ("sum", "mean"):
        return tracer.weighted(x, index, 1 / index.shape[-1] if how == "mean" else 1.0)
    return tracer.reduce(x, index, getattr(tracer, how))


def _gated(node: Node, gate: Signal) -> Signal:
    return node.tracer.multiply(node.x, gate)


def _gelu(node: Node) -> Signal:
    curve, scale = (GELU_GATE, 1.0) if node.attribute("approximate") == "tanh" else (ERF, math.sqrt(0.5))
    return _gated(node, node.tracer.apply(curve, node.x * scale) * 0.5 + 0.5)


def _hard_sigmoid(node: Node, alpha: float = 0.2) -> Signal:
    return node.tracer.clip(node.x * node.attribute("alpha", alpha) + node.attribute("beta", 0.5), 0.0, 1.0)


def _celu(node: Node) -> Signal:
    if (alpha := node.attribute("alpha", 1.0)) <= 0:
        raise InputError(f"alpha must be positive; got {alpha}")
    return node.tracer.elu(node.x, alpha, alpha)


def _softsign(node: Node) -> Signal:
    below, above = (node.tracer.apply(RECIPROCAL, node.tracer.kink(node.x * side)) for side in (-1.0, 1.0))
    return below - above


def _where(node: Node) -> Any:
    return spellings.choose(node) if isinstance(node.inputs[0], spellings.Comparison) else _move(node, slice(1, None))


def _sum(node: Node) -> Signal:
    return reduce(Signal.__add__, node.inputs[1:], node.x)


def _extreme(how: str, node: Node) -> Any:
    return reduce(getattr(node.tracer, how), sorted(node.inputs, key=lambda value: not isinstance(value, Signal)))


_MOVES = ("Transpose", "Slice", "Gather", "GatherElements", "GatherND", "Split", "Tile", "Expand", "Pad")
_MORE_MOVES = ("DepthToSpace", "SpaceToDepth", "ArrayFeatureExtractor")

OPERATORS: dict[str, Handler] = {
    # Shapes.
    **dict.fromkeys((*_MOVES, *_MORE_MOVES), _move),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("Shape", "Size"), lambda node: node.evaluate([np.zeros(node.x.shape, np.float32)])),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    "Concat": partial(_move, data=slice(None)),
    "Identity": lambda node: node.x,
    "Dropout": _dropout,
    "Imputer": _impute,
    # Linear.
    "Gemm": _gemm,
    "MatMul": lambda node: _matmul(node.tracer, *node.inputs),
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "AveragePool": windows.average_pool,
    "BatchNormalization": _batch_norm,
    "Scaler": lambda node: (node.x - node.numbers(1, "offset", 0.0)) * node.numbers(1, "scale", 1.0),
    **dict.fromkeys(("Add", "Sum"), _sum),
    "Mean": lambda node: _sum(node) * (1 / len(node.inputs)),
    "Sub": lambda node: node.x - Signal.of(node.inputs[1]),
    "Neg": lambda node: node.x * -1.0,
    "Div": lambda node: node.x * (1 / node.numbers(1)),
    "ReduceSum": partial(_reduce, "sum"),
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), partial(_reduce, "mean")),
    # Products.
    "Mul": lambda node: node.tracer.multiply(*node.inputs),
    "Pow": _power,
    "ReduceProd": partial(_reduce, "multiply"),
    # Kinks.
    "Relu": lambda node: node.tracer.kink(node.x),
    "LeakyRelu": lambda node: node.tracer.kink(node.x, node.attribute("alpha", 0.01)),
    "PRelu": lambda node: node.tracer.kink(node.x, node.numbers(1)),
    "Abs": lambda node: node.tracer.kink(node.x, -1.0),
    "Clip": lambda node: node.tracer.clip(
        node.x, node.numbers(1, "min", -np.inf).item(), node.numbers(2, "max", np.inf).item()
    ),
    "HardSigmoid": _hard_sigmoid,
    "Max": partial(_extreme, "maximum"),
    "Min": partial(_extreme, "minimum"),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), spellings.compare),
    "Where": _where,
    "MaxPool": windows.max_pool,
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool"), partial(_reduce, "maximum")),
    "ReduceMin": partial(_reduce, "minimum"),
    # Smooth.
    "Tanh": lambda node: node.tracer.apply(TANH, node.x),
    "Erf": lambda node: node.tracer.apply(ERF, node.x),
    "Sigmoid": lambda node: node.tracer.sigmoid(node.x),
    "Softplus": lambda node: node.tracer.softplus(node.x),
    "Elu": lambda node: node.tracer.elu(node.x, node.attribute("alpha", 1.0)),
    "Selu": lambda node: (
        node.tracer.elu(node.x, node.attribute("alpha", 1.6732632423543772))
        * node.attribute("gamma", 1.0507009873554805)
    ),
    "Softsign": _softsign,
    "Celu": _celu,
    "Gelu": _gelu,
    "Swish": lambda node: _gated(node, node.tracer.sigmoid(node.x * node.attribute("alpha", 1.0))),
    "Mish": lambda node: _gated(node, node.tracer.apply(MISH_GATE, node.x)),
    "HardSwish": lambda node: _gated(node, _hard_sigmoid(node, 1 / 6)),
    "ReduceLogSumExp": partial(_reduce, "log_add_exp"),
    "Log": spellings.log,
    "LogSoftmax": spellings.log_softmax,
    "Softmax": spellings.softmax,
}

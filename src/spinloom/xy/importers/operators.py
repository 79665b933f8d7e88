"""One handler for each ONNX operator that may act on the sample. Any operator may act on constants."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.xy.importers import algebra, discrete, moves, norms, recurrent, spellings, windows
from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.primitives.curves import ERF, GELU_GATE, MISH_GATE, RECIPROCAL, TANH
from spinloom.xy.network.primitives.ranged import Exponential, Logarithm, Sine
from spinloom.xy.network.signals import Signal

Handler = Callable[[Node], Any]
"""Returns the node's output, or a list of its outputs."""

_NO_LIMITS = (("min", -np.inf), ("max", np.inf))


def _impute(node: Node) -> Signal:
    if not math.isnan(node.attribute("replaced_value_float", 0.0)):
        raise InputError("it may replace only NaN, which no sample holds, since spins cannot jump")
    return node.x


def _dropout(node: Node) -> Signal:
    if node.constant(2) and node.constant(1, default=0.5):
        raise InputError("it is in training mode; export the model for inference")
    return node.x


def _reduce(how: str, node: Node) -> Signal:
    x = node.x
    tracer = node.tracer
    index = spellings.reduced_index(node)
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


def _sum(node: Node) -> Signal:
    return Signal.of(reduce(node.tracer.add, node.inputs))


def _sum_of(function: Callable[[Node], Signal], node: Node) -> Signal:
    return _reduce("sum", replace(node, inputs=[function(node), *node.inputs[1:]]))


def _clip(node: Node) -> Signal:
    low, high = (node.optional(place, node.attribute(*default)) for place, default in enumerate(_NO_LIMITS, 1))
    if isinstance(low, Signal) or isinstance(high, Signal):
        return node.tracer.minimum(node.tracer.maximum(node.x, low), high)
    return node.tracer.clip(node.x, float(np.ravel(low)[0]), float(np.ravel(high)[0]))


def _absolute(node: Node) -> Signal:
    return node.tracer.kink(node.x, -1.0)


def _square(node: Node) -> Signal:
    return node.tracer.square(node.x)


def _modulo(node: Node) -> Signal:
    return node.tabulated(np.fmod if node.attribute("fmod") else np.mod)


def _extreme(how: str, node: Node) -> Any:
    return reduce(getattr(node.tracer, how), sorted(node.inputs, key=lambda value: not isinstance(value, Signal)))


_MOVES = ("Transpose", "Slice", "Split", "Tile", "Expand", "Pad", "Trilu", "Compress")
_MORE_MOVES = ("DepthToSpace", "SpaceToDepth", "ReverseSequence", "ArrayFeatureExtractor")

SEQUENCES: dict[str, Handler] = {
    "SequenceEmpty": lambda node: (),
    "SequenceConstruct": lambda node: tuple(node.inputs),
    "SequenceInsert": moves.sequence_insert,
    "SequenceAt": lambda node: node.inputs[0][int(node.numbers(1).item())],
    "SequenceLength": lambda node: np.array(len(node.inputs[0])),
    "SplitToSequence": moves.split_to_sequence,
    "ConcatFromSequence": moves.concat_from_sequence,
}
"""These handle constants too."""

OPERATORS: dict[str, Handler] = {
    # Shapes.
    **dict.fromkeys((*_MOVES, *_MORE_MOVES), moves.move),
    **dict.fromkeys(("ScatterND", "ScatterElements"), partial(moves.move, data=(0, 2))),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), moves.reshape),
    **dict.fromkeys(("Resize", "Upsample"), moves.resize),
    **dict.fromkeys(("Shape", "Size"), lambda node: node.evaluate([np.zeros(node.x.shape, np.float32)])),
    **SEQUENCES,
    "Concat": lambda node: moves.move(node, range(len(node.inputs))),
    "FeatureVectorizer": algebra.feature_vector,
    "Identity": lambda node: node.inputs[0],
    "Dropout": _dropout,
    "Imputer": _impute,
    # Tokens and masks.
    **dict.fromkeys(("Cast", "CastLike"), discrete.cast),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"), discrete.compare),
    **dict.fromkeys(("And", "Or", "Xor"), discrete.logic),
    **dict.fromkeys(("IsNaN", "IsInf"), lambda node: np.zeros(node.x.shape, bool)),
    "Not": lambda node: -node.x + 1.0,
    "Mod": _modulo,
    "Where": discrete.where,
    "Gather": discrete.gather,
    "GatherND": discrete.gather_nd,
    "GatherElements": discrete.gather_elements,
    "OneHot": discrete.one_hot,
    "OneHotEncoder": discrete.one_hot_encoder,
    # Linear.
    "Gemm": algebra.gemm,
    "MatMul": lambda node: algebra.matmul(node.tracer, *node.inputs),
    "Einsum": algebra.einsum,
    "CumSum": algebra.cumulative_sum,
    **dict.fromkeys(("LinearClassifier", "LinearRegressor"), algebra.linear_model),
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "AveragePool": windows.average_pool,
    "BatchNormalization": norms.batch_norm,
    "Scaler": lambda node: (node.x - node.numbers(1, "offset", 0.0)) * node.numbers(1, "scale", 1.0),
    **dict.fromkeys(("Add", "Sum"), _sum),
    "Mean": lambda node: _sum(node) * (1 / len(node.inputs)),
    "Sub": lambda node: node.tracer.add(node.x, -Signal.of(node.inputs[1])),
    "Neg": lambda node: -node.x,
    "ReduceSum": partial(_reduce, "sum"),
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), partial(_reduce, "mean")),
    # Products.
    "Mul": lambda node: _square(node) if node.inputs[0] is node.inputs[1] else node.tracer.multiply(*node.inputs),
    "ReduceProd": partial(_reduce, "multiply"),
    "ReduceSumSquare": partial(_sum_of, _square),
    # Fitted over their calibrated range.
    "Div": algebra.divide,
    "Reciprocal": spellings.reciprocal,
    "Pow": algebra.power,
    "Sqrt": lambda node: node.tracer.power(node.x, 0.5),
    "Exp": lambda node: node.tracer.apply(Exponential(), node.x),
    "Log": spellings.log,
    "Sin": lambda node: node.tracer.apply(Sine(), node.x),
    "Cos": lambda node: node.tracer.apply(Sine(), node.x + math.pi / 2),
    "ReduceL2": lambda node: node.tracer.power(_sum_of(_square, node), 0.5),
    "ReduceLogSum": lambda node: node.tracer.apply(Logarithm(), _reduce("sum", node)),
    # Normalisation.
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), norms.layer_norm),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), norms.group_norm),
    **dict.fromkeys(("LpNormalization", "Normalizer"), norms.unit_norm),
    "LRN": norms.local_response_norm,
    # Recurrence.
    **dict.fromkeys(
        ("RNN", "GRU", "LSTM"), partial(recurrent.unroll, handle=lambda node: OPERATORS[node.proto.op_type](node))
    ),
    # Kinks.
    "Relu": lambda node: node.tracer.kink(node.x),
    "LeakyRelu": lambda node: node.tracer.kink(node.x, node.attribute("alpha", 0.01)),
    "PRelu": lambda node: node.tracer.kink(node.x, node.numbers(1)),
    "Abs": _absolute,
    "ReduceL1": partial(_sum_of, _absolute),
    "Clip": _clip,
    "HardSigmoid": _hard_sigmoid,
    "Max": partial(_extreme, "maximum"),
    "Min": partial(_extreme, "minimum"),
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
    "LogSoftmax": spellings.log_softmax,
    "Softmax": spellings.softmax,
}

"""Rewrite a quantised model as the smooth function that it approximates: the same weights, and no rounding.

A quantiser also saturates, which is how exporters fold a ReLU into it. Such a limit is kept where it matters.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from spinloom.xy.importers.wiring import Wiring, attribute, copied, put_in_order, set_outputs

_ON_ONE = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
_RANGES = {"uint8": (0, 255), "int8": (-128, 127), "uint16": (0, 65535), "int16": (-32768, 32767)}
_RANGES |= {"uint4": (0, 15), "int4": (-8, 7)}
_MOST_INPUTS = 12  # Of a fused operator. Those that are left out get an empty name.
ROUNDING_VARIANCE = 1 / 12  # In steps squared.


def is_quantised(model: onnx.ModelProto) -> bool:
    """Whether a `model` rounds or reads as steps any value that depends on the sample."""
    varying = Wiring(model.graph).varying
    kinds = {node.op_type for node in model.graph.node if varying.intersection(node.input)}
    return bool(kinds & {*_FUSED, "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"})


def unfused(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same `model`, with each operator on integers written as one on real numbers between quantisers."""
    writer = _Writer(model)
    for node in model.graph.node:
        if node.op_type in _FUSED:
            writer.name(node, _FUSED[node.op_type](writer, node, [*node.input, *[""] * _MOST_INPUTS]))
        else:
            writer.model.graph.node.append(node)
    return writer.finished()


def smoothed(model: onnx.ModelProto, limits: Collection[str] | None) -> onnx.ModelProto:
    """An `unfused` `model` without rounding. It keeps the named `limits`, or with None all of them."""
    return _Smoother(model, limits).finished()


def limits_that_matter(model: onnx.ModelProto, run: Callable[[onnx.ModelProto], list[np.ndarray]]) -> tuple[str, ...]:
    """The limits of an `unfused` `model` that move its values more than its rounding does.

    `run` gives each output of a model on some samples.
    """
    smoother = _Smoother(model, None)
    probe = smoother.model
    if not smoother.excesses:
        return ()
    set_outputs(probe.graph, list(smoother.excesses.values()))
    squares = (np.mean(np.maximum(excess, 0) ** 2) for excess in run(probe))
    return tuple(name for name, square in zip(smoother.excesses, squares, strict=True) if square > ROUNDING_VARIANCE)


class _Writer:
    """A copy of a model to which the nodes are added anew: `writer("Mul", name, 2.0)` returns the result's name."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.wiring = Wiring(model.graph)
        self.model = copied(model)
        self._prefix = f"{type(self).__name__} "
        del self.model.graph.node[:], self.model.graph.value_info[:]

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        output = f"{self._prefix}{len(self.model.graph.node)}"
        self.model.graph.node.append(helper.make_node(operator, list(map(self.named, inputs)), [output], **attributes))
        return output

    def named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        weights = self.model.graph.initializer
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        weights.append(numpy_helper.from_array(array, f"{self._prefix}weight {len(weights)}"))
        return str(weights[-1].name)

    def name(self, node: onnx.NodeProto, *results: Any) -> None:
        """Give results the names of a node's outputs."""
        for result, output in zip(results, node.output, strict=False):
            if result:
                self.model.graph.node.append(helper.make_node("Identity", [self.named(result)], [output]))

    def real(self, operand: Sequence[str], shape: Sequence[int] = ()) -> str:
        """scale · (steps - zero) of an operand's three names. Scales for several channels take the shape given."""
        steps, scale, zero = operand
        if steps in self.wiring.varying and scale and not self.wiring.varying & {scale, zero}:
            return self("DequantizeLinear", steps, scale, *[zero] * bool(zero))
        value = self.floats(steps)
        for operator, name in (("Sub", zero), ("Mul", scale)):
            if name:
                value = self(operator, value, self("Reshape", self.floats(name), shape) if shape else self.floats(name))
        return value

    def floats(self, name: str) -> str:
        return self("Cast", name, to=TensorProto.FLOAT)

    def like(self, node: onnx.NodeProto, operator: str, *inputs: str) -> str:
        """A node of another operator, with the name and the attributes of this one."""
        result = self(operator, *inputs, name=node.name)
        kept = (one for one in node.attribute if one.name != "opset" and (one.name != "channels_last" or one.i))
        self.model.graph.node[-1].attribute.extend(kept)
        return result

    def steps(self, value: str, scale: str, zero: str) -> str:
        return self("QuantizeLinear", value, scale, *[zero] * bool(zero)) if scale else value

    def finished(self) -> onnx.ModelProto:
        put_in_order(self.model.graph)
        return self.model


class _Smoother(_Writer):
    """Steps become real numbers. `excesses` names how far the values pass each limit, in steps."""

    def __init__(self, model: onnx.ModelProto, limits: Collection[str] | None) -> None:
        super().__init__(model)
        self.excesses: dict[str, str] = {}
        self._limits = limits
        self._limited: dict[str, str] = {}  # For a quantiser's output, its input within the limits.
        for node in model.graph.node:
            is_on_sample = self.wiring.varying.intersection(node.input)
            if is_on_sample and node.op_type == "QuantizeLinear":
                self._quantise(node)
            elif is_on_sample and node.op_type == "DequantizeLinear":
                self._dequantise(node)
            elif is_on_sample and node.op_type == "DynamicQuantizeLinear":
                self.name(node, node.input[0], 1.0, self.named(0.0))
            else:
                inputs = [self.floats(name) if is_on_sample and self._is_steps(name) else name for name in node.input]
                self.model.graph.node.append(node)
                self.model.graph.node[-1].input[:] = inputs

    def _quantise(self, node: onnx.NodeProto) -> None:
        value = node.input[0]
        scale, origin = self._line(node)
        steps = self("Div", self("Sub", value, origin), scale)
        ends = _RANGES.get(self._zero(node).dtype.name, ())
        for side, operator, end in zip(("low", "high"), ("Max", "Min"), map(float, ends), strict=False):
            name = f"{node.output[0]} {side}"
            self.excesses[name] = self("Sub", *((end, steps) if side == "low" else (steps, end)))
            if self._limits is None or name in self._limits:
                value = self(operator, value, self("Add", self("Mul", scale, end), origin), name=name)
        self._limited[node.output[0]] = value
        self.name(node, self("Div", self("Sub", value, origin), scale))

    def _dequantise(self, node: onnx.NodeProto) -> None:
        steps = self.wiring.origin(node.input[0], ("Identity",))
        if steps in self._limited and self._has_same_line(self.wiring.maker[steps], node):
            self.name(node, self._limited[steps])
        else:
            scale, origin = self._line(node)
            self.name(node, self("Add", self("Mul", self.floats(node.input[0]), scale), origin))

    def _line(self, node: onnx.NodeProto) -> tuple[str, str]:
        """The size of a step, and the value of step 0, which broadcast against the node's input."""
        scale = node.input[1]
        known = self.wiring.constant(node.input[1])
        if known is None or known.size == 1:
            zero = self.floats(node.input[2]) if any(node.input[2:]) else 0.0
            return scale, self("Neg", self("Mul", zero, scale))
        shape = self("Shape", node.input[0])
        ones = self("Expand", np.ones((), np.int32), shape)
        zeros = self("Expand", np.zeros((), self._zero(node).dtype), shape)
        layout = {name: attribute(node, name) for name in ("axis", "block_size")}
        step = self("DequantizeLinear", ones, scale, **layout)
        return step, self("DequantizeLinear", zeros, *node.input[1:], **layout)

    def _zero(self, node: onnx.NodeProto) -> np.ndarray:
        if any(node.input[2:]):
            zero = self.wiring.constant(node.input[2])
            return np.array(np.nan) if zero is None else zero
        return np.zeros((), helper.tensor_dtype_to_np_dtype(attribute(node, "output_dtype") or TensorProto.UINT8))

    def _has_same_line(self, first: onnx.NodeProto, second: onnx.NodeProto) -> bool:
        scales = [self.wiring.constant(node.input[1]) for node in (first, second)]
        if scales[0] is None or scales[1] is None:
            return bool(first.input[1:] == second.input[1:])
        return np.array_equal(scales[0], scales[1]) and np.array_equal(self._zero(first), self._zero(second))

    def _is_steps(self, name: str) -> bool:
        """Whether a value is a constant that stands beside steps, as the value of a Pad does."""
        value = self.wiring.constant(name) if self.wiring.origin(name) == name else None
        return value is not None and value.dtype.name in _RANGES


def _conv(writer: _Writer, node: onnx.NodeProto, inputs: list[str]) -> str:
    filters = writer.wiring.constant(inputs[3 if node.op_type == "QLinearConv" else 1])
    by_filter = () if filters is None else (-1, *[1] * (filters.ndim - 1))
    if node.op_type == "ConvInteger":
        x, weights, x_zero, zero = inputs[:4]
        return writer.like(node, "Conv", writer.real([x, "", x_zero]), writer.real([weights, "", zero], by_filter))
    operands = [writer.real(inputs[:3]), writer.real(inputs[3:6], by_filter)]
    if inputs[8]:
        operands.append(writer.real([inputs[8], writer("Mul", inputs[1], inputs[4]), ""]))
    return writer.steps(writer.like(node, "Conv", *operands), *inputs[6:8])


def _gemm(writer: _Writer, node: onnx.NodeProto, inputs: list[str]) -> str:
    operands = [writer.real(inputs[:3]), writer.real(inputs[3:6], (-1, 1) if attribute(node, "transB") else ())]
    if inputs[6]:
        scale = writer("Mul", writer("Mul", inputs[1], inputs[4]), attribute(node, "alpha", 1.0))
        operands.append(writer.real([inputs[6], scale, ""]))
    return writer.steps(writer.like(node, "Gemm", *operands), *inputs[7:9])


def _matmul(writer: _Writer, node: onnx.NodeProto, inputs: list[str]) -> str:
    """The three products of integers whose result is not quantised again."""
    places = {  # Of the first operand with its scale and zero, of the second likewise, and of the bias.
        "MatMulInteger": (0, -1, 2, 1, -1, 3, -1),
        "MatMulIntegerToFloat": (0, 2, 4, 1, 3, 5, 6),
        "DynamicQuantizeMatMul": (0, -1, -1, 1, 2, 3, 4),
    }
    *parts, bias = (inputs[place] for place in places[node.op_type])
    product = writer.like(node, "MatMul", writer.real(parts[:3]), writer.real(parts[3:]))
    return writer("Add", product, bias) if bias else product


def _on_one(writer: _Writer, node: onnx.NodeProto, inputs: list[str]) -> str:
    value = writer.like(node, node.op_type.removeprefix("QLinear"), writer.real(inputs[:3]))
    return writer.steps(value, *inputs[3:5])


def _on_two(writer: _Writer, node: onnx.NodeProto, inputs: list[str]) -> str:
    value = writer.like(node, node.op_type.removeprefix("QLinear"), writer.real(inputs[:3]), writer.real(inputs[3:6]))
    return writer.steps(value, *inputs[6:8])


def _concat(writer: _Writer, node: onnx.NodeProto, inputs: list[str]) -> str:
    parts = (writer.real(inputs[first : first + 3]) for first in range(2, len(node.input), 3))
    return writer.steps(writer.like(node, "Concat", *parts), *inputs[:2])


def _lstm(writer: _Writer, node: onnx.NodeProto, inputs: list[str]) -> str:
    """Its weights are transposed, and have a scale for each direction or for each gate's unit."""
    weights = [
        writer.real([writer("Transpose", inputs[place], perm=[0, 2, 1]), *inputs[first : first + 2]], (0, -1, 1))
        for place, first in ((1, 8), (2, 10))
    ]
    writer.like(node, "LSTM", inputs[0], *weights, *inputs[3:8])
    writer.model.graph.node[-1].output[:] = node.output
    return ""


_FUSED: dict[str, Callable[[_Writer, onnx.NodeProto, list[str]], str]] = {
    **dict.fromkeys(("QLinearConv", "ConvInteger"), _conv),
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"), _matmul),
    **dict.fromkeys(("QLinearMatMul", "QLinearAdd", "QLinearMul"), _on_two),
    **{f"QLinear{operator}": _on_one for operator in _ON_ONE},
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    "DynamicQuantizeLSTM": _lstm,
}

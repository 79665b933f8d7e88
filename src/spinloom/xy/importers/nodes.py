"""One ONNX node, as an operator's handler sees it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from spinloom.core.errors import InputError
from spinloom.xy.graph import MAX_COUPLINGS
from spinloom.xy.importers.roles import Roles
from spinloom.xy.importers.runtime import Runner
from spinloom.xy.importers.wiring import attribute
from spinloom.xy.network.signals import Signal
from spinloom.xy.network.tracing import Tracer

SMALL = 64  # Inputs up to this size may be shapes. As weights, they tell the size of the result before it is made.


@dataclass(frozen=True)
class Node:
    """Each input is a Signal, a constant array, or None if it is left out."""

    proto: onnx.NodeProto
    inputs: Sequence[Any]
    model: onnx.ModelProto
    tracer: Tracer
    makers: Mapping[str, "Node"]  # The earlier nodes, by the name of their first output.
    roles: Roles
    results: Sequence[Any] = ()

    @property
    def opset(self) -> int:
        """The model's version of the standard operators."""
        return next((entry.version for entry in self.model.opset_import if entry.domain in ("", "ai.onnx")), 1)

    @property
    def precision(self) -> type:
        """The type in which the source computes its signals."""
        inputs = self.model.graph.input
        return (
            np.float64 if any(x.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for x in inputs) else np.float32
        )

    @property
    def x(self) -> Signal:
        """The first input."""
        return Signal.of(self.inputs[0])

    def maker(self, position: int, *operators: str) -> "Node | None":
        """The node that made the input at a `position`, if it is one of the `operators` or none are named."""
        maker = self.makers.get(self.proto.input[position])
        return maker if maker and (not operators or maker.proto.op_type in operators) else None

    def optional(self, position: int, default: Any) -> Any:
        """The input at a `position`, or the `default` if it is left out."""
        value = self.inputs[position] if position < len(self.inputs) else None
        return default if value is None else value

    def tabulated(self, function: Callable[..., np.ndarray]) -> Signal:
        """Any `function` of the elements of the inputs, as long as each depends on one token alone."""
        if table := self.tracer.tabulated(lambda values: function(*values), *self.inputs):
            return table
        raise InputError("it can act only on tokens, since spins cannot jump")

    def attribute(self, name: str, default: Any = None) -> Any:
        """The attribute of this `name`, or the `default`."""
        return attribute(self.proto, name, default)

    def constant(self, position: int, attribute: str = "", default: Any = None) -> Any:
        """The input at a `position`, which must not depend on the sample.

        If it is left out, the `attribute` that older opsets gave in its place, or else the `default`.
        """
        value = self.optional(position, None)
        if isinstance(value, Signal):
            raise InputError(f"its input {self.proto.input[position]!r} must be constant, but depends on the sample")
        return self.attribute(attribute, default) if value is None else value

    def numbers(self, position: int, attribute: str = "", default: Any = None) -> np.ndarray:
        """As `constant` with the same `position`, `attribute` and `default`, as an array of floats."""
        return np.asarray(self.constant(position, attribute, default), float)

    def evaluate(
        self, inputs: Sequence[Any], proto: onnx.NodeProto | None = None, most: int = MAX_COUPLINGS // 4
    ) -> list[Any]:
        """Run the node, or another `proto`, on arrays as `inputs`. Refuse a result of more than `most` elements."""
        node = onnx.NodeProto()
        node.CopyFrom(proto or self.proto)
        node.input[:] = ["" if value is None else f"in{position}" for position, value in enumerate(inputs)]
        node.output[:] = [f"out{position}" for position in range(len(node.output))]
        arrays = {name: np.asarray(value) for name, value in zip(node.input, inputs, strict=True) if name}
        feeds = {name: array for name, array in arrays.items() if array.size > SMALL}
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ]
        small = [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in feeds]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        graph = helper.make_graph([node], "node", described, outputs, small)
        model = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)
        try:
            for output in onnx.shape_inference.infer_shapes(model).graph.output:
                if (size := math.prod(axis.dim_value for axis in output.type.tensor_type.shape.dim)) > most:
                    raise InputError(f"its result would have {size:,} elements, and a graph has room for {most:,}")
            return Runner(model)(feeds)
        except InputError:
            raise
        except Exception as error:  # Either runtime raises many kinds.
            raise InputError(f"it cannot be run: {error}") from error

"""ONNX defines some operators, such as Attention, by plainer ones. Those need no handler of their own."""

from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, inliner

from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.signals import Signal


class Definitions:
    """For the nodes of one `model`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model

    def of(self, node: Node) -> onnx.GraphProto | None:
        """A graph that computes the outputs of a `node` from the names of its inputs, if ONNX has one."""
        proto = node.proto
        if proto.domain not in ("", "ai.onnx") or not onnx.defs.has(proto.op_type, node.opset):
            return None
        schema: Any = onnx.defs.get_schema(proto.op_type, node.opset)
        if not (schema.has_function or schema.has_context_dependent_function):
            return None
        inputs = [
            helper.make_tensor_value_info(name, self._type(node, name, value), value.shape)
            for name, value in dict(zip(proto.input, node.inputs, strict=True)).items()
            if name
        ]
        graph = helper.make_graph(
            [proto], "node", inputs, [onnx.ValueInfoProto(name=name) for name in proto.output if name]
        )
        graph.value_info.add(name="")  # Before onnx 1.24, the inliner asks even an omitted input for its type.
        model = helper.make_model(graph, opset_imports=self._model.opset_import)
        graph = inliner.inline_selected_functions(model, [("", proto.op_type)], inline_schema_functions=True).graph
        return None if any(inner.op_type == proto.op_type for inner in graph.node) else graph

    def _type(self, node: Node, name: str, value: Any) -> int:
        """A definition may depend on it, as with a mask that is either true and false or added to the scores."""
        if not isinstance(value, Signal):
            return helper.np_dtype_to_tensor_dtype(value.dtype)
        return self._types.get(name) or helper.np_dtype_to_tensor_dtype(np.dtype(node.precision))

    @cached_property
    def _types(self) -> dict[str, int]:
        graph = onnx.shape_inference.infer_shapes(self._model).graph
        return {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}

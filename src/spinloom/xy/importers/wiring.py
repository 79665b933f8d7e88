"""How the nodes of an ONNX graph read each other."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from spinloom.core.errors import InputError

KEEPS_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Dropout")


class Wiring:
    """A view of a graph whose nodes are in order. `varying` names the values that depend on the sample or on chance."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.maker = {name: node for node in graph.node for name in node.output if name}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self.varying = {value.name for value in sample_inputs(graph)}
        for node in graph.node:
            reads_sample = node.op_type not in ("Shape", "Size") and self.varying.intersection(names_read(node))
            if reads_sample or node.op_type.startswith("Random"):
                self.varying.update(filter(None, node.output))

    def origin(self, name: str, through: tuple[str, ...] = KEEPS_VALUES) -> str:
        """The value from which that of this `name` comes, by way of the operators `through` alone."""
        while name in self.maker and self.maker[name].op_type in through:
            name = self.maker[name].input[0]
        return name

    def constant(self, name: str) -> np.ndarray | None:
        """The value of this `name` if it stands in the file, as a weight or a Constant, perhaps in another shape."""
        name = self.origin(name)
        if name in self._weights:
            return numpy_helper.to_array(self._weights[name])
        if name in self.maker and self.maker[name].op_type == "Constant":
            return np.asarray(attribute(self.maker[name], self.maker[name].attribute[0].name))
        return None


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    """A `node`'s attribute of this `name`, with tensors as arrays and bytes as text, or else the `default`."""
    value = next((helper.get_attribute_value(one) for one in node.attribute if one.name == name), default)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [each.decode() if isinstance(each, bytes) else each for each in value]
    return value.decode() if isinstance(value, bytes) else value


def names_read(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and those of the nodes in its branches."""
    inner = [name for attribute in node.attribute for each in attribute.g.node for name in names_read(each)]
    return [*node.input, *inner]


def put_in_order(graph: onnx.GraphProto) -> set[str]:
    """Keep only the nodes that a `graph`'s outputs need, each after those that it reads. Return the names read."""
    maker = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    read = {output.name for output in graph.output}
    before: dict[int, list[int]] = {}
    waiting = [maker[name] for name in read if name in maker]
    while waiting:
        if (index := waiting.pop()) not in before:
            read.update(names := names_read(graph.node[index]))
            before[index] = [maker[name] for name in names if name in maker]
            waiting += before[index]
    order = sorted(before)
    if any(earlier >= index for index in order for earlier in before[index]):
        try:
            order = list(TopologicalSorter({index: before[index] for index in order}).static_order())
        except CycleError as error:
            raise InputError("Expected a model without loops; its nodes read each other in a circle.") from error
    nodes = [graph.node[index] for index in order]
    del graph.node[:]
    graph.node.extend(nodes)
    return read


def sample_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs of a `graph` that are not weights, which older models list among them."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def bypass(node: onnx.NodeProto) -> None:
    """Make a `node` give its first input unchanged."""
    node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output, node.name))


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of a `model`, to be changed."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def set_outputs(graph: onnx.GraphProto, names: list[str]) -> None:
    """Make the values with these `names` the outputs of a `graph`, and drop the nodes that they do not need."""
    del graph.output[:], graph.value_info[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    put_in_order(graph)

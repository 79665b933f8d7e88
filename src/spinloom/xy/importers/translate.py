"""Walk the nodes of a source model, and collect the Network that they compute."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from spinloom.core.errors import InputError
from spinloom.xy.importers.nodes import Node
from spinloom.xy.importers.operators import OPERATORS
from spinloom.xy.importers.source import Source
from spinloom.xy.importers.spellings import Comparison, activation_to_delay
from spinloom.xy.network.layers import Affine, Layer, Network
from spinloom.xy.network.passes import without_unread_units
from spinloom.xy.network.primitives.identity import IDENTITY
from spinloom.xy.network.signals import MAX_ELEMENTS, Signal, Tracer

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
OUTPUTS = "outputs"


def translate(source: Source, rough: bool = False) -> Network:
    """The Network for one sample. `rough` is as for a Tracer."""
    graph = source.model.graph
    tracer = Tracer(math.prod(source.input_shape), rough)
    values: dict[str, Any] = {"": None, **_inputs(source)}
    makers: dict[str, Node] = {}

    def walk(graph: onnx.GraphProto) -> None:
        values.update({tensor.name: _weights(tensor) for tensor in graph.initializer})
        for position, proto in enumerate(graph.node):
            tracer.name = name = proto.name or f"{proto.op_type}_{position}"
            try:
                node = Node(proto, [_value(values, each) for each in proto.input], source.model, tracer, makers)
                if proto.op_type == "If":  # Exporters branch on shapes, which are known here.
                    walk(branch := node.attribute("then_branch" if node.constant(0) else "else_branch"))
                    results = [_value(values, output.name) for output in branch.output]
                else:
                    results = _results(node)
                if isinstance(results[0], Signal):
                    _check_finite(results[0].sums)
                    makers[proto.output[0]] = replace(node, results=results)
            except (ValueError, IndexError, TypeError) as error:
                raise InputError(f"Cannot compile node {name!r} ({proto.op_type}): {error}.") from error
            values.update({each: result for each, result in zip(proto.output, results, strict=False) if each})

    with np.errstate(all="ignore"):  # What is not finite is refused, with its place.
        walk(graph)
    if any(isinstance(values.get(output.name), Comparison) for output in graph.output):
        raise InputError("Expected the model's outputs to be scores; one is a comparison, and spins cannot jump.")
    outputs = [Signal.of(_value(values, output.name)).sums for output in graph.output]
    for kept in (values, makers):  # Both are in reference cycles, which would keep every tensor in memory.
        kept.clear()
    output = Affine.stack([sums[np.arange(len(sums) // source.batch)] for sums in outputs])
    if not output.matrix.nnz:
        raise InputError("Expected the model's outputs to depend on its input; they are constant or empty.")
    last = Layer(OUTPUTS, IDENTITY, (output,))
    return without_unread_units(Network(source.input_shape, (*tracer.layers, last)))


def _inputs(source: Source) -> dict[str, Signal]:
    """The first sample of a fixed batch is traced; the others are zeros, which cost nothing."""
    signals, first = {}, 0
    for feed in source.feeds:
        size, total = math.prod(feed.sample_shape), math.prod(feed.shape)
        if total > MAX_ELEMENTS:
            raise InputError(f"Expected an input of at most {MAX_ELEMENTS:,} values; {feed.name!r} has {total:,}.")
        sums = Affine.stack([Affine.units(first, size), Affine.constant(np.zeros(total - size))])
        signals[feed.name], first = Signal(feed.shape, sums), first + size
    return signals


def _value(values: dict[str, Any], name: str) -> Any:
    if name not in values:
        raise InputError(f"the value {name!r} comes from no earlier node, or from an output that is not supported")
    return values[name]


def _results(node: Node) -> list[Any]:
    proto = node.proto
    if proto.op_type == "Constant" and proto.attribute[0].name == "value":
        return [node.attribute("value")]
    has_subgraph = any(attribute.type == onnx.AttributeProto.GRAPH for attribute in proto.attribute)
    on_constants = not any(isinstance(value, Signal | Comparison) for value in node.inputs)
    if on_constants and not has_subgraph and not proto.op_type.startswith("Random"):
        return node.evaluate(node.inputs)
    if proto.op_type not in OPERATORS or proto.domain not in _DOMAINS:
        raise InputError(f"this operator is not supported. These are: {', '.join(sorted(OPERATORS))}")
    if any(isinstance(value, Comparison) for value in node.inputs[proto.op_type == "Where" :]):
        raise InputError("a comparison can only be the condition of a Where, since spins cannot jump")
    if activation := activation_to_delay(node):
        pooled = OPERATORS[proto.op_type](replace(node, inputs=activation.inputs[:1]))
        node.tracer.name = activation.proto.name or node.tracer.name
        return _results(replace(activation, inputs=[pooled, *activation.inputs[1:]]))
    results = OPERATORS[proto.op_type](node)
    return results if isinstance(results, list) else [results]


def _weights(tensor: onnx.TensorProto) -> np.ndarray:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"Cannot read the model's weights {tensor.name!r}: {error}.") from error


def _check_finite(sums: Affine) -> None:
    if not (np.isfinite(sums.matrix.data).all() and np.isfinite(sums.bias).all()):
        raise InputError("it must have finite weights, but gives NaN or infinity")

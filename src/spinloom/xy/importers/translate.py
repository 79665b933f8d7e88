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
from spinloom.xy.network import Affine, Layer, Network
from spinloom.xy.passes import without_unread_units
from spinloom.xy.tensors import Signal, Tracer, check_size

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
OUTPUTS = "outputs"


def translate(source: Source, rough: bool = False) -> Network:
    """The Network for one sample. `rough` is as for a Tracer."""
    graph = source.model.graph
    tracer = Tracer(math.prod(source.input_shape), rough)
    try:
        values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        values |= {"": None, **_inputs(source)}
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read the model's weights and inputs: {error}.") from error
    makers: dict[str, Node] = {}
    for position, proto in enumerate(graph.node):
        tracer.name = proto.name or f"{proto.op_type}_{position}"
        try:
            node = Node(proto, [_value(values, name) for name in proto.input], source.model, tracer, makers)
            with np.errstate(all="ignore"):  # What is not finite is refused below, with its place.
                results = _results(node)
        except (ValueError, IndexError, TypeError) as error:
            raise InputError(f"Cannot compile node {tracer.name!r} ({proto.op_type}): {error}.") from error
        for result in results:
            if isinstance(result, Signal):
                _check_finite(result.sums, tracer.name)
        values |= {name: result for name, result in zip(proto.output, results, strict=False) if name}
        if isinstance(results[0], Signal):
            makers[proto.output[0]] = replace(node, results=results)
    makers.clear()  # Nodes refer back to it, and that cycle would keep every tensor in memory.
    if any(isinstance(values.get(output.name), Comparison) for output in graph.output):
        raise InputError("Expected the model's outputs to be scores; one is a comparison, and spins cannot jump.")
    outputs = [Signal.of(_value(values, output.name)).sums for output in graph.output]
    output = Affine.stack([sums[np.arange(len(sums) // source.batch)] for sums in outputs])
    if not output.matrix.nnz:
        raise InputError("Expected the model's outputs to depend on its input; they are constant or empty.")
    last = Layer(OUTPUTS, "identity", (output,), np.zeros(len(output)))
    return without_unread_units(Network(source.input_shape, (*tracer.layers, last)))


def _inputs(source: Source) -> dict[str, Signal]:
    """The first sample of a fixed batch is traced; the others are zeros, which cost nothing."""
    signals, first = {}, 0
    for feed in source.feeds:
        size, total = math.prod(feed.sample_shape), math.prod(feed.shape)
        check_size(total)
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


def _check_finite(sums: Affine, name: str) -> None:
    if not (np.isfinite(sums.matrix.data).all() and np.isfinite(sums.bias).all()):
        raise InputError(f"Expected finite weights; node {name!r} gives NaN or infinity.")

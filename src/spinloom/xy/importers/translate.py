"""Walk the nodes of a source model, and collect the Network that they compute."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, repeat
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from spinloom.core.errors import InputError
from spinloom.xy.importers.definitions import Definitions
from spinloom.xy.importers.nodes import Node
from spinloom.xy.importers.operators import OPERATORS, SEQUENCES
from spinloom.xy.importers.roles import Roles
from spinloom.xy.importers.source import Source
from spinloom.xy.importers.spellings import Comparison, activation_to_delay
from spinloom.xy.importers.wiring import Wiring
from spinloom.xy.network.layers import Affine, Layer, Network
from spinloom.xy.network.passes import without_unread_units
from spinloom.xy.network.primitives.identity import IDENTITY
from spinloom.xy.network.signals import INFINITE, MAX_ELEMENTS, Signal, stack, without_infinities
from spinloom.xy.network.tracing import Tracer

OUTPUTS = "outputs"
MOST_ITERATIONS = 20_000  # Of all loops together.
MASKED = -1e4  # What is added to a score to mask it is no larger than this.
_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


class _Refusal(InputError):
    """It names its node already."""


def translate(source: Source, rough: bool = False) -> Network:
    """The Network of a `source` for one sample. `rough` chooses the forms of functions that bear noise."""
    for feed in source.feeds:
        if (size := math.prod(feed.shape)) > MAX_ELEMENTS:
            raise InputError(f"Expected an input of at most {MAX_ELEMENTS:,} values; {feed.name!r} has {size:,}.")
    tracer = Tracer(source.is_whole, source.tokens, rough)
    walk = _Walk(source.model, tracer)
    with np.errstate(all="ignore"):  # What is not finite is refused, with its place.
        results = walk.through(walk.model.graph, _inputs(source, tracer.sample()))
    walk.forget()
    if any(isinstance(result, Comparison) for result in results):
        raise InputError("Expected the model's outputs to be scores; one is a comparison, and spins cannot jump.")
    tensors = [part for result in results for part in (result if isinstance(result, tuple) else [result])]
    outputs = [Signal.of(tensor).sums for tensor in tensors]
    output = Affine.stack([sums[np.arange(len(sums) // source.batch)] for sums in outputs])
    if not output.matrix.nnz:
        raise InputError("Expected the model's outputs to depend on its input; they are constant or empty.")
    if np.abs(output.bias).max() >= INFINITE:
        raise InputError("Expected the model's outputs to be finite; one is always infinite, as a masked score is.")
    tracer.reserve(len(output), IDENTITY)
    last = Layer(OUTPUTS, IDENTITY, (output,))
    return without_unread_units(
        Network(source.input_shape, (*tracer.layers, last), source.tokens, tuple(source.settings))
    )


class _Walk:
    """The values of a model so far. Each is a constant array, a Signal, a Comparison or a tuple for a sequence."""

    def __init__(self, model: onnx.ModelProto, tracer: Tracer) -> None:
        self.model = model
        self._tracer = tracer
        self._values: dict[str, Any] = {"": None}
        self._makers: dict[str, Node] = {}
        self._roles = Roles()
        self._definitions = Definitions(model)
        self._iterations = 0

    def through(self, graph: onnx.GraphProto, inputs: dict[str, Any], name_of_all: str = "") -> list[Any]:
        """The outputs of a graph, a branch, a loop's body or an operator's definition, whose nodes may share a name."""
        self._roles.add(graph)
        self._values |= {tensor.name: _weights(tensor) for tensor in graph.initializer} | inputs
        for position, proto in enumerate(graph.node):
            self._tracer.name = name = name_of_all or proto.name or f"{proto.op_type}_{position}"
            try:
                self._step(proto)
            except _Refusal:
                raise
            except (ValueError, IndexError, TypeError, KeyError) as error:
                advice = self._advice(proto) if graph is self.model.graph else ""
                raise _Refusal(
                    f"Cannot compile node {name!r} ({proto.op_type}): {str(error).rstrip('.')}.{advice}"
                ) from error
        for name in (output.name for output in graph.output if output.name not in self._values):
            raise InputError(f"Cannot compile {name!r}, an output that is not supported. Choose another with --output.")
        return [self._values[output.name] for output in graph.output]

    def forget(self) -> None:
        """Nodes and their makers are in reference cycles, which would keep every tensor in memory."""
        self._values.clear()
        self._makers.clear()

    def _step(self, proto: onnx.NodeProto) -> None:
        inputs = [self._value(name) for name in proto.input]
        node = Node(proto, inputs, self.model, self._tracer, self._makers, self._roles)
        control = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}.get(proto.op_type, self._operator)
        results = [_finite(result) if isinstance(result, Signal) else result for result in control(_with_masks(node))]
        if results and isinstance(results[0], Signal):
            self._makers[proto.output[0]] = replace(node, results=results)
        self._values |= {name: result for name, result in zip(proto.output, results, strict=False) if name}

    def _value(self, name: str) -> Any:
        if name not in self._values:
            raise InputError(f"the value {name!r} comes from no earlier node, or from an output that is not supported")
        return self._values[name]

    def _advice(self, proto: onnx.NodeProto) -> str:
        """Name the last value before a node that spins can give."""
        maker = Wiring(self.model.graph).maker
        waiting = list(proto.input)
        for name in waiting:
            if name in self._makers and not self._tracer.is_whole(self._values[name]):
                return f"\nTo compile the model up to there, pass --output {name!r}."
            if name in maker and isinstance(self._values.get(name), Signal | Comparison):
                waiting += [earlier for earlier in maker[name].input if earlier not in waiting]
        return ""

    def _operator(self, node: Node) -> list[Any]:
        needs_handler = any(isinstance(value, Signal) for value in node.inputs)
        if needs_handler and node.proto.op_type not in OPERATORS and (graph := self._definitions.of(node)):
            results = iter(self.through(graph, {}, self._tracer.name))
            return [next(results) if name else None for name in node.proto.output]
        return _results(node)

    def _branch(self, node: Node) -> list[Any]:
        """Exporters branch on shapes, which are known here."""
        if isinstance(node.inputs[0], Signal | Comparison):
            raise InputError("its condition must be constant, since spins cannot jump")
        return self.through(node.attribute("then_branch" if node.inputs[0] else "else_branch"), {})

    def _loop(self, node: Node) -> list[Any]:
        body = node.attribute("body")
        most = node.constant(0)
        states = list(node.inputs[2:])
        goes_on = node.optional(1, np.array(True))
        collected = []
        for iteration in count():
            if isinstance(goes_on, Signal | Comparison):
                raise InputError("its number of steps must be constant, but depends on the sample")
            if not goes_on or (most is not None and iteration >= most):
                break
            goes_on, *results = self._iterate(body, [np.array(iteration), goes_on, *states])
            states = results[: len(states)]
            collected.append(results[len(states) :])
        return [*states, *(_stacked(parts, 0) for parts in zip(*collected, strict=True))]

    def _scan(self, node: Node) -> list[Any]:
        if node.opset < 9:
            raise InputError("it is supported from opset 9 on; export the model with a later one")
        body = node.attribute("body")
        n_states = len(node.inputs) - node.attribute("num_scan_inputs")

        def layouts(side: str) -> Any:
            """The axis and the step of each scanned input or output."""
            axes, backward = (node.attribute(f"scan_{side}_{name}") or repeat(0) for name in ("axes", "directions"))
            return zip(axes, (-1 if each else 1 for each in backward), strict=False)

        sequences = [
            _unstacked(x, axis)[::step]
            for x, (axis, step) in zip(node.inputs[n_states:], layouts("input"), strict=False)
        ]
        states = list(node.inputs[:n_states])
        collected = []
        for elements in zip(*sequences, strict=True):
            results = self._iterate(body, [*states, *elements])
            states = results[:n_states]
            collected.append(results[n_states:])
        outputs = zip(zip(*collected, strict=True), layouts("output"), strict=False)
        return [*states, *(_stacked(parts[::step], axis) for parts, (axis, step) in outputs)]

    def _iterate(self, body: onnx.GraphProto, inputs: Sequence[Any]) -> list[Any]:
        self._iterations += 1
        if self._iterations > MOST_ITERATIONS:
            raise InputError(f"loops are unrolled, and may run {MOST_ITERATIONS:,} times in all")
        return self.through(body, {value.name: given for value, given in zip(body.input, inputs, strict=True)})


def _inputs(source: Source, sample: Affine) -> dict[str, Any]:
    """The first sample of a fixed batch is traced; the others are zeros, which cost nothing."""
    signals = dict[str, Any]()
    first = 0
    for feed in source.feeds:
        size = math.prod(feed.sample_shape)
        total = math.prod(feed.shape)
        sums = Affine.stack([sample[np.arange(first, first + size)], Affine.constant(np.zeros(total - size))])
        signals[feed.name] = Signal(feed.shape, sums)
        if first in source.settings:
            signals[feed.name] = np.full(feed.shape, source.settings[first], feed.dtype)
        first += size
    return signals


def _results(node: Node) -> list[Any]:
    proto = node.proto
    if proto.op_type == "Constant" and proto.attribute[0].name == "value":
        return [node.attribute("value")]
    has_subgraph = any(attribute.type == onnx.AttributeProto.GRAPH for attribute in proto.attribute)
    on_constants = not any(isinstance(value, Signal | Comparison | tuple) for value in node.inputs)
    if proto.op_type.startswith("Random"):
        raise InputError("it draws random numbers within the model; export the model without its sampling")
    if on_constants and not has_subgraph and proto.op_type not in SEQUENCES:
        return node.evaluate(node.inputs)
    if proto.op_type not in OPERATORS or proto.domain not in _DOMAINS:
        if proto.domain == "com.microsoft":
            raise InputError("it is one of ONNX Runtime's own; use the model as it was before that optimised it")
        raise InputError("this operator is not supported. Write it with those in docs/xy-methods.md")
    operands = node.inputs[1:] if proto.op_type == "Where" else node.inputs
    if any(isinstance(value, Comparison) for value in operands):
        raise InputError("a comparison of real numbers can only be the condition of a Where, since spins cannot jump")
    if activation := activation_to_delay(node):
        pooled = OPERATORS[proto.op_type](replace(node, inputs=activation.inputs[:1]))
        node.tracer.name = activation.proto.name or node.tracer.name
        return _results(replace(activation, inputs=[pooled, *activation.inputs[1:]]))
    results = OPERATORS[proto.op_type](node)
    return results if isinstance(results, list) else [results]


def _with_masks(node: Node) -> Node:
    """Models mask the scores of a softmax with a large negative number. Make it -∞, or a factor the mask's depth."""
    kind = node.proto.op_type
    is_on_sample = any(isinstance(value, Signal) for value in node.inputs)
    if kind not in ("Add", "Sub", "Where", "Mul") or not is_on_sample or node.proto.output[0] not in node.roles.scores:
        return node
    inputs = list(node.inputs)
    for position, value in enumerate(inputs):
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            sign = -1.0 if kind == "Sub" and position else 1.0
            if kind != "Mul":
                inputs[position] = np.where(sign * value <= MASKED, -sign * INFINITE, value.astype(float))
            elif value.size == 1 and abs(value.item()) >= -MASKED and node.tracer.is_whole(inputs[1 - position]):
                inputs[position] = np.sign(value.astype(float)) * node.tracer.mask_depth
    return replace(node, inputs=inputs)


def _stacked(parts: Sequence[Any], axis: int) -> Any:
    if any(isinstance(part, Signal) for part in parts):
        return stack([Signal.of(part) for part in parts], axis)
    return np.stack(parts, axis)


def _unstacked(x: Any, axis: int) -> list[Any]:
    if isinstance(x, Signal):
        return [x.take(np.asarray(index)) for index in np.moveaxis(x.index, axis, 0)]
    return list(map(np.asarray, np.moveaxis(x, axis, 0)))


def _weights(tensor: onnx.TensorProto) -> np.ndarray:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"Cannot read the model's weights {tensor.name!r}: {error}.") from error


def _finite(x: Signal) -> Signal:
    if not np.isfinite(x.sums.matrix.data).all() or np.isnan(x.sums.bias).any():
        raise InputError("it must have finite weights, but gives NaN or infinity")
    return Signal(x.shape, without_infinities(x.sums))

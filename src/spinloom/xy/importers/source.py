"""The source model: an ONNX graph cut down to its scores, and how samples enter it."""

import math
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import helper, inliner

from spinloom.core.errors import InputError
from spinloom.xy.importers.frontends import as_onnx
from spinloom.xy.importers.runtime import Runner

_SOFTMAXES = ("Softmax", "LogSoftmax")
_KEEPS_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Dropout")


@dataclass(frozen=True)
class Feed:
    """One input of the model. If it holds a batch, the first axis of its shape counts samples."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    batched: bool

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.shape[self.batched :]


@dataclass(frozen=True, eq=False)
class Source:
    """Several inputs take one row of values side by side, and several outputs give one."""

    model: onnx.ModelProto
    feeds: tuple[Feed, ...]
    classes: tuple[int | str, ...]

    @classmethod
    def of(cls, model: Any, samples: np.ndarray, logits: bool = False) -> "Source":
        """The samples supply any lengths that the model leaves open. `logits` leaves out a final softmax."""
        proto = onnx.ModelProto()
        proto.CopyFrom(as_onnx(model, samples))
        if proto.functions:
            proto = inliner.inline_local_functions(proto)
        read = _put_in_order(proto.graph)
        classes = _cut_to_scores(proto.graph, logits)
        _put_in_order(proto.graph)
        weights = {tensor.name for tensor in proto.graph.initializer}
        if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in proto.graph.initializer):
            raise InputError("Expected a model with its weights loaded; some are still in a side file. Pass its path.")
        for unused in [value for value in proto.graph.input if value.name not in read]:
            proto.graph.input.remove(unused)
        inputs = [value for value in proto.graph.input if value.name not in weights]
        if not inputs:
            raise InputError("Expected a model with an input; every value in it is constant.")
        feeds = tuple(_feed(value, samples.shape[1:] if len(inputs) == 1 else None) for value in inputs)
        return cls(proto, feeds, classes)

    @property
    def input_shape(self) -> tuple[int, ...]:
        if len(self.feeds) == 1:
            return self.feeds[0].sample_shape or (1,)
        return (sum(math.prod(feed.sample_shape) for feed in self.feeds),)

    @property
    def batch(self) -> int:
        """How many samples the model takes at once. An open batch size counts as 1."""
        return max(feed.shape[0] if feed.batched else 1 for feed in self.feeds)

    @property
    def has_softmax(self) -> bool:
        return any(node.op_type in _SOFTMAXES for node in self.model.graph.node)

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """What the model itself gives for flat samples, shaped (samples, outputs).

        It runs one batch at a time, since models often declare an open batch size that they do not honour.
        """
        ends = np.cumsum([math.prod(feed.sample_shape) for feed in self.feeds])
        results = []
        for start in range(0, len(rows), self.batch):
            parts = np.split(rows[np.arange(start, start + self.batch) % len(rows)], ends[:-1], axis=1)
            feeds = {f.name: part.reshape(f.shape).astype(f.dtype) for f, part in zip(self.feeds, parts, strict=True)}
            try:
                results.append(np.hstack([np.reshape(output, (self.batch, -1)) for output in self.runner(feeds)]))
            except Exception as error:  # Either runtime raises many kinds.
                raise InputError(f"The source model itself does not run: {error}") from error
        return np.vstack(results)[: len(rows)].astype(float)

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.model)


def _feed(value: onnx.ValueInfoProto, given: tuple[int, ...] | None) -> Feed:
    tensor = value.type.tensor_type
    if tensor.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise InputError(f"Expected the model's input {value.name!r} to be a tensor of numbers.")
    lengths = [max(0, axis.dim_value) for axis in tensor.shape.dim]  # 0 stands for an open length.
    if not tensor.HasField("shape"):
        lengths = [0, *(given or ())]
    size = math.prod(given or ())
    if len(lengths) == 1 and lengths[0] == 0 and size > 1:
        lengths = [size]
    whole = len(lengths) < 2 or (lengths[0] > 1 and (given is None or math.prod(lengths) == size))
    if not whole or lengths == [0]:
        lengths[0] = lengths[0] or 1
    if 0 in lengths:
        known = math.prod(length for length in lengths[1:] if length)
        layouts = [] if given is None else [given, (*given[-1:], *given[:-1]), (1, *given), (*given, 1)]
        layouts += [tuple(length or size // known for length in lengths[1:])] * (lengths.count(0) == 1 and bool(given))
        fitting = [
            layout
            for layout in layouts
            if len(layout) == len(lengths) - 1 and all(a in (0, b) for a, b in zip(lengths[1:], layout, strict=True))
        ]
        if not fitting:
            shape = ", ".join(str(length or "?") for length in lengths[1:])
            raise InputError(f"Expected samples shaped ({shape}) for the input {value.name!r}; got {given}.")
        lengths[1:] = fitting[0]
    return Feed(value.name, tuple(lengths), helper.tensor_dtype_to_np_dtype(tensor.elem_type), not whole)


def _put_in_order(graph: onnx.GraphProto) -> set[str]:
    """Keep only the nodes that the outputs need, each after those that it reads. Return the names that are read."""
    maker = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    read = {output.name for output in graph.output}
    before: dict[int, list[int]] = {}
    waiting = [maker[name] for name in read if name in maker]
    while waiting:
        if (index := waiting.pop()) not in before:
            read.update(names := _names_read(graph.node[index]))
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


def _names_read(node: onnx.NodeProto) -> list[str]:
    inner = [name for attribute in node.attribute for each in attribute.g.node for name in _names_read(each)]
    return [*node.input, *inner]


def _cut_to_scores(graph: onnx.GraphProto, logits: bool) -> tuple[int | str, ...]:
    """Replace labels and ZipMaps among the outputs by the scores that they are read off. Return any class names."""
    maker = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    classes: list[Any] = []

    def origin(name: str, through: tuple[str, ...] = _KEEPS_VALUES) -> str:
        return origin(maker[name].input[0], through) if name in maker and maker[name].op_type in through else name

    def scores(name: str) -> str | None:
        node = maker.get(origin(name))
        if node is None:
            return None
        if node.op_type == "ZipMap":
            classes[:] = helper.get_attribute_value(node.attribute[0])
        if node.op_type in ("ArrayFeatureExtractor", "Gather") and node.input[0] in constants:
            if found := scores(node.input[1]):
                classes[:] = onnx.numpy_helper.to_array(constants[node.input[0]]).ravel().tolist()
            return found
        return node.input[0] if node.op_type in ("ZipMap", "ArgMax", "Binarizer") else None

    names = [origin(scores(output.name) or output.name, ("Identity",)) for output in graph.output]
    names = list(dict.fromkeys(names))
    labelled = {origin(found) for output in graph.output if (found := scores(output.name))}
    softmaxes = [maker[origin(name)] for name in names if origin(name) in maker]
    softmaxes = [node for node in softmaxes if node.op_type in _SOFTMAXES]
    implied = labelled & {origin(node.input[0]) for node in softmaxes}  # A label read off the logits of an output.
    names = [name for name in names if origin(name) not in implied]
    for node in softmaxes if logits else []:
        node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
    del graph.output[:], graph.value_info[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return tuple(label.decode() if isinstance(label, bytes) else label for label in classes)

"""Operators that only move elements, and sequences of tensors. None costs a spin."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from spinloom.core.errors import InputError
from spinloom.xy.importers import windows
from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.layers import Affine
from spinloom.xy.network.signals import MAX_ELEMENTS, Signal, check_size, concatenate, stack


def move(node: Node, data: Sequence[int] = (0,)) -> list[Signal]:
    """Run a `node` on the numbers of the elements of its inputs at the positions `data`. Number 0 is for padding."""
    inputs = [None if position in data else node.constant(position) for position in range(len(node.inputs))]
    parts = [Affine.constant(0.0)]
    proto = node.proto
    if node.attribute("reduction", "none") != "none":
        raise InputError("it must only move elements, but has a reduction")
    if proto.op_type == "Pad":
        parts = [Affine.constant(node.numbers(2, "value", 0.0))]
        inputs[2:3] = [None] * len(inputs[2:3])
        proto = onnx.helper.make_node("Pad", proto.input, proto.output)
        proto.attribute.extend(one for one in node.proto.attribute if one.name != "value")
    first = 1
    for position in data:
        signal = Signal.of(node.inputs[position])
        inputs[position] = (signal.index + first).astype(np.float32)
        parts.append(signal.sums)
        first += len(signal.sums)
    check_size(first - 1)
    whole = Signal((first,), Affine.stack(parts))
    return [whole.take(np.asarray(index).astype(np.int32)) for index in node.evaluate(inputs, proto, MAX_ELEMENTS)]


def resize(node: Node) -> Any:
    """Resize and Upsample."""
    is_nearest = node.attribute("mode", "nearest") == "nearest"
    crops = node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    if node.attribute("extrapolation_value") or (crops and not is_nearest):
        raise InputError("cropping is supported only in the mode 'nearest', without an extrapolation value")
    return move(node) if is_nearest else windows.interpolate(node)


def reshape(node: Node) -> Signal:
    """Any operator that keeps the elements in their order."""
    return Signal(node.evaluate([np.zeros(node.x.shape, np.float32), *node.inputs[1:]])[0].shape, node.x.sums)


def split_to_sequence(node: Node) -> tuple[Signal, ...]:
    """SplitToSequence. A sequence is a tuple."""
    x = node.x
    axis = node.attribute("axis", 0)
    split = node.constant(1)
    if split is None and not node.attribute("keepdims", 1):
        return tuple(x.take(np.asarray(index)) for index in np.moveaxis(x.index, axis, 0))
    step = 1 if split is None else split
    ends = np.cumsum(step)[:-1] if np.ndim(step) else np.arange(step, x.shape[axis], step)
    return tuple(map(x.take, np.split(x.index, ends, axis)))


def sequence_insert(node: Node) -> tuple[Any, ...]:
    """SequenceInsert."""
    parts = node.inputs[0]
    place = int(node.numbers(2, default=len(parts)).item())
    return (*parts[:place], node.inputs[1], *parts[place:])


def concat_from_sequence(node: Node) -> Signal:
    """ConcatFromSequence."""
    join = stack if node.attribute("new_axis") else concatenate
    return join([Signal.of(part) for part in node.inputs[0]], node.attribute("axis"))

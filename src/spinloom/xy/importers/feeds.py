"""How samples enter an ONNX model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from spinloom.core.errors import InputError


@dataclass(frozen=True)
class Feed:
    """One input of the model. If it holds a batch, the first axis of its shape counts samples."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    batched: bool

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape without any axis that counts samples."""
        return self.shape[1:] if self.batched else self.shape


def feed_of(value: onnx.ValueInfoProto, given: tuple[int, ...] | None, is_time_first: bool = False) -> Feed:
    """How samples enter at an input `value`. The shape of one, if `given`, supplies lengths that the model leaves open.

    `is_time_first` says that a recurrent layer reads the input as it is, so that its second axis counts samples.
    """
    tensor = value.type.tensor_type
    if tensor.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise InputError(f"Expected the model's input {value.name!r} to be a tensor of numbers.")
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    lengths = [max(0, axis.dim_value) for axis in tensor.shape.dim]  # 0 stands for an open length.
    if not tensor.HasField("shape"):
        lengths = [0, *(given or ())]
    size = math.prod(given or ())
    if len(lengths) == 1 and lengths[0] == 0 and size > 1:
        lengths = [size]
    if len(lengths) == 3 and lengths[1] <= 1 and (is_time_first or _has_batch_second(tensor, given)):
        width = lengths[2] or (given or (1,))[-1]
        return Feed(value.name, (lengths[0] or max(1, size // width), 1, width), dtype, batched=False)
    whole = len(lengths) < 2 or (lengths[0] > 1 and (given is None or math.prod(lengths) == size))
    if not whole or lengths == [0]:
        lengths[0] = lengths[0] or 1
    if 0 in lengths:
        lengths[1:] = _filled_in(lengths[1:], given, value.name)
    return Feed(value.name, tuple(lengths), dtype, not whole)


def _filled_in(lengths: list[int], given: tuple[int, ...] | None, name: str) -> tuple[int, ...]:
    """`lengths` with each open one, 0, taken from the `given` shape, in which channels may be moved or added."""
    layouts = [] if given is None else [given, (*given[-1:], *given[:-1]), (1, *given), (*given, 1)]
    if given and lengths.count(0) == 1:
        rest = math.prod(given) // math.prod(length for length in lengths if length)
        layouts.append(tuple(length or rest for length in lengths))
    for layout in layouts:
        if len(layout) == len(lengths) and all(own in (0, found) for own, found in zip(lengths, layout, strict=True)):
            return layout
    shape = ", ".join(str(length or "?") for length in lengths)
    raise InputError(f"Expected samples shaped ({shape}) for the input {name!r}; got {given}.")


def _has_batch_second(tensor: onnx.TypeProto.Tensor, given: tuple[int, ...] | None) -> bool:
    """As the states of a recurrent layer have, and sequences by PyTorch's default."""
    first, second, third = tensor.shape.dim if len(tensor.shape.dim) == 3 else [onnx.TensorShapeProto.Dimension()] * 3
    fills = first.dim_value > 1 and (given is None or first.dim_value * third.dim_value == math.prod(given))
    return fills or "batch" in second.dim_param.lower()


def parted(rows: np.ndarray, feeds: Sequence[Feed]) -> list[np.ndarray]:
    """The columns of flat samples, `rows`, that belong to each of the `feeds`."""
    return np.split(rows, np.cumsum([math.prod(feed.sample_shape) for feed in feeds])[:-1], axis=1)


def batch_size(feeds: Sequence[Feed]) -> int:
    """How many samples a model with these `feeds` takes at once. An open batch size counts as 1."""
    return max(feed.shape[0] if feed.batched else 1 for feed in feeds)


def one_batch(feeds: Sequence[Feed], rows: np.ndarray, start: int = 0) -> list[np.ndarray]:
    """An array for each of the `feeds`, from the flat samples `rows`, from `start` on. Too few are repeated."""
    parts = parted(rows[np.arange(start, start + batch_size(feeds)) % len(rows)], feeds)
    return [part.reshape(feed.shape).astype(feed.dtype) for feed, part in zip(feeds, parts, strict=True)]


def in_batches(
    run: Callable[[list[np.ndarray]], list[Any]], feeds: Sequence[Feed], rows: np.ndarray
) -> list[np.ndarray]:
    """Each result of `run`, shaped (samples, values), for flat samples `rows` that enter at the `feeds`.

    It takes one batch at a time, since models often declare an open batch size that they do not honour.
    """
    batch = batch_size(feeds)
    results = []
    for start in range(0, len(rows), batch):
        results.append([np.reshape(result, (batch, -1)) for result in run(one_batch(feeds, rows, start))])
    return [np.vstack(each)[: len(rows)] for each in zip(*results, strict=True)]

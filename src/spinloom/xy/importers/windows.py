"""Convolution and pooling, in any number of dimensions."""

import math
from collections.abc import Sequence

import numpy as np

from spinloom.core.errors import InputError
from spinloom.xy.importers.nodes import Node
from spinloom.xy.importers.tensors import Signal, check_size


def conv(node: Node) -> Signal:
    x, weights, groups = node.x, node.numbers(1), node.attribute("group", 1)
    batch, channels, *lengths = x.shape
    filters, per_group, *kernel = weights.shape
    if per_group * groups != channels or len(kernel) != len(lengths):
        raise InputError(f"weights shaped {weights.shape} in {groups} groups do not fit an input shaped {x.shape}")
    windows = [positions for positions, _ in _windows(node, lengths, kernel)]
    shape = (batch, filters, *map(len, windows))
    check_size(math.prod(shape), math.prod(shape) * weights[0].size)
    pixel = np.zeros((1, 1), np.int32)  # (outputs, taps), or -1 in the padding.
    for positions, length in zip(windows, lengths, strict=True):
        before, here = pixel[:, None, :, None], positions[None, :, None, :]
        pixel = np.where((before < 0) | (here < 0), -1, before * length + here).reshape(len(pixel) * len(positions), -1)
    plane = np.arange(batch * channels, dtype=np.int32).reshape(batch, groups, 1, 1, per_group, 1) * math.prod(lengths)
    index = np.where(pixel[:, None] < 0, -1, plane + pixel[:, None]).reshape(batch, groups, 1, len(pixel), -1)
    y = node.tracer.weighted(x, index, weights.reshape(groups, filters // groups, 1, -1))
    return Signal(shape, y.sums) + node.numbers(2, default=0).reshape(-1, *[1] * len(lengths))


def average_pool(node: Node) -> Signal:
    x = node.x
    for axis, (positions, padded) in enumerate(_windows(node, x.shape[2:], node.attribute("kernel_shape")), 2):
        counts = (padded if node.attribute("count_include_pad") else positions >= 0).sum(axis=1, keepdims=True)
        weights = (1 / np.maximum(counts, 1)).reshape(-1, *[1] * (len(x.shape) - axis))
        x = node.tracer.weighted(x, _along(x, axis, positions), weights)
    return x


def max_pool(node: Node) -> Signal:
    """Pool along one axis after another, so that overlapping windows share their comparisons."""
    x = node.x
    windows = [positions for positions, _ in _windows(node, x.shape[2:], node.attribute("kernel_shape"))]
    if any(len(np.unique(positions[positions >= 0])) < (positions >= 0).sum() for positions in windows):
        x = node.tracer.held(x)
    for axis, positions in reversed(list(enumerate(windows, 2))):
        if (positions < 0).all(axis=1).any():
            raise InputError("one of its windows holds only padding")
        nearest = np.where(positions < 0, x.shape[axis], positions).min(axis=1, keepdims=True)
        index = _along(x, axis, np.where(positions < 0, nearest, positions))  # Padding repeats an element.
        x = node.tracer.reduce(x, index, node.tracer.maximum)
    return x


def _along(x: Signal, axis: int, positions: np.ndarray) -> np.ndarray:
    """The index of each window's elements along one axis, on a new last axis, or -1 in the padding."""
    padded = np.concatenate([x.index, np.full_like(x.index.take([0], axis), -1)], axis)
    return np.moveaxis(padded.take(positions, axis), axis + 1, -1)


def _windows(node: Node, lengths: Sequence[int], kernel: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each axis, the position of each tap, shaped (outputs, taps), with -1 outside the input.

    Beside it stands whether the tap is within the padded input, which `ceil_mode` can overrun.
    """
    rank, mode = len(lengths), node.attribute("auto_pad", "NOTSET")
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attribute("pads") if mode in ("NOTSET", "") and node.attribute("pads") else [0] * 2 * rank
    windows = []
    for length, taps, stride, dilation, before, after in zip(
        lengths, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        reach = (taps - 1) * dilation + 1
        if mode.startswith("SAME"):
            total = max(0, (math.ceil(length / stride) - 1) * stride + reach - length)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        count = (length + before + after - reach) // stride + 1
        overhangs = (length + before + after - reach) % stride and count * stride < length + before
        count += bool(node.attribute("ceil_mode") and overhangs)
        if count < 1:
            raise InputError(f"its window of {reach} does not fit a padded length of {length + before + after}")
        check_size(count, count * taps)
        positions = (np.arange(count)[:, None] * stride + np.arange(taps) * dilation - before).astype(np.int32)
        windows.append((np.where((positions >= 0) & (positions < length), positions, -1), positions < length + after))
    return windows

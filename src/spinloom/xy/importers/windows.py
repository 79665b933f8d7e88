"""Convolution, pooling and interpolation, in any number of dimensions."""

import math
from collections.abc import Sequence

import numpy as np

from spinloom.core.errors import InputError
from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.signals import Signal, check_size


def conv(node: Node) -> Signal:
    """Conv."""
    x = node.x
    weights = node.numbers(1)
    _check_fit(node, weights.shape[1] * node.attribute("group", 1))
    return _filtered(node, weights, [positions for positions, _ in _windows(node, x.shape[2:], weights.shape[2:])])


def conv_transpose(node: Node) -> Signal:
    """Tap t carries input i to output i · stride + t · dilation - before. Read backwards, that is a convolution."""
    weights = node.numbers(1)
    groups = node.attribute("group", 1)
    lengths = node.x.shape[2:]
    _check_fit(node, weights.shape[0])
    rank = len(lengths)
    mode = node.attribute("auto_pad", "NOTSET")
    kernel = weights.shape[2:]
    strides, dilations, pads = _spacing(node, rank)
    extra = node.attribute("output_padding") or [0] * rank
    wanted = node.attribute("output_shape")
    windows = []
    for axis, (length, taps, stride, dilation) in enumerate(zip(lengths, kernel, strides, dilations, strict=True)):
        whole = (length - 1) * stride + (taps - 1) * dilation + 1 + extra[axis]
        before = pads[axis]
        count = whole - pads[axis] - pads[rank + axis]
        if wanted or mode.startswith("SAME"):
            count = wanted[axis - rank] if wanted else length * stride
            before = _padding_before(max(0, whole - count), mode)
        check_size(count, count * taps)
        source, rest = np.divmod(np.arange(count)[:, None] + before - np.arange(taps) * dilation, stride)
        windows.append(np.where((rest == 0) & (source >= 0) & (source < length), source, -1).astype(np.int32))
    by_filter = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    return _filtered(node, by_filter.reshape(-1, *by_filter.shape[2:]), windows)


def _check_fit(node: Node, channels: int) -> None:
    shape = node.x.shape
    weights = node.numbers(1)
    groups = node.attribute("group", 1)
    if weights.ndim != len(shape) or channels != shape[1]:
        raise InputError(f"weights shaped {weights.shape} in {groups} groups do not fit an input shaped {shape}")


def _filtered(node: Node, weights: np.ndarray, windows: list[np.ndarray]) -> Signal:
    """Apply weights shaped (filters, channels in a group, *taps) at the positions of `windows`, and add the bias."""
    x = node.x
    groups = node.attribute("group", 1)
    filters, per_group = weights.shape[:2]
    batch, channels, *lengths = x.shape
    shape = (batch, filters, *map(len, windows))
    check_size(math.prod(shape), math.prod(shape) * weights[0].size)
    pixel = np.zeros((1, 1), np.int32)  # (outputs, taps), or -1 in the padding.
    for positions, length in zip(windows, lengths, strict=True):
        before = pixel[:, None, :, None]
        here = positions[None, :, None, :]
        pixel = np.where((before < 0) | (here < 0), -1, before * length + here).reshape(len(pixel) * len(positions), -1)
    plane = np.arange(batch * channels, dtype=np.int32).reshape(batch, groups, 1, 1, per_group, 1) * math.prod(lengths)
    index = np.where(pixel[:, None] < 0, -1, plane + pixel[:, None]).reshape(batch, groups, 1, len(pixel), -1)
    y = node.tracer.weighted(x, index, weights.reshape(groups, filters // groups, 1, -1))
    return Signal(shape, y.sums) + node.numbers(2, default=0).reshape(-1, *[1] * len(lengths))


def average_pool(node: Node) -> Signal:
    """AveragePool, one axis after another."""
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


def interpolate(node: Node) -> Signal:
    """A linear or cubic Resize treats each axis alone, so its weights show when it runs on one slice of ones."""
    x = node.x
    shape = node.x.shape
    settings = [node.constant(position) for position in range(1, len(node.inputs))]

    def response(axis: int, values: np.ndarray) -> np.ndarray:
        probe = np.broadcast_to(values.reshape(-1, *[1] * (len(shape) - axis - 1)), shape).astype(np.float32)
        result = np.moveaxis(node.evaluate([probe, *settings])[0], axis, 0)
        return np.asarray(result.reshape(len(result), -1)[:, 0])

    for axis, length in enumerate(shape):
        ramp = np.arange(length) ** 2 / length**2
        if len(moved := response(axis, ramp)) == length and np.allclose(moved, ramp, 0, 1e-6):
            continue
        matrix = np.column_stack([response(axis, ones) for ones in np.eye(length)])
        positions = np.argsort(matrix == 0, axis=1, kind="stable")[:, : np.count_nonzero(matrix, axis=1).max()]
        weights = np.take_along_axis(matrix, positions, 1).reshape(len(matrix), *[1] * (len(shape) - axis - 1), -1)
        x = node.tracer.weighted(x, _along(x, axis, positions), weights)
    return x


def _along(x: Signal, axis: int, positions: np.ndarray) -> np.ndarray:
    """The index of each window's elements along one axis, on a new last axis, or -1 in the padding."""
    padded = np.concatenate([x.index, np.full_like(x.index.take([0], axis), -1)], axis)
    return np.moveaxis(padded.take(positions, axis), axis + 1, -1)


def _windows(node: Node, lengths: Sequence[int], kernel: Sequence[int]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each axis, the position of each tap, shaped (outputs, taps), with -1 outside the input.

    Beside it stands whether the tap is within the padded input, which `ceil_mode` can overrun.
    """
    rank = len(lengths)
    mode = node.attribute("auto_pad", "NOTSET")
    strides, dilations, pads = _spacing(node, rank)
    windows = []
    for length, taps, stride, dilation, before, after in zip(
        lengths, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        reach = (taps - 1) * dilation + 1
        if mode.startswith("SAME"):
            total = max(0, (math.ceil(length / stride) - 1) * stride + reach - length)
            before = _padding_before(total, mode)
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


def _spacing(node: Node, rank: int) -> tuple[list[int], list[int], list[int]]:
    """The strides, the dilations, and the explicit padding: before each axis, and then after each."""
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    is_explicit = node.attribute("auto_pad", "NOTSET") in ("NOTSET", "") and node.attribute("pads")
    return strides, dilations, node.attribute("pads") if is_explicit else [0] * 2 * rank


def _padding_before(total: int, mode: str) -> int:
    return total // 2 if mode == "SAME_UPPER" else total - total // 2

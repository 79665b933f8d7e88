"""What the samples show about a model that its file does not say. A graph keeps this, to read its model alike later."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from spinloom.xy.importers.feeds import Feed, parted
from spinloom.xy.importers.roles import index_read, leading_to
from spinloom.xy.importers.wiring import KEEPS_VALUES, Wiring, attribute

SPARSEST_CATEGORIES = 16  # The most tokens for each category, where categories are numbered with gaps.


@dataclass(frozen=True)
class Findings:
    """`tokens`, `masks` and `settings` have an entry for each input of the model, or none at all."""

    tokens: tuple[int, ...] = ()  # How many there can be, if the samples are tokens and masks throughout.
    masks: tuple[bool, ...] = ()  # Whether the input holds only 0 and 1, beside other inputs.
    settings: tuple[int | None, ...] = ()  # The value of an input that is one whole number, the same in all samples.
    limits: tuple[str, ...] = ()  # Those of its quantisers that matter.

    @classmethod
    def of_inputs(cls, graph: onnx.GraphProto, feeds: Sequence[Feed], rows: np.ndarray) -> "Findings":
        """Look at flat samples, `rows`, for the `feeds` of a `graph`."""
        parts = parted(rows, feeds)
        tables = _table_lengths(graph)
        counts = tuple(tables.get(feed.name, 2) for feed in feeds)
        has_table = any(feed.name in tables for feed in feeds)
        if has_table and all(map(_are_tokens, parts, counts)):
            return cls(tokens=counts)
        if len(feeds) == 1:
            return cls()
        return cls(masks=tuple(_are_tokens(part, 2) for part in parts), settings=tuple(map(_setting, parts, feeds)))

    def text(self) -> str:
        """The findings as JSON."""
        return json.dumps(vars(self))

    @classmethod
    def from_text(cls, text: str) -> "Findings":
        """Undo `text`. An empty `text` stands for no findings."""
        fields = json.loads(text or "{}")
        return cls(**{name: tuple(fields.get(name, ())) for name in vars(cls())})


def _are_tokens(values: np.ndarray, count: int) -> bool:
    return bool(values.min() >= 0 and values.max() < count and not (values % 1).any())


def _setting(values: np.ndarray, feed: Feed) -> int | None:
    """Such as a sampling rate, on which the model may branch."""
    is_setting = feed.dtype.kind in "biu" and values.shape[1] == 1 and (values == values[0]).all()
    return int(values[0, 0]) if is_setting else None


def _table_lengths(graph: onnx.GraphProto) -> dict[str, int]:
    """For each value that is looked up, and each that moves into one, the length of the longest such table."""
    wiring = Wiring(graph)
    lengths = dict[str, int]()
    for node in graph.node:
        if index_read(node) in wiring.varying and (length := _table_length(node, wiring)):
            for name in leading_to(graph, [index_read(node)]):
                lengths[name] = max(length, lengths.get(name, 0))
    return lengths


def _table_length(node: onnx.NodeProto, wiring: Wiring) -> int:
    """0 if the file does not say."""
    if node.op_type == "OneHotEncoder":
        categories = attribute(node, "cats_int64s") or [math.inf]
        return int(max(categories)) + 1 if max(categories) < SPARSEST_CATEGORIES * len(categories) else 0
    if node.op_type == "OneHot":
        depth = wiring.constant(node.input[1])
        return 0 if depth is None else int(depth.item())
    table = wiring.constant(wiring.origin(node.input[0], (*KEEPS_VALUES, "DequantizeLinear")))
    axis = attribute(node, "axis", 0)
    return table.shape[axis] if table is not None and -table.ndim <= axis < table.ndim else 0

"""What a value is for, as far as the nodes that read it tell."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import onnx

from spinloom.xy.importers.wiring import KEEPS_VALUES

_MOVES = (
    *KEEPS_VALUES,
    "CastLike",
    "Slice",
    "Split",
    "Concat",
    "Expand",
    "Tile",
    "Pad",
    "Gather",
    "ArrayFeatureExtractor",
)
_INDEX_AT = {"Gather": 1, "OneHot": 0, "OneHotEncoder": 0}


@dataclass
class Roles:
    """Names of values that become the `scores` of a softmax, or the `indices` of a table, by moves and sums."""

    scores: set[str] = field(default_factory=set)
    indices: set[str] = field(default_factory=set)

    def add(self, graph: onnx.GraphProto) -> None:
        """Find those of a `graph` whose nodes are in order."""
        softmaxes = (node.input[0] for node in graph.node if node.op_type in ("Softmax", "LogSoftmax"))
        masks = (name for node in graph.node if node.op_type == "Attention" for name in node.input[3:4])
        self.scores |= leading_to(graph, [*softmaxes, *masks])
        self.indices |= leading_to(graph, filter(None, map(index_read, graph.node)))


def index_read(node: onnx.NodeProto) -> str:
    """The name of the value that a `node` looks up in a table, or an empty string."""
    return str(node.input[_INDEX_AT[node.op_type]]) if node.op_type in _INDEX_AT else ""


def leading_to(graph: onnx.GraphProto, names: Iterable[str]) -> set[str]:
    """The `names`, and those of the values of a `graph` that reach them by moves, sums and choices alone."""
    found = set(names)
    for node in reversed(graph.node):
        if found.intersection(node.output):
            if node.op_type in ("Add", "Sub", "Sum", "Where", "Concat"):
                found.update(node.input)
            elif node.op_type in _MOVES:
                found.add(node.input[0])
    return found

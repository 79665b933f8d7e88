"""Where a model's scores end. What follows them is random or only picks a class, which is no work for spins."""

from dataclasses import dataclass
from functools import cached_property

import onnx
import scipy

from spinloom.xy.importers.wiring import KEEPS_VALUES, Wiring, attribute, bypass, names_read
from spinloom.xy.task import Task, TaskKind

_CHOICES = ("ArgMax", "TopK", "Hardmax", "Multinomial")
_RANDOM = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Multinomial", "Bernoulli")
_THRESHOLDS = ("Binarizer", "Greater", "GreaterOrEqual", "Round")
_JUMPS = (*_THRESHOLDS, "Less", "LessOrEqual", "Sign")  # These also occur within a network, in masks and in spellings.
_LAYERS = ("Gemm", "MatMul", "Conv", "ConvTranspose", "Einsum", "RNN", "GRU", "LSTM", "LinearClassifier")
_ROUNDING = ("QuantizeLinear", "DequantizeLinear")


@dataclass(frozen=True)
class _Tail:
    """A value past the scores: those that it is read off, and the nodes that pick or draw on the way."""

    scores: tuple[str, ...]
    nodes: tuple[onnx.NodeProto, ...]


class Ending:
    """The scores behind the `outputs`, some values of a `graph`, in the order of these."""

    def __init__(self, graph: onnx.GraphProto, outputs: list[str]) -> None:
        self._graph = graph
        self._wiring = Wiring(graph)
        self._tails: dict[str, _Tail] = {}
        for node in graph.node:
            self._follow(node)
        self._outputs = [part for name in outputs for part in self._unwrapped(name)]

    @cached_property
    def scores(self) -> list[str]:
        """A label's scores are left out if another output comes from the same last layer, as probabilities do."""
        shown = set().union(*(self._last_layers(name) for name in self._outputs if name not in self._tails))
        names = []
        for output in self._outputs:
            if output in self._tails:
                hidden = [name for name in self._tails[output].scores if not self._last_layers(name) <= shown]
                shown.update(*map(self._last_layers, hidden))
                names += hidden
            else:
                names.append(output)
        names = [self._wiring.origin(name, ("Identity",)) for name in names]
        return list(dict.fromkeys(name for name in names if name in self._wiring.varying))

    @property
    def cut(self) -> list[onnx.NodeProto]:
        """The nodes that pick or draw, behind the outputs."""
        nodes = (node for name in self._outputs if name in self._tails for node in self._tails[name].nodes)
        return list({node.output[0]: node for node in nodes}.values())

    def is_random(self, name: str) -> bool:
        """Whether the value of this `name` is drawn at random."""
        return name in self._tails and any(node.op_type in _RANDOM for node in self._tails[name].nodes)

    @property
    def softmaxes(self) -> list[onnx.NodeProto]:
        """The nodes that turn logits into scores."""
        last = [self._wiring.maker.get(self._wiring.origin(name, KEEPS_VALUES + _ROUNDING)) for name in self.scores]
        return [node for node in last if node and is_softmax(node)]

    @property
    def after_softmaxes(self) -> list[onnx.NodeProto]:
        """The `softmaxes`, and the quantisers that round their results."""
        wiring = self._wiring
        softmaxes = self.softmaxes
        results = {name for node in softmaxes for name in node.output}
        rounding = (node for node in self._graph.node if node.op_type in _ROUNDING)
        return [*softmaxes, *(n for n in rounding if wiring.origin(n.input[0], KEEPS_VALUES + _ROUNDING) in results)]

    def task(self, shape: tuple[int, ...], producer: str) -> Task:
        """What the graph says that its scores are for.

        `shape` is that of one sample's first scores, and `producer` names the program that wrote the model.
        """
        last = self._wiring.maker.get(self._wiring.origin(self.scores[0], KEEPS_VALUES + _ROUNDING))
        operator = last.op_type if last else ""
        if operator == "LinearRegressor" or (producer == "skl2onnx" and self._outputs == ["variable"]):
            return Task(TaskKind.REGRESSION)
        lengths = [length for length in shape if length > 1]
        if len(self.scores) > 1 or len(lengths) > 1:
            return Task()
        threshold = self._threshold(last)
        if not lengths and (threshold is not None or operator == "Sigmoid"):
            return Task(TaskKind.THRESHOLD, self._classes(2), 0.5 if threshold is None else threshold)
        if threshold is not None:
            return Task(TaskKind.SEVERAL_LABELS, self._classes(lengths[0]), threshold)
        picks = {node.op_type for node in self.cut}
        if lengths and picks <= {*_CHOICES, "LinearClassifier"}:
            classes = self._classes(lengths[0])
            if picks or classes or self.softmaxes:
                return Task(TaskKind.ONE_LABEL, classes)
        return Task()

    def _follow(self, node: onnx.NodeProto) -> None:
        inputs = [name for name in names_read(node) if name in self._wiring.varying]
        before = [self._tails[name] for name in inputs if name in self._tails]
        plain = [name for name in inputs if name not in self._tails]
        nodes = [each for tail in before for each in tail.nodes]
        if node.op_type == "LinearClassifier":
            self._tails[node.output[0]] = _Tail(tuple(node.output[1:]), (node,))
        if node.op_type in _LAYERS or node.output[0] not in self._wiring.varying:
            return
        if node.op_type in (*_CHOICES, *_RANDOM, *_JUMPS, "ArgMin"):
            nodes.append(node)
        elif not before or (plain and all(each.op_type in _JUMPS for each in nodes)):
            return
        if node.op_type.startswith("Random"):  # It takes only a shape from its input.
            plain = []
        scores = dict.fromkeys([*plain, *(name for tail in before for name in tail.scores)])
        tail = _Tail(tuple(scores), tuple({each.output[0]: each for each in nodes}.values()))
        self._tails.update(dict.fromkeys(node.output, tail))

    def _unwrapped(self, name: str) -> list[str]:
        """The tensors in a map or a sequence."""
        node = self._wiring.maker.get(self._wiring.origin(name, ("Identity",)))
        return list(node.input) if node and node.op_type in ("ZipMap", "SequenceConstruct") else [name]

    def _last_layers(self, name: str) -> set[str]:
        """The nearest layers with weights, or else the inputs, that a value comes from."""
        found = set()
        seen = set()
        waiting = [name]
        while waiting:
            if (name := waiting.pop()) in seen or name not in self._wiring.varying:
                continue
            seen.add(name)
            node = self._wiring.maker.get(name)
            if node and node.op_type not in _LAYERS:
                waiting += node.input
            else:
                found.add(node.output[0] if node else name)
        return found

    def _threshold(self, last: onnx.NodeProto | None) -> float | None:
        """The one number that the tail compares the scores with, or their logits."""
        origin = self._wiring.origin
        for node in (node for node in self.cut if node.op_type in _THRESHOLDS):
            value = 0.5 if node.op_type == "Round" and last and last.op_type == "Sigmoid" else None
            if node.op_type == "Binarizer":
                value = attribute(node, "threshold", 0.0)
            elif node.op_type != "Round" and (limit := self._wiring.constant(node.input[1])) is not None:
                value = limit.item() if limit.size == 1 else None
            if value is None:
                continue
            compared = origin(node.input[0])
            if compared == origin(self.scores[0]):
                return float(value)
            if last and last.op_type == "Sigmoid" and compared == origin(last.input[0]):
                return float(scipy.special.expit(value))
        return None

    def _classes(self, count: int) -> tuple[int | str, ...]:
        """The names that a map gives the scores, or the table in which a label is looked up."""
        for node in self._graph.node:
            names = next((attribute(node, one.name) for one in node.attribute if "classlabels" in one.name), None)
            if node.op_type in ("ArrayFeatureExtractor", "Gather") and node.input[1] in self._tails:
                table = self._wiring.constant(node.input[0])
                names = None if table is None else table.ravel().tolist()
            if names and len(names) == count:
                return tuple(name.decode() if isinstance(name, bytes) else name for name in names)
        return ()


def is_softmax(node: onnx.NodeProto) -> bool:
    """Whether a `node` ends in a softmax, or in its logarithm."""
    return node.op_type in ("Softmax", "LogSoftmax") or attribute(node, "post_transform") == "SOFTMAX"


def leave_out(node: onnx.NodeProto) -> None:
    """Make a `node` give its logits, or else its input."""
    transform = next((one for one in node.attribute if one.name == "post_transform"), None)
    if transform is None:
        bypass(node)
    else:
        transform.s = b"NONE"

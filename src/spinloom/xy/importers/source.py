"""The source model: an ONNX graph cut down to its scores, and checked against the object that it was exported from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx
from onnx import inliner

from spinloom.core.errors import InputError
from spinloom.xy.data.samples import flat_samples
from spinloom.xy.importers.exports import Export, check_same
from spinloom.xy.importers.feeds import Feed, batch_size, feed_of, in_batches
from spinloom.xy.importers.frontends import exported
from spinloom.xy.importers.runtime import Runner
from spinloom.xy.importers.tails import Ending, is_softmax, leave_out
from spinloom.xy.importers.wiring import put_in_order, set_outputs
from spinloom.xy.task import Task

ROWS_COMPARED = 128  # With the user's object, before anything is compiled.
STRETCH = 2.0  # Of those rows about their mean, to show a difference that begins where the samples end.


@dataclass(frozen=True, eq=False)
class Source:
    """Several inputs take one row of values side by side, and several outputs give one."""

    model: onnx.ModelProto
    feeds: tuple[Feed, ...]
    export: Export  # Before any cut.
    ending: Ending

    @classmethod
    def of(
        cls, model: Any, samples: np.ndarray | Sequence[np.ndarray], logits: bool = False, output: str | None = None
    ) -> "Source":
        """Open or export a model, and refuse an export that differs from it.

        The samples, one array or one for each input, supply any lengths that the model leaves open. `logits` leaves
        out a final softmax. `output` names the one value to compute, in place of all outputs.
        """
        inputs = [samples] if isinstance(samples, np.ndarray) else list(samples)
        export = exported(model, inputs)
        proto = _tidied(export.model, keep_inputs=export.original is not None or len(inputs) > 1)
        feeds = _feeds(proto.graph, inputs)
        ending = Ending(proto.graph, _chosen(export.model.graph, output))
        if not ending.scores:
            raise InputError("Expected the model's outputs to depend on its input; they are constant or random.")
        source = cls(_ending_at(proto, ending.scores), feeds, export, ending)
        source = source.with_logits() if logits else source
        if export.original:
            rows = np.hstack([each.reshape(len(each), -1) for each in inputs]) if len(inputs) > 1 else inputs[0]
            source.compare_with_original(flat_samples(rows, source.input_shape))
        return source

    def with_logits(self) -> "Source":
        """The same model, without its final softmax if it has one."""
        scores = _ending_at(self.model, self.ending.scores)
        for softmax in Ending(scores.graph, self.ending.scores).softmaxes:
            leave_out(softmax)
        return replace(self, model=scores)

    @cached_property
    def task(self) -> Task:
        """What the model says that its outputs are for. This runs it, so translate it first: that refuses huge ones."""
        if self.export.task:
            return self.export.task
        shape = np.shape(_run(self.runner, self.feeds, [np.ones(feed.shape, feed.dtype) for feed in self.feeds])[0])
        return self.ending.task(shape[1:] if self.batch > 1 else shape, self.model.producer_name)

    @property
    def cut(self) -> tuple[str, ...]:
        """The nodes that were left out, since they are random or only pick a class."""
        return tuple(f"{node.name or node.output[0]} ({node.op_type})" for node in self.ending.cut)

    @property
    def classes(self) -> tuple[int | str, ...]:
        return self.task.classes

    @property
    def input_shape(self) -> tuple[int, ...]:
        if len(self.feeds) == 1:
            return self.feeds[0].sample_shape or (1,)
        return (sum(math.prod(feed.sample_shape) for feed in self.feeds),)

    @property
    def batch(self) -> int:
        return batch_size(self.feeds)

    @property
    def has_softmax(self) -> bool:
        return any(map(is_softmax, self.model.graph.node))

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.model)

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """What the model gives for flat samples, shaped (samples, outputs). The user's own object must agree."""
        if self.export.original:
            self._compare(rows, "on a sample")
        return np.hstack(_results(self.runner, self.feeds, rows)).astype(float)

    def compare_with_original(self, rows: np.ndarray) -> None:
        """Refuse an export that differs from the user's object on some of these flat samples, or beyond them."""
        rows = rows[:: -(-len(rows) // ROWS_COMPARED)].astype(float)
        self._compare(rows, "on a sample")
        is_whole = (rows == rows.round()).all(axis=0)  # These may be tokens or categories.
        stretched = np.where(is_whole, rows, rows.mean(axis=0) + STRETCH * (rows - rows.mean(axis=0)))
        self._compare(stretched, "just beyond the samples' range", may_refuse=True)

    def _compare(self, rows: np.ndarray, where: str, may_refuse: bool = False) -> None:
        assert self.export.original
        try:
            if self.export.takes_any_batch:
                own = [np.reshape(each, (len(rows), -1)) for each in self.export.original([rows])]
            else:
                own = in_batches(self.export.original, self.feeds, rows)
        except (ValueError, RuntimeError, IndexError, AssertionError) as error:
            if may_refuse:
                return
            raise InputError(f"The model itself does not run on these samples: {error}") from error
        runner, places = self._whole
        found = _results(runner, self.feeds, rows) if places else []
        if len(own) == 1 < len(found):  # The export's one output is a sequence.
            found = [np.hstack(found)]
        for values, place in zip(found, places, strict=True):
            check_same(values, own[place], where)

    @cached_property
    def _whole(self) -> tuple[Runner, list[int]]:
        """A runner for the export's outputs that are not random, and their places among all."""
        model = _tidied(self.export.model, keep_inputs=True)
        names = [output.name for output in model.graph.output]
        ending = Ending(model.graph, names)
        places = [place for place, name in enumerate(names) if not ending.is_random(name)]
        kept = ending.scores if self.export.task else [names[place] for place in places]
        return Runner(_ending_at(model, kept)), places


def _tidied(model: onnx.ModelProto, keep_inputs: bool) -> onnx.ModelProto:
    """A copy without functions, with its nodes in order."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model)
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in proto.graph.initializer):
        raise InputError("Expected a model with its weights loaded; some are still in a side file. Pass its path.")
    if proto.functions:
        proto = inliner.inline_local_functions(proto)
    read = put_in_order(proto.graph)
    weights = {tensor.name for tensor in proto.graph.initializer}
    for value in list(proto.graph.input):
        if value.name not in read and (value.name in weights or not keep_inputs):
            proto.graph.input.remove(value)
    return proto


def _feeds(graph: onnx.GraphProto, inputs: Sequence[np.ndarray]) -> tuple[Feed, ...]:
    weights = {tensor.name for tensor in graph.initializer}
    values = [value for value in graph.input if value.name not in weights]
    if not values:
        raise InputError("Expected a model with an input; every value in it is constant.")
    if len(inputs) not in (1, len(values)):
        names = ", ".join(value.name for value in values)
        raise InputError(f"Expected samples for each of the model's inputs ({names}); got {len(inputs)} arrays.")
    shapes = [each.shape[1:] for each in inputs] if len(inputs) == len(values) else [None] * len(values)
    return tuple(map(feed_of, values, shapes))


def _chosen(graph: onnx.GraphProto, output: str | None) -> list[str]:
    names = [value.name for value in graph.output]
    if output is None:
        return names
    if output not in {*names, *(name for node in graph.node for name in node.output)}:
        raise InputError(f"Expected the name of an output ({', '.join(names)}) or of a value within; got {output!r}.")
    return [output]


def _ending_at(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    cut = onnx.ModelProto()
    cut.CopyFrom(model)
    set_outputs(cut.graph, names)
    return cut


def _results(runner: Runner, feeds: Sequence[Feed], rows: np.ndarray) -> list[np.ndarray]:
    return in_batches(partial(_run, runner, feeds), feeds, rows)


def _run(runner: Runner, feeds: Sequence[Feed], arrays: Sequence[np.ndarray]) -> list[Any]:
    try:
        return runner({feed.name: array for feed, array in zip(feeds, arrays, strict=True)})
    except Exception as error:  # Either runtime raises many kinds.
        raise InputError(f"The source model itself does not run: {error}") from error

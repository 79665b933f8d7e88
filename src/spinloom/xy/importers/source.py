"""The source model: an ONNX graph cut down to its scores, and checked against the object that it was exported from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx

from spinloom.core.errors import InputError
from spinloom.xy.data.inputs import side_by_side
from spinloom.xy.data.samples import Given, flat_samples, read_samples
from spinloom.xy.importers import quantised
from spinloom.xy.importers.exports import Export, check_same
from spinloom.xy.importers.feeds import Feed, batch_size, feed_of, in_batches, one_batch
from spinloom.xy.importers.findings import Findings
from spinloom.xy.importers.frontends import exported
from spinloom.xy.importers.runtime import Runner
from spinloom.xy.importers.tails import Ending, is_softmax, leave_out
from spinloom.xy.importers.tidying import tidied
from spinloom.xy.importers.wiring import Wiring, attribute, copied, sample_inputs, set_outputs
from spinloom.xy.rows import evenly
from spinloom.xy.task import Task

ROWS_COMPARED = 128  # With the user's object, before anything is compiled; and with a quantiser's limits.
STRETCH = 2.0  # Of those rows about their mean, to show a difference that begins where the samples end.
_DIVIDE_BY_THE_SAMPLE = ("Attention", "Sqrt", "Reciprocal", "LRN", "Normalizer", "ReduceL2")


@dataclass(frozen=True, eq=False)
class Source:
    """Several inputs take one row of values side by side, and several outputs give one."""

    model: onnx.ModelProto  # What the spins are to compute.
    feeds: tuple[Feed, ...]
    export: Export  # Before any cut.
    ending: Ending
    example: np.ndarray  # One flat sample, shaped (1, values).
    findings: Findings
    rounding: onnx.ModelProto | None = None  # The quantised original, which gives the same outputs.

    @classmethod
    def of(
        cls,
        model: Any,
        samples: np.ndarray | Given | list[np.ndarray],
        logits: bool = False,
        output: str | None = None,
        findings: Findings | None = None,
    ) -> "Source":
        """Open or export a `model`, and refuse an export that differs from it.

        The `samples`, one array or one for each input, supply any lengths that the model leaves open. `logits` leaves
        out a final softmax. `output` names the one value to compute, in place of all outputs. `findings` are those of
        earlier samples, to be used in place of new ones.
        """
        inputs = samples if isinstance(samples, list) else [read_samples(samples).array]
        export = exported(model, inputs)
        proto = tidied(export.model, keep_inputs=export.original is not None or len(inputs) > 1, output=output)
        feeds = _feeds(proto.graph, inputs)
        rounding = proto if quantised.is_quantised(proto) else None
        proto = quantised.unfused(proto) if rounding else proto
        ending = Ending(proto.graph, [value.name for value in proto.graph.output])
        if not ending.scores:
            raise InputError("Expected the model's outputs to depend on its input; they are constant or random.")
        source = cls(_ending_at(proto, ending.scores), feeds, export, ending, np.zeros((1, 0)), Findings())
        rows = source.rows(samples)
        source = replace(
            source, example=rows[:1], findings=findings or Findings.of_inputs(source.model.graph, feeds, rows)
        )
        if rounding:
            source = source._smoothed(rounding, rows if findings is None else None)
        source = source.with_logits() if logits else source
        if export.original:
            source.compare_with_original(rows)
        return source

    def rows(self, samples: np.ndarray | Given | list[np.ndarray]) -> np.ndarray:
        """The `samples`, one array or a list with one for each input, as flat rows shaped (samples, values)."""
        if not isinstance(samples, list):
            return flat_samples(samples, self.input_shape)
        names = [feed.name for feed in self.feeds]
        shapes = [feed.sample_shape for feed in self.feeds]
        joined = side_by_side(tuple(samples), names, shapes) if len(samples) > 1 else samples[0]
        return flat_samples(joined, self.input_shape)

    def _smoothed(self, rounding: onnx.ModelProto, rows: np.ndarray | None) -> "Source":
        findings = self.findings
        if rows is not None:
            some = evenly(rows, ROWS_COMPARED)[: max(4, 2**22 // (100 * rows.shape[1]))]
            limits = quantised.limits_that_matter(self.model, lambda model: _results(Runner(model), self.feeds, some))
            findings = replace(findings, limits=limits)
        model = quantised.smoothed(self.model, findings.limits)
        return replace(self, model=model, findings=findings, rounding=_ending_at(rounding, self.ending.scores))

    def with_logits(self) -> "Source":
        """The same model, without its final softmax if it has one."""
        return replace(
            self,
            model=_before_softmax(self.model),
            rounding=self.rounding and _before_softmax(quantised.unfused(self.rounding)),
        )

    @cached_property
    def task(self) -> Task:
        """What the model says that its outputs are for. This runs it, so translate it first: that refuses huge ones."""
        if self.export.task:
            return self.export.task
        shape = np.shape(_run(self.runner, self.feeds, one_batch(self.feeds, self.example))[0])
        return self.ending.task(shape[1:] if self.batch > 1 else shape, self.model.producer_name)

    @property
    def cut(self) -> tuple[str, ...]:
        """The nodes that were left out, since they are random or only pick a class."""
        return tuple(f"{node.name or node.output[0]} ({node.op_type})" for node in self.ending.cut)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """That of one sample. Several inputs make a flat one."""
        if len(self.feeds) == 1:
            return self.feeds[0].sample_shape or (1,)
        return (sum(math.prod(feed.sample_shape) for feed in self.feeds),)

    @property
    def batch(self) -> int:
        """How many samples the model takes at once."""
        return batch_size(self.feeds)

    @property
    def has_softmax(self) -> bool:
        """Whether any node is a softmax."""
        return any(map(is_softmax, self.model.graph.node))

    @property
    def normalises(self) -> bool:
        """Whether the model has a softmax or a normalisation, which magnify errors."""
        wiring = Wiring(self.model.graph)
        kinds = {node.op_type for node in self.model.graph.node if node.output[0] in wiring.varying}
        kinds.discard("BatchNormalization")
        return self.has_softmax or any(kind in _DIVIDE_BY_THE_SAMPLE or "Normalization" in kind for kind in kinds)

    @property
    def tokens(self) -> tuple[int, ...]:
        """How many tokens there can be in each place of a flat sample. Empty if the samples are numbers."""
        return tuple(self._by_place(self.findings.tokens).tolist()) if self.findings.tokens else ()

    @property
    def is_whole(self) -> np.ndarray:
        """Whether each value of a flat sample is sure to be a whole number."""
        masks = self.findings.masks or (False,) * len(self.feeds)
        return self._by_place([feed.dtype.kind in "biu" or mask for feed, mask in zip(self.feeds, masks, strict=True)])

    @property
    def settings(self) -> dict[int, int]:
        """The places of a flat sample whose values are taken as constants, with those values."""
        values = self._by_place(self.findings.settings).tolist() if self.findings.settings else []
        return {place: value for place, value in enumerate(values) if value is not None}

    def _by_place(self, values: Sequence[Any]) -> np.ndarray:
        if len(values) != len(self.feeds):
            raise InputError(f"Expected a model with the graph's {len(values)} inputs; it has {len(self.feeds)}.")
        return np.repeat(values, [math.prod(feed.sample_shape) for feed in self.feeds])

    @cached_property
    def runner(self) -> Runner:
        """What runs the `model`."""
        return Runner(self.model)

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """What the model gives for flat `rows`, shaped (samples, outputs). The user's own object must agree."""
        if self.export.original:
            self._compare(rows, "on a sample")
        return np.hstack(_results(self.runner, self.feeds, rows)).astype(float)

    def quantised_outputs(self, rows: np.ndarray) -> np.ndarray | None:
        """What the quantised original gives for flat samples, `rows`, as `outputs` does. None if there is none."""
        return np.hstack(_results(Runner(self.rounding), self.feeds, rows)).astype(float) if self.rounding else None

    def compare_with_original(self, rows: np.ndarray) -> None:
        """Refuse an export that differs from the user's object on some of the flat `rows`, or beyond them."""
        rows = evenly(rows, ROWS_COMPARED).astype(float)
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
        model = tidied(self.export.model, keep_inputs=True)
        names = [output.name for output in model.graph.output]
        ending = Ending(model.graph, names)
        places = [place for place, name in enumerate(names) if not ending.is_random(name)]
        kept = ending.scores if self.export.task else [names[place] for place in places]
        return Runner(_ending_at(model, kept)), places


def _feeds(graph: onnx.GraphProto, inputs: Sequence[np.ndarray]) -> tuple[Feed, ...]:
    values = sample_inputs(graph)
    if not values:
        raise InputError("Expected a model with an input; every value in it is constant.")
    if len(inputs) not in (1, len(values)):
        names = ", ".join(value.name for value in values)
        raise InputError(f"Expected samples for each of the model's inputs ({names}); got {len(inputs)} arrays.")
    shapes = [each.shape[1:] for each in inputs] if len(inputs) == len(values) else [None] * len(values)
    wiring = Wiring(graph)
    recurrent = (node for node in graph.node if node.op_type.endswith(("RNN", "GRU", "LSTM")))
    time_first = {
        wiring.origin(node.input[0], ("Identity", "Cast")) for node in recurrent if not attribute(node, "layout")
    }
    feeds = tuple(feed_of(value, shape, value.name in time_first) for value, shape in zip(values, shapes, strict=True))
    size = sum(math.prod(feed.sample_shape) for feed in feeds)
    if len(inputs) < len(feeds) and size not in (inputs[0][0].size, inputs[0].size):
        raise InputError(
            f"Expected samples for each of the model's inputs ({', '.join(feed.name for feed in feeds)}), or rows of "
            f"{size:,} values with them side by side; got one array shaped {inputs[0].shape}."
        )
    return feeds


def _before_softmax(model: onnx.ModelProto) -> onnx.ModelProto:
    cut = copied(model)
    ending = Ending(cut.graph, [value.name for value in cut.graph.output])
    for node in ending.after_softmaxes:
        leave_out(node)
    return cut


def _ending_at(model: onnx.ModelProto, names: list[str]) -> onnx.ModelProto:
    cut = copied(model)
    set_outputs(cut.graph, names)
    return cut


def _results(runner: Runner, feeds: Sequence[Feed], rows: np.ndarray) -> list[np.ndarray]:
    return in_batches(partial(_run, runner, feeds), feeds, rows)


def _run(runner: Runner, feeds: Sequence[Feed], arrays: Sequence[np.ndarray]) -> list[Any]:
    try:
        return runner({feed.name: array for feed, array in zip(feeds, arrays, strict=True)})
    except Exception as error:  # Either runtime raises many kinds.
        raise InputError(f"The source model itself does not run: {error}") from error

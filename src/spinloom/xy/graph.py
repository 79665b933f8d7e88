"""A graph of XY spins: what a laboratory would wire, and the `.npz` file that holds it."""

import json
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike, load_arrays, save_arrays
from spinloom.core.summary import Summarised
from spinloom.core.threads import kernel
from spinloom.xy.data.inputs import side_by_side
from spinloom.xy.data.record import Record, no_values
from spinloom.xy.data.samples import Given, Samples, flat_samples, read_samples
from spinloom.xy.machine.hardware import IDEAL, Hardware, HardwareLike
from spinloom.xy.task import Task, TaskKind

KIND, VERSION = "spin graph", 2
MAX_SPINS = 20_000_000
MAX_COUPLINGS = 100_000_000

# Arrays of one length stand together. The first four groups alone determine the ideal result.
_REQUIRED = (
    ("source", "target", "coupling"),
    ("input_spin", "input_index", "input_scale", "input_offset"),
    ("reference_spin", "reference_phase"),
    ("output_spin", "output_carrier", "output_scale", "output_offset"),
)
_OPTIONAL = ("layer", "site", "measured_gain", "measured_detuning")
_GROUPS = (*_REQUIRED, ("watch_spin", "watch_phase", "watch_width"), *((name,) for name in _OPTIONAL))
_SPIN_ARRAYS = ("source", "target", "input_spin", "reference_spin", "output_spin", "watch_spin")
_INTEGER_ARRAYS = (*_SPIN_ARRAYS, "input_index", "layer", "site")


@dataclass(frozen=True, eq=False, repr=False)
class SpinGraph(Summarised):
    """Spins joined by couplings J. A working spin settles at arg(-Σ J e^{iθ_source}).

    An input spin has θ = scale · x[index] + offset, and an output is y = scale · wrap(θ - carrier) + offset.
    Spins and features count from 0, and phases are in radians.

    Attributes:
        n_spins: Inputs, references and working spins together.
        source: For each coupling, the spin that drives.
        target: For each coupling, the spin that is driven.
        coupling: For each coupling, J. Only the ratios among those into one spin set its phase.
        input_spin: The spins that are pinned to the sample.
        input_index: For each, its feature in the flattened sample.
        input_scale: For each, in radians per unit of that feature.
        input_offset: For each, its phase where that feature is 0.
        reference_spin: The spins of fixed phase.
        reference_phase: For each, that phase.
        output_spin: For each output, the spin that is read.
        output_carrier: For each, the phase that it is read against.
        output_scale: For each, in its own units per radian.
        output_offset: For each, its value at the carrier.
        watch_spin: The graph holds for a sample while each of these spins stays near its phase.
        watch_phase: For each, that phase.
        watch_width: For each, how far it may stray.
        layer: Each spin's index into `layer_names`, if there are any.
        layer_names: Of the model's layers.
        input_shape: Of one sample. By default flat, up to the largest input index.
        classes: The label of each output, if the source model names them.
        feature_names: If the model or its calibration samples name them.
        hardware: That which it was made for.
        task_kind: What the outputs are for.
        threshold: What an output must reach, in a multilabel or binary task.
        reciprocal: Whether couplings act both ways. The working spins then rest in a minimum of Σ J cos(θ_i - θ_j).
        site: Each spin's place in a topology; -1 for references.
        input_vocabulary: If not 0, samples are token numbers, and x is their one-hot expansion to this width.
        measured_gain: Of each coupling, in the device that it is corrected for.
        measured_detuning: Of each spin of that device, in rad/ps.
        record: What was learnt while it was made, such as the range of each output.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> graph.save("graph.npz")
    >>> xy.SpinGraph.load("graph.npz").drive.toarray()[-1]
    array([1., 1., 0.])
    """

    n_spins: int
    source: np.ndarray
    target: np.ndarray
    coupling: np.ndarray
    input_spin: np.ndarray
    input_index: np.ndarray
    input_scale: np.ndarray
    input_offset: np.ndarray
    reference_spin: np.ndarray
    reference_phase: np.ndarray
    output_spin: np.ndarray
    output_carrier: np.ndarray
    output_scale: np.ndarray
    output_offset: np.ndarray
    watch_spin: np.ndarray = field(default_factory=no_values)
    watch_phase: np.ndarray = field(default_factory=no_values)
    watch_width: np.ndarray = field(default_factory=no_values)
    layer: np.ndarray = field(default_factory=no_values)
    layer_names: tuple[str, ...] = ()
    input_shape: tuple[int, ...] = ()
    classes: tuple[int | str, ...] = ()
    feature_names: tuple[str, ...] = ()
    hardware: Hardware = IDEAL
    task_kind: TaskKind = TaskKind.UNKNOWN
    threshold: float = 0.5
    reciprocal: bool = False
    site: np.ndarray = field(default_factory=no_values)
    input_vocabulary: int = 0
    measured_gain: np.ndarray = field(default_factory=no_values)
    measured_detuning: np.ndarray = field(default_factory=no_values)
    record: Record = field(default_factory=Record)

    def __post_init__(self) -> None:
        if not 0 < self.n_spins <= MAX_SPINS:
            raise InputError(f"Expected a graph of 1 to {MAX_SPINS:,} spins; got {self.n_spins:,}.")
        for group in _GROUPS:
            for name in group:
                object.__setattr__(self, name, _vector(name, getattr(self, name)))
            lengths = {name: len(getattr(self, name)) for name in group}
            if len(set(lengths.values())) > 1:
                raise InputError(f"Expected arrays of one length; got {lengths}.")
        shape = self.input_shape or (int(self.input_index.max(initial=0)) // (self.input_vocabulary or 1) + 1,)
        object.__setattr__(self, "input_shape", tuple(map(int, shape)))
        self._check_indices()
        self._sort_couplings()
        self._check_wiring()

    def _check_indices(self) -> None:
        counts = dict.fromkeys(_SPIN_ARRAYS, self.n_spins)
        counts |= {"input_index": self.n_features * (self.input_vocabulary or 1), "layer": len(self.layer_names)}
        for name, count in counts.items():
            values = getattr(self, name)
            if values.size and not 0 <= values.min() <= values.max() < count:
                raise InputError(f"Expected {name} within 0 to {count - 1}; got {values.min()} to {values.max()}.")
        for name in ("layer", "site", "measured_detuning"):
            if (length := len(getattr(self, name))) not in (0, self.n_spins):
                raise InputError(f"Expected a {name} for each of {self.n_spins} spins; got {length}.")
        if len(self.measured_gain) != (self.couplings if len(self.measured_detuning) else 0):
            raise InputError("Expected a measured_gain for each coupling, together with a measured_detuning.")
        if not len(self.output_spin):
            raise InputError("Expected a graph with at least one output; it has none.")
        if len(self.classes) not in (0, 2 if self.task_kind is TaskKind.THRESHOLD else len(self.output_spin)):
            raise InputError(f"Expected a class for each of {len(self.output_spin)} outputs; got {len(self.classes)}.")

    def _sort_couplings(self) -> None:
        """By target and then by source, as they already are in every graph that spinloom makes."""
        if len(self.source) > MAX_COUPLINGS:
            raise InputError(f"Expected at most {MAX_COUPLINGS:,} couplings; got {len(self.source):,}.")
        if not _strictly_sorted(self.source, self.target):
            order = np.lexsort((self.source, self.target))
            for name in _REQUIRED[0]:
                object.__setattr__(self, name, getattr(self, name)[order])
            if not _strictly_sorted(self.source, self.target):
                raise InputError("Expected at most one coupling for each pair of spins; some pair has more.")

    def _check_wiring(self) -> None:
        for edge in np.flatnonzero(self.source >= self.target)[:1]:
            raise InputError(
                "Expected every coupling to run from a lower spin to a higher one, so that there is no loop; "
                f"one runs from {self.source[edge]} to {self.target[edge]}."
            )
        fixed = np.bincount(self.pinned_spin, minlength=self.n_spins)
        is_driven = self.fan_in > 0
        if self.reciprocal:
            is_driven = (is_driven | (np.bincount(self.source, minlength=self.n_spins) > 0)) & (fixed == 0)
        roles = fixed + is_driven
        for spin in np.flatnonzero(roles != 1)[:1]:
            raise InputError(
                "Expected each spin to be exactly one of an input, a reference and the target of couplings; "
                f"spin {spin} is {'more than one' if roles[spin] else 'none of them, so it dangles'}."
            )

    @cached_property
    def starts(self) -> np.ndarray:
        """Couplings starts[k] to starts[k + 1] lead into spin k."""
        return np.searchsorted(self.target, np.arange(self.n_spins + 1, dtype=np.int32)).astype(np.int32)

    @property
    def fan_in(self) -> np.ndarray:
        """The number of couplings into each spin."""
        return np.diff(self.starts)

    @property
    def drive(self) -> sparse.csr_array:
        """-J as a (target, source) matrix: a working spin settles at arg(drive @ e^{iθ})."""
        return self.matrix(-self.coupling)

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        """`values`, one for each coupling, as a (target, source) matrix. It shares the graph's indices: leave it be."""
        return sparse.csr_array((values, self.source, self.starts), (self.n_spins, self.n_spins))

    @cached_property
    def level(self) -> np.ndarray:
        """For each spin, the longest path that leads to it: 0 for inputs and references.

        In a reciprocal graph it is the fewest links between the spin and an input.
        """
        if not self.reciprocal:
            return _levels(self.starts, self.source)
        links = self.matrix(np.where(self.is_link, 1, np.inf))
        distance = csgraph.dijkstra(links, directed=False, indices=self.input_spin, min_only=True)
        level = np.where(np.isfinite(distance), distance, 1).astype(np.int32)
        level[self.reference_spin] = 0
        return level

    @cached_property
    def is_link(self) -> np.ndarray:
        """For each coupling, whether it joins two spins that have sites. The others are drives from references."""
        return np.asarray(~np.isin(self.source, self.reference_spin) & ~np.isin(self.target, self.reference_spin))

    @cached_property
    def working_spin(self) -> np.ndarray:
        """The spins that are neither inputs nor references."""
        return np.flatnonzero(np.bincount(self.pinned_spin, minlength=self.n_spins) == 0)

    @property
    def pinned_spin(self) -> np.ndarray:
        """The inputs, and then the references."""
        return np.concatenate([self.input_spin, self.reference_spin])

    @property
    def spins(self) -> int:
        """The number of working spins."""
        return self.n_spins - len(self.input_spin) - len(self.reference_spin)

    @property
    def couplings(self) -> int:
        """The number of couplings."""
        return len(self.coupling)

    @property
    def depth(self) -> int:
        """The highest `level`."""
        return int(self.level.max())

    @property
    def n_features(self) -> int:
        """The number of values in one sample."""
        return math.prod(self.input_shape)

    @property
    def task(self) -> Task:
        """What the outputs are for. A graph that only names its classes picks one of them."""
        is_implied = self.classes and self.task_kind is TaskKind.UNKNOWN
        return Task(TaskKind.ONE_LABEL if is_implied else self.task_kind, self.classes, self.threshold)

    def with_task(self, task: Task) -> "SpinGraph":
        """The same graph, with its outputs read for another `task`."""
        return replace(self, task_kind=task.kind, classes=task.classes, threshold=task.threshold)

    def with_typical(self, outputs: np.ndarray) -> "SpinGraph":
        """The same graph, with a record of the extremes of some typical `outputs`, shaped (samples, outputs)."""
        record = replace(self.record, output_low=outputs.min(axis=0), output_high=outputs.max(axis=0))
        return replace(self, record=record)

    def hardware_or(self, other: HardwareLike | None) -> Hardware:
        """The hardware that the graph was made for, unless some `other` is given."""
        return self.hardware if other is None else Hardware.of(other)

    def read(self, samples: Samples) -> Given:
        """The graph's features among `samples`, with any ids of their rows."""
        samples = side_by_side(samples, self.record.input_names, self.record.input_shapes)
        return read_samples(samples, math.prod(self.input_shape), self.feature_names)

    def limits(self, spins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The watched phase of each of these `spins`, and how far it may stray: without limit if it is not watched."""
        phase = np.zeros(self.n_spins)
        width = np.full(self.n_spins, np.inf)
        phase[self.watch_spin] = self.watch_phase
        width[self.watch_spin] = self.watch_width
        return phase[spins], width[spins]

    def rows(self, samples: Samples) -> np.ndarray:
        """Any `samples` that fit the graph, as finite, flat rows shaped (samples, features)."""
        rows = flat_samples(self.read(samples), self.input_shape)
        if self.input_vocabulary:
            for row, place in np.argwhere((rows % 1 != 0) | (rows < 0) | (rows >= self.input_vocabulary))[:1]:
                raise InputError(
                    f"Expected tokens from 0 to {self.input_vocabulary - 1}; "
                    f"value {place} of row {row} is {rows[row, place]}."
                )
        return rows

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """The phases of the input spins, for flat `rows` shaped (samples, features)."""
        if self.input_vocabulary:
            place, token = np.divmod(self.input_index, self.input_vocabulary)
            return np.asarray((rows[:, place] == token) * self.input_scale + self.input_offset)
        return np.asarray(rows.take(self.input_index, axis=1) * self.input_scale + self.input_offset)

    def decode(self, phase: np.ndarray) -> np.ndarray:
        """The outputs, from the `phase` of the output spins, shaped (samples, outputs)."""
        return np.asarray(wrap(phase - self.output_carrier) * self.output_scale + self.output_offset)

    def rewired(self, drive: sparse.csr_array, new_index: np.ndarray, **changes: Any) -> "SpinGraph":
        """The graph with another `drive` and any other `changes`, in which old spin k has become `new_index[k]`."""
        moved: dict[str, Any] = {name: new_index[getattr(self, name)] for name in _SPIN_ARRAYS[2:]}
        return replace(self, **{**moved, **edges(drive), "record": self.record.renumbered(new_index), **changes})

    def summary(self) -> dict[str, str]:
        return {
            "Working spins": f"{self.spins:,}",
            "Input spins": f"{len(self.input_spin):,}",
            "References": f"{len(self.reference_spin):,}",
            "Couplings": f"{self.couplings:,}, reciprocal" if self.reciprocal else f"{self.couplings:,}",
            "Depth": f"{self.depth:,}",
            "Hardware": str(self.hardware),
        }

    def save(self, path: PathLike) -> None:
        """Write one `.npz` file at `path`, without pickles."""
        arrays = {name: getattr(self, name) for group in _GROUPS for name in group}
        arrays = {name: array for name, array in arrays.items() if len(array) or name not in _OPTIONAL}
        arrays |= {name: getattr(self, name) for name in ("reciprocal", "input_vocabulary") if getattr(self, name)}
        description = {
            "layer_names": self.layer_names,
            "input_shape": self.input_shape,
            "classes": self.classes,
            "feature_names": self.feature_names,
            "hardware": self.hardware.stored(),
            "task": self.task_kind,
            "threshold": float(self.threshold),
        }
        arrays |= {"n_spins": self.n_spins, **self.record.arrays(), "description": json.dumps(description)}
        save_arrays(path, KIND, VERSION, arrays)

    @classmethod
    def load(cls, path: PathLike) -> "SpinGraph":
        """Read a graph that spinloom or another program wrote to `path`, and validate it."""
        arrays = load_arrays(path, KIND, VERSION)
        missing = [name for group in (("n_spins",), *_REQUIRED) for name in group if name not in arrays]
        if missing:
            raise InputError(f"Expected a {KIND} at {path}; it lacks the arrays {', '.join(missing)}.")
        try:
            description = json.loads(str(arrays.get("description", "{}")))
            return cls(
                n_spins=int(arrays["n_spins"].item()),
                **{name: arrays[name] for group in _GROUPS for name in group if name in arrays},
                layer_names=tuple(description.get("layer_names", ())),
                input_shape=tuple(description.get("input_shape", ())),
                classes=tuple(description.get("classes", ())),
                feature_names=tuple(map(str, description.get("feature_names", ()))),
                hardware=Hardware.from_stored(description.get("hardware", {"name": "ideal"})),
                task_kind=TaskKind(description.get("task", TaskKind.UNKNOWN)),
                threshold=float(description.get("threshold", 0.5)),
                reciprocal=bool(arrays.get("reciprocal", False)),
                input_vocabulary=int(arrays.get("input_vocabulary", 0)),
                record=Record.from_arrays(arrays),
            )
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(f"{path} is not a valid {KIND}. {error}") from error


def wrap(phase: np.ndarray) -> np.ndarray:
    """Bring phases into [-π, π), leaving small ones exact."""
    return np.asarray(phase - 2 * np.pi * np.floor(phase / (2 * np.pi) + 0.5))


def edges(drive: sparse.csr_array) -> dict[str, Any]:
    """The fields of a SpinGraph that hold a square drive matrix."""
    n_spins = drive.shape[0]
    target = np.repeat(np.arange(n_spins, dtype=np.int32), np.diff(drive.indptr))
    return {"n_spins": n_spins, "source": drive.indices, "target": target, "coupling": -drive.data}


def _vector(name: str, values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise InputError(f"Expected {name} to be a list of real numbers; got {array.dtype} shaped {array.shape}.")
    for index in np.flatnonzero(~np.isfinite(array))[:1]:
        raise InputError(f"Expected finite numbers in {name}; entry {index} is {array[index]}.")
    if name not in _INTEGER_ARRAYS:
        return np.ascontiguousarray(array, float)
    if array.dtype != np.int32 and ((np.abs(array) >= 2**31).any() or (array % 1).any()):
        raise InputError(f"Expected {name} to hold whole numbers below 2^31.")
    return np.ascontiguousarray(array, np.int32)


def _strictly_sorted(source: np.ndarray, target: np.ndarray) -> bool:
    return bool(((target[1:] > target[:-1]) | ((target[1:] == target[:-1]) & (source[1:] > source[:-1]))).all())


@kernel
def _levels(starts: np.ndarray, sources: np.ndarray) -> np.ndarray:
    level = np.zeros(len(starts) - 1, np.int32)
    for spin in range(len(level)):
        for edge in range(starts[spin], starts[spin + 1]):
            level[spin] = max(level[spin], level[sources[edge]] + 1)
    return level

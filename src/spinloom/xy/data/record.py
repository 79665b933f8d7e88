"""What the maker of a graph knew. It is saved with the graph, and changes none of its outputs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

_PREFIX = "note_"
_UNIT = "unit_"


def no_values() -> np.ndarray:
    """The empty array that stands for what is not known."""
    return np.zeros(0)


@dataclass(frozen=True, eq=False)
class Record:
    """An empty array stands for what is not known, as in a graph that was built by hand."""

    logits: bool = False  # Whether the model was cut before its final softmax.
    output: str | None = None  # The value of the model that was chosen in place of its outputs.
    input_shapes: tuple[tuple[int, ...], ...] = ()  # Of one sample, for each input of the model, if it has several.
    input_names: tuple[str, ...] = ()  # Of the model's inputs, if it has several.
    findings: str = ""  # What the samples showed about the model, as JSON.
    output_low: np.ndarray = field(default_factory=no_values)  # Each output's extremes on typical samples.
    output_high: np.ndarray = field(default_factory=no_values)
    distortion: np.ndarray = field(default_factory=no_values)  # Each output's RMS distance from the model, noise aside.
    fingerprint: np.ndarray = field(default_factory=no_values)  # Of the layers that were lowered.
    units: Mapping[str, np.ndarray] = field(default_factory=dict)  # How each unit of those layers is held in spins.
    gadgets: str = ""  # The fitted gadgets of a graph for ideal hardware, as JSON.

    @property
    def is_trained(self) -> bool:
        """Whether the spins were trained on a table or after a teacher, and so hold no layers of a model."""
        return bool(self.output_low.size) and not self.fingerprint.size

    def renumbered(self, new_index: np.ndarray) -> "Record":
        """The record of a graph in which old spin k has become spin `new_index[k]`."""
        units = {name: new_index[array] if name.endswith("spin") else array for name, array in self.units.items()}
        return replace(self, units=units)

    def arrays(self) -> dict[str, np.ndarray]:
        """The record as it stands in a file."""
        values = {name: value for name, value in vars(self).items() if name != "units" and value is not None}
        values["input_shapes"] = json.dumps(self.input_shapes)
        values["input_names"] = json.dumps(self.input_names)
        values |= {_UNIT + name: array for name, array in self.units.items()}
        return {_PREFIX + name: np.asarray(value) for name, value in values.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Record":
        """Undo `arrays`, passing over the file's other arrays."""
        found = {name.removeprefix(_PREFIX): array for name, array in arrays.items() if name.startswith(_PREFIX)}
        numbers = ("output_low", "output_high", "distortion", "fingerprint")
        return cls(
            logits=bool(found.get("logits", False)),
            output=str(found["output"]) if "output" in found else None,
            input_shapes=tuple(map(tuple, json.loads(str(found.get("input_shapes", "[]"))))),
            units={name.removeprefix(_UNIT): array for name, array in found.items() if name.startswith(_UNIT)},
            input_names=tuple(map(str, json.loads(str(found.get("input_names", "[]"))))),
            findings=str(found.get("findings", "")),
            gadgets=str(found.get("gadgets", "")),
            **{name: found[name].astype(float) for name in numbers if name in found},
        )

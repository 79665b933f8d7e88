"""Which spins a network has and which pairs of them are coupled, before any coupling has a value."""

import math
from dataclasses import dataclass

import numpy as np

from spinloom.xy.machine.hardware import Hardware


@dataclass(frozen=True, eq=False)
class Plan:
    """Spins are numbered without the references: the inputs, and then the working spins in their order of settling.

    Attributes:
        feature: The feature that each input spin shows.
        source: The lower spin of each link.
        target: The higher one, which is a working spin.
        output: The spin of each output.
        stage: For each working spin, the links between it and its output.
        per_axis: The references at 0, and again at π/2, among which a spin's constant is shared.
        site: Each spin's place in the topology, if there is one.
    """

    feature: np.ndarray
    source: np.ndarray
    target: np.ndarray
    output: np.ndarray
    stage: np.ndarray
    per_axis: int
    site: np.ndarray | None = None

    @property
    def inputs(self) -> int:
        """The number of input spins."""
        return len(self.feature)

    @property
    def working(self) -> int:
        """The number of working spins."""
        return len(self.stage)

    def n_spins(self, hardware: Hardware) -> int:
        """All the spins that it takes on this `hardware`, references included."""
        return self.inputs + self.working + 2 * self.per_axis * reference_copies(self.working, hardware)


def reference_copies(working: int, hardware: Hardware) -> int:
    """The twins of each reference that it takes to reach so many `working` spins, within the `hardware`'s fan-out."""
    return math.ceil(working / (hardware.max_fan_out or working))


def references_per_axis(hardware: Hardware) -> int:
    """Reciprocal drives are set freely. A one-way constant is rounded with the signals, so it is worth sharing out."""
    if hardware.is_reciprocal or not hardware.coupling_steps or hardware.max_fan_out:
        return 1
    limits = [(hardware.max_references or 8) // 2, (hardware.max_fan_in or 32) // 8, (hardware.max_spins or 160) // 40]
    return int(np.clip(min(limits), 1, 4))

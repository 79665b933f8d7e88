"""A gadget is a short cascade of spins that turns one or two weighted-sum spins into a function of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from spinloom.core.threads import kernel
from spinloom.xy.builder import GraphBuilder

ROUNDING = 2.0**-53


@dataclass(frozen=True, eq=False)
class Gadget:
    """Each operand z arrives as a spin with tan θ = amplitude · (z - centre); the value is offset + sin θ_out / gain.

    Row k of `drive` is spin k of the cascade. Its columns are the real and imaginary parts of its constant, then its
    drives from the operands and from the spins before it. The last spin is the output, on the operands' carrier.

    The spin before it may take a `share` h of the value, as a rough mirror image: sin θ_out then stands for
    (1 - h) sin θ_last - h sin θ_before. Two spins have less noise than one, and their cosines can cancel.
    """

    drive: np.ndarray
    amplitude: float
    centre: float
    gain: float
    offset: float
    share: float = 0.0

    @property
    def size(self) -> int:
        """The number of spins in the cascade."""
        return len(self.drive)

    def output(self, operands: np.ndarray) -> np.ndarray:
        """e^{iθ_out} for operand values shaped (operands, points)."""
        traced = trace(self.drive, self.share, self.amplitude * (operands - self.centre), np.zeros(3))
        return np.asarray(traced[0] + 1j * traced[1])

    def wire(self, builder: GraphBuilder, operands: np.ndarray, carrier: float, polarity: Any = 1.0) -> np.ndarray:
        """Add a copy to the `builder` for each row of `operands`, spins on the `carrier` (rad) shaped (copies,
        operands).

        A `polarity` of -1, for all copies or for each, makes a mirror image. Return each copy's operands and spins.
        """
        spins = np.pad(operands, ((0, 0), (0, self.size)))
        for spin, row in enumerate(self.drive, operands.shape[1]):
            read = np.flatnonzero(row[2:])
            spins[:, spin] = builder.combine(spins[:, read], row[2 + read], row[0] + 1j * polarity * row[1], carrier)
        return spins

    def error_bound(
        self, function: Callable[[np.ndarray], np.ndarray], phase: np.ndarray, curvature: np.ndarray | float
    ) -> float:
        """The largest error against a `function` of one operand, while that operand's spin stays within a grid.

        `phase` is the rising grid in radians, and `curvature` bounds d²f/dθ² at its points. A cell of width h adds
        h²/8 times a bound on the second derivative of the error. For θ = Im log S, |θ'| ≤ |S'|/|S| and
        |θ''| ≤ |S''|/|S| + (|S'|/|S|)², spin by spin.
        """
        step = np.abs(np.diff(phase))
        step = np.maximum(np.append(step, 0), np.append(0, step))
        spins = np.ones((1 + self.size, len(phase)), complex) * np.exp(1j * phase)
        first, second = np.ones(spins.shape), np.zeros(spins.shape)
        for spin, row in enumerate(self.drive, 1):
            sources = np.flatnonzero(row[2:])
            drives = row[2 + sources]
            field = row[0] + 1j * row[1] + drives @ spins[sources]
            speed = np.abs(drives) @ first[sources]
            least = np.maximum(np.abs(field) - step * speed, 0)
            second[spin] = np.abs(drives) @ (second[sources] + first[sources] ** 2) / least + (speed / least) ** 2
            first[spin] = speed / least
            spins[spin] = field / np.abs(field)
        error = np.abs(
            self.offset + spins[-1].imag / self.gain - function(np.tan(phase) / self.amplitude + self.centre)
        )
        bend = (second[-1] + first[-1] ** 2) / self.gain + curvature
        return float((error + step**2 / 8 * bend + 64 * ROUNDING * (1 + first[-1]) / self.gain).max())

    def fields(self) -> dict[str, Any]:
        """The gadget in JSON's types."""
        return {**vars(self), "drive": self.drive.tolist()}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Gadget":
        """Undo `fields`."""
        return cls(**{**fields, "drive": np.array(fields["drive"], float)})


@kernel
def trace(drive: np.ndarray, share: float, tangents: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return cos θ_out, sin θ_out, the noise in the latter and the smallest margin, for tangents (operands, points).

    `drive` and `share` are a Gadget's.

    A spin at margin m has the phase variance noise[0]² + noise[1]² / m + noise[2]² / m². It reaches the output through
    dθ_k/dθ_j = a_kj Re(u_j / S_k), summed backwards over the cascade.
    """
    operands, points = tangents.shape
    total = operands + len(drive)
    cos, sin = np.empty((total, points)), np.empty((total, points))
    inverse = np.ones((total, points))
    margin = np.ones((total, points))
    for spin in range(total):
        real = cos[spin]
        imaginary = sin[spin]
        strength = 0.0
        if spin < operands:
            real[:], imaginary[:] = 1.0, tangents[spin]
        else:
            row = drive[spin - operands]
            real[:] = row[0]
            imaginary[:] = row[1]
            strength = np.abs(row).sum()
            for source in range(spin):
                for point in range(points):
                    real[point] += row[2 + source] * cos[source, point]
                    imaginary[point] += row[2 + source] * sin[source, point]
        for point in range(points):
            field = np.sqrt(real[point] ** 2 + imaginary[point] ** 2) + 1e-150
            inverse[spin, point] = 1 / field
            real[point] *= inverse[spin, point]
            imaginary[point] *= inverse[spin, point]
            margin[spin, point] = field / strength if strength else 1.0
    result = np.zeros((4, points))
    influence = np.zeros((total, points))
    for spin, weight in ((total - 1, 1 - share), (total - 2, -share)):
        for point in range(points):
            result[0, point] += weight * cos[spin, point]
            result[1, point] += weight * sin[spin, point]
            influence[spin, point] = weight * cos[spin, point]
            result[3, point] = 1.0
    for spin in range(total - 1, -1, -1):
        for point in range(points):
            m = margin[spin, point]
            result[2, point] += influence[spin, point] ** 2 * (noise[0] ** 2 + (noise[1] ** 2 + noise[2] ** 2 / m) / m)
            result[3, point] = min(result[3, point], m)
        for source in range(spin if spin >= operands else 0):
            weight = drive[spin - operands, 2 + source]
            for point in range(points):
                aligned = cos[source, point] * cos[spin, point] + sin[source, point] * sin[spin, point]
                influence[source, point] += influence[spin, point] * weight * aligned * inverse[spin, point]
    result[2] = np.sqrt(result[2])
    return result

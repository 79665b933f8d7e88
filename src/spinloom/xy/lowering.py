"""What both lowerings share: how a unit is held in a spin, and how one spin takes a weighted sum of units."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from spinloom.xy.builder import GraphBuilder
from spinloom.xy.network import Affine, Network


@dataclass(frozen=True)
class Encoding:
    """For each unit, value = offset + sin(θ - carrier) / gain at its spin. The sine is what the next spin adds up."""

    spin: np.ndarray
    carrier: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    cosine: np.ndarray  # The mean of cos(θ - carrier).

    @classmethod
    def blank(cls, network: Network) -> "Encoding":
        count = network.n_units
        return cls(np.zeros(count, np.int32), np.zeros(count), np.ones(count), np.zeros(count), np.ones(count))

    def notes(self, network: Network) -> dict[str, np.ndarray]:
        """What a saved graph keeps, so that its layers can be compared with those of its model later."""
        kept = {f"unit_{name}": getattr(self, name) for name in ("spin", "carrier", "gain", "offset")}
        return {**kept, "fingerprint": fingerprint(network)}

    @classmethod
    def from_notes(cls, notes: Mapping[str, np.ndarray]) -> "Encoding":
        spin, carrier, gain, offset = (notes[f"unit_{name}"] for name in ("spin", "carrier", "gain", "offset"))
        return cls(spin, carrier, gain, offset, np.ones(len(spin)))

    def values(self, phase: np.ndarray) -> np.ndarray:
        """Decode the phases of the units' spins, shaped (samples, units)."""
        return np.asarray(self.offset + np.sin(phase - self.carrier) / self.gain)


def weighted_sums(
    builder: GraphBuilder,
    encoding: Encoding,
    sums: Affine,
    gain: np.ndarray | float,
    centre: np.ndarray | float = 0.0,
    carrier: float = 0.0,
    mirrors: np.ndarray | None = None,
) -> np.ndarray:
    """Add a spin with tan(θ - carrier) = gain · (z - centre) for each sum z, whose units must be on that carrier.

    The drives make the sines add up to the imaginary part, and the constant tops the cosines up to a real part of 1.
    How far the cosines stray from their means is the cross-talk. The first units may have `mirrors`, spins at minus
    their phase: half the drive on each doubles the sine and cancels the cosine.
    """
    matrix, gains = sums.over(len(encoding.spin)), np.broadcast_to(gain, len(sums))
    units, shape = matrix.indices, (len(sums), builder.n_spins)
    drives = matrix.data * np.repeat(gains, sums.fan_in) / encoding.gain[units]
    cosine = encoding.cosine.copy()
    drive = sparse.csr_array((drives, encoding.spin[units], matrix.indptr), shape)
    if mirrors is not None:
        cosine[: len(mirrors)] = 0
        half = np.where(units < len(mirrors), drives / 2, 0)
        twins = sparse.csr_array((-half, mirrors[np.minimum(units, len(mirrors) - 1)], matrix.indptr), shape)
        drive = sparse.csr_array((drives - half, drive.indices, drive.indptr), shape) + twins
    real = 1 - sparse.csr_array((drives, units, matrix.indptr), matrix.shape) @ cosine
    return builder.spins(drive, real + 1j * gains * (matrix @ encoding.offset + sums.bias - centre), carrier)


def fingerprint(network: Network) -> np.ndarray:
    """A few numbers for each layer, which tell one network from another but survive rounding."""
    parts = [
        [len(sums), sums.matrix.data @ np.cos(sums.matrix.indices), np.abs(sums.bias).sum(), layer.slope.sum()]
        for layer in network.layers
        for sums in layer.operands
    ]
    return np.array(parts, float)

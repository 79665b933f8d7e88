"""What both lowerings share: how a unit is held in a spin, and how one spin takes a weighted sum of units."""

from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse

from spinloom.core.errors import InputError
from spinloom.xy.builder import GraphBuilder
from spinloom.xy.data.record import Record
from spinloom.xy.graph import SpinGraph
from spinloom.xy.network.layers import Affine, Network


@dataclass(frozen=True)
class Encoding:
    """For each unit, value = offset + sin(θ - carrier) / gain at its spin. The sine is what the next spin adds up.

    A partner spin, which swings the other way, may take a share h: the sine is then (1 - h) sin θ - h sin θ_partner.
    """

    spin: np.ndarray
    partner_spin: np.ndarray
    share: np.ndarray
    carrier: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    cosine: np.ndarray  # The mean of cos(θ - carrier), combined as the sines are.

    @classmethod
    def blank(cls, network: Network) -> "Encoding":
        """An encoding to be filled in, for the units of a `network`."""
        spin, partner = np.zeros((2, network.n_units), np.int32)
        share, carrier, offset = np.zeros((3, network.n_units))
        return cls(spin, partner, share, carrier, np.ones(network.n_units), offset, np.ones(network.n_units))

    def record(self, network: Network, gadgets: str = "", **units: np.ndarray) -> Record:
        """What a saved graph keeps, so that its layers can be compared with those of its `network` later.

        `gadgets` holds the fitted ones as JSON, and `units` any further arrays with an entry for each unit.
        """
        return Record(fingerprint=_fingerprint(network), units={**vars(self), **units}, gadgets=gadgets)

    @classmethod
    def from_record(cls, graph: SpinGraph, network: Network) -> "Encoding":
        """Read what `record` kept, or refuse a graph that was not made from this network."""
        arrays = [graph.record.units.get(field.name, np.zeros(0)) for field in fields(cls)]
        if not graph.record.fingerprint.size or not len(arrays[0]) or len({array.shape for array in arrays}) > 1:
            raise InputError("Expected a graph that `xy compile` made; this one does not record the layers of a model.")
        if not _is_made_from(graph, network):
            raise InputError("Expected the model that this graph was compiled from; its layers or weights differ.")
        return cls(*arrays)

    def values(self, field: np.ndarray) -> np.ndarray:
        """Every unit's value, shaped (samples, units), from each spin's `field`, shaped (samples, spins)."""
        own, partner = (np.sin(np.angle(field[:, spin]) - self.carrier) for spin in (self.spin, self.partner_spin))
        return np.asarray(self.offset + ((1 - self.share) * own - self.share * partner) / self.gain)


def weighted_sums(
    builder: GraphBuilder,
    encoding: Encoding,
    sums: Affine,
    gain: np.ndarray | float,
    centre: np.ndarray | float = 0.0,
    carrier: float = 0.0,
) -> np.ndarray:
    """Add a spin with tan(θ - `carrier`) = `gain` · (z - `centre`) to the `builder` for each z of the `sums`.

    The `encoding` must have their units on that carrier. The drives make the sines add up to the imaginary part, and
    the constant tops the cosines up to a real part of 1. How far the cosines stray from their means is the cross-talk.
    """
    matrix = sums.over(len(encoding.spin))
    gains = np.broadcast_to(gain, len(sums))
    units = matrix.indices
    drives = matrix.data * np.repeat(gains, sums.fan_in) / encoding.gain[units]

    def onto(spin: np.ndarray, values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, spin[units], matrix.indptr), (len(sums), builder.n_spins))

    drive = onto(encoding.spin, drives)
    if encoding.share[units].any():
        shared = drives * encoding.share[units]
        drive = onto(encoding.spin, drives - shared) - onto(encoding.partner_spin, shared)
    real = 1 - sums.weighed(drives * encoding.cosine[units])
    return builder.spins(drive, real + 1j * gains * (matrix @ encoding.offset + sums.bias - centre), carrier)


def is_older_form(graph: SpinGraph, network: Network) -> bool:
    """Whether a `graph` is from version 0.1.0, which built some functions from other layers than the `network` has."""
    record = graph.record
    return bool(record.fingerprint.size and not record.findings and not _is_made_from(graph, network))


def _is_made_from(graph: SpinGraph, network: Network) -> bool:
    marks = _fingerprint(network)
    saved = graph.record.fingerprint
    return marks.shape == saved.shape and np.allclose(marks, saved, 1e-7, 1e-9 * np.abs(saved).max())


def _fingerprint(network: Network) -> np.ndarray:
    """A few numbers for each layer, which tell one network from another but survive rounding."""
    parts = [
        [len(sums), sums.matrix.data @ np.cos(sums.matrix.indices), np.abs(sums.bias).sum(), layer.primitive.mark]
        for layer in network.layers
        for sums in layer.operands
    ]
    return np.array(parts, float)

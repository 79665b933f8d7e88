"""Wire a SpinGraph, many spins at a time."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spinloom.core.errors import InputError
from spinloom.xy.graph import MAX_COUPLINGS, MAX_SPINS, SpinGraph, edges


class GraphBuilder:
    """Adds spins in blocks and returns their numbers. Weights are drives, a = -J: a spin settles at arg(Σ a u + c).

    Set `layer` to name the spins that follow.

    >>> builder = xy.GraphBuilder()
    >>> spin = builder.combine([builder.inputs([0, 1])], weights=1.0)
    >>> xy.simulate(builder.build(spin), [[0.2, 0.4]]).round(6)
    array([[0.3]])
    """

    def __init__(self) -> None:
        self.layer = "spins"
        self.n_spins = 0
        self._couplings = 0
        self._blocks: list[tuple[str, sparse.csr_array]] = []
        self._inputs: list[tuple[np.ndarray, ...]] = []
        self._watched: list[tuple[np.ndarray, ...]] = []
        self._references: dict[float, int] = {}

    def inputs(self, index: ArrayLike, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> np.ndarray:
        """Add input spins with θ = `scale` · x[`index`] + `offset`, in radians."""
        spins = self._append(sparse.csr_array((np.size(index), 1)), "inputs")
        self._inputs.append(np.broadcast_arrays(spins, index, scale, offset))
        return spins

    def reference(self, phase: float) -> int:
        """The reference spin at `phase`, added on first use."""
        if phase not in self._references:
            self._references[phase] = int(self._append(sparse.csr_array((1, 1)), "references")[0])
        return self._references[phase]

    def spins(self, drive: Any, constant: ArrayLike = 0.0, carrier: float = 0.0) -> np.ndarray:
        """Add a spin for each row of `drive`, a dense or sparse matrix whose columns are spins 0, 1, 2, ...

        The complex `constant` c stands for c · e^{i carrier}. It is wired to references at the `carrier` and a quarter
        turn ahead of it.
        """
        drive = sparse.csr_array(drive, dtype=float)
        count = drive.shape[0]
        constants = np.broadcast_to(np.asarray(constant, complex), count)
        parts = [(constants.real, carrier), (constants.imag, carrier + math.pi / 2)]
        used = [(part, self.reference(phase)) for part, phase in parts if part.any()]
        drive = _widened(drive, self.n_spins)
        for part, reference in used:
            drive = drive + _rows(np.full((count, 1), reference), part[:, None], self.n_spins)
        if not drive.data.all():
            drive = drive.copy()
            drive.eliminate_zeros()
        return self._append(drive, self.layer)

    def combine(
        self, sources: ArrayLike, weights: ArrayLike, constant: ArrayLike = 0.0, carrier: float = 0.0
    ) -> np.ndarray:
        """Add a spin for each row of `sources`, shaped (spins, fan-in), to which `weights` broadcast.

        The `constant` and the `carrier` are as for `spins`.
        """
        return self.spins(_rows(np.atleast_2d(sources), weights, self.n_spins), constant, carrier)

    def watch(self, spins: ArrayLike, phase: ArrayLike, width: ArrayLike) -> None:
        """Declare that the graph holds only while these `spins` stay within `width` of `phase`, both in radians."""
        self._watched.append(np.broadcast_arrays(np.atleast_1d(spins), phase, width))

    def build(
        self, outputs: ArrayLike, carrier: ArrayLike = 0.0, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0, **more: Any
    ) -> SpinGraph:
        """Finish, with y = `scale` · wrap(θ - `carrier`) + `offset` at the `outputs`. `more` goes to `SpinGraph`."""
        numbers = {name: number for number, name in enumerate(dict.fromkeys(name for name, _ in self._blocks))}
        sizes = [block.shape[0] for _, block in self._blocks]
        readout = np.broadcast_arrays(np.atleast_1d(outputs), carrier, scale, offset)
        return SpinGraph(
            **edges(sparse.vstack([_widened(block, self.n_spins) for _, block in self._blocks], format="csr")),
            **_joined("input", ("spin", "index", "scale", "offset"), self._inputs),
            **_joined("output", ("spin", "carrier", "scale", "offset"), [readout]),
            **_joined("watch", ("spin", "phase", "width"), self._watched),
            reference_spin=np.array(list(self._references.values())),
            reference_phase=np.array(list(self._references)),
            layer=np.repeat(np.array([numbers[name] for name, _ in self._blocks], np.int32), sizes),
            layer_names=tuple(numbers),
            **more,
        )

    def _append(self, block: sparse.csr_array, layer: str) -> np.ndarray:
        first = self.n_spins
        self.n_spins += block.shape[0]
        self._couplings += block.nnz
        if self.n_spins > MAX_SPINS or self._couplings > MAX_COUPLINGS:
            raise InputError(
                f"A graph may have {MAX_SPINS:,} spins and {MAX_COUPLINGS:,} couplings; at {layer!r} this one "
                f"already needs {self.n_spins:,} and {self._couplings:,}."
            )
        self._blocks.append((layer, block))
        return np.arange(first, self.n_spins, dtype=np.int32)


def _rows(sources: np.ndarray, weights: ArrayLike, width: int) -> sparse.csr_array:
    count, fan_in = sources.shape
    values = np.broadcast_to(weights, sources.shape).astype(float).ravel()
    starts = np.arange(count + 1, dtype=np.int32) * fan_in
    matrix = sparse.csr_array((values, sources.astype(np.int32).ravel(), starts), shape=(count, width))
    matrix.sum_duplicates()
    return matrix


def _widened(matrix: sparse.csr_array, width: int) -> sparse.csr_array:
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape=(matrix.shape[0], width))


def _joined(prefix: str, names: tuple[str, ...], parts: list[tuple[np.ndarray, ...]]) -> dict[str, Any]:
    return {
        f"{prefix}_{name}": np.concatenate([part[column] for part in parts] or [np.zeros(0)])
        for column, name in enumerate(names)
    }

"""Rewrites of a Network that keep its function. None looks at data, so one model always gives the same layers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from spinloom.xy.network.activations import CURVES
from spinloom.xy.network.layers import Affine, Layer, Network

Hold = Callable[[Affine], Affine]
"""Adds an identity layer for some sums, and returns its units."""


def without_unread_units(network: Network) -> Network:
    """Drop the units that no output depends on."""
    needed = np.zeros(network.n_units, bool)
    needed[: network.n_features] = needed[-len(network.layers[-1]) :] = True
    layers = []
    for layer, units in reversed(list(network.placed())):
        kept = np.flatnonzero(needed[units])
        if len(kept) < len(layer):
            layer = replace(layer, operands=tuple(sums[kept] for sums in layer.operands), slope=layer.slope[kept])
        for sums in layer.operands:
            needed |= sums.sources(network.n_units)
        layers.append(layer)
    number = np.cumsum(needed, dtype=np.int32) - 1
    renumbered = (
        replace(layer, operands=tuple(_renumbered(sums, number) for sums in layer.operands))
        for layer in reversed(layers)
        if len(layer)
    )
    return Network(network.input_shape, tuple(renumbered))


def with_attenuators(network: Network) -> Network:
    """Put an identity layer between kinks and a curve.

    A curve's weighted sum swings widely, so its cross-talk is of first order in the swing of its sources. On ideal
    hardware only kinks swing enough for that to matter, and an identity unit does not.
    """
    is_kink = np.zeros(network.n_units, bool)
    for layer, units in network.placed():
        is_kink[units] = layer.function == "kink"

    def attenuated(layer: Layer, sums: Affine, hold: Hold) -> Affine:
        reads_kinks = any(is_kink[operand.matrix.indices].any() for operand in layer.operands)
        return hold(sums) if layer.function in CURVES and reads_kinks else sums

    return _rewritten(network, attenuated)


def with_fan_in(network: Network, terms: int) -> Network:
    """Turn each sum of more than `terms` terms into a tree of partial sums."""

    def tree(layer: Layer, sums: Affine, hold: Hold) -> Affine:
        while sums.fan_in.max(initial=0) > terms:
            is_wide = sums.fan_in > terms
            wide = sums.matrix[np.flatnonzero(is_wide)]
            parts = np.where(is_wide, -(-sums.fan_in // terms), 0)
            row = np.repeat(np.arange(wide.shape[0]), parts[is_wide])
            rank = np.arange(len(row)) - np.searchsorted(row, row)
            starts = wide.indptr[row] + rank * np.diff(wide.indptr)[row] // parts[is_wide][row]
            partial = sparse.csr_array(
                (wide.data, wide.indices, np.append(starts, wide.nnz)), (len(row), wide.shape[1])
            )
            gather = sparse.csr_array((np.ones(len(row)), np.arange(len(row)), np.append(0, np.cumsum(parts))))
            narrow = Affine((sums * ~is_wide).matrix, sums.bias)
            sums = narrow + hold(Affine(partial, np.zeros(len(row)))).then(gather)
        return sums

    return _rewritten(network, tree)


def _rewritten(network: Network, rewrite: Callable[[Layer, Affine, Hold], Affine]) -> Network:
    """Replace each operand by `rewrite(its layer as it was, the operand, hold)`."""
    number = np.arange(network.n_units, dtype=np.int32)
    layers: list[Layer] = []

    def add(layer: Layer) -> Affine:
        layers.append(layer)
        return Affine.units(network.n_features + sum(map(len, layers[:-1])), len(layer))

    for layer, units in network.placed():

        def hold(sums: Affine, name: str = layer.name) -> Affine:
            return add(Layer(name, "identity", (sums,), np.zeros(len(sums))))

        operands = tuple(rewrite(layer, _renumbered(sums, number), hold) for sums in layer.operands)
        number[units] = add(replace(layer, operands=operands)).matrix.indices
    return Network(network.input_shape, tuple(layers))


def _renumbered(sums: Affine, number: np.ndarray) -> Affine:
    columns = number[sums.matrix.indices]
    shape = (len(sums), int(columns.max(initial=0)) + 1)
    return Affine(sparse.csr_array((sums.matrix.data, columns, sums.matrix.indptr), shape), sums.bias)

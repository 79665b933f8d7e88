"""Rewrites of a Network that keep its function. None looks at data, so one model always gives the same layers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from spinloom.xy.network.layers import Affine, Layer, Network
from spinloom.xy.network.primitives.identity import IDENTITY
from spinloom.xy.network.primitives.kink import Kink
from spinloom.xy.network.primitives.ranged import InverseNorm

NARROW_SHARE = 1 / 16  # Of all units.
MOST_WEIGHTS_TO_TWIN = 5_000_000  # Twins take up to four times the couplings.

Hold = Callable[[Affine], Affine]
"""Adds an identity layer for some sums, and returns its units."""


def without_unread_units(network: Network) -> Network:
    """Drop the units of a `network` that no output depends on."""
    needed = np.zeros(network.n_units, bool)
    needed[: network.n_features] = needed[-network.n_outputs :] = True
    layers = []
    for layer, _, units in reversed(list(network.sites())):
        kept = np.flatnonzero(needed[units])
        if len(kept) < len(layer):
            layer = layer[kept]
        needed[layer.sources] = True
        layers.append(layer)
    number = np.cumsum(needed, dtype=np.int32) - 1
    renumbered = (
        replace(layer, operands=tuple(_renumbered(sums, number) for sums in layer.operands))
        for layer in reversed(layers)
        if len(layer)
    )
    return replace(network, layers=tuple(renumbered))


def with_attenuators(network: Network) -> Network:
    """Put an identity layer between a `network`'s kinks and any fitted primitive that reads them.

    A fitted gadget's sum swings widely, so its cross-talk is of first order in the swing of its sources. On ideal
    hardware only kinks swing enough for that to matter, and an identity unit does not.
    """
    is_kink = np.zeros(network.n_units, bool)
    for layer, _, units in network.sites():
        is_kink[units] = isinstance(layer.primitive, Kink)

    def attenuated(layer: Layer, sums: Affine, hold: Hold) -> Affine:
        return hold(sums) if layer.primitive.is_fitted and is_kink[layer.sources].any() else sums

    return _rewritten(network, attenuated)


def with_fan_in(network: Network, terms: int) -> Network:
    """Turn each sum of a `network` that has more than `terms` terms into a tree of partial sums."""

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


def with_twins(network: Network) -> Network:
    """If a `network` divides by the sample's own sums, compute each of its narrow layers twice and read the mean.

    Such a division magnifies noise, and few units cannot average it away. A twin is wired as a mirror image, so the
    pair's cross-talk cancels as well.
    """
    divides = any(isinstance(layer.primitive, InverseNorm) for layer in network.layers)
    if not divides or network.n_weights > MOST_WEIGHTS_TO_TWIN:
        return network
    number, twin = np.tile(np.arange(network.n_units, dtype=np.int32), (2, 1))
    layers = []
    first = network.n_features
    for layer, _, units in network.sites():
        operands = tuple((_renumbered(sums, number) + _renumbered(sums, twin)) * 0.5 for sums in layer.operands)
        own = np.arange(len(layer))
        layer = replace(layer, operands=operands)
        if units.stop < network.n_units and len(layer) <= NARROW_SHARE * network.n_units:
            layer = replace(layer[np.tile(own, 2)], has_twins=True)
        number[units] = first + own
        first += len(layer)
        twin[units] = first - len(own) + own
        layers.append(layer)
    return replace(network, layers=tuple(layers))


def _rewritten(network: Network, rewrite: Callable[[Layer, Affine, Hold], Affine]) -> Network:
    """Replace each operand by `rewrite(its layer as it was, the operand, hold)`."""
    number = np.arange(network.n_units, dtype=np.int32)
    layers: list[Layer] = []
    firsts = [network.n_features]

    def add(layer: Layer) -> Affine:
        layers.append(layer)
        firsts.append(firsts[-1] + len(layer))
        return Affine.units(firsts[-2], len(layer))

    for layer, _, units in network.sites():

        def hold(sums: Affine, name: str = layer.name) -> Affine:
            return add(Layer(name, IDENTITY, (sums,)))

        operands = tuple(rewrite(layer, _renumbered(sums, number), hold) for sums in layer.operands)
        number[units] = add(replace(layer, operands=operands)).matrix.indices
    return replace(network, layers=tuple(layers))


def _renumbered(sums: Affine, number: np.ndarray) -> Affine:
    columns = number[sums.matrix.indices]
    shape = (len(sums), int(columns.max(initial=0)) + 1)
    return Affine(sparse.csr_array((sums.matrix.data, columns, sums.matrix.indptr), shape), sums.bias)

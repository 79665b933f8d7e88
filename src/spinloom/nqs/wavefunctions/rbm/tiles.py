"""Tiles, shaped (sites, WIDTH): a few chains on a ring, side by side in vector registers, and their convolutions.

The first half of the chains are taken as real parts and the others as imaginary parts, so that one complex transform
serves two chains. SciPy's transforms cannot be called from a kernel, and need a transposed copy to vectorise.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.core.vectors import load, store, times_i


class Plan(NamedTuple):
    """The `radices` whose product is the number of sites, and the `roots` of unity."""

    radices: np.ndarray
    roots: np.ndarray


class Workspace(NamedTuple):
    """A `Plan` and two tiles: `spare` for any transform, and `reverse` for a convolution."""

    radices: np.ndarray
    roots: np.ndarray
    spare: np.ndarray
    reverse: np.ndarray


@lru_cache(maxsize=8)
def plan(sites: int) -> Plan:
    """A pass takes a time proportional to its radix."""
    radices = []
    left = sites
    for radix in (4, *range(2, sites + 1)):
        while left % radix == 0:
            radices.append(radix)
            left //= radix
    return Plan(np.array(radices), np.exp(-2j * np.pi / sites * np.arange(sites)).astype(np.complex64))


@lru_cache(maxsize=8)
def is_quick(sites: int) -> bool:
    """Whether no large prime divides `sites`. SciPy has better ways with those."""
    return bool(0 < plan(sites).radices.sum() <= 64)


@kernel
def _turned(row: Any, root: np.complex64) -> Any:
    return row * root.real + times_i(row) * root.imag


@kernel
def _pass(source: np.ndarray, target: np.ndarray, roots: np.ndarray, stride: int, radix: int) -> None:
    """One pass of Stockham's transform, after those whose radices multiply to `stride`."""
    sites = len(roots)
    gap = len(roots) // radix
    for start in range(0, gap, stride):
        for wave in range(radix):
            for at in range(start, start + stride):
                total = load(source, at)
                turn = 0
                for n in range(1, radix):
                    turn += wave * gap - (sites if turn + wave * gap >= sites else 0)
                    total = total + _turned(load(source, at + n * gap), roots[turn])
                store(target, at + (radix - 1) * start + wave * stride, _turned(total, roots[start * wave]))


@kernel
def _pass_of_four(source: np.ndarray, target: np.ndarray, roots: np.ndarray, stride: int) -> None:
    """`_pass` at radix 4, where the inner roots are ±1 and ±i."""
    gap = len(roots) // 4
    start = 0
    while start < gap:
        first = roots[np.uint64(start)]
        second = roots[np.uint64(2 * start)]
        third = roots[np.uint64(3 * start)]
        for at in range(start, start + stride):
            a = load(source, at)
            b = load(source, at + gap)
            to = at + 3 * start
            c, d = load(source, at + 2 * gap), load(source, at + 3 * gap)
            store(target, to, (a + c) + (b + d))
            store(target, to + stride, _turned((a - c) - times_i(b - d), first))
            store(target, to + 2 * stride, _turned((a + c) - (b + d), second))
            store(target, to + 3 * stride, _turned((a - c) + times_i(b - d), third))
        start += stride


@kernel
def transform(tile: np.ndarray, spectrum: np.ndarray, work: Workspace) -> None:
    """Fill `spectrum` with Z_k = Σ_j z_j e^(-2πi jk/L)."""
    radices, roots, spare, _ = work
    source = tile
    stride = 1
    for done, radix in enumerate(radices):
        target = spectrum if (len(radices) - done) % 2 else spare
        if radix == 4:
            _pass_of_four(source, target, roots, stride)
        else:
            _pass(source, target, roots, stride, radix)
        source = target
        stride = stride * radix


@kernel
def convolve(spectrum: np.ndarray, gains: np.ndarray, tile: np.ndarray, work: Workspace) -> None:
    """Undo `transform` through an even filter, whose spectrum divided by L is `gains`. Reversing k inverts it."""
    reverse = work.reverse
    for k in range(len(gains)):
        store(reverse, len(gains) - k if k else 0, load(spectrum, k) * gains[k])
    transform(reverse, tile, work)


@kernel
def cross_spectrum(first: np.ndarray, second: np.ndarray, k: int) -> Any:
    """4 Re X_k Y_k* for each chain, from two results of `transform`, where X_k = (Z_k ± Z_(-k)*)/2 up to a phase."""
    opposite = len(first) - k if k else 0
    x, x_opposite, y, y_opposite = load(first, k), load(first, opposite), load(second, k), load(second, opposite)
    sums = (x + x_opposite) * (y + y_opposite)
    return sums + times_i(x - x_opposite) * times_i(y - y_opposite)

"""The paper's RBM, one even filter on a ring, with its sweep, local energy and log-derivatives fused in one kernel.

It is the twin of `Sampler` and `RingFlips`, and takes a tile at a time, which stays in the processor's nearest cache.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from spinloom.core.threads import kernel, parallel_map
from spinloom.core.vectors import WIDTH, load, polynomial, store
from spinloom.nqs.montecarlo.couplings import Couplings, Field, Samples, fits_single
from spinloom.nqs.montecarlo.energy import FINE_TOLERANCE, ROUGH_TOLERANCE, Terms
from spinloom.nqs.montecarlo.kernels import draw_hidden_pairs, draw_spin, fast_tanh, fill_random, random_space
from spinloom.nqs.montecarlo.moves import near_couplings
from spinloom.nqs.montecarlo.sampling import Block
from spinloom.nqs.montecarlo.tiles import convolve, cross_spectrum, is_quick, plan, transform
from spinloom.nqs.rbm import RBM

_MOST_NEAR_AT_FIRST_ORDER = 14  # More of them take longer than the transforms of the second order.
_EIGHTH_ROOT_OF_EXP = tuple(np.float32(8.0**-n / math.factorial(n)) for n in range(6, -1, -1))
_ZERO = np.float32(0)


@dataclass(frozen=True)
class _Tiled(Samples):
    """Samples that are views of `tiles`, shaped (2, sites, columns), which the kernel updates in place."""

    tiles: np.ndarray

    @classmethod
    def of(cls, samples: Samples) -> "_Tiled":
        """An odd number of tiles, or all the rows of one would compete for one set of the cache."""
        chains, sites = samples.spins.values.shape
        tiles = np.zeros((2, sites, (-(-chains // WIDTH) | 1) * WIDTH), np.float32)
        spins, tanh = tiles.mT[:, :chains]
        spins[:], tanh[:] = samples.spins.values, samples.tanh.values
        return cls(Field(spins), Field(tanh), tiles)


class RingSampler:
    """Advances chains under an even filter. Like `Sampler`'s, they keep tanh θ between the steps of a gradient."""

    def __init__(self, terms: Terms, rbm: RBM, *, for_gradient: bool = False) -> None:
        self.terms, self.rbm, self._for_gradient = terms, rbm, for_gradient
        (weights,), scale = rbm.weights, terms.energy_scale
        tau = np.tanh(2 * weights)
        first_order, tolerance = for_gradient, ROUGH_TOLERANCE if for_gradient else FINE_TOLERANCE
        near = near_couplings(tau, 1 if first_order else 2, tolerance)
        if first_order and len(near) > _MOST_NEAR_AT_FIRST_ORDER:
            first_order, near = False, near_couplings(tau, 2, tolerance)
        amplitude = terms.amplitudes[0] * (-1 if rbm.sign_sites[0] else 1) / scale
        self._flips = (weights, tau, near, tau[near].astype(np.float32), amplitude, first_order)
        self._bonds = (terms.first_neighbours, (terms.first_zz / (2 * scale)).astype(np.float32))

    @staticmethod
    def suits(terms: Terms, rbm: RBM, *, for_gradient: bool = False) -> bool:
        """Whether it can serve a real, even filter without biases, and so a uniform Hamiltonian of flips."""
        return not terms.z.size and is_quick(rbm.visible) and fits_single(rbm, rough=for_gradient)

    def walk(self, block: Block, sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        """The local energies (sweeps, chains), and for a gradient those samples' rows in `FourierCoordinates`."""
        last = (self._for_gradient and block.last) or Couplings(self.rbm, rough=True).evaluate(block.spins)
        tiled = last if isinstance(last, _Tiled) else _Tiled.of(last)
        chains, sites = tiled.tanh.values.shape
        arguments = (tiled.tiles, -(-chains // WIDTH), block.stream, sweeps, self._for_gradient)
        energies, rows = _walk(*arguments, plan(sites), self._flips, self._bonds)
        block.spins, block.last = Field(tiled.spins.values), tiled if self._for_gradient else None
        scale = np.float64(self.terms.energy_scale)
        return scale * energies[:, :chains], rows[:, :, :chains].reshape(len(rows), sweeps * chains).T

    def energies(self, chains: list[Block], sweeps: int) -> np.ndarray:
        """The local energy after each sweep, shaped (sweeps, chains)."""
        return np.hstack(parallel_map(lambda block: self.walk(block, sweeps)[0], chains))


@kernel
def _sweep(
    tanh: np.ndarray, spins: np.ndarray, spin_spectrum: np.ndarray, random: np.ndarray, gains: np.ndarray, work: Any
) -> None:
    """Draw the hidden spins from `tanh`, then the visible ones, and renew `tanh`."""
    transform(draw_hidden_pairs(tanh, random, spins), spin_spectrum, work)
    convolve(spin_spectrum, gains, tanh, work)
    fields, drawn, uniform = tanh.ravel(), spins.ravel(), random[tanh.size :]
    for n in range(tanh.size):
        drawn[n] = draw_spin(fields[n], uniform[n])
    transform(spins, spin_spectrum, work)
    convolve(spin_spectrum, gains, tanh, work)
    for n in range(tanh.size):
        fields[n] = fast_tanh(fields[n])


@kernel
def _far_ratios(
    spins: np.ndarray, tanh: np.ndarray, spectrum: np.ndarray, rough: bool, gains: Any, ratios: np.ndarray, work: Any
) -> None:
    """The series of `RingFlips` to order 2, or 1 if `rough`, from the `spectrum` of `tanh`. That is overwritten."""
    convolve(spectrum, gains[1], ratios, work)
    second = load(tanh, 0) * _ZERO
    if rough:
        for site in range(len(tanh)):
            second = second + load(tanh, site) * load(tanh, site)
        second = second * gains[2, 0]
    else:
        for site in range(len(tanh)):
            store(work[3], site, load(tanh, site) * load(tanh, site))
        transform(work[3], spectrum, work)
        convolve(spectrum, gains[2], spectrum, work)
    for site in range(len(tanh)):
        logarithm = load(spins, site) * load(ratios, site) + (second if rough else load(spectrum, site))
        power = polynomial(_EIGHTH_ROOT_OF_EXP, logarithm)  # Good to 2e-6 at ±3; far couplings seldom add up to 1.
        for _ in range(3):
            power = power * power
        store(ratios, site, power)


@kernel
def _local_energies(spins: np.ndarray, tanh: np.ndarray, ratios: np.ndarray, flips: Any, bonds: Any) -> Any:
    """Multiply in the near couplings, and add up the sites by Kahan's method, which keeps all the digits."""
    (amplitude, near, near_tau), (neighbours, half_zz), sites = flips, bonds, len(spins)
    total = lost = load(spins, 0) * _ZERO
    for site in range(sites):
        spin, term = load(spins, site), load(ratios, site) * amplitude
        for n in range(len(near)):
            other = site + near[n]
            term = term - term * (spin * near_tau[n] * load(tanh, other - sites if other >= sites else other))
        for n in range(len(neighbours)):
            other = site + neighbours[n]
            term = term + spin * half_zz[n] * load(spins, other - sites if other >= sites else other)
        term, before = term - lost, total
        total = total + term
        lost = (total - before) - term
    return total


@kernel
def _gains(weights: np.ndarray, tau: np.ndarray, near: np.ndarray, work: Any) -> np.ndarray:
    """For `convolve`: the filters W, -τ and -τ²/2, the last two without the `near` couplings."""
    sites = len(weights)
    filters, gains = np.zeros((sites, WIDTH), np.float32), np.empty((3, sites), np.float32)
    for d in range(sites):
        filters[d, 0], filters[d, 1], filters[d, 2] = weights[d], -tau[d], -tau[d] * tau[d] / 2
    for d in near:
        filters[d, 1] = filters[d, 2] = 0
    transform(filters, work[3], work)
    for n in range(3):
        for k in range(sites):
            gains[n, k] = work[3][k, n] / sites
    return gains


@kernel
def _walk(
    state: np.ndarray, tiles: int, stream: np.ndarray, sweeps: int, for_gradient: bool, fft: Any, flips: Any, bonds: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Advance the spins and tanh θ in place, and measure. Chains run along the last axis of each array."""
    weights, tau, near, near_tau, amplitude, first_order = flips
    (_, sites, columns), all_spins, all_tanh = state.shape, state[0], state[1]
    chains, pitch, waves = tiles * WIDTH, columns // WIDTH, sites // 2 + 1 if for_gradient else 0
    energies, rows = np.empty((sweeps, chains), np.float32), np.empty((waves, sweeps, chains), np.float32)
    space = np.empty((6, sites + 1, WIDTH), np.float32)  # The extra row keeps the tiles out of each other's cache sets.
    spins, tanh, first, second = space[0, :-1], space[1, :-1], space[2, :-1], space[3, :-1]
    work = (fft[0], fft[1], space[4, :-1], space[5, :-1])
    random = random_space(2 * tanh.size)
    gains = _gains(weights, tau, near, work)
    for d in range(sites):
        amplitude /= math.sqrt(1 - tau[d] ** 2)  # cosh 2W
    for tile in range(tiles):
        for site in range(sites):
            store(tanh, site, load(all_tanh, site * pitch + tile))
        for sweep in range(sweeps):
            _sweep(tanh, spins, first, fill_random(stream, random), gains[0], work)
            transform(tanh, second, work)
            for k in range(waves):
                scale = np.float32((1 if k == 0 or 2 * k == sites else math.sqrt(2)) / (4 * sites))
                store(rows, (k * sweeps + sweep) * tiles + tile, cross_spectrum(first, second, k) * scale)
            _far_ratios(spins, tanh, second, first_order, gains, first, work)
            found = _local_energies(spins, tanh, first, (np.float32(amplitude), near, near_tau), bonds)
            store(energies, sweep * tiles + tile, found)
        for site in range(sites):
            store(all_spins, site * pitch + tile, load(spins, site))
            store(all_tanh, site * pitch + tile, load(tanh, site))
    return energies, rows

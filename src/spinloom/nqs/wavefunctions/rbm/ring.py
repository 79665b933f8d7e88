"""The paper's RBM, one even filter on a ring, with its sweep, local energy and log-derivatives fused in one kernel.

It is the twin of `RBMSampler` and `RingFlips`, and takes a tile at a time, which stays in the nearest cache.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from spinloom.core.threads import kernel
from spinloom.core.vectors import WIDTH, load, polynomial, store
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.blur import Blur
from spinloom.nqs.wavefunctions.chains import Block, fill_random, random_space
from spinloom.nqs.wavefunctions.protocol import Draws
from spinloom.nqs.wavefunctions.rbm.couplings import Couplings, Field, fits_single
from spinloom.nqs.wavefunctions.rbm.kernels import draw_hidden_pairs, draw_spin, fast_tanh
from spinloom.nqs.wavefunctions.rbm.local_energy import FINE_TOLERANCE, ROUGH_TOLERANCE
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.rbm.moves import near_couplings
from spinloom.nqs.wavefunctions.rbm.sampler import chains_per_block
from spinloom.nqs.wavefunctions.rbm.tiles import Plan, Workspace, convolve, cross_spectrum, is_quick, plan, transform

_MOST_NEAR_AT_FIRST_ORDER = 14  # More of them take longer than the transforms of the second order.
_EIGHTH_ROOT_OF_EXP = tuple(np.float32(8.0**-n / math.factorial(n)) for n in range(6, -1, -1))
_ZERO = np.float32(0)


class _Terms(NamedTuple):
    """The local energy at site 0, which stands for every site, in units of the excitation energy."""

    weights: np.ndarray
    tau: np.ndarray
    near: np.ndarray
    near_tau: np.ndarray
    first_order: bool
    amplitude: float
    neighbours: np.ndarray
    half_zz: np.ndarray


class RingSampler:
    """Advances chains under an even filter. Like `RBMSampler`'s, they keep tanh θ between the steps of a gradient."""

    def __init__(self, hamiltonian: Hamiltonian, rbm: RBM, *, for_gradient: bool = False) -> None:
        self.hamiltonian = hamiltonian
        self.wave_function = rbm
        self.chains_per_block = chains_per_block(rbm)
        self._for_gradient = for_gradient
        (weights,) = rbm.weights
        tau = np.tanh(2 * weights)
        tolerance = ROUGH_TOLERANCE if for_gradient else FINE_TOLERANCE
        first_order = for_gradient
        near = near_couplings(tau, 1 if first_order else 2, tolerance)
        if first_order and len(near) > _MOST_NEAR_AT_FIRST_ORDER:
            first_order = False
            near = near_couplings(tau, 2, tolerance)
        field, neighbours, half_zz, self._constant = _at_first_site(hamiltonian)
        amplitude = -field if rbm.sign_sites[0] else field
        near_tau = tau[near].astype(np.float32)
        self._terms = _Terms(weights, tau, near, near_tau, first_order, amplitude, neighbours, half_zz)

    @staticmethod
    def suits(hamiltonian: Hamiltonian, rbm: RBM, *, for_gradient: bool = False) -> bool:
        """Whether it can serve a real, even filter without biases."""
        return _is_served(hamiltonian) and rbm.sector.is_free and fits_single(rbm, rough=for_gradient)

    def sample(self, block: Block, sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        self.draw(block, sweeps)
        # The kernel leaves out s → -s, which the energy cannot see.
        block.spins = block.spins * np.where(block.random(len(block.spins)) < 0, -1, 1).astype(np.float32)[:, None]
        block.kept = block.cache = None
        return block.spins, np.ones(len(block.spins))

    def draw(self, block: Block, sweeps: int) -> Draws:
        """For a gradient, the rows are those of `FourierFamily`."""
        chains, sites = block.spins.shape
        tiles = block.cache if self._for_gradient and block.cache is not None else self._tiles(block)
        energies, rows = _walk(
            tiles, -(-chains // WIDTH), block.stream, sweeps, self._for_gradient, plan(sites), self._terms
        )
        block.spins, tanh = tiles.mT[:, :chains]
        block.kept, block.cache = (tanh, tiles) if self._for_gradient else (None, None)
        energies = np.float64(self.hamiltonian.excitation_energy) * energies[:, :chains] + self._constant
        return Draws(energies, None, [(rows[:, :, :chains].reshape(len(rows), sweeps * chains).T,)])

    def _tiles(self, block: Block) -> np.ndarray:
        """Spins and tanh θ, (2, sites, columns). With an even number of tiles, rows would fight for one cache set."""
        chains, sites = block.spins.shape
        tiles = np.zeros((2, sites, (-(-chains // WIDTH) | 1) * WIDTH), np.float32)
        spins, tanh = tiles.mT[:, :chains]
        spins[:] = block.spins
        if self._for_gradient and block.kept is not None:
            tanh[:] = block.kept
        else:
            tanh[:] = Couplings(self.wave_function, rough=True).evaluate(Field(block.spins)).tanh.values
        return tiles


@lru_cache(maxsize=4)
def _is_served(hamiltonian: Hamiltonian) -> bool:
    is_uniform_ring = hamiltonian.lattice.kind == "chain" and hamiltonian.translation_invariant
    is_ising = hamiltonian.is_ising and not hamiltonian.fields("Z").any()
    return is_uniform_ring and is_ising and is_quick(hamiltonian.sites) and Blur.if_needed(hamiltonian) is None


@lru_cache(maxsize=4)
def _at_first_site(hamiltonian: Hamiltonian) -> tuple[float, np.ndarray, np.ndarray, float]:
    """Its transverse field, its neighbours and half its couplings to them, all scaled; and the constant of H."""
    bonds, zz = hamiltonian.terms_of("ZZ")
    own = bonds[:, 0] == 0
    scale = hamiltonian.excitation_energy
    half_zz = (zz[own] / (2 * scale)).astype(np.float32)
    return float(hamiltonian.fields("X")[0] / scale), bonds[own, 1].astype(np.int64), half_zz, hamiltonian.constant


@kernel
def _sweep(
    tanh: np.ndarray,
    spins: np.ndarray,
    spin_spectrum: np.ndarray,
    random: np.ndarray,
    gains: np.ndarray,
    work: Workspace,
) -> None:
    """Draw the hidden spins from `tanh`, then the visible ones, and renew `tanh`."""
    transform(draw_hidden_pairs(tanh, random, spins), spin_spectrum, work)
    convolve(spin_spectrum, gains, tanh, work)
    fields = tanh.ravel()
    drawn = spins.ravel()
    uniform = random[tanh.size :]
    for n in range(tanh.size):
        drawn[n] = draw_spin(fields[n], uniform[n])
    transform(spins, spin_spectrum, work)
    convolve(spin_spectrum, gains, tanh, work)
    for n in range(tanh.size):
        fields[n] = fast_tanh(fields[n])


@kernel
def _far_ratios(
    spins: np.ndarray,
    tanh: np.ndarray,
    spectrum: np.ndarray,
    rough: bool,
    gains: np.ndarray,
    ratios: np.ndarray,
    work: Workspace,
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
            store(work.reverse, site, load(tanh, site) * load(tanh, site))
        transform(work.reverse, spectrum, work)
        convolve(spectrum, gains[2], spectrum, work)
    for site in range(len(tanh)):
        logarithm = load(spins, site) * load(ratios, site) + (second if rough else load(spectrum, site))
        power = polynomial(_EIGHTH_ROOT_OF_EXP, logarithm)  # Good to 2e-6 at ±3; far couplings seldom add up to 1.
        for _ in range(3):
            power = power * power
        store(ratios, site, power)


@kernel
def _local_energies(
    spins: np.ndarray, tanh: np.ndarray, ratios: np.ndarray, amplitude: np.float32, terms: _Terms
) -> Any:
    """Multiply in the near couplings, and add up the sites by Kahan's method, which keeps all the digits."""
    near = terms.near
    near_tau = terms.near_tau
    neighbours = terms.neighbours
    half_zz = terms.half_zz
    sites = len(spins)
    total = lost = load(spins, 0) * _ZERO
    for site in range(sites):
        spin = load(spins, site)
        term = load(ratios, site) * amplitude
        for n in range(len(near)):
            other = site + near[n]
            term = term - term * (spin * near_tau[n] * load(tanh, other - sites if other >= sites else other))
        for n in range(len(neighbours)):
            other = site + neighbours[n]
            term = term + spin * half_zz[n] * load(spins, other - sites if other >= sites else other)
        term = term - lost
        before = total
        total = total + term
        lost = (total - before) - term
    return total


@kernel
def _gains(weights: np.ndarray, tau: np.ndarray, near: np.ndarray, work: Workspace) -> np.ndarray:
    """For `convolve`: the filters W, -τ and -τ²/2, the last two without the `near` couplings."""
    sites = len(weights)
    filters = np.zeros((sites, WIDTH), np.float32)
    gains = np.empty((3, sites), np.float32)
    for d in range(sites):
        filters[d, 0], filters[d, 1], filters[d, 2] = weights[d], -tau[d], -tau[d] * tau[d] / 2
    for d in near:
        filters[d, 1] = filters[d, 2] = 0
    transform(filters, work.reverse, work)
    for n in range(3):
        for k in range(sites):
            gains[n, k] = work.reverse[k, n] / sites
    return gains


@kernel
def _walk(
    state: np.ndarray, tiles: int, stream: np.ndarray, sweeps: int, for_gradient: bool, fft: Plan, terms: _Terms
) -> tuple[np.ndarray, np.ndarray]:
    """Advance the spins and tanh θ in place, and measure. Chains run along the last axis of each array."""
    tau = terms.tau
    amplitude = terms.amplitude
    (_, sites, columns) = state.shape
    all_spins = state[0]
    all_tanh = state[1]
    chains = tiles * WIDTH
    pitch = columns // WIDTH
    waves = sites // 2 + 1 if for_gradient else 0
    energies = np.empty((sweeps, chains), np.float32)
    rows = np.empty((waves, sweeps, chains), np.float32)
    space = np.empty((6, sites + 1, WIDTH), np.float32)  # The extra row keeps the tiles out of each other's cache sets.
    spins, tanh, first, second = space[0, :-1], space[1, :-1], space[2, :-1], space[3, :-1]
    work = Workspace(fft.radices, fft.roots, space[4, :-1], space[5, :-1])
    random = random_space(2 * tanh.size)
    gains = _gains(terms.weights, tau, terms.near, work)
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
            _far_ratios(spins, tanh, second, terms.first_order, gains, first, work)
            found = _local_energies(spins, tanh, first, np.float32(amplitude), terms)
            store(energies, sweep * tiles + tile, found)
        for site in range(sites):
            store(all_spins, site * pitch + tile, load(spins, site))
            store(all_tanh, site * pitch + tile, load(tanh, site))
    return energies, rows

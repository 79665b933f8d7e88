"""Excitations of a large, uniform model of single flips, as local functions of the spins times its ground state.

With F = Σ_a c_a Σ_j e^(-ik·j) t_a(j), where each t_a is a product of z near the cell j, the best c for F·Ψ follow from
a small eigenproblem for each momentum (Feynman, Phys. Rev. 94, 262, with more than one mode). All momenta share their
samples, and the ground state's energy cancels in each sample, so the errors do not grow with the size.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.fft

from spinloom.core.progress import Progress
from spinloom.core.threads import parallel_map
from spinloom.nqs.bias import USUAL_GAP
from spinloom.nqs.sampling.equilibrium import equilibrate
from spinloom.nqs.sampling.ratios import Ratios
from spinloom.nqs.state import State
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.system.lattice import Lattice
from spinloom.nqs.system.signs import has_sign_problem
from spinloom.nqs.wavefunctions.chains import Block

_REACH = {1: 0, 2: 32, 3: 10, 4: 4, 5: 5}  # A product of so many spins takes the others from so many near sites.
_GROUPS = 16  # Of chains, for the errors.
_SWEEPS_BETWEEN_DRAWS = 4
_SPINS_AT_ONCE = 2**13  # In one group.
_SMALLEST_NORM = 1e-5  # Of a combination of products, relative to the largest. A smaller one is rounding or noise.


class Excitation(NamedTuple):
    """The `number`-th level of a `momentum`, which is odd or even under reversal if its `parity` is -1 or 1, not 0."""

    momentum: tuple[int, ...]
    parity: int
    number: int
    energy: float
    error: float
    bias: float


def suits(hamiltonian: Hamiltonian) -> bool:
    """Whether it is uniform, and its only moves flip each site alone, without a sign problem."""
    lengths = hamiltonian.connections.lengths
    flips_each_site = len(lengths) == lengths.sum() == hamiltonian.sites
    return flips_each_site and hamiltonian.translation_invariant and not has_sign_problem(hamiltonian)


def excitations(state: State, depth: int, samples: int, seed: int, progress: Progress) -> list[Excitation]:
    """The lowest `depth` levels of each parity and momentum above the ground `state`. Of ±k, only one is given."""
    hamiltonian = state.hamiltonian
    lattice = state.hamiltonian.lattice
    is_even = hamiltonian.is_close(hamiltonian.moved(np.arange(hamiltonian.sites), flipped=True))
    products = _products(lattice)
    families: dict[int, list[tuple[int, ...]]] = {1: [], -1: []} if is_even else {0: []}
    for sites in products:
        families[(-1) ** len(sites) if is_even else 0].append(sites)
    moments = _moments(state, list(families.values()), samples, seed, progress)
    half_shape = (*lattice.shape[:-1], lattice.shape[-1] // 2 + 1)
    found = []
    for (parity, members), sums in zip(families.items(), moments, strict=True):
        is_inner = np.array([products[each] for each in members])
        for index, momentum in enumerate(np.ndindex(half_shape)):
            if momentum <= tuple(-np.array(momentum) % lattice.shape) or 0 < 2 * momentum[-1] < lattice.shape[-1]:
                levels = _levels(sums[:, :, index], is_inner, state, depth)
                found += [Excitation(momentum, parity, number, *each) for number, each in enumerate(levels)]
    return found


def _products(lattice: Lattice) -> dict[tuple[int, ...], bool]:
    """Sets of sites, one for all its translations, and whether each lies within half of its reach."""
    found: dict[tuple[int, ...], bool] = {}
    centred = (lattice.cells + (np.array(lattice.shape) - 1) // 2) % lattice.shape - (np.array(lattice.shape) - 1) // 2
    for anchor, distances in enumerate(lattice.distances(np.arange(lattice.sites_per_cell))):
        places = np.column_stack([centred, np.arange(lattice.sites) % lattice.sites_per_cell - anchor])
        ahead = [
            site for site in distances.argsort(kind="stable").tolist() if places[site].tolist() > [0] * places.shape[1]
        ]
        for size, reach in _REACH.items():
            for others in combinations(ahead[:reach], size - 1):
                found[anchor, *others] = set(others) <= set(ahead[: (reach + 1) // 2])
    return found


def _moments(
    state: State, families: list[list[tuple[int, ...]]], samples: int, seed: int, progress: Progress
) -> list[np.ndarray]:
    """For each family, the sums of F†F, F†G and G†G, shaped (groups, 3, momenta, products + 1, products + 1).

    G = (H - E) F Ψ/Ψ. The last product is the constant, which stands for the ground state itself.
    """
    hamiltonian = state.hamiltonian
    lattice = state.hamiltonian.lattice
    connections = hamiltonian.connections
    axes = range(2, 2 + len(lattice.shape))
    sampler = state.wave_function.sampler(hamiltonian)
    ratios = Ratios(state.wave_function).of_moves(connections)
    translations = lattice.translated(lattice.cells[:: lattice.sites_per_cell])

    def sums(spins: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        hops = (connections.elements(spins) * ratios(spins)).real
        energies = (connections.diagonal(spins) + hops.sum(axis=0) - state.energy.mean).astype(np.float32)
        columns = np.ascontiguousarray(spins.T, np.float32)
        hops = hops.astype(np.float32)
        found = []
        for members in families:
            fields = np.ones((2, len(members) + 1, len(translations), len(spins)), np.float32)
            fields[1, -1] = energies
            for number, sites in enumerate(members):
                where = translations[:, sites]
                fields[0, number] = columns[where].prod(axis=1)
                fields[1, number] = fields[0, number] * (energies - 2 * hops[where].sum(axis=1))
            fields *= np.sqrt(weights, dtype=np.float32)
            waves = scipy.fft.rfftn(fields.reshape(2, -1, *lattice.shape, len(spins)), axes=axes, norm="ortho")
            f, g = waves.reshape(2, len(members) + 1, -1, len(spins)).swapaxes(1, 2)
            found.append(np.array([f.conj() @ f.mT, f.conj() @ g.mT, g.conj() @ g.mT], complex))
        return found

    def draw(block: Block) -> tuple[np.ndarray, np.ndarray]:
        drawn = [sampler.sample(block, _SWEEPS_BETWEEN_DRAWS) for _ in range(at_once)]
        return np.stack([each[0] for each in drawn], axis=1), np.stack([each[1] for each in drawn], axis=1)

    chains = equilibrate(sampler, seed, progress)
    chain_total = sum(len(block.spins) for block in chains)
    at_once = max(1, _SPINS_AT_ONCE * _GROUPS // (chain_total * hamiltonian.sites))
    rounds = math.ceil(samples / (at_once * chain_total))
    totals: list[np.ndarray] = []
    for done in range(rounds):
        spins, weights = map(np.concatenate, zip(*parallel_map(draw, chains), strict=True))
        groups = zip(spins.reshape(_GROUPS, -1, hamiltonian.sites), weights.reshape(_GROUPS, -1), strict=True)
        by_family = [np.array(each) for each in zip(*parallel_map(lambda group: sums(*group), groups), strict=True)]
        totals = [old + new for old, new in zip(totals, by_family, strict=True)] if totals else by_family
        progress("Sampling the excitations", done + 1, rounds)
    return totals


def _levels(sums: np.ndarray, is_inner: np.ndarray, state: State, depth: int) -> list[tuple[float, float, float]]:
    """The energy, error and bias of the lowest levels, from the `sums` (groups, 3, ·, ·) of one momentum.

    The bias is what the variance implies, and what the outer products have gained, of which as much again may be left.
    """
    norms = sums[:, 0].sum(axis=0)
    # Take the ground state out of each product. At other momenta than 0 the constant vanishes.
    shares = norms[-1, :-1] / norms[-1, -1] if norms[-1, -1].real > 1e-6 * norms[0, 0].real else 0 * norms[-1, :-1]
    centring = np.vstack([np.eye(len(shares)), -shares])
    sums = centring.conj().T @ sums @ centring
    total = sums.sum(axis=0)
    energies, vectors = _lowest(total)
    inner_energies = _lowest(total[:, is_inner][:, :, is_inner])[0]
    found = []
    for energy, inner_energy, vector in zip(energies[:depth], inner_energies, vectors.T, strict=False):
        norm, first, second = (sums @ vector @ vector.conj()).real.T
        left_out = (first.sum() - first) / (norm.sum() - norm)
        variance = max(0, second.sum() / norm.sum() - energy**2 - state.energy.variance)
        bias = math.hypot(variance / (USUAL_GAP * state.hamiltonian.excitation_energy), (inner_energy - energy) / 2)
        found.append((float(energy), float(left_out.std() * math.sqrt(len(norm) - 1)), bias))
    return found


def _lowest(total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve F†G c = ω F†F c, without the combinations that have no norm."""
    sizes, directions = np.linalg.eigh(total[0])
    kept = sizes > _SMALLEST_NORM * sizes.max(initial=0)
    basis = directions[:, kept] / np.sqrt(sizes[kept])
    energies, vectors = np.linalg.eigh(basis.conj().T @ (total[1] + total[1].conj().T) @ basis / 2)
    return energies, basis @ vectors

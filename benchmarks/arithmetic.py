"""Each hot kernel's share of the processor's peak rate of multiply-adds, with AVX-512 and with AVX2.

Only the arithmetic of the formulas counts. The time also holds loads, shuffles, random numbers and Python.
Run as a script, this prints the rates for the instructions that Numba is told to use.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import llvmlite.binding
import networks
import numba
import numpy as np
import projected
import thermal
from harness import Kernel, Line, figure, timed
from steps import RING, SAMPLES

from spinloom import nqs
from spinloom.core.vectors import WIDTH, aligned, load, store
from spinloom.nqs.system.connections import Links
from spinloom.nqs.wavefunctions.chains import start_chains
from spinloom.nqs.wavefunctions.rbm.ring import RingSampler

HEADINGS = ("Kernel", "Precision", "AVX-512, Gflop/s", "Of the peak", "AVX2, Gflop/s", "Of the peak")
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
_SECONDS = 0.4


def shares():
    features = llvmlite.binding.get_host_cpu_features()
    with tempfile.TemporaryDirectory() as folder:
        ring = Path(folder, "ring.nc")
        nqs.train(RING).save(ring)
        wide = _in_child(ring, {}) if features.get("avx512f") else None
        narrow = _in_child(ring, AVX2 if features.get("avx2") else {})
    for number, kernel in enumerate(narrow):
        yield Line(HEADINGS, (kernel.name, kernel.precision, *_cells(wide, number), *_cells(narrow, number)))


def _in_child(ring, environment):
    printed = subprocess.check_output([sys.executable, __file__, ring], env=os.environ | environment)
    return [Kernel(*each) for each in json.loads(printed)]


def _cells(kernels, number):
    if kernels is None:
        return "", ""
    peak, kernel = kernels[0], kernels[number]
    rate = kernel.flops / kernel.seconds
    numbers_in_a_vector = np.dtype(peak.precision).itemsize / np.dtype(kernel.precision).itemsize
    return figure(rate / 1e9), f"{rate / (numbers_in_a_vector * peak.flops / peak.seconds):.0%}"


def _peak():
    """Independent chains of multiply-adds, as many as fit in the registers: 6 vectors with AVX2, and else 12."""

    def with_chains(count):
        @numba.njit
        def multiply_add(values, rounds):
            factor = load(values, 12)
            a, b, c, d = load(values, 0), load(values, 1), load(values, 2), load(values, 3)
            e, f, g, h = load(values, 4), load(values, 5), load(values, 6), load(values, 7)
            i, j, k, m = load(values, 8), load(values, 9), load(values, 10), load(values, 11)
            for _ in range(rounds):
                a, b, c = a * factor + factor, b * factor + factor, c * factor + factor
                d, e, f = d * factor + factor, e * factor + factor, f * factor + factor
                if count == 12:
                    g, h, i = g * factor + factor, h * factor + factor, i * factor + factor
                    j, k, m = j * factor + factor, k * factor + factor, m * factor + factor
            store(values, 0, a + b + c + d + e + f + g + h + i + j + k + m)

        values = aligned((13, WIDTH), np.float32)
        values[:] = 0.5
        rounds = 10**6
        seconds, _ = timed(lambda: multiply_add(values, rounds), _SECONDS)
        return Kernel("The peak: multiply-adds alone", 2 * WIDTH * count * rounds, seconds, "float32")

    return max(with_chains(6), with_chains(12), key=lambda each: each.flops / each.seconds)


def _factor_kernel(name, wave_function, flops_of_term, *, with_links=True, for_gradient=True):
    """The evaluation of all terms on 16 configurations. `flops_of_term` is a function of the links of one."""
    spins = projected.SECTOR.random_spins(16, projected.SITES, np.random.default_rng(0)).astype(np.float32)
    links = projected.J1J2.hamiltonian.connections.links(spins)[0] if with_links else Links.none(spins)
    values = np.tile(wave_function.terms.coefficients, (len(spins), 1))
    (evaluator,) = wave_function.evaluators
    seconds, product = timed(lambda: evaluator.multiply(spins, links, values, for_gradient), _SECONDS)
    flops = values.size * flops_of_term(len(links.chosen) / len(spins))
    return Kernel(name, flops, seconds, product.ratios.real.dtype.name)


def _projected_kernels():
    pairs = projected.J1J2.pair_product(projected.J1J2.first_pairs())
    n = projected.SITES // 2

    def with_exchanges(links):
        """Twice the rows of the elimination, and two scalar products for each exchange."""
        return 4 * n**3 + 4 * n * links

    def hidden_units(links):
        """Each takes a complex product for each down spin, and three and a sum for each exchange."""
        return projected.SITES * (6 * n + 20 * links)

    yield _factor_kernel("Pair product: elimination", pairs, lambda _: 2 * n**3, with_links=False)
    yield _factor_kernel("Pair product: with exchanges, in training", pairs, with_exchanges)
    yield _factor_kernel("Pair product: with exchanges, in measuring", pairs, with_exchanges, for_gradient=False)
    yield _factor_kernel("Projected complex RBM", projected.first_rbm(), hidden_units)


def _ring_step(state):
    """Six complex transforms of 5 L log₂ L serve two samples. The work on single sites does not count."""
    sites = RING.sites
    sampler = RingSampler(RING, state.rbm, for_gradient=True)
    (block,) = start_chains(np.ones((SAMPLES, sites)), np.random.SeedSequence(0), math.inf)
    seconds, _ = timed(lambda: sampler.draw(block, 1), _SECONDS)
    return Kernel("Ring: the samples of a step", SAMPLES * 15 * sites * math.log2(sites), seconds, "float32")


def _thermal_sweep(state):
    """A spin that flips adds its row of W to the other layer's fields. Each site takes three exponentials of 20."""
    weights = state.rbm.W
    sites = len(weights)
    visible, hidden = np.hsplit(thermal.equilibrium(weights, 32), 2)
    alignments = np.hstack([visible * (hidden @ weights.T), hidden * (visible @ weights)])
    flips = (1 - np.tanh(alignments / thermal.TEMPERATURE)).sum(axis=1).mean() / 2
    seconds, result = timed(lambda: nqs.thermal(state, [thermal.TEMPERATURE], method="gibbs", sweeps=2048), _SECONDS)
    return Kernel("Thermal sweep", result.dataset.sweeps.item() * sites * (2 * flips + 60), seconds, "float32")


if __name__ == "__main__":
    trained_ring = nqs.State.load(sys.argv[1])
    found = [_peak(), *_projected_kernels(), _ring_step(trained_ring), _thermal_sweep(trained_ring)]
    print(json.dumps([*found, *networks.kernels()], default=float))

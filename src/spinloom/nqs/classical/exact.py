"""Thermodynamics of a small classical RBM, summed over every configuration."""

import numpy as np
import scipy.special

from spinloom.core.threads import pieces
from spinloom.nqs.classical.moments import ThermalPoint, moments, quantities
from spinloom.nqs.wavefunctions.rbm.machine import RBM

_BLOCK = 2**16  # Fields held at once.


def sum_exactly(rbm: RBM, temperature: float) -> ThermalPoint:
    """Enumerate the visible spins; the hidden ones sum in closed form."""
    weights = rbm.W
    log_weights = []
    means = []
    # Without biases, s and -s are alike, so the last spin may stay up.
    for part in pieces(2 ** (rbm.visible - (not rbm.has_biases)), max(1, _BLOCK // rbm.hidden)):
        spins = 1.0 - 2 * (np.arange(part.start, part.stop)[:, None] >> np.arange(rbm.visible) & 1)
        size = abs(spins @ weights + rbm.b)
        biased = spins @ rbm.a
        odds = np.exp(-2 / temperature * size)  # Of a hidden spin opposing its field.
        opposed = odds / (1 + odds)
        log_weight = (biased + size.sum(axis=1)) / temperature + np.log1p(odds).sum(axis=1)
        energy = -biased - np.vecdot(size, 1 - 2 * opposed)
        variance = 4 * np.vecdot(size**2, opposed * (1 - opposed))
        log_weights.append(scipy.special.logsumexp(log_weight))
        means.append(moments(energy, variance, spins.mean(axis=1)) @ scipy.special.softmax(log_weight))
    mean = scipy.special.softmax(log_weights) @ np.array(means)
    values = quantities(mean, temperature, rbm.visible, rbm.visible + rbm.hidden)
    return ThermalPoint(values, dict.fromkeys(values, 0.0), "exact")

"""Quantax in single precision. Its dense RBM updates θ after each flip, and has no visible bias."""

import os
from itertools import count

import numpy as np
from exchange import descend, serve


def square_descent(model, side, parameter, start, target, cap, dtype, samples, rate, halving, shift, momentum, devices):
    """Train a dense RBM with as many hidden units as sites, on the periodic square lattice."""
    os.environ["JAX_NUM_CPU_DEVICES"] = str(devices)
    import equinox
    import jax
    import quantax as qtx

    dtype, sites = getattr(jax.numpy, dtype), side**2
    qtx.set_default_dtype(dtype)
    qtx.set_random_seed(0)
    qtx.sites.Square(side, Nparticles=None if model == "tfi" else (sites // 2, sites // 2))
    layer = (jax.numpy.asarray(start.T, dtype), jax.numpy.full(sites, 0.01, dtype))
    rbm = qtx.model.RBM_Dense(sites, dtype=dtype)
    rbm = equinox.tree_at(lambda rbm: (rbm.layers[0].weight, rbm.layers[0].bias), rbm, layer)
    # Without a chunk size it compiles again at every step, since the number of connected states changes.
    state = qtx.state.Variational(rbm, max_parallel=(4096, samples, 4096))
    if model == "tfi":
        hamiltonian, moves = qtx.operator.Ising(h=parameter), qtx.sampler.LocalFlip
    else:
        hamiltonian, moves = qtx.operator.Heisenberg(msr=True), qtx.sampler.SpinExchange
    sampler = moves(state, samples, sweep_steps=sites)
    solver = qtx.optimizer.auto_shift_eig(rshift=0, ashift=shift)
    optimiser = qtx.optimizer.SPRING(state, hamiltonian, solver=solver, mu=momentum)
    rates = (2 * rate / (1 + done / halving) for done in count())  # NetKet's gradient has that 2 in it.

    def step():
        state.update(next(rates) * optimiser.get_step(sampler.sweep()))
        return float(optimiser.energy)

    def weights():
        layer = state.model.layers[0]
        return np.zeros(sites), np.array(layer.bias), np.array(layer.weight).T

    return descend(step, weights, target, cap)


if __name__ == "__main__":
    serve(square_descent)

"""Quantax, in single precision. Each generator takes SR steps for ever."""

import equinox
import jax.numpy as jnp
import numpy as np
import quantax as qtx
from exchange import serve, timed_steps

SIDE = 6


def _steps(state, hamiltonian, sampler, rate=0.0, shift=0.01, momentum=0.0, parameters=lambda: None):
    solver = qtx.optimizer.auto_shift_eig(rshift=0, ashift=shift)
    optimiser = qtx.optimizer.SPRING(state, hamiltonian, solver=solver, mu=momentum)

    def step():
        state.update(rate * optimiser.get_step(sampler.sweep()))
        state.get_params_flatten().block_until_ready()
        return {"energy": float(optimiser.energy.real), "parameters": parameters()}

    return timed_steps(step)


def _sampler(moves, state, spins):
    """A chain from each row of `spins`, with one proposal for each site between two samples."""
    chains, sites = spins.shape
    return moves(state, chains, sweep_steps=sites, thermal_steps=0, initial_spins=jnp.asarray(spins))


def _heisenberg(lattice, j2, marshall):
    """The Hamiltonian and its space group."""
    filling = (SIDE**2 // 2, SIDE**2 // 2)
    if lattice == "square":
        qtx.sites.Square(SIDE, Nparticles=filling)
        hamiltonian = qtx.operator.Heisenberg(J=[1.0, j2], n_neighbor=[1, 2], msr=marshall)
        point_group = qtx.symmetry.C4v()
    else:
        qtx.sites.Triangular(SIDE, Nparticles=filling)
        hamiltonian = qtx.operator.Heisenberg()
        point_group = qtx.symmetry.D6(center=(0, 0))
    return hamiltonian, qtx.symmetry.TransND() @ point_group


class SymmetricPair(qtx.model.SingletPair):
    """`F` holds the lower triangle of f, as on the other sides. In Quantax's gauge, row i carries a sign (-1)^i."""

    @property
    def F_full(self):
        rows, columns = np.indices((SIDE**2, SIDE**2))
        larger = np.maximum(rows, columns)
        return self.F[larger * (larger + 1) // 2 + np.minimum(rows, columns)] * (-1.0) ** rows


def pairs(lattice, j2, parameters, spins, rate, shift, momentum, chunks, **_):
    """The projected pair product, with low-rank updates."""
    qtx.set_default_dtype(jnp.float32)
    hamiltonian, group = _heisenberg(lattice, j2, marshall=False)
    model = SymmetricPair(jnp.eye(SIDE**2, dtype=jnp.float32))
    model = equinox.tree_at(lambda model: model.F, model, jnp.asarray(parameters, jnp.float32))
    state = qtx.state.Variational(model, symm=group, max_parallel=chunks)
    sampler = _sampler(qtx.sampler.SpinExchange, state, spins)
    yield from _steps(state, hamiltonian, sampler, rate, shift, momentum, lambda: np.asarray(state.model.F))


def projected_rbm(j2, weights, spins, chunks):
    """A complex RBM without biases on the square lattice, with Marshall's sign, at a rate of 0."""
    qtx.set_default_dtype(jnp.complex64)
    hamiltonian, group = _heisenberg("square", j2, marshall=True)
    model = qtx.model.RBM_Dense(weights.shape[1], use_bias=False, dtype=jnp.complex64)
    model = equinox.tree_at(lambda model: model.layers[0].weight, model, jnp.asarray(weights.T, jnp.complex64))
    state = qtx.state.Variational(model, symm=group, max_parallel=chunks)
    yield from _steps(state, hamiltonian, _sampler(qtx.sampler.SpinExchange, state, spins))


def ring(field, filters, b, biases, spins, chunks, **_):
    """The translation-invariant RBM on the Ising ring, at a rate of 0. It has no visible bias."""
    qtx.set_default_dtype(jnp.float32)
    alpha, sites = filters.shape
    qtx.sites.Chain(sites)
    model = qtx.model.RBM_Conv(alpha, use_bias=biases)
    kernel = np.roll(filters, (sites - 1) // 2, axis=1)[:, None]
    model = equinox.tree_at(lambda model: model.layers[1].weight, model, jnp.asarray(kernel, jnp.float32))
    if biases:
        model = equinox.tree_at(lambda model: model.layers[1].bias, model, jnp.asarray(b[:, None], jnp.float32))
    state = qtx.state.Variational(model, max_parallel=chunks)
    yield from _steps(state, qtx.operator.Ising(h=field), _sampler(qtx.sampler.LocalFlip, state, spins))


if __name__ == "__main__":
    serve(pairs, projected_rbm, ring)

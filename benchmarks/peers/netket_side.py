"""NetKet in single precision. Its documentation advises one JAX device for each core, which `devices` sets."""

import os
import warnings

from exchange import descend, serve, time_steps


def load(devices):
    os.environ.update(NETKET_ENABLE_X64="0", JAX_NUM_CPU_DEVICES=str(devices), NETKET_NO_TIPS="1")
    warnings.simplefilter("ignore")  # It warns of each array that single precision narrows.
    import netket

    return netket


def stepper(nk, hamiltonian, state, rate, **options):
    """One step of `VMC_SR.run`, without its logging and diagnostics."""
    driver = nk.driver.VMC_SR(hamiltonian, nk.optimizer.Sgd(rate), variational_state=state, **options)

    def step():
        import jax

        driver.reset_step()
        energy, update = driver.compute_loss_and_update()
        driver.update_parameters(update)
        jax.block_until_ready(state.parameters)
        return float(energy.mean.real)

    return step


def ring_step(a, b, weights, symmetric, spins, field, samples, chains, devices, chunk, seconds):
    """SR steps on the Ising ring from the given weights and spins. A rate of 0 lets the energies be compared."""
    nk = load(devices)
    graph = nk.graph.Chain(len(a))
    hilbert = nk.hilbert.Spin(0.5, len(a))
    if symmetric:
        model = nk.models.RBMSymm(
            graph.translation_group(), alpha=1, use_hidden_bias=False, use_visible_bias=False, param_dtype="float32"
        )
        parameters = {"Dense": {"kernel": weights[None, None, :, 0].astype("float32")}}
    else:
        model = nk.models.RBM(alpha=1, param_dtype="float32")
        dense = {"kernel": weights.astype("float32"), "bias": b.astype("float32")}
        parameters = {"Dense": dense, "visible_bias": a.astype("float32")}
    sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=chains)
    state = nk.vqs.MCState(sampler, model, n_samples=samples, n_discard_per_chain=0, seed=0, chunk_size=chunk or None)
    state.parameters = parameters
    state.sample()
    state.sampler_state = state.sampler_state.replace(σ=state.sampler_state.σ.at[:].set(spins))
    hamiltonian = nk.operator.IsingJax(hilbert, graph, h=field, J=-1.0, dtype="float32")
    return time_steps(stepper(nk, hamiltonian, state, 0.0, diag_shift=0.01), seconds)


def convolutional_step(shape, field, spins, chunk, seconds, **weights):
    """SR steps on the Ising model, of spinloom's `Convolutional` with the given weights, at a rate of 0."""
    nk = load(1)
    import flax.linen as nn
    import numpy as np

    shape, parameters = tuple(shape.tolist()), {"readout": {"kernel": weights["readout_weight"].T}}
    for name in ("first", "second"):
        kernel = np.moveaxis(weights[f"{name}_weight"], (0, 1), (-1, -2))
        parameters[name] = {"kernel": kernel, "bias": weights[f"{name}_bias"]}

    class Convolutional(nn.Module):
        @nn.compact
        def __call__(self, spins):
            hidden = spins.reshape(-1, *shape, 1).astype("float32")
            for name in ("first", "second"):
                *size, _, channels = parameters[name]["kernel"].shape
                hidden = nn.gelu(nn.Conv(channels, size, padding="CIRCULAR", name=name)(hidden), approximate=False)
            features = hidden.reshape(*spins.shape, -1).sum(-2)
            return nn.Dense(1, use_bias=False, name="readout")(features)[..., 0]

    graph = nk.graph.Grid(shape)
    hilbert = nk.hilbert.Spin(0.5, graph.n_nodes)
    sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=len(spins))
    state = nk.vqs.MCState(
        sampler, Convolutional(), n_samples=len(spins), n_discard_per_chain=0, seed=0, chunk_size=chunk or None
    )
    state.parameters = parameters
    state.sample()
    state.sampler_state = state.sampler_state.replace(σ=state.sampler_state.σ.at[:].set(spins))
    hamiltonian = nk.operator.IsingJax(hilbert, graph, h=field, J=-1.0, dtype="float32")
    return time_steps(stepper(nk, hamiltonian, state, 0.0, diag_shift=0.01), seconds)


def square_descent(model, side, parameter, start, target, cap, dtype, samples, rate, halving, shift, momentum, devices):
    """Train a dense RBM with as many hidden units as sites, on the periodic square lattice."""
    nk = load(devices)
    import jax.numpy as jnp

    graph = nk.graph.Square(side)
    hilbert = nk.hilbert.Spin(0.5, side**2, total_sz=None if model == "tfi" else 0)
    if model == "tfi":
        hamiltonian = nk.operator.IsingJax(hilbert, graph, h=parameter, J=-1.0, dtype="float32")
        sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=samples)
    else:
        hamiltonian = nk.operator.Heisenberg(hilbert, graph, dtype="float32").to_jax_operator()
        sampler = nk.sampler.MetropolisExchange(hilbert, graph=graph, n_chains=samples)
    rbm = nk.models.RBM(alpha=1, param_dtype=dtype, kernel_init=lambda *_: jnp.asarray(start, dtype))
    state = nk.vqs.MCState(sampler, rbm, n_samples=samples, n_discard_per_chain=0, seed=0, sampler_seed=1)

    def weights():
        return state.parameters["visible_bias"], state.parameters["Dense"]["bias"], state.parameters["Dense"]["kernel"]

    step = stepper(
        nk, hamiltonian, state, lambda done: rate / (1 + done / halving), diag_shift=shift, momentum=momentum
    )
    return descend(step, weights, target, cap)


if __name__ == "__main__":
    serve(ring_step, convolutional_step, square_descent)

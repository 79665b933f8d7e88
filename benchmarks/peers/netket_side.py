"""NetKet, in single precision. Each generator takes SR steps for ever at a rate of 0, so that energies compare."""

import os
import warnings

os.environ.update(NETKET_ENABLE_X64="0", NETKET_NO_TIPS="1")
warnings.simplefilter("ignore")  # It warns of each array that single precision narrows.

import flax.linen as nn  # noqa: E402
import jax  # noqa: E402
import netket as nk  # noqa: E402
import numpy as np  # noqa: E402
from exchange import serve, timed_steps  # noqa: E402


def _steps(hamiltonian, sampler, model, parameters, spins, chunk):
    """Those of `VMC_SR.run`, without its logging and diagnostics. A chain starts from each row of `spins`."""
    state = nk.vqs.MCState(
        sampler, model, variables={"params": parameters}, n_samples=len(spins), n_discard_per_chain=0, chunk_size=chunk
    )
    state.sampler_state = state.sampler_state.replace(σ=state.sampler_state.σ.at[:].set(spins))
    rate = nk.optimizer.Sgd(0.0)
    # These Jacobians fit in memory, so it need not work them out more than once.
    driver = nk.driver.VMC_SR(hamiltonian, rate, variational_state=state, diag_shift=0.01, on_the_fly=False)

    def step():
        driver.reset_step()
        energy, update = driver.compute_loss_and_update()
        driver.update_parameters(update)
        jax.block_until_ready(state.parameters)
        return {"energy": float(energy.mean.real)}

    return timed_steps(step)


def _ising_steps(graph, field, model, parameters, spins, chunk):
    hilbert = nk.hilbert.Spin(0.5, graph.n_nodes)
    hamiltonian = nk.operator.IsingJax(hilbert, graph, h=field, J=-1.0, dtype="float32")
    sampler = nk.sampler.MetropolisLocal(hilbert, n_chains=len(spins))
    return _steps(hamiltonian, sampler, model, parameters, spins, chunk)


def ring(field, filters, a, b, biases, spins, chunks):
    """The translation-invariant RBM on the Ising ring."""
    alpha, sites = filters.shape
    graph = nk.graph.Chain(sites)
    model = nk.models.RBMSymm(
        graph.translation_group(), alpha=alpha, use_hidden_bias=biases, use_visible_bias=biases, param_dtype="float32"
    )
    parameters = {"Dense": {"kernel": filters[:, None].astype("float32")}}
    if biases:
        parameters["Dense"]["bias"] = b.astype("float32")
        parameters["visible_bias"] = np.array([a], "float32")
    yield from _ising_steps(graph, field, model, parameters, spins, chunks)


def projected_rbm(j2, weights, spins, chunks):
    """A complex RBM without biases on the square lattice, with Marshall's sign, summed over the space group."""
    graph = nk.graph.Square(6, max_neighbor_order=2)
    hilbert = nk.hilbert.Spin(0.5, graph.n_nodes, total_sz=0)
    hamiltonian = nk.operator.Heisenberg(hilbert, graph, J=[1.0, j2], sign_rule=[True, False], dtype="float32")
    rbm = nk.models.RBM(alpha=1, use_hidden_bias=False, use_visible_bias=False, param_dtype="complex64")
    model = nk.nn.blocks.SymmExpSum(rbm, graph.space_group())
    parameters = {"module": {"Dense": {"kernel": weights.astype("complex64")}}}
    sampler = nk.sampler.MetropolisExchange(hilbert, graph=graph, n_chains=len(spins))
    yield from _steps(hamiltonian.to_jax_operator(), sampler, model, parameters, spins, chunks)


def convolutional(shape, field, weights, spins, chunks):
    """The twin of spinloom's `Convolutional`, with its PyTorch `weights`, on the Ising model."""
    parameters = {"readout": {"kernel": weights["readout.weight"].T}}
    for name in ("first", "second"):
        kernel = np.moveaxis(weights[f"{name}.weight"], (0, 1), (-1, -2))
        parameters[name] = {"kernel": kernel, "bias": weights[f"{name}.bias"]}

    class Convolutional(nn.Module):
        @nn.compact
        def __call__(self, spins):
            hidden = spins.reshape(-1, *shape, 1).astype("float32")
            for name in ("first", "second"):
                *size, _, channels = parameters[name]["kernel"].shape
                hidden = nn.gelu(nn.Conv(channels, size, padding="CIRCULAR", name=name)(hidden), approximate=False)
            features = hidden.reshape(*spins.shape, -1).sum(-2)
            return nn.Dense(1, use_bias=False, name="readout")(features)[..., 0]

    yield from _ising_steps(nk.graph.Grid(shape), field, Convolutional(), parameters, spins, chunks)


if __name__ == "__main__":
    serve(ring, projected_rbm, convolutional)

"""THRML's block Gibbs sampler, compiled once and mapped over the chains."""

import time

import jax
import jax.numpy as jnp
import numpy as np
from exchange import serve
from thrml import Block, SamplingSchedule, SpinNode, sample_states
from thrml.models import IsingEBM, IsingSamplingProgram


def sample(weights, temperature, start, sweeps, draws):
    """Draw from chains that begin at the rows of `start`, visible spins first, with `sweeps` between two draws."""
    visible, hidden = ([SpinNode() for _ in range(size)] for size in weights.shape)
    edges = [(i, j) for i in visible for j in hidden]
    fields, beta = jnp.zeros(start.shape[1]), jnp.array(1 / temperature)
    model = IsingEBM(visible + hidden, edges, fields, jnp.array(weights.ravel()), beta)
    program = IsingSamplingProgram(model, [Block(visible), Block(hidden)], clamped_blocks=[])
    schedule = SamplingSchedule(n_warmup=sweeps, n_samples=draws, steps_per_sample=sweeps)

    def chain(key, state):
        return sample_states(key, program, schedule, jnp.split(state, [len(visible)]), [], [Block(visible)])[0]

    arguments = (jax.random.split(jax.random.key(0), len(start)), jnp.array(start > 0))
    compiled = jax.jit(jax.vmap(chain)).lower(*arguments).compile()
    began = time.process_time()
    drawn = np.asarray(compiled(*arguments))
    yield {"seconds": time.process_time() - began, "visible": 2 * drawn.astype(np.int8) - 1}


if __name__ == "__main__":
    serve(sample)

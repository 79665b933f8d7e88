"""dwave-samplers, through its compiled core, so that no time goes into building models and sample sets."""

import time

import numpy as np
from dwave.samplers.sa.simulated_annealing import simulated_annealing
from exchange import serve


def sample(weights, temperature, start, sweeps, draws):
    """Draw from chains that begin at the rows of `start`, visible spins first, with `sweeps` between two draws."""
    visible, hidden = np.indices(weights.shape).reshape(2, -1)
    couplings = (visible.tolist(), (hidden + len(weights)).tolist(), (-weights.ravel()).tolist())
    fields, beta = [0.0] * start.shape[1], [1 / temperature]
    states, drawn = start.astype(np.int8), []
    began = time.process_time()
    for seed in range(1, draws + 1):
        states, _ = simulated_annealing(len(states), fields, *couplings, sweeps, beta, seed, states.copy())
        drawn.append(states[:, : len(weights)])
    yield {"seconds": time.process_time() - began, "visible": np.stack(drawn, axis=1)}


if __name__ == "__main__":
    serve(sample)

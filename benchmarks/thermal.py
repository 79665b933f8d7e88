"""The RBM as a classical Ising system, against dwave-samplers and THRML."""

from functools import partial

import numpy as np
from harness import CORES, Row, agreement, ask, one_core, timed

from spinloom import nqs

TEMPERATURE = 0.7
PRECISION = 0.01
# The best settings found: for the sweep rate, and for the time to a specific heat.
SWEEPING = {"dwave": {"chains": 8, "sweeps": 1000, "draws": 2}, "thrml": {"chains": 32, "sweeps": 100, "draws": 2}}
MEASURING = {"dwave": {"chains": 128, "sweeps": 10, "draws": 80}, "thrml": {"chains": 64, "sweeps": 1, "draws": 800}}


def specific_heat():
    state = nqs.train(nqs.tfi("chain:256", 0.9))
    weights, thermal = state.rbm.W, partial(nqs.thermal, state, [TEMPERATURE])
    start = _equilibrium(weights, 128)

    def run(peer, chains, **settings):
        return ask(peer, "sample", weights=weights, temperature=TEMPERATURE, start=start[:chains], **settings)

    with one_core():
        seconds, swept = timed(partial(thermal, method="gibbs", sweeps=2048))
        our_sweep = seconds / swept.dataset.sweeps.item()
        sweeps = {
            peer: run(peer, **settings)["seconds"] / np.prod([*settings.values()])
            for peer, settings in SWEEPING.items()
        }
    ours, result = timed(partial(thermal, precision=PRECISION))
    heat = result.dataset.isel(temperature=0)
    for peer, settings in MEASURING.items():
        drawn = run(peer, **settings)
        value, error = _heat(drawn["visible"], weights)
        same = agreement(float(heat.specific_heat), float(heat.specific_heat_error), value, error)
        # The error falls as the root of the time. dwave-samplers has one thread, so it is credited with one run a core.
        theirs = drawn["seconds"] * (error / (PRECISION * value)) ** 2 / (CORES if peer == "dwave" else 1)
        yield Row("Thermal sweep, ring of 256, one core", our_sweep, peer, sweeps[peer], 10, *same)
        yield Row("Specific heat to 1%, ring of 256", ours, peer, theirs, 20, *same)


def _equilibrium(weights, chains):
    """Starts for the peers from plain block Gibbs, so that they pay for no burn-in."""
    rng, visible = np.random.default_rng(0), np.ones((chains, len(weights)))

    def draw(field):
        return np.where(rng.uniform(-1, 1, field.shape) < np.tanh(field / TEMPERATURE), 1.0, -1.0)

    for _ in range(500):
        hidden = draw(visible @ weights)
        visible = draw(hidden @ weights.T)
    return np.hstack([visible, hidden])


def _heat(visible, weights):
    """C and its jackknife error from (chains, draws, N) spins. The hidden layer is summed, as it is on our side."""

    def moments(spins):
        theta = spins @ weights
        tanh = np.tanh(theta / TEMPERATURE)
        mean, variance = (theta * tanh).sum(axis=1), (theta**2 * (1 - tanh**2)).sum(axis=1)
        return mean.mean(), (mean**2 + variance).mean()

    chains = np.array([moments(spins) for spins in visible])
    energy, square = ((chains.sum(axis=0) - chains) / (len(chains) - 1)).T
    left_out = (square - energy**2) / (sum(weights.shape) * TEMPERATURE**2)
    return left_out.mean(), left_out.std() * np.sqrt(len(chains) - 1)

"""The RBM as a classical Ising system, against dwave-samplers and THRML."""

import numpy as np
import rivals
from harness import Answer, against_fastest, timed
from steps import RING

from spinloom import nqs

TEMPERATURE = 0.7
PRECISION = 0.01
# The best settings found. There are so many `sweeps` between two `draws`.
SETTINGS = {
    "dwave-samplers": {"chains": 128, "sweeps": 10, "draws": 80},
    "THRML": {"chains": 64, "sweeps": 1, "draws": 800},
}


def specific_heat():
    state = nqs.train(RING)
    weights = state.rbm.W
    start = equilibrium(weights, 128)

    def answer(rival, chains, **settings):
        """The error falls as the root of the time."""
        drawn = rivals.ask(rival, "sample", weights=weights, temperature=TEMPERATURE, start=start[:chains], **settings)
        value, error = _heat(drawn["visible"], weights)
        return Answer(drawn["seconds"] * (error / (PRECISION * value)) ** 2, value, error)

    seconds, result = timed(lambda: nqs.thermal(state, [TEMPERATURE], precision=PRECISION))
    heat = result.dataset.isel(temperature=0)
    ours = Answer(seconds, float(heat.specific_heat), float(heat.specific_heat_error))
    theirs = {rival: answer(rival, **settings) for rival, settings in SETTINGS.items()}
    yield against_fastest("Specific heat to 1%, ring of 256", ours, theirs, 20)


def equilibrium(weights, chains):
    """Visible and then hidden spins from plain block Gibbs. From these, the rivals pay for no burn-in."""
    rng = np.random.default_rng(0)
    visible = np.ones((chains, len(weights)))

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

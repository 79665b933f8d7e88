"""Small graphs for the tests of dynamics, schedules, exports and decoding."""

import numpy as np

from spinloom import xy


def random_graph(seed=0, spins=12, pull=1.5, **more):
    """Three inputs, then spins that each read three earlier ones. A `pull` towards phase 0 keeps the margins wide."""
    random, builder = np.random.default_rng(seed), xy.GraphBuilder()
    made = list(builder.inputs([0, 1, 2], scale=0.8))
    builder.watch(made, 0.0, 2.0)
    for number in range(spins):
        builder.layer = "early" if number < spins // 2 else "late"
        weights = random.uniform(-0.6, 0.6, 3)
        made += list(builder.combine([random.choice(made, 3, replace=False)], weights, pull + 0.3j - weights.sum()))
    return builder.build(made[-2:], carrier=0.1, scale=[2.0, -3.0], offset=[0.5, 0.0], **more)


def samples(count, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 3))

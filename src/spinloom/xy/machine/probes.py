"""Stand-in samples for a graph, when the user gives none."""

import numpy as np

from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.simulation import Machine

PROBES = 64


def probe_samples(graph: SpinGraph, seed: int = 0) -> np.ndarray:
    """Flat samples, uniform over the middle half of each input's range. An unwatched input's range is a whole turn."""
    if graph.input_vocabulary:
        return np.random.default_rng(seed).integers(graph.input_vocabulary, size=(PROBES, graph.n_features))
    centre, width = graph.limits(graph.input_spin)
    phase = centre + np.minimum(width, np.pi) * np.random.default_rng(seed).uniform(-0.5, 0.5, (PROBES, len(centre)))
    varying = graph.input_scale != 0
    rows = np.zeros((PROBES, graph.n_features))
    rows[:, graph.input_index[varying]] = (phase - graph.input_offset)[:, varying] / graph.input_scale[varying]
    return rows


def typical_margin(graph: SpinGraph) -> np.ndarray:
    """The mean margin of each working spin over the probes. Using the samples would make one row depend on another."""
    return np.asarray(Machine(graph).states(probe_samples(graph), graph.working_spin).margin.mean(axis=0))

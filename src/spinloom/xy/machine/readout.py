"""The scale and the offset with which each output is read."""

from dataclasses import replace

import numpy as np

from spinloom.xy.graph import SpinGraph

FEWEST_FOR_A_LINE = 30


def best_line(outputs: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope and offset that best turn each column of `outputs` into the `wanted` one. Few rows change nothing."""
    if len(np.unique(wanted, axis=0)) < FEWEST_FOR_A_LINE:
        return np.ones(1), np.zeros(1)
    swing = outputs - outputs.mean(axis=0)
    target = wanted - wanted.mean(axis=0)
    slope = np.clip(((swing * target).sum(axis=0) + 1e-300) / ((swing**2).sum(axis=0) + 1e-300), 0.5, 2)
    return slope, wanted.mean(axis=0) - slope * outputs.mean(axis=0)


def read_through(graph: SpinGraph, slope: np.ndarray, offset: np.ndarray) -> SpinGraph:
    """The `graph` with each output y turned into `slope` · y + `offset`."""
    return replace(graph, output_scale=slope * graph.output_scale, output_offset=slope * graph.output_offset + offset)

"""The input spins of a trained graph: which are worth building, and the range in which they hold."""

from dataclasses import replace

import numpy as np

from spinloom.xy.data.tails import feature_extremes, ordinary_limits
from spinloom.xy.graph import SpinGraph


def without_idle_inputs(graph: SpinGraph) -> SpinGraph:
    """The `graph`, which watches nothing yet, less the input spins whose links were all rounded to 0."""
    is_read = np.isin(graph.input_spin, graph.source)
    if is_read.all() or not is_read.any():
        return graph
    is_kept = ~np.isin(np.arange(graph.n_spins), graph.input_spin[~is_read])
    new_index = np.cumsum(is_kept) - 1
    kept = np.flatnonzero(is_kept)
    return graph.rewired(
        graph.drive[kept][:, kept],
        new_index,
        input_spin=new_index[graph.input_spin[is_read]],
        input_index=graph.input_index[is_read],
        input_scale=graph.input_scale[is_read],
        input_offset=graph.input_offset[is_read],
        layer=graph.layer[kept],
        site=graph.site[kept] if len(graph.site) else graph.site,
    )


def watched(graph: SpinGraph, rows: np.ndarray, room: float) -> SpinGraph:
    """The `graph`, with limits on its inputs that pass rows like these flat `rows`, and `room` times their range."""
    low, high = feature_extremes(rows)
    least, most = ordinary_limits(rows[:20_000], graph.n_features)
    is_bounded = (low < rows.min(axis=0)).any() or (high > rows.max(axis=0)).any()  # As pixels are.
    low, high = low - room * (high - low), high + room * (high - low)
    limits = np.array([low, high] if is_bounded else [np.minimum(low, least), np.maximum(high, most)])
    phase = graph.encode(limits)
    return replace(
        graph, watch_spin=graph.input_spin, watch_phase=phase.mean(axis=0), watch_width=0.5001 * np.ptp(phase, axis=0)
    )

"""The window of distances over which the tail of the weights is averaged, in training and in analysis."""

import numpy as np

TAIL_BEGINS = 7 / 8  # Of the largest distance: on a ring, Nomura's L/2 - L/16 ≤ d ≤ L/2 + L/16.


def in_tail(distances: np.ndarray) -> np.ndarray:
    """Which of the distances from one site to all sites, along the last axis, lie in the tail. The largest does."""
    return np.asarray(distances >= TAIL_BEGINS * distances.max(axis=-1, keepdims=True) - 1e-9)

"""Choose some of many rows."""

import math

import numpy as np


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """At `most` so many of the `rows`, spread evenly over all."""
    return rows[:: max(1, math.ceil(len(rows) / most))]


def in_range(values: np.ndarray, beyond: np.ndarray) -> np.ndarray:
    """The rows of `values` that are not `beyond` a graph's range, or all if there are no others."""
    return values if beyond.all() else values[~beyond]

"""How far beyond some samples the next ones from the same source may fall."""

import math

import numpy as np

STRAY_SHARE = 1e-3  # Of the ordinary rows, which may have some value beyond the limits.
TAIL = 8  # Samples, from which the fall of each tail is judged.


def ordinary_limits(values: np.ndarray, features: int) -> tuple[np.ndarray, np.ndarray]:
    """The low and the high limit of each column of `values`, which is shaped (samples, columns).

    The columns follow from so many `features`, which is how many ways a row has to stray.

    Each tail is taken to fall as e^(-d/s), with s the mean excess of its last samples. A new value then lies over d
    beyond the extreme of n samples with the chance e^(-d/s) / n. A bounded column has a small s, and gets little room.
    """
    count, columns = values.shape
    tail = max(1, min(TAIL, count // 4))
    ends = np.partition(values, [tail, count - 1 - tail], axis=0).astype(float)
    lowest = ends[:tail]
    highest = ends[-tail:]
    decays = math.log(max(2 * min(columns, features) / (count * STRAY_SHARE), math.e))
    return (
        lowest.min(axis=0) - decays * (ends[tail] - lowest.mean(axis=0)),
        highest.max(axis=0) + decays * (highest.mean(axis=0) - ends[-1 - tail]),
    )


def feature_extremes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each feature in `rows`. Pixels share theirs: a dark one may yet light up."""
    low = rows.min(axis=0).astype(float)
    high = rows.max(axis=0).astype(float)
    if are_pixels(low, high):
        return np.full(len(low), low.min()), np.full(len(high), high.max())
    return low, high


def are_pixels(low: np.ndarray, high: np.ndarray) -> bool:
    """Whether features with these extremes, `low` and `high`, look like the pixels of an image: most span one range."""
    width = high - low
    return bool(width.any() and np.median(width[width > 0]) >= 0.75 * (high.max() - low.min()))

"""Rows like the user's, as many as are wanted, for a model to answer."""

import numpy as np

from spinloom.xy.data.tails import feature_extremes, ordinary_limits

BLUR = 0.25  # The most noise on a question, in standard deviations of each feature.
BEYOND = 0.05  # How far a question may pass the samples, as a share of each feature's range, unless its tail is longer.
STRETCHED = 0.15  # The share of the questions that move away from the mean, ...
MOST_STRETCH = 1.7  # by up to this factor.
MOST_FOR_THE_TAILS = 40_000  # Samples.


def questions_like(seen: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """So many, `count`, of the flat rows `seen`, each mixed with another and blurred by a `random` amount.

    Half move a little along the line to the other. The rest turn towards it about the mean, which keeps the covariance
    of the samples and fills the gaps between them, however many features there are.
    """
    centred = (seen - seen.mean(axis=0)).astype(np.float32)
    first, second = centred[random.integers(len(seen), size=(2, count))]
    towards = random.triangular(-0.2, 0, 0.6, (count, 1)).astype(np.float32)
    blur = random.uniform(0, BLUR, (count, 1)).astype(np.float32) * random.standard_normal(first.shape, np.float32)
    low, high = feature_extremes(seen)
    is_turned = random.random((count, 1)) < 0.5
    angle = random.uniform(-np.pi / 4, np.pi / 4, (count, 1)).astype(np.float32)
    own, other = np.where(is_turned, np.cos(angle), 1 - towards), np.where(is_turned, np.sin(angle), towards)
    stretch = np.where(random.random((count, 1)) < STRETCHED, random.uniform(1, MOST_STRETCH, (count, 1)), 1)
    questions = seen.mean(axis=0) + stretch * (own * first + other * second) + blur * seen.std(axis=0)
    least, most = ordinary_limits(seen[:MOST_FOR_THE_TAILS], seen.shape[1])
    room = BEYOND * (high - low)
    return np.asarray(np.clip(questions, np.minimum(low - room, least), np.maximum(high + room, most)))

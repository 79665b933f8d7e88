"""Stochastic gradient descent, as the spins, the digital baseline and a device all use it."""

import math
from collections.abc import Iterator

import numpy as np

from spinloom.core.threads import kernel

BATCH = 64
WARM_UP = 0.1  # The share of the steps in which the learning rate rises.
_SPARE_NORMALS = 2**18


class Adam:
    """Adam (Kingma and Ba, 2015), which changes one array in place.

    Args:
        values: A contiguous array of parameters.
        pace: Its learning rate, over the one that `step` is given.
    """

    def __init__(self, values: np.ndarray, pace: float = 1.0) -> None:
        self._values = values.reshape(-1)
        self._moments = np.zeros((2, values.size), values.dtype)
        self._pace = pace
        self._steps = 0

    def step(self, gradient: np.ndarray, rate: float) -> None:
        """Move each value by about `rate` against its `gradient`, which has the values' shape."""
        self._steps += 1
        unbiased = math.sqrt(1 - 0.99**self._steps) / (1 - 0.9**self._steps)
        flat = np.ascontiguousarray(gradient, self._values.dtype).reshape(-1)
        _step(self._values, flat, self._moments, self._values.dtype.type(self._pace * rate * unbiased))


@kernel
def _step(values: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rate: float) -> None:
    mean = moments[0]
    square = moments[1]
    for index in range(len(values)):
        slope = gradient[index] + np.float32(1e-15)  # Keeps the moments of an idle value from becoming subnormal.
        mean[index] += np.float32(0.1) * (slope - mean[index])
        square[index] += np.float32(0.01) * (slope * slope - square[index])
        values[index] -= rate * mean[index] / (np.sqrt(square[index]) + np.float32(1e-8))


def one_cycle(done: float) -> float:
    """The learning rate over its peak, when the share `done` of the steps is: a linear rise, then half a cosine."""
    if done < WARM_UP:
        return 0.05 + 0.95 * done / WARM_UP
    return (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2


def batches(rows: int, random: np.random.Generator, size: int = BATCH) -> Iterator[np.ndarray]:
    """Yield `size` numbers of the `rows` at a time, for ever, in a fresh `random` order for each pass."""
    waiting = np.zeros(0, int)
    while True:
        while len(waiting) < size:
            waiting = np.append(waiting, random.permutation(rows))
        yield waiting[:size]
        waiting = waiting[size:]


class Normals:
    """Unit normals for training noise: windows on one long draw, since fresh ones would cost as much as the step.

    Args:
        random: Draws the numbers and the windows.
    """

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._pool = np.zeros(0, np.float32)

    def __call__(self, *shape: int) -> np.ndarray:
        """A view of this `shape`, in single precision. Do not change it."""
        size = math.prod(shape)
        if len(self._pool) < 2 * size + _SPARE_NORMALS:
            self._pool = self._random.standard_normal(2 * size + _SPARE_NORMALS, np.float32)
        start = int(self._random.random() * (len(self._pool) - size))
        return self._pool[start : start + size].reshape(shape)

"""The top of a curve that is known at a few points."""

import math

import numpy as np

from spinloom.core.estimates import Estimate

_RESAMPLES = 1000


def locate_peak(x: np.ndarray, y: np.ndarray, error: np.ndarray) -> tuple[Estimate, Estimate]:
    """The place and height of the parabola through the highest point and its neighbours.

    Their errors combine the scatter of resampled curves with the `_coarseness` of the grid.
    """
    if not 0 < y.argmax() < y.size - 1:
        return Estimate(math.nan, math.nan), Estimate(math.nan, math.nan)
    curves = np.vstack([y, y + error * np.random.default_rng(0).normal(size=(_RESAMPLES, y.size))])
    near = curves[:, 1:-1].argmax(axis=1)[:, None] + np.arange(3)
    (x0, x1, x2), (y0, y1, y2) = x[near].T, np.take_along_axis(curves, near, axis=1).T
    rise, fall = (y1 - y0) / (x1 - x0), (y2 - y1) / (x2 - x1)
    curvature = (fall - rise) / (x2 - x0)
    place = np.clip((x0 + x1 - rise / curvature) / 2, x0, x2)
    height = y0 + (place - x0) * (rise + curvature * (place - x1))
    across, up = _coarseness(x, y, place[0], height[0])
    return (
        Estimate(place[0], math.hypot(np.std(place - place[0]), across)),
        Estimate(height[0], math.hypot(np.std(height - height[0]), up)),
    )


def _coarseness(x: np.ndarray, y: np.ndarray, place: float, height: float) -> tuple[float, float]:
    """How far the top moves when a fourth point, on either side, makes the parabola a cubic.

    Without one, the top may be anywhere near the highest point.
    """
    top = int(y.argmax())
    fours = [slice(start, start + 4) for start in (top - 2, top - 1) if 0 <= start <= y.size - 4]
    if not fours:
        return (x[2] - x[0]) / 4, y[1] - y.min()
    between = np.append(np.linspace(x[top - 1], x[top + 1], 1001), place)
    cubics = np.array([np.polynomial.Polynomial.fit(x[four], y[four], 3)(between) for four in fours])
    return abs(between[cubics.argmax(axis=1)] - place).max(), abs(cubics.max(axis=1) - height).max()

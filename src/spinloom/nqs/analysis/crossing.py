"""Where the Binder ratios of two sizes cross, which marks a continuous transition."""

import math
from typing import TYPE_CHECKING

import numpy as np

from spinloom.core.estimates import Estimate

if TYPE_CHECKING:
    import xarray as xr

_RESAMPLINGS = 400
_POINTS_IN_GAP = 201
_NONE = Estimate(math.nan, math.nan)


def binder_crossing(scan: "xr.Dataset", along: str) -> Estimate:
    """That of the two largest sizes, in a `scan` over the size, the axis `along` and perhaps `seed`.

    Its error holds the resampled noise, the doubt about the curves between the points, and, with three sizes or more,
    how far the crossing has moved since the pair before. It is NaN unless the curves surely cross.
    """
    order = (scan["binder"].dims[0], along, ...)
    values, errors, biases = (
        scan[name].transpose(*order).values.reshape(len(scan["binder"]), scan.sizes[along], -1)
        for name in ("binder", "binder_error", "binder_bias")
    )
    means = values.mean(axis=2)
    errors = np.hypot(errors.mean(axis=2) / math.sqrt(values.shape[2]), biases.mean(axis=2))
    pairs = [slice(last - 1, last + 1) for last in range(1, len(means))][::-1]
    found = [_crossing(scan[along].values.astype(float), means[pair], errors[pair]) for pair in pairs[:2]]
    if not found:
        return _NONE
    return Estimate(found[0].mean, math.hypot(found[0].error, np.nan_to_num(found[0].mean - found[-1].mean)))


def _crossing(places: np.ndarray, curves: np.ndarray, errors: np.ndarray) -> Estimate:
    """Of two `curves`, shaped (2, places): between the two points at which they most surely lie on opposite sides."""
    from scipy.interpolate import PchipInterpolator

    known = np.isfinite(curves + errors).all(axis=0)
    places = places[known]
    curves = curves[:, known]
    errors = errors[:, known]
    scores = (curves[1] - curves[0]) / np.hypot(*errors).clip(1e-12)
    if not len(places) or scores.max() < 2 or scores.min() > -2:
        return _NONE
    ends = np.sort([scores.argmax(), scores.argmin()])
    fine = np.linspace(places[ends[0]], places[ends[1]], _POINTS_IN_GAP * (ends[1] - ends[0]))

    def zero(apart: np.ndarray) -> np.ndarray:
        """The length over which the curves keep their first order, which stays steady if they cross more than once."""
        return np.asarray(fine[0] + np.ptp(fine) * (apart * scores[ends[0]] > 0).mean(axis=-1))

    noisy = curves + errors * np.random.default_rng(0).normal(size=(_RESAMPLINGS, *curves.shape))
    smooth = zero(np.diff(PchipInterpolator(places, noisy, axis=2)(fine), axis=1)[:, 0])
    straight = zero(np.interp(fine, places, curves[1] - curves[0]))
    # Two points say nothing of how the curves bend, so they may cross anywhere between them.
    bending = smooth.mean() - straight if len(places) > 2 else np.ptp(places) / math.sqrt(12)
    return Estimate(float(smooth.mean()), math.hypot(smooth.std(), bending))

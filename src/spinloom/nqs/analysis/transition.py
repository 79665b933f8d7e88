"""Where the tail of the weights collapses as the transverse field grows."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spinloom.core.estimates import Estimate

if TYPE_CHECKING:
    import xarray as xr

_SMALLEST_TAIL = 0.03  # N·W_tail below this, or a difference in it, is no sign of order.


def scaled_tails(scan: "xr.Dataset") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields from 0 up, and N·W_tail with its error, from a scan over `field` and perhaps `seed` alone."""
    scan = scan.where(scan["field"] >= 0).dropna("field", how="all", subset=["w_tail"]).sortby("field")
    tail, error = (
        scan[name].transpose("field", ...).values * int(scan["sites"]) for name in ("w_tail", "w_tail_error")
    )
    tail, error = (array.reshape(scan.sizes["field"], scan.sizes.get("seed", 1)) for array in (tail, error))
    seeds = np.isfinite(tail).sum(axis=1)
    variance = np.maximum(np.nansum(error**2, axis=1) / seeds**2, np.nanvar(tail, axis=1) / np.maximum(1, seeds - 1))
    return scan["field"].values, np.nanmean(tail, axis=1), np.sqrt(variance)


class Fall(NamedTuple):
    """Two neighbouring fields, and the rate at which the tail falls between them at the least."""

    low: float
    high: float
    rate: float


def steepest_fall(field: np.ndarray, tail: np.ndarray, error: np.ndarray) -> Fall | None:
    """Where the tail surely falls fastest, or None if it does not collapse within the range."""
    if field.size < 2 or (tail - 3 * error).max() < _SMALLEST_TAIL or tail[-1] > tail.max() / 3:
        return None
    rates = (-np.diff(tail) - np.hypot(error[1:], error[:-1])) / np.diff(field)
    index = int(rates.argmax())
    return Fall(float(field[index]), float(field[index + 1]), float(rates[index]))


def collapse_field(field: np.ndarray, tail: np.ndarray, error: np.ndarray) -> Estimate:
    """The centre and the spread of the fields at which the tail falls at least half as fast as it ever does.

    A jump so gets the uncertainty of the gap between two fields, and a crossover that of its width. The noise in the
    tails is resampled. The result is NaN if the tail does not collapse within the range.
    """
    if steepest_fall(field, tail, error) is None:
        return Estimate(math.nan, math.nan)
    middle = (field[1:] + field[:-1]) / 2
    width = np.diff(field)
    drops = -np.diff(tail + error * np.random.default_rng(0).normal(size=(2000, field.size)))
    rates = drops / width
    share = (drops * (2 * rates >= rates.max(axis=1, keepdims=True))).sum(axis=0)
    mean = float(np.average(middle, weights=share))
    return Estimate(mean, math.sqrt(np.average((middle - mean) ** 2 + width**2 / 12, weights=share)))


def competing(scan: "xr.Dataset") -> "xr.DataArray":
    """True at each point of a scan where two branches have converged to different tails."""
    tail, error = (scan[name].where(scan["branch_converged"] == 1) for name in ("branch_w_tail", "branch_w_tail_error"))
    error = error.fillna(0)
    return (tail - 2 * error).max("branch") - (tail + 2 * error).min("branch") > _SMALLEST_TAIL / scan["sites"]

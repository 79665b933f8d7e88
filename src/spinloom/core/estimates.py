"""Means of Monte Carlo series, with error bars that account for autocorrelation."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

LARGEST_R_HAT = 1.1


@dataclass(frozen=True)
class Estimate:
    """A mean and its standard error.

    `autocorrelation_time` is the number of draws worth one independent draw, so it is 1 without correlation.
    `r_hat` compares the halves of all chains; it is near 1 when they all sample one distribution.
    """

    mean: float
    error: float
    variance: float = math.nan
    autocorrelation_time: float = math.nan
    r_hat: float = math.nan

    @property
    def mixed(self) -> bool:
        """Whether the chains agree well enough for the error bar to be trusted."""
        return not self.r_hat > LARGEST_R_HAT

    def __str__(self) -> str:
        return with_error(self.mean, self.error)


def with_error(value: float, error: float) -> str:
    """Write `value ± error`, to the second digit of the error."""
    if not 0 < error < math.inf:
        return f"{value:.6g} ± 0" if error == 0 else f"{value:.6g}"
    size = max(abs(value), error)
    if not 1e-5 <= size < 1e7 and math.isfinite(size):
        power = math.floor(math.log10(size))
        return f"({with_error(value / 10.0**power, error / 10.0**power)})e{power}"
    decimals = min(12, max(0, 1 - math.floor(math.log10(error))))
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"


def with_errors(data: "xr.Dataset", name: str) -> list[str]:
    """Write each value of a variable with its NAME_error. Exact values stand alone."""
    pairs = zip(data[name].values, data[f"{name}_error"].values, strict=True)
    return [with_error(value, error) if error else f"{value:.6f}" for value, error in pairs]


def estimate(series: np.ndarray) -> Estimate:
    """Estimate the mean of `series`, shaped (chains, draws), from independent chains."""
    return RunningMoments.of(series).estimate()


@dataclass(frozen=True)
class RunningMoments:
    """The mean and variance of each half of each chain, shaped (2, chains): all that an `Estimate` needs.

    Chains are independent, so the scatter of their means gives the error whatever the autocorrelation within them.
    """

    mean: np.ndarray
    variance: np.ndarray
    draws: int  # In each half.

    @classmethod
    def of(cls, series: np.ndarray) -> "RunningMoments":
        """Summarise a series shaped (chains, draws), dropping the first draw of an odd number."""
        chains, draws = series.shape
        halves = series[:, draws % 2 :].reshape(chains, 2, -1).swapaxes(0, 1)
        return cls(halves.mean(axis=2, dtype=float), halves.var(axis=2, dtype=float), draws // 2)

    def estimate(self) -> Estimate:
        within = float(self.variance.mean())
        between = float(self.mean.var(ddof=1))
        variance = within + float(self.mean.var())
        chain_means = self.mean.mean(axis=0) if self.mean.shape[1] > 1 else self.mean[:, 0]
        error = float(chain_means.std(ddof=1)) / math.sqrt(chain_means.size)
        mean = float(self.mean.mean())
        if variance <= (1e-7 * mean) ** 2:  # A constant, up to single-precision rounding.
            return Estimate(mean, error, variance, 1.0, 1.0)
        # Halves, not whole chains, give the time: a drift cancels in the mean of a chain but not in its halves.
        time = max(1.0, self.draws * between / variance)
        unbiased_within = within * self.draws / max(1, self.draws - 1)
        r_hat = math.sqrt((within + between) / unbiased_within) if within > 0 else math.inf
        return Estimate(mean, error, variance, time, r_hat)

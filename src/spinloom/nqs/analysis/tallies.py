"""Weighted sums of estimators, kept apart for each independent chain or population, and their jackknife."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spinloom.nqs.analysis.estimators import Estimators, Quantities

SPINS_AT_ONCE = 2**15
_FINER = "finer "


@dataclass(frozen=True)
class Findings:
    """The `values`, `errors` and `biases` of observables, facts `about` their sampling, and any `doubts`."""

    values: Quantities
    errors: Quantities
    biases: Quantities
    about: dict[str, Any]
    doubts: list[str] = field(default_factory=list)


class Tally:
    """Only sums are kept, so memory does not grow with the samples.

    Beside each unit's own sums stand the totals under other weights, which describe nearby wave functions.
    """

    def __init__(self) -> None:
        self._own: Quantities = {}
        self._others: Quantities = {}

    def add(self, values: Quantities, weights: np.ndarray) -> None:
        """Add `values` (units · samples, …) with `weights` (1 + other weightings, units, samples).

        Each name keeps its own sum of weights, in a last column, so names may come with different samples.
        """
        _, units, samples = weights.shape
        for name, rows in values.items():
            table = np.ones((units * samples, rows.size // (units * samples) + 1))
            table[:, :-1] = rows.reshape(len(table), -1)
            table[weights[0].ravel() == 0] = 0  # At a node, a local value is not finite.
            own = (weights[0][:, None] @ table.reshape(units, samples, -1))[:, 0]
            self._own[name] = self._own.get(name, 0) + own
            self._others[name] = self._others.get(name, 0) + weights[1:].reshape(-1, len(table)) @ table

    def add_finer(self, values: Quantities, weights: np.ndarray) -> None:
        """Add `values` that are also known on many more samples, with `weights` (units, samples).

        Their means and errors then come from these, and only their drifts from the samples of `add`.
        """
        self.add({_FINER + name: rows for name, rows in values.items()}, weights[None])

    @classmethod
    def beside(cls, tallies: Sequence["Tally"]) -> "Tally":
        """That of the units of all `tallies`."""
        joined = cls()
        for name in tallies[0]._own:
            joined._own[name] = np.concatenate([each._own[name] for each in tallies])
            joined._others[name] = np.sum([each._others[name] for each in tallies], axis=0)
        return joined

    def __add__(self, later: "Tally") -> "Tally":
        joined = Tally()
        joined._own = {name: self._own.get(name, 0) + sums for name, sums in later._own.items()}
        joined._others = {name: self._others.get(name, 0) + sums for name, sums in later._others.items()}
        return joined

    @property
    def units(self) -> int:
        return len(next(iter(self._own.values())))

    def unit_means(self, name: str) -> np.ndarray:
        """Each unit's own mean of a number."""
        sums = self._own[name]
        return np.asarray(sums[:, 0] / np.where(sums[:, 1] > 0, sums[:, 1], np.nan))

    def means(self, *comparisons: "Tally", names: Sequence[str] = ()) -> Quantities:
        """For the `names`, or for all, rows of means.

        They are those of everything, of all but each unit, under the other weights, and of each of the `comparisons`.
        """
        found = {}
        for name in names or self._own:
            own = self._own[name]
            total = own.sum(axis=0)
            compared = [each._own[name].sum(axis=0) for each in comparisons]
            sums = np.vstack([total, total - own if len(own) > 1 else total, self._others[name], *compared])
            found[name] = sums[:, :-1] / sums[:, -1:]
        for name in [each for each in found if _FINER + each in found]:
            finer = found.pop(_FINER + name)
            coarse = found[name]
            found[name] = np.vstack([finer, finer[0] + coarse[len(finer) :] - coarse[0]])
        return found

    def error(self, rows: np.ndarray) -> np.ndarray:
        """The jackknife error of any function of `means`, from its `rows`."""
        return np.asarray(rows[1 : 1 + self.units].std(axis=0) * math.sqrt(self.units - 1))

    def drifts(self, rows: np.ndarray) -> np.ndarray:
        """How far any function of `means` moves under each other weighting and in each comparison."""
        return np.asarray(abs(rows[1 + self.units :] - rows[0]))


def add_samples(
    tally: Tally,
    estimators: Estimators,
    spins: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    factors: Callable[[np.ndarray, Quantities], np.ndarray] | None = None,
) -> None:
    """Add `spins` (units, samples, sites) with `weights` as `Tally.add` takes them, times any `factors`."""
    units, samples, sites = spins.shape
    rows = spins.reshape(-1, sites).astype(np.float32)
    with np.errstate(all="ignore"):  # An overflow becomes one of the doubts.
        values = estimators(rows, estimators.query.random_origins(len(rows), rng))
        if factors:
            weights = weights * factors(rows, values).reshape(-1, units, samples)
        tally.add(values, weights)
        if estimators.query.region is None:
            return
        # Units pair up for the purity. A pair counts for its first unit alone, so that they stay independent.
        first = slice(0, units - 1, 2)
        second = slice(1, units, 2)
        by_unit = rows.reshape(spins.shape)
        purities = np.zeros((units, samples))
        pair_weights = np.zeros_like(weights)
        swapped = estimators.purity(by_unit[first].reshape(-1, sites), by_unit[second].reshape(-1, sites))
        purities[first] = swapped.reshape(-1, samples)
        pair_weights[:, first] = weights[:, first] * weights[:, second]
        tally.add({"purity": purities.ravel()}, pair_weights)

"""The range of every feature and weighted sum on the user's samples, widened where they say too little."""

from dataclasses import dataclass

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.threads import parallel_map, pieces
from spinloom.xy.network.layers import Network

WORK = 1e9  # Multiply-adds that calibration may spend, beyond the first 32 samples.
MOST_VALUES = 2**21  # Of the samples, which show what is usual.
PINNED = 1e-3  # The range of a whole number that must not change.


@dataclass(frozen=True)
class Span:
    """The extremes seen, and `least`: the radius that the sources could give a sum that happened to stay quiet."""

    low: np.ndarray
    high: np.ndarray
    least: np.ndarray

    def __getitem__(self, units: np.ndarray) -> "Span":
        return Span(self.low[units], self.high[units], self.least[units])

    @property
    def centre(self) -> np.ndarray:
        """The middle of each range."""
        return np.asarray((self.low + self.high) / 2)

    def radius(self, centre: np.ndarray | float) -> np.ndarray:
        """How far each sum goes from a `centre`, and at least `least`."""
        return np.asarray(np.maximum(np.maximum(self.high - centre, centre - self.low), self.least))


@dataclass(frozen=True)
class Calibration:
    """Spans of the features, and of each operand of each layer."""

    features: Span
    sums: list[list[Span]]


def affordable(network: Network, rows: np.ndarray, most: int, work: float = WORK) -> np.ndarray:
    """The first of the `rows`: at `most` so many, and as many as a `network` evaluates in `work` multiply-adds."""
    return rows[: affordable_count(network, most, work)]


def affordable_count(network: Network, most: int, work: float) -> int:
    """How many rows a `network` evaluates in `work` multiply-adds: at least 32, unless the `most` is less."""
    return min(most, max(32, int(work / (network.n_weights + 20 * network.n_units))))


def calibrate(network: Network, rows: np.ndarray, rough: bool) -> Calibration:
    """Measure a `network` on `rows`, flat samples in random order.

    On `rough` hardware a range that is too wide costs accuracy, so quiet values are widened less.
    """
    features = _token_span(network) if network.tokens else _feature_span(network, rows, rough)
    values, *operands = _extremes(network, affordable(network, rows, len(rows)))
    spread = np.maximum(np.ptp(values, axis=0) / 2, 1e-3 * np.abs(values).max(axis=0))  # Even a steady unit has errors.
    spread[: network.n_features] = features.radius(features.centre)
    seen = iter(operands)
    sums = []
    for layer, _, units in network.sites():
        spans = []
        for operand in layer.operands:
            low, high = next(seen)
            least = np.sqrt(operand.weighed((operand.matrix.data * spread[operand.matrix.indices]) ** 2))
            least = np.clip((high - low).max() / 2, least / 16, least)
            spans.append(Span(low, high, np.where(least > 0, least, np.abs(high) + 1e-30)))
        spread[units] = np.maximum(spread[units], layer.primitive.least_spread(spans, rough))
        sums.append(spans)
    return Calibration(features, sums)


def _extremes(network: Network, rows: np.ndarray) -> list[np.ndarray]:
    """The least and the greatest value, shaped (2, units): of all units, and then of each operand of each layer."""

    def of_piece(piece: slice) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            values, sums = network.evaluate(rows[piece])
        return [_ends(array, axis=1) for array in (values, *(operand for layer in sums for operand in layer))]

    first, *others = network.pieces(len(rows))
    found = of_piece(first)
    for group in pieces(len(others), 8):
        found = [_ends(np.vstack(each), 0) for each in zip(found, *parallel_map(of_piece, others[group]), strict=True)]
    if not all(np.abs(array).max() < 1e100 for array in found):
        raise InputError("Expected the model's values to stay below 1e100 on these samples; they overflow.")
    return found


def _ends(values: np.ndarray, axis: int) -> np.ndarray:
    return np.array([values.min(axis), values.max(axis)])


def outliers(rows: np.ndarray) -> list[str]:
    """A sentence that names the farthest value in flat `rows`, if it stretches its feature's range a hundredfold."""
    low, middle, high = np.quantile(rows[:: 1 + rows.size // MOST_VALUES].astype(float), [0.05, 0.5, 0.95], axis=0)
    usual = np.where(high > low, high - low, np.inf)
    stretch = np.maximum(rows.max(axis=0) - middle, middle - rows.min(axis=0)) / usual
    feature = stretch.argmax()
    row = np.abs(rows[:, feature] - middle[feature]).argmax()
    text = (
        f"Ranges follow the extremes of the samples, and value {feature} of row {row} is {rows[row, feature]:g} where "
        f"most lie from {low[feature]:.3g} to {high[feature]:.3g}. Leave out any rows that are not typical."
    )
    return [text] if stretch[feature] > 100 else []


def _token_span(network: Network) -> Span:
    """A token that cannot occur in its place gets so narrow a range that a row which has it there is flagged."""
    high = np.where(network.possible_tokens, 1.0, PINNED)
    return Span(np.zeros(len(high)), high, high / 2)


def _feature_span(network: Network, rows: np.ndarray, rough: bool) -> Span:
    """Features that look like the pixels of an image share one range: a corner dark so far may yet light up."""
    low, high = rows.min(axis=0).astype(float), rows.max(axis=0).astype(float)
    width = high - low
    hull = high.max() - low.min()
    if not width.any():
        raise InputError("Expected calibration samples that differ, to show the range of the inputs; all are equal.")
    typical = float(np.median(width[width > 0]))
    alike = typical >= hull / 2
    wanted = (
        np.full(len(width), hull) if alike else np.where(width > 0, width, np.minimum(typical, 2 * np.abs(low) + 2))
    )
    if rough:  # Widen no feature so far that its noise would drown the others.
        matrices = (sums.matrix for layer in network.layers for sums in layer.operands)
        squares = (np.bincount(np.minimum(one.indices, len(width)), one.data**2, len(width) + 1) for one in matrices)
        weight = np.sqrt(sum(squares, np.zeros(len(width) + 1))[:-1]) + 1e-100
        wanted = np.clip(4 * np.sqrt(np.mean((weight * width) ** 2)) / weight, np.maximum(width, 1e-6 * wanted), wanted)
    wanted[list(network.settings)] = PINNED
    start = (low + high - wanted) / 2
    if alike:
        start = np.clip(start, low.min(), high.max() - wanted)
    return Span(start, start + wanted, wanted / 2)

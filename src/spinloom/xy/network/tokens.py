"""Samples of tokens, which enter as one-hot features. Any function of one token is linear in these."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from spinloom.xy.graph import MAX_COUPLINGS
from spinloom.xy.network.layers import Affine


class Tokens:
    """`counts` says how many tokens there can be in each place of a flat sample."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.counts = np.array(counts, int)
        self.width = int(self.counts.max(initial=0))

    def numbers(self) -> Affine:
        """The number of the token in each place."""
        places = np.arange(len(self.counts))
        return self._linear(places, np.broadcast_to(np.arange(self.width, dtype=float), (len(places), self.width)), 0)

    def tables(self, operands: Sequence[Affine]) -> tuple[np.ndarray, list[np.ndarray]] | None:
        """The place that each row of the `operands` depends on, and their values, each shaped (rows, tokens).

        None if a row depends on more than one token. A token that cannot occur gets the value for token 0.
        """
        rows = len(operands[0])
        columns = np.concatenate([sums.matrix.indices for sums in operands])
        if columns.max(initial=0) >= len(self.counts) * self.width or rows * self.width > MAX_COUPLINGS // 4:
            return None
        row = np.concatenate([np.repeat(np.arange(rows), sums.fan_in) for sums in operands])
        place = np.zeros(rows, int)
        place[row] = columns // self.width
        if (place[row] != columns // self.width).any():
            return None
        tables = []
        for sums in operands:
            by_token = (sums.matrix.data, sums.matrix.indices % self.width, sums.matrix.indptr)
            table = sparse.csr_array(by_token, (rows, self.width)).toarray() + sums.bias[:, None]
            tables.append(np.where(self._can_occur(place), table, table[:, :1]))
        return place, tables

    def tabulated(
        self, function: Callable[[list[np.ndarray]], np.ndarray], operands: Sequence[Affine]
    ) -> Affine | None:
        """A `function` of the `operands`, row by row, as weighted sums. None if a row depends on several tokens."""
        found = self.tables(operands)
        if found is None:
            return None
        place, tables = found
        values = np.asarray(function(tables), float)
        usual = np.quantile(values, 0.5, axis=1, method="lower")  # As the bias, it leaves a mask few weights.
        return self._linear(place, values, usual)

    def one_hot(self, sums: Affine, categories: np.ndarray) -> Affine | None:
        """For each of the `sums` in turn, whether it equals each of the `categories`. None as for `tabulated`."""
        found = self.tables([sums])
        if found is None:
            return None
        place, (table,) = found
        order = np.argsort(categories)
        category = order[np.searchsorted(categories, table, sorter=order).clip(max=len(order) - 1)]
        row, token = np.nonzero((categories[category] == table) & self._can_occur(place))
        entries = row * len(order) + category[row, token], place[row] * self.width + token
        shape = len(sums) * len(order), len(self.counts) * self.width
        return Affine(sparse.csr_array((np.ones(len(row)), entries), shape), np.zeros(shape[0]))

    def _can_occur(self, place: np.ndarray) -> np.ndarray:
        return np.asarray(np.arange(self.width) < self.counts[place, None])

    def _linear(self, place: np.ndarray, values: np.ndarray, bias: np.ndarray | float) -> Affine:
        bias = np.broadcast_to(bias, len(place)).astype(float)
        weights = sparse.csr_array(np.where(self._can_occur(place), values - bias[:, None], 0))
        columns = (weights.indices + np.repeat(place * self.width, np.diff(weights.indptr))).astype(np.int32)
        shape = len(place), len(self.counts) * self.width
        return Affine(sparse.csr_array((weights.data, columns, weights.indptr), shape), bias)

"""The hot loops of the classical RBM, E = -a·s - s W h - b·h. Each row is one chain, at its own β = 1/T."""

from typing import NamedTuple

import numpy as np

from spinloom.core.threads import kernel

_ZERO, _HALF, _ONE, _TWO, _TO_UNIT = map(np.float32, (0, 0.5, 1, 2, 2.0**-31))
_TAYLOR = tuple(np.float32(1 / (16.0**power * np.prod(np.arange(1, power + 1)))) for power in range(7, -1, -1))
OBSERVED = 5  # The numbers that a sweep records: the four of `_observe`, then the surprise of the draws that follow.
_LARGEST_EXPONENT = np.float32(80)
_OFFERED = np.float32(15 / 16)  # Were every spin offered its flip, free spins would flip in step for ever.


class SpinLayer(NamedTuple):
    """The spins of one layer and the other layer's field on them, both (chains, spins); their biases and order."""

    spins: np.ndarray
    field: np.ndarray
    bias: np.ndarray
    pattern: np.ndarray


class MatrixRows(NamedTuple):
    """A matrix whose row i begins at `values[start[i]]`. A ring's rows overlap, and so stay in the nearest cache."""

    values: np.ndarray
    start: np.ndarray


@kernel
def _exp(x: np.float32) -> np.float32:
    """e^x = (e^(x/16))^16 for x ≥ 0, so that e^-x is good to 1e-6. Unlike the C library's, it vectorises."""
    x = min(x, _LARGEST_EXPONENT)
    power = _ZERO
    for coefficient in _TAYLOR:
        power = power * x + coefficient
    for _ in range(4):
        power *= power
    return power


@kernel
def _fill_uniform(uniform: np.ndarray, streams: np.ndarray) -> None:
    """Step a separate SFC32 generator (Doty-Humphrey) for each number, so that the loop vectorises."""
    first, second, third, counter = streams[0], streams[1], streams[2], streams[3]
    for j in range(uniform.size):
        a, b, c = first[j], second[j], third[j]
        bits = np.uint32(a + b + counter[j])
        first[j], second[j], third[j] = b ^ (b >> 9), c + (c << 3), ((c << 21) | (c >> 11)) + bits
        counter[j] += 1
        uniform[j] = (np.float32(np.int32(bits >> 1)) + _HALF) * _TO_UNIT


@kernel
def _draw(change: np.ndarray, layer: SpinLayer, row: int, beta: float, metropolis: bool, streams: np.ndarray) -> float:
    """Update all spins of a layer, which do not feel each other, and write how each changed.

    A flip that costs ΔE has probability 1/(1 + e^(βΔE)) by heat bath, and min(1, e^(-βΔE)) by Metropolis.
    Return the surprise: the change of the overlap with the pattern, less its expected value.
    """
    spins = layer.spins[row]
    field = layer.field[row]
    bias = layer.bias
    pattern = layer.pattern
    scale = np.float32(2 * beta)
    surprise = _ZERO
    _fill_uniform(change, streams)
    for j in range(spins.size):
        cost = scale * spins[j] * (field[j] + bias[j])
        odds = _exp(abs(cost))
        if metropolis:
            chance = _OFFERED / odds if cost > 0 else _OFFERED
        else:
            chance = (_ONE if cost > 0 else odds) / (_ONE + odds)
        flipped = _ONE if change[j] < chance else _ZERO
        change[j] = -_TWO * spins[j] * flipped
        surprise -= _TWO * spins[j] * pattern[j] * (flipped - chance)
    for j in range(spins.size):
        spins[j] += change[j]
    return float(surprise)


@kernel
def _observe(visible: SpinLayer, hidden: SpinLayer, row: int, beta: float, record: np.ndarray) -> None:
    """Given the visible spins, the hidden ones sum exactly. Record the mean energy -a·s - Σ θ tanh βθ, its variance
    Σ θ² sech² βθ, and, per visible spin, the magnetisation and the overlap with the pattern.
    """
    spins = visible.spins[row]
    field = hidden.field[row]
    scale = np.float32(2 * beta)
    a, b = visible.bias, hidden.bias
    pattern = visible.pattern
    energy = _ZERO
    variance = _ZERO
    total = _ZERO
    overlap = _ZERO
    for j in range(field.size):
        size = abs(field[j] + b[j])
        opposed = _ONE / (_ONE + _exp(scale * size))
        energy -= size * (_ONE - _TWO * opposed)
        variance += size * size * opposed * (_ONE - opposed)
    for i in range(spins.size):
        energy -= a[i] * spins[i]
        total += spins[i]
        overlap += pattern[i] * spins[i]
    record[0] = energy
    record[1] = 4 * variance
    record[2] = total / spins.size
    record[3] = overlap / spins.size


@kernel
def _spread_change(field: np.ndarray, change: np.ndarray, rows: MatrixRows, flipped: np.ndarray) -> None:
    """field += change @ matrix, reading only the rows of the spins that flipped, four at a time."""
    values = rows.values
    start = rows.start
    count = np.uint64(0)
    for i in range(change.size):
        flipped[count] = i
        count += np.uint64(change[i] != 0)
    in_fours = np.int64(count) // 4 * 4
    for n in range(0, in_fours, 4):
        i0, i1, i2, i3 = flipped[n], flipped[n + 1], flipped[n + 2], flipped[n + 3]
        c0, c1, c2, c3 = change[i0], change[i1], change[i2], change[i3]
        s0, s1, s2, s3 = start[i0], start[i1], start[i2], start[i3]
        for j in range(np.uint64(field.size)):
            field[j] += c0 * values[s0 + j] + c1 * values[s1 + j] + c2 * values[s2 + j] + c3 * values[s3 + j]
    for n in range(in_fours, np.int64(count)):
        c0, s0 = change[flipped[n]], start[flipped[n]]
        for j in range(np.uint64(field.size)):
            field[j] += c0 * values[s0 + j]


@kernel
def draw_layer(layer: SpinLayer, beta: np.ndarray, metropolis: bool, streams: np.ndarray, observed: np.ndarray) -> None:
    """Update one layer of every chain, in its present field, and add the surprise to `observed`."""
    change = np.empty(layer.bias.size, np.float32)
    for row in range(beta.size):
        observed[row, -1] += _draw(change, layer, row, beta[row], metropolis, streams)


@kernel
def observe(visible: SpinLayer, hidden: SpinLayer, beta: np.ndarray, observed: np.ndarray) -> None:
    """Record every chain in `observed`, shaped (chains, OBSERVED)."""
    for row in range(beta.size):
        _observe(visible, hidden, row, beta[row], observed[row])


@kernel
def sweep_by_changes(
    visible: SpinLayer,
    hidden: SpinLayer,
    matrices: tuple[MatrixRows, MatrixRows],
    beta: np.ndarray,
    metropolis: bool,
    streams: np.ndarray,
    observed: np.ndarray,
) -> None:
    """Fill `observed`, shaped (sweeps, chains, OBSERVED), keeping the fields up to date.

    `matrices` is W and its transpose. Few spins flip in a sweep, so this beats a matrix product or an FFT
    while W fits in the cache.
    """
    visible_change = np.empty_like(visible.bias)
    hidden_change = np.empty_like(hidden.bias)
    flipped = np.empty(streams.shape[1], np.uint32)
    for row in range(beta.size):
        for sweep in range(len(observed)):
            record = observed[sweep, row]
            _observe(visible, hidden, row, beta[row], record)
            record[-1] += _draw(hidden_change, hidden, row, beta[row], metropolis, streams)
            _spread_change(visible.field[row], hidden_change, matrices[1], flipped)
            record[-1] += _draw(visible_change, visible, row, beta[row], metropolis, streams)
            _spread_change(hidden.field[row], visible_change, matrices[0], flipped)

"""The hot loops of the plain RBM. They validate nothing, and take their random numbers as int32 arrays.

Notation: t_j = tanh θ_j. A move flips spin i, or swaps opposite spins i and k, and so shifts θ by -s_i d with
d = 2 (W_i - W_k). Since cosh(θ - s d) = cosh θ cosh d (1 - s t τ) with τ = tanh d, no move needs a transcendental:

    Ψ(moved)/Ψ = e^(-2 s_i (a_i - a_k)) Π_j cosh d_j · Π_j (1 - s_i t_j τ_j)

A flip is a swap with a phantom site k = N that has no weights.
"""

import numpy as np
from numpy.polynomial import Polynomial

from spinloom.core.threads import kernel
from spinloom.core.vectors import polynomial

LANES = 64  # Samples that share the vector registers while a move is evaluated.
ONE = np.float32(1)
HALF = np.float32(0.5)
TO_UNIT = np.float32(2.0**-31)


def _lambert_fraction(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """tanh x / x = 1/(1 + x²/(3 + x²/(5 + …))) as two polynomials in x², highest power first."""
    top = Polynomial([1.0])
    bottom = Polynomial([2.0 * depth - 1])
    for level in range(depth - 1, 0, -1):
        top, bottom = bottom, (2 * level - 1) * bottom + Polynomial([0, 1]) * top
    return tuple(tuple(np.float32(part.coef[::-1] / bottom.coef[0])) for part in (top, bottom))  # type: ignore[arg-type]


_TOP, _BOTTOM = _lambert_fraction(7)
_SATURATED = np.float32(9)


@kernel
def fast_tanh(x: np.float32) -> np.float32:
    """tanh to 3e-7, as 2T/(1 + T²) with T = tanh x/2. Unlike the C library's, it vectorises."""
    half = HALF * min(max(x, -_SATURATED), _SATURATED)
    top = half * polynomial(_TOP, half * half)
    bottom = polynomial(_BOTTOM, half * half)
    result: np.float32 = min(max((top + top) * bottom / (top * top + bottom * bottom), -ONE), ONE)
    return result


@kernel
def tanh_single(x: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """tanh(x + bias) for float32 rows."""
    result = np.empty_like(x)
    for row in range(x.shape[0]):
        for j in range(x.shape[1]):
            result[row, j] = fast_tanh(x[row, j] + bias[j])
    return result


@kernel
def tanh_complex(tanh_real: np.ndarray, cos_imag: np.ndarray, sin_imag: np.ndarray, parts: np.ndarray) -> None:
    """tanh(x + iy) = (T + i (1 - T²) sin y cos y)/(cos² y + T² sin² y) with T = tanh x, as interleaved `parts`."""
    for j in range(tanh_real.size):
        t = tanh_real[j]
        c = cos_imag[j]
        s = sin_imag[j]
        scale = ONE / (c * c + t * t * s * s)
        parts[2 * j] = t * scale
        parts[2 * j + 1] = (ONE - t * t) * s * c * scale


@kernel
def draw_hidden_pairs(tanh: np.ndarray, random: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Draw the sum of two independent hidden spins of mean t. It is ±2 with probability ((1 ± t)/2)², else 0."""
    means = tanh.ravel()
    sums = result.ravel()
    for j in range(means.size):
        uniform = np.float32(random[j]) * TO_UNIT  # On [-1, 1].
        up, down = ONE + means[j], ONE - means[j]
        both_up = ONE + uniform < HALF * up * up
        both_down = ONE - uniform < HALF * down * down
        sums[j] = (np.float32(2) if both_up else np.float32(0)) - (np.float32(2) if both_down else np.float32(0))
    return result


@kernel
def draw_spin(field: float, random: np.int32) -> np.float32:
    """A spin of mean tanh(field)."""
    return ONE if np.float32(random) * TO_UNIT < fast_tanh(np.float32(field)) else -ONE


@kernel
def draw_spins(field: np.ndarray, bias: np.ndarray, random: np.ndarray) -> np.ndarray:
    result = np.empty_like(field)
    uniform = random[: field.size].reshape(field.shape)
    for row in range(field.shape[0]):
        for i in range(field.shape[1]):
            result[row, i] = draw_spin(field[row, i] + bias[i], uniform[row, i])
    return result


@kernel
def tabulate_moves(grow: np.ndarray, shrink: np.ndarray, ends: np.ndarray, tau: np.ndarray) -> np.ndarray:
    """Fill `tau` from e^(2W) and e^(-2W), which end in the phantom site's row of ones, and return Π cosh d."""
    products = np.ones(len(ends), grow.dtype)
    for move in range(len(ends)):
        i, k = ends[move, 0], ends[move, 1]
        product = products[move]
        for j in range(grow.shape[1]):
            up = grow[i, j] * shrink[k, j]
            down = shrink[i, j] * grow[k, j]
            twice_cosh = up + down
            tau[move, j] = (up - down) * twice_cosh.conjugate() * (1 / (twice_cosh.real**2 + twice_cosh.imag**2))
            product *= 0.5 * twice_cosh
        products[move] = product
    return products


@kernel
def move_ratios(
    spins: np.ndarray, tanh: np.ndarray, ends: np.ndarray, tau: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """Ψ(moved)/Ψ, shaped (moves, samples); 0 for a swap of equal spins. `tau` is padded to a multiple of 4."""
    samples, sites = spins.shape
    ratios = np.empty((len(ends), samples), tanh.dtype)
    s = np.zeros((sites + 1, LANES), np.float32)
    t = np.zeros((tau.shape[1], LANES), tanh.dtype)
    product = np.empty(LANES, tanh.dtype)
    for start in range(0, samples, LANES):
        used = min(LANES, samples - start)
        for lane in range(used):
            for i in range(sites):
                s[i, lane] = spins[start + lane, i]
            for j in range(tanh.shape[1]):
                t[j, lane] = tanh[start + lane, j]
        for move in range(len(ends)):
            first = s[ends[move, 0]]
            second = s[ends[move, 1]]
            if_down = factor[move, 0]
            if_up = factor[move, 1]
            for lane in range(LANES):
                product[lane] = (if_up if first[lane] > 0 else if_down) * np.float32(first[lane] != second[lane])
            for j in range(0, tau.shape[1], 4):  # 1 - s t τ = s (s - t τ), and s⁴ = 1.
                t0, t1, t2, t3 = t[j], t[j + 1], t[j + 2], t[j + 3]
                tau0, tau1, tau2, tau3 = tau[move, j], tau[move, j + 1], tau[move, j + 2], tau[move, j + 3]
                for lane in range(LANES):
                    spin = first[lane]
                    product[lane] *= ((spin - t0[lane] * tau0) * (spin - t1[lane] * tau1)) * (
                        (spin - t2[lane] * tau2) * (spin - t3[lane] * tau3)
                    )
            row = ratios[move, start : start + used]
            for lane in range(used):
                row[lane] = product[lane]
    return ratios


@kernel
def series_logarithm(spins: np.ndarray, odd: np.ndarray, twice_a: np.ndarray, offsets: np.ndarray) -> None:
    """Turn `odd` into s (odd - 2a) plus each sample's offset, in one pass."""
    for sample in range(len(spins)):
        offset = offsets[sample]
        for i in range(spins.shape[1]):
            odd[sample, i] = spins[sample, i] * (odd[sample, i] - twice_a[i]) + offset


@kernel
def multiply_near(ratios: np.ndarray, spins: np.ndarray, tanh: np.ndarray, near: np.ndarray, tau: np.ndarray) -> None:
    """On a ring, multiply the flip ratios by 1 - s_i τ_n t[f, i - d] for each near coupling n = (f, d)."""
    samples, sites = spins.shape
    for sample in range(samples):
        for n in range(len(near)):
            first = near[n, 0] * sites
            distance = near[n, 1]
            strength = tau[n]
            # Two runs of sites, since i - d wraps around for i < d.
            for start, stop, source in ((0, distance, first + sites - distance), (distance, sites, first)):
                ratio = ratios[sample, start:stop]
                s = spins[sample, start:stop]
                t = tanh[sample, source:]
                for i in range(stop - start):
                    ratio[i] *= ONE - s[i] * strength * t[i]

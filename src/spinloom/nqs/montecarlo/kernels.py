"""The hot loops of variational Monte Carlo. They validate nothing, and take their random numbers as int32 arrays.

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
GENERATORS, _ROUNDS = 128, 4  # A stream of random numbers has this many generators, which give this many at a time.
ONE, HALF, TO_UNIT = np.float32(1), np.float32(0.5), np.float32(2.0**-31)


def _lambert_fraction(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """tanh x / x = 1/(1 + x²/(3 + x²/(5 + …))) as two polynomials in x², highest power first."""
    top, bottom = Polynomial([1.0]), Polynomial([2.0 * depth - 1])
    for level in range(depth - 1, 0, -1):
        top, bottom = bottom, (2 * level - 1) * bottom + Polynomial([0, 1]) * top
    return tuple(tuple(np.float32(part.coef[::-1] / bottom.coef[0])) for part in (top, bottom))  # type: ignore[arg-type]


_TOP, _BOTTOM = _lambert_fraction(7)
_SATURATED = np.float32(9)


@kernel
def fast_tanh(x: np.float32) -> np.float32:
    """tanh to 3e-7, as 2T/(1 + T²) with T = tanh x/2. Unlike the C library's, it vectorises."""
    half = HALF * min(max(x, -_SATURATED), _SATURATED)
    top, bottom = half * polynomial(_TOP, half * half), polynomial(_BOTTOM, half * half)
    result: np.float32 = min(max((top + top) * bottom / (top * top + bottom * bottom), -ONE), ONE)
    return result


@kernel
def random_space(count: int) -> np.ndarray:
    """Room for at least `count` int32 from `fill_random`."""
    batch = 2 * _ROUNDS * GENERATORS
    return np.empty(-(-count // batch) * batch, np.int32)


@kernel
def fill_random(state: np.ndarray, space: np.ndarray) -> np.ndarray:
    """Advance side by side the SFC64 generators in the columns of `state`: NumPy's numbers, in vector registers."""
    words, all_bits = state.ravel(), space.view(np.uint64)  # Constant offsets show the compiler that nothing overlaps.
    for start in range(0, len(all_bits), _ROUNDS * GENERATORS):
        bits = all_bits[start:]
        for k in range(GENERATORS):
            a, b, c, counter = words[k], words[k + GENERATORS], words[k + 2 * GENERATORS], words[k + 3 * GENERATORS]
            for done in range(_ROUNDS):
                bits[done * GENERATORS + k] = value = a + b + counter
                a, b, counter = b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), counter + np.uint64(1)
                c = ((c << np.uint64(24)) | (c >> np.uint64(40))) + value
            words[k], words[k + GENERATORS], words[k + 2 * GENERATORS], words[k + 3 * GENERATORS] = a, b, c, counter
    return space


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
        t, c, s = tanh_real[j], cos_imag[j], sin_imag[j]
        scale = ONE / (c * c + t * t * s * s)
        parts[2 * j] = t * scale
        parts[2 * j + 1] = (ONE - t * t) * s * c * scale


@kernel
def draw_hidden_pairs(tanh: np.ndarray, random: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Draw the sum of two independent hidden spins of mean t. It is ±2 with probability ((1 ± t)/2)², else 0."""
    means, sums = tanh.ravel(), result.ravel()
    for j in range(means.size):
        uniform = np.float32(random[j]) * TO_UNIT  # On [-1, 1].
        up, down = ONE + means[j], ONE - means[j]
        both_up, both_down = ONE + uniform < HALF * up * up, ONE - uniform < HALF * down * down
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
            up, down = grow[i, j] * shrink[k, j], shrink[i, j] * grow[k, j]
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
    s, t = np.zeros((sites + 1, LANES), np.float32), np.zeros((tau.shape[1], LANES), tanh.dtype)
    product = np.empty(LANES, tanh.dtype)
    for start in range(0, samples, LANES):
        used = min(LANES, samples - start)
        for lane in range(used):
            for i in range(sites):
                s[i, lane] = spins[start + lane, i]
            for j in range(tanh.shape[1]):
                t[j, lane] = tanh[start + lane, j]
        for move in range(len(ends)):
            first, second, if_down, if_up = s[ends[move, 0]], s[ends[move, 1]], factor[move, 0], factor[move, 1]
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
def metropolis(
    spins: np.ndarray, tanh: np.ndarray, ends: np.ndarray, tau: np.ndarray, weight: np.ndarray, random: np.ndarray
) -> None:
    """Propose moves to each chain in place. `weight` is |factor|², and `random` is (chains, proposals, 2).

    One proposal in len(ends) + 1 is to stay, or a chain whose every move is accepted would be periodic.
    """
    sites = spins.shape[1]
    s, t = np.zeros(sites + 1, np.float32), np.zeros(tau.shape[1], tanh.dtype)
    for chain in range(len(spins)):
        for i in range(sites):
            s[i] = spins[chain, i]
        for j in range(tanh.shape[1]):
            t[j] = tanh[chain, j]
        for proposal in range(random.shape[1]):
            move = (np.int64(random[chain, proposal, 0]) + 2**31) * (len(ends) + 1) >> 32
            if move == len(ends) or s[ends[move, 0]] == s[ends[move, 1]]:
                continue
            spin = s[ends[move, 0]]
            probability = weight[move, np.int64(spin > 0)]
            for j in range(t.size):
                term = spin - t[j] * tau[move, j]
                probability *= term.real * term.real + term.imag * term.imag
            if abs(np.float32(random[chain, proposal, 1])) * TO_UNIT < probability:
                s[ends[move, 0]] = -spin
                s[ends[move, 1]] = -s[ends[move, 1]]
                for j in range(t.size):  # tanh(θ - s d) = (s t - τ)/(s - t τ)
                    term = spin - t[j] * tau[move, j]
                    inverse = term.conjugate() * (ONE / (term.real * term.real + term.imag * term.imag))
                    t[j] = (spin * t[j] - tau[move, j]) * inverse
        for i in range(sites):
            spins[chain, i] = s[i]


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
            first, distance, strength = near[n, 0] * sites, near[n, 1], tau[n]
            # Two runs of sites, since i - d wraps around for i < d.
            for start, stop, source in ((0, distance, first + sites - distance), (distance, sites, first)):
                ratio, s, t = ratios[sample, start:stop], spins[sample, start:stop], tanh[sample, source:]
                for i in range(stop - start):
                    ratio[i] *= ONE - s[i] * strength * t[i]


@kernel
def diagonal_energy(spins: np.ndarray, runs: np.ndarray, zz: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Σ zz s_i s_j + Σ z s_i. Each run (i, j, length) holds the next bonds (i, j), (i + 1, j + 1), …, to vectorise."""
    energies = np.empty(len(spins))
    for sample in range(len(spins)):
        s, energy, done = spins[sample], 0.0, 0
        for i in range(z.size):
            energy += z[i] * s[i]
        for run in range(len(runs)):
            first, second, couplings = s[runs[run, 0] :], s[runs[run, 1] :], zz[done:]
            for n in range(runs[run, 2]):
                energy += couplings[n] * (first[n] * second[n])
            done += runs[run, 2]
        energies[sample] = energy
    return energies

"""Amplitude ratios Ψ(moved)/Ψ for spin flips and swaps. They ignore the RBM's sign; see `move_signs`."""

import numpy as np

from spinloom.nqs.wavefunctions.rbm import kernels
from spinloom.nqs.wavefunctions.rbm.couplings import (
    Couplings,
    Field,
    Samples,
    convolver,
    from_spectrum,
    sum_over_filters,
)
from spinloom.nqs.wavefunctions.rbm.machine import RBM, log_2cosh

# The time for one site of one sample, in units of one factor of the direct product.
_COST_OF_NEAR_FACTOR = 4
_COST_OF_FFT = 45
_HIGHEST_ORDER = 6


def move_signs(rbm: RBM, ends: np.ndarray) -> np.ndarray:
    """The factor ±1 that each move puts on Ψ through `sign_sites`."""
    if not rbm.sign_sites.any():
        return np.ones(len(ends))
    result: np.ndarray = np.append(np.where(rbm.sign_sites, -1.0, 1.0), 1.0)[ends].prod(axis=1)
    return result


class Moves:
    """Tables for the flips and swaps between `ends` (moves, 2), shared by all samples. Each ratio costs O(M)."""

    def __init__(self, couplings: Couplings, ends: np.ndarray) -> None:
        self.couplings = couplings
        self.ends = np.ascontiguousarray(ends, np.int64)
        rbm = couplings.rbm
        a = np.append(rbm.a, 0)
        self._bias_change = 2 * (a[ends[:, 0]] - a[ends[:, 1]])
        if couplings.saturated:
            return
        phantom = np.ones((1, rbm.hidden))
        grow, shrink = (np.vstack([rbm.spread(np.exp(twice * rbm.weights)), phantom]) for twice in (2, -2))
        self.tau = np.zeros((len(ends), -(-rbm.hidden // 8) * 8), couplings.dtype)
        cosh = kernels.tabulate_moves(grow, shrink, self.ends, self.tau)
        self.factor = (cosh[:, None] * np.exp(np.outer(self._bias_change, [1, -1]))).astype(couplings.dtype)

    def ratios(self, samples: Samples) -> np.ndarray:
        """Ψ(moved)/Ψ, shaped (moves, samples); 0 for a swap of equal spins."""
        if self.couplings.saturated:
            return self._ratios_from_logarithms(samples.spins.values)
        return kernels.move_ratios(samples.spins.values, samples.tanh.values, self.ends, self.tau, self.factor)

    def _ratios_from_logarithms(self, spins: np.ndarray) -> np.ndarray:
        rbm = self.couplings.rbm
        weights = np.pad(rbm.W, ((0, 1), (0, 0)))
        theta = spins @ weights[:-1] + rbm.b
        before = log_2cosh(theta)
        spins = np.pad(spins, ((0, 0), (0, 1)))
        ratios = np.zeros((len(self.ends), len(spins)), theta.dtype)
        for move, (i, k) in enumerate(self.ends):
            after = log_2cosh(theta - 2 * np.outer(spins[:, i], weights[i] - weights[k]))
            logarithm = (after - before).sum(axis=1) - spins[:, i] * self._bias_change[move]
            np.exp(logarithm, out=ratios[move], where=spins[:, i] != spins[:, k])
        return ratios


def near_couplings(tau: np.ndarray, order: int, tolerance: float) -> np.ndarray:
    """The indices of the largest τ, without which the series of `RingFlips` to this order errs by under `tolerance`."""
    ascending = abs(tau).argsort()
    sizes = abs(tau[ascending])
    if order == 1:  # Independent errors τ² (t² - ⟨t²⟩)/2, where t² scatters by at most 1/2.
        return ascending[np.square(sizes * sizes).cumsum().searchsorted((4 * tolerance) ** 2) :]
    # What follows term n is at most |τ|ⁿ⁺¹/((n + 1)(1 - |τ|)).
    return ascending[(sizes ** (order + 1) / (1 - sizes)).cumsum().searchsorted((order + 1) * tolerance) :]


class RingFlips:
    """The ratios for flipping each site of a real translation-invariant ring, in O(L log L) for all of them.

    The `near` couplings, which are few and large, are multiplied out. For the others, Σ_j log(1 - s_i t_j τ_ij) is
    the series -s_i (τ∗t)_i - (τ²∗t²)_i/2 - …, whose first `order` terms are taken as convolutions. At order 1 the
    second term stands in as its mean over the sites, which is exact for a flat tail.
    """

    def __init__(self, couplings: Couplings, order: int, near: np.ndarray) -> None:
        rbm = couplings.rbm
        real = couplings.real
        tau = np.tanh(2 * rbm.weights)
        self._near = np.column_stack(np.divmod(near, rbm.visible))
        self._near_tau = tau.flat[near].astype(real)
        tau.flat[near] = 0
        self._series = convolver(np.array([-(tau**n) / n for n in range(1, order + 1)], real), couplings.shape)
        self._mean_second_term = (-(tau**2).mean(axis=1) / 2 * (order == 1)).astype(real)
        self._twice_a = 2 * rbm.a.astype(real)
        self._log_cosh = real.type(np.log(np.cosh(2 * rbm.weights)).sum())

    @classmethod
    def if_cheaper(cls, couplings: Couplings, tolerance: float, *, rough: bool = False) -> "RingFlips | None":
        """The cheapest cut and order that keep each ratio within a relative `tolerance`, unless `Moves` is cheaper.

        `rough` also admits order 1, where the tolerance holds for the typical error and not for the largest.
        """
        rbm = couplings.rbm
        if not couplings.uses_fft or len(couplings.shape) > 1 or couplings.saturated:
            return None
        best_cost = rbm.hidden
        plan = None
        tau = np.tanh(2 * rbm.weights).ravel()
        for order in range(1 if rough else 2, _HIGHEST_ORDER + 1):
            transforms = len(rbm.weights) * (order - 1) + min(order, 2)
            if _COST_OF_FFT * transforms >= best_cost:
                break
            near = near_couplings(tau, order, tolerance)
            cost = _COST_OF_NEAR_FACTOR * len(near) + _COST_OF_FFT * transforms
            if cost < best_cost:
                best_cost = cost
                plan = (order, near)
        return None if plan is None else cls(couplings, *plan)

    def ratios(self, samples: Samples) -> np.ndarray:
        """Ψ(flipped)/Ψ, shaped (sites, samples)."""
        spins = samples.spins.values
        tanh = samples.tanh.values
        shape = spins.shape[1:]
        power = samples.tanh
        terms = [power.spectrum(shape) * self._series[0]]  # The odd terms, and then the even ones.
        for n in range(1, len(self._series)):
            power = Field(power.values * tanh)
            term = power.spectrum(shape) * self._series[n]
            if n < 2:
                terms.append(term)
            else:
                terms[n % 2] += term
        logarithm, *even = (from_spectrum(sum_over_filters(term), shape) for term in terms)
        by_filter = tanh.reshape(len(tanh), -1, *shape)
        offsets = self._log_cosh + np.vecdot(by_filter, by_filter) @ self._mean_second_term
        kernels.series_logarithm(spins, logarithm, self._twice_a, offsets)
        if even:
            logarithm += even[0]
        ratios: np.ndarray = np.exp(logarithm, out=logarithm)
        kernels.multiply_near(ratios, spins, tanh, self._near, self._near_tau)
        return ratios.T

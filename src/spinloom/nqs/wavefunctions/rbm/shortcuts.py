"""The plain RBM's quick ways to the ratios that measurements need: shared tables, and FFTs on a long ring."""

from collections.abc import Callable

import numpy as np

from spinloom.core.threads import kernel
from spinloom.nqs.wavefunctions.rbm.couplings import Couplings, Field
from spinloom.nqs.wavefunctions.rbm.local_energy import FINE_TOLERANCE
from spinloom.nqs.wavefunctions.rbm.machine import RBM, log_2cosh
from spinloom.nqs.wavefunctions.rbm.moves import Moves, RingFlips, move_signs

_ROUGH_TOLERANCE = 1e-5  # On the rates of a projection. It changes each field of H by less than that share.
_MOST_TABULATED = 2**24
_FACTORS_PER_PROPOSAL = 200  # What drawing one costs beside its product.
_MOST_FACTORS_PER_SITE = 400  # Beyond it, a ring has its FFTs.


class RBMShortcuts:
    """See `sampling.ratios.Shortcuts`."""

    def __init__(self, rbm: RBM) -> None:
        self._rbm = rbm
        self._couplings = Couplings(rbm)

    def log_values(self, spins: np.ndarray) -> np.ndarray:
        rbm = self._rbm
        if not self._couplings.uses_fft:
            return rbm.log_values(spins)
        theta = self._couplings.to_hidden(Field(spins.astype(self._couplings.real)))
        hidden = log_2cosh(theta + rbm.b.astype(theta.dtype)).sum(axis=1, dtype=float)
        return np.asarray(hidden + spins @ rbm.a + 1j * np.pi * (rbm.sign(spins) < 0))

    def flips_and_swaps(self, moves: np.ndarray, *, rough: bool) -> Callable[[np.ndarray], np.ndarray]:
        couplings, sites = self._couplings, self._rbm.sites
        flips_each_site = len(moves) == sites and (moves[:, 1] == sites).all()
        tolerance = _ROUGH_TOLERANCE if rough else FINE_TOLERANCE
        tables = (RingFlips.if_cheaper(couplings, tolerance) if flips_each_site else None) or Moves(couplings, moves)
        signs = move_signs(self._rbm, moves).astype(couplings.real)[:, None]
        has_signs = (signs < 0).any()

        def ratios(spins: np.ndarray) -> np.ndarray:
            found = tables.ratios(couplings.evaluate(Field(spins)))
            return found * signs if has_signs else found

        return ratios

    def proposals(self, moves: np.ndarray) -> tuple[Callable[..., None], float] | None:
        couplings, hidden = self._couplings, self._rbm.hidden
        if self._rbm.is_complex or couplings.saturated or len(moves) * hidden > _MOST_TABULATED:
            return None
        tables = Moves(couplings, moves)

        def offer(spins: np.ndarray, counts: np.ndarray, thresholds: np.ndarray, random: np.ndarray) -> None:
            tanh = couplings.evaluate(Field(spins)).tanh.values
            _offer(spins, tanh, tables.ends, tables.tau, tables.factor / thresholds[:, None], counts, random)

        for_all = len(moves) * (min(hidden, _MOST_FACTORS_PER_SITE) if couplings.uses_fft else hidden)
        return offer, (hidden + _FACTORS_PER_PROPOSAL) / for_all


@kernel
def _offer(
    spins: np.ndarray,
    tanh: np.ndarray,
    ends: np.ndarray,
    tau: np.ndarray,
    factor: np.ndarray,
    counts: np.ndarray,
    random: np.ndarray,
) -> None:
    """In the notation of `kernels`. A move that is taken turns t into (t - s τ)/(1 - s t τ). `random` is uint32."""
    sites, hidden = spins.shape[1], tanh.shape[1]
    one, drawn = tanh.dtype.type(1), 0
    for walker in range(len(spins)):
        for proposal in range(drawn, drawn + counts[walker]):
            move = np.int64(random[proposal, 0]) * len(ends) >> 32
            first, second = ends[move, 0], ends[move, 1]
            spin = spins[walker, first]
            if second < sites and spins[walker, second] == spin:
                continue
            product = one
            for j in range(hidden):
                product *= one - spin * tanh[walker, j] * tau[move, j]
            if random[proposal, 1] * 2.0**-32 >= product * factor[move, np.int64(spin > 0)]:
                continue
            for j in range(hidden):
                shift = spin * tau[move, j]
                tanh[walker, j] = (tanh[walker, j] - shift) / (one - tanh[walker, j] * shift)
            spins[walker, first] = -spin
            if second < sites:
                spins[walker, second] = spin
        drawn += counts[walker]

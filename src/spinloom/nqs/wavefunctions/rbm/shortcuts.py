"""The plain RBM's quick ways to the ratios that measurements need: shared tables, and FFTs on a long ring."""

from collections.abc import Callable

import numpy as np

from spinloom.nqs.wavefunctions.rbm.couplings import Couplings, Field
from spinloom.nqs.wavefunctions.rbm.local_energy import FINE_TOLERANCE
from spinloom.nqs.wavefunctions.rbm.machine import RBM, log_2cosh
from spinloom.nqs.wavefunctions.rbm.moves import Moves, RingFlips, move_signs

_ROUGH_TOLERANCE = 1e-5  # On the rates of a projection. It changes each field of H by less than that share.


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
        couplings = self._couplings
        sites = self._rbm.sites
        flips_each_site = len(moves) == sites and (moves[:, 1] == sites).all()
        tolerance = _ROUGH_TOLERANCE if rough else FINE_TOLERANCE
        tables = (RingFlips.if_cheaper(couplings, tolerance) if flips_each_site else None) or Moves(couplings, moves)
        signs = move_signs(self._rbm, moves).astype(couplings.real)[:, None]
        has_signs = (signs < 0).any()

        def ratios(spins: np.ndarray) -> np.ndarray:
            found = tables.ratios(couplings.evaluate(Field(spins)))
            return found * signs if has_signs else found

        return ratios

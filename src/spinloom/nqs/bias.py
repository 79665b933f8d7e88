"""How far a variational energy lies above the true one, judged from the variances of a ladder of wave functions.

A state that holds a little of levels a gap Δ above the ground state errs by about variance/Δ. What training leaves is
mostly short-ranged, so Δ is a good part of the highest excitation energy. A slow mode has a smaller Δ, and shows itself
as an energy that falls from rung to rung faster than the variance.
"""

import math
from collections.abc import Sequence

from spinloom.core.estimates import Estimate
from spinloom.nqs.system.hamiltonian import Hamiltonian

USUAL_GAP = 0.6  # Of the excitation energy.
_SMALLEST_GAP = 0.1
SAFETY = 2  # The true error is seldom above so many times the estimate.


def energy_bias(hamiltonian: Hamiltonian, energies: Sequence[Estimate]) -> float:
    """For the last of the `energies` of successive rungs."""
    best = energies[-1]
    gap = USUAL_GAP * hamiltonian.excitation_energy
    if len(energies) > 1:
        before = energies[-2]
        fall = before.mean - best.mean - math.hypot(before.error, best.error)
        if fall > 0:
            gap = min(gap, max((before.variance - best.variance) / fall, _SMALLEST_GAP * hamiltonian.excitation_energy))
    return best.variance / gap

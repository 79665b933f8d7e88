"""How much work a measurement may take. Work is counted, not timed, so one seed gives one result on any machine."""

from spinloom.nqs.sampling.jastrow import Jastrow
from spinloom.nqs.system.hamiltonian import Hamiltonian
from spinloom.nqs.wavefunctions.protocol import WaveFunction
from spinloom.nqs.wavefunctions.rbm.machine import RBM
from spinloom.nqs.wavefunctions.sums.projected import Projected

# In seconds of one core.
_OPERATION = 1e-10  # One multiply-add in a vector.
_PASS = 8e-9  # All that is done once for each site or move.
_UNKNOWN_LINK = 1e-6
_EVALUATIONS_PER_SAMPLE = 8
_RING_FACTORS = 400  # FFTs cost as much as this many hidden units.


def evaluation_seconds(hamiltonian: Hamiltonian, wave_function: WaveFunction | Jastrow) -> float:
    """About what one local energy takes."""
    moves = len(hamiltonian.connections.moves)
    passes = _PASS * max(hamiltonian.sites, moves, 16)
    if isinstance(wave_function, Projected):
        return passes + _OPERATION * wave_function.operations(moves / 2)
    if isinstance(wave_function, Jastrow):
        return passes + _OPERATION * hamiltonian.sites**2
    if not isinstance(wave_function, RBM):
        return passes + _UNKNOWN_LINK * moves
    is_ring = wave_function.translation and wave_function.weights.ndim == 2 and hamiltonian.is_ising
    factors = min(wave_function.hidden, _RING_FACTORS) if is_ring else wave_function.hidden
    is_tabulated = hamiltonian.connections.plain_elements is not None and not wave_function.is_complex
    return passes + _OPERATION * moves * factors * (1 if is_tabulated else 8)


def sample_seconds(hamiltonian: Hamiltonian, wave_function: WaveFunction | Jastrow) -> float:
    """About what all the estimators take on one sample."""
    return _EVALUATIONS_PER_SAMPLE * evaluation_seconds(hamiltonian, wave_function)


def usual_seconds(sites: int) -> float:
    """The work that default options may spend. A critical state needs a time that grows as a high power of its size."""
    return min(900.0, max(40.0, 40 * (sites / 64) ** 2.25))

"""block2's SU(2) DMRG, with the sites in rows."""

import tempfile
import time
from itertools import count

import numpy as np
from exchange import serve
from pyblock2.driver.core import DMRGDriver, SymmetryTypes

PAULI = 4  # σ·σ over S·S.
MEMORY = 6 * 2**30


def sweeps(bonds, couplings, first_dimension, growth, noise, threshold):
    """Two-site sweeps for ever, each with `growth` times the last one's bond dimension.

    The energy is the lowest of a sweep before truncation, which lies below that of the state that it leaves.
    """
    with tempfile.TemporaryDirectory() as scratch:
        driver = DMRGDriver(MEMORY, scratch, clean_scratch=False, symm_type=SymmetryTypes.SU2, n_threads=1)
        driver.bw.b.Random.rand_seed(1)
        driver.initialize_system(n_sites=int(bonds.max()) + 1, heis_twos=1, heis_twosz=0)
        terms = driver.expr_builder()
        for bond, coupling in zip(bonds.tolist(), couplings, strict=True):
            terms.add_term("(T+T)0", sorted(bond), -np.sqrt(3) / 2 * coupling)
        operator = driver.get_mpo(terms.finalize(adjust_order=False), iprint=0)
        state = driver.get_random_mps(tag="KET", bond_dim=first_dimension, nroots=1)
        start = time.process_time()
        driver.dmrg(operator, state, 2, bond_dims=[first_dimension], noises=[noise], thrds=[threshold], iprint=0)
        solver = driver._dmrg  # A second call of `dmrg` would build all the environments again.
        for sweep in count(1):
            solver.sweep(solver.forward, round(first_dimension * growth**sweep), noise, threshold)
            solver.forward = not solver.forward
            energy = min(each[0] for each in solver.sweep_energies)
            yield {"energy": PAULI * energy, "seconds": time.process_time() - start}


if __name__ == "__main__":
    serve(sweeps)

"""Energies and tails of full-sized runs, which no change may make worse."""

import pytest

from spinloom import nqs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("length", "field", "energy", "tail"),
    [(256, 0.9, -311.139, 0.178), (64, 1.0, -81.4035, 0.018), (128, 1.1, -171.832, 0.001)],
)
def test_the_ring_keeps_its_energy_and_its_tail(length, field, energy, tail):
    state = nqs.train(nqs.tfi(f"chain:{length}", field))
    assert state.converged
    assert state.energy.mean == pytest.approx(energy, abs=5 * state.energy.error)
    assert nqs.weights(state).scaled_tail.mean == pytest.approx(tail, abs=0.01)


@pytest.mark.parametrize(
    ("hamiltonian", "energy", "error"),
    [
        (nqs.tfi("square:6x6", 3), -115.2037, 0.0017),
        (nqs.heisenberg("square:6x6"), -96.8945, 0.0062),
        (nqs.model("heisenberg", "chain:20", periodic=False), -34.72879, 0.00019),
    ],
    ids=repr,
)
def test_the_plain_rbm_keeps_its_energy(hamiltonian, energy, error):
    found = nqs.train(hamiltonian, alpha=1).energy
    assert found.mean < energy + 4 * (error + found.error)

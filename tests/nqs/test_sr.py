import dense
import numpy as np
import pytest

from spinloom import nqs
from spinloom.nqs.montecarlo.couplings import Couplings, Field
from spinloom.nqs.montecarlo.sampling import random_spins
from spinloom.nqs.optimisation import sr
from spinloom.nqs.optimisation.coordinates import DenseCoordinates, FourierCoordinates

CASES = [
    (lattice, symmetry, imaginary, biases)
    for lattice in ("chain:5", "square:3x4")
    for symmetry, imaginary in [("none", False), ("none", True), ("free", False), ("free", True), ("even", False)]
    for biases in (False, True)
]


@pytest.mark.parametrize(("lattice", "symmetry", "imaginary", "biases"), CASES)
def test_every_solver_matches_sr_from_finite_differences(lattice, symmetry, imaginary, biases, monkeypatch):
    monkeypatch.setattr(sr, "_RESIDUAL", 1e-6)
    monkeypatch.setattr(sr, "_MOST_ITERATIONS", 500)
    rng = np.random.default_rng(0)
    rbm = dense.random_rbm(nqs.tfi(lattice), translation=symmetry != "none", imaginary=imaginary, size=0.1)
    spins = random_spins(rbm, 60, rng)
    coordinates = (
        FourierCoordinates(rbm, biases, symmetry == "even") if rbm.translation else DenseCoordinates(rbm, biases)
    )
    nudges = 1e-6 * np.eye(coordinates.size, dtype=rbm.a.dtype)
    rows = (
        np.array([coordinates.rbm(nudge).log_amplitude(spins) - rbm.log_amplitude(spins) for nudge in nudges]).T / 1e-6
    )
    rows -= rows.mean(axis=0)
    energies = rng.normal(size=60) * (np.exp(1j * rng.normal(size=60)) if imaginary else 1)
    energies -= energies.mean()
    expected = np.linalg.solve(rows.conj().T @ rows + 60 * 0.1 * np.eye(coordinates.size), rows.conj().T @ energies)

    jacobian = coordinates.jacobian([coordinates.rows(Couplings(rbm).evaluate(Field(spins)))])
    for solver in [sr.in_sample_space, sr.by_conjugate_gradients] + [sr.in_parameter_space] * rbm.translation:
        assert np.allclose(solver(jacobian, energies.astype(jacobian.dtype), 0.1), expected, atol=2e-4), solver

import dense
import numpy as np
import pytest

from spinloom import nqs
from spinloom.nqs.training import solver as sr
from spinloom.nqs.wavefunctions.rbm.couplings import Couplings, Field
from spinloom.nqs.wavefunctions.rbm.families import DenseFamily, FourierFamily

CASES = [
    (lattice, symmetry, imaginary, biases)
    for lattice in ("chain:5", "square:3x4")
    for symmetry, imaginary in [("none", False), ("none", True), ("free", False), ("free", True), ("even", False)]
    for biases in (False, True)
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("lattice", "symmetry", "imaginary", "biases"), CASES)
def test_every_solver_matches_sr_from_finite_differences(lattice, symmetry, imaginary, biases, weighted, monkeypatch):
    monkeypatch.setattr(sr, "_RESIDUAL", 1e-6)
    monkeypatch.setattr(sr, "_MOST_ITERATIONS", 500)
    rng = np.random.default_rng(0)
    rbm = dense.random_rbm(nqs.tfi(lattice), translation=symmetry != "none", imaginary=imaginary, size=0.1)
    spins = rbm.sector.random_spins(60, rbm.sites, rng)
    family = FourierFamily(rbm, biases, symmetry == "even") if rbm.translation else DenseFamily(rbm, biases)
    nudges = 1e-6 * np.eye(family.size, dtype=rbm.a.dtype)
    rows = np.array([family.at(nudge).log_amplitude(spins) - rbm.log_amplitude(spins) for nudge in nudges]).T / 1e-6
    weights = rng.exponential(size=60) if weighted else np.ones(60)
    roots = np.sqrt(weights / weights.mean())
    rows = roots[:, None] * (rows - np.average(rows, axis=0, weights=weights))
    energies = rng.normal(size=60) * (np.exp(1j * rng.normal(size=60)) if imaginary else 1)
    energies = roots * (energies - np.average(energies, weights=weights))
    expected = np.linalg.solve(rows.conj().T @ rows + 60 * 0.1 * np.eye(family.size), rows.conj().T @ energies)

    jacobian = family.jacobian([family.rows(Couplings(rbm).evaluate(Field(spins)))], roots if weighted else None)
    for solver in [sr.in_sample_space, sr.by_conjugate_gradients] + [sr.in_parameter_space] * rbm.translation:
        assert np.allclose(solver(jacobian, energies.astype(jacobian.dtype), 0.1), expected, atol=2e-4), solver

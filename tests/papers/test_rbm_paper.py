"""The study's plumbing and verdicts, on made-up weights that are quick to get. Training has its own tests."""

import numpy as np
import pytest

from spinloom import nqs
from spinloom.core.estimates import Estimate
from spinloom.core.threads import limit_threads
from spinloom.nqs.analysis import scan_points
from spinloom.papers import rbm
from spinloom.papers.rbm_study import Plan


def train(hamiltonian, seed, **options):
    """A state whose tail wrongly lasts up to a field of 1.3, with an energy that is 0.05% off."""
    sites, exact = hamiltonian.sites, nqs.exact_energy(hamiltonian)
    filters = np.full((1, sites), 0.2 / sites * (hamiltonian.parameters["field"] < 1.3))
    filters[0, [-1, 0, 1]] += [0.2, 0.55, 0.2]
    late = filters + 1e-4 * np.random.default_rng(0).normal(size=(16, 1, sites))
    energy = Estimate(exact * (1 - 5e-4), 1e-4)
    branch = nqs.Branch("ordered", nqs.RBM.of(filters, translation=True), energy, True, late_weights=late)
    return nqs.State(hamiltonian, (branch,), exact, seed)


def test_verdicts_follow_the_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(scan_points, "train", train)
    monkeypatch.setattr(rbm, "QUICK", Plan("chain:10,12", "0.7,0.9,1,1.1,1.5", "0.2:1.2:0.2", 0.05))
    with limit_threads(1):
        result = rbm.reproduce(tmp_path, quick=True)
    holds = {claim.claim: claim.holds for claim in result.claims}
    assert holds["The energy is off by at most 0.1%"]
    assert holds["W saturates at a finite value at Γ = 0.9"]
    assert not holds["The tail vanishes at Γ = 1.1"]
    assert not holds["The tail's fall sharpens at Γ = 1 as L grows"]
    assert result.numbers["scan"]["critical_field"][-1] == pytest.approx(1.3, abs=0.01)
    page = result.path.read_text(encoding="utf-8")
    assert page.count("<img") == 6
    assert "Not seen (under 0.02)" in page
    assert not result.doubts

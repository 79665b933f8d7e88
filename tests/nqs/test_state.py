import shutil
from dataclasses import astuple
from pathlib import Path

import dense
import numpy as np
import pytest

from spinloom import InputError, nqs

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("hamiltonian", [nqs.tfi("square:2x3", 2, longitudinal=0.2), nqs.j1j2("chain:6")], ids=repr)
def test_a_state_survives_its_file(hamiltonian, tmp_path):
    state = nqs.train(hamiltonian, steps=20, samples=64, seed=2**70)
    state.save(tmp_path / "state.nc")
    loaded = nqs.State.load(tmp_path / "state.nc")
    assert (repr(loaded), loaded.seed) == (repr(state), state.seed)
    assert (dense.matrix(loaded.hamiltonian) != dense.matrix(hamiltonian)).nnz == 0
    for before, after in zip(state.branches, loaded.branches, strict=True):
        np.testing.assert_equal(astuple(after), astuple(before))


def test_a_state_of_format_1_opens():
    state = nqs.State.load(DATA / "state-v1.nc")
    assert repr(state.hamiltonian) == "heisenberg on chain:5"
    assert dense.energy(state.hamiltonian, state.rbm) == pytest.approx(state.energy.mean, abs=5 * state.energy.error)


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    checkpoint = shutil.copy(DATA / "checkpoint-v1.npz", tmp_path)
    saved = np.load(checkpoint)["0_energies"]
    state = nqs.train(nqs.tfi("chain:6", 1.5), steps=15, samples=32, checkpoint=checkpoint)
    history = next(branch.history for branch in state.branches if branch.name == "disordered")
    assert (len(history), history[:10].tolist()) == (15, saved.tolist())


@pytest.mark.parametrize(
    ("name", "lattice", "norms"),
    [("trials", "chain:4", [0.93512975, 1.17714594, 1.19418243]), ("cells", "square:2x17", [4.5416551])],
)
def test_a_frustrated_checkpoint_of_format_1_resumes_twice(tmp_path, name, lattice, norms):
    """`norms` are those of the weights that version 0.1.0 gave after these five steps."""
    checkpoint = shutil.copy(DATA / f"checkpoint-v1-{name}.npz", tmp_path)
    options = {"ansatz": "rbm", "samples": 16, "checkpoint": checkpoint}
    with pytest.raises(InputError, match="not a checkpoint of this"):
        nqs.train(nqs.j1j2(lattice), steps=5, seed=1, **options)
    opened = nqs.train(nqs.j1j2(lattice), steps=5, **options)
    assert sorted(np.linalg.norm(branch.rbm.W) for branch in opened.branches) == pytest.approx(norms)
    assert nqs.train(nqs.j1j2(lattice), steps=7, **options).steps == 7


@pytest.mark.parametrize(
    "content", [b"", b"not netCDF", (DATA / "state-v1.nc").read_bytes()[:3000]], ids=["empty", "foreign", "cut"]
)
def test_empty_foreign_and_truncated_states_are_refused(content, tmp_path):
    (tmp_path / "state.nc").write_bytes(content)
    with pytest.raises(InputError, match=r"state\.nc"):
        nqs.State.load(tmp_path / "state.nc")

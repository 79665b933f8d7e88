from pathlib import Path

import dense
import numpy as np
import pytest

from spinloom import nqs
from spinloom.core.progress import silent
from spinloom.nqs.analysis import spectrum as spectra
from spinloom.nqs.analysis.excitations import excitations


def distinct_levels(hamiltonian):
    return np.unique(np.linalg.eigvalsh(dense.matrix(hamiltonian).toarray()).round(8))


@pytest.mark.parametrize(
    "hamiltonian",
    [
        nqs.j1j2("chain:6", 0.5),  # Its ground level is degenerate.
        nqs.tfi("chain:4", 1.2),
        nqs.xxz("chain:4", 0.5, longitudinal=2),
        nqs.tfi(nqs.Lattice.from_edges([(0, 1, 1), (1, 2, 0.6), (2, 3, -0.4)]), 0.8, longitudinal=0.3),  # One sector.
    ],
    ids=repr,
)
def test_the_gap_and_every_level_match_the_dense_matrix(hamiltonian):
    found, levels = nqs.spectrum(hamiltonian, time=4), distinct_levels(hamiltonian)
    assert found.gap.mean == pytest.approx(levels[1] - levels[0], abs=3 * found.gap.error)
    assert found.gap.error < 0.02 * found.gap.mean
    for level in found.levels:
        assert abs(levels - level["energy"]).min() <= 4 * level["energy_error"] + 4 * level["energy_bias"] + 1e-6


def test_the_command_gives_the_second_level_of_one_sector(cli):
    hamiltonian = nqs.heisenberg("chain:6")
    model = "nqs spectrum --model heisenberg --lattice chain:6"
    run = cli(f"{model} --magnetisation 2 --momentum 2 --levels 2 --out levels.nc --figure levels.png --json")
    first, second = run.json["levels"]
    assert (run.status, first["label"], second["label"]) == (0, "S = 1, k = 2", "S = 1, k = 2, level 2")
    assert first["energy"] == pytest.approx(nqs.exact(hamiltonian, magnetisation=2, momentum=2).energy, abs=1e-3)
    assert run.json["gap"] == pytest.approx(2 * np.sqrt(17), rel=0.01)
    assert nqs.Spectrum.load("levels.nc").gap.mean == run.json["gap"]
    assert Path("levels.png").exists()


@pytest.mark.parametrize("options", ["--levels 0", "--accuracy 0", "--time -1", "--momentum 1,1", "--magnetisation 0"])
def test_bad_options_are_refused(cli, options):
    assert cli(f"nqs spectrum --lattice chain:6 {options}").status == 2


def test_the_dispersion_of_the_ising_ring_is_built_on_its_ground_state(monkeypatch):
    monkeypatch.setattr(spectra, "train", lambda hamiltonian, **options: nqs.train(hamiltonian, steps=100))
    found = nqs.spectrum(nqs.tfi("chain:26", 2), accuracy=0.03)
    odd = found.dataset.where(found.dataset.branch == "odd", drop=True)
    assert sorted(odd.momentum[:, 0]) == list(range(14))
    assert np.allclose(odd.excitation, 2 * abs(2 - np.exp(1j * odd.wave_vector[:, 0])), rtol=0.01)


def test_excitations_with_two_sites_a_cell_and_no_parity():
    hamiltonian = nqs.tfi("honeycomb:2x2", 3, longitudinal=0.5)
    ground = nqs.exact(hamiltonian).energy
    found = excitations(nqs.train(hamiltonian, steps=100), 1, 8192, 0, silent)
    assert len(found) == 4
    for level in found:
        true = (
            nqs.exact(hamiltonian, momentum=level.momentum).energy
            if any(level.momentum)
            else distinct_levels(hamiltonian)[1]
        )
        assert level.energy == pytest.approx(true - ground, abs=4 * level.error + 3 * level.bias)
        assert level.bias < 0.03 * level.energy


def test_a_time_is_refused_where_it_would_do_nothing():
    with pytest.raises(ValueError, match="Give no time"):
        nqs.spectrum(nqs.tfi("chain:26", 2), time=1)

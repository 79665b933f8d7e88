from itertools import combinations

import numpy as np
import pauli
import pytest
from models import GENERAL

from spinloom import InputError, nqs
from spinloom.core.threads import limit_threads


def dense_energy(hamiltonian):
    return np.linalg.eigvalsh(pauli.matrix(hamiltonian))[0]


def random_hamiltonian(rng, sites, terms):
    pairs = [pair for pair in combinations(range(sites), 2) if rng.random() < 0.7 or pair == (0, 2)]
    on = {"zz": pairs, "exchange": pairs, "x": [(i,) for i in range(sites)], "z": [(i,) for i in range(sites)]}
    return nqs.Hamiltonian.from_terms(f"chain:{sites}", **{t: [(*at, rng.normal()) for at in on[t]] for t in terms})


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("length", [2, 3, 4, 5])
def test_free_fermions_for_every_sign(length, periodic):
    for coupling in (1, -1, 0):
        for field in (0, 0.4, -1, 2.5):
            hamiltonian = nqs.model("tfi", f"chain:{length}", periodic=periodic, coupling=coupling, field=field)
            result = nqs.exact(hamiltonian)
            assert result.method == "free fermions"
            assert result.energy == pytest.approx(dense_energy(hamiltonian), abs=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_free_fermions_on_random_rings(seed):
    rng = np.random.default_rng(seed)
    sites = 3 + seed % 4
    couplings, fields = rng.normal(size=(2, sites)) * (rng.random((2, sites)) > 0.1)
    hamiltonian = nqs.Hamiltonian.from_terms(
        f"chain:{sites}", zz=[(i, (i + 1) % sites, couplings[i]) for i in range(sites)], x=enumerate(fields)
    )
    assert nqs.exact_energy(hamiltonian) == pytest.approx(dense_energy(hamiltonian), abs=1e-12)


@pytest.mark.parametrize("sites", [4, 7])
@pytest.mark.parametrize(
    "terms", ["zz z", "zz x", "zz x z", "exchange", "zz exchange", "exchange z", "zz exchange x z"]
)
def test_lanczos_on_random_hamiltonians(terms, sites):
    hamiltonian = random_hamiltonian(np.random.default_rng(sites), sites, terms.split())
    assert nqs.exact(hamiltonian).energy == pytest.approx(dense_energy(hamiltonian), abs=1e-9)


@pytest.mark.parametrize(
    ("hamiltonian", "energy", "magnetisation"),
    [
        (nqs.tfi("chain:6", 1), -7.7274066103, None),
        (nqs.tfi("chain:6", -1), -7.7274066103, None),
        (nqs.tfi("chain:2", 1), -2.8284271247, None),
        (nqs.heisenberg("chain:2"), -6, 0),
        (nqs.heisenberg("chain:3"), -3, 1),
        (nqs.heisenberg("chain:4"), -8, 0),
        (nqs.heisenberg("chain:8", coupling=-1), -8, 0),
        (nqs.heisenberg("chain:8", longitudinal=-5), 8 - 40, -8),
        (nqs.xxz("chain:8", -2), -16, 8),
        (nqs.j1j2("chain:12", 0.5), -18, 0),  # Majumdar and Ghosh's two dimer coverings.
        (nqs.j1j2("square:4x4", 0.5), -33.8316934056, 0),  # VarBench
        (nqs.heisenberg("chain:200"), -354.53421301, 0),  # VarBench, by DMRG
    ],
    ids=repr,
)
def test_known_ground_states(hamiltonian, energy, magnetisation):
    result = nqs.exact(hamiltonian)
    assert result.energy == pytest.approx(energy, rel=1e-10)
    assert result.magnetisation == magnetisation


@pytest.mark.parametrize("name", GENERAL)
def test_lanczos_on_any_hamiltonian(name):
    assert nqs.exact(GENERAL[name]).energy == pytest.approx(dense_energy(GENERAL[name]), abs=1e-9)


@pytest.mark.parametrize("momentum", range(8))
def test_a_magnon_has_the_momentum_that_the_manual_states(momentum):
    hamiltonian, sites = GENERAL["Dzyaloshinskii-Moriya along z"], np.arange(8)
    magnon = np.zeros(256, complex)
    magnon[2 ** (7 - sites)] = np.exp(2j * np.pi * momentum * sites / 8) / np.sqrt(8)
    found = nqs.exact(hamiltonian, magnetisation=6, momentum=momentum)
    assert found.energy == pytest.approx(np.vdot(magnon, pauli.matrix(hamiltonian) @ magnon).real)


def test_a_fixed_sector_is_judged_against_its_own_lowest_level(cli):
    model = "--model heisenberg --lattice chain:10 --longitudinal 2.2 --magnetisation -2"
    assert cli(f"nqs exact {model} --json").json["energy"] == pytest.approx(-11.96883, abs=1e-5)
    trained = cli(f"nqs train {model} --alpha 2 --steps 200 --samples 256 --json").json
    assert trained["exact_energy"] == pytest.approx(-11.96883, abs=1e-5)
    assert cli("nqs exact --state state.nc --json").json["fidelity"] > 0.99


def test_bethe_ansatz_agrees_with_lanczos():
    ring = nqs.heisenberg("chain:14", coupling=0.7)
    order = np.random.default_rng(0).permutation(14)
    shuffled = nqs.exact(nqs.heisenberg(nqs.Lattice.from_edges(order[ring.bonds]), coupling=0.7))
    assert (nqs.exact(ring).method, shuffled.method) == ("Bethe ansatz", "Lanczos")
    assert nqs.exact(ring).energy == pytest.approx(shuffled.energy, abs=1e-10)


def test_lanczos_does_not_depend_on_threads():
    def energy(threads):
        with limit_threads(threads):
            return nqs.exact(nqs.tfi("square:3x5", 3)).energy

    assert energy(1) == energy(3)


def test_costly_models_are_skipped_or_refused():
    assert nqs.exact_energy(nqs.tfi("square:4x6")) is None
    assert nqs.exact_energy(nqs.tfi("chain:65536")) == pytest.approx(-65536 * 4 / np.pi)
    with pytest.raises(InputError, match="at most 25 sites"):
        nqs.exact(nqs.heisenberg("square:6x6"))


@pytest.mark.parametrize(
    ("hamiltonian", "options", "degeneracy"),
    [
        (nqs.tfi("chain:7", -0.8), {}, 1),
        (nqs.tfi("chain:6", 0), {}, 2),
        (nqs.heisenberg("chain:7"), {"magnetisation": 1, "is_complex": True}, 4),
        (nqs.heisenberg("chain:7"), {"is_complex": True}, 4),
        (nqs.heisenberg("chain:6"), {"magnetisation": 2}, 1),
        (nqs.heisenberg("chain:6", field=0.3), {"magnetisation": 0}, 1),
        (nqs.j1j2("chain:8"), {"magnetisation": 0}, 2),
        (nqs.heisenberg("triangular:3x3"), {"magnetisation": -1, "is_complex": True}, 4),
    ],
    ids=repr,
)
def test_overlap_is_with_the_whole_ground_space(hamiltonian, options, degeneracy):
    state = pauli.random_state(hamiltonian, **options)
    psi, matrix = pauli.state_vector(state), pauli.matrix(hamiltonian)
    energies, vectors = np.linalg.eigh(matrix)
    assert (energies < energies[0] + 1e-9).sum() == degeneracy
    result = nqs.exact(hamiltonian, state.rbm)
    assert result.fidelity == pytest.approx(np.linalg.norm(psi @ vectors[:, :degeneracy]) ** 2, abs=1e-9)
    assert result.rbm_energy == pytest.approx(np.vdot(psi, matrix @ psi).real, abs=1e-9)


def test_huge_weights_do_not_overflow_the_overlap():
    result = nqs.exact(nqs.tfi("chain:14", 0), nqs.RBM.of(np.full((14, 14), 200.0), a=np.full(14, 0.1)))
    assert (result.fidelity, result.rbm_energy) == pytest.approx((1, -14))


def test_exact_command(cli):
    assert cli("nqs exact --model Heisenberg --lattice chain:4 --json").json["energy"] == pytest.approx(-8)
    assert cli("nqs exact --lattice chain:2 --open --field 0 --json").json["energy"] == pytest.approx(-1)
    pauli.state_of(nqs.tfi("chain:4", 0), nqs.RBM.of(np.zeros((4, 4)))).save("state.nc")
    assert cli("nqs exact --state state.nc --json").json["fidelity"] == pytest.approx(2 / 16)
    assert cli("nqs exact --state state.nc --lattice chain:4 --coupling 0 --json").json["overlap"] == pytest.approx(1)
    for bad in ("", "--state state.nc --field 2", "--state state.nc --lattice chain:5", "--lattice square:6x6"):
        assert cli(f"nqs exact {bad}").status == 2


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_of_energy_does_not_matter(unit):
    hamiltonian = nqs.tfi("square:3x3", 2)
    assert nqs.exact(unit * hamiltonian).energy / unit == pytest.approx(nqs.exact(hamiltonian).energy)

import dense
import numpy as np
import pytest
from models import GENERAL, random_pauli_sum

from spinloom import InputError, nqs
from spinloom.cli.nqs_models import PARAMETERS
from spinloom.nqs import Hamiltonian, Operator
from spinloom.nqs.system import signs
from spinloom.nqs.system.models import MODELS, parameter_names
from spinloom.nqs.system.sectors import Sector, parity_sectors
from spinloom.nqs.wavefunctions.chains import start_chains


def array(operator, sites=None):
    return dense.matrix(operator, sites).toarray()


def test_arithmetic_is_that_of_matrices():
    first, second = 1j * random_pauli_sum(4, 0) + Operator.parse("Y0 X3"), random_pauli_sum(4, 1)
    a, b = array(first, 4), array(second)
    assert np.allclose(array(first * second - 2 * second / 3 + 1, 4), a @ b - 2 * b / 3 + np.eye(16))
    assert isinstance(second * second, Hamiltonian)
    assert not len((first - first).factors)


@pytest.mark.parametrize(
    "text",
    [
        "-0.5 X0 Y3 Z4\n2\n1 Z1",
        "\ufeff# my model\r\n-5e-1  x0 y3 z4  # a string\r\n\r\n2.0\r\nZ1\r\n",
        "2.0 [] +\n(-0.5+0j) [X0 Y3 Z4] +\n1.0 [Z1]",
        "QubitOperator:\n2.0 [] +\n-0.5 [X0 Y3 Z4] +\n1 [Z1]",
        "−0.25 * Z4 * X0 * Y3\n- 0.25 X_0 Y_3 Z_4\n+2\n1\tZ1",
    ],
)
def test_terms_as_people_and_openfermion_write_them(text, tmp_path):
    (tmp_path / "terms.txt").write_text(text, encoding="utf-8", newline="")
    assert sorted(Hamiltonian.of(tmp_path / "terms.txt").lines()) == ["-0.5 X0 Y3 Z4", "1 Z1", "2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 X0\n0,5 Z1", "line 2"),
        ("1 X0 Z0", "each site once"),
        ("1 XXZ", "line 1"),
        ("1.0 [0^ 1]", "line 1"),
        ("nan X0", "finite"),
        ("1 X99999999", "each site"),
        ("# nothing", "found none"),
        ("1j X0 Y1", "Hermitian"),
    ],
)
def test_bad_terms_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        Hamiltonian.of(Operator.parse(text))


def test_qiskits_operators_keep_their_qubit_numbers():
    info = pytest.importorskip("qiskit.quantum_info")
    theirs = info.SparsePauliOp(["IIXYZ", "IZIIY", "IIIII"], [0.5, -1.5, 2])
    assert np.allclose(array(Hamiltonian.of(theirs)), info.Operator(theirs).reverse_qargs().data)


def test_openfermions_operators_and_their_text():
    openfermion = pytest.importorskip("openfermion")
    hopping = openfermion.FermionOperator("0^ 3", 0.5 + 0.2j) + openfermion.FermionOperator("1^ 1", 0.7)
    theirs = openfermion.jordan_wigner(hopping + openfermion.hermitian_conjugated(hopping))
    for ours in (Hamiltonian.of(theirs), Operator.parse(str(theirs))):
        assert np.allclose(array(ours), openfermion.get_sparse_operator(theirs).toarray())
    with pytest.raises(InputError, match="Map fermions"):
        Hamiltonian.of(hopping)


def test_netkets_operators():
    nk = pytest.importorskip("netket")
    graph, spins, spin = nk.graph.Chain(4), nk.hilbert.Spin(0.5, 4), nk.operator.spin
    for theirs in (
        nk.operator.Ising(spins, graph, h=0.7),
        nk.operator.Heisenberg(spins, graph, sign_rule=False),
        spin.sigmay(spins, 0) @ spin.sigmaz(spins, 2) + 0.3 * spin.sigmaz(spins, 1) + spin.sigmax(spins, 1),
        nk.operator.PauliStrings(nk.hilbert.Qubit(4), ["XYZI", "ZIII"], [0.4, 1.1]),
    ):
        assert np.allclose(array(Hamiltonian.of(theirs)), theirs.to_dense())


def test_named_models_have_their_stated_terms():
    p = dense.pauli
    xyz = sum(j * p(2, axis, 0, 1) for j, axis in zip((1, 2, 3), "xyz", strict=True))
    assert np.allclose(array(nqs.model("xyz", "chain:2", periodic=False, jx=1, jy=2, jz=3)), xyz.toarray())
    n = [(np.eye(8) + p(3, "z", site)) / 2 for site in range(3)]
    rydberg = sum(0.4 * p(3, "x", site) - 1.5 * n[site] for site in range(3)) + 7 * (n[0] + n[2]) @ n[1]
    ours = nqs.model("rydberg", "chain:3", periodic=False, rabi=0.8, detuning=1.5, coupling=7)
    assert np.allclose(array(ours), rydberg + 7 / 64 * n[0] @ n[2])
    kitaev = nqs.kitaev("honeycomb:3x3")
    assert all(sorted(kitaev.terms_of(2 * axis)[0].ravel()) == list(range(18)) for axis in "XYZ")
    assert nqs.tfi("chain:6", power=2).couplings("Z")[[0]].toarray()[0] == pytest.approx(
        [0, -1, -1 / 4, -1 / 9, -1 / 4, -1]
    )


def test_the_command_line_offers_every_parameter_of_every_model():
    assert {name for model in MODELS for name in parameter_names(model)} == set(PARAMETERS)


@pytest.mark.parametrize(("name", "neighbours"), [("kagome:3x3", 4), ("honeycomb:3x3", 3), ("cubic:3", 6)])
def test_bonds_of_the_lattices_with_a_basis_join_nearest_neighbours(name, neighbours):
    lattice = nqs.Lattice.parse(name)
    nearest = np.isclose(lattice.distances(np.arange(lattice.sites)), 1)
    assert (nearest.sum(axis=1) == neighbours).all()
    assert np.array_equal(np.argwhere(np.triu(nearest)), nqs.heisenberg(lattice).bonds)


@pytest.mark.parametrize(("lattice", "energy"), [("kagome:2x2", -21.779501), ("kagome:2x3", -32.193083)])
def test_kagome_clusters_have_their_published_energies(lattice, energy):
    assert nqs.exact(nqs.heisenberg(lattice)).energy == pytest.approx(energy, abs=1e-6)  # VarBench


def test_terms_and_coordinates_from_the_command_line(cli, tmp_path):
    (tmp_path / "terms.txt").write_text("\n".join(GENERAL["xyz"].lines()))
    assert cli("nqs exact --hamiltonian terms.txt --json").json["energy"] == pytest.approx(
        dense.ground_energy(GENERAL["xyz"])
    )
    assert cli("nqs exact --hamiltonian terms.txt --lattice chain:8 --momentum 4").status == 0
    for extra in ("--momentum 0", "--field 1", "--lattice chain:4"):
        assert cli(f"nqs exact --hamiltonian terms.txt {extra}").status == 2
    (tmp_path / "edges.csv").write_text("i,j\n0,1\n1,2\n")
    (tmp_path / "places.csv").write_text("site,y,x\n3,0,2\n1,0,0\n2,0,1\n")
    placed = cli("nqs exact --model rydberg --detuning 2 --lattice edges.csv --coordinates places.csv --json")
    assert placed.json["energy"] == pytest.approx(
        dense.ground_energy(nqs.model("rydberg", "chain:3", periodic=False, detuning=2))
    )


@pytest.mark.parametrize("name", GENERAL)
def test_what_is_conserved_and_the_sign_rotation_follow_from_the_terms(name):
    hamiltonian = GENERAL[name]
    matrix, spins = array(hamiltonian), dense.configurations(hamiltonian.sites)
    rows, columns = np.nonzero(abs(matrix) > 1e-12)
    assert hamiltonian.conserves_magnetisation == (spins.sum(axis=1)[rows] == spins.sum(axis=1)[columns]).all()
    membership = np.array([sector.contains(spins) for sector in parity_sectors(hamiltonian)])
    assert (membership.sum(axis=0) == 1).all()
    assert (membership[:, rows] == membership[:, columns]).all()
    if (rotation := signs.sign_rotation(hamiltonian)) is not None:
        sign = spins[:, rotation].prod(axis=1)
        assert (np.triu(matrix * np.outer(sign, sign), 1) <= 1e-12).all()


@pytest.mark.parametrize(
    ("terms", "size"),
    [
        ("1 X0 X1 X2 X3\n1 X2 X3 X4\n1 X1 X4\n1 Z0", 8),
        ("1 X0 X1\n1 Y0 Y1\n1 X3 X4\n1 Y3 Y4\n1 Z2", 10),
    ],
)
def test_chains_reach_their_whole_sector(terms, size):
    hamiltonian = Hamiltonian.of(Operator.parse(terms))
    sector = Sector(1) if hamiltonian.conserves_magnetisation else parity_sectors(hamiltonian)[1]
    rbm = nqs.RBM.of(np.zeros((5, 5)), magnetisation=sector.magnetisation, parities=sector.parities)
    first = sector.random_spins(1, 5, np.random.default_rng(0))
    (block,) = start_chains(first.repeat(300, axis=0), np.random.SeedSequence(0), np.inf)
    spins, _ = rbm.sampler(hamiltonian).sample(block, 20)
    assert sector.contains(spins).all()
    assert len(np.unique(spins, axis=0)) == sector.size(5) == size

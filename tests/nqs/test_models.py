import dense
import numpy as np
import pytest

from spinloom import InputError, nqs
from spinloom.nqs.recipes.ansatz import Ansatz
from spinloom.nqs.recipes.starts import starts
from spinloom.nqs.system import signs
from spinloom.nqs.system.sectors import Sector


@pytest.mark.parametrize(
    ("name", "periodic", "bonds", "second"),
    [
        ("chain:7", True, 7, 7),
        ("chain:7", False, 6, 5),
        ("Square:3X4", True, 24, 24),
        ("square:3x4", False, 17, 12),
        ("triangular:4x4", True, 48, 48),
        ("triangular:3x3", False, 16, 8),
    ],
)
def test_bonds_join_neighbours(name, periodic, bonds, second):
    lattice = nqs.Lattice.parse(name, periodic=periodic)
    assert (len(lattice.edges), len(lattice.second_neighbours())) == (bonds, second)
    if not periodic:
        places = lattice.cells @ lattice.basis
        assert np.allclose(np.linalg.norm(np.diff(places[lattice.edges], axis=1), axis=2), 1)


@pytest.mark.parametrize(
    ("hamiltonian", "energy"),
    [
        (nqs.tfi("chain:2"), -2.8284271247),  # A periodic direction of length 2 keeps both its bonds.
        (nqs.tfi("chain:6", -1), -7.7274066103),
        (nqs.heisenberg("chain:4"), -8),
        (nqs.j1j2("chain:8", 0.5), -12),  # Majumdar and Ghosh: -3/2 a site.
        (nqs.xxz("chain:6", -2), -12),
        (nqs.tfi("chain:4", 0, longitudinal=-0.5), -6),
    ],
    ids=repr,
)
def test_conventions(hamiltonian, energy):
    assert dense.ground_energy(hamiltonian) == pytest.approx(energy)


def test_hamiltonians_add_and_scale():
    extra = nqs.Hamiltonian.from_terms("chain:4", zz=[(2, 0, 0.5), (0, 2, 0.25)], z=[(1, -1)])
    expected = 2 * dense.matrix(nqs.heisenberg("chain:4")) + 0.75 * dense.pauli(4, "z", 0, 2) - dense.pauli(4, "z", 1)
    total = 2 * nqs.heisenberg("chain:4") + extra
    assert np.allclose(dense.matrix(total).toarray(), expected.toarray())
    assert not total.translation_invariant


@pytest.mark.parametrize(
    "text",
    [
        "0,1,1\n1,2,0.5\n2,0,-2\n",
        "\ufeffi;j;J\r\n1;2;1\r\n2;3;0,5\r\n\r\n3;1;-2\r\n",
        "weight,source,target\n1,0,1\n0.5,1,2\n-2,2,0\n",
    ],
)
def test_edge_lists_as_people_save_them(text, tmp_path):
    (tmp_path / "edges.csv").write_text(text, encoding="utf-8", newline="")
    hamiltonian = nqs.heisenberg(str(tmp_path / "edges.csv"))
    assert hamiltonian.bonds.tolist() == [[0, 1], [0, 2], [1, 2]]
    assert hamiltonian.terms_of("ZZ")[1].tolist() == [1, -2, 0.5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nqs.tfi("chain:0"), "at least 2"),
        (lambda: nqs.tfi("chain:4x4"), "1 length"),
        (lambda: nqs.tfi("sqare:4x4"), "Did you mean 'square'"),
        (lambda: nqs.tfi("square:9999x9999"), "65,536"),
        (lambda: nqs.tfi("missing.csv"), "existing edge list"),
        (lambda: nqs.tfi("chain:4", float("nan")), "finite"),
        (lambda: nqs.model("tfi", "chain:4", j2=0.5), "got j2"),
        (lambda: nqs.Lattice.from_edges([(0, 1), (1, 1)]), "two different sites in edge 2"),
        (lambda: nqs.Lattice.from_edges([(0, 1), (1, 3)]), "site 2 has no edge"),
        (lambda: nqs.Hamiltonian.from_terms("chain:4", zz=[(0, 4, 1)]), "from 0 to 3"),
        (lambda: nqs.Hamiltonian.from_terms("chain:4", x=[(0, 1j)]), "real coefficient"),
    ],
)
def test_bad_models_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("hamiltonian", "translation", "is_complex", "biases"),
    [
        (nqs.tfi("chain:7", -1), True, False, False),
        (nqs.tfi("triangular:3x3", coupling=-1), True, False, False),
        (nqs.tfi("chain:8", longitudinal=0.1), True, False, True),
        (nqs.model("tfi", "chain:8", periodic=False), False, False, True),
        (nqs.heisenberg("square:4x4"), True, False, False),
        (nqs.heisenberg("chain:7"), False, True, True),
        (nqs.heisenberg("chain:8", field=0.5), False, True, True),
        (nqs.j1j2("square:4x4", 0.2), False, True, True),
    ],
    ids=repr,
)
def test_default_rbm_suits_the_model(hamiltonian, translation, is_complex, biases):
    assert Ansatz.suited_to(hamiltonian, 1, None, None, None) == Ansatz(1, translation, is_complex, biases)


@pytest.mark.parametrize("seed", range(6))
def test_sign_rotation_cures_a_disguised_model(seed):
    rng = np.random.default_rng(seed)
    gauge, pairs = rng.choice([-1, 1], 6), [(i, j) for i in range(6) for j in range(i) if rng.random() < 0.4]
    hamiltonian = nqs.Hamiltonian.from_terms(
        "chain:6",
        exchange=[(i, j, -gauge[i] * gauge[j] * rng.random()) for i, j in pairs],
        x=[(i, -gauge[i] * rng.random()) for i in range(seed)],
    )
    ansatz = Ansatz.suited_to(hamiltonian, 1, None, None, None)
    rotation = starts(hamiltonian, ansatz, Sector(), rng)[0].family.origin.sign(dense.configurations(6))
    assert not ansatz.is_complex
    assert (dense.matrix(hamiltonian).toarray() * np.outer(rotation, rotation)).max() <= 0


def test_planar_angles_find_the_order_of_the_triangular_lattice():
    hamiltonian = nqs.heisenberg("triangular:6x6")
    angles = signs.planar_angles(hamiltonian.couplings("X"), np.random.default_rng(0))
    assert np.allclose(np.cos(np.diff(angles[hamiltonian.bonds])), -0.5, atol=1e-4)


@pytest.mark.parametrize("name", ["chain:7", "square:2x9", "triangular:2x20", "triangular:20x2"])
def test_distances_go_to_the_nearest_image(name):
    lattice = nqs.Lattice.parse(name)
    images = (np.array(list(np.ndindex((25,) * len(lattice.shape)))) - 12) * lattice.shape
    steps = lattice.cells - lattice.cells[3] + images[:, None]
    assert np.allclose(lattice.distances(np.array([3]))[0], np.linalg.norm(steps @ lattice.basis, axis=2).min(axis=0))

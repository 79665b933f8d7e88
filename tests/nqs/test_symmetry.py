import math
from itertools import combinations

import dense
import numpy as np
import pytest
from models import GENERAL

from spinloom import nqs
from spinloom.nqs.reference.exact_states import lowest_in_sector
from spinloom.nqs.system.sectors import Sector
from spinloom.nqs.system.signs import sign_rotation

COMPLETE = nqs.heisenberg(nqs.Lattice.from_edges(list(combinations(range(30), 2))))
STAGGERED = nqs.tfi("chain:6") + nqs.Operator.pauli("Z", range(6), [0.3, -0.3] * 3)


def shuffled(hamiltonian):
    order = np.random.default_rng(0).permutation(hamiltonian.sites)
    return nqs.Hamiltonian.of(nqs.Operator.of(hamiltonian).moved(order))


@pytest.mark.parametrize(
    ("hamiltonian", "order"),
    [
        (nqs.tfi("chain:7"), 28),
        (nqs.tfi("chain:7", longitudinal=0.1), 14),
        (STAGGERED, 12),
        (nqs.j1j2("square:6x6"), 576),
        (shuffled(nqs.heisenberg("triangular:6x6")), 864),
        (nqs.heisenberg("square:4x4"), 768),  # It is a hypercube.
        (COMPLETE, 2 * math.factorial(30)),
    ],
    ids=repr,
)
def test_symmetries_are_found_from_the_terms(hamiltonian, order):
    symmetry = nqs.Symmetry.of(hamiltonian)
    assert symmetry.order == order
    assert symmetry.group.order == order or 100 < symmetry.group.order <= 2400
    for index in np.random.default_rng(0).integers(symmetry.group.order, size=10):
        assert hamiltonian.is_close(hamiltonian.moved(symmetry.permutations[index], flipped=symmetry.flips[index]))


@pytest.mark.parametrize(
    "hamiltonian",
    [STAGGERED, nqs.heisenberg("triangular:3x3"), shuffled(nqs.j1j2("square:2x4", 0.3)), *list(GENERAL.values())[:6]],
    ids=repr,
)
def test_every_level_lies_in_one_of_the_sectors(hamiltonian):
    matrix, spins = dense.matrix(hamiltonian).toarray(), dense.configurations(hamiltonian.sites)
    found = []
    for character in nqs.Symmetry.of(hamiltonian).characters():
        projector = np.zeros(matrix.shape, complex)
        images = dense.index_of(character.images(spins))
        np.add.at(projector, (np.arange(len(spins))[:, None], images), character.values.conj() / character.order)
        assert np.allclose(projector @ projector, projector)
        shares, vectors = np.linalg.eigh(projector)
        basis = vectors[:, shares > 0.5]
        levels = np.linalg.eigvalsh(basis.conj().T @ matrix @ basis)
        assert lowest_in_sector(hamiltonian, None, character) == pytest.approx(levels.min(initial=np.inf), abs=1e-7)
        found += list(levels)
    assert abs(np.linalg.eigvalsh(matrix)[:, None] - found).min(axis=1).max() < 1e-8


def test_an_edge_list_has_the_sectors_of_its_lattice():
    def orders(hamiltonian):
        symmetry = nqs.Symmetry.of(hamiltonian).keeping(Sector(0), flips=False)
        return len(symmetry.momenta()), sorted(each.order for each in symmetry.characters())

    lattice = nqs.j1j2("square:6x6")
    assert orders(lattice) == orders(shuffled(lattice)) == (10, [36] + [72] * 12 + [144] * 6 + [288] * 8)


@pytest.mark.parametrize(("length", "momentum"), [(6, 3), (8, 0)])
def test_marshalls_sign_gives_the_ground_states_sector(length, momentum):
    ring = nqs.heisenberg(f"chain:{length}")
    character = nqs.Symmetry.of(ring).character_of_signs(sign_rotation(ring), Sector(0))
    assert (character.order, character.momentum) == (4 * length, (momentum,))
    assert lowest_in_sector(ring, 0, character) == pytest.approx(dense.ground_energy(ring))


@pytest.mark.parametrize(
    "hamiltonian",
    [STAGGERED, nqs.tfi("chain:6"), shuffled(nqs.j1j2("chain:8")), shuffled(nqs.heisenberg("triangular:3x4"))],
    ids=repr,
)
def test_each_sector_has_its_own_label_also_without_a_momentum(hamiltonian):
    labels = [character.label for character in nqs.Symmetry.of(hamiltonian).characters()]
    assert len(set(labels)) == len(labels) > 3

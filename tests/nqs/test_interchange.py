import json
from pathlib import Path

import msgpack
import numpy as np
import onnxruntime
import pauli
import pytest

from spinloom import InputError, nqs
from spinloom.nqs.formats.netket_groups import given_group

DATA = Path(__file__).parents[1] / "data"
NETKET_ENERGIES = json.loads((DATA / "netket-energies.json").read_text())
RING = nqs.heisenberg("chain:6")
OPEN = nqs.model("heisenberg", "chain:6", periodic=False)
EDGE_LIST = nqs.Lattice.from_edges(OPEN.lattice.edges)


def same_state(first, second):
    return abs(np.vdot(pauli.state_vector(first), pauli.state_vector(second))) == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "hamiltonian", "reading"),
    [
        ("dense", nqs.tfi("chain:6"), "NetKet RBM"),
        ("marshall", RING, "NetKet RBM, Marshall sign"),
        ("no-sign", RING, "NetKet RBM"),
        ("oblong", nqs.tfi("square:3x4", 3), "NetKet RBMSymm, translation group"),
        ("space", nqs.tfi("triangular:3x3", 5), "NetKet RBMSymm, space group"),
        ("automorphism", nqs.tfi("triangular:3x3", 5), "NetKet RBMSymm, automorphism group"),
        ("point", nqs.tfi("square:3x4", 4), "NetKet RBMSymm, point group"),
        ("open", OPEN, "NetKet RBMSymm, automorphism group, Marshall sign"),
        ("open", nqs.heisenberg(EDGE_LIST), "NetKet RBMSymm, automorphism group, Marshall sign"),
    ],
)
def test_netket_files_have_the_energy_that_netket_gives_them(name, hamiltonian, reading):
    expected = NETKET_ENERGIES[name]
    state = nqs.import_state(DATA / f"netket-{name}.mpack", hamiltonian)
    assert state.branches[0].name == reading
    assert state.branches[0].converged == (name != "oblong")  # Those weights are random, and so confirm no group.
    assert nqs.exact(hamiltonian, state.rbm).rbm_energy == pytest.approx(expected, abs=1e-8)
    assert state.energy.mean == pytest.approx(expected, abs=5 * state.energy.error + 1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("inverted", "--lattice chain:6 --longitudinal 1 --convention inverted"),
        ("qubit", "--lattice chain:6 --longitudinal 1 --convention qubit"),
        ("ladder", "--lattice square:4x2 --model heisenberg --merge-bonds"),
        ("short-ring", "--lattice chain:4 --model j1j2 --merge-bonds --no-marshall"),
    ],
)
def test_other_conventions_of_netket_can_be_matched(cli, name, options):
    imported = cli(f"nqs import {options} --out state.nc --json", DATA / f"netket-{name}.mpack")
    assert len(imported.json["notes"]) == 1
    assert cli("nqs exact --state state.nc --json").json["rbm_energy"] == pytest.approx(NETKET_ENERGIES[name])


def test_an_import_states_its_convention_and_any_doubled_bonds(cli):
    notes = cli("nqs import --lattice square:4x2 --model heisenberg", DATA / "netket-ladder.mpack").err
    assert "as of NetKet 3.16" in notes
    assert "--merge-bonds" in notes


@pytest.mark.parametrize("convention", ["inverted", "qubit"])
@pytest.mark.parametrize("translation", [False, True])
def test_a_round_trip_in_another_convention_keeps_the_state(tmp_path, convention, translation):
    state, path = pauli.random_state(nqs.tfi("chain:5", -1), translation=translation), tmp_path / "rbm.mpack"
    nqs.export(state, path, convention=convention)
    assert same_state(nqs.import_state(path, state.hamiltonian, convention=convention), state)


def test_an_export_names_the_operator_that_matches_it(tmp_path):
    path = tmp_path / "rbm.mpack"
    assert "J=1.0, sign_rule=True)" in nqs.export(pauli.random_state(RING, magnetisation=0), path)
    dimers = nqs.heisenberg(nqs.Lattice.from_edges([(site, (site + 1) % 8, 1 - site % 2 / 2) for site in range(8)]))
    state = pauli.random_state(dimers, magnetisation=0)
    assert "J=[1.0, 0.5], sign_rule=[False, False])" in nqs.export(state, path)
    assert same_state(nqs.import_state(path, dimers, marshall=False), state)


def test_weights_for_the_other_sign_of_j_are_flagged_with_that_cause():
    state = nqs.import_state(DATA / "netket-space.mpack", nqs.tfi("triangular:3x3", 5, coupling=-1), group="space")
    assert "--coupling -J" in state.doubts[0]


def test_an_unusual_group_is_flagged_until_it_is_given(cli):
    command = "nqs import --lattice chain:6 --field 1.5 --out state.nc", DATA / "netket-by-two.mpack"
    run = cli(*command)
    assert run.status == 3
    assert "may be misread" in run.err
    assert nqs.State.load("state.nc").doubts
    np.save("group.npy", [np.roll(np.arange(6), shift) for shift in (0, 2, 4)])
    assert cli(*command, "--group", "group.npy").status == 0
    assert cli("nqs exact --state state.nc --json").json["rbm_energy"] == pytest.approx(NETKET_ENERGIES["by-two"])
    np.save("group.npy", np.ones((3, 6)))
    assert "permutation of the sites 0 to 5" in cli(*command, "--group", "group.npy").err


@pytest.mark.parametrize(
    ("lattice", "periodic", "order"),
    [("square:4x4", True, 384), ("square:5x5", True, 200), ("triangular:4x4", True, 192), ("square:3x4", False, 4)],
)
def test_automorphism_groups_have_their_known_orders(lattice, periodic, order):
    lattice = nqs.Lattice.parse(lattice, periodic=periodic)
    numbers = np.arange(lattice.sites)[None, None]
    permutations = given_group("automorphism", lattice).rbm(numbers, None, None, lattice).W.T.astype(int)
    assert len(permutations) == len(np.unique(permutations, axis=0)) == order
    edges = set(map(frozenset, lattice.edges))
    assert all(set(map(frozenset, each[lattice.edges])) == edges for each in permutations)


def test_options_overrule_the_detected_reading():
    assert not nqs.import_state(DATA / "netket-marshall.mpack", RING, marshall=False).rbm.sign_sites.any()
    assert (
        nqs.import_state(DATA / "netket-space.mpack", nqs.tfi("triangular:3x3", 5), group="Translation").rbm.hidden == 9
    )


def test_an_export_is_what_netket_itself_wrote(tmp_path):
    source = DATA / "netket-oblong.mpack"
    holds = nqs.export(nqs.import_state(source, nqs.tfi("square:3x4", 3)), tmp_path / "again.mpack")
    assert msgpack.unpackb((tmp_path / "again.mpack").read_bytes()) == msgpack.unpackb(source.read_bytes())
    assert "RBMSymm(graph.translation_group(), alpha=2, param_dtype=float)" in holds


@pytest.mark.parametrize("suffix", [".npz", ".MPACK"])
@pytest.mark.parametrize(
    ("hamiltonian", "options"),
    [
        (nqs.tfi("chain:5", -1), {"translation": True}),
        (RING, {"translation": True, "magnetisation": 0}),
        (nqs.j1j2("chain:6"), {"is_complex": True, "magnetisation": 2}),
    ],
    ids=repr,
)
def test_round_trips_keep_the_state(tmp_path, suffix, hamiltonian, options):
    state, path = pauli.random_state(hamiltonian, **options), tmp_path / f"rbm{suffix}"
    nqs.export(state, path)
    sector = None if suffix == ".npz" else options.get("magnetisation")
    assert same_state(nqs.import_state(path, hamiltonian, magnetisation=sector), state)


def test_npz_holds_the_documented_arrays(cli):
    state = pauli.random_state(RING, translation=True, magnetisation=0)
    state.save("state.nc")
    assert cli("nqs export state.nc --out rbm.npz --json").json["hidden"] == 12
    arrays = np.load("rbm.npz")
    assert arrays["W"][4, 6 + 1] == state.rbm.weights[1, 3]
    psi = pauli.rbm_vector(*(arrays[name] for name in ("a", "b", "W", "sign_sites", "magnetisation")))
    run = cli("nqs import rbm.npz --model heisenberg --lattice chain:6 --out again.nc --json").json
    assert run["energy"] == pytest.approx(psi @ pauli.matrix(RING) @ psi, abs=5 * run["energy_error"])
    assert same_state(nqs.State.load("again.nc"), state)


@pytest.mark.parametrize("size", [0.3, 30])
def test_onnx_gives_the_log_amplitude(tmp_path, size):
    state = pauli.random_state(nqs.tfi("chain:6"), size=size)
    nqs.export(state, tmp_path / "rbm.onnx")
    spins, rbm = pauli.all_spins(6), state.rbm
    (found,) = onnxruntime.InferenceSession(tmp_path / "rbm.onnx").run(None, {"spins": spins.astype(np.float32)})
    theta = spins @ rbm.W + rbm.b
    assert found[:, 0] == pytest.approx(spins @ rbm.a + np.logaddexp(theta, -theta).sum(axis=1), rel=1e-5)


def test_xy_spins_evaluate_a_quantum_state(cli):
    state = pauli.random_state(nqs.tfi("chain:8"), size=0.15)
    state.save("state.nc")
    np.save("all.npy", pauli.all_spins(8))
    for command in (
        "nqs export state.nc --out rbm.onnx",
        "nqs sample state.nc --out spins.npy",
        "xy compile rbm.onnx --data spins.npy --out graph.npz",
        "xy run graph.npz all.npy --out log.npy",
    ):
        assert cli(command).status == 0, command
    expected = state.rbm.log_amplitude(pauli.all_spins(8))
    assert np.load("log.npy")[:, 0] == pytest.approx(expected, abs=2e-3 * np.ptp(expected))


def test_a_refused_export_leaves_the_earlier_file(cli):
    pauli.random_state(RING, is_complex=True).save("state.nc")
    nqs.export(pauli.random_state(RING), "rbm.onnx")
    earlier = Path("rbm.onnx").read_bytes()
    assert "complex" in cli("nqs export state.nc --out rbm.onnx").err
    assert cli("nqs export state.nc --out rbm.txt").status == 2
    assert Path("rbm.onnx").read_bytes() == earlier


def test_a_huge_matrix_is_refused_before_it_is_built(tmp_path):
    state = pauli.state_of(nqs.tfi("chain:65536"), nqs.RBM.of(np.zeros((1, 65536)), translation=True))
    with pytest.raises(InputError, match="at most"):
        nqs.export(state, tmp_path / "rbm.npz")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "empty"),
        (b"not a model", "damaged"),
        ((DATA / "netket-marshall.mpack").read_bytes()[:-9], "damaged"),
        (msgpack.packb([1, 2]), "damaged"),
        (msgpack.packb({"params": {"Dense_0": {}}}), "another model: 'Dense_0'"),
        (msgpack.packb({"params": {"Dense": {"kernel": [[1], [2, 3]]}}}), "damaged"),
        ((DATA / "netket-oblong.mpack").read_bytes(), "fit the 6 sites"),
        ({"weights": np.ones((6, 6))}, "an array W"),
        ({"W": np.full((6, 6), np.nan)}, "finite"),
        ({"W": np.full((6, 6), "x")}, "finite"),
        ({"W": np.ones((6, 0))}, "shape"),
        ({"W": np.ones((6, 6)), "b": np.ones(3)}, "b in"),
        ({"W": np.ones((6, 6)), "sign_sites": np.arange(6)}, "0 or 1"),
        ({"W": np.ones((6, 6)), "magnetisation": 1}, "steps of 2"),
        ({"W": np.array([None])}, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused(cli, content, complaint):
    path = Path("weights.npz" if isinstance(content, dict) else "weights.mpack")
    np.savez(path, **content) if isinstance(content, dict) else path.write_bytes(content)
    run = cli(f"nqs import {path} --model heisenberg --lattice chain:6")
    assert run.status == 2
    assert complaint in run.err


def test_the_first_format_still_opens():
    assert nqs.import_state(DATA / "rbm-v1.npz", nqs.tfi("chain:6")).relative_error < 0.01

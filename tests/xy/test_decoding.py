from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from random_graphs import random_graph, samples

from spinloom import InputError, xy

GRAPH, ROWS = random_graph(), samples(6)
OUTPUTS = xy.simulate(GRAPH, ROWS)


@pytest.fixture
def phases():
    return xy.spin_states(GRAPH, ROWS).phase


@pytest.mark.parametrize("name", ["phases.npz", "phases.CSV"])
def test_expected_phases_decode_to_the_outputs(cli, name):
    GRAPH.save("graph.npz")
    np.save("x.npy", ROWS)
    assert cli(f"xy run graph.npz x.npy --out y.npy --phases {name}").status == 0
    outcome = cli(f"xy decode graph.npz {name} --data x.npy --out back.npy --json")
    assert (outcome.status, outcome.json["checked_spins"], outcome.json["first_departure"]) == (0, GRAPH.n_spins, None)
    np.testing.assert_allclose(np.load("back.npy"), OUTPUTS, atol=1e-12)


def test_the_file_holds_each_margin(tmp_path):
    circuit = xy.Circuit()
    xy.write_phases(tmp_path / "p.npz", circuit.graph(circuit.half_sum(circuit.input(), circuit.input())), [[1, 0.2]])
    with np.load(tmp_path / "p.npz") as file:
        np.testing.assert_allclose([file["phase"][0], file["margin"][0]], [[1, 0.2, 0.6], [1, 1, np.cos(0.4)]])


def test_a_saved_file_of_version_1_opens():
    circuit = xy.Circuit()
    graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    assert xy.decode(graph, Path(__file__).parents[1] / "data/phases-v1.npz").outputs.item() == pytest.approx(0.6)


def test_the_zero_of_phase_and_whole_turns_do_not_matter(phases):
    random = np.random.default_rng(0)
    turned = phases + random.uniform(-3.1, 3.1, (6, 1)) + 2 * np.pi * random.integers(-1, 2, phases.shape)
    result = xy.decode(GRAPH, turned, samples=ROWS)
    np.testing.assert_allclose(result.outputs, OUTPUTS, atol=1e-12)
    assert not result.doubts


@pytest.mark.parametrize("spin", range(GRAPH.n_spins))
def test_the_misread_spin_is_named(phases, spin):
    phases[4, spin] += 0.2
    first = xy.decode(GRAPH, phases, samples=ROWS).first
    assert (first.spin, first.row) == (spin, 4)


def test_a_miswired_spin_is_blamed_and_its_followers_are_not(cli):
    broken = replace(GRAPH, coupling=np.where(GRAPH.target == 7, GRAPH.coupling[::-1], GRAPH.coupling))
    GRAPH.save("graph.npz")
    np.savetxt("measured.csv", xy.spin_states(broken, ROWS).phase, "%.4f", ",")
    outcome = cli("xy decode graph.npz measured.csv --out y.csv --json")
    assert (outcome.status, outcome.json["departed_spins"]) == (3, [7])
    assert "spin 7 (early)" in outcome.err
    np.testing.assert_allclose(np.loadtxt("y.csv", delimiter=","), xy.simulate(broken, ROWS), atol=1e-3)


def test_the_noise_of_the_hardware_raises_no_alarm():
    hardware = xy.Hardware(phase_noise=0.02, drive_noise=0.02, coupling_disorder=0.02)
    rows = samples(2000)
    measured = xy.spin_states(GRAPH, rows, hardware=hardware).phase
    assert not xy.decode(replace(GRAPH, hardware=hardware), measured, samples=rows).first
    assert xy.decode(GRAPH, measured).first


def test_a_part_of_the_spins_is_enough(phases, tmp_path):
    np.testing.assert_allclose(xy.decode(GRAPH, phases[:, GRAPH.output_spin]).outputs, OUTPUTS, atol=1e-12)
    np.testing.assert_allclose(xy.decode(GRAPH, phases[0]).outputs, OUTPUTS[:1], atol=1e-12)
    text = "Spin;Phase (rad)\r\n" + "".join(f"{spin};{phases[0, spin]}\r\n" for spin in GRAPH.output_spin[::-1])
    (tmp_path / "m.csv").write_text(text.replace(".", ","), encoding="utf-8-sig", newline="")
    result = xy.decode(GRAPH, tmp_path / "m.csv")
    np.testing.assert_allclose(result.outputs, OUTPUTS[:1], atol=1e-12)
    assert result.checked == 0


def test_columns_named_after_spins_may_stand_in_any_order(phases, tmp_path):
    header = ",".join(["time", *(f"Spin {spin} (rad)" for spin in reversed(range(GRAPH.n_spins)))])
    np.savetxt(
        tmp_path / "m.csv", np.column_stack([range(6), phases[:, ::-1]]), delimiter=",", header=header, comments=""
    )
    np.testing.assert_allclose(xy.decode(GRAPH, tmp_path / "m.csv").outputs, OUTPUTS, atol=1e-12)


def test_rows_out_of_range_are_nan():
    result = xy.decode(GRAPH, xy.spin_states(GRAPH, [[0, 0, 0], [3, 0, 0]]).phase)
    assert np.isnan(result.outputs[:, 0]).tolist() == [False, True]
    assert "NaN: 1." in result.doubts[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n", "all 17 spins or of the 2 output spins"),
        ("spin,phase\n15,0\n99,0\n", "got 99 in m.csv, line 3"),
        ("spin,phase\n15,0\n16,0\n15,1\n", "returns in m.csv, line 4"),
        ("spin,phase\n15,0\n", "output spin 16"),
        ("spin_15,spin_17\n0,0\n", "distinct spins from 0 to 16"),
        ("0,nan\n", "m.csv"),
        ("", "empty"),
    ],
)
def test_bad_measurements_are_refused(cli, text, message):
    GRAPH.save("graph.npz")
    Path("m.csv").write_text(text)
    outcome = cli("xy decode graph.npz m.csv --out y.npy")
    assert outcome.status == 2
    assert message in outcome.err


def test_the_measurements_are_never_overwritten(cli, phases):
    GRAPH.save("graph.npz")
    np.save("m.npy", phases)
    assert cli("xy decode graph.npz m.npy --out m.npy").status == 2
    np.testing.assert_array_equal(np.load("m.npy"), phases)


def test_bad_arguments_are_refused(phases):
    with pytest.raises(InputError, match="a sample for each"):
        xy.decode(GRAPH, phases, samples=ROWS[:2])
    with pytest.raises(InputError, match="tolerance"):
        xy.decode(GRAPH, phases, tolerance=0)

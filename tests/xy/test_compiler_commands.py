"""`xy compile`, `run`, `check` and `tolerance` at the command line."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import xarray as xr
from onnx_models import Chain, onnx_outputs, perceptron, relative_error, slow_spins

from spinloom import xy

X = np.random.default_rng(0).random((200, 6))
MODEL = perceptron([6, 8, 3])


@pytest.fixture
def compiled(cli):
    onnx.save(MODEL, "net.onnx")
    np.save("x.npy", X)
    return cli("xy compile net.onnx --data x.npy --out graph.npz --json")


def test_compile_then_run(cli, compiled):
    assert compiled.status == 0
    assert (compiled.json["spins"], compiled.json["depth"], compiled.json["agreement"]) == (43, 5, 1)
    assert compiled.json["couplings"] == len(np.load("graph.npz")["coupling"])
    assert compiled.json["max_error"] < 1e-4
    assert cli("xy run graph.npz x.npy --out y.npy --phases phases.npz --labels labels.csv").status == 0
    wanted = onnx_outputs(MODEL, X)
    assert relative_error(np.load("y.npy"), wanted) < 1e-4
    assert np.array_equal(np.loadtxt("labels.csv", skiprows=1), wanted.argmax(axis=1))
    np.testing.assert_allclose(
        np.load("phases.npz")["phase"], slow_spins(xy.SpinGraph.load("graph.npz"), X)[1], atol=1e-6
    )


def test_rows_out_of_range_become_nan_and_the_status_is_3(cli, compiled):
    x = X[:5].copy()
    x[[1, 3]] *= 255
    np.savetxt("mixed.csv", x, delimiter=";", header="a;b;c;d;e;f", comments="")
    outcome = cli("xy run graph.npz mixed.csv --out y.npy --json")
    assert (outcome.status, outcome.json["out_of_range"]) == (3, [1, 3])
    assert "they are 1, 3" in outcome.err
    assert np.isnan(np.load("y.npy")).all(axis=1).tolist() == [False, True, False, True, False]


def test_columns_are_matched_by_name(cli, compiled):
    def save(name, header, values):
        np.savetxt(name, values, delimiter=",", header=header, comments="")

    save("train.csv", "a,b,c,d,e,f", X)
    assert cli("xy compile net.onnx --data train.csv --out graph.npz").status == 0
    save("moved.csv", "id,F,e,d,c,b,a", np.column_stack([np.arange(200), X[:, ::-1]]))
    for name in ("moved.csv", "x.npy"):
        assert cli(f"xy run graph.npz {name} --out y.npy").status == 0
        assert relative_error(np.load("y.npy"), onnx_outputs(MODEL, X)) < 1e-4
    save("both.csv", "b,a,c,d,e,z", X)
    outcome = cli("xy run graph.npz both.csv --out y.npy")
    assert (outcome.status, "one column named 'f' in both.csv" in outcome.err) == (2, True)


def test_one_column_of_decimal_commas_feeds_a_model_of_one_input(cli):
    model, x = perceptron([1, 4, 2]), np.array([[1.5], [2.25], [0.75], [3.5], [1.25]])
    onnx.save(model, "net.onnx")
    Path("x.csv").write_text("1,5\n2,25\n0,75\n3,5\n1,25\n")
    assert cli("xy compile net.onnx --data x.csv --out graph.npz").status == 0
    assert cli("xy run graph.npz x.csv --out y.npy").status == 0
    assert relative_error(np.load("y.npy"), onnx_outputs(model, x)) < 1e-4


@pytest.mark.parametrize(
    "command",
    [
        "compile split.onnx --data x.npy --out split.data",
        "compile net.onnx --data x.npy --hardware lab.toml --out lab.toml",
        "run graph.npz x.npy --out graph.npz",
        "run graph.npz x.npy --out y.csv --phases p.csv --labels ./p.csv",
        "run graph.npz x.npy --out y.csv --hardware lab.toml --labels lab.toml",
        "run graph.npz x.npy --out y.csv --dynamics kuramoto --labels t.png --plot t.png",
        "check graph.npz split.onnx x.npy --report split.data",
        "tolerance tolerance.nc x.npy --bits 8 --out .",
        "export spins.csv --out .",
        "draw graph.png --out graph.png",
        "schedule graph.npz --data steps.csv --out .",
        "schedule graph.png --plot graph.png",
        "decode graph.npz x.npy --data steps.csv --out steps.csv",
    ],
)
def test_no_output_replaces_an_input_or_another_output(cli, compiled, command):
    onnx.save(onnx.load("net.onnx"), "split.onnx", save_as_external_data=True, location="split.data", size_threshold=0)
    Path("lab.toml").write_text("max_spins = 900\n")
    np.savetxt("steps.csv", X, delimiter=",")
    for name in ("tolerance.nc", "spins.csv", "graph.png"):
        Path(name).write_bytes(Path("graph.npz").read_bytes())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = cli(f"xy {command}")
    assert (outcome.status, "name for" in outcome.err) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_run_takes_the_graphs_hardware_or_another_and_a_seed(cli, compiled):
    Path("lab.toml").write_text("phase_noise = 0.01\n")
    assert cli("xy compile net.onnx --data x.npy --out lab.npz --hardware lab.toml --method lower").status == 0
    outputs = []
    for options in ("--seed 1", "--seed 1", "--seed 2", "--hardware ideal"):
        assert cli(f"xy run lab.npz x.npy --out y.npy {options}").status == 0
        outputs.append(np.load("y.npy"))
    assert np.array_equal(outputs[0], outputs[1])
    assert not np.array_equal(outputs[0], outputs[2])
    np.testing.assert_allclose(outputs[3], slow_spins(xy.SpinGraph.load("lab.npz"), X)[0], atol=1e-9)


def test_a_graph_that_fails_on_its_hardware_is_written_with_status_3(cli, compiled):
    Path("storm.toml").write_text("phase_noise = 1\n")
    outcome = cli("xy compile net.onnx --data x.npy --out storm.npz --hardware storm.toml --method lower")
    assert outcome.status == 3
    assert "RMS error" in outcome.err
    assert Path("storm.npz").exists()


def test_check_reports_each_layer_and_keeps_names_as_text(cli):
    net, random, name = Chain(["n", 6]), np.random.default_rng(0), r"<script>$\x$"
    x = net("Tanh", net.dense(net("Relu", net.dense("x", 6, 5, random), name=name), 5, 4, random), name="squash")
    onnx.save(net.model(net.dense(x, 4, 2, random)), "net.onnx")
    np.save("x.npy", X)
    cli("xy compile net.onnx --data x.npy --out graph.npz")
    found = cli("xy check graph.npz net.onnx x.npy --box 0 1 --report report.html --json").json
    graph, layers = xy.SpinGraph.load("graph.npz"), found["layers"]
    assert [(one["name"], one["spins"]) for one in layers] == [
        ("inputs", 6),
        (name, 25),
        ("squash", 20),
        ("outputs", 2),
    ]
    assert sum(layer["couplings"] for layer in layers) == graph.couplings
    assert min(layer["margin"] for layer in layers) == pytest.approx(slow_spins(graph, X)[2].min(), rel=1e-3)
    assert layers[1]["max_error"] < layers[2]["max_error"] < 1e-3
    assert layers[-1]["max_error"] == pytest.approx(found["max_error"], rel=0.05)
    assert found["max_error"] < found["bound"] < 0.05
    page = Path("report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_tolerance_writes_numbers_and_a_picture(cli, compiled):
    outcome = cli("xy tolerance graph.npz x.npy --noise 1e-12,1e-9,1e-3 --out curves --json")
    assert outcome.json["agreement"][0] == 1
    assert outcome.json["rms"][1] / outcome.json["rms"][0] == pytest.approx(1000, rel=0.1)
    assert xr.load_dataset("curves/tolerance.nc").rms.values.tolist() == outcome.json["rms"]
    assert Path("curves/tolerance.png").stat().st_size > 10_000


def test_tolerance_reads_the_class_names_that_run_writes(cli, compiled):
    replace(xy.SpinGraph.load("graph.npz"), classes=("=cat", "dog, small", "Émeu")).save("graph.npz")
    cli("xy run graph.npz x.npy --out y.npy --labels labels.csv")
    assert cli("xy tolerance graph.npz x.npy --noise 0 --labels labels.csv --out a --json").json["accuracy"] == [1]
    Path("labels.csv").write_text("kind\ncow\n" + "émeu\n" * 199, encoding="utf-8")
    assert "row 0 has 'cow'" in cli("xy tolerance graph.npz x.npy --noise 0 --labels labels.csv --out b").err


def test_a_noisy_run_says_how_far_it_is_from_the_ideal(compiled):
    result, ideal = xy.run("graph.npz", X, hardware=xy.Hardware(phase_noise=1e-9)), xy.run("graph.npz", X)
    assert result.accuracy.max_error == pytest.approx(max(map(relative_error, result.outputs.T, ideal.outputs.T)))
    assert "Largest error" in str(result)
    assert "Largest error" not in str(ideal)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compile x.npy --data x.npy --out graph.npz", "Expected an ONNX model at x.npy"),
        ("compile cut.onnx --data x.npy --out graph.npz", "Expected an ONNX model at cut.onnx"),
        ("compile net.onnx --data narrow.npy --out graph.npz", "shaped (200, 5) in narrow.npy"),
        ("compile net.onnx --data same.npy --out graph.npz", "all are equal"),
        ("compile net.onnx --data two.npy --out graph.npz", "at least 3 samples"),
        ("compile net.onnx --data x.npy --out graph.npz --hardware nosy", "Did you mean 'noisy'"),
        ("compile net.onnx --data x.npy --out x.npy/graph.npz", "Cannot write"),
        ("compile net.onnx --data x.npy --out net.onnx", "net.onnx"),
        ("run net.onnx x.npy --out y.npy", "Expected a spin graph"),
        ("run graph.npz narrow.npy --out y.npy", "shaped (200, 5)"),
        ("run graph.npz x.npy --out y.npy --plot phases.png", "--dynamics"),
        ("check graph.npz other.onnx x.npy", "compiled from"),
        ("check cut.npz net.onnx x.npy", "does not record the layers"),
        ("check graph.npz net.onnx x.npy --box 0 nan", "finite corners"),
        ("check graph.npz net.onnx x.npy --box 1 0", "low corner first"),
        ("tolerance graph.npz x.npy --out curves", "to sweep"),
        ("tolerance graph.npz x.npy --out curves --bits 2.5", "whole number"),
        ("tolerance graph.npz x.npy --out curves --bits 8 --labels two.npy", "a label for each of 200 rows"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_the_graph_whole(cli, compiled, command, message):
    for name, array in {"narrow": X[:, :5], "same": np.ones((9, 6)), "two": X[:2]}.items():
        np.save(name, array)
    onnx.save(perceptron([6, 8, 3], seed=1), "other.onnx")
    Path("cut.onnx").write_bytes(Path("net.onnx").read_bytes()[:300])
    np.savez("cut.npz", **{**np.load("graph.npz"), "note_unit_gain": np.ones(2)})
    before = Path("graph.npz").read_bytes()
    outcome = cli(f"xy {command}")
    assert outcome.status == 2
    assert message in outcome.err
    assert Path("graph.npz").read_bytes() == before

"""No command loses work to a full disk, a signal or a slip of the finger."""

import errno
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pauli
import pytest
from onnx_models import Chain, perceptron

from spinloom import nqs, xy
from spinloom.core import files, limits
from spinloom.core.threads import limit_threads

MODEL = perceptron([3, 4, 2])
ROWS = np.random.default_rng(0).normal(size=(40, 3))


@pytest.fixture(scope="module")
def graph():
    return xy.compile(MODEL, ROWS).graph


@pytest.fixture
def run(cli, graph):
    """The command line, in a folder with an input of each kind."""
    pauli.random_state(nqs.tfi("chain:6"), translation=True).save("state.nc")
    graph.save("graph.npz")
    onnx.save(MODEL, "net.onnx")
    np.save("x.npy", ROWS)
    Path("table.csv").write_text("a,b,label\n" + "".join(f"{a},{b},{int(a > 0)}\n" for a, b, _ in ROWS))
    return cli


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "nqs measure state.nc --samples 100 --out a.nc --figure b.png",
        "nqs weights state.nc --out a.nc --figure b.png",
        "nqs thermal state.nc --temperatures 1 --out a.nc --figure b.png",
        "xy run graph.npz x.npy --out a.npy --labels b.csv",
        "xy export graph.npz --out lab",
        "xy schedule graph.npz --out lab",
    ],
)
def test_a_disk_that_fills_at_the_second_output_takes_the_first_with_it(run, monkeypatch, command):
    flushed = []

    def flush(scratch):
        flushed.append(scratch)
        if len(flushed) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    before = contents()
    monkeypatch.setattr(files, "_flush", flush)
    outcome = run(command)
    assert (outcome.status, outcome.err.strip().count("\n"), contents()) == (2, 0, before)
    assert outcome.err.strip().startswith("Error: Cannot write")


@pytest.mark.parametrize(
    ("command", "taken"),
    [
        ("nqs train --lattice chain:6 --steps 5 --out {}", "a.nc"),
        ("nqs train --lattice chain:6 --steps 5 --checkpoint {}", "a.npz"),
        ("nqs import x.npy --lattice chain:6 --out {}", "a.nc"),
        ("nqs export state.nc --out {}", "a.onnx"),
        ("nqs export state.nc --out {}", "a.npz"),
        ("nqs sample state.nc --out {}", "a.csv"),
        ("nqs weights state.nc --out {}", "a.nc"),
        ("nqs thermal state.nc --out {}", "a.nc"),
        ("nqs measure state.nc --figure {}", "a.png"),
        ("nqs spectrum --lattice chain:6 --out {}", "a.nc"),
        ("nqs scan --lattice chain:6 --out .", "scan.nc"),
        ("xy compile net.onnx --data x.npy --out {}", "a.npz"),
        ("xy train table.csv --target label --out {}", "a.npz"),
        ("xy run graph.npz x.npy --out {}", "a.csv"),
        ("xy run graph.npz x.npy --out y.npy --labels {}", "a.csv"),
        ("xy run graph.npz x.npy --out y.npy --phases {}", "a.csv"),
        ("xy run graph.npz x.npy --out y.npy --phases {}", "a.npz"),
        ("xy check graph.npz net.onnx x.npy --report {}", "a.html"),
        ("xy tolerance graph.npz x.npy --noise 0.1 --out .", "tolerance.nc"),
        ("xy export graph.npz --out .", "couplings.csv"),
        ("xy schedule graph.npz --out .", "steps.csv"),
        ("xy decode graph.npz x.npy --out {}", "a.csv"),
        ("xy calibrate graph.npz x.npy --data x.npy --out b.npz --flaws {}", "a.csv"),
        ("xy calibrate graph.npz --data x.npy --out {}", "a.csv"),
        ("demo --out .", "rings.csv"),
        ("reproduce rbm --out .", "rbm.png"),
        ("reproduce xy --out .", "xy.html"),
    ],
)
def test_a_file_of_another_kind_is_spared_before_the_work(run, command, taken):
    Path(taken).write_text("my,notes\n")
    before = contents()
    outcome = run(command.format(taken))
    assert (outcome.status, contents()) == (2, before)
    assert f"Expected a new name for the output {taken}" in outcome.err


@pytest.mark.parametrize(
    "command",
    [
        "nqs weights state.nc --out a.nc",
        "nqs export state.nc --out a.onnx",
        "nqs export state.nc --out a.mpack",
        "nqs sample state.nc --samples 8 --out a.csv",
        "xy run named.npz table.csv --out a.csv --labels b.csv --phases c.csv",
        "xy calibrate named.npz --data table.csv --rows 20 --out a.csv",
        "xy export graph.npz --out lab",
        "xy schedule graph.npz --out lab",
    ],
)
def test_a_command_replaces_its_own_outputs(run, graph, command):
    replace(graph, feature_names=("-a", "b", "label")).save("named.npz")
    assert run(command).status != 2
    assert run(command).status != 2


@pytest.mark.parametrize(
    ("command", "second"),
    [("nqs train --lattice chain:6 --steps 5", "state-3.nc"), ("nqs sample state.nc", "spins-2.npy")],
)
def test_two_runs_without_a_name_keep_both_results(run, command, second):
    run(command)
    before = contents()
    assert run(f"{command} --seed 1 --json").json["out"] == second
    assert before.items() < contents().items()


@pytest.mark.parametrize(
    "command",
    [
        "nqs train --lattice chain:8 --field 1e300",
        "nqs train --lattice chain:8 --steps {huge}",
        "nqs train --lattice chain:8 --samples {huge}",
        "nqs train --lattice chain:8 --alpha {huge}",
        "nqs train --lattice chain:{huge}",
        "nqs train --lattice chain:20000 --model j1j2 --ansatz rbm",
        "nqs train --lattice square:128x128 --model j1j2",
        "nqs train --lattice chain:2048 --model heisenberg --power 2",
        "nqs exact --lattice square:8x8",
        "nqs spectrum --lattice chain:8 --levels {huge}",
        "xy calibrate graph.npz --data x.npy --out plan.npy --rows {huge}",
        "nqs measure state.nc --samples {huge}",
        "nqs measure state.nc --operator huge.txt",
        "nqs scan --lattice chain:8,8192 --gap --out scan",
        "nqs spectrum --lattice chain:8192",
        "nqs sample state.nc --samples {huge}",
        "nqs thermal state.nc --sweeps {huge}",
        "nqs scan --lattice chain:8 --field 0:1:1e-4 --steps {huge} --out scan",
        "nqs scan --lattice chain:8 --seed 0:{huge} --out scan",
        "xy run graph.npz x.npy --out y.npy --dynamics kuramoto --set duration={huge}",
        "xy run graph.npz x.npy --out y.npy --dynamics polariton --set pump=1e300",
        "xy run graph.npz x.npy --out y.npy --dynamics polariton --set scattering=1e-300",
        "xy run graph.npz x.npy --out y.npy --dynamics kuramoto --set coherence_time=1e-300",
        "xy export graph.npz --out lab --set scattering=1e-300",
        "xy train wide.npy --target x.npy --out new.npz",
        "xy train x.npy --target wide.npy --out new.npz",
        "xy tolerance graph.npz x.npy --out sweep --noise 0.1 --repeats {huge}",
    ],
)
def test_an_oversized_request_is_refused(run, command):
    Path("huge.txt").write_text("1e300 Z0")
    np.save("wide.npy", np.ones((len(ROWS), 10_001), np.int8))
    outcome = run(command.format(huge=10**12))
    assert (outcome.status, outcome.err.strip()[:15]) == (2, "Error: Expected")


def test_a_small_model_that_unfolds_beyond_the_memory_is_refused(run, monkeypatch):
    net = Chain(["n", 3])
    net("Relu", net("Tile", "x", np.array([1, 100_000])))
    onnx.save(net.model(), "tiled.onnx")
    monkeypatch.setattr(limits, "memory_limit", lambda: 2e8)
    assert "to fit in the 0.2 GB" in run("xy compile tiled.onnx --data x.npy --out tiled.npz").err


def test_a_table_beyond_the_memory_is_refused(run, monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 1000)
    assert "training of 40 rows to fit" in run("xy train table.csv --target label --out new.npz").err


@pytest.mark.parametrize(
    ("lines", "last"), [(2**22 + 1, "X0"), (2**14, " ".join(f"X{site}" for site in range(4096)))], ids=["many", "long"]
)
def test_too_many_terms_are_refused_before_they_are_read(cli, lines, last):
    Path("terms.txt").write_text("junk\n" * lines + last)
    assert "to be a whole number from 0 to" in cli("nqs train --hamiltonian terms.txt").err


@pytest.mark.parametrize(
    "command",
    [
        "nqs exact --hamiltonian table.csv --open",
        "xy calibrate graph.npz --data x.npy --out plan.npy --tolerance 0.1",
        "xy calibrate graph.npz x.npy --data x.npy --out new.npz --rows 10",
    ],
)
def test_an_option_that_would_do_nothing_is_refused(run, command):
    outcome = run(command)
    option = command.rpartition("--")[2].split()[0]
    assert (outcome.status, f"--{option}" in outcome.err) == (2, True)


def test_a_scan_makes_a_damaged_or_missing_state_again(cli):
    command = "nqs scan --lattice chain:6 --field 2:4 --steps 5 --samples 32 --no-refine --out scan --json"
    with limit_threads(1):
        first = cli(command).json
        missing, damaged, _ = states = sorted(Path("scan/states").iterdir())
        missing.unlink()
        damaged.write_text("junk")
        assert cli(command).json == first
    assert [nqs.State.load(state).energy.mean for state in states] == first["energy"][0]


def test_an_open_chain_of_the_greatest_length_is_solved():
    sites = 65_536
    energy = nqs.exact(nqs.model("tfi", f"chain:{sites}", periodic=False)).energy
    assert energy == pytest.approx(1 - 1 / np.sin(np.pi / (4 * sites + 2)), rel=1e-11)


SIGNALLED_AT_STEP_7 = """
import signal, sys
from spinloom.cli.app import main
from spinloom.nqs.training.descent import Descent

number = int(sys.argv.pop(1))
step = Descent.step

def signalled_step(descent):
    if descent.trace.steps == 6:
        signal.raise_signal(number)
    step(descent)

signal.signal(signal.SIGINT, signal.default_int_handler)
Descent.step = signalled_step
main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_checkpoint_of_that_very_step(cli, number):
    train = "nqs train --lattice chain:6 --ansatz rbm --samples 32 --steps"
    arguments = f"{number:d} {train} 12 --checkpoint run.npz".split()
    assert subprocess.run([sys.executable, "-c", SIGNALLED_AT_STEP_7, *arguments]).returncode == 128 + number
    assert list(contents()) == [Path("run.npz")]
    assert "the 7 steps that the checkpoint has taken" in cli(f"{train} 3 --checkpoint run.npz").err
    assert cli(f"{train} 12 --checkpoint run.npz --json").json["energy"] == cli(f"{train} 12 --json").json["energy"]


def test_a_stream_in_a_windows_encoding_takes_any_text():
    command = [sys.executable, "-m", "spinloom", "nqs", "train", "--help"]
    assert rb"\u0393 in" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})

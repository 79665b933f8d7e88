"""Time and peak memory of every command, and of the functions that have none, on a usual input and ten times that."""

import tempfile
import tracemalloc
from functools import reduce
from pathlib import Path

import inputs
import numpy as np
import onnx
from harness import command, duration, table_head, table_line, timed

from spinloom import nqs, xy

USUAL = {"ring": 100, "square": "4x4", "exact": 20, "fields": "0.5,1.5", "width": 100, "rows": 1000, "few": 10}
TENFOLD = {
    "ring": 1000,
    "square": "10x16",
    "exact": 24,
    "fields": "0.5:1.45:0.05",
    "width": 1000,
    "rows": 10_000,
    "few": 100,
}
# What grows, and the command. Later commands read what earlier ones wrote.
COMMANDS = [
    ("", "--help"),
    ("ring {ring}", "nqs train --lattice chain:{ring} --field 0.8 --out ring.nc"),
    ("ring {ring}", "nqs measure ring.nc --variational"),
    ("ring {ring}", "nqs sample ring.nc"),
    ("ring {ring}", "nqs weights ring.nc"),
    ("ring {ring}", "nqs thermal ring.nc --out heat.nc"),
    ("ring {ring}", "nqs export ring.nc --out ring.mpack"),
    ("ring {ring}", "nqs import ring.mpack --lattice chain:{ring} --field 0.8"),
    ("Heisenberg {square}", "nqs train --model heisenberg --lattice square:{square} --ansatz rbm --out square.nc"),
    ("Heisenberg {square}", "nqs measure square.nc --variational"),
    ("open Heisenberg chain {exact}", "nqs exact --model heisenberg --lattice chain:{exact} --open"),
    ("ring 32, fields {fields}", "nqs scan --lattice chain:32 --field {fields} --no-refine --out scan"),
    ("64-{width}-10", "xy compile model.onnx --data rows.npy --out graph.npz"),
    ("{rows} rows", "xy run graph.npz rows.npy --out y.npy"),
    ("{few} rows", "xy run graph.npz few.npy --out y.npy --phases phases.npz"),
    ("{few} rows", "xy decode graph.npz phases.npz --out y.npy"),
    ("64-{width}-10, 4 rows", "xy run graph.npz four.npy --out y.npy --dynamics kuramoto"),
    ("{rows} rows", "xy check graph.npz model.onnx rows.npy"),
    ("{few} rows", "xy tolerance graph.npz few.npy --noise 0,1e-6,1e-5,1e-4 --out tolerance"),
    ("64-{width}-10", "xy export graph.npz --out tables"),
    ("64-{width}-10", "xy draw graph.npz --out graph.png"),
    ("64-{width}-10", "xy schedule graph.npz"),
]
COLUMNS = ("Usual input", "Time", "Memory", "Ten times", "Time", "Memory")
STUDIES = ["demo", "reproduce rbm --quick", "reproduce xy --quick"]  # They take no input that could grow.


def calls(folder, sizes):
    """The functions without a command, by name: what grows, and the call. They read what the commands wrote."""
    import torch

    from spinloom.xy import native

    graph, rows = xy.SpinGraph.load(Path(folder, "graph.npz")), np.load(Path(folder, "rows.npy"))
    state, few, width = nqs.State.load(Path(folder, "ring.nc")), rows[: sizes["few"]], sizes["width"]
    spins, chain = nqs.sample(state, 1000), nqs.model("tfi", f"chain:{sizes['ring']}", periodic=False)
    terms = [(i, j, (j - i) ** -3) for j in range(chain.sites) for i in range(j)]

    def circuit():
        blocks = xy.Circuit()
        return blocks.graph(reduce(blocks.maximum, [blocks.input() for _ in few]))

    def built():
        builder = xy.GraphBuilder()
        inputs = np.tile(builder.inputs(range(64)), (width, 1))
        return builder.build(builder.combine(inputs, weights=1))

    def fitted():
        torch.manual_seed(0)
        layers = native.Dense(64, 32), native.Dense(32, 2)
        network = native.Network(*layers, input_shape=(64,), input_range=(-1, 1))
        return network.fit(rows, (rows[:, 0] > 0).astype(int), epochs=2).graph(rows)

    return {
        "nqs.Hamiltonian.from_terms": (
            "{ring} sites, all pairs",
            lambda: nqs.Hamiltonian.from_terms(chain.lattice, zz=terms),
        ),
        "nqs.exact_energy": ("open chain {ring}", lambda: nqs.exact_energy(chain)),
        "nqs.RBM.log_amplitude": ("ring {ring}, 1000 rows", lambda: state.rbm.log_amplitude(spins)),
        "xy.simulate": ("{rows} rows", lambda: xy.simulate(graph, rows)),
        "xy.spin_states": ("{few} rows", lambda: xy.spin_states(graph, few)),
        "xy.fit_to_hardware": ("64-{width}-10", lambda: xy.fit_to_hardware(graph, xy.Hardware(coupling_bits=24), few)),
        "xy.GraphBuilder": ("{width} spins", built),
        "xy.Circuit": ("maximum of {few}", circuit),
        "xy.scaling_coupling": ("{few} factors", lambda: [xy.scaling_coupling(k, "linf") for k in abs(few[:, 0])]),
        "xy.native": ("64-32-2, 2 epochs of {rows} rows", fitted),
    }


def measured(call):
    """The time of a warm call, and the peak of what Python and NumPy allocate for it."""
    seconds, _ = timed(call, 0.1)
    tracemalloc.start()
    call()
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, memory


def cells(label, seconds, memory, *_):
    return label, duration(seconds), f"{memory / 1e6:.{int(memory < 1e7)}f} MB"


def report():
    print("\n" + table_head("Command", *COLUMNS))
    with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as tenfold:
        folders = {usual: USUAL, tenfold: TENFOLD}
        for folder, sizes in folders.items():
            rows = np.random.default_rng(0).uniform(-1, 1, (sizes["rows"], 64)).astype(np.float32)
            np.save(Path(folder, "rows.npy"), rows)
            np.save(Path(folder, "few.npy"), rows[: sizes["few"]])
            np.save(Path(folder, "four.npy"), rows[:4])
            onnx.save(inputs.perceptron(64, sizes["width"], 10), Path(folder, "model.onnx"))
        for label, line in COMMANDS:
            words = line.split()
            row = ["`" + " ".join(words[:2] + [word for word in words if word in ("--phases", "--dynamics")]) + "`"]
            for folder, sizes in folders.items():
                row += cells(label.format(**sizes), *command(line.format(**sizes), folder))
            print(table_line(*row), flush=True)
        for line in STUDIES:
            print(table_line(f"`{line}`", *cells("", *command(line, usual)), "", "", ""), flush=True)
        print("\n" + table_head("Function", *COLUMNS))
        rows = {}
        for folder, sizes in folders.items():
            for name, (label, call) in calls(folder, sizes).items():
                rows.setdefault(name, []).extend(cells(label.format(**sizes), *measured(call)))
        print(*(table_line(f"`{name}`", *row) for name, row in rows.items()), sep="\n")

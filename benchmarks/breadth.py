"""Time and peak memory of every command, and of the functions that have none, on a small input and ten times that."""

import tempfile
import time
import traceback
import tracemalloc
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

import inputs
import numpy as np
import onnx
from harness import Line, command, duration, first_and_later

from spinloom import nqs, xy

COLUMNS = ("Small input", "Time", "Memory", "Ten times", "Time", "Memory")
FIRST_RUNS = ("Command", "First run", "Memory", "Later runs", "Memory")
_LONGEST = 100  # Seconds for one command, so that it cannot use up the time of the others.
# A size, and ten times that. For `exact`, `ladder` and `levels`, four more sites give ten times the states.
SIZES = {
    "ring": (40, 400),
    "exact": (18, 22),
    "ladder": ("4x3", "4x4"),
    "levels": (6, 10),
    "short": (6, 60),
    "network": (3, 30),
    "fields": ("0.5:0.5:0.1", "0.5:1.4:0.1"),
    "cells": ("3x3", "9x10"),
    "width": (100, 1000),
    "rows": (1000, 10_000),
    "table": (100, 1000),
    "few": (10, 100),
}
# The name, what grows, and the rest of the command. Later commands read what earlier ones wrote.
NQS_COMMANDS = [
    ("nqs train", "Ising ring {ring}", "--lattice chain:{ring} --field 0.8 --out ring.nc"),
    ("nqs train --ansatz rbm", "XXZ ring {short}", "--model xxz --delta 0.5 --lattice chain:{short} --out plain.nc"),
    ("nqs train", "J1-J2 {ladder}", "--model j1j2 --j2 0.55 --lattice square:{ladder} --out ladder.nc"),
    ("nqs measure", "J1-J2 {ladder}", "ladder.nc"),
    ("nqs measure", "Ising ring {short}", "short.nc"),
    ("nqs measure --variational", "Ising ring {ring}", "ring.nc"),
    ("nqs spectrum", "Heisenberg ring {levels}", "--model heisenberg --lattice chain:{levels}"),
    ("nqs exact", "open Heisenberg chain {exact}", "--model heisenberg --lattice chain:{exact} --open"),
    ("nqs sample", "Ising ring {ring}", "ring.nc"),
    ("nqs weights", "Ising ring {ring}", "ring.nc"),
    ("nqs thermal", "Ising ring {ring}", "ring.nc --out heat.nc"),
    ("nqs export", "Ising ring {ring}", "ring.nc --out ring.mpack"),
    ("nqs import", "Ising ring {ring}", "ring.mpack --lattice chain:{ring} --field 0.8"),
    ("nqs scan", "ring 32, fields {fields}", "--lattice chain:32 --field {fields} --no-refine --out scan"),
]
XY_COMMANDS = [
    ("xy compile", "64-{width}-10", "model.onnx --data rows.npy --out graph.npz"),
    ("xy train", "{table} rows", "table.npy --target classes.npy --hardware polariton --out trained.npz"),
    ("xy run", "{rows} rows", "graph.npz rows.npy --out y.npy"),
    ("xy run --phases phases.npz", "{few} rows", "graph.npz few.npy --out y.npy"),
    ("xy run --dynamics kuramoto", "64-{width}-10, 4 rows", "graph.npz four.npy --out y.npy"),
    ("xy decode", "{few} rows", "graph.npz phases.npz --out y.npy"),
    ("xy calibrate", "choosing {table} rows", "layer.npz --data table.npy --rows {table} --out chosen.npy"),
    ("xy calibrate", "{table} measured rows", "layer.npz measured.npy --data table.npy --out corrected.npz"),
    ("xy check", "{rows} rows", "graph.npz model.onnx rows.npy"),
    ("xy tolerance", "{few} rows", "graph.npz few.npy --noise 0,1e-6,1e-5,1e-4 --out tolerance"),
    ("xy export", "64-{width}-10", "graph.npz --out tables"),
    ("xy draw", "64-{width}-10", "graph.npz --out graph.png"),
    ("xy schedule", "64-{width}-10", "graph.npz"),
]


def first_runs():
    """With no kernels cached, and with all."""
    for line in ("--help", "nqs train --model j1j2 --lattice square:4x4", "demo"):
        with tempfile.TemporaryDirectory() as folder:
            runs = first_and_later(line, folder)
        cells = [cell for run in runs for cell in _cells(run.seconds, run.memory)]
        yield Line(FIRST_RUNS, (f"`{line}`", *cells))


def ground_states():
    return _lines(_write_states, NQS_COMMANDS, _nqs_calls)


def spin_graphs():
    return _lines(_write_networks, XY_COMMANDS, _xy_calls)


def _lines(write_inputs, commands, calls):
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        cases = [
            (Path(folder), {name: sizes[index] for name, sizes in SIZES.items()})
            for index, folder in enumerate((small, large))
        ]
        for case in cases:
            write_inputs(*case)
        for name, label, rest in commands:
            runs = [partial(command, f"{name} {rest}".format(**sizes), folder, _LONGEST) for folder, sizes in cases]
            yield _line("Command", name, label, cases, runs)
        for versions in zip(*(calls(*case) for case in cases), strict=True):
            name, label, _ = versions[0]
            yield _line("Function", name, label, cases, [partial(_warm, call) for *_, call in versions])


def _line(kind, name, label, cases, runs):
    cells = [f"`{name}`"]
    for (_, sizes), run in zip(cases, runs, strict=True):
        cells.append(label.format(**sizes))
        try:
            cells += _cells(*run()[:2])
        except Exception:  # The other rows are still worth having.
            traceback.print_exc()
            cells += ["FAILED", ""]
    return Line((kind, *COLUMNS), tuple(cells), "FAILED" not in cells)


def _cells(seconds, memory):
    return duration(seconds), f"{memory / 1e6:.{int(memory < 1e7)}f} MB"


def _warm(call):
    """The time of a second call, and the peak of what Python and NumPy allocate in a third."""
    call()
    start = time.process_time()
    call()
    seconds = time.process_time() - start
    tracemalloc.start()
    try:
        call()
        return seconds, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _write_states(folder, sizes):
    nqs.train(nqs.tfi(f"chain:{sizes['short']}", 1.3)).save(folder / "short.nc")


def _nqs_calls(folder, sizes):
    """For each function without a command: its name, what grows, and a call."""
    from spinloom.nqs.convolutional import Convolutional

    sites = sizes["ring"]
    state = nqs.State.load(folder / "ring.nc")
    spins = nqs.sample(state, 1000)
    chain = nqs.model("tfi", f"chain:{sites}", periodic=False)
    pairs = [(i, j, (j - i) ** -3) for j in range(sites) for i in range(j)]
    text = "\n".join(f"0.5 X{site} Y{site + 1} Z{site + 2}" for site in range(sites))
    cells = sizes["cells"]
    ring = nqs.tfi(f"chain:{sizes['network']}", 1.3)

    def own_network():
        return nqs.train(ring, network=Convolutional(ring.lattice, channels=2), accuracy=0.1, steps=10, samples=64)

    yield "nqs.Hamiltonian.from_terms", "{ring} sites, all pairs", lambda: chain.from_terms(chain.lattice, zz=pairs)
    yield "nqs.Operator.parse", "{ring} terms", lambda: nqs.Operator.parse(text)
    yield "nqs.kitaev", "honeycomb {cells}", lambda: nqs.kitaev(f"honeycomb:{cells}")
    yield "nqs.xyz", "kagome {cells}", lambda: nqs.xyz(f"kagome:{cells}", jy=0.5)
    yield "nqs.rydberg", "square {cells}", lambda: nqs.rydberg(f"square:{cells}")
    yield "nqs.Symmetry.of", "kagome {cells}", lambda: nqs.Symmetry.of(nqs.heisenberg(f"kagome:{cells}"))
    yield "nqs.exact_energy", "open chain {ring}", lambda: nqs.exact_energy(chain)
    yield "nqs.State.amplitudes", "ring {ring}, 1000 rows", lambda: state.amplitudes(spins)
    yield (
        "nqs.expect",
        "ring {ring}, 20,000 variational samples",
        lambda: nqs.expect(state, nqs.Operator.parse("X0 X5"), variational=True, samples=20_000),
    )
    yield "nqs.train(network=…)", "ring {network}, accuracy 0.1, 10 steps", own_network


def _write_networks(folder, sizes):
    rows = np.random.default_rng(0).uniform(-1, 1, (sizes["rows"], 64)).astype(np.float32)
    table = rows[: sizes["table"], :8]
    layer = _reciprocal_layer(table)
    arrays = {
        "rows": rows,
        "few": rows[: sizes["few"]],
        "four": rows[:4],
        "table": table,
        "classes": _classes(table),
        "measured": xy.SimulatedDevice(layer)(layer.coupling, table),
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    layer.save(folder / "layer.npz")
    onnx.save(inputs.perceptron(64, sizes["width"], 10), folder / "model.onnx")


def _classes(table):
    return (table[:, 0] * table[:, 1] + table[:, 2] > 0).astype(int)


def _reciprocal_layer(table):
    """A graph of 8 inputs, 16 hidden spins and 2 outputs, on devices whose couplings are 5% off."""
    rng = np.random.default_rng(0)
    builder = xy.GraphBuilder()
    spins = builder.inputs(range(table.shape[1]))
    for width in (16, 2):
        spins = builder.combine(np.tile(spins, (width, 1)), weights=rng.uniform(0.2, 1, (width, len(spins))))
    return replace(builder.build(spins), reciprocal=True, hardware=xy.Hardware(back_coupling=1, coupling_disorder=0.05))


def _xy_calls(folder, sizes):
    import torch

    from spinloom.xy import native

    graph = xy.SpinGraph.load(folder / "graph.npz")
    layer = xy.SpinGraph.load(folder / "layer.npz")
    rows = np.load(folder / "rows.npy")
    few = rows[: sizes["few"]]

    def circuit():
        blocks = xy.Circuit()
        return blocks.graph(reduce(blocks.maximum, [blocks.input() for _ in few]))

    def built():
        builder = xy.GraphBuilder()
        sources = np.tile(builder.inputs(range(64)), (sizes["width"], 1))
        return builder.build(builder.combine(sources, weights=1))

    def fitted():
        torch.manual_seed(0)
        network = native.Network(native.Dense(64, 32), native.Dense(32, 2), input_shape=(64,), input_range=(-1, 1))
        return network.fit(rows, _classes(rows), epochs=2).graph(rows)

    def on_device():
        return xy.train_on_device(layer, xy.SimulatedDevice(layer), rows[:, :8], samples=len(rows))

    yield "xy.simulate", "{rows} rows", lambda: xy.simulate(graph, rows)
    yield "xy.spin_states", "{few} rows", lambda: xy.spin_states(graph, few)
    yield "xy.fit_to_hardware", "64-{width}-10", lambda: xy.fit_to_hardware(graph, xy.Hardware(coupling_bits=24), few)
    yield "xy.train_on_device", "{rows} rows shown", on_device
    yield "xy.GraphBuilder", "{width} spins", built
    yield "xy.Circuit", "maximum of {few}", circuit
    yield "xy.scaling_coupling", "{few} factors", lambda: [xy.scaling_coupling(k, "linf") for k in abs(few[:, 0])]
    yield "xy.native", "64-32-2, 2 epochs of {rows} rows", fitted

"""Every command on a usual input and on ten times that, each in a fresh process: time and peak memory."""

import tempfile
from pathlib import Path

import inputs
import numpy as np
import onnx
from harness import command, duration, table_head, table_line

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
    ("ring {ring}", "nqs measure ring.nc"),
    ("ring {ring}", "nqs sample ring.nc"),
    ("ring {ring}", "nqs weights ring.nc"),
    ("ring {ring}", "nqs thermal ring.nc --out heat.nc"),
    ("ring {ring}", "nqs export ring.nc --out ring.mpack"),
    ("ring {ring}", "nqs import ring.mpack --lattice chain:{ring} --field 0.8"),
    ("Heisenberg {square}", "nqs train --model heisenberg --lattice square:{square} --out square.nc"),
    ("Heisenberg {square}", "nqs measure square.nc"),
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


def report():
    print("\n" + table_head("Command", "Usual input", "Time", "Memory", "Ten times", "Time", "Memory"))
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
            cells = ["`" + " ".join(words[:2] + [word for word in words if word in ("--phases", "--dynamics")]) + "`"]
            for folder, sizes in folders.items():
                seconds, memory, _ = command(line.format(**sizes), folder)
                cells += [label.format(**sizes), duration(seconds), f"{memory / 1e6:.0f} MB"]
            print(table_line(*cells), flush=True)

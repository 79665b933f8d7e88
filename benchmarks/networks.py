"""Compiling, running and evolving spin graphs, against SciPy."""

import tempfile
import time
from pathlib import Path

import inputs
import numpy as np
import onnx
from harness import Row, command, timed
from scipy.integrate import solve_ivp

from spinloom import xy
from spinloom.papers import xy_circuits
from spinloom.xy.graph import wrap

IMAGES, BASELINE_IMAGES, CALIBRATION_IMAGES = 10_000, 1_000, 2_000
BASELINE_BATCH = 50
DURATION, ACCURACY = 12_000, 1e-3  # ps, rad


def mnist(network, images):
    """Whole commands, start-up and files included, against the bare SciPy loop on a tenth of the images, times ten."""
    images = (inputs.strokes(IMAGES) if images is None else np.load(images))[:IMAGES]
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(inputs.table_5_network() if network is None else onnx.load(network), Path(folder, "model.onnx"))
        np.save(Path(folder, "images.npy"), images)
        np.save(Path(folder, "calibration.npy"), images[-CALIBRATION_IMAGES:])
        compiling, running = (
            min(command(line, folder)[0] for _ in range(2))  # The first may compile kernels.
            for line in (
                "xy compile model.onnx --data calibration.npy --out graph.npz",
                "xy run graph.npz images.npy --out y.npy",
            )
        )
        graph, ours = xy.SpinGraph.load(Path(folder, "graph.npz")), np.load(Path(folder, "y.npy"))
    seconds, theirs = _sparse_products(graph, images[:BASELINE_IMAGES])
    seconds *= len(images) / len(theirs)
    difference = np.nanmax(abs(ours[: len(theirs)] - theirs)) / np.ptp(theirs)
    same = difference < 1e-4, f"within {difference:.0e} of the range"
    yield Row(f"`xy run`, Table 5 MNIST, {len(images):,} images", running, "SciPy sparse products", seconds, 10, *same)
    yield Row(f"`xy compile` of it, {graph.spins:,} spins", compiling, "that SciPy run", seconds, 1, *same)


def _sparse_products(graph, samples):
    """Settle each level of the graph with two sparse products and an arctangent."""
    levels = [np.flatnonzero(graph.level == level) for level in range(1, graph.depth + 1)]
    drives, outputs = [graph.drive[spins] for spins in levels], []
    start = time.perf_counter()
    for batch in np.array_split(samples, -(-len(samples) // BASELINE_BATCH)):
        phase = _pinned_phases(graph, batch.reshape(len(batch), -1).astype(float))
        real, imaginary = np.cos(phase), np.sin(phase)
        for spins, drive in zip(levels, drives, strict=True):
            phase[spins] = angle = np.arctan2(drive @ imaginary, drive @ real)
            real[spins], imaginary[spins] = np.cos(angle), np.sin(angle)
        outputs.append(graph.decode(phase[graph.output_spin].T))
    return time.perf_counter() - start, np.vstack(outputs)


def _pinned_phases(graph, rows):
    phase = np.zeros((graph.n_spins, len(rows)))
    phase[graph.input_spin], phase[graph.reference_spin] = graph.encode(rows).T, graph.reference_phase[:, None]
    return phase


def dynamics():
    """Each side takes its loosest tolerance at which every output phase is within `ACCURACY` of a tight solution."""
    rows, model = xy_circuits.circles(1000)[0], xy.Polariton(compensate=False)
    graph = xy.compile(xy_circuits.TABLE_1.to_onnx(), rows).graph
    start = np.random.default_rng(0).uniform(-np.pi, np.pi, (len(rows), graph.spins))
    reference = _solve_ivp(graph, rows, model, start, "DOP853", 1e-9)

    def fastest(solve):
        for tolerance in np.logspace(-3, -8, 11):
            began = time.perf_counter()
            error = abs(wrap((solve(tolerance) - reference) / graph.output_scale)).max()
            if error < ACCURACY:
                break
        return time.perf_counter() - began, error, tolerance

    def evolve(tolerance):
        return xy.evolve(graph, rows, model, duration=DURATION, start=start, tolerance=tolerance).outputs

    _, our_error, tolerance = fastest(evolve)
    ours = timed(lambda: evolve(tolerance))[0]
    theirs, error, _ = min(
        fastest(lambda tolerance, method=method: _solve_ivp(graph, rows, model, start, method, tolerance))
        for method in ("RK23", "RK45")
    )
    same = max(our_error, error) < ACCURACY, f"errors of {our_error:.0e} and {error:.0e} rad"
    yield Row(f"Condensates, {len(rows):,} inputs, {graph.spins} spins", ours, "SciPy `solve_ivp`", theirs, 20, *same)


def _solve_ivp(graph, rows, model, start, method, tolerance):
    """All inputs as one system, which is far faster than a call for each. ψ and n are in units of their free values."""
    medium, working = model.medium(0), graph.working_spin
    drive = graph.drive[working].toarray()
    drive *= model.rate / abs(drive).sum(axis=1, keepdims=True)
    phase = _pinned_phases(graph, rows)
    pinned = np.exp(1j * phase)
    pinned[working] = 0
    field, coupling = drive @ pinned, drive[:, working]

    def slope(_, values):
        real, imaginary, reservoir = values.reshape(3, len(working), -1)
        density = real**2 + imaginary**2
        gain = medium.decay / 2 * (reservoir - 1)
        turn = medium.self_blueshift * (1 - density) + medium.reservoir_blueshift * (1 - reservoir)
        return np.ravel(
            [
                gain * real - turn * imaginary + coupling @ real + field.real,
                gain * imaginary + turn * real + coupling @ imaginary + field.imag,
                medium.reservoir_decay * (medium.pump - reservoir * (1 + (medium.pump - 1) * density)),
            ]
        )

    first = np.ravel([np.cos(start.T), np.sin(start.T), np.ones(start.T.shape)])
    solution = solve_ivp(slope, (0, DURATION), first, method, t_eval=[DURATION], rtol=tolerance, atol=tolerance)
    real, imaginary, _ = solution.y.reshape(3, len(working), -1)
    phase[working] = np.arctan2(imaginary, real)
    return graph.decode(phase[graph.output_spin].T)

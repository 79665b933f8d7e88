"""Running, evolving and training spin graphs, against SciPy and PyTorch. All times are processor seconds."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import inputs
import numpy as np
from harness import Kernel, Row, agreement, command, timed
from scipy.integrate import solve_ivp
from sklearn.datasets import load_digits

from spinloom import xy
from spinloom.core.vectors import aligned
from spinloom.papers import xy_circuits
from spinloom.xy.dynamics import integrator
from spinloom.xy.graph import wrap
from spinloom.xy.machine import kernels as settling
from spinloom.xy.training import sweeps
from spinloom.xy.training.descent import BATCH
from spinloom.xy.training.lessons import Lesson, Units
from spinloom.xy.training.school import PEAK_RATE, Recipe, School
from spinloom.xy.training.trainer import FOR_CLASSES, useful_width

IMAGES = 10_000
BASELINE_IMAGES = 1_000
CALIBRATION_IMAGES = 1_000
BASELINE_BATCH = 50
DURATION = 12_000  # ps
ACCURACY = 1e-3  # rad
TRAINING_DIGITS = 22 * BATCH  # Of 1,797. The others are held out.
EPOCHS = 30


def mnist(network, images):
    """The whole command, with start-up and files, against the bare SciPy loop on a tenth of the images, times ten."""
    images = (inputs.strokes(IMAGES) if images is None else np.load(images))[:IMAGES]
    graph = xy.compile(inputs.zoo_network() if network is None else network, images[-CALIBRATION_IMAGES:]).graph
    with tempfile.TemporaryDirectory() as folder:
        graph.save(Path(folder, "graph.npz"))
        np.save(Path(folder, "images.npy"), images)
        seconds = np.median([command("xy run graph.npz images.npy --out y.npy", folder)[0] for _ in range(3)])
        ours = np.load(Path(folder, "y.npy"))
    their_seconds, theirs = _sparse_products(graph, images[:BASELINE_IMAGES])
    their_seconds *= len(images) / len(theirs)
    difference = np.nanmax(abs(ours[: len(theirs)] - theirs)) / np.ptp(theirs)
    work = f"`xy run`, the zoo's MNIST network, {len(images):,} images"
    evidence = f"within {difference:.0e} of the range"
    yield Row(work, seconds, "SciPy sparse products", their_seconds, 10, difference < 1e-4, evidence)


def _sparse_products(graph, samples):
    """Settle each level of the graph with two sparse products and an arctangent."""
    levels = [np.flatnonzero(graph.level == level) for level in range(1, graph.depth + 1)]
    drives = [graph.drive[spins] for spins in levels]
    outputs = []
    start = time.process_time()
    for batch in np.array_split(samples, -(-len(samples) // BASELINE_BATCH)):
        phase = _pinned_phases(graph, batch.reshape(len(batch), -1).astype(float))
        real, imaginary = np.cos(phase), np.sin(phase)
        for spins, drive in zip(levels, drives, strict=True):
            phase[spins] = angle = np.arctan2(drive @ imaginary, drive @ real)
            real[spins], imaginary[spins] = np.cos(angle), np.sin(angle)
        outputs.append(graph.decode(phase[graph.output_spin].T))
    return time.process_time() - start, np.vstack(outputs)


def _pinned_phases(graph, rows):
    phase = np.zeros((graph.n_spins, len(rows)))
    phase[graph.input_spin] = graph.encode(rows).T
    phase[graph.reference_spin] = graph.reference_phase[:, None]
    return phase


def dynamics():
    """Each side takes its loosest tolerance at which every output phase is within `ACCURACY` of a tight solution."""
    rows = xy_circuits.circles(1000)[0]
    model = xy.Polariton(compensate=False)
    graph = xy.compile(xy_circuits.TABLE_1.to_onnx(), rows).graph
    start = np.random.default_rng(0).uniform(-np.pi, np.pi, (len(rows), graph.spins))
    reference = _solve_ivp(graph, rows, model, start, "DOP853", 1e-9)

    def fastest(solve):
        for tolerance in np.logspace(-3, -8, 11):
            began = time.process_time()
            error = abs(wrap((solve(tolerance) - reference) / graph.output_scale)).max()
            if error < ACCURACY:
                break
        return time.process_time() - began, error, tolerance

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
    medium = model.medium(0)
    working = graph.working_spin
    drive = graph.drive[working].toarray()
    drive *= model.rate / abs(drive).sum(axis=1, keepdims=True)
    phase = _pinned_phases(graph, rows)
    pinned = np.exp(1j * phase)
    pinned[working] = 0
    field = drive @ pinned
    coupling = drive[:, working]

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


def training():
    """Both sides train the network that `xy train` wires for the digits, with the same batches and sweeps."""
    lesson, held_out = _digits()
    pupil = _pupil(lesson)
    steps = EPOCHS * len(lesson) // BATCH
    _pupil(lesson).learn(lesson, 1, PEAK_RATE)  # Loads the kernels.
    start = time.process_time()
    pupil.learn(lesson, steps, PEAK_RATE)
    seconds = time.process_time() - start
    graph = pupil.graph(Units.plain(lesson.features.shape[1]), Units.plain(lesson.targets.shape[1]))
    ours = xy.simulate(graph, held_out.features, hardware=pupil.hardware)
    their_seconds, theirs = _unrolled_sweeps(pupil, lesson, steps, held_out.features)
    right = [np.mean(scores.argmax(axis=1) == held_out.targets.argmax(axis=1)) for scores in (ours, theirs)]
    errors = [np.sqrt(share * (1 - share) / len(held_out)) for share in right]
    agrees, _ = agreement(right[0], errors[0], right[1], errors[1])
    work = f"An epoch of reciprocal `xy train`, digits, {graph.spins} spins"
    evidence = f"{right[0]:.1%} and {right[1]:.1%} right after {EPOCHS} epochs"
    yield Row(work, seconds / EPOCHS, "Unrolled sweeps in PyTorch", their_seconds / EPOCHS, 3, agrees, evidence)


def _digits():
    rows, labels = load_digits(return_X_y=True)
    lesson = Lesson.of_classes(Units.of_features(rows).standard(rows), labels, 10)
    order = np.random.default_rng(0).permutation(len(lesson))
    return lesson[order[:TRAINING_DIGITS]], lesson[order[TRAINING_DIGITS:]]


def _pupil(lesson):
    school = School(lesson, xy.Hardware.of("reciprocal"), steps=0, seed=0, progress=None)
    return school.pupil(Recipe(FOR_CLASSES[0], useful_width(*lesson.features.shape)), lesson)


def _unrolled_sweeps(pupil, lesson, steps, unseen):
    """Dense products and autograd, from random phases. It is spared the penalty on small margins.

    A layer of spins is shaped (2, samples, spins): the cosines, and the sines. Return the seconds, and the scores of
    the `unseen` rows.
    """
    import torch

    torch.manual_seed(0)
    features = torch.from_numpy(lesson.features[:, pupil.plan.feature])
    targets = torch.from_numpy(lesson.targets)
    n_inputs = features.shape[1]
    n_outputs = targets.shape[1]
    n_hidden = pupil.plan.working - n_outputs
    first = torch.randn(n_inputs, n_hidden) / n_inputs**0.5
    second = torch.randn(n_hidden, n_outputs) / n_hidden**0.5
    biases = [torch.tensor([1.0, 0.0]).view(2, 1, 1).repeat(1, 1, count) for count in (n_hidden, n_outputs)]
    swing = torch.full((n_inputs,), 0.5)
    log_gain = torch.tensor(2.0)
    parameters = [each.requires_grad_() for each in (first, second, *biases, swing, log_gain)]
    optimiser = torch.optim.Adam(parameters, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, PEAK_RATE, total_steps=steps)

    def spins(phase):
        return torch.stack([phase.cos(), phase.sin()])

    def settled(drive, turn):
        drive = drive + turn * drive.flip(0)
        return drive * torch.rsqrt(drive.square().sum(0) + 1e-6)

    def scores(rows, n_sweeps, noise):
        links = [first, 0.2 * second]
        step = max(each.detach().abs().max() for each in links) / pupil.hardware.coupling_steps
        inward, outward = (each + (torch.round(each / step) * step - each).detach() for each in links)
        shown = spins(swing * rows + noise * torch.randn_like(rows))
        held = (shown - shown.detach().mean(1, keepdim=True)) @ inward + biases[0]
        turns = [torch.tensor([-noise, noise]).view(2, 1, 1) * torch.randn(len(rows), count) for count in outward.shape]
        outputs = spins(2 * np.pi * torch.rand(len(rows), n_outputs))
        for _ in range(n_sweeps):
            hidden = settled(held + outputs @ outward.T, turns[0])
            outputs = settled(hidden @ outward + biases[1], turns[1])
        return log_gain.exp() * torch.atan2(outputs[1], outputs[0])

    batches = torch.cat([torch.randperm(len(lesson)) for _ in range(EPOCHS)]).split(BATCH)
    counts = [pupil.draw_sweeps() for _ in batches]
    scores(features[:BATCH], 1, 0.0).sum().backward()  # Warms PyTorch up.
    start = time.process_time()
    for batch, n_sweeps in zip(batches, counts, strict=True):
        optimiser.zero_grad()
        found = scores(features[batch], n_sweeps, pupil.hardship.noise)
        torch.nn.functional.cross_entropy(found, targets[batch]).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        schedule.step()
    seconds = time.process_time() - start
    unseen = torch.from_numpy(unseen[:, pupil.plan.feature])
    return seconds, scores(unseen, 50, pupil.hardware.phase_noise).detach().numpy()


def kernels():
    """Each hot kernel, on arguments that the product gave it. A square root or a division counts as one operation."""
    images = inputs.strokes(200)
    graph = xy.compile(inputs.zoo_network(), images).graph
    arguments = _first_call(settling, "settle", lambda: xy.simulate(graph, images))
    samples = len(arguments[2]) * settling.LANES
    operations = samples * (4 * graph.couplings + 8 * graph.spins)
    yield Kernel(
        "Settling the zoo's MNIST graph", operations, timed(lambda: settling.settle(*arguments), 0.5)[0], "float64"
    )

    lesson, _ = _digits()
    pupil = _pupil(lesson)
    for name, for_an_edge, for_a_spin in (("forward", 4, 23), ("backward", 8, 52)):
        arguments = _first_call(sweeps, name, lambda: pupil.learn(lesson, 1, PEAK_RATE))
        drives, _, _, tape, *_ = arguments
        n_sweeps, spins, _ = tape.field.shape
        from_inputs = (drives.middles - drives.starts[:-1]).sum()
        edges = from_inputs + n_sweeps * (len(drives.sources) - from_inputs)
        operations = BATCH * (for_an_edge * edges + for_a_spin * n_sweeps * spins)
        seconds = timed(lambda name=name, arguments=arguments: getattr(sweeps, name)(*arguments), 0.3)[0]
        yield Kernel(f"Training sweeps, {name}", operations, seconds, "float32")

    graph = pupil.graph(Units.plain(lesson.features.shape[1]), Units.plain(lesson.targets.shape[1]))
    state, drive, rates, *others, _ = _first_call(
        integrator, "advance", lambda: xy.evolve(graph, lesson.features[:64], "polariton", duration=1000)
    )
    steps = 20  # Each takes four slopes, of 4 operations for a coupling and 27 for a spin, and 89 more for a spin.
    operations = steps * state.shape[2] * (4 * (4 * len(rates.sources) + 27 * graph.spins) + 89 * graph.spins)
    seconds = timed(lambda: integrator.advance(_copied(state), drive, rates, *others, steps), 0.3)[0]
    yield Kernel("Condensate steps on the digits graph", operations, seconds, "float64")


def _first_call(module, name, work):
    """The arguments with which some `work` first calls a kernel, as they were before the call."""
    kernel = getattr(module, name)
    calls = []

    def recording(*arguments):
        if not calls:
            calls.append(_copied(arguments))
        return kernel(*arguments)

    with mock.patch.object(module, name, recording):
        work()
    return calls[0]


def _copied(value):
    """Arrays start on a cache line, as those of the product do."""
    if isinstance(value, np.ndarray):
        copy = aligned(value.shape, value.dtype)
        copy[...] = value
        return copy
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_copied, value))
    return value

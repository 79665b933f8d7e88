"""Train a graph for a machine from a table, and judge it on rows that it has not seen, beside a digital network."""

from dataclasses import replace
from typing import Any

import numpy as np

from spinloom.core.progress import Progress, silent
from spinloom.core.threads import serial_blas
from spinloom.xy.data.accuracy import LEAST_YIELD, is_useless, output_ranges
from spinloom.xy.data.samples import Samples
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware, HardwareLike
from spinloom.xy.machine.realise import misfit
from spinloom.xy.machine.verdict import (
    intended,
    judge,
    on_devices,
    start_disagreement,
    start_doubts,
)
from spinloom.xy.rows import evenly
from spinloom.xy.training.baseline import Baseline
from spinloom.xy.training.descent import BATCH
from spinloom.xy.training.examples import Examples, read_examples
from spinloom.xy.training.inputs import watched, without_idle_inputs
from spinloom.xy.training.lessons import Jitter, Lesson, Units
from spinloom.xy.training.pupil import Hardship
from spinloom.xy.training.results import Score, Trained
from spinloom.xy.training.school import School

HELD_OUT = 0.2  # Of the rows, ...
MOST_HELD_OUT = 2000  # up to this many.
WORTH_REFITTING = 0.05  # The least share of the rows for which it pays to train on.
LARGEST_GAP = 0.1  # In accuracy or R², below the digital network, that is no doubt.
CLASSIFIER_ROOM = 0.25  # Of a feature's range, on each side. A class holds further out than a value does.
FOR_CLASSES = (
    Hardship(0.05, Jitter(alone=0.02)),
    Hardship(0.05, Jitter(alone=0.1, within=0.15)),
    Hardship(0.05, Jitter(alone=0.25, within=0.4)),
    Hardship(0.1, Jitter(alone=0.1, within=1.0)),
)
FOR_VALUES = (
    Hardship(0.01, Jitter(), steadiness=0.35),
    Hardship(0.04, Jitter(alone=0.1)),
    Hardship(0.1, Jitter(alone=0.3)),
    Hardship(0.2, Jitter(alone=0.6)),
)


def train(
    data: Samples,
    target: Any,
    *,
    hardware: HardwareLike = "ideal",
    task: str | None = None,
    refit: bool = True,
    seed: int = 0,
    progress: Progress = silent,
) -> Trained:
    """Train the best network of spins that fits a machine, through that machine's own equilibrium.

    Args:
        data: A data file, a data frame or an array, whose first axis counts the samples.
        target: The name of the column to predict, or a list of names for several values. Or the right answers
            themselves, as an array or a file, shaped (samples,) or (samples, outputs).
        hardware: A preset, a TOML file or a `Hardware`. Its budgets set the size of the network.
        task: classification or regression. By default text is classes, and so are up to 30 whole numbers.
        refit: Whether to train on with all rows, once those held out have given their figures.
        seed: For the rows held out, the training, and the devices that are judged.
        progress: Told of the trials and of each round of training.

    Returns:
        The graph, with one output for each class in sorted order or for each value, and its figures.

    >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    >>> trained = xy.train(x, np.where(x[:, 0] > 0, "right", "left"), hardware=xy.Hardware(max_spins=8), refit=False)
    >>> xy.run(trained, [[0.8, 0.1]]).labels.tolist()
    ['right']
    """
    machine = Hardware.of(hardware)
    examples = read_examples(data, target, task)
    seen, held = _split(examples, np.random.default_rng(seed))
    features = Units.of_features(examples.rows[seen])
    outputs, lesson = _lesson(examples, features, seen)
    hardships = FOR_CLASSES if lesson.are_classes else FOR_VALUES
    rows = examples.rows[held]
    answers = examples.answers[held]
    with serial_blas():
        school = School(lesson[seen], machine, _steps(len(seen), lesson.are_classes), seed, progress)
        pupil = school.graduate(hardships, useful_width(len(seen), rows.shape[1]))
        digital = Baseline(school.lesson, pupil.hardship.jitter, seed).outputs(lesson.features[held])
        graph = _finished(pupil.graph(features, outputs), examples)
        devices = np.array(list(on_devices(graph, machine, rows, seed)))
        score = Score.of(devices, answers, examples.task)
        refitted = False
        if refit and len(held) > WORTH_REFITTING * len(lesson):
            school.revise(pupil, lesson)
            revised = _finished(pupil.graph(features, outputs), examples)
            revised_score = Score.of(np.array(list(on_devices(revised, machine, rows, seed))), answers, examples.task)
            refitted = revised_score.mean >= score.mean - score.error and not misfit(revised, machine, examples.rows)
            graph = revised if refitted else graph

    some = examples.rows[np.append(held, seen)[:MOST_HELD_OUT]]
    clean, beyond, _ = intended(graph, some, seed)
    result = Trained(
        graph=graph,
        score=score,
        baseline=Score.of((digital * outputs.spread + outputs.centre)[None], answers, examples.task),
        rms_error=None if lesson.are_classes else _rms_error(devices, answers, examples),
        devices=judge(graph, machine, some, clean, beyond, seed),
        start_disagreement=start_disagreement(graph, machine, some, seed),
        rows=len(lesson),
        held_out=len(held),
        refitted=refitted,
        passed_over=examples.passed_over,
        doubts=(),
    )
    return replace(result, doubts=(*_doubts(result, answers), *misfit(graph, machine, examples.rows)))


def _split(examples: Examples, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and those to hold out, in random order. Each class gives its share to both."""
    order = random.permutation(len(examples.rows))
    if examples.task.classifies:
        order = order[np.argsort(examples.answers[order], kind="stable")]
    count = int(np.clip(HELD_OUT * len(order), 2, MOST_HELD_OUT))
    held = ((np.arange(count) + 0.5) * len(order) / count).astype(int)
    return random.permutation(np.delete(order, held)), random.permutation(order[held])


def _lesson(examples: Examples, features: Units, seen: np.ndarray) -> tuple[Units, Lesson]:
    standard = features.standard(examples.rows)
    classes = len(examples.task.classes)
    if examples.task.classifies:
        return Units.plain(classes), Lesson.of_classes(standard, examples.answers, classes)
    outputs = Units.of_outputs(examples.answers[seen], examples.task)
    return outputs, Lesson(standard, outputs.standard(examples.answers), are_classes=False)


def _steps(rows: int, are_classes: bool) -> int:
    """Many passes over a small table, and ten over a large one. Values need finer weights than classes."""
    passes, most = (150, 6000) if are_classes else (400, 10_000)
    return int(max(np.clip(passes * rows / BATCH, 1200, most), min(10 * rows / BATCH, 20_000)))


def useful_width(rows: int, features: int) -> int:
    """More hidden spins than this would have too few `rows`, or too few `features`, to learn from."""
    return int(np.clip(rows // 16, 32, np.clip(8 * features, 128, 1024)))


def _finished(graph: SpinGraph, examples: Examples) -> SpinGraph:
    room = CLASSIFIER_ROOM if examples.task.classifies else 0.0
    graph = watched(without_idle_inputs(graph), examples.rows, room).with_task(examples.task)
    graph = graph.with_typical(intended(graph, evenly(examples.rows, MOST_HELD_OUT)).outputs)
    return replace(graph, input_shape=examples.input_shape, feature_names=examples.feature_names)


def _rms_error(devices: np.ndarray, answers: np.ndarray, examples: Examples) -> float:
    errors = np.sqrt(np.mean((devices - answers) ** 2, axis=1)) / output_ranges(examples.answers, examples.task)
    return float(errors.max(axis=1).mean())


def _doubts(result: Trained, answers: np.ndarray) -> list[str]:
    score = result.score.mean
    baseline = result.baseline.mean
    found = []
    name, form = ("accuracy", ".1%") if result.graph.task.classifies else ("R²", ".2f")
    if score < baseline - max(LARGEST_GAP, 2 * result.score.error):
        found.append(f"On this hardware the {name} is {score:{form}}, where a digital network has {baseline:{form}}.")
    if result.rms_error is None and score <= np.bincount(answers).max() / len(answers) + result.score.error:
        found.append(f"The accuracy of {score:.1%} is no better than that of always giving the commonest class.")
    if result.rms_error is not None and is_useless(result.rms_error, result.held_out):
        found.append(f"The RMS error on the held-out rows is {result.rms_error:.2g} of the target's range.")
    if result.devices.passing < LEAST_YIELD:
        found += result.devices.failures("On this hardware", "the graph on a flawless device")
    return found + start_doubts(result.start_disagreement)

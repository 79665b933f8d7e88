"""Compile by teaching: the model answers many rows like the user's, and a network of spins learns to answer alike."""

from dataclasses import replace

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.progress import Progress
from spinloom.xy.compiling.calibration import affordable, affordable_count
from spinloom.xy.compiling.guarding import guarded
from spinloom.xy.compiling.questions import questions_like
from spinloom.xy.data.accuracy import output_ranges
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.hardware import Hardware
from spinloom.xy.machine.realise import check_limits
from spinloom.xy.network.layers import Network
from spinloom.xy.task import Task
from spinloom.xy.training.examples import MOST_FEATURES, MOST_OUTPUTS
from spinloom.xy.training.inputs import watched, without_idle_inputs
from spinloom.xy.training.lessons import Jitter, Lesson, Units
from spinloom.xy.training.pupil import Hardship
from spinloom.xy.training.school import School

QUESTIONS = 40_000  # Rows that the model answers, ...
MOST_VALUES = 30_000_000  # unless they would hold more numbers than this.
STEPS = 8000
WIDEST = 512
SPINS_FOR_A_UNIT = 4  # Of the model's hidden units: fewer than their gadgets would take.
# The questions are too many to learn by heart, so little noise is needed. A vanishing drive in a rare row is costly.
HARDSHIP = Hardship(1e-3, Jitter(), steadiness=0.3, margin_weight=5)


def can_be_taught(network: Network) -> bool:
    """Whether this `network` has few enough features and outputs, and takes numbers and not tokens."""
    is_small = network.n_features <= MOST_FEATURES and network.n_outputs <= MOST_OUTPUTS
    return is_small and not network.vocabulary


def usual_width(network: Network) -> int:
    """The hidden spins that a graph needs to follow a `network`."""
    hidden = network.n_units - network.n_features - network.n_outputs
    return int(np.clip(SPINS_FOR_A_UNIT * hidden, max(32, network.n_outputs), WIDEST))


def taught(
    network: Network,
    task: Task,
    hardware: Hardware,
    seen: np.ndarray,
    rows: np.ndarray,
    seed: int,
    progress: Progress,
    width: int,
) -> SpinGraph:
    """A graph with one spin for each of its own neurons, trained on its hardware to follow a network.

    Args:
        network: The teacher.
        task: What its outputs are for.
        hardware: The machine. If even the smallest network breaks a limit of it, that is refused.
        seen: The flat samples to learn from.
        rows: All flat samples, none of which should be flagged.
        seed: For the questions and the training.
        progress: Told of the trials and of the training.
        width: The most hidden spins.
    """
    if not can_be_taught(network):
        raise InputError(
            f"Expected a model of at most {MOST_FEATURES:,} features and {MOST_OUTPUTS:,} outputs, without tokens, to "
            f"train spins after; it has {network.n_features:,} and {network.n_outputs:,}."
        )
    typical = network.outputs(affordable(network, seen, 1000))
    count = affordable_count(network, min(QUESTIONS, MOST_VALUES // seen.shape[1]), work=5e10)
    questions = questions_like(seen, count, np.random.default_rng([seed, 8]))
    answers = network.outputs(questions)
    is_sound = _is_near(answers, typical)
    questions = questions[is_sound]
    answers = answers[is_sound]
    features = Units.of_features(seen)
    outputs = Units.of_outputs(answers, task)
    lesson = Lesson(features.standard(questions), outputs.standard(answers), are_classes=False)
    pupil = School(lesson, hardware, STEPS, seed, progress).graduate([HARDSHIP], width)
    graph = replace(without_idle_inputs(pupil.graph(features, outputs)), input_shape=network.input_shape)
    check_limits(graph, hardware, seen)
    graph = watched(graph, rows, room=0.25).with_task(task).with_typical(typical)
    return guarded(graph, network, rows, seed)


def _is_near(answers: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Which answers lie within two ranges of the typical ones, or else are the nearer half. A wild one would rule."""
    distance = (np.abs(answers - typical.mean(axis=0)) / output_ranges(typical, Task())).max(axis=1)
    return np.asarray(distance <= max(2, np.nanmedian(distance)))

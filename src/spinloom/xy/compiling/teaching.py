"""Compile by teaching: the model answers many rows like the user's, and a network of spins learns to answer alike."""

from dataclasses import replace

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.progress import Progress
from spinloom.core.threads import parallel_map, pieces
from spinloom.xy.compiling.calibration import VALUES_PER_PIECE, affordable
from spinloom.xy.compiling.guarding import guarded
from spinloom.xy.compiling.tuning import for_task, outputs_of
from spinloom.xy.data.accuracy import output_ranges
from spinloom.xy.data.tails import feature_extremes, ordinary_limits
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
SPINS_FOR_A_UNIT = 4  # Of the model's hidden units: fewer than their gadgets would take.
# The questions are too many to learn by heart, so little noise is needed. A vanishing drive in a rare row is costly.
HARDSHIP = Hardship(1e-3, Jitter(), steadiness=0.3, margin_weight=5)
BLUR = 0.25  # The most noise on a question, in standard deviations of each feature.
BEYOND = (
    0.05  # How far a question may lie beyond the samples, as a share of each feature's range, or as far as its tail.
)


def can_be_taught(network: Network) -> bool:
    """Whether this `network` has few enough features and outputs, and takes numbers and not tokens."""
    is_small = network.n_features <= MOST_FEATURES and len(network.layers[-1]) <= MOST_OUTPUTS
    return is_small and not network.vocabulary


def taught(
    network: Network, task: Task, hardware: Hardware, seen: np.ndarray, rows: np.ndarray, seed: int, progress: Progress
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
    """
    if not can_be_taught(network):
        raise InputError(
            f"Expected a model of at most {MOST_FEATURES:,} features and {MOST_OUTPUTS:,} outputs, without tokens, to "
            f"train spins after; it has {network.n_features:,} and {len(network.layers[-1]):,}."
        )
    typical = outputs_of(network, affordable(network, seen, 1000))
    questions = _questions(network, seen, np.random.default_rng([seed, 8]))
    parts = pieces(len(questions), int(np.clip(VALUES_PER_PIECE // network.n_units, 8, 4096)))
    with np.errstate(all="ignore"):
        answers = np.vstack(parallel_map(lambda part: outputs_of(network, questions[part]), parts))
    is_sound = _is_near(answers, typical)
    questions, answers = questions[is_sound], answers[is_sound]
    features, outputs = Units.of_features(seen), Units.of_outputs(answers, task)
    lesson = Lesson(features.standard(questions), outputs.standard(answers), are_classes=False)
    hidden = network.n_units - network.n_features - typical.shape[1]
    width = int(np.clip(SPINS_FOR_A_UNIT * hidden, max(32, typical.shape[1]), 512))
    pupil = School(lesson, hardware, STEPS, seed, progress).graduate([HARDSHIP], width)
    graph = replace(without_idle_inputs(pupil.graph(features, outputs)), input_shape=network.input_shape)
    check_limits(graph, hardware, seen)
    return guarded(for_task(watched(graph, rows, room=0.25), task, typical), network, rows, seed)


def _questions(network: Network, seen: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Samples mixed with others and blurred, each by its own amount.

    Half move a little along the line to the other. The rest turn towards it about the mean, which keeps the covariance
    of the samples and fills the gaps between them, however many features there are.
    """
    count = len(affordable(network, np.empty(min(QUESTIONS, MOST_VALUES // seen.shape[1])), QUESTIONS, work=5e10))
    centred = (seen - seen.mean(axis=0)).astype(np.float32)
    first, second = centred[random.integers(len(seen), size=(2, count))]
    towards = random.triangular(-0.2, 0, 0.6, (count, 1)).astype(np.float32)
    blur = random.uniform(0, BLUR, (count, 1)).astype(np.float32) * random.standard_normal(first.shape, np.float32)
    low, high = feature_extremes(seen)
    is_turned = random.random((count, 1)) < 0.5
    angle = random.uniform(-np.pi / 4, np.pi / 4, (count, 1)).astype(np.float32)
    own, other = np.where(is_turned, np.cos(angle), 1 - towards), np.where(is_turned, np.sin(angle), towards)
    questions = seen.mean(axis=0) + own * first + other * second + blur * seen.std(axis=0)
    least, most = ordinary_limits(seen[:QUESTIONS], seen.shape[1])
    room = BEYOND * (high - low)
    return np.asarray(np.clip(questions, np.minimum(low - room, least), np.maximum(high + room, most)))


def _is_near(answers: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Which answers lie within two ranges of the typical ones, or else are the nearer half. A wild one would rule."""
    distance = (np.abs(answers - typical.mean(axis=0)) / output_ranges(typical, Task())).max(axis=1)
    return np.asarray(distance <= max(2, np.nanmedian(distance)))

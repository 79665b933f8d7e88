"""Export a fitted scikit-learn estimator."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from spinloom.core.errors import InputError, import_extra
from spinloom.xy.data.samples import flat_samples
from spinloom.xy.importers.exports import Export
from spinloom.xy.task import Task, TaskKind


def export_estimator(estimator: Any, samples: np.ndarray) -> Export:
    """An export that gives the scores of an `estimator` alone, for typical `samples`. Labels follow by its task."""
    try:
        import_extra("sklearn.utils.validation", "sklearn").check_is_fitted(estimator)
        scorer, threshold = _without_threshold(estimator)
        model = _converted(scorer, getattr(estimator, "n_features_in_", samples[0].size))
    except (RuntimeError, ValueError, NotImplementedError, KeyError, TypeError) as error:
        raise InputError(f"Expected a fitted scikit-learn model that skl2onnx converts: {error!r}") from error
    is_classifier = hasattr(scorer, "classes_")
    if is_classifier:
        del model.graph.output[0]
    methods = ("predict_proba", "decision_function") if is_classifier else ("predict", "transform")
    score = next(getattr(scorer, name) for name in methods if hasattr(scorer, name))
    task = _task(estimator, threshold, samples) if is_classifier else Task(TaskKind.REGRESSION)

    def original(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        rows = _as_fitted(estimator, arrays[0])
        with warnings.catch_warnings(action="ignore"):
            scores = score(rows)
            if isinstance(scores, list):  # A classifier for each of several targets.
                return [np.hstack(scores)]
            scores = np.asarray(scores.toarray() if hasattr(scores, "toarray") else scores, float)
            if is_classifier and scores.ndim == 1:  # Two classes share one decision function.
                scores = np.column_stack([-scores, scores])
            if is_classifier and np.mean(task.labels(scores) != estimator.predict(rows)) > 0.01:
                raise InputError(f"Expected a classifier that predicts by its scores; {score.__name__} says otherwise.")
        return [scores]

    return Export(model, original, task, takes_any_batch=True)


def _without_threshold(estimator: Any) -> tuple[Any, float | None]:
    """The classifier inside one that moves its threshold, which skl2onnx drops, and that threshold."""
    if hasattr(estimator, "best_estimator_"):
        return _without_threshold(estimator.best_estimator_)
    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        inner, threshold = _without_threshold(last)
        pipeline = copy.copy(estimator)
        pipeline.steps = [*estimator.steps[:-1], (name, inner)]
        return pipeline, threshold
    if not hasattr(estimator, "response_method"):
        return estimator, None
    inner = getattr(estimator, "estimator_", estimator.estimator)
    threshold = estimator.best_threshold_ if hasattr(estimator, "best_threshold_") else estimator.threshold
    if threshold == "auto":
        return inner, None
    positive = estimator.pos_label if hasattr(estimator, "pos_label") else estimator._curve_scorer._get_pos_label()
    is_reversed = positive == inner.classes_[0]
    if not hasattr(inner, "predict_proba"):
        return inner, float(-threshold if is_reversed else threshold)
    if estimator.response_method == "decision_function":  # As in logistic regression; `original` checks that.
        threshold = 1 / (1 + np.exp(-threshold))
    return inner, float(1 - threshold if is_reversed else threshold)


def _task(classifier: Any, threshold: float | None, samples: np.ndarray) -> Task:
    if isinstance(classifier.classes_, list):
        return Task()
    classes = tuple(classifier.classes_.tolist())
    if threshold is not None:
        return Task(TaskKind.THRESHOLD, classes, threshold)
    rows = flat_samples(samples, (classifier.n_features_in_,))
    if classifier.predict(_as_fitted(classifier, rows[:1])).ndim == 2:
        return Task(TaskKind.SEVERAL_LABELS, classes, 0.5 if hasattr(classifier, "predict_proba") else 0.0)
    return Task(TaskKind.ONE_LABEL, classes)


def _as_fitted(estimator: Any, rows: np.ndarray) -> Any:
    """The rows, under the column names that the estimator was fitted with."""
    names = getattr(estimator, "feature_names_in_", None)
    return rows if names is None else import_extra("pandas", "sklearn").DataFrame(rows, columns=names)


def _converted(estimator: Any, width: int) -> onnx.ModelProto:
    skl2onnx = import_extra("skl2onnx", "sklearn")
    first_step = estimator.steps[0][1] if hasattr(estimator, "steps") else estimator
    # A ColumnTransformer picks its columns by name.
    columns = tuple(getattr(estimator, "feature_names_in_", ())) if hasattr(first_step, "transformers_") else ()

    def convert(kind: Any) -> onnx.ModelProto:
        inputs = [(name, kind([None, 1])) for name in columns] or [("X", kind([None, width]))]
        model: onnx.ModelProto = skl2onnx.to_onnx(estimator, initial_types=inputs)
        return model

    try:
        model = convert(skl2onnx.common.data_types.DoubleTensorType)  # As scikit-learn predicts.
    except (NotImplementedError, RuntimeError):  # Some converters exist for single precision alone.
        model = convert(skl2onnx.common.data_types.FloatTensorType)
    if columns:
        _join_inputs(model.graph)
    return model


def _join_inputs(graph: onnx.GraphProto) -> None:
    """Feed inputs of one column each from one row, so that those which the model drops keep their places."""
    row = "row of features"
    for place, column in enumerate(graph.input):
        graph.initializer.append(numpy_helper.from_array(np.array([place]), f"place {place}"))
        graph.node.insert(0, helper.make_node("Gather", [row, f"place {place}"], [column.name], axis=1))
    joined = helper.make_tensor_value_info(row, graph.input[0].type.tensor_type.elem_type, [None, len(graph.input)])
    del graph.input[:]
    graph.input.append(joined)

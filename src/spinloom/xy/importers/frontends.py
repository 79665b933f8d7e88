"""Turn whatever the user has into an ONNX model: a file, a PyTorch module or a scikit-learn estimator."""

import copy
import logging
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from spinloom.core.errors import InputError, import_extra
from spinloom.core.files import PathLike, check_readable


def as_onnx(model: Any, samples: np.ndarray) -> onnx.ModelProto:
    """The samples give the input's shape to the exporters. The caller's model is not changed."""
    model = opened(model)
    if isinstance(model, onnx.ModelProto):
        return model
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "torch" in packages and hasattr(model, "forward"):
        return _from_torch(model, samples)
    if "sklearn" in packages:
        return _from_sklearn(model, samples)
    raise InputError(
        f"Expected an ONNX file, a torch.nn.Module or a fitted scikit-learn model; got a {type(model).__name__}."
    )


def opened(model: Any) -> Any:
    """The ONNX model at a path, with the weights from its side files. Anything else is returned as it is."""
    if not isinstance(model, str | os.PathLike):
        return model
    proto, folder = _without_side_files(model), Path(model).absolute().parent
    try:
        onnx.load_external_data_for_model(proto, str(folder))  # It refuses paths that lead outside.
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        message = f"Expected the side file with the weights of {model}, whole, in its folder: {error}"
        raise InputError(message) from error
    return proto


def model_files(path: PathLike) -> set[Path]:
    """An ONNX file, and the side files that it names."""
    graph = _without_side_files(path).graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return {Path(path), *(Path(path).parent / entry.value for entry in entries if entry.key == "location")}


def declared_features(model: Any) -> tuple[int | None, tuple[str, ...]]:
    """How many values an opened model takes in a sample, and their names, as far as it says."""
    if not isinstance(model, onnx.ModelProto):
        return getattr(model, "n_features_in_", None), tuple(getattr(model, "feature_names_in_", ()))
    weights = {tensor.name for tensor in model.graph.initializer}
    shapes = [value.type.tensor_type.shape.dim for value in model.graph.input if value.name not in weights]
    return sum(math.prod(max(1, axis.dim_value) for axis in shape[1:] or shape) for shape in shapes), ()


def _without_side_files(path: PathLike) -> onnx.ModelProto:
    source = check_readable(path)
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(f"Expected an ONNX model at {source}; the file is damaged or of another kind.") from error
    if not model.graph.output:
        raise InputError(f"Expected an ONNX model at {source}; the file holds no graph with outputs.")
    return model


def _from_torch(module: Any, samples: np.ndarray) -> onnx.ModelProto:
    torch = import_extra("torch", "torch")
    import_extra("onnxscript", "torch")
    module = copy.deepcopy(module).cpu().eval()
    dtype = next((weight.dtype for weight in module.parameters()), torch.float32)
    pair = torch.tensor(samples[[0, 0]].astype(float), dtype=dtype)
    layouts = [pair, pair.movedim(-1, 1) if pair.ndim > 2 else pair, pair[:, None], pair.reshape(2, -1)]
    failures = []

    def takes(batch: Any) -> bool:
        try:
            with torch.no_grad():
                module(batch)
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
            failures.append(error)
            return False
        return True

    # Two samples come first: a convolution would take a batch of one, if it lacks the channel axis, for one channel.
    layout = next((layout for count, layout in product((2, 1), layouts) if takes(layout[:count])), None)
    if layout is None:
        raise InputError(
            f"Expected samples that the module takes; for the shape {samples.shape[1:]} it says: {failures[0]}"
        )
    example = layout[:1] if takes(layout[:1]) else layout
    try:
        with _quiet("torch.onnx"):
            exported: onnx.ModelProto = torch.onnx.export(module, (example,), dynamo=True, verbose=False).model_proto
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"PyTorch cannot export this module to ONNX: {error}") from error
    return exported


def _from_sklearn(estimator: Any, samples: np.ndarray) -> onnx.ModelProto:
    skl2onnx = import_extra("skl2onnx", "sklearn")
    width, names = declared_features(estimator)
    first_step = estimator.steps[0][1] if hasattr(estimator, "steps") else estimator
    columns = names if hasattr(first_step, "transformers_") else ()  # A ColumnTransformer picks its columns by name.
    double = skl2onnx.common.data_types.DoubleTensorType  # As scikit-learn predicts.
    inputs = [(name, double([None, 1])) for name in columns] or [("X", double([None, width or samples[0].size]))]
    try:
        import_extra("sklearn.utils.validation", "sklearn").check_is_fitted(estimator)
        exported: onnx.ModelProto = skl2onnx.to_onnx(estimator, initial_types=inputs)
    except (RuntimeError, ValueError, NotImplementedError, KeyError) as error:
        raise InputError(f"Expected a fitted scikit-learn model that skl2onnx converts: {error!r}") from error
    if columns:
        _join_inputs(exported.graph)
    return exported


def _join_inputs(graph: onnx.GraphProto) -> None:
    """Feed inputs of one column each from one row, so that those which the model drops keep their places."""
    row = "row of features"
    for place, column in enumerate(graph.input):
        graph.initializer.append(numpy_helper.from_array(np.array([place]), f"place {place}"))
        graph.node.insert(0, helper.make_node("Gather", [row, f"place {place}"], [column.name], axis=1))
    joined = helper.make_tensor_value_info(row, onnx.TensorProto.DOUBLE, [None, len(graph.input)])
    del graph.input[:]
    graph.input.append(joined)


@contextmanager
def _quiet(name: str) -> Iterator[None]:
    """Hold back an exporter's remarks about its own internals."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)

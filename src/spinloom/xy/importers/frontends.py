"""Turn whatever the user has into an ONNX model: a file, a PyTorch module or a scikit-learn estimator."""

import inspect
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike, check_readable
from spinloom.xy.importers.exports import Export
from spinloom.xy.importers.pytorch import export_module
from spinloom.xy.importers.scikit import export_estimator
from spinloom.xy.importers.wiring import sample_inputs

MOST_UNNAMED_INPUTS = 8  # Of a module whose `forward` takes *args.


def exported(model: Any, inputs: Sequence[np.ndarray]) -> Export:
    """The export of a `model`, which is not changed. `inputs` holds samples for each input, to give its shape."""
    model = opened(model)
    if isinstance(model, onnx.ModelProto):
        return Export(model)
    if _is_module(model):
        return export_module(model, inputs)
    if "sklearn" in _packages(model):
        return export_estimator(model, inputs[0])
    raise InputError(
        f"Expected an ONNX file, a torch.nn.Module or a fitted scikit-learn model; got a {type(model).__name__}."
    )


def opened(model: Any) -> Any:
    """The ONNX model at a path, with the weights from its side files. Anything else is returned as it is."""
    if not isinstance(model, str | os.PathLike):
        return model
    proto = _without_side_files(model)
    folder = Path(model).absolute().parent
    try:
        onnx.load_external_data_for_model(proto, str(folder))  # It refuses paths that lead outside.
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        message = f"Expected the side file with the weights of {model}, whole, in its folder: {error}"
        raise InputError(message) from error
    return proto


def model_files(path: PathLike) -> set[Path]:
    """The ONNX file at a `path`, and the side files that it names."""
    graph = _without_side_files(path).graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return {Path(path), *(Path(path).parent / entry.value for entry in entries if entry.key == "location")}


def declared_features(model: Any) -> tuple[int | None, tuple[str, ...]]:
    """How many values an opened model takes in a sample, and their names, as far as it says."""
    if not isinstance(model, onnx.ModelProto):
        return getattr(model, "n_features_in_", None), tuple(getattr(model, "feature_names_in_", ()))
    shapes = [value.type.tensor_type.shape.dim for value in sample_inputs(model.graph)]
    return sum(math.prod(max(1, axis.dim_value) for axis in shape[1:] or shape) for shape in shapes), ()


def declared_inputs(model: Any) -> tuple[tuple[str, ...], int]:
    """The names of the inputs of an opened `model`, and how many of the first it cannot do without."""
    if isinstance(model, onnx.ModelProto):
        names = tuple(value.name for value in sample_inputs(model.graph))
        return names, len(names)
    if not _is_module(model):
        return ("X",), 1
    parameters = inspect.signature(model.forward).parameters.values()
    given = [one for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    spare = MOST_UNNAMED_INPUTS if any(one.kind is one.VAR_POSITIONAL for one in parameters) else 0
    names = (*(one.name for one in given), *(f"input {place}" for place in range(spare)))
    return names, sum(one.default is one.empty for one in given)


def _is_module(model: Any) -> bool:
    return "torch" in _packages(model) and hasattr(model, "forward")


def _packages(model: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(model).__mro__}


def _without_side_files(path: PathLike) -> onnx.ModelProto:
    source = check_readable(path)
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(f"Expected an ONNX model at {source}; the file is damaged or of another kind.") from error
    if not model.graph.output:
        raise InputError(f"Expected an ONNX model at {source}; the file holds no graph with outputs.")
    return model

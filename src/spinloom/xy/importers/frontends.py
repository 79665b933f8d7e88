"""Turn whatever the user has into an ONNX model: a file, a PyTorch module or a scikit-learn estimator."""

import copy
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from spinloom.core.errors import InputError, import_extra
from spinloom.core.files import PathLike, check_readable


def as_onnx(model: Any, samples: np.ndarray) -> onnx.ModelProto:
    """The samples give the input's shape to the exporters. The caller's model is not changed."""
    if isinstance(model, onnx.ModelProto):
        return model
    if isinstance(model, str | os.PathLike):
        return _read(model)
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "torch" in packages and hasattr(model, "forward"):
        return _from_torch(model, samples)
    if "sklearn" in packages:
        return _from_sklearn(model, samples)
    raise InputError(
        f"Expected an ONNX file, a torch.nn.Module or a fitted scikit-learn model; got a {type(model).__name__}."
    )


def _read(path: PathLike) -> onnx.ModelProto:
    source = check_readable(path)
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(f"Expected an ONNX model at {source}; the file is damaged or of another kind.") from error
    if not model.graph.output:
        raise InputError(f"Expected an ONNX model at {source}; the file holds no graph with outputs.")
    try:
        onnx.load_external_data_for_model(model, str(source.absolute().parent))  # It refuses paths that lead outside.
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InputError(
            f"Expected the side file with the weights of {source}, whole, in its folder: {error}"
        ) from error
    return model


def _from_torch(module: Any, samples: np.ndarray) -> onnx.ModelProto:
    torch = import_extra("torch", "torch")
    import_extra("onnxscript", "torch")
    module = copy.deepcopy(module).cpu().eval()
    dtype = next((weight.dtype for weight in module.parameters()), torch.float32)
    sample = torch.tensor(samples[:1].astype(float), dtype=dtype)
    layouts = [sample, sample.movedim(-1, 1) if sample.ndim > 2 else sample, sample[:, None], sample.reshape(1, -1)]
    failures = []
    for layout in layouts:
        try:
            with torch.no_grad():
                module(layout)
        except (RuntimeError, ValueError, IndexError) as error:
            failures.append(error)
            continue
        try:
            with _quiet("torch.onnx"):
                exported: onnx.ModelProto = torch.onnx.export(module, (layout,), dynamo=True, verbose=False).model_proto
        except torch.onnx.OnnxExporterError as error:
            raise InputError(f"PyTorch cannot export this module to ONNX: {error}") from error
        return exported
    raise InputError(
        f"Expected samples that the module takes; for the shape {samples.shape[1:]} it says: {failures[0]}"
    )


def _from_sklearn(estimator: Any, samples: np.ndarray) -> onnx.ModelProto:
    skl2onnx = import_extra("skl2onnx", "sklearn")
    try:
        import_extra("sklearn.utils.validation", "sklearn").check_is_fitted(estimator)
        sample = np.zeros((1, getattr(estimator, "n_features_in_", samples[0].size)))  # Float64, as it predicts.
        exported: onnx.ModelProto = skl2onnx.to_onnx(estimator, sample)
    except (RuntimeError, ValueError, NotImplementedError) as error:
        raise InputError(f"Expected a fitted scikit-learn model that skl2onnx converts: {error}") from error
    return exported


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

"""Export a PyTorch module."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
import onnx

from spinloom.core.errors import InputError, import_extra
from spinloom.core.torch_modules import private_copy
from spinloom.xy.importers.exports import Export


def export_module(module: Any, inputs: Sequence[np.ndarray]) -> Export:
    """`inputs` holds samples for each argument of the module, which is copied and not changed."""
    torch = import_extra("torch", "torch")
    import_extra("onnxscript", "torch")
    module = private_copy(module).cpu()
    example = _example(torch, module, inputs)
    with _quiet("torch"):
        model = _exported(torch, module, example)

    def original(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            results = torch.utils._pytree.tree_leaves(module(*map(torch.tensor, arrays)))
        return [result.numpy() for result in results if torch.is_tensor(result)]

    return Export(model, original)


def _exported(torch: Any, module: Any, example: tuple[Any, ...]) -> onnx.ModelProto:
    """torch.export refuses some of PyTorch's own layers, such as a transformer with a causal mask. Those are traced."""
    try:
        model: onnx.ModelProto = torch.onnx.export(module, example, dynamo=True, verbose=False).model_proto
        return model
    except torch.onnx.OnnxExporterError as error:
        file = io.BytesIO()
        try:
            torch.onnx.export(module, example, file, dynamo=False)
        except (RuntimeError, ValueError, TypeError):
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(f"PyTorch cannot export this module to ONNX: {cause}") from error
        return onnx.load_from_string(file.getvalue())


def _example(torch: Any, module: Any, inputs: Sequence[np.ndarray]) -> tuple[Any, ...]:
    """Arguments that the module takes: the samples as they are, or with channels moved or added, or as tokens."""
    real = next((weight.dtype for weight in module.parameters() if weight.is_floating_point()), torch.float32)
    failures = []

    def forms(samples: np.ndarray) -> list[Any]:
        pair = torch.tensor(samples[[0, -1]].astype(float), dtype=real)
        found = [pair]
        if len(inputs) == 1:
            found += [pair.movedim(-1, 1) if pair.ndim > 2 else pair, pair[:, None], pair.reshape(2, -1)]
        if (pair == pair.round()).all():
            found.insert(0 if len(inputs) > 1 and samples.dtype.kind in "iu" else len(found), pair.long())
        return [pair.bool(), *found] if samples.dtype == bool else found

    def takes(arguments: Sequence[Any], count: int) -> bool:
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                module(*(argument[:count] for argument in arguments))
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
            failures.append(error)
            return False
        return True

    # Two samples come first: a convolution would take a batch of one, if it lacks the channel axis, for one channel.
    for count, arguments in product((2, 1), product(*map(forms, inputs))):
        if takes(arguments, count):
            count = 1 if takes(arguments, 1) else 2
            return tuple(argument[:count] for argument in arguments)
    shapes = " and ".join(str(samples.shape[1:]) for samples in inputs)
    hint = ". For several inputs, pass a tuple with the samples of each." if "missing" in str(failures[0]) else ""
    raise InputError(f"Expected samples that the module takes; for the shape {shapes} it says: {failures[0]}{hint}")


@contextmanager
def _quiet(name: str) -> Iterator[None]:
    """Hold back an exporter's remarks about its own internals."""
    loggers = [logging.getLogger(name), logging.getLogger(f"{name}.onnx")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)

"""Run ONNX with code that is not ours: the reference that graphs are judged against, and the meaning of most nodes."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx
import onnxruntime

Runner = Callable[[Mapping[str, Any]], list[Any]]


def runner(model: onnx.ModelProto) -> Runner:
    """Use onnxruntime, or `onnx.reference` for what it cannot load, such as a float64 Conv or the newest opset."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception:  # onnxruntime's errors share no base class.
        from onnx.reference import ReferenceEvaluator

        session = ReferenceEvaluator(model)
    return lambda feeds: list(session.run(None, dict(feeds)))

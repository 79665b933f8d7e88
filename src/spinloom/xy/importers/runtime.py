"""Run ONNX with code that is not ours: the reference that graphs are judged against, and the meaning of most nodes."""

import os
from collections.abc import Mapping
from typing import Any

import onnx

# Read when onnxruntime loads. Without it, onnxruntime stores a device identifier and reports its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


class Runner:
    """Uses onnxruntime, or the far slower `onnx.reference` for what it cannot run, such as a float64 Conv."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.is_slow = False
        self._session: Any = None

    def __call__(self, feeds: Mapping[str, Any]) -> list[Any]:
        """The model's outputs for `feeds`, an array for each input's name. If neither runs it, onnxruntime says why."""
        try:
            self._session = self._session or self._fast_session()
            return list(self._session.run(None, dict(feeds)))
        except Exception as error:  # onnxruntime's errors share no base class.
            if self.is_slow:
                raise
            from onnx.reference import ReferenceEvaluator

            try:
                reference = ReferenceEvaluator(self._model)
                results = list(reference.run(None, dict(feeds)))
            except Exception:
                raise error from None
            self._session = reference
            self.is_slow = True
            return results

    def _fast_session(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self._model.SerializeToString(), options, ["CPUExecutionProvider"])

"""A real RBM's log-amplitude as an ONNX network."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from spinloom import __version__
from spinloom.core.errors import InputError
from spinloom.nqs.wavefunctions.rbm.machine import RBM

_OPSET = 13  # Old enough for any runtime.
_IR_VERSION = 7


def log_amplitude_model(rbm: RBM) -> onnx.ModelProto:
    """A network from `spins` (batch, N) to `log_amplitude` (batch, 1), in single precision.

    It uses log 2 cosh θ = softplus(2θ) - θ, and sums the second term into one linear branch with the visible bias.
    """
    if rbm.is_complex:
        raise InputError("Expected real weights for an ONNX network; this RBM's are complex. Export to .npz or .mpack.")
    weights = rbm.W
    constants = {
        "hidden_weights": 2 * weights,
        "hidden_bias": 2 * rbm.b,
        "ones": np.ones((rbm.hidden, 1)),
        "linear_weights": (rbm.a - weights.sum(axis=1))[:, None],
        "linear_bias": -rbm.b.sum(keepdims=True),
    }
    steps = [
        ("Gemm", ["spins", "hidden_weights", "hidden_bias"], "twice_theta"),
        ("Softplus", ["twice_theta"], "hidden"),
        ("MatMul", ["hidden", "ones"], "hidden_sum"),
        ("Gemm", ["spins", "linear_weights", "linear_bias"], "linear"),
        ("Add", ["hidden_sum", "linear"], "log_amplitude"),
    ]
    graph = helper.make_graph(
        [helper.make_node(operator, inputs, [output], name=output) for operator, inputs, output in steps],
        "rbm",
        [helper.make_tensor_value_info("spins", onnx.TensorProto.FLOAT, ["batch", rbm.visible])],
        [helper.make_tensor_value_info("log_amplitude", onnx.TensorProto.FLOAT, ["batch", 1])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in constants.items()],
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="spinloom",
        producer_version=__version__,
    )
    left_out = {"sign_sites": rbm.sign_sites.astype(int).tolist(), "magnetisation": rbm.magnetisation}
    helper.set_model_props(model, {name: json.dumps(value) for name, value in left_out.items()})
    return model

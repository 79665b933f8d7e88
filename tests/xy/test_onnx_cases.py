"""The onnx package's own node cases, with every input but the first frozen as a weight."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from spinloom import InputError
from spinloom.xy.compiling.calibration import calibrate
from spinloom.xy.compiling.compiler import network_for
from spinloom.xy.compiling.exact import lower_exactly
from spinloom.xy.importers.operators import OPERATORS
from spinloom.xy.importers.source import Source
from spinloom.xy.importers.translate import translate
from spinloom.xy.machine.hardware import IDEAL
from spinloom.xy.machine.simulation import simulate

# What spins cannot do, or what is not inference.
RIGHTLY_REFUSED = (
    "training mode",
    "cropping is supported only",
    "can be cast only",
    "the exponent must be",
    "must be constant",
    "spins cannot jump",
    "a Log is supported only",
    "they are constant or empty",
    "an output that is not supported",
)


def is_real(value):
    return isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float64)


def applies(case):
    (x, *others), outputs = case.data_sets[0][0] or [None], case.data_sets[0][1]
    known = all(node.op_type in (*OPERATORS, "Constant") for node in case.model.graph.node)
    plain = all(isinstance(value, np.ndarray | np.generic) for value in (*others, *outputs))
    real = is_real(x) and is_real(outputs[0])
    return known and plain and real and 0 < x.size < 20_000 and np.isfinite(x).all() and np.abs(x).max() < 1e6


def frozen(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value, array in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
    del model.graph.input[1:]
    return model


def largest_error(case):
    """Of the network in both of its forms, and of the spins."""
    x, wanted = case.data_sets[0][0][0], np.concatenate([np.ravel(y) for y in case.data_sets[0][1]])
    source = Source.of(frozen(case), x[None])
    rows = x.reshape(1, -1) + np.random.default_rng(0).normal(size=(8, x.size)) * np.arange(8)[:, None] / 8
    network = network_for(source, IDEAL)
    results = [form.evaluate(rows[:1])[0][-len(wanted) :, 0] for form in (network, translate(source, rough=True))]
    for result, slack in zip(results, (1e-5, 7e-3 if source.has_softmax else 1e-5), strict=True):
        np.testing.assert_allclose(result, wanted, 1e-3, slack, err_msg=case.name)
    graph = lower_exactly(network, calibrate(network, rows, rough=False), 4e-5)
    return np.abs(simulate(graph, rows[:1])[0] - wanted).max() / max(1, np.abs(wanted).max())


def test_node_cases_give_the_specified_result_or_are_refused_for_a_good_reason():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if applies(case)]
    passed, wrong = [], {}
    for case in cases:
        try:
            if (error := largest_error(case)) < 5e-4:
                passed.append(case)
            else:
                wrong[case.name] = error
        except InputError as refusal:
            if not any(reason in str(refusal) for reason in RIGHTLY_REFUSED):
                wrong[case.name] = str(refusal)
    assert not wrong
    untried = set(OPERATORS) - {node.op_type for case in passed for node in case.model.graph.node}
    assert untried <= {"Scaler", "Imputer", "Size", "Where", "Log", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
    assert len(passed) > 300

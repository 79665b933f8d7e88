"""The onnx package's own node cases: with every input but the first frozen as a weight, and with several varying."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from spinloom import InputError
from spinloom.xy.compiling.calibration import calibrate
from spinloom.xy.compiling.compiler import network_for
from spinloom.xy.compiling.exact import lower_exactly
from spinloom.xy.importers.operators import OPERATORS, SEQUENCES
from spinloom.xy.importers.source import Source
from spinloom.xy.importers.translate import translate
from spinloom.xy.machine.hardware import IDEAL
from spinloom.xy.machine.simulation import simulate

SPELLED_OUT = ("Attention", "RotaryEmbedding")
KNOWN = {*OPERATORS, *SPELLED_OUT, "Constant", "Scan"}
ON_SEVERAL_SIGNALS = {"Attention", "Div", "Einsum", "Pow", "RMSNormalization"}
# The package's cases for these, if it has any, take or give no real numbers.
WITHOUT_A_CASE = {*SEQUENCES, "Constant", "Size", "Where", "Cast", "CastLike", "Mod", "IsInf", "IsNaN", "OneHotEncoder"}
WITHOUT_A_CASE |= {"And", "Or", "Xor", "Not", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
WITHOUT_A_CASE |= {"Scaler", "Imputer", "Normalizer", "FeatureVectorizer", "LinearClassifier", "LinearRegressor"}
WITHOUT_A_CASE |= {"SimplifiedLayerNormalization", "Shape", "Trilu"}

# What spins cannot do, or what is not inference.
RIGHTLY_REFUSED = (
    "training mode",
    "cropping is supported only",
    "has a reduction",
    "spins cannot jump",
    "they are constant or empty",
    "always infinite",
    "an output that is not supported",
    "from opset 9 on",
    "must stay above 0",
)


def is_real(value):
    return isinstance(value, np.ndarray) and value.dtype in (np.float32, np.float64)


def applies(case):
    (x, *others), outputs = case.data_sets[0][0] or [None], case.data_sets[0][1]
    known = all(node.op_type in KNOWN for node in case.model.graph.node) and "expanded" not in case.name
    plain = all(isinstance(value, np.ndarray | np.generic) for value in (*others, *outputs))
    real = is_real(x) and is_real(outputs[0])
    return known and plain and real and 0 < x.size < 20_000 and np.isfinite(x).all() and np.abs(x).max() < 1e6


@pytest.fixture(scope="module")
def cases():
    # Earlier packages expect other values for these cases than onnx 1.24 does.
    is_old = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)
    outdated = [f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic") if is_old]
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if applies(case) and case.name not in outdated]


def thinned(cases, stride):
    """Attention alone has some ninety cases, of a hundred nodes each."""
    return [case for number, case in enumerate(cases) if "attention" not in case.name or number % stride == 0]


def frozen(case, varying):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value, array in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[varying:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
    del model.graph.input[varying:]
    return model


def largest_error(case, varying):
    """Of the network in both of its forms, and of the spins."""
    inputs, wanted = case.data_sets[0][0][:varying], np.concatenate([np.ravel(y) for y in case.data_sets[0][1]])
    source = Source.of(frozen(case, varying), [x[None] for x in inputs])
    x = np.concatenate([x.ravel() for x in inputs])
    moves = np.random.default_rng(0).uniform(-1, 1, (8, x.size)) * np.arange(8)[:, None] / 8
    rows = x + np.where(x == 0, np.abs(moves), np.clip(x, -1, 1) * moves)  # Signs stay, for Log and its like.
    network = network_for(source, IDEAL)
    results = [form.evaluate(rows[:1])[0][-len(wanted) :, 0] for form in (network, translate(source, rough=True))]
    scale = max(1, np.abs(wanted).max())
    for result, slack in zip(results, (2e-5, 2e-2 * scale if source.normalises else 2e-5), strict=True):
        np.testing.assert_allclose(result, wanted, 1e-3, slack, err_msg=case.name)
    graph = lower_exactly(network, calibrate(network, rows, rough=False), 4e-5)
    return np.abs(simulate(graph, rows[:1])[0] - wanted).max() / scale


def passing(cases, varying):
    passed, wrong = [], {}
    for case in cases:
        try:
            if (error := largest_error(case, varying(case))) < 5e-4:
                passed.append(case)
            else:
                wrong[case.name] = error
        except (InputError, AssertionError) as refusal:
            if not any(reason in str(refusal) for reason in RIGHTLY_REFUSED):
                wrong[case.name] = str(refusal)
    assert not wrong
    return passed


@pytest.mark.parametrize("stride", [9, pytest.param(1, marks=pytest.mark.slow)])
def test_node_cases_give_the_specified_result_or_are_refused_for_a_good_reason(cases, stride):
    passed = passing(thinned(cases, stride), lambda case: 1)
    tried = {node.op_type for case in passed for node in case.model.graph.node}
    assert KNOWN - tried <= WITHOUT_A_CASE
    assert len(passed) > 450


@pytest.mark.parametrize("stride", [9, pytest.param(1, marks=pytest.mark.slow)])
def test_node_cases_in_which_several_inputs_vary(cases, stride):
    chosen = [case for case in thinned(cases, stride) if case.model.graph.node[0].op_type in ON_SEVERAL_SIGNALS]
    passed = passing(chosen, lambda case: min(3, [*map(is_real, case.data_sets[0][0]), False].index(False)))
    assert {case.model.graph.node[0].op_type for case in passed} == ON_SEVERAL_SIGNALS

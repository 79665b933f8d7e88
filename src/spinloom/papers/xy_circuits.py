"""The circuits, networks and data sets of Stroev and Berloff (arXiv:2103.17244), as printed and as corrected."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from spinloom.xy import Circuit, SpinGraph, simulate
from spinloom.xy.blocks import Spin

MOONS_SHIFT = np.array([0.5, 0.0])  # The paper's moons parameters work only on data centred by this.


def circles(count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Points and labels on two rings, as scikit-learn's `make_circles(noise=0.1, factor=0.3)` spreads them."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    ring = np.exp(2j * np.pi * random.random(count)) * np.where(labels, 0.3, 1)
    return random.normal(np.column_stack([ring.real, ring.imag]), 0.1), labels


def moons(count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Points and labels on two half rings, as `make_moons(noise=0.1)` spreads them."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    arc = np.exp(1j * np.pi * random.random(count))
    arc = np.where(labels, 1 + 0.5j - arc, arc)
    return random.normal(np.column_stack([arc.real, arc.imag]), 0.1), labels


@dataclass(frozen=True)
class TanhNetwork:
    """One hidden layer of tanh units. Each row of `hidden` and `output` holds a unit's weights, and then its bias."""

    hidden: Sequence[Sequence[float]]
    output: Sequence[Sequence[float]]

    def sums(self, x: np.ndarray) -> np.ndarray:
        """The hidden units' weighted sums, shaped (samples, units)."""
        return _affine(x, self.hidden)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return _affine(np.tanh(self.sums(x)), self.output)

    def to_onnx(self) -> onnx.ModelProto:
        """The same function as an ONNX model."""
        weights: dict[str, np.ndarray] = {}
        for name, rows in (("hidden", np.array(self.hidden)), ("output", np.array(self.output))):
            weights |= {f"{name}_weight": rows[:, :-1].T, f"{name}_bias": rows[:, -1]}
        graph = helper.make_graph(
            [
                helper.make_node("Gemm", ["x", "hidden_weight", "hidden_bias"], ["sums"], "hidden"),
                helper.make_node("Tanh", ["sums"], ["features"], "tanh"),
                helper.make_node("Gemm", ["features", "output_weight", "output_bias"], ["y"], "output"),
            ],
            "network",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", len(self.hidden[0]) - 1])],
            [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", len(self.output)])],
            [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _affine(x: np.ndarray, rows: ArrayLike) -> np.ndarray:
    matrix = np.asarray(rows)
    return np.asarray(x @ matrix[:, :-1].T + matrix[:, -1])


# Equations 3 and 4, with F_t(x) = 1.5 tanh 4x.
F1 = TanhNetwork([(4.8, 0), (2, 2.8)], [(0.1875, 0.1875, 0)])
F2 = TanhNetwork([(2, -2.4), (2, 2.4)], [(0.1875, -0.046875, 0)])

TABLE_1 = TanhNetwork(
    [(-1.3465, -2.4191, 1.1582), (-3.5880, -0.1474, -1.5228), (-1.3565, 2.6776, 1.5239)],
    [(-17.8809, 16.4797, -18.2794, 23.6661), (17.3684, -17.0227, 18.4634, -23.3256)],
)
TABLE_2 = TanhNetwork([(-0.5, -0.75, 0.35), (1, 0, 0.45), (-0.5, 1, 0.6)], [(1, 1, 1, -0.31)])
TABLE_3 = TanhNetwork(
    [(6.2888, -3.2930, -3.0992), (-3.5880, -4.2940, 5.9965), (-6.1958, -2.7684, 0.6882)],
    [(-6.1143, -6.8860, -6.8151, -0.0621), (6.6825, 6.2848, 6.8381, -0.0325)],
)
# The printed -3.5880 repeats the entry of Table 1 in the same place. 6.0 works; it need not be the authors' value.
TABLE_3_CORRECTED = TanhNetwork([TABLE_3.hidden[0], (6.0, -4.2940, 5.9965), TABLE_3.hidden[2]], TABLE_3.output)
TABLE_4 = TanhNetwork([(1, -0.125, -0.9), (1, -0.125, 0.9), (-0.5, -0.125, 0)], [(1, 1, 1, 0.065)])


def spin_features(network: TanhNetwork, x: np.ndarray) -> np.ndarray:
    """R(z / 3) for each hidden sum z: what stands for tanh z in Tables 2 and 4, after a mean of three spins."""
    circuit = Circuit()
    sums = network.sums(x)
    return simulate(circuit.graph(circuit.saturate(circuit.input(1 / 3))), sums.reshape(-1, 1)).reshape(sums.shape)


def f1_circuit() -> SpinGraph:
    """Figure 3. R is about F_t / 2, and two halvings make up the factor 0.125."""
    circuit = Circuit()
    x = circuit.input()
    terms = circuit.saturate(circuit.scale(x, 1.2)), _shifted(circuit, x, 1.4)
    return circuit.graph(circuit.scale(circuit.half_sum(*terms), 0.5))


def f2_circuit() -> SpinGraph:
    """Figure 4."""
    circuit = Circuit()
    x = circuit.input()
    first, second = _shifted(circuit, x, -1.2), _shifted(circuit, x, 1.2)
    second = circuit.scale(circuit.scale(circuit.scale(second, 0.5), 0.5), -1)
    return circuit.graph(circuit.scale(circuit.half_sum(first, second), 0.5))


def figure_7_circuit() -> SpinGraph:
    """F_t(0.5 (x + 1.4)), six blocks deep. The last two double R."""
    circuit = Circuit()
    half = _shifted(circuit, circuit.input(), 1.4)
    return circuit.graph(circuit.scale(circuit.scale(half, 2**0.5), 2**0.5))


def circles_program(*, corrected: bool) -> SpinGraph:
    """The program under Table 2. As printed, it negates x twice in the first feature, and its bias g is too small."""
    circuit = Circuit()
    x, y = circuit.input(), circuit.input()
    x11 = _minus_half(circuit, x)
    x12 = x11 if corrected else _minus_half(circuit, x11)
    y12 = circuit.against_pi(circuit.against_pi(_minus_half(circuit, y), -0.08), -0.08)
    features = [(x12, y12, circuit.constant(0.35)), (_minus_half(circuit, x), y, circuit.constant(0.6))]
    return _classifier(circuit, [*features, (x, circuit.constant(0.45))], -0.38 if corrected else -0.1033)


def moons_program() -> SpinGraph:
    """The program under Table 4, as printed. It takes points less `MOONS_SHIFT`."""
    circuit = Circuit()
    x, y = circuit.input(), circuit.input()

    def feature(first: Spin, bias: float) -> tuple[Spin, ...]:
        quarter = circuit.against_pi(circuit.against_pi(y, 0.99), 0.99)
        return first, _minus_half(circuit, quarter), circuit.constant(bias)

    return _classifier(circuit, [feature(x, -0.95), feature(x, 0.9), feature(_minus_half(circuit, x), 0.0)], 0.0216)


def _shifted(circuit: Circuit, x: Spin, shift: float) -> Spin:
    return circuit.saturate(circuit.half_sum(x, circuit.constant(shift)))


def _minus_half(circuit: Circuit, x: Spin) -> Spin:
    return circuit.scale(circuit.against_pi(x, 0.99), -1)


def _classifier(circuit: Circuit, features: Sequence[Sequence[Spin]], bias: float) -> SpinGraph:
    mean = circuit.mean(*(circuit.saturate(circuit.mean(*terms)) for terms in features))
    return circuit.graph(circuit.half_sum(mean, circuit.constant(bias)))

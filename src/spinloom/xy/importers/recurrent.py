"""RNN, GRU and LSTM, unrolled through time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from spinloom.core.errors import InputError
from spinloom.xy.importers.nodes import Node
from spinloom.xy.network.signals import Signal, Value, stack
from spinloom.xy.network.tracing import Tracer

Activation = Callable[[Signal], Signal]

_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# How many of α and β each activation takes from the node's lists.
_PARAMETERS = {"Tanh": 0, "Sigmoid": 0, "Relu": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1, "Elu": 1}
_PARAMETERS |= {"HardSigmoid": 2, "Affine": 2, "ScaledTanh": 2}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step takes the input's share of every gate, and states shaped (batch, hidden)."""

    tracer: Tracer
    recurrence: np.ndarray  # (gates, hidden, hidden)
    bias: np.ndarray  # (gates, hidden), of the recurrence
    peepholes: np.ndarray  # (3, hidden)
    activations: list[Activation]
    resets_late: bool
    couples_gates: bool

    def rnn(self, given: Signal, hidden: Signal) -> list[Signal]:
        return [self.activations[0](given[:, 0] + self._recurrent(hidden, 0))]

    def gru(self, given: Signal, hidden: Signal) -> list[Signal]:
        gate, squash = self.activations
        update, reset = (gate(given[:, k] + self._recurrent(hidden, k)) for k in (0, 1))
        if self.resets_late:
            remembered = self.tracer.multiply(reset, self._recurrent(hidden, 2))
        else:
            remembered = self._recurrent(self.tracer.multiply(reset, hidden), 2)
        return [self.tracer.blend(update, hidden, squash(given[:, 2] + remembered))]

    def lstm(self, given: Signal, hidden: Signal, memory: Signal) -> list[Signal]:
        gate, squash, show = self.activations
        multiply = self.tracer.multiply
        write, read, keep, new = (given[:, k] + self._recurrent(hidden, k) for k in range(4))
        write = gate(write + memory * self.peepholes[0])
        keep = -write + 1.0 if self.couples_gates else gate(keep + memory * self.peepholes[2])
        memory = multiply(keep, memory) + multiply(write, squash(new))
        return [multiply(gate(read + memory * self.peepholes[1]), show(memory)), memory]

    def _recurrent(self, hidden: Signal, gate: int) -> Signal:
        return _dense(self.tracer, hidden, self.recurrence[gate]) + np.asarray(self.bias[gate])


def unroll(node: Node, handle: Callable[[Node], Any]) -> list[Signal]:
    """All outputs of a recurrent `node`. `handle` translates the node of an activation."""
    tracer = node.tracer
    kind = node.proto.op_type
    x = _time_first(node, tracer.held(node.x))
    steps, batch, _ = x.shape
    weights = node.numbers(1)
    recurrence = node.numbers(2)
    directions = len(recurrence)
    size = recurrence.shape[2]
    biases = np.broadcast_to(node.numbers(3, default=0.0), (directions, 2 * weights.shape[1]))
    peepholes = np.broadcast_to(node.numbers(7, default=0.0), (directions, 3 * size))
    starts = [node.optional(position, None) for position in ((5, 6) if kind == "LSTM" else (5,))]
    activations = _activations(node, directions, handle)
    is_running = _running(node, steps, batch)
    sequences = []
    finals = []
    for direction in range(directions):
        input_bias, bias = biases[direction].reshape(2, -1, size)
        cell = _Cell(
            tracer,
            recurrence[direction].reshape(-1, size, size),
            bias,
            peepholes[direction].reshape(3, size),
            [next(activations) for _ in _DEFAULT_ACTIVATIONS[kind]],
            resets_late=bool(node.attribute("linear_before_reset")),
            couples_gates=bool(node.attribute("input_forget")),
        )
        given = _dense(tracer, x, weights[direction]).reshaped(steps, batch, -1, size) + input_bias
        states = [
            Signal.of(np.zeros((batch, size))) if start is None else _time_first(node, Signal.of(start))[direction]
            for start in starts
        ]
        is_backward = direction == 1 or node.attribute("direction") == "reverse"
        advance: Any = {"RNN": cell.rnn, "GRU": cell.gru, "LSTM": cell.lstm}[kind]
        outputs = {}
        for step in range(steps)[:: -1 if is_backward else 1]:
            rows = np.arange(step * len(given.sums) // steps, (step + 1) * len(given.sums) // steps)
            new = advance(Signal(given.shape[1:], given.sums[rows]), *states)
            outputs[step] = new[0]
            if is_running is not None:  # A sequence that has ended keeps its state, and shows zeros.
                outputs[step] = tracer.multiply(is_running[step], new[0])
                new = [tracer.held(tracer.blend(is_running[step], *pair)) for pair in zip(new, states, strict=True)]
            states = new
        sequences.append(stack([outputs[step] for step in range(steps)]))
        finals.append(states)
    sequence = stack(sequences, axis=1)
    if node.attribute("layout"):
        sequence = sequence.take(sequence.index.transpose(2, 0, 1, 3))
    return [sequence, *(_time_first(node, stack(states)) for states in zip(*finals, strict=True))]


def _dense(tracer: Tracer, x: Signal, weights: np.ndarray) -> Signal:
    """x @ weights.T."""
    if x.shape[-1] != weights.shape[1]:
        raise InputError(f"its weights take {weights.shape[1]} values at each step, but get {x.shape[-1]}")
    return tracer.weighted(x, x.index[..., None, :], weights)


def _time_first(node: Node, x: Signal) -> Signal:
    """Swap the first two axes, if the node has the batch first."""
    return x.take(x.index.swapaxes(0, 1)) if node.attribute("layout") else x


def _running(node: Node, steps: int, batch: int) -> Any:
    """1 where a sequence has not yet ended, shaped (steps, batch, 1). None if all are whole."""
    lengths: Value = node.optional(4, np.full(batch, steps))
    step = np.arange(steps)[:, None, None]
    if isinstance(lengths, Signal):
        return node.tracer.clip(lengths[:, None] - step, 0.0, 1.0)
    return None if np.min(lengths) >= steps else (np.reshape(lengths, (-1, 1)) > step).astype(float)


def _activations(node: Node, directions: int, handle: Callable[[Node], Any]) -> Iterator[Activation]:
    """Those of each direction in turn."""
    alphas, betas = (iter(node.attribute(f"activation_{name}", [])) for name in ("alpha", "beta"))
    spellings = {name.lower(): name for name in _PARAMETERS}
    defaults = _DEFAULT_ACTIVATIONS[node.proto.op_type]
    limit = node.attribute("clip")

    def activate(name: str, parameters: dict[str, float], is_clipped: bool, x: Signal) -> Signal:
        x = node.tracer.clip(x, -limit, limit) if is_clipped else x
        if name == "Affine":
            return x * parameters.get("alpha", 1.0) + parameters.get("beta", 0.0)
        if name == "ScaledTanh":
            return activate("Tanh", {}, False, x * parameters["beta"]) * parameters["alpha"]
        proto = helper.make_node(name, [""], [""], **dict[str, Any](parameters))
        return Signal.of(handle(replace(node, proto=proto, inputs=[x])))

    for place, spelling in enumerate(node.attribute("activations") or defaults * directions):
        if spelling.lower() not in spellings:
            raise InputError(f"its activations must be among {', '.join(_PARAMETERS)}; got {spelling}")
        name = spellings[spelling.lower()]
        lists = [("alpha", alphas), ("beta", betas)][: _PARAMETERS[name]]
        parameters = {key: value for key, values in lists if (value := next(values, None)) is not None}
        yield partial(activate, name, parameters, limit is not None and place % len(defaults) < 2)

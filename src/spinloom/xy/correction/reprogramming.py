"""The couplings to program into a device with known flaws, so that its spins rest where the design's do."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from spinloom.xy.correction.balance import Equations, Neighbourhood, covariance, neighbourhoods, solve
from spinloom.xy.correction.fitting import Flaws
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.device import Device, programmed_coupling

WEAKEST_GAIN = 0.3  # A coupling that came out weaker is not driven harder still: its neighbours make up for it.
FREEDOM = 0.1  # A change of this share in a coupling is worth ...
WORTHWHILE_TURN = 0.003  # so many rad in its spin.
MORE_HEADROOM = 1.5  # The most by which the largest reciprocal link may grow, if there are ...
FINE_STEPS = 16  # so many steps that all can spare some.
SCALES = np.linspace(0.88, 1, 48)  # To try for the other couplings of a spin, whose largest takes the top level.


def reprogrammed(design: Device, spins: np.ndarray, flaws: Flaws) -> SpinGraph:
    """The design's graph with other couplings on the same edges, and with the flaws that they are for.

    Each coupling is divided by its gain. Least squares then take up the detunings and what rounding leaves.

    Args:
        design: What the device should be.
        spins: e^{iθ} of the design at rest in typical samples, shaped (spins, samples).
        flaws: Of the device.
    """
    graph = design.graph
    steps = design.graph.hardware.coupling_steps
    gain = flaws.gain
    graph = replace(flaws.built_into(graph), coupling=design.coupling * gain / np.maximum(gain**2, WEAKEST_GAIN**2))
    freedom = FREEDOM * np.maximum(np.abs(design.coupling), _usual_sizes(design))
    graph = _balanced(graph, design, spins, freedom)
    if not graph.reciprocal:
        return _rounded_by_spin(graph, design, spins, freedom, steps) if steps else graph
    is_coarse = (steps or FINE_STEPS) < FINE_STEPS
    largest = np.abs(design.programmed[graph.is_link]).max(initial=0) * (1 if is_coarse else MORE_HEADROOM)
    graph = replace(graph, coupling=np.where(graph.is_link, np.clip(graph.coupling, -largest, largest), graph.coupling))
    graph = replace(graph, coupling=programmed_coupling(graph, steps))
    return _balanced(graph, design, spins, np.where(graph.is_link, 0, freedom))


def _usual_sizes(design: Device) -> np.ndarray:
    """For each coupling, the RMS of those into its target."""
    graph = design.graph
    squares = np.bincount(graph.target, design.coupling**2, graph.n_spins)
    return np.asarray(np.sqrt(squares[graph.target] / graph.fan_in[graph.target]))


def _equations(
    around: Neighbourhood, device: Device, design: Device, spins: np.ndarray, freedom: np.ndarray
) -> Equations:
    """The change of each coupling, over its `freedom`, that leaves no torque on a spin at the design's phases."""
    strength = np.abs(around.field(spins, design.coupling[around.couplings])) + 1e-150
    direction = spins[around.spin] * np.exp(-1j * device.lag)
    levers = around.levers(spins, direction, strength).imag * device.graph.measured_gain[around.couplings]
    turn = levers @ device.graph.coupling[around.couplings] + device.torque[around.spin] / strength
    weight = 1 / (WORTHWHILE_TURN * np.sqrt(spins.shape[1]))
    return Equations(around.couplings, weight * levers * freedom[around.couplings], -weight * turn)


def _balanced(graph: SpinGraph, design: Device, spins: np.ndarray, freedom: np.ndarray) -> SpinGraph:
    device = Device.build(graph, replace(graph.hardware, coupling_bits=None, coupling_levels=None))
    blocks = (_equations(around, device, design, spins, freedom) for around in neighbourhoods(device))
    change, _ = solve(blocks, graph.couplings, overlap=not device.is_one_way)
    return replace(graph, coupling=graph.coupling + freedom * change)


def _rounded_by_spin(graph: SpinGraph, design: Device, spins: np.ndarray, freedom: np.ndarray, steps: int) -> SpinGraph:
    device = Device.build(graph, replace(graph.hardware, coupling_bits=None, coupling_levels=None))
    coupling = graph.coupling.copy()
    for around in neighbourhoods(device):
        is_own = graph.target[around.couplings] == around.spin
        own = around.couplings[is_own]
        if coupling[own].any():
            matrix = _equations(around, device, design, spins, freedom).matrix[:, is_own]
            coupling[own] = _nearest_levels(coupling[own], covariance(matrix), freedom[own], steps)
    graph = replace(graph, coupling=coupling)
    return replace(graph, coupling=programmed_coupling(graph, steps))


def _nearest_levels(values: np.ndarray, cheapness: np.ndarray, freedom: np.ndarray, steps: int) -> np.ndarray:
    """Round one value after another, and let those that are left make up for it (Babai's nearest plane).

    An error e costs zᵀ C⁻¹ z, with z = e / `freedom` and C the `cheapness`. Only ratios matter, so many scales compete.
    """
    order = np.argsort(cheapness.diagonal() * freedom**2)
    largest = np.abs(values).argmax()
    order = np.append(largest, order[order != largest])
    matrix = cheapness[np.ix_(order, order)]
    factor = freedom[order, None] * linalg.cholesky(matrix + 1e-13 * np.eye(len(order)), lower=True)
    step = np.abs(values[largest]) / steps / SCALES
    levels = np.tile(values[order, None], len(SCALES)) / step
    cost = np.zeros(len(SCALES))
    for turn in range(len(order)):
        level = np.sign(levels[0]) * steps if turn == 0 else np.clip(np.round(levels[turn]), -steps, steps)
        error = (level - levels[turn]) / factor[turn, turn]
        levels[turn:] += factor[turn:, turn, None] * error
        cost += (error * step) ** 2
    return np.asarray(np.round(levels[np.argsort(order), cost.argmin()]) * step[cost.argmin()])

"""How to run a graph on its machine: the rates and corrections to set, the time to wait, and the drift it bears."""

from dataclasses import dataclass, replace

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.summary import Summarised
from spinloom.xy.data.samples import Samples
from spinloom.xy.dynamics.evolving import evolve
from spinloom.xy.dynamics.oscillators import Kuramoto, Polariton
from spinloom.xy.dynamics.system import corrections
from spinloom.xy.graph import SpinGraph
from spinloom.xy.machine.device import Device, coupling_step
from spinloom.xy.machine.hardware import HardwareLike
from spinloom.xy.machine.probes import PROBES, probe_samples
from spinloom.xy.machine.running import GraphLike, as_graph
from spinloom.xy.machine.verdict import BEARABLE_ERROR, MOST_NOISE, borne

MOST_TIMED_COUPLINGS = 200_000  # Beyond this, finding the settling time and the tolerances would take many seconds.


@dataclass(frozen=True, eq=False, repr=False)
class Operation(Summarised):
    """The settings under which the dynamics simulate a graph. A figure that could not be found is None.

    Each tolerance is the amount that adds an RMS error of 1% to the worst output.

    Attributes:
        graph: With its hardware, and with its couplings as that hardware can set them.
        level: For each coupling, J in steps of the hardware. NaN where it is set freely.
        rate: For each coupling, K in 1/ps, which has the sign of -J.
        condensate_rate: The same for condensates, weakened to make up for the swelling of its source.
        delay: For each coupling, the phase in rad that undoes the blueshift of a condensate: K becomes K e^{i delay}.
        pump: The pump that those two are for, over the threshold.
        settling_time: The longest among the rows tried, in ps, from random phases.
        noise_tolerance: Of phase noise, in rad.
        detuning_tolerance: Of the spread of detunings, in rad/ps.
        pump_tolerance: Of the relative error of the pump.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.operation(graph, hardware=xy.Hardware(coupling_rate=0.1)).rate
    array([0.05, 0.05])
    """

    graph: SpinGraph
    level: np.ndarray
    rate: np.ndarray
    condensate_rate: np.ndarray
    delay: np.ndarray
    pump: float
    settling_time: float | None = None
    noise_tolerance: float | None = None
    detuning_tolerance: float | None = None
    pump_tolerance: float | None = None

    def figures(self) -> dict[str, tuple[float | None, str]]:
        """The settings of the whole machine by name, each with its unit."""
        return {
            "reciprocal": (int(self.graph.reciprocal), ""),
            "coupling_rate": (self.graph.hardware.rate, "1/ps"),
            "pump": (self.pump, "threshold"),
            "settling_time": (self.settling_time, "ps"),
            "noise_tolerance": (self.noise_tolerance, "rad"),
            "detuning_tolerance": (self.detuning_tolerance, "rad/ps"),
            "pump_tolerance": (self.pump_tolerance, "relative"),
        }

    def summary(self) -> dict[str, str]:
        rows = {
            "Rate": f"{self.graph.hardware.rate:.3g} /ps",
            "Pump of condensates": f"{self.pump:.4g} times the threshold",
            "Settling time": "not found" if self.settling_time is None else f"{self.settling_time:.3g} ps at most",
        }
        if self.noise_tolerance is not None:
            rows[f"An error of {BEARABLE_ERROR:.0%} comes of"] = (
                f"{self.noise_tolerance:.1g} rad of noise, {self.detuning_tolerance:.1g} rad/ps of detuning, "
                f"or a relative error of {self.pump_tolerance:.1g} in the pump"
            )
        return rows


def operation(
    graph: GraphLike,
    samples: Samples | None = None,
    *,
    hardware: HardwareLike | None = None,
    model: Polariton | None = None,
    seed: int = 0,
) -> Operation:
    """Work out what a laboratory must set, beyond the couplings, to get what `evolve` simulates.

    Args:
        graph: A graph, a result that holds one, or its file.
        samples: Typical inputs, for the settling time and the tolerances. By default, random ones within range.
        hardware: By default, that which the graph was made for.
        model: The condensates to correct for, if they are not the default ones. With it, or with a `pump` in the
            hardware, the settling time is that of the polariton equations, and otherwise of Kuramoto's.
        seed: For the starting phases and the trial devices.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.operation(graph).settling_time > 0
    True
    """
    graph = as_graph(graph)
    condensates, machine = (model or Polariton()).on(graph.hardware_or(hardware))
    device = Device.build(graph, machine)
    delay, weakening = corrections(graph, condensates, machine)
    graph = replace(graph, coupling=device.programmed, reference_phase=device.reference_phase, hardware=machine)
    steps = machine.coupling_steps
    level = np.round(graph.coupling / coupling_step(graph, steps)) if steps else np.full(graph.couplings, np.nan)
    rate = -graph.coupling * machine.rate / device.full_strength[graph.target]
    pump = condensates.pump_on(machine)
    result = Operation(graph, level, rate, rate * weakening[graph.source], delay[graph.target], pump)
    if not 0 < graph.couplings <= MOST_TIMED_COUPLINGS:
        return result
    rows = probe_samples(graph, seed) if samples is None else graph.rows(samples)[: 4 * PROBES]
    return replace(
        result,
        settling_time=_settling_time(graph, rows, condensates if model or machine.pump else None, seed),
        noise_tolerance=borne(graph, rows, "phase_noise", MOST_NOISE, seed),
        detuning_tolerance=borne(graph, rows, "detuning_spread", machine.rate, seed),
        pump_tolerance=borne(graph, rows, "pump_error", 0.5, seed),
    )


def _settling_time(graph: SpinGraph, rows: np.ndarray, condensates: Polariton | None, seed: int) -> float | None:
    quiet = graph.hardware.without_flaws()
    rows = rows[: max(1, MOST_TIMED_COUPLINGS // graph.couplings)]
    try:
        times = evolve(graph, rows, condensates or Kuramoto(), hardware=quiet, seed=seed).settling_time
    except InputError:  # Its margins are too small for it ever to lock.
        return None
    return None if np.isnan(times).any() else float(times.max())

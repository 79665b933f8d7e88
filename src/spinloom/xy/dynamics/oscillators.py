"""Two physical models of a spin: a Kuramoto oscillator, and a polariton condensate with its reservoir.

Times are in ps, lengths in µm and energies in µeV. Only the ratios of a spin's couplings set its phase, so each
spin's are scaled to K = -J · rate / Σ|J|. It then locks at about `rate` times its margin. Reciprocal couplings
share one scale, which gives the most strongly coupled spin that Σ|K|.
"""

import cmath
import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from spinloom.core.errors import InputError, choose
from spinloom.core.limits import LARGEST_MAGNITUDE, bounded_number
from spinloom.xy.dynamics.equations import Medium
from spinloom.xy.machine.hardware import USUAL_RATE, Hardware

HBAR = 658.2119569  # µeV ps


class _Default(float):
    """A value that the hardware replaces, unlike the same number when a user gives it."""


@dataclass(frozen=True, kw_only=True)
class Oscillator:
    """What both models have. Each working spin gets `detuning`, plus a static Gaussian draw of `detuning_spread`.

    The rate and that spread are the hardware's, unless they are given.
    """

    name: ClassVar[str]
    positive: ClassVar[tuple[str, ...]]
    resting_lag: ClassVar[float]  # rad

    rate: float = _Default(USUAL_RATE)  # 1/ps
    detuning: float = 0.0  # rad/ps, from the frequency of the inputs and references.
    detuning_spread: float = _Default(0)

    def __post_init__(self) -> None:
        for key, value in asdict(self).items():
            if value is None:
                continue
            bounded_number(key, value)
            if key in self.positive and value < 1 / LARGEST_MAGNITUDE:
                raise InputError(f"Expected {key} to be above 0, and at least {1 / LARGEST_MAGNITUDE:g}; got {value}.")
            if key != "detuning" and value < 0:
                raise InputError(f"Expected {key} to be at least 0; got {value}.")

    def on(self, hardware: Hardware) -> tuple[Self, Hardware]:
        """This model and the hardware, brought to agree: each takes from the other what was given there."""
        if not isinstance(self.detuning_spread, _Default):
            hardware = replace(hardware, detuning_spread=self.detuning_spread)
        if not isinstance(self.rate, _Default):
            hardware = replace(hardware, coupling_rate=self.rate)
        return replace(self, rate=hardware.rate, detuning_spread=hardware.detuning_spread), hardware

    def medium(self, largest_drive: float) -> Medium:
        """The constants of the equations, for spins whose Σ|K| and detuning add up to at most `largest_drive`."""
        raise NotImplementedError

    @property
    def kick_interval(self) -> float:
        """The time between doses of noise: short enough that the variance of a locked phase is right to about 1%."""
        return 0.2 / self.rate


@dataclass(frozen=True, kw_only=True)
class Kuramoto(Oscillator):
    """dθ_i/dt = detuning_i + Σ_j K_ij sin(θ_j - θ_i) + noise.

    Attributes:
        rate: Σ|K| of a spin, in 1/ps. By default the hardware's.
        detuning: Of every working spin from the frequency of the inputs and references, in rad/ps.
        detuning_spread: Of a static Gaussian draw on top of that, in rad/ps. By default the hardware's.
        coherence_time: τ, in ps. A spin that locks at the rate κ has the phase variance 1 / (κ τ). None means no noise.

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.evolve(graph, [[0.0, 0.0]], xy.Kuramoto(rate=0.1, detuning=0.01)).outputs.round(2)  # asin(detuning / rate)
    array([[0.1]])
    """

    name = "kuramoto"
    positive = ("rate", "coherence_time")
    resting_lag = 1e-11  # Graphs for ideal hardware carry their signals in tiny swings.

    coherence_time: float | None = None

    def medium(self, largest_drive: float) -> Medium:
        return Medium(2 * largest_drive, 2 / self.coherence_time if self.coherence_time else 0.0)


@dataclass(frozen=True, kw_only=True)
class Polariton(Oscillator):
    """One mode ψ and one reservoir n for each condensate::

        dψ_i/dt = [(R n_i - γ)/2 - i (g |ψ_i|² + g_r n_i)/ħ + i ω_i] ψ_i + Σ_j K_ij ψ_j + noise
        dn_i/dt = P - (γ_r + R |ψ_i|²) n_i

    ω_i is the free-running blueshift plus the detuning. The defaults are those of the examples of the PHOENIX solver.

    The blueshift turns a locked phase by about -atan α, and by default the pump is the one at which α vanishes. A
    smaller turn remains, and driven condensates swell. So one-way couplings into each condensate are delayed, and
    those out of it are weakened, until both effects cancel at its typical drive.

    Attributes:
        rate: Σ|K| of a spin, in 1/ps. By default the hardware's.
        detuning: Of every working spin from the frequency of the inputs and references, in rad/ps.
        detuning_spread: Of a static Gaussian draw on top of that, in rad/ps. By default the hardware's.
        pump: P over its threshold γ γ_r / R. By default the hardware's.
        compensate: By default the corrections are the exported ones, made for the hardware's pump. True makes them for
            this `pump`, and False leaves them out.
        spot_area: A, in µm². The noise has the strength (R n + γ) / (2 A); without an area there is none.
        decay: γ, in 1/ps.
        reservoir_decay: γ_r, in 1/ps.
        scattering: R, in µm²/ps.
        interaction: g, in µeV µm².
        reservoir_interaction: g_r, in µeV µm².

    >>> circuit = xy.Circuit()
    >>> graph = circuit.graph(circuit.half_sum(circuit.input(), circuit.input()))
    >>> xy.evolve(graph, [[0.2, 0.4]], xy.Polariton(pump=1.5)).unlocked_spins.size
    0
    """

    name = "polariton"
    positive = ("rate", "decay", "reservoir_decay", "scattering", "spot_area")
    resting_lag = 1e-6

    pump: float | None = None
    compensate: bool | None = None
    spot_area: float | None = None
    decay: float = 0.16
    reservoir_decay: float = 0.24
    scattering: float = 0.01
    interaction: float = 6.0
    reservoir_interaction: float = 12.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pump is not None and self.pump <= 1:
            raise InputError(f"Expected a pump above the threshold of 1, where a condensate forms; got {self.pump}.")

    @property
    def operating_pump(self) -> float:
        """The given pump, or else the one at which α = 0. If that is too near the threshold, twice the threshold."""
        if self.pump is not None:
            return self.pump
        neutral = self.reservoir_interaction * self.decay / (self.interaction * self.reservoir_decay or math.inf)
        return neutral if neutral > 1.1 else 2.0

    def pump_on(self, hardware: Hardware) -> float:
        """The `operating_pump` on some `hardware`, whose pump serves if this model has none."""
        return replace(self, pump=self.pump or hardware.pump).operating_pump

    @property
    def density(self) -> float:
        """ρ = γ_r (p - 1) / R, of a free condensate, in 1/µm²."""
        return self.reservoir_decay * (self.operating_pump - 1) / self.scattering

    @property
    def alpha(self) -> float:
        """α = 2 (g p γ_r/γ - g_r) / (ħ R): how a change of gain shifts the frequency."""
        shift = self.interaction * self.operating_pump * self.reservoir_decay / self.decay - self.reservoir_interaction
        return 2 * shift / (HBAR * self.scattering)

    @property
    def kick_interval(self) -> float:
        return min(super().kick_interval, 1 / self.decay)

    def medium(self, largest_drive: float) -> Medium:
        pump = self.operating_pump
        # Density and reservoir relax at the two rates λ that solve λ² - γ_r p λ + γ γ_r (p - 1) = 0.
        half = self.reservoir_decay * pump / 2
        slow = half - cmath.sqrt(half**2 - self.decay * self.reservoir_decay * (pump - 1))
        return Medium(
            stiffness=1.2 * slow.real + abs(slow.imag) + 2 * largest_drive * math.hypot(1, self.alpha),
            diffusion=self.decay / (2 * self.spot_area * self.density) if self.spot_area else 0.0,
            decay=self.decay,
            reservoir_decay=self.reservoir_decay,
            pump=float(pump),
            self_blueshift=self.interaction * self.density / HBAR,
            reservoir_blueshift=self.reservoir_interaction * self.decay / (self.scattering * HBAR),
            mixing=slow.real / self.decay,
            fast_decay=2 * half - slow.real,
        )

    def response(self, drive: np.ndarray) -> np.ndarray:
        """ψ / √ρ of a condensate locked to a real `drive` rate, without detuning."""
        medium = self.medium(0)
        excess = np.geomspace(1e-9, 1e4, 4000)  # |ψ|² / ρ - 1
        reservoir = medium.pump / (1 + (medium.pump - 1) * (1 + excess)) - 1
        loss = -self.decay / 2 * reservoir + 1j * (
            medium.self_blueshift * excess + medium.reservoir_blueshift * reservoir
        )
        amplitude = np.sqrt(1 + excess)
        needed = np.abs(loss) * amplitude  # At rest, loss · ψ = drive.
        return np.asarray(np.interp(drive, needed, amplitude * np.abs(loss) / loss))


def oscillator(name: str, **settings: Any) -> Oscillator:
    """Build the model of this name from the settings that are not None."""
    models: dict[str, type[Oscillator]] = {model.name: model for model in (Kuramoto, Polariton)}
    model = models[choose("the dynamics", name, models)]
    keys = [field.name for field in fields(model)]
    what = f"each setting of the {model.name} model"
    return model(**{choose(what, key, keys): value for key, value in settings.items() if value is not None})

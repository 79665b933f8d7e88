"""The machine that a graph is made for: its noise, its precision and its limits."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from spinloom.core.errors import InputError, choose, whole_number
from spinloom.core.files import PathLike, check_readable
from spinloom.xy.machine.topology import Topology

PRESETS = Path(__file__).with_name("presets")
USUAL_RATE = 0.004  # 1/ps
FASTEST_RATE = 0.1  # At a margin of 0.1 it locks in the 100 ps that theory gives condensates (arXiv:2511.04223).
RATE_OVER_DETUNING = 300  # Detuning then turns a spin of margin 0.1 by 0.03 rad.
NEUTRAL_PUMP = 4 / 3  # At which the blueshift of a condensate with the default constants does not turn it.

_COUNTS = {
    "coupling_bits": (2, 52),
    "coupling_levels": (3, 2**52),
    "reference_bits": (2, 52),
    "max_fan_in": (2, None),
    "max_fan_out": (2, None),
    "max_spins": (1, None),
    "max_references": (1, None),
}
_AMOUNTS = {
    "phase_noise": math.pi,
    "drive_noise": math.pi,
    "coupling_disorder": 1,
    "min_margin": 1,
    "back_coupling": 1,
    "detuning_spread": 10,
    "coupling_rate": 10,
    "pump": 100,
    "pump_error": 0.5,
}


@dataclass(frozen=True)
class Hardware:
    """A machine of XY spins. The defaults describe an ideal one; None means no limit.

    A spin's margin is |Σ J e^{iθ}| / Σ|J|. Its phase has the variance phase_noise² + drive_noise² / margin.

    Attributes:
        name: What summaries call it.
        phase_noise: Radians, Gaussian, on every input and working spin.
        drive_noise: Radians at margin 1, on working spins.
        coupling_bits: Sign included, on the scale of each spin's largest coupling.
        coupling_disorder: Relative, Gaussian and static: one draw for each built machine.
        reference_bits: Reference phases are multiples of 2π / 2^bits.
        max_fan_in: Couplings into a spin. References count.
        max_fan_out: Couplings out of a spin.
        min_margin: The smallest margin allowed.
        max_spins: Inputs, references and working spins together.
        max_references: Reference spins.
        back_coupling: The fraction of each coupling that acts backwards. 1 is a reciprocal machine.
        coupling_levels: Odd: 5 means 0, ±a and ±2a.
        topology: Which spins can be coupled: "king:AxB", "square:AxB" or the path of a table of edges.
        detuning_spread: In rad/ps, Gaussian and static, on every working spin.
        coupling_rate: Σ|K| of a spin in 1/ps. By default it suits the detuning: see `rate`.
        pump: Of condensates, over their threshold.
        pump_error: Relative, Gaussian and static, shared by all condensates of a built machine.
        calibrated: Stands for the one device whose measured flaws a corrected graph holds.

    >>> xy.Hardware(phase_noise=0.01, back_coupling=1).is_reciprocal
    True
    >>> xy.Hardware.of("polariton").max_spins
    45
    """

    name: str = "custom"
    phase_noise: float = 0.0
    drive_noise: float = 0.0
    coupling_bits: int | None = None
    coupling_disorder: float = 0.0
    reference_bits: int | None = None
    max_fan_in: int | None = None
    max_fan_out: int | None = None
    min_margin: float = 0.0
    max_spins: int | None = None
    max_references: int | None = None
    back_coupling: float = 0.0
    coupling_levels: int | None = None
    topology: Topology | None = None
    detuning_spread: float = 0.0
    coupling_rate: float | None = None
    pump: float | None = None
    pump_error: float = 0.0
    calibrated: bool = False

    def __post_init__(self) -> None:
        for key in (*_COUNTS, *_AMOUNTS):
            value = getattr(self, key)
            if value is None and key in (*_COUNTS, "coupling_rate", "pump"):
                continue
            if isinstance(value, bool) or not isinstance(value, Real):
                raise InputError(f"Expected {key} to be a number; got {value!r}.")
            if key in _COUNTS:
                object.__setattr__(self, key, whole_number(key, getattr(self, key), *_COUNTS[key]))
            elif 0 <= float(value) <= _AMOUNTS[key]:
                object.__setattr__(self, key, float(value))
            else:
                raise InputError(f"Expected {key} to be from 0 to {_AMOUNTS[key]:.3g}; got {value}.")
        if self.coupling_levels and self.coupling_levels % 2 == 0:
            raise InputError(f"Expected an odd coupling_levels, such as 5 for 0, ±a, ±2a; got {self.coupling_levels}.")
        if self.coupling_levels and self.coupling_bits:
            raise InputError("Expected either coupling_bits or coupling_levels; got both.")
        if self.coupling_rate == 0:
            raise InputError("Expected a coupling_rate above 0; got 0.")
        if self.pump is not None and self.pump <= 1:
            raise InputError(f"Expected a pump above the threshold of 1, where a condensate forms; got {self.pump}.")
        if not isinstance(self.topology, Topology | None):
            object.__setattr__(self, "topology", Topology.of(str(self.topology)))

    @classmethod
    def of(cls, hardware: "HardwareLike") -> "Hardware":
        """Take `hardware` as it is, or from the name of a preset or the path of a TOML file."""
        if isinstance(hardware, Hardware):
            return hardware
        path = Path(hardware)
        if not path.suffix and not path.is_file():
            path = PRESETS / f"{choose('the hardware', str(hardware), preset_names())}.toml"
        if not path.is_file():
            raise InputError(f"Expected a hardware file at {path}, or one of {', '.join(preset_names())}.")
        check_readable(path)
        try:
            settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            return cls.from_settings({"name": path.stem, **settings}, path.parent)
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"Expected a hardware file in TOML (UTF-8) at {path}: {error}.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], folder: Path = Path()) -> "Hardware":
        """Build from `settings` in any letter case, refusing unknown keys. A file of edges is sought in `folder`."""
        keys = [field.name for field in fields(cls) if field.name != "calibrated"]
        chosen: dict[str, Any] = {}
        for spelling, value in settings.items():
            key = choose("each key", spelling, keys)
            if key in chosen and key != "name":
                raise InputError(f"Expected {key} once; it is given twice.")
            chosen[key] = str(value) if key == "name" else value
        if isinstance(chosen.get("topology"), str):
            chosen["topology"] = Topology.of(chosen["topology"], folder)
        return cls(**chosen)

    def stored(self) -> dict[str, Any]:
        """The machine in JSON's types, for a graph's file. It needs no other file."""
        topology = {"topology": [self.topology.name, self.topology.links]} if self.topology else {}
        return {"name": self.name, **self.settings, **topology}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Hardware":
        """Undo `stored`."""
        settings = dict(stored)
        calibrated = bool(settings.pop("calibrated", False))
        if "topology" in settings:
            name, links = settings["topology"]
            pairs = tuple((int(first), int(second)) for first, second in links)
            settings["topology"] = Topology(name, pairs) if pairs else Topology.of(name)
        return replace(cls.from_settings(settings), calibrated=calibrated)

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that differ from those of an ideal machine."""
        return {key: value for key, value in vars(self).items() if value and key != "name"}

    @property
    def coupling_steps(self) -> int | None:
        """How many values above 0 a coupling can take, if they are few."""
        if self.coupling_bits:
            return int(2 ** (self.coupling_bits - 1) - 1)
        return self.coupling_levels and self.coupling_levels // 2

    @property
    def rate(self) -> float:
        """Σ|K| of a spin, in 1/ps: the `coupling_rate`, or else one that holds the detuning, within reason."""
        return self.coupling_rate or min(max(RATE_OVER_DETUNING * self.detuning_spread, USUAL_RATE), FASTEST_RATE)

    @property
    def is_reciprocal(self) -> bool:
        """Whether every coupling acts equally in both directions."""
        return self.back_coupling == 1

    @property
    def varies(self) -> bool:
        """Whether one device built to this description differs from the next."""
        return bool(self.coupling_disorder or self.detuning_spread or self.pump_error) and not self.calibrated

    @property
    def is_exact(self) -> bool:
        """Whether arbitrarily small signals survive, which closed-form gadgets need."""
        noise = self.phase_noise or self.drive_noise or self.varies or self.calibrated
        distortion = self.coupling_steps or self.reference_bits or self.back_coupling or self.pump
        return not (noise or distortion or self.min_margin)

    def phase_variance(self, margin: np.ndarray) -> np.ndarray:
        """That of a working spin with this `margin`, in rad²."""
        return np.asarray(self.phase_noise**2 + self.drive_noise**2 / margin)

    def without_noise(self) -> "Hardware":
        """This machine with its static flaws alone."""
        return replace(self, phase_noise=0, drive_noise=0)

    def without_flaws(self) -> "Hardware":
        """This machine at the same rate, without noise and without the flaws that differ from device to device."""
        return replace(
            self.without_noise(), coupling_rate=self.rate, coupling_disorder=0, detuning_spread=0, pump_error=0
        )

    def __str__(self) -> str:
        settings = ", ".join(
            f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}".removesuffix(" True")
            for key, value in self.settings.items()
        )
        return f"{self.name} ({settings})" if settings else self.name


HardwareLike = Hardware | PathLike
IDEAL = Hardware("ideal")


def preset_names() -> list[str]:
    """The machines that can be named in place of a file."""
    return sorted(path.stem for path in PRESETS.glob("*.toml"))

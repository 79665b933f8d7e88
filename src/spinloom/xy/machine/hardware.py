"""The machine that a graph is made for: its noise, its precision and its limits."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any

from spinloom.core.errors import InputError, choose, whole_number
from spinloom.core.files import PathLike, check_readable

PRESETS = Path(__file__).with_name("presets")

_COUNTS = {
    "coupling_bits": (2, 52),
    "reference_bits": (2, 52),
    "max_fan_in": (2, None),
    "max_fan_out": (2, None),
    "max_spins": (1, None),
    "max_references": (1, None),
}
_AMOUNTS = {"phase_noise": math.pi, "drive_noise": math.pi, "coupling_disorder": 1, "min_margin": 1, "back_coupling": 1}


@dataclass(frozen=True)
class Hardware:
    """A machine of XY spins. The defaults describe an ideal one; None means no limit.

    A spin's margin is |Σ J e^{iθ}| / Σ|J|. Its phase has the variance phase_noise² + drive_noise² / margin.
    """

    name: str = "custom"
    phase_noise: float = 0.0  # Radians, Gaussian, on every input and working spin.
    drive_noise: float = 0.0  # Radians at margin 1, on working spins.
    coupling_bits: int | None = None  # Sign included, on the scale of each spin's largest coupling.
    coupling_disorder: float = 0.0  # Relative, Gaussian and static: one draw for each built machine.
    reference_bits: int | None = None  # Reference phases are multiples of 2π / 2^bits.
    max_fan_in: int | None = None  # References count.
    max_fan_out: int | None = None
    min_margin: float = 0.0
    max_spins: int | None = None  # Inputs, references and working spins together.
    max_references: int | None = None
    back_coupling: float = 0.0  # The fraction of each coupling that acts backwards. Only dynamics feel it.

    def __post_init__(self) -> None:
        for key in (*_COUNTS, *_AMOUNTS):
            value = getattr(self, key)
            if value is None and key in _COUNTS:
                continue
            if isinstance(value, bool) or not isinstance(value, Real):
                raise InputError(f"Expected {key} to be a number; got {value!r}.")
            if key in _COUNTS:
                object.__setattr__(self, key, whole_number(key, getattr(self, key), *_COUNTS[key]))
            elif 0 <= float(value) <= _AMOUNTS[key]:
                object.__setattr__(self, key, float(value))
            else:
                raise InputError(f"Expected {key} to be from 0 to {_AMOUNTS[key]:.3g}; got {value}.")

    @classmethod
    def of(cls, hardware: "HardwareLike") -> "Hardware":
        """Take a Hardware, the name of a preset, or the path of a TOML file."""
        if isinstance(hardware, Hardware):
            return hardware
        path = Path(hardware)
        if not path.suffix and not path.is_file():
            path = PRESETS / f"{choose('the hardware', str(hardware), preset_names())}.toml"
        if not path.is_file():
            raise InputError(f"Expected a hardware file at {path}, or one of {', '.join(preset_names())}.")
        check_readable(path)
        try:
            return cls.from_settings({"name": path.stem, **tomllib.loads(path.read_text(encoding="utf-8-sig"))})
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"Expected a hardware file in TOML (UTF-8) at {path}: {error}.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Hardware":
        """Build from keys in any letter case, refusing an unknown one and suggesting the nearest."""
        keys = [field.name for field in fields(cls)]
        chosen: dict[str, Any] = {}
        for spelling, value in settings.items():
            key = choose("each key", spelling, keys)
            if key in chosen and key != "name":
                raise InputError(f"Expected {key} once; it is given twice.")
            chosen[key] = str(value) if key == "name" else value
        return cls(**chosen)

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that differ from those of an ideal machine."""
        return {key: value for key, value in asdict(self).items() if value and key != "name"}

    @property
    def is_exact(self) -> bool:
        """Whether arbitrarily small signals survive, which closed-form gadgets need."""
        noise = self.phase_noise or self.drive_noise or self.coupling_disorder
        return not (noise or self.coupling_bits or self.reference_bits or self.min_margin)

    def __str__(self) -> str:
        settings = ", ".join(f"{key} {value:g}" for key, value in self.settings.items())
        return f"{self.name} ({settings})" if settings else self.name


HardwareLike = Hardware | PathLike
IDEAL = Hardware("ideal")


def preset_names() -> list[str]:
    """The machines that can be named in place of a file."""
    return sorted(path.stem for path in PRESETS.glob("*.toml"))

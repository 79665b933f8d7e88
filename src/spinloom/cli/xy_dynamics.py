"""The part of `spinloom xy run` that integrates a graph in time."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spinloom.core.errors import InputError
from spinloom.core.progress import Progress

if TYPE_CHECKING:
    from spinloom.xy import Evolution, SpinGraph
    from spinloom.xy.data.samples import Samples

Dynamics = Annotated[
    str | None, typer.Option(metavar="kuramoto|polariton", help="Integrate the spins in time, from random phases.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="A setting of the dynamics; repeat for more. Both models: duration and exposure (ps), rate (1/ps), "
        "detuning and detuning_spread (rad/ps). Kuramoto: coherence_time (ps, turns noise on). Polariton: spot_area "
        "(µm², turns noise on), pump (over threshold), compensate (true: correct for this pump; false: not at all), "
        "decay, reservoir_decay, scattering, "
        "interaction, reservoir_interaction.",
    ),
]
Plot = Annotated[Path | None, typer.Option(help="With --dynamics, plot the first row's phases against time here.")]


def run_dynamics(
    graph: "SpinGraph",
    samples: "Samples",
    dynamics: str,
    settings: Sequence[str],
    hardware: str | None,
    seed: int,
    progress: Progress,
) -> tuple["Evolution", dict[str, Any]]:
    """Integrate, and return the result with its fields for `--json`."""
    from spinloom.xy.dynamics.evolving import evolve
    from spinloom.xy.dynamics.oscillators import oscillator

    values = parse_settings(settings)
    duration = values.pop("duration", None)
    exposure = values.pop("exposure", None)
    model = oscillator(dynamics, **values)
    result = evolve(
        graph, samples, model, hardware=hardware, duration=duration, exposure=exposure, seed=seed, progress=progress
    )
    names = ("settling_time", "unlocked_spins", "unlocked_rows", "max_error", "agreement")
    fields = {"dynamics": model.name, "rate": result.model.rate, "rms_error": result.accuracy.rms_error}
    return result, fields | {name: getattr(result, name) for name in names}


def plot_phases(evolution: "Evolution", path: Path) -> None:
    """Save the first row's phases against time."""
    from spinloom.plots.dynamics import phases_against_time
    from spinloom.plots.style import save_figure

    save_figure(phases_against_time(evolution.trace), path)


def parse_settings(settings: Sequence[str]) -> dict[str, float]:
    """The values of `--set`, by key."""
    return dict(map(_setting, settings))


def _setting(text: str) -> tuple[str, float]:
    key, _, value = (part.strip() for part in text.lower().partition("="))
    try:
        return key.replace("-", "_"), float({"true": "1", "false": "0"}.get(value, value))
    except ValueError:
        raise InputError(f"Expected --set KEY=NUMBER, as in --set pump=1.5; got {text!r}.") from None

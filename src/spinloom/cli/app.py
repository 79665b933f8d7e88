"""The `spinloom` program: its command groups, and the one place where errors become exit statuses."""

import atexit
import gc
import io
import signal
import sys
from typing import Annotated

import typer

from spinloom import InputError, __version__
from spinloom.cli import (
    nqs_analysis,
    nqs_measuring,
    nqs_scanning,
    nqs_spectrum,
    nqs_states,
    nqs_training,
    studies,
    xy_compiler,
    xy_laboratory,
    xy_training,
)
from spinloom.cli.common import BAD_INPUT, INTERRUPTED, TERMINATED


def _group(purpose: str, *parts: typer.Typer) -> typer.Typer:
    group = typer.Typer(
        help=purpose, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    for part in parts:
        group.add_typer(part)
    return group


app = _group("Neural networks and spin systems, in both directions.", studies.app)
app.add_typer(
    _group(
        "Find and study the ground states of quantum spin models.",
        nqs_training.app,
        nqs_states.app,
        nqs_measuring.app,
        nqs_spectrum.app,
        nqs_analysis.app,
        nqs_scanning.app,
    ),
    name="nqs",
)
app.add_typer(
    _group("Compile neural networks to XY spins and run them.", xy_compiler.app, xy_training.app, xy_laboratory.app),
    name="xy",
)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Take the options that stand before any command."""


def _shorten_start_and_end() -> None:
    """Keep the collector off the many objects that imports make. Each step saves about 0.2 s."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def _prepare_process() -> None:
    """Let SIGTERM clean up as Ctrl-C does, and let a stream that lacks a character, such as Γ, print its escape."""
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(TERMINATED))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _stop_status(error: BaseException | None) -> int | None:
    """Numba wraps a signal's exception that falls within a kernel in one SystemError or several."""
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return INTERRUPTED if isinstance(error, KeyboardInterrupt) else TERMINATED
    return None if error is None else _stop_status(error.__cause__)


def main(arguments: list[str] | None = None) -> None:
    """Run the command line and exit with its status."""
    if arguments is None:
        _shorten_start_and_end()
        _prepare_process()
    try:
        app(arguments, prog_name="spinloom")
    except (InputError, OSError, MemoryError) as error:
        reason = f"This needs more memory than there is. {error}" if isinstance(error, MemoryError) else error
        typer.secho(f"Error: {reason}", err=True, fg="red")
        sys.exit(BAD_INPUT)
    except SystemError as error:
        if (status := _stop_status(error)) is None:
            raise
        sys.exit(status)

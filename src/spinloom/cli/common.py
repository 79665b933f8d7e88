"""Options and output that all commands share."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from spinloom.core.limits import LARGEST_SEED
from spinloom.core.progress import Progress

BAD_INPUT = 2
NOT_FULLY_TRUSTED = 3
INTERRUPTED = 130
TERMINATED = 143

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object; all else goes to standard error.")]
Scheduler = Annotated[str | None, typer.Option(help="A Dask scheduler's address.  [default: local cores]")]
Seed = Annotated[
    int,
    typer.Option(min=0, max=LARGEST_SEED, help="One seed gives one result on a machine, whatever the thread count."),
]


def finish(text: object, fields: Mapping[str, Any], as_json: bool, doubts: Sequence[str] = ()) -> None:
    """Print a result, as `text` for people or as `fields` for programs. Any doubt about it makes the status 3."""
    if as_json:
        typer.echo(json.dumps(_plain(fields)))
    else:
        typer.echo(str(text))
    for doubt in doubts:
        typer.secho(f"Warning: {doubt}", err=True, fg="yellow")
    if doubts:
        raise typer.Exit(NOT_FULLY_TRUSTED)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a progress callback that draws a bar for each task on standard error, if that is a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:

        def report(task: str, done: int, total: int | None) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, total=total)
            bars.update(tasks[task], completed=done, total=total)

        yield report


def _plain(value: Any) -> Any:
    """Turn arrays and paths into JSON's types, and NaN and infinity, which JSON lacks, into null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)

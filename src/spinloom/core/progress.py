"""How long work reports on itself. The library never prints."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with the name of a task, the units done, and their total (None while it is unknown)."""


def silent(task: str, done: int, total: int | None) -> None:
    """Ignore progress."""


def renamed(progress: Progress, task: str) -> Progress:
    """Report all tasks under one name."""
    return lambda _, done, total: progress(task, done, total)

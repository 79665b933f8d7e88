"""How long work reports on itself. The library never prints."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with the name of a task, the units done, and their total (None while it is unknown)."""


def silent(task: str, done: int, total: int | None) -> None:
    """Ignore progress."""

"""A file from which a run goes on exactly where it stopped.

A run is a fixed sequence of tasks, so its checkpoint need only hold what each task has found or reached. A resumed run
takes the same decisions again, and finds the work already done.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from spinloom.core.errors import InputError
from spinloom.core.files import PathLike, check_writable, load_arrays, save_arrays

KIND = "spinloom checkpoint"
VERSION = 2
_SECONDS_BETWEEN_WRITES = 30

Parts = list[Mapping[str, Any]]


def digest(*parts: object) -> str:
    """A name for some arrays, numbers and text."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return hashed.hexdigest()[:24]


@dataclass
class Checkpoint:
    """The `entries` of a run with these `settings`. A file of format 1 has none, and its arrays are `unread`."""

    path: Path
    settings: str
    entries: dict[str, Parts] = field(default_factory=dict)
    unread: dict[str, np.ndarray] | None = None
    written_at: float = field(default_factory=time.monotonic)

    @classmethod
    def open(cls, path: PathLike, settings: str) -> "Checkpoint":
        """Read the file if it exists, and refuse that of another run."""
        checkpoint = cls(check_writable(path), settings)
        if not checkpoint.path.exists():
            return checkpoint
        arrays = load_arrays(path, KIND, VERSION)
        if arrays.get("format_version") == 1:
            checkpoint.unread = arrays
        elif str(arrays.get("settings")) != settings:
            raise checkpoint.refusal()
        for name, value in arrays.items():
            if name.count(".") == 2:
                key, index, own_name = name.split(".")
                parts: list[Any] = checkpoint.entries.setdefault(key, [])
                parts += [{} for _ in range(int(index) + 1 - len(parts))]
                parts[int(index)][own_name] = value
        return checkpoint

    def refusal(self) -> InputError:
        return InputError(f"{self.path} is not a checkpoint of this model, options and seed. Name another file.")

    def write(self) -> None:
        if self.unread is not None:  # It is not yet known to be ours.
            return
        arrays = {
            f"{key}.{index}.{name}": value
            for key, parts in self.entries.items()
            for index, part in enumerate(parts)
            for name, value in part.items()
        }
        save_arrays(self.path, KIND, VERSION, arrays | {"settings": self.settings})
        self.written_at = time.monotonic()


@dataclass(frozen=True)
class Entry:
    """The place of one task in a checkpoint."""

    checkpoint: Checkpoint
    key: str

    @property
    def parts(self) -> Parts:
        """What the task left, or nothing."""
        return self.checkpoint.entries.get(self.key, [])

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self.checkpoint.written_at > _SECONDS_BETWEEN_WRITES

    def keep(self, parts: Parts) -> None:
        """They go into the file with its next write."""
        self.checkpoint.entries[self.key] = parts

    def save(self, parts: Parts) -> None:
        self.keep(parts)
        self.checkpoint.write()


def entry_of(checkpoint: Checkpoint | None, *description: object) -> Entry | None:
    """The place of the task that this describes."""
    return Entry(checkpoint, digest(*description)) if checkpoint else None


def remembered(entry: Entry | None, work: Callable[[Entry | None], Mapping[str, Any]]) -> Mapping[str, Any]:
    """What `work` returns, or returned before. It is given an entry for its progress, which goes when it is done."""
    if entry is None:
        return work(None)
    if not entry.parts:
        progress = Entry(entry.checkpoint, digest(entry.key, "progress"))
        entry.keep([work(progress)])
        entry.checkpoint.entries.pop(progress.key, None)
    return entry.parts[0]


@contextmanager
def checkpoint_at(path: PathLike | None, settings: str) -> Iterator[Checkpoint | None]:
    """Yield the checkpoint in that file, if one is named, and write it when the block ends or is interrupted."""
    checkpoint = None if path is None else Checkpoint.open(path, settings)
    try:
        yield checkpoint
    except InputError:
        checkpoint = None
        raise
    finally:
        if checkpoint:
            checkpoint.write()

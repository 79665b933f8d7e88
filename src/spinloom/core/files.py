"""Outputs that destroy nothing and appear whole, and our own files, which carry a kind and a format version."""

import errno
import io
import os
import re
import shutil
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain, count, permutations, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from spinloom import __version__
from spinloom.core.errors import DamagedFileError, InputError
from spinloom.core.kinds import Output, kind_of
from spinloom.core.stopping import deferred_stop

if TYPE_CHECKING:
    import xarray as xr

PathLike = str | os.PathLike[str]

_waiting: ContextVar[dict[Path, Path]] = ContextVar("waiting")  # The target of each finished scratch file.


def check_outputs(*outputs: Output, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse outputs that cannot be written, or that would replace an input, each other or a file of another kind.

    Call it before the work. None, and an input that names no file (a preset, say), are passed over.
    """
    sources = [split_array_name(path)[0] for path in inputs if path is not None]
    wanted = [(Path(path), kind) for path, kind in outputs if path is not None]
    targets = [target for target, _ in wanted]
    for target, source in product(targets, sources):
        with suppress(OSError):  # One of the two does not exist.
            if source.samefile(os.path.realpath(target)):
                raise InputError(f"Expected a new name for the output {target}; it would replace the input {source}.")
    for target, other in permutations(targets, 2):
        # Letter case is dropped because many file systems ignore it.
        if Path(os.path.realpath(other).casefold()).is_relative_to(os.path.realpath(target).casefold()):
            raise InputError(f"Expected a different name for each output; got {target} and {other}.")
    for target, kind in wanted:
        _check_kind(check_writable(target), kind)


def check_writable(path: PathLike) -> Path:
    """Refuse an output file that cannot be written. Missing folders are made."""
    target = Path(path)
    folder = Path(os.path.realpath(target)).parent
    try:
        if target.exists() and not target.is_file():
            found = "a folder" if target.is_dir() else "not a file"
            raise InputError(f"Expected a file to write; {target} is {found}.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {target}: it is read-only.")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "Not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write {target}: {reason} ({folder}).") from error
    return target


def _check_kind(path: Path, kind: str | None) -> None:
    found = kind_of(path)
    if found not in (None, kind):
        raise InputError(f"Expected a new name for the output {path}; it would replace the {found} with a {kind}.")


def free_name(default: PathLike, *contents: str) -> Path:
    """The first of `state.nc`, `state-2.nc` and so on that does not exist, or of a folder, that lacks `contents`."""
    path = Path(default)
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    return next(name for name in names if not any(os.path.lexists(name / file) for file in contents or [""]))


@contextmanager
def destination(out: PathLike | None, default: str) -> Iterator[Path]:
    """Yield `out`, or without it a free name like `default`, which no run that ends at the same time can take."""
    if out is not None:
        yield Path(out)
        return
    while True:
        with suppress(FileExistsError):
            claimed = free_name(default)
            claimed.touch(exist_ok=False)
            break
    try:
        yield claimed
    finally:
        if claimed.stat().st_size == 0:
            claimed.unlink()


def split_array_name(path: PathLike) -> tuple[Path, str | None]:
    """Part `file.npz:name` into the file and the name of an array or sheet in it, which is None for any other path."""
    named = re.fullmatch(r"(.+\.(?:npz|mat|h5|hdf5|xlsx)):([^/\\]+)", str(path), re.IGNORECASE)
    return (Path(named[1]), named[2]) if named else (Path(path), None)


def check_readable(path: PathLike) -> Path:
    """Refuse an input file that is missing or empty."""
    source = Path(path)
    if not source.is_file():
        raise InputError(f"Expected a file at {source}; found {'a folder' if source.is_dir() else 'nothing'}.")
    if source.stat().st_size == 0:
        raise DamagedFileError(f"{source} is empty.")
    return source


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path, with the same suffix, that replaces `path` only if the block succeeds.

    It takes over the permissions of the file that it replaces. Within `together`, it waits for the others.
    """
    target = Path(os.path.realpath(check_writable(path)))
    scratch = target.with_name(f".partial-{uuid.uuid4().hex[:12]}{Path(path).suffix}")
    with together():
        _waiting.get()[scratch] = target
        try:
            scratch.touch()
            with suppress(OSError):  # There is no earlier file, or the file system has no permissions.
                shutil.copymode(target, scratch)
            yield scratch
            _flush(scratch)
        except BaseException as error:
            del _waiting.get()[scratch]
            scratch.unlink(missing_ok=True)
            if isinstance(error, OSError):
                raise InputError(f"Cannot write {path}: {error.strerror or 'the disk is full'}.") from error
            raise


@contextmanager
def together() -> Iterator[None]:
    """Let the files that this thread writes within the block appear together at its end, or not at all.

    They cannot be read before then, so keep checkpoints and grids outside.
    """
    if _waiting.get(None) is not None:
        yield
        return
    waiting: dict[Path, Path] = {}
    token = _waiting.set(waiting)
    try:
        yield
        with deferred_stop():
            _check_kinds(waiting)
            for scratch, target in waiting.items():
                scratch.replace(target)
    finally:
        _waiting.reset(token)
        for scratch in waiting:
            scratch.unlink(missing_ok=True)


def _check_kinds(waiting: Mapping[Path, Path]) -> None:
    """The work is done by now, so a refusal keeps its results under free names."""
    try:
        for scratch, target in waiting.items():
            if target.exists():
                _check_kind(target, kind_of(scratch))
    except InputError as error:
        kept = [scratch.replace(free_name(target)) for scratch, target in waiting.items()]
        raise InputError(f"{error} The results were kept as {', '.join(map(str, kept))}.") from None


def _flush(scratch: Path) -> None:
    """A network file system may report a full disk only now. Some others cannot flush at all."""
    with scratch.open("rb+") as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
                raise


def save_arrays(path: PathLike, kind: str, version: int, arrays: Mapping[str, Any]) -> None:
    """Write an `.npz` file without pickles."""
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **{**arrays, **_stamp(kind, version)})


def load_arrays(path: PathLike, kind: str, version: int) -> dict[str, np.ndarray]:
    """Read an `.npz` file. One with no stamp passes, since other programs may write our fixed formats."""
    source = check_readable(path)
    try:
        with source.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            arrays = dict(file)
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedFileError(
            f"Expected a {kind} (.npz) at {source}; the file is damaged or of another kind."
        ) from error
    _check_stamp(source, {**_stamp(kind, version), **arrays}, kind, version)
    return arrays


def save_dataset(path: PathLike, kind: str, version: int, dataset: "xr.Dataset") -> None:
    """Write a netCDF file. HDF5 is kept off the disk: it crashes on a full one, and fails where files have no locks."""
    content: Any = io.BytesIO()
    dataset.assign_attrs(_stamp(kind, version)).to_netcdf(content, engine="h5netcdf")
    with atomic_path(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def load_dataset(path: PathLike, kind: str, version: int) -> "xr.Dataset":
    """Read a netCDF file that `save_dataset` wrote, wholly into memory."""
    import xarray as xr

    source = check_readable(path)
    content = io.BytesIO(source.read_bytes())
    try:
        dataset = xr.load_dataset(content, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise DamagedFileError(
            f"Expected a {kind} (.nc) at {source}; the file is damaged or of another kind."
        ) from error
    _check_stamp(source, dataset.attrs, kind, version)
    return dataset


def _stamp(kind: str, version: int) -> dict[str, Any]:
    return {"format": kind, "format_version": version, "spinloom_version": __version__}


def _check_stamp(source: Path, found: Mapping[Any, Any], kind: str, version: int) -> None:
    if str(found.get("format")) != kind:
        raise InputError(f"Expected a {kind} at {source}; found a {found.get('format', 'file of another program')}.")
    if not str(found.get("format_version")).isdecimal():
        raise InputError(f"Expected a whole number as the format_version of {source}; the file is damaged.")
    if int(found["format_version"]) > version:
        raise InputError(
            f"{source} has format version {found['format_version']}, but this spinloom reads up to {version}. "
            "Upgrade spinloom."
        )

"""Compiled kernels on disk, in place of Numba's own cache.

Numba numbers its files through a shared index, so processes that race can load another signature's code. It also
misses edits outside the kernel's own file, and fails without a writable folder. Here each signature has one file,
which says what it was compiled from and appears by a single rename.
"""

import hashlib
import inspect
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """The cache of one kernel. It reads from any of its folders, and writes to the first that allows it, if any."""

    def __init__(self, function: Any, options: str) -> None:
        self._function = function
        self._options = options
        _file_digest(function.__code__.co_filename)  # Now, while the file still holds what was imported.

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # Numba's own cache also imports all that compiling needs, in a tenth of a second.
        if self._function.__closure__:  # Kernels from one factory must not share a symbol.
            self._function.__qualname__ = f"{self._function.__name__}_{self._stamp}"
        for path in self._paths(signature, context.codegen()):
            with suppress(OSError):
                content = path.read_bytes()
                if content[:32] == self._seal(content[32:]):
                    return compiler.CompileResult._rebuild(context, *pickle.loads(content[32:]))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        code = serialize.dumps(compiled._reduce())
        for path in self._paths(signature, compiled.codegen):
            scratch = path.with_suffix(f".{uuid.uuid4().hex}")
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    scratch.write_bytes(self._seal(code) + code)
                    scratch.replace(path)
                finally:
                    scratch.unlink(missing_ok=True)
                return

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        source = Path(self._function.__code__.co_filename)
        key = (source, self._function.__qualname__, _spelling(signature), codegen.magic_tuple(), sys.version)
        name = f"{source.stem}.{self._function.__name__}.{_digest(repr(key).encode())}.kernel"
        if numba.config.CACHE_DIR:
            return [Path(numba.config.CACHE_DIR, name)]
        return [source.with_name("__pycache__") / name, Path(user_cache_dir("spinloom", False), name)]

    def _seal(self, code: bytes) -> bytes:
        """Changes if the kernel's sources do, or if the file is damaged."""
        return _digest(self._stamp.encode() + code).encode()

    @cached_property
    def _stamp(self) -> str:
        parts = [numba.__version__, np.__version__, self._options, *_ingredients(self._function, set())]
        return _digest(repr(parts).encode())


def _ingredients(value: Any, seen: set[int]) -> Iterator[str]:
    """All that compiling `value` may bake in: constants, and the files of the functions that it reaches."""
    value = getattr(value, "py_func", None) or getattr(value, "_defn", value)  # Of a kernel, or of an intrinsic.
    if isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        yield value.__name__ + _file_digest(value.__code__.co_filename)
        names = list(_names(value.__code__))
        reached = [value.__globals__[name] for name in names if name in value.__globals__]
        reached += [cell.cell_contents for cell in value.__closure__ or ()] + list(value.__defaults__ or ())
        package = value.__module__.partition(".")[0]
        for each in reached:
            if isinstance(each, ModuleType) and each.__name__.startswith(package):
                yield from _ingredients(tuple(vars(each).get(name) for name in names), seen)
            elif not inspect.isfunction(each) or each.__module__.startswith(package):
                yield from _ingredients(each, seen)
    elif isinstance(value, tuple):
        for each in value:
            yield from _ingredients(each, seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{_digest(value.tobytes())}"
    elif isinstance(value, type):
        yield repr((value, getattr(value, "_fields", None), getattr(value, "__members__", None)))
    elif isinstance(value, int | float | complex | str | np.generic):
        yield repr(value)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _spelling(kind: Any) -> Any:
    """Numba's name of a named tuple leaves out its module and its fields."""
    if isinstance(kind, tuple | numba.types.BaseTuple):
        return repr(getattr(kind, "instance_class", None)), getattr(kind, "fields", ()), list(map(_spelling, kind))
    return str(kind)


@cache
def _file_digest(name: str) -> str:
    """Code without a file, as in a notebook, matches nothing that another process compiled."""
    return _digest(Path(name).read_bytes()) if Path(name).is_file() else uuid.uuid4().hex


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]

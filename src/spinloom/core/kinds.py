"""What kind of file stands at a path, judged by its content, so that an output replaces only its like."""

import csv
import os
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spinloom.core.cells import ID, VALUE
from spinloom.core.errors import choose

ARRAY = "plain array"
PICTURE = "picture"
REPORT = "spinloom report"
ONNX_MODEL = "spinloom ONNX model"

_PICTURES = re.compile(rb"\x89PNG|%PDF|%!PS|\xff\xd8\xff|.{0,400}<svg", re.DOTALL)
_OUTPUT_NAMES = re.compile(r"([^,]*,){0,3}?(output 0(,.*)?|class [^,]+,class .+)")
_SAMPLE_BYTES = 2**20
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


class Output(NamedTuple):
    """A file that a command is to write, or None if it is not wanted, and what `kind_of` will call it."""

    path: str | os.PathLike[str] | None
    kind: str


def picture_output(path: str | os.PathLike[str] | None) -> Output:
    """A figure, in the format that its suffix names."""
    if path is not None:
        choose(f"the suffix of {path}", Path(path).suffix, (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps"))
    return Output(path, PICTURE)


def table_output(path: str | os.PathLike[str] | None, header: Sequence[str]) -> Output:
    """A table of text that starts with this `header`."""
    is_table = Path(path or "").suffix.lower() in _TABLE_SUFFIXES
    return Output(path, _of_table(header) if is_table else by_suffix(path or ""))


def by_suffix(path: str | os.PathLike[str]) -> str:
    """The kind of a file whose content says no more."""
    return f"{Path(path).suffix.lower()} file".strip()


def kind_of(path: Path) -> str | None:
    """Name the kind. None means that there is nothing to lose: no file, an empty one, or a damaged archive."""
    if not path.is_file() or path.stat().st_size == 0:
        return None
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(0, path.stat().st_size - 200))
        end = file.read()
    if start.startswith(b"\x93NUMPY"):
        return ARRAY
    if start.startswith(b"PK\x03\x04"):
        return _of_archive(path)
    if start.startswith(b"\x89HDF"):
        return _of_hdf5(path)
    if _PICTURES.match(start):
        return PICTURE
    if b"<footer>Made by spinloom" in end:
        return REPORT
    if b"\x12\x08spinloom" in start[:16]:  # ONNX's field for the producer.
        return ONNX_MODEL
    if path.suffix.lower() in _TABLE_SUFFIXES and b"\0" not in start:
        first_line = start.decode(errors="replace").splitlines()[0][:9999]
        return _of_table(next(csv.reader([first_line], delimiter="\t" if "\t" in first_line else ",")))
    return by_suffix(path)


def _of_archive(path: Path) -> str | None:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            if "format" in file.files:
                return str(file["format"])
            return ARRAY if file.files == ["arr_0"] else f"file holding {', '.join(file.files[:5])}"
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return None


def _of_hdf5(path: Path) -> str | None:
    import h5py

    try:
        with path.open("rb") as stream, h5py.File(stream) as file:
            return str(file.attrs.get("format", "HDF5 file of another program"))
    except (OSError, KeyError, RuntimeError):
        return None


def _of_table(cells: Sequence[str]) -> str:
    """Bare numbers and a graph's outputs are arrays. Any other table goes by its first names, since they may grow."""
    if all(map(VALUE.fullmatch, cells[:100])) or _OUTPUT_NAMES.fullmatch(",".join(cells)):
        return ARRAY
    names = [cell.removeprefix("'")[:20] for cell in cells if cell and not ID.fullmatch(cell)]
    return f"table headed {', '.join(names[:2])}"

"""What kind of file stands at a path, judged by its content, so that an output replaces only its like."""

import csv
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from spinloom.core.cells import ID, VALUE

ARRAY = "plain array"
PICTURE = "picture"

_PICTURES = re.compile(rb"\x89PNG|%PDF|%!PS|\xff\xd8\xff|.{0,400}<svg", re.DOTALL)
_OUTPUT_NAMES = re.compile(r"([^,]*,){0,3}?(output 0(,.*)?|class [^,]+,class .+)")
_SAMPLE_BYTES = 2**20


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
        return "spinloom report"
    if b"\x12\x08spinloom" in start[:16]:  # ONNX's field for the producer.
        return "spinloom ONNX model"
    if path.suffix.lower() in (".csv", ".tsv", ".txt") and b"\0" not in start:
        return _of_table(start.decode(errors="replace").splitlines()[0])
    return f"{path.suffix.lower()} file".strip()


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


def _of_table(first_line: str) -> str:
    """Bare numbers and a graph's outputs are arrays. Any other table goes by its first names, since they may grow."""
    cells = next(csv.reader([first_line[:9999]], delimiter="\t" if "\t" in first_line else ","))
    if all(map(VALUE.fullmatch, cells[:100])) or _OUTPUT_NAMES.fullmatch(",".join(cells)):
        return ARRAY
    return f"table headed {', '.join([cell[:20] for cell in cells if not ID.fullmatch(cell)][:2])}"

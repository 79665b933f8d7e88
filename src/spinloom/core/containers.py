"""Open a user's data file with the library of its format."""

import csv
import gzip
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from spinloom.core.errors import InputError, choose
from spinloom.core.files import PathLike, check_readable

CONTAINER_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".xlsx")
_INPUT_NAMES = {"x", "data", "input", "inputs", "images"}


def read_text(path: PathLike) -> str:
    """Read a text file in UTF-8, unpacking it if it ends in `.gz`."""
    source = check_readable(path)
    opener = gzip.open if source.suffix.lower() == ".gz" else open
    try:
        with opener(source, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = str(file.read())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"Cannot unpack {source}; the file is damaged or of another kind.") from error
    if "\0" in text:
        raise InputError(f"Expected text in UTF-8; {source} is UTF-16 or a binary {source.suffix} file. Save it again.")
    return text.replace("\ufeff", "").replace("\u200b", "")


def read_container(source: Path, name: str | None) -> np.ndarray | str:
    """Return the array of that name, or a workbook's sheet as text. Without a name, the choice must be plain."""
    try:
        with source.open("rb") as stream:
            arrays = _open(stream, source.suffix.lower())
            likely = [key for key in arrays if len(arrays) == 1 or key.lower() in _INPUT_NAMES]
            if name is None and len(likely) != 1:
                found = ", ".join(arrays) or "none"
                raise InputError(f"Expected one array in {source}; found {found}. Name one, as in {source}:NAME")
            chosen = arrays[likely[0] if name is None else choose(f"the array in {source}", name, arrays)]
            return chosen if isinstance(chosen, str) else np.asarray(chosen)
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:  # Each library has errors of its own.
        raise InputError(f"Cannot read {source}; the file is damaged, pickled or of another kind ({error}).") from error


def npz_names(path: Path) -> list[str]:
    """The names of the arrays in an `.npz` file. Any other path has none, and is left to its reader."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return []


def _open(stream: BinaryIO, suffix: str) -> Mapping[str, Any]:
    if suffix == ".xlsx":
        import pandas as pd

        sheets = pd.read_excel(stream, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl")
        # An empty last column shows the separator even in a sheet of one column.
        style = {"sep": "\t", "quoting": csv.QUOTE_ALL, "header": False, "index": False, "lineterminator": "\n"}
        return {
            name: sheet.fillna("#N/A").assign(end="").to_csv(**style) for name, sheet in sheets.items() if sheet.size
        }
    if suffix == ".mat":
        from scipy.io import loadmat

        return {name: array for name, array in loadmat(stream).items() if not name.startswith("__")}
    if suffix in (".h5", ".hdf5"):
        import h5py

        return {name: item for name, item in h5py.File(stream).items() if isinstance(item, h5py.Dataset)}
    content = np.load(stream, allow_pickle=False)
    return {"x": content} if isinstance(content, np.ndarray) else content

"""The files that commands read and write: `.npy` and `.npz` without pickles, and outputs that appear whole."""

from __future__ import annotations

import io
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import IO
from urllib.parse import quote

import numpy as np

from tensorweld.ir.dtypes import Array, DType
from tensorweld.support.errors import ArgumentError, FileFormatError
from tensorweld.system.replacing import replacing

_DAMAGE = (ValueError, EOFError, OverflowError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """By its content, whatever its suffix. NumPy's own `load` would suggest allowing pickles."""
    with path.open("rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())  # Both readers seek, which a pipe cannot.
        try:
            is_array = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
            file.seek(0)
            if is_array:
                return _read_array(file)
            if not zipfile.is_zipfile(file):
                raise ValueError("it is neither .npy nor .npz, or is cut short")
            with zipfile.ZipFile(file) as archive:
                return {name.removesuffix(".npy"): _read_array(archive.open(name)) for name in archive.namelist()}
        except _DAMAGE as error:
            raise FileFormatError(f"cannot read {path}: {error}") from error


def _read_array(file: IO[bytes]) -> Array:
    return np.lib.format.read_array(file, allow_pickle=False)


def _is_foreign(dtype: DType) -> bool:
    """NumPy's format cannot name bfloat16, float8 and their kin, so they are stored as raw bytes."""
    return not dtype.type.__module__.startswith("numpy")


def as_stored(array: Array) -> Array:
    return array.view(f"V{array.itemsize}") if _is_foreign(array.dtype) else array


def from_stored(array: Array, dtype: DType) -> Array:
    return array.view(dtype) if _is_foreign(dtype) and array.dtype == np.dtype(f"V{dtype.itemsize}") else array


def archive_key(name: str) -> str:
    """The name, unless unpacking the archive could take it for a path that leads elsewhere."""
    is_plain = name.isprintable() and not {"\\", "%"} & set(name) and not {"", ".."} & set(name.split("/"))
    return name if is_plain else quote(name, safe="", errors="backslashreplace")


def write_array(path: Path, array: Array) -> None:
    with writing(path) as file:
        _write_array(file, array)


def _write_array(file: IO[bytes], array: Array) -> None:
    """NumPy writes to a real file through C's streams, which lose the cause of a failure."""
    np.lib.format.write_array(SimpleNamespace(write=file.write), as_stored(array), allow_pickle=False)


def write_archive(path: Path, arrays: Mapping[str, Array]) -> None:
    """`np.savez` would take some names for its own arguments."""
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{archive_key(name)}.npy", "w", force_zip64=True) as member:
                _write_array(member, array)


def require_writable(path: Path, model: Path) -> None:
    """Finds the usual mistakes before the work is done."""
    if not path.resolve().parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ArgumentError(f"cannot write {path}: it is not a regular file")
    if path.resolve() == model.resolve():
        raise ArgumentError(f"cannot write {path}: it is the model")


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    with replacing(path) as draft, draft.open("wb") as file:
        yield file

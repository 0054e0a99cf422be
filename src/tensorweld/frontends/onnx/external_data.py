"""Weights that lie in files beside the model, as those of every model over 2 GB do."""

from __future__ import annotations

import mmap
import os
from pathlib import Path
from weakref import WeakValueDictionary

from onnx import TensorProto

from tensorweld.frontends.refusals import LFS_POINTER

# Each mapping holds a file descriptor, and some models have a file for every tensor.
_SMALLEST_MAPPED = 1 << 20
_mapped_files: WeakValueDictionary[tuple[int, ...], mmap.mmap] = WeakValueDictionary()


def read_external(tensor: TensorProto, model_path: Path | None, byte_count: int) -> bytes | memoryview:
    """Raises ValueError or OSError, to which the caller adds the tensor's name."""
    if model_path is None:
        raise ValueError("its data lies in another file, so the model must be loaded from its path")
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    path = (model_path.parent / location).resolve()
    # Download caches link a model and its weights to files that lie side by side somewhere else.
    is_linked_alike = path.parent == model_path.resolve().parent
    stays_inside = not Path(location).is_absolute() and ".." not in Path(location).parts
    if not stays_inside or not (path.is_relative_to(model_path.parent.resolve()) or is_linked_alike):
        raise ValueError(f"expected its data inside the model's folder, got {location!r}")
    if not path.is_file():
        raise ValueError(f"its weights file {location!r} is missing")
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise ValueError(f"its weights file {location!r} is a Git LFS pointer; run `git lfs pull`")
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", byte_count))
        status = os.fstat(file.fileno())
        if min(offset, length) < 0 or offset + length > status.st_size:
            raise ValueError(f"expected {length} bytes at offset {offset}, but {location!r} is truncated")
        if length < _SMALLEST_MAPPED:
            file.seek(offset)
            return file.read(length)
        identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        if (mapped := _mapped_files.get(identity)) is None:
            mapped = _mapped_files[identity] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return memoryview(mapped)[offset : offset + length]

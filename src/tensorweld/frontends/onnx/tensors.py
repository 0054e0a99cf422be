"""ONNX's element types, and its tensors as constants."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper

from tensorweld.ir import dtypes
from tensorweld.ir.constant import Constant
from tensorweld.ir.dtypes import Array, DType
from tensorweld.ir.errors import FileFormatError, UnsupportedError

# By the names that the standard's schemas use.
DTYPES: dict[str, DType] = {str(dtype): dtype for dtype in dtypes.SHORT_NAMES if dtype.name[:5] != "float"}
DTYPES |= {"float16": dtypes.float16, "float": dtypes.float32, "double": dtypes.float64}
_TYPE_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items() if code}


def dtype_of(code: int, owner: str) -> DType:
    if code not in _TYPE_NAMES:
        raise FileFormatError(f"expected an ONNX element type for {owner}, got the code {code}")
    if _TYPE_NAMES[code] not in DTYPES:
        raise UnsupportedError(f"{owner} has the element type {_TYPE_NAMES[code]}, which is not supported")
    return DTYPES[_TYPE_NAMES[code]]


def read_tensor(tensor: TensorProto, model_path: Path | None) -> Constant:
    owner = f"the tensor {tensor.name!r}"
    dtype, shape = dtype_of(tensor.data_type, owner), tuple(tensor.dims)
    if any(size < 0 for size in shape):
        raise FileFormatError(f"expected no negative sizes in {owner}, got shape {shape}")
    byte_count = math.prod(shape) * dtype.itemsize
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _read_external(tensor, model_path, byte_count)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        else:
            data = numpy_helper.to_array(tensor).tobytes()
        if len(data) != byte_count:
            raise ValueError(f"expected {byte_count} bytes, got {len(data)}")
        return Constant(_from_bytes(data, dtype).reshape(shape))
    except (ValueError, OSError) as error:
        raise FileFormatError(f"cannot read {owner}, {dtype} of shape {shape}: {error}") from error


def _from_bytes(data: bytes, dtype: DType) -> Array:
    # Generated code counts on a bool's byte being 0 or 1.
    return np.frombuffer(data, np.uint8) != 0 if dtype == dtypes.bool_ else np.frombuffer(data, dtype)


def _read_external(tensor: TensorProto, model_path: Path | None, byte_count: int) -> bytes:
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
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", byte_count))
    if min(offset, length) < 0 or offset + length > path.stat().st_size:
        raise ValueError(f"expected {length} bytes at offset {offset}, but {location!r} is truncated")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)

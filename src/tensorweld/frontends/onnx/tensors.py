"""ONNX's element types, and its tensors as constants."""

from __future__ import annotations

import math

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from tensorweld.frontends.onnx.quantised import small_types
from tensorweld.ir import dtypes
from tensorweld.ir.dtypes import Array, DType
from tensorweld.ir.graph.constant import Constant
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.ports import STRING
from tensorweld.support.errors import ArgumentError, FileFormatError, UnsupportedError

# By the names that the standard's schemas use.
DTYPES: dict[str, DType] = {str(dtype): dtype for dtype in dtypes.SHORT_NAMES if dtype.name[:5] != "float"}
DTYPES |= {"float16": dtypes.float16, "float": dtypes.float32, "double": dtypes.float64}
DTYPES |= small_types.SMALL_TYPES | {"string": STRING}
_TYPE_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items() if code}


def dtype_of(code: int, owner: str) -> DType:
    if code not in _TYPE_NAMES:
        raise FileFormatError(f"expected an ONNX element type for {owner}, got the code {code}")
    if _TYPE_NAMES[code] not in DTYPES:
        raise UnsupportedError(f"{owner} has the element type {_TYPE_NAMES[code]}, which is not supported")
    return DTYPES[_TYPE_NAMES[code]]


def read_tensor(tensor: TensorProto, files: ModelFiles | None, raw_data: memoryview | None = None) -> Constant:
    """`raw_data` is the field of that name, if parsing read it apart."""
    owner = f"the tensor {tensor.name!r}"
    dtype, shape = dtype_of(tensor.data_type, owner), tuple(tensor.dims)
    if any(size < 0 for size in shape):
        raise FileFormatError(f"expected no negative sizes in {owner}, got shape {shape}")
    count, is_small = math.prod(shape), small_types.is_small(dtype)
    byte_count = -(-count * small_types.bit_count(dtype) // 8) if is_small else count * dtype.itemsize
    data: bytes | memoryview
    try:
        if dtype == STRING:
            return Constant(np.array([each.decode() for each in tensor.string_data], object).reshape(shape))
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _external_data(tensor, files, byte_count)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        elif raw_data is not None:
            data = raw_data
        elif is_small:
            return Constant(numpy_helper.to_array(tensor))
        else:
            data = numpy_helper.to_array(tensor).tobytes()
        if len(data) != byte_count:
            raise ValueError(f"expected {byte_count} bytes, got {len(data)}")
        if is_small:
            return Constant(small_types.unpacked(np.frombuffer(data, np.uint8), dtype, count).reshape(shape))
        return Constant(dtypes.from_bytes(data, dtype).reshape(shape))
    except ValueError as error:
        raise FileFormatError(f"cannot read {owner}, {dtype} of shape {shape}: {error}") from error


def in_place_of(tensor: TensorProto, array: Array) -> Constant:
    dtype, shape = dtype_of(tensor.data_type, repr(tensor.name)), tuple(tensor.dims)
    if (array.dtype, array.shape) != (dtype, shape):
        raise ArgumentError(
            f"expected {dtype} of shape {shape} for {tensor.name!r}, got {array.dtype} of {array.shape}"
        )
    return Constant(array.copy())


def _external_data(tensor: TensorProto, files: ModelFiles | None, byte_count: int) -> memoryview:
    """Weights that lie in a file beside the model, as those of every model over 2 GB do."""
    if files is None:
        raise ValueError("its data lies in another file, so the model must be loaded from its path")
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    size = files.size(location, stays_inside=True)
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", byte_count))
    if min(offset, length) < 0 or offset + length > size:
        raise ValueError(f"expected {length} bytes at offset {offset}, but {location!r} is truncated")
    if length != byte_count:
        raise ValueError(f"expected {byte_count} bytes, got {length}")
    return files.read(location, offset, length)


def embed_external_data(node: NodeProto, files: ModelFiles | None) -> None:
    """Moves the data of the tensors in a node's attributes and subgraphs into it, so that it needs no file later."""
    for attribute in node.attribute:
        sparse = (attribute.sparse_tensor, *attribute.g.sparse_initializer)
        parts = (part for each in sparse for part in (each.values, each.indices))
        for tensor in (attribute.t, *attribute.g.initializer, *parts):
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor.CopyFrom(numpy_helper.from_array(read_tensor(tensor, files).array, tensor.name))
        for inner in attribute.g.node:
            embed_external_data(inner, files)

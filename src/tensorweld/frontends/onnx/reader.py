"""Reads an ONNX file's messages into plain Python objects.

Any message that is kept alive keeps the whole parsed file in memory, weights and all. So nothing that these
functions make of a message refers back to it.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import (
    AttributeProto,
    FunctionProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    ValueInfoProto,
)

from tensorweld.frontends.model import Port
from tensorweld.frontends.onnx.table import qualified
from tensorweld.frontends.onnx.tensors import dtype_of, read_tensor
from tensorweld.frontends.refusals import LFS_POINTER
from tensorweld.frontends.shapes import Dimension
from tensorweld.ir.constant import Constant
from tensorweld.ir.errors import FileFormatError, Location, UnsupportedError

_ANONYMOUS_SIZES = ("", "?", "None", "-1")  # What exporters write for sizes that have nothing in common.


@dataclass(frozen=True)
class Metadata:
    """What a model says about itself, under the names that ONNX Runtime uses."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def read_model(source: Path | bytes | ModelProto) -> ModelProto:
    if isinstance(source, Path):
        model = _parse_file(source)
    else:
        model = source if isinstance(source, ModelProto) else _parse(memoryview(source))
    if not model.graph.output:
        raise FileFormatError("expected a graph with outputs: the file is damaged, or not an ONNX model")
    return model


def _parse_file(path: Path) -> ModelProto:
    try:
        if path.stat().st_size == 0:
            raise FileFormatError("expected an ONNX model, got an empty file")
        # Mapping the file spares one copy of the weights.
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
            memoryview(mapped) as view,
        ):
            return _parse(view)
    except OSError as error:
        raise FileFormatError(f"cannot read the model: {error.strerror}") from error


def _parse(data: memoryview) -> ModelProto:
    if data[: len(LFS_POINTER)] == LFS_POINTER:
        raise FileFormatError("expected an ONNX model, got a Git LFS pointer; run `git lfs pull`")
    model = ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError as error:
        raise FileFormatError("the file is truncated, damaged, or not an ONNX model") from error
    return model


def read_metadata(model: ModelProto) -> Metadata:
    texts = (model.producer_name, model.graph.name, model.domain, model.doc_string, model.graph.doc_string)
    producer, graph, domain, description, graph_description = map(text, texts)
    custom = {text(entry.key): text(entry.value) for entry in model.metadata_props}
    return Metadata(producer, graph, domain, description, graph_description, model.model_version, custom)


def opset_versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(each): each.version for each in sorted(imports, key=lambda each: each.version)}


def domain_of(message: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    """The standard's own domain has two names, of which this gives the empty one."""
    return "" if message.domain == "ai.onnx" else text(message.domain)


def text(field: str | bytes) -> str:
    """Protobuf hands over bytes where a string is not valid UTF-8. Each name comes many times, and is kept once."""
    return sys.intern(field if isinstance(field, str) else field.decode(errors="backslashreplace"))


def operator_name(node: NodeProto) -> str:
    return qualified(domain_of(node), text(node.op_type))


def function_name(function: FunctionProto) -> str:
    return qualified(domain_of(function), text(function.name))


def node_name(node: NodeProto) -> str:
    """Names are optional, but the outputs tell nodes apart too."""
    return repr(text(node.name or next(iter(node.output), "")))


def node_location(node: NodeProto) -> Location:
    return Location(f"node {node_name(node)} ({operator_name(node)})")


def read_port(info: ValueInfoProto) -> Port:
    name, kind = text(info.name), info.type.WhichOneof("value")
    if kind is None:
        raise FileFormatError(f"expected a type for {name!r}, got none")
    if kind != "tensor_type":
        raise UnsupportedError(f"expected {name!r} to be a tensor, got a {kind.removesuffix('_type')}")
    tensor = info.type.tensor_type
    return Port(name, dtype_of(tensor.elem_type, repr(name)), _read_shape(tensor))


def read_weight_port(info: ValueInfoProto, weight: Constant) -> Port:
    return Port(text(info.name), weight.dtype, _read_shape(info.type.tensor_type))


def read_output_port(info: ValueInfoProto) -> Port:
    """An output's type is inferred, so the file need not state it. Until then its dtype is `void`."""
    if info.type.WhichOneof("value") in (None, "tensor_type") and not info.type.tensor_type.elem_type:
        return Port(text(info.name), np.dtype(np.void), None)
    return read_port(info)


def _read_shape(tensor: Any) -> tuple[Dimension, ...] | None:
    return tuple(map(_read_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None


def _read_dimension(dimension: Any) -> Dimension:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:  # Some exporters write -1 for "any".
        return int(dimension.dim_value)
    return None if dimension.dim_param in _ANONYMOUS_SIZES else text(dimension.dim_param)


def read_sparse(sparse: SparseTensorProto, model_path: Path | None) -> Constant:
    """As a dense array. The indices are either offsets, or one row of coordinates for each value."""
    values, indices = (read_tensor(each, model_path).array for each in (sparse.values, sparse.indices))
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (ValueError, IndexError, TypeError, MemoryError) as error:
        raise FileFormatError(f"cannot read the sparse tensor {sparse.values.name!r}: {error}") from error
    return Constant(dense)


def read_attribute(attribute: AttributeProto, model_path: Path | None) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return text(attribute.s)
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        case AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case AttributeProto.STRINGS:
            return tuple(map(text, attribute.strings))
        case AttributeProto.TENSOR:
            return read_tensor(attribute.t, model_path)
        case AttributeProto.SPARSE_TENSOR:
            return read_sparse(attribute.sparse_tensor, model_path)
        case AttributeProto.TYPE_PROTO:
            return attribute.tp.SerializeToString()
    raise UnsupportedError(f"the attribute {attribute.name} is not supported")

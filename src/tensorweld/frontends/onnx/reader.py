"""Reads an ONNX file's messages into plain Python objects.

Any message that is kept alive keeps the whole parsed file in memory, weights and all. So nothing that these
functions make of a message refers back to it.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    ValueInfoProto,
)

from tensorweld.frontends.onnx.table import qualified
from tensorweld.frontends.onnx.tensors import dtype_of, read_tensor
from tensorweld.ir import limits
from tensorweld.ir.graph.constant import Constant
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.shape_pins import Dimension
from tensorweld.support.errors import FileFormatError, Location, UnsupportedError

_ANONYMOUS_SIZES = ("", "?", "None", "-1")  # What exporters write for sizes that have nothing in common.


def read_metadata(model: ModelProto) -> dict[str, Any]:
    """What a model says about itself, under the names that ONNX Runtime uses."""
    return {
        "producer_name": text(model.producer_name),
        "graph_name": text(model.graph.name),
        "domain": text(model.domain),
        "description": text(model.doc_string),
        "graph_description": text(model.graph.doc_string),
        "version": model.model_version,
        "custom_metadata_map": {text(entry.key): text(entry.value) for entry in model.metadata_props},
    }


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
    name, type, containers, keys = text(info.name), info.type, [], None
    while (kind := type.WhichOneof("value")) in ("optional_type", "sequence_type", "map_type"):
        containers.append(kind.removesuffix("_type"))
        if kind == "map_type":
            keys, type = dtype_of(type.map_type.key_type, f"the keys of {name!r}"), type.map_type.value_type
        else:
            type = getattr(type, kind).elem_type
    if kind is None:
        raise FileFormatError(f"expected a type for {name!r}, got none")
    if kind != "tensor_type":
        raise UnsupportedError(f"expected {name!r} to be a tensor, got a {kind.removesuffix('_type')}")
    tensor = type.tensor_type
    return Port(name, dtype_of(tensor.elem_type, repr(name)), _read_shape(tensor), tuple(containers), keys)


def read_input_port(info: ValueInfoProto) -> Port:
    port = read_port(info)
    inner = port.containers[port.containers[:1] == ("optional",) :]
    if inner not in ((), ("sequence",), ("map",)) or (inner == ("sequence",) and port.stored_dtype != port.dtype):
        raise UnsupportedError(
            f"the input {port.name!r}, a {' of '.join(port.containers)} of {port.dtype}, is not supported"
        )
    return port


def read_weight_port(info: ValueInfoProto, weight: Constant) -> Port:
    return Port(text(info.name), weight.dtype, _read_shape(info.type.tensor_type))


def read_output_port(info: ValueInfoProto) -> Port:
    """An output's type is inferred, so the file need not state it. Until then its dtype is `void`."""
    if info.type.WhichOneof("value") in (None, "tensor_type") and not info.type.tensor_type.elem_type:
        return Port(text(info.name), np.dtype(np.void), None)
    return read_port(info)


def _read_shape(tensor: Any) -> tuple[Dimension, ...] | None:
    limits.RANK.enforce(len(tensor.shape.dim))
    return tuple(map(_read_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None


def _read_dimension(dimension: Any) -> Dimension:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:  # Some exporters write -1 for "any".
        return int(dimension.dim_value)
    return None if dimension.dim_param in _ANONYMOUS_SIZES else text(dimension.dim_param)


def read_sparse(sparse: SparseTensorProto, files: ModelFiles | None) -> Constant:
    """As a dense array. The indices are either offsets, or one row of coordinates for each value."""
    values, indices = (read_tensor(each, files).array for each in (sparse.values, sparse.indices))
    limits.EXPANDED_BYTES.enforce(math.prod(sparse.dims) * values.itemsize)
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (ValueError, IndexError, TypeError, MemoryError) as error:
        raise FileFormatError(f"cannot read the sparse tensor {sparse.values.name!r}: {error}") from error
    return Constant(dense)


def read_attribute(attribute: AttributeProto, files: ModelFiles | None) -> Any:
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
            return read_tensor(attribute.t, files)
        case AttributeProto.SPARSE_TENSOR:
            return read_sparse(attribute.sparse_tensor, files)
        case AttributeProto.TYPE_PROTO:
            return attribute.tp.SerializeToString()
    raise UnsupportedError(f"the attribute {attribute.name} is not supported")

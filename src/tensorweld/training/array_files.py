"""Nested arrays in a safetensors file, whose metadata holds the nesting. `docs/training.md` has the format."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.trace import current_trace
from tensorweld.ir.dtypes import Array, as_dtype, complex128, float64
from tensorweld.runtime.arguments import as_array, is_array
from tensorweld.support.errors import ArgumentError, DTypeError, FileFormatError, TracingError
from tensorweld.system.replacing import replacing
from tensorweld.training.trees import TreePath, spell

_VERSION = "1"
_VERSION_KEY = "tensorweld.version"
_TREE_KEY = "tensorweld.tree"
_RESERVED_NAME = "__metadata__"


def save_arrays(path: str | os.PathLike[str], tree: Any) -> None:
    """Writes arrays, numbers and strings that are nested in dicts, lists and tuples.

    The file is replaced in one step, so a save that fails or is killed leaves the earlier one whole.
    """
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if current_trace() is not None:
        raise TracingError("save_arrays cannot be compiled; save what the compiled function returns")
    tensors: dict[str, Array] = {}
    metadata = {_VERSION_KEY: _VERSION, _TREE_KEY: json.dumps(_encode(tree, (), tensors))}
    try:
        with replacing(path) as draft:
            save_file(tensors, draft, metadata)
    except SafetensorError as error:
        raise OSError(f"cannot write {path}: {error}") from error


def load_arrays(path: str | os.PathLike[str]) -> Any:
    """What `save_arrays` wrote, as writable NumPy arrays. Any other safetensors file gives a flat dict."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="np", backend="pread") as file:  # By default it maps the file.
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: np.require(file.get_tensor(name), requirements=["ALIGNED", "WRITEABLE"]) for name in names}
    # The last two are for dtypes that NumPy lacks.
    except (OSError, SafetensorError, AttributeError, TypeError) as error:
        raise FileFormatError(f"cannot read {path} as safetensors: {error}") from error
    if _VERSION_KEY not in metadata and _TREE_KEY not in metadata:
        return tensors
    if (version := metadata.get(_VERSION_KEY)) != _VERSION:
        raise FileFormatError(f"{path} has format version {version}, and this tensorweld reads version {_VERSION}")
    try:
        return _decode(json.loads(metadata[_TREE_KEY]), tensors)
    except (LookupError, RecursionError, TypeError, ValueError) as error:
        raise FileFormatError(f"{path} is damaged: {error}") from error


def _encode(node: Any, path: TreePath, tensors: dict[str, Array]) -> Any:
    """The node as JSON. Its arrays are added to `tensors`."""
    if is_array(node) and not isinstance(node, str | type):
        return _encode_array(node, path, tensors)
    if node is None or isinstance(node, bool | int | float | str):
        return node
    if isinstance(node, dict):
        pairs = [[_encode(key, path, tensors), _encode(item, (*path, key), tensors)] for key, item in node.items()]
        return {"dict": pairs}
    if type(node) in (list, tuple):
        return {type(node).__name__: [_encode(item, (*path, index), tensors) for index, item in enumerate(node)]}
    raise ArgumentError(
        f"cannot save the {type(node).__name__} in {spell('tree', path)}; "
        "use arrays, real numbers, strings and None, in plain dicts, lists and tuples"
    )


def _encode_array(node: Any, path: TreePath, tensors: dict[str, Array]) -> Any:
    try:
        array = as_array(node)
        array = np.asarray(array, as_dtype(array.dtype), order="C")
    except DTypeError as error:
        raise DTypeError(f"cannot save {spell('tree', path)}: {error}") from None
    # Names are only for other tools to show, so one that is taken can simply grow.
    name = ".".join(map(str, path)).encode(errors="replace").decode() or "array"
    while name in tensors or name == _RESERVED_NAME:
        name += "_"
    entry = {"array": name, "crc32": _checksum(array)}
    if isinstance(node, np.generic):
        entry["scalar"] = True
    if array.dtype == complex128:  # safetensors has no such dtype.
        entry["complex"] = True
        array = array[..., None].view(float64)
    tensors[name] = array
    return entry


def _decode(node: Any, tensors: Mapping[str, Array]) -> Any:
    match node:
        case {"dict": pairs}:
            return {_decode(key, tensors): _decode(item, tensors) for key, item in pairs}
        case {"list": items}:
            return [_decode(item, tensors) for item in items]
        case {"tuple": items}:
            return tuple(_decode(item, tensors) for item in items)
        case {"array": name, "crc32": checksum}:
            if name not in tensors or _checksum(array := tensors[name]) != checksum:
                raise ValueError(f"the array {name!r} is not the one that was saved")
            if node.get("complex"):
                array = array.view(complex128)[..., 0]
            return array[()] if node.get("scalar") else array
        case dict() | list():
            raise ValueError(f"its nesting has the unknown entry {node!r:.60}")
    return node


def _checksum(array: Array) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)

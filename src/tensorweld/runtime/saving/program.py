"""A program's ports, graphs and weights, to and from the header of a `.twm` file."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tensorweld.ir import limits
from tensorweld.ir.dtypes import SHORT_NAMES, DType, from_bytes
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.text.parser import parse_graph
from tensorweld.ir.text.printer import large_constants, print_graph
from tensorweld.passes.admit import admit
from tensorweld.runtime.models.files import Span
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.models.sources import Description, SavedGraph
from tensorweld.runtime.saving import container
from tensorweld.support.errors import ArgumentError, FileFormatError

_DTYPES = {dtype.name: dtype for dtype in SHORT_NAMES}
_CODED = [np.dtype(getattr(ml_dtypes, name)) for name in dir(ml_dtypes) if name.startswith(("float", "int", "uint"))]
_PORT_DTYPES = _DTYPES | {dtype.name: dtype for dtype in (*_CODED, np.dtype(np.void))}
_PORTS = ("inputs", "outputs", "optional_inputs")


def save_program(path: str | os.PathLike[str], description: Description, graphs: Sequence[SavedGraph]) -> None:
    """Equal graphs, and equal arrays, are written once."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path to save to, got a {type(path).__name__}")
    arrays: dict[tuple[Any, ...], tuple[int, Constant]] = {}

    def number(constant: Constant) -> int:
        return arrays.setdefault((constant.dtype, constant.shape, constant.digest), (len(arrays), constant))[0]

    entries: list[Any] = []
    for each in graphs:
        entry = {
            "text": print_graph(each.graph),
            "constants": list(map(number, large_constants(each.graph))),
            "pinned": {name: number(Constant(array)) for name, array in each.pinned.items()},
        }
        entries += [entry] * (entry not in entries)
    constants = [constant for _, constant in arrays.values()]
    header: dict[str, Any] = {
        kind: [
            {"name": each.name, "dtype": each.dtype.name, "shape": each.shape} for each in getattr(description, kind)
        ]
        for kind in _PORTS
    }
    header["arrays"] = [{"dtype": each.dtype.name, "shape": each.shape} for each in constants]
    container.write(path, header | {"graphs": entries}, constants)


def read_contents(data: Span) -> tuple[Any, list[Constant]]:
    """The header and the arrays."""
    header, rest = container.read(data)
    arrays: list[Constant] = []
    for entry in _listed(header, "arrays"):
        dtype, shape = _array_type(entry)
        size = math.prod(shape) * dtype.itemsize
        if size > len(rest):
            raise FileFormatError(f"the file ends before its array {len(arrays)}")
        arrays.append(_constant(rest[:size], dtype, shape))
        rest = rest[container.padded(size) :]
    return header, arrays


def parse_program(name: str, header: Any, arrays: Sequence[Constant]) -> tuple[Description, list[SavedGraph]]:
    inputs, outputs, optional = (list(map(_port, _listed(header, kind))) for kind in _PORTS)
    graphs = []
    for position, entry in enumerate(_listed(header, "graphs")):
        try:
            graphs.append(_graph(entry, arrays))
        except FileFormatError as error:
            raise FileFormatError(f"its graph {position} is damaged: {error}") from error
    return Description(name, inputs, outputs, optional), graphs


def _unexpected(what: str, entry: Any) -> FileFormatError:
    return FileFormatError(f"expected {what} in the header, got {entry!r:.80}")


def _listed(header: Any, key: str) -> list[Any]:
    if not isinstance(header, dict) or not isinstance(entries := header.get(key), list):
        raise FileFormatError(f"expected a list of {key} in the header")
    return entries


def _all(items: Any, test: Callable[[Any], bool]) -> bool:
    return isinstance(items, list) and all(map(test, items))


def _is_shape(items: Any, test: Callable[[Any], bool]) -> bool:
    return _all(items, test) and len(items) <= limits.RANK.most


def _is_size(item: Any) -> bool:
    return type(item) is int and 0 <= item < 2**63


def _port(entry: Any) -> Port:
    match entry:
        case {"name": str(name), "dtype": str(dtype), "shape": shape} if dtype in _PORT_DTYPES:
            if shape is None or _is_shape(shape, lambda size: isinstance(size, str | None) or _is_size(size)):
                return Port(name, _PORT_DTYPES[dtype], None if shape is None else tuple(shape))
    raise _unexpected("an input or output", entry)


def _array_type(entry: Any) -> tuple[DType, tuple[int, ...]]:
    match entry:
        case {"dtype": str(dtype), "shape": shape} if dtype in _DTYPES and _is_shape(shape, _is_size):
            return _DTYPES[dtype], tuple(shape)
    raise _unexpected("an array's dtype and shape", entry)


def _constant(data: Span, dtype: DType, shape: tuple[int, ...]) -> Constant:
    flat = from_bytes(data.read(), dtype)
    try:
        return Constant(flat.reshape(shape))
    except ValueError as error:
        raise _unexpected("a shape that an array can have", shape) from error


def _graph(entry: Any, arrays: Sequence[Constant]) -> SavedGraph:
    match entry:
        case {"text": str(text), "constants": list(numbers), "pinned": dict(pinned)}:
            if _all([*numbers, *pinned.values()], lambda number: _is_size(number) and number < len(arrays)):
                graph = admit(parse_graph(text, [arrays[number] for number in numbers]))
                return SavedGraph(graph, {name: arrays[number].array for name, number in pinned.items()})
    raise _unexpected("a graph's text and the numbers of its arrays", entry)

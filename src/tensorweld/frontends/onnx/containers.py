"""Sequences, optionals, maps and coded tensors. They exist only during an import: the graph IR has plain tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.creation import from_array
from tensorweld.runtime.models.ports import STRING
from tensorweld.runtime.models.structures import Maps, codes_of


@dataclass(frozen=True)
class TensorSequence:
    dtype: DType
    tensors: tuple[Value, ...]


@dataclass(frozen=True)
class Maybe:
    content: Value | TensorSequence | None


@dataclass(frozen=True)
class Coded:
    """Strings as their int64 hashes, or one of the types in `quantised/small_types.py` as uint8 codes."""

    codes: Value
    dtype: DType


@dataclass(frozen=True)
class Map:
    """Two vectors. Keys that are strings are their hashes."""

    keys: Value
    values: Value | Coded


Item: TypeAlias = Value | Coded | TensorSequence | Maybe | Map | Maps


def kind_of(item: Item) -> str:
    if isinstance(item, Coded):
        return "a tensor of strings" if item.dtype == STRING else f"a tensor of the element type {item.dtype}"
    return {Value: "a tensor", Maybe: "an optional", Map: "a map"}.get(type(item), "a sequence")


def strings(words: Sequence[str]) -> Coded:
    return Coded(from_array(codes_of(words)), STRING)

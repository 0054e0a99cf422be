"""Sequences, optionals and coded tensors. They exist only during an import, so the graph IR sees plain tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.nodes import Value


@dataclass(frozen=True)
class TensorSequence:
    dtype: DType
    tensors: tuple[Value, ...]


@dataclass(frozen=True)
class Maybe:
    content: Value | TensorSequence | None


@dataclass(frozen=True)
class Coded:
    """A tensor of one of the types in `quantised/small_types.py`, as uint8 codes."""

    codes: Value
    dtype: DType


Item: TypeAlias = Value | Coded | TensorSequence | Maybe


def kind_of(item: Item) -> str:
    if isinstance(item, Coded):
        return f"a tensor of the element type {item.dtype}"
    return "a tensor" if isinstance(item, Value) else "an optional" if isinstance(item, Maybe) else "a sequence"

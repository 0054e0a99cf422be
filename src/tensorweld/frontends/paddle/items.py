"""What a variable can hold while a model is imported."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from tensorweld.frontends.paddle.tensor_arrays import TensorArray
from tensorweld.ir.graph.nodes import Value


@dataclass(frozen=True)
class Missing:
    """In place of a value that does not exist. Reading it is an error, which says what it is instead."""

    description: str


Item: TypeAlias = Value | list[Value] | TensorArray | Missing
PLACEHOLDER = Missing("not assigned yet")


def kind_of(item: Any) -> str:
    if isinstance(item, Missing):
        return item.description
    if isinstance(item, TensorArray):
        return "a tensor array"
    return "a tensor" if isinstance(item, Value) else "a list of tensors" if isinstance(item, list) else repr(item)

"""Dtype transfer: the one place where operands of mixed dtypes become what an op takes.

The op says which operands promote together and what it accepts. The front end brings the rule.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ops.elementwise import astype
from tensorweld.support.errors import DTypeError


@dataclass(frozen=True)
class Operand:
    """A value, and whether it stands for a Python number, which yields to the dtype of an array."""

    value: Value
    is_weak: bool = False


class Promotion(Protocol):
    def __call__(self, op: Op, operands: Sequence[Operand], /) -> DType:
        """The dtype in which the op takes these operands."""


def same_dtype(op: Op, operands: Sequence[Operand]) -> DType:
    """The rule of systems that never promote, such as ONNX."""
    dtypes = list(dict.fromkeys(operand.value.dtype for operand in operands))
    if len(dtypes) > 1:
        raise DTypeError(f"{op} needs operands of one dtype, got {' and '.join(map(str, dtypes))}")
    return dtypes[0]


def transfer(op: Op, operands: Sequence[Operand], rule: Promotion) -> list[Value]:
    """The operands, with those that the op promotes together cast to the rule's dtype."""
    promoted = op.promoted_positions(len(operands))
    values = [operand.value for operand in operands]
    if promoted:
        dtype = rule(op, [operands[position] for position in promoted])
        for position in promoted:
            values[position] = astype(values[position], dtype)
    return values


def call(op: Op, operands: Sequence[Operand], rule: Promotion, **attributes: Any) -> Value:
    return op(*transfer(op, operands, rule), **attributes)

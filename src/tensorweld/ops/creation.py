"""Ops without operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, DType, bool_, int64, uint8
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.contracts import SIZE, Contract, Form, instance_of
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel import scalar
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size, Sym
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.views import broadcast_to, reshape
from tensorweld.support.errors import ShapeError


def _is_well_formed(data: Any) -> bool:
    """Generated code counts on a bool's byte being 0 or 1."""
    return isinstance(data, Constant) and (data.dtype != bool_ or data.array.view(uint8).max(initial=0) <= 1)


# A scalar that is written into the code. `value` is a NumPy scalar.
literal = Op(
    name="literal",
    kind=Kind.ELEMENTWISE,
    contract=Contract(0, {"value": instance_of(np.generic, "a scalar with a dtype")}),
    infer=lambda value: TensorType(value.dtype, ()),
    reference=lambda value: value,
    lower=lambda lowering, node, index: scalar.literal(node.attributes["value"], node.result.dtype),
)

# An array that is passed to kernels by address, so that repeated layers share code.
constant = Op(
    name="constant",
    kind=Kind.OPAQUE,
    contract=Contract(0, {"data": Form("an array, with any bools stored as 0 or 1", _is_well_formed)}),
    infer=lambda data: TensorType(data.dtype, data.shape),
    reference=lambda data: data.array,
)

size_value = Op(
    name="size",
    kind=Kind.ELEMENTWISE,
    contract=Contract(0, {"size": SIZE}),
    infer=lambda size: TensorType(int64, ()),
    reference=lambda size: np.int64(size),
    on_sizes=lambda size: np.array(size, object),
    lower=lambda lowering, node, index: lowering.size(node.attributes["size"]),
)

# `start`, `start + step` and so on: `length` of them, as int64.
iota = Op(
    name="iota",
    kind=Kind.ELEMENTWISE,
    contract=Contract(0, {"length": SIZE, "start": SIZE, "step": SIZE}),
    infer=lambda length, start, step: TensorType(int64, (length,)),
    reference=lambda length, start, step: start + step * np.arange(length, dtype=int64),
    on_sizes=lambda length, start, step: np.array([start + step * each for each in range(length)], object),
    lower=lambda lowering, node, index: scalar.SizeValue(node.attributes["start"] + node.attributes["step"] * index[0]),
)


def number(value: Any, dtype: DType) -> Value:
    """A scalar. A float that is too large for the dtype becomes infinite."""
    with np.errstate(over="ignore"):
        return current_builder().emit(literal, value=np.array(value, dtype)[()])


def from_size(size: Size) -> Value:
    size = current_builder().resolve(size)
    return current_builder().emit(size_value, size=size) if isinstance(size, Sym) else number(size, int64)


def from_array(array: Array) -> Value:
    """A constant. It keeps the array itself, so nobody may write to that afterwards."""
    if array.size != 1:
        return current_builder().emit(constant, data=Constant(array))
    value = number(array.reshape(()), array.dtype)
    return reshape(value, shape=array.shape) if array.ndim else value


def full(shape: Sequence[Size], fill: Any, dtype: DType) -> Value:
    """`fill` is a number, or a value of that dtype which broadcasts to the shape."""
    require_shape(shape)
    return broadcast_to(fill if isinstance(fill, Value) else number(fill, dtype), shape)


def full_like(x: Value, fill: Any, dtype: DType | None = None) -> Value:
    return broadcast_to(number(fill, x.dtype if dtype is None else dtype), x.shape)


def require_shape(shape: Sequence[Size]) -> None:
    for size in shape:
        current_builder().require(at_least(size, 0), ShapeError, "sizes must not be negative, got ", tuple(shape))


def positions(shape: Sequence[Size], axis: int, start: Size = 0, step: Size = 1) -> Value:
    """An int64 tensor of this shape whose elements count along one axis."""
    counted = current_builder().emit(iota, length=shape[axis], start=start, step=step)
    column = tuple(size if each == axis else 1 for each, size in enumerate(shape))
    return broadcast_to(reshape(counted, shape=column), shape)


def uniform_value(x: Value) -> Any:
    """The NumPy scalar that every element of `x` is, or None."""
    while x.node and x.node.op.kind in (Kind.BROADCAST, Kind.INJECTIVE) and len(x.node.operands) == 1:
        x = x.node.operands[0]
    return x.node.attributes["value"] if x.node and x.node.op is literal else None

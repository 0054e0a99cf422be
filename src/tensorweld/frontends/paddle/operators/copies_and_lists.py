"""Ops that pass values on: copies, lists of tensors, and tensor arrays."""

from __future__ import annotations

from tensorweld.frontends.common.branching import require_value
from tensorweld.frontends.common.operands import as_scalar
from tensorweld.frontends.paddle import tensor_arrays
from tensorweld.frontends.paddle.items import PLACEHOLDER, Item
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.frontends.paddle.tensor_arrays import Empty, Ragged, TensorArray, as_stack
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.contents import from_sizes
from tensorweld.ops import views
from tensorweld.ops.elementwise import astype
from tensorweld.support.errors import ArgumentError, FileFormatError

_PRINTING = (
    "first_n message summarize print_tensor_name print_tensor_type print_tensor_shape print_tensor_layout "
    "print_tensor_lod print_phase is_forward"
)


@operator("assign", "assign_array", "share_data", "memcpy", "memcpy_d2h", "memcpy_h2d", ignores="dst_place_type")
@operator("print", ignores=_PRINTING)
def copy(x: Item) -> Item:
    return x


@operator("assign_out_", overwrites=1)
def copy_into(x: Item, _output: None) -> Item:
    return x


@operator("placeholder")
def placeholder() -> Item:
    return PLACEHOLDER


@operator("builtin.combine", "builtin.split")
def regroup(parts: list[Value] | None) -> list[Value]:
    return parts or []


@operator("builtin.slice")
def pick(parts: list[Value], *, index: int) -> Value:
    if not 0 <= index < len(parts):
        raise FileFormatError(f"expected an index into {len(parts)} tensors, got {index}")
    return parts[index]


@operator("assert", ignores="summarize")
def check(cond: Value, _data: None) -> tuple[()]:
    require_value(astype(as_scalar(cond), bool_), True, ArgumentError("an assertion in the model failed"))
    return ()


# Tensor arrays


@operator("create_array", ignores="dtype")
def create_array() -> TensorArray:
    return Empty()


@operator("array_length")
def array_length(x: TensorArray) -> Value:
    return from_sizes([x.length])


@operator("array_read", "slice_array_dense")
def array_read(x: TensorArray, i: Size) -> Value:
    return tensor_arrays.read(x, i)


@operator("array_write_")
def array_write(array: TensorArray, x: Value, i: Size) -> TensorArray:
    return tensor_arrays.written(array, i, x)


@operator("array_pop")
def array_pop(x: TensorArray, *, index: Size) -> tuple[TensorArray, Value]:
    element = tensor_arrays.read(x, index)
    return tensor_arrays.without(x, index), element


@operator("array_to_tensor")
def array_to_tensor(x: TensorArray, *, axis: int = 0, use_stack: bool = False) -> Value:
    if isinstance(x, Ragged) and not use_stack and views.normalize_axis(axis, x.rows.rank) == 0:
        return x.rows
    rows = as_stack(x)
    axis = views.normalize_axis(axis, rows.rank - (not use_stack))
    moved = views.move_axis(rows, 0, axis)
    if use_stack:
        return moved
    return views.reshape(moved, shape=(*moved.shape[:axis], x.length * moved.shape[axis + 1], *moved.shape[axis + 2 :]))


old("print", x="In")
old("write_to_array", "array_write_", array="Out")
old("read_from_array", "array_read")
old("lod_array_length", "array_length")
old("tensor_array_to_tensor", "array_to_tensor")

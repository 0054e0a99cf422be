"""Constants, and tensors that are made from sizes."""

from __future__ import annotations

import numpy as np

from tensorweld.frontends.onnx.containers import Coded
from tensorweld.frontends.onnx.table import as_scalar, constant_item, from_constant, operator, sizes_of
from tensorweld.ir import symbolic
from tensorweld.ir.builder import Builder
from tensorweld.ir.conditions import at_least
from tensorweld.ir.constant import Constant
from tensorweld.ir.dtypes import Category, float32, float64, int64, is_a
from tensorweld.ir.errors import FileFormatError, ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ops import arithmetic, logic
from tensorweld.ops.contents import as_sizes, contents
from tensorweld.ops.creation import from_array, full, positions
from tensorweld.ops.elementwise import astype, select, widened


@operator("Constant")
def constant(
    *,
    builder: Builder,
    value: Constant | None = None,
    sparse_value: Constant | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
) -> Value | Coded:
    numbers = ((value_int, int64), (value_ints, int64), (value_float, float32), (value_floats, float32))
    given: list[Value | Coded] = [
        from_array(builder, np.array(each, dtype)) for each, dtype in numbers if each is not None
    ]
    given += [constant_item(builder, each) for each in (value, sparse_value) if each is not None]
    if len(given) != 1:
        raise FileFormatError(f"expected one attribute with the constant's value, got {len(given)}")
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, builder: Builder, value: Constant | None = None) -> Value:
    fill = 0 if value is None else as_scalar(from_constant(builder, value))
    return full(builder, sizes_of(shape, "size"), fill, float32 if value is None else value.dtype)


@operator("Range")
def arange(start: Value, limit: Value, delta: Value, *, builder: Builder) -> Value:
    dtype = start.dtype
    start, limit, delta = (widened(as_scalar(each)) for each in (start, limit, delta))
    first, end, step = (None if (known := contents(x)) is None else known.item() for x in (start, limit, delta))
    if first is not None and end is not None and isinstance(step, int) and step != 0:
        length = symbolic.maximum(symbolic.ceil_div(end - first if step > 0 else first - end, abs(step)), 0)
        return astype(positions(builder, [length], 0, first, step), dtype)
    (length,) = as_sizes(_range_length(start, limit, delta), "length")
    builder.require(at_least(length, 0), ShapeError, "expected a finite range, with a delta that is not 0")
    return astype(start + astype(positions(builder, [length], 0), start.dtype) * delta, dtype)


def _range_length(start: Value, limit: Value, delta: Value) -> Value:
    """The number of elements, or -1 if there is no end to them."""
    if is_a(start.dtype, Category.INTEGER):
        length = -arithmetic.floor_divide(astype(start, int64) - astype(limit, int64), astype(delta, int64))
    else:
        length = arithmetic.ceil(astype(limit - start, float64) / astype(delta, float64))
    is_finite = logic.not_equal(delta, 0) & (length < 2**62)
    return astype(select(is_finite, arithmetic.maximum(length, 0), -1), int64)

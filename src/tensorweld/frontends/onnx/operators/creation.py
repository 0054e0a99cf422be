"""Constants, and tensors that are made from sizes."""

from __future__ import annotations

import numpy as np

from tensorweld.frontends.common.operands import as_scalar, sizes_of
from tensorweld.frontends.onnx.containers import Coded
from tensorweld.frontends.onnx.table import constant_item, from_constant, operator
from tensorweld.ir.dtypes import float32, int64
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.ranges import arange
from tensorweld.ops.creation import from_array, full
from tensorweld.support.errors import FileFormatError


@operator("Constant")
def constant(
    *,
    value: Constant | None = None,
    sparse_value: Constant | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_string: str | None = None,
    value_strings: tuple[str, ...] | None = None,
) -> Value | Coded:
    numbers = ((value_int, int64), (value_ints, int64), (value_float, float32), (value_floats, float32))
    given: list[Value | Coded] = [from_array(np.array(each, dtype)) for each, dtype in numbers if each is not None]
    given += [constant_item(each) for each in (value, sparse_value) if each is not None]
    given += [constant_item(Constant(np.array(it, object))) for it in (value_string, value_strings) if it is not None]
    if len(given) != 1:
        raise FileFormatError(f"expected one attribute with the constant's value, got {len(given)}")
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Constant | None = None) -> Value:
    fill = 0 if value is None else as_scalar(from_constant(value))
    return full(sizes_of(shape, "size"), fill, float32 if value is None else value.dtype)


@operator("Range")
def steps(start: Value, limit: Value, delta: Value) -> Value:
    return arange(*map(as_scalar, (start, limit, delta)))

"""Constants, casts, and tensors that are made from sizes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorweld.frontends.paddle.arguments import Axes, Numbers, Scalar
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import DType, float32, float64, int32
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.ir.shapes.types import Shape, with_entry
from tensorweld.library.contents import shape_of
from tensorweld.library.ranges import arange, spaced_from_both_ends
from tensorweld.ops import views
from tensorweld.ops.creation import from_array, from_size, full
from tensorweld.ops.elementwise import astype, cast_array
from tensorweld.ops.transcendental import power
from tensorweld.support.errors import FileFormatError


@operator("full", "full_with_tensor")
def filled(value: Scalar, shape: Shape, *, dtype: DType | None) -> Value:
    dtype = float32 if dtype is None else dtype
    return full(shape, value.to(dtype), dtype)


@operator("full_")
def refilled(_output: None, *, value: Scalar, shape: Shape, dtype: DType | None) -> Value:
    return filled(value, shape, dtype=dtype)


@operator("full_like", "fill")
def filled_like(x: Value, value: Scalar | None, *, dtype: DType | None) -> Value:
    dtype = x.dtype if dtype is None else dtype
    return full(x.shape, 0 if value is None else value.to(dtype), dtype)


@operator("full_batch_size_like")
def filled_per_sample(
    input: Value, *, value: Scalar, shape: Shape, dtype: DType, input_dim_idx: int = 0, output_dim_idx: int = 0
) -> Value:
    batch = input.shape[views.normalize_axis(input_dim_idx, input.rank)]
    shape = with_entry(shape, views.normalize_axis(output_dim_idx, len(shape)), batch)
    return filled(value, shape, dtype=dtype)


@operator("empty")
def unfilled(shape: Shape, *, dtype: DType) -> Value:
    return full(shape, 0, dtype)


@operator("empty_like")
def unfilled_like(x: Value, *, dtype: DType | None) -> Value:
    return filled_like(x, None, dtype=dtype)


@operator("full_int_array")
def integers(*, value: Axes, dtype: DType) -> Value:
    return from_array(np.array(value).astype(dtype))


@operator("assign_value", "assign_value_")
def listed(_output: None, *, values: Numbers, shape: Axes, dtype: DType) -> Value:
    if min(shape, default=0) < 0 or math.prod(shape) != len(values):
        raise FileFormatError(f"expected values for the shape {shape}, got {len(values)}")
    with np.errstate(all="ignore"):
        return from_array(cast_array(np.array(values), dtype=dtype).reshape(shape))


@operator("arange")
def steps(start: Scalar, end: Scalar, step: Scalar, *, dtype: DType | None) -> Value:
    dtype = start.value.dtype if dtype is None else dtype
    return arange(*(each.to(dtype) for each in (start, end, step)))


@operator("linspace")
def linspace(start: Scalar, stop: Scalar, num: Size, *, dtype: DType) -> Value:
    return astype(spaced_from_both_ends(start.to(dtype), stop.to(dtype), num), dtype)


@operator("logspace")
def logspace(start: Scalar, stop: Scalar, num: Size, base: Scalar, *, dtype: DType) -> Value:
    return astype(
        power(astype(base.to(dtype), float64), spaced_from_both_ends(start.to(dtype), stop.to(dtype), num)), dtype
    )


@operator("cast")
def converted(x: Value, *, dtype: DType) -> Value:
    return astype(x, dtype)


@operator("shape")
def narrow_shape(input: Value) -> Value:
    return astype(shape_of(input), int32)


@operator("shape64")
def wide_shape(input: Value) -> Value:
    return shape_of(input)


@operator("numel")
def element_count(x: Value) -> Value:
    return from_size(product(x.shape))


def _exact_value(given: dict[str, Any]) -> None:
    """The attribute `value` has only 32 bits, so the number comes as text too."""
    if text := given.pop("str_value", ""):
        try:
            given["value"] = int(text) if text.removeprefix("-").isdecimal() and len(text) < 21 else float(text)
        except (ValueError, AttributeError):
            raise FileFormatError(f"expected a number as str_value, got {text!r}") from None


def typed_values(given: dict[str, Any]) -> None:
    """There is an attribute for the values of each dtype."""
    lists = [given.pop(name) for name in list(given) if name.endswith("values")]
    given["values"] = next(filter(None, lists), ())


old("fill_constant", "full", adapt=_exact_value)
old("fill_constant_batch_size_like", "full_batch_size_like", adapt=_exact_value)
old("fill_any_like", "full_like")
old("fill_zeros_like", "full_like")
old("assign_value", adapt=typed_values)
old("range", "arange")
old("cast", dtype="out_dtype", ignores="in_dtype")
old("size", "numel", x="Input")

"""Numbers as `(code - zero point) * scale`, and back. The order of the roundings is ONNX Runtime's."""

from __future__ import annotations

from tensorweld.frontends.onnx.containers import Coded
from tensorweld.frontends.onnx.quantised.small_types import converted, decoded, integer_limits, is_integer
from tensorweld.ir.dtypes import DType, float32, int32, uint8
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import ceil_div
from tensorweld.ir.shapes.types import with_entry
from tensorweld.ops import logic, views
from tensorweld.ops.arithmetic import maximum, minimum, rint
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.reductions import reduce_max, reduce_min
from tensorweld.support.errors import DTypeError, FileFormatError, ShapeError


def dequantise(codes: Value, scale: Value, zero: Value | None) -> Value:
    """In float32. `matmul_of_dequantised` recognises what this builds."""
    if zero is None:
        return astype(codes, float32) * astype(scale, float32)
    if zero.dtype != codes.dtype:
        raise DTypeError(f"expected a zero point of the data's type, {codes.dtype}, got {zero.dtype}")
    exact = int32 if codes.dtype == int32 else float32
    zero = views.expand_dims(zero, range(codes.rank - zero.rank))
    return astype(astype(codes, exact) - astype(zero, exact), float32) * astype(scale, float32)


def to_integers(steps: Value, zero: Value | None, dtype: DType) -> Value:
    """`steps + zero`, rounded to even and saturated, as int32. NaN becomes the lowest code."""
    lowest, highest = integer_limits(dtype)
    shifted = rint(steps) if zero is None else rint(steps) + astype(zero, steps.dtype)
    return astype(select(shifted > lowest, minimum(shifted, highest), lowest), int32)


def to_codes(steps: Value, zero: Value | None, dtype: DType, *, saturate: bool = True) -> Value | Coded:
    if is_integer(dtype):
        return converted(to_integers(steps, zero, dtype), dtype)
    if zero is not None:
        steps = select(logic.equal(zero, 0), steps, steps + zero)  # Adding 0 would lose the sign of -0.
    return converted(steps, dtype, saturate=saturate)


def quantise(x: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    """To one of the IR's integer types."""
    return astype(to_integers(x / scale, zero, dtype), dtype)


def quantise_dynamically(x: Value) -> tuple[Value, Value, Value]:
    """The uint8 codes, scale and zero point that span the elements of `x` and 0."""
    axes = range(x.rank)
    low = minimum(views.reshape(reduce_min(x, axes=axes), shape=()), 0)
    high = maximum(views.reshape(reduce_max(x, axes=axes), shape=()), 0)
    scale = select(logic.equal(high, low), 1, (high - low) / 255)
    zero = quantise(-low, scale, None, uint8)
    return quantise(x, scale, zero, uint8), scale, zero


def spread(parameter: Value | Coded, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point for the whole of `x`, for an axis or for blocks, shaped to broadcast against `x`."""
    numbers = decoded(parameter)
    if block_size < 0:
        raise FileFormatError(f"expected a block_size that is not negative, got {block_size}")
    if all(size == 1 for size in numbers.shape) and (numbers.rank <= 1 or not block_size):
        return views.reshape(numbers, shape=())
    if x.rank == 0:
        return views.reshape_to(numbers, ())
    axis = views.normalize_axis(axis if x.rank > 1 else 0, x.rank)
    extent = x.shape[axis]
    if not block_size:
        if numbers.rank != 1:
            raise ShapeError(f"expected a scalar or a vector as scale and zero point, got {numbers.type}")
        return views.reshape(views.broadcast_to(numbers, [extent]), shape=with_entry((1,) * x.rank, axis, extent))
    blocks = with_entry(x.shape, axis, ceil_div(extent, block_size))
    message = (f"expected a scale and zero point for each block of {block_size}, in shape ", blocks, ", got ")
    numbers = views.expand_dims(views.conform(numbers, blocks, *message, numbers.shape), [axis + 1])
    repeated = views.broadcast_to(numbers, with_entry(numbers.shape, axis + 1, block_size))
    flat = views.reshape(repeated, shape=with_entry(x.shape, axis, blocks[axis] * block_size))
    return views.narrow(flat, axis, 0, extent)

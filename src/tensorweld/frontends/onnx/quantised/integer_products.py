"""Products of quantised matrices, all written in the one form that integer kernels recognise.

That form is `matmul(astype(a, int32), astype(b, int32))` for 8-bit `a` and `b`, with nothing between a cast and the
product. So zero points are not subtracted first, but corrected for afterwards. With a depth of `K`:

    (a - za) @ (b - zb)  =  a @ b  -  za * column_sums(b)  -  zb * (row_sums(a) - K * za)

The two sides are equal even where int32 wraps around.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorweld.ir import limits
from tensorweld.ir.dtypes import Array, float32, int8, int16, int32, uint8
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.evaluation import evaluate_node
from tensorweld.ir.graph.nodes import Value, sizes_in
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ops import views
from tensorweld.ops.arithmetic import multiply, subtract
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import constant, from_array, from_size, full, literal
from tensorweld.ops.elementwise import astype, cast
from tensorweld.ops.reductions import reduce_sum
from tensorweld.support.errors import DTypeError, ShapeError

BYTES = (int8, uint8)
# No sum of this many products of differences of bytes leaves int32.
_MOST_EXACT_DEPTH = 2**31 // 255**2

Convolve = Callable[[Value, Value], Value]


def integer_matmul(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    """`(a - a_zero) @ (b - b_zero)` in int32. A zero point is one number, or one for each row or column."""
    for name, operand, zero in (("A", a, a_zero), ("B", b, b_zero)):
        if operand.dtype not in BYTES:
            raise DTypeError(f"expected {name} to be int8 or uint8, got {operand.dtype}")
        if zero is not None and zero.dtype != operand.dtype:
            raise DTypeError(f"expected the zero point of {name} to be {operand.dtype}, got {zero.dtype}")
    if a.rank == 1:
        row = integer_matmul(views.expand_dims(a, [0]), b, a_zero, b_zero)
        return views.squeeze(row, [-min(b.rank, 2)])
    if b.rank == 1:
        return views.squeeze(integer_matmul(a, views.expand_dims(b, [1]), a_zero, b_zero), [-1])
    result = matmul(astype(a, int32), astype(b, int32))
    row_sums = _sums(a, -1)
    if a_zero is not None and not is_zero(a_zero):
        a_zero = astype(per_row(a_zero, a), int32)
        result -= a_zero * _sums(b, -2)
        row_sums -= a_zero * astype(from_size(a.shape[-1]), int32)
    if b_zero is not None and not is_zero(b_zero):
        result -= astype(per_column(b_zero, b), int32) * row_sums
    return result


def integer_conv(x: Value, weight: Value, x_zero: Value | None, weight_zero: Value | None, convolve: Convolve) -> Value:
    """The padding stands for the number 0, so the image's zero point is subtracted first, in 16 bits.

    That of the weights is one number, or one for each filter. It multiplies the sums of the image's windows.
    """
    image = astype(x if x_zero is None else astype(x, int16) - astype(views.reshape(x_zero, shape=()), int16), int32)
    sums = convolve(image, astype(weight, int32))
    if weight_zero is None or is_zero(weight_zero):
        return sums
    groups = current_builder().pin(x.shape[1] // weight.shape[1])
    totals = convolve(image, astype(_ones(weight, groups), int32))
    by_group = (sums.shape[0], groups, sums.shape[1] // groups, *sums.shape[2:])
    repeated = views.reshape(views.broadcast_to(views.expand_dims(totals, [2]), by_group), shape=sums.shape)
    return sums - astype(views.reshape_to(weight_zero, (-1, *(1,) * (weight.rank - 2))), int32) * repeated


def _ones(weight: Value, groups: int) -> Value:
    shape = (groups, *weight.shape[1:])
    fixed = [size for size in shape if isinstance(size, int)]
    limits.EXPANDED_BYTES.enforce(math.prod(fixed))
    return from_array(np.ones(fixed, uint8)) if len(fixed) == len(shape) else full(shape, 1, uint8)


def per_row(parameter: Value, a: Value) -> Value:
    """A left operand's scale or zero point, shaped to broadcast against the product."""
    if parameter.rank == 1:
        parameter = views.expand_dims(parameter, [1])
    return _constant_along_depth(parameter, a, -1)


def per_column(parameter: Value, b: Value) -> Value:
    """A right operand's scale or zero point, shaped to broadcast against the product."""
    return _constant_along_depth(parameter, b, -2)


def _constant_along_depth(parameter: Value, operand: Value, depth_axis: int) -> Value:
    if all(size == 1 for size in parameter.shape):
        return views.reshape(parameter, shape=())
    if operand.rank < 2:
        raise ShapeError(f"expected one scale and zero point for a vector, got {parameter.type}")
    shape = list(operand.shape)
    shape[depth_axis] = 1
    return views.broadcast_to(parameter, shape)


def _sums(x: Value, axis: int) -> Value:
    if (weights := constant_array(x)) is not None:
        return from_array(weights.sum(axis, np.int32, keepdims=True))
    return reduce_sum(astype(x, int32), axes=[axis])


def is_zero(x: Value) -> bool:
    known = constant_array(x)
    return known is not None and not known.any()


def constant_array(x: Value) -> Array | None:
    """The elements of a weight, or of a view of one."""
    node = x.node
    if node is None or node.op not in (constant, literal, views.reshape, views.transpose, views.broadcast):
        return None
    operands = [array for operand in node.operands if (array := constant_array(operand)) is not None]
    if len(operands) < len(node.operands) or sizes_in(tuple(node.attributes.values())):
        return None
    return evaluate_node(node, operands, node.attributes)[0]


class _Dequantised(NamedTuple):
    """`(codes - zero) * scale`, all of one rank."""

    codes: Value
    scale: Value
    zero: Value | None


def matmul_of_dequantised(a: Value, b: Value) -> Value:
    """`a @ b`, as an integer product if both were dequantised from bytes with scales that factor out of the sums.

    The integer sums are exact, so the result differs from the product of floats only by that one's rounding.
    """
    left, right = _as_dequantised(a), _as_dequantised(b)
    if left is None or right is None or min(a.rank, b.rank) < 2:
        return matmul(a, b)
    depths = [size for size in (a.shape[-1], b.shape[-2]) if isinstance(size, int)]
    varies_with_depth = any(
        each is not None and each.shape[axis] != 1 for side, axis in ((left, -1), (right, -2)) for each in side[1:]
    )
    if varies_with_depth or not depths or depths[0] > _MOST_EXACT_DEPTH:
        return matmul(a, b)
    return astype(integer_matmul(left.codes, right.codes, left.zero, right.zero), float32) * (left.scale * right.scale)


def conv_of_dequantised(x: Value, weight: Value, convolve: Convolve) -> Value:
    """Likewise, for an image with one scale and weights with one for each filter."""
    image, filters, depth = _as_dequantised(x), _as_dequantised(weight), product(weight.shape[1:])
    if image is None or filters is None or not isinstance(depth, int) or depth > _MOST_EXACT_DEPTH:
        return convolve(x, weight)
    sides = ((image, 0), (filters, 1))
    if any(each is not None and product(each.shape[first:]) != 1 for side, first in sides for each in side[1:]):
        return convolve(x, weight)
    sums = integer_conv(image.codes, filters.codes, image.zero, filters.zero, convolve)
    return astype(sums, float32) * (image.scale * views.move_axis(filters.scale, 0, 1))


def _as_dequantised(x: Value) -> _Dequantised | None:
    if x.node is None or x.dtype != float32:
        return None
    if x.op is views.transpose and (inner := _as_dequantised(x.node.operands[0])) is not None:
        order = x.node.attributes["order"]
        codes, scale = (views.transpose(each, order=order) for each in inner[:2])
        return _Dequantised(codes, scale, None if inner.zero is None else views.transpose(inner.zero, order=order))
    if x.op is not multiply:
        return None
    steps, scale = x.node.operands
    zero = None
    if steps.node and steps.op is subtract:
        steps, offset = steps.node.operands
        if (zero := _bytes_under(_unbroadcast(offset))) is None:
            return None
    found = _bytes_under(steps)
    if found is None or (zero is not None and zero.dtype != found.dtype):
        return None
    return _Dequantised(found, _unbroadcast(scale), zero)


def _unbroadcast(x: Value) -> Value:
    return x.node.operands[0] if x.node and x.op is views.broadcast else x


def _bytes_under(x: Value) -> Value | None:
    return x.node.operands[0] if x.node and x.op is cast and x.node.operands[0].dtype in BYTES else None

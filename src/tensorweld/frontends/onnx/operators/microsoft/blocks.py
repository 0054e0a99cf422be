"""Weights of a few bits with a scale for each block, as quantised language models have them. They stay packed."""

from __future__ import annotations

from tensorweld.frontends.onnx.containers import Coded
from tensorweld.frontends.onnx.operators.microsoft.domain import (
    microsoft,
    plus,
    refuse_attributes,
    refuse_inputs,
    require_rank,
)
from tensorweld.frontends.onnx.quantised.linear import spread
from tensorweld.frontends.onnx.quantised.small_types import decoded
from tensorweld.ir.dtypes import float32, float64, uint8
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, ceil_div
from tensorweld.ops import indexing, views
from tensorweld.ops.blocks import BITS, block_matmul, unpacked
from tensorweld.ops.creation import full
from tensorweld.ops.elementwise import astype, widened
from tensorweld.support.errors import DTypeError, FileFormatError, UnsupportedError

_EIGHT_BIT_ROWS = 4


def _require_zero_points(packed: Value, bits: int, count: Size) -> Value:
    wanted = (*packed.shape[:-1], ceil_div(count, 8 // bits))
    return views.conform(packed, wanted, "expected zero points of shape ", wanted, ", got ", packed.shape)


def _check_bits(bits: int) -> None:
    if bits not in BITS:
        raise UnsupportedError(f"the attribute bits={bits} is not supported")


@microsoft("MatMulNBits")
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` permits a coarser product. float32 satisfies every level."""
    refuse_inputs(g_idx=g_idx)
    refuse_attributes(weight_prepacked=weight_prepacked)
    _check_bits(bits)
    if block_size < 8 or block_size % 8 or min(K, N) < 1:
        raise FileFormatError(f"expected positive sizes and blocks of whole bytes, got {K=}, {N=}, {block_size=}")
    a = views.conform(a, (*a.shape[:-1], K), f"expected rows of {K} elements, got shape ", a.shape)
    if a.dtype == float64:
        raise DTypeError("expected rows of 32 bits or fewer, got float64")
    blocks, rows = -(-K // block_size), widened(a)
    if (spare := blocks * block_size - K) > 0:
        rows = views.concat(rows, full((*a.shape[:-1], spare), 0, rows.dtype), axis=-1)
    weights = [views.reshape_to(b, (N, blocks, block_size * bits // 8)), widened(views.reshape_to(scales, (N, blocks)))]
    if zeros is not None and zeros.dtype == uint8:
        weights.append(_require_zero_points(views.reshape_to(zeros, (N, -1)), bits, blocks))
    elif zeros is not None:
        weights.append(widened(views.reshape_to(zeros, (N, blocks))))
    product = block_matmul(rows, *weights, bits=bits, may_round=accuracy_level == _EIGHT_BIT_ROWS)
    return astype(plus(product, bias), a.dtype)


@microsoft("GatherBlockQuantized")
def gather_block_quantized(
    data: Value | Coded,
    indices: Value,
    scales: Value,
    zeros: Value | Coded | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the rows that are picked are unpacked."""
    _check_bits(bits)
    if zeros is not None and zeros.dtype != data.dtype:
        raise DTypeError(f"expected zero points of the data's type, {data.dtype}, got {zeros.dtype}")
    rank = decoded(data).rank
    require_rank("the scales", scales, rank)
    gather_axis, quantize_axis = (views.normalize_axis(axis, rank) for axis in (gather_axis, quantize_axis))
    if gather_axis == quantize_axis:
        raise UnsupportedError("a gather_axis that is also the quantize_axis is not supported")
    if isinstance(data, Value) and bits < 8 and quantize_axis != rank - 1:
        raise UnsupportedError("packed bytes with a quantize_axis other than the last are not supported")
    axis = quantize_axis + (indices.rank - 1) * (quantize_axis > gather_axis)

    def picked(table: Value | Coded, count: Size | None = None) -> Value:
        if isinstance(table, Coded):
            return astype(decoded(Coded(indexing.take(table.codes, indices, gather_axis), table.dtype)), float32)
        rows = indexing.take(table, indices, gather_axis)
        return unpacked(rows if count is None else _require_zero_points(rows, bits, count), bits, count)

    numbers, factors = picked(data), indexing.take(scales, indices, gather_axis)
    size = block_size or current_builder().pin(numbers.shape[axis])
    if zeros is not None:
        numbers -= spread(picked(zeros, factors.shape[-1]), numbers, axis, size)
    elif isinstance(data, Value):
        numbers -= 2 ** (bits - 1)
    return astype(numbers * widened(spread(factors, numbers, axis, size)), scales.dtype)

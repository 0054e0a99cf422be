"""Weights of a few bits with a scale for each block, as quantised language models have them. They stay packed."""

from __future__ import annotations

import itertools

import numpy as np

from tensorweld.frontends.common.operands import choose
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
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_array, full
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


_FOUR_BIT_FLOATS = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# Quantiles of the normal distribution, from Dettmers and others, "QLoRA" (2023).
_NORMAL_FLOATS: tuple[float, ...] = (-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0)
_NORMAL_FLOATS += (0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1)


@microsoft("MatMulBnb4")
def matmul_by_table(
    a: Value,
    b: Value,
    peaks: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """The weights of bitsandbytes: each four bits pick a level, the high ones first. Blocks run on from row to row."""
    levels = choose("quant_type", quant_type, {0: [*_FOUR_BIT_FLOATS, *-_FOUR_BIT_FLOATS], 1: [*_NORMAL_FLOATS]})
    if min(K, N, block_size) < 1:
        raise FileFormatError(f"expected positive sizes, got {K=}, {N=}, {block_size=}")
    pairs = from_array(np.array([*itertools.product(levels, levels)], float32))
    numbers = views.flatten(indexing.take(pairs, views.reshape_to(b, [ceil_div(N * K, 2)]), 0, wraps=False))
    numbers = views.narrow(numbers, 0, 0, N * K)
    if K % block_size:
        weights = numbers * widened(spread(views.flatten(peaks), numbers, 0, block_size))
    else:
        weights = views.reshape_to(numbers, (N, -1, block_size)) * widened(views.reshape_to(peaks, (N, -1, 1)))
    matrix = views.reshape(weights, shape=(N, K))
    return astype(matmul(widened(a), views.move_axis(matrix, 0, 1) if transB else matrix), a.dtype)

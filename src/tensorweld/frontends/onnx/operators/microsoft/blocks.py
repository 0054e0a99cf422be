"""Weights of a few bits with a scale for each block, as quantised language models have them.

They stay packed in memory. A product unpacks its matrix into a temporary, whose room the layers share.
"""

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
from tensorweld.ir.dtypes import float32, int32, uint8
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, ceil_div
from tensorweld.ops import indexing, logic, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import full, positions
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.memory_order import dense
from tensorweld.support.errors import DTypeError, FileFormatError, UnsupportedError


def _fields(packed: Value, bits: int, axis: int) -> Value:
    """The numbers in each byte, lowest first, as float32 along a new axis."""
    if packed.dtype != uint8:
        raise DTypeError(f"expected weights packed in uint8, got {packed.dtype}")
    bytes_ = astype(views.expand_dims(packed, [axis]), int32)
    axis %= bytes_.rank
    shape = [8 // bits if each == axis else 1 for each in range(bytes_.rank)]
    shifts = astype(positions(shape, axis, 0, bits), int32)
    return astype(logic.right_shift(bytes_, shifts) & (2**bits - 1), float32)


def _unpacked(packed: Value, bits: int, count: Size | None = None) -> Value:
    """The first `count` numbers of each row."""
    shape = (*packed.shape[:-1], packed.shape[-1] * (8 // bits))
    if count is not None:
        wanted = (*shape[:-1], ceil_div(count, 8 // bits))
        packed = views.conform(packed, wanted, "expected zero points of shape ", wanted, ", got ", packed.shape)
    rows = views.reshape(_fields(packed, bits, -1), shape=shape)
    return rows if count is None else views.narrow(rows, rows.rank - 1, 0, count)


def _check_bits(bits: int) -> None:
    if bits not in (2, 4, 8):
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
    """`accuracy_level` permits a coarser product, and float32 satisfies every level."""
    refuse_inputs(g_idx=g_idx)
    refuse_attributes(weight_prepacked=weight_prepacked)
    _check_bits(bits)
    if block_size < 8 or block_size % 8 or min(K, N) < 1:
        raise FileFormatError(f"expected positive sizes and blocks of whole bytes, got {K=}, {N=}, {block_size=}")
    a = views.conform(a, (*a.shape[:-1], K), f"expected rows of {K} elements, got shape ", a.shape)
    blocks, per_byte = -(-K // block_size), 8 // bits
    depth, block_bytes = blocks * block_size, block_size // per_byte

    # Each block is taken as its bytes' low fields and then their high ones, which vectors unpack without shuffles.
    # The far smaller left operand is put in the same order.
    weights = _fields(views.reshape_to(b, (N, blocks, block_bytes)), bits, 2)
    if zeros is None:
        weights -= 2 ** (bits - 1)
    elif zeros.dtype == uint8:
        weights -= views.expand_dims(_unpacked(views.reshape_to(zeros, (N, -1)), bits, blocks), [2, 3])
    else:
        weights -= widened(views.reshape_to(zeros, (N, blocks, 1, 1)))
    weights *= widened(views.reshape_to(scales, (N, blocks, 1, 1)))
    outer, rows = a.shape[:-1], widened(a)
    if depth > K:
        rows = views.concat(rows, full((*outer, depth - K), 0, rows.dtype), axis=-1)
    rows = dense(views.move_axis(views.reshape(rows, shape=(*outer, blocks, block_bytes, per_byte)), -1, -2))
    columns = views.move_axis(views.reshape(weights, shape=(N, depth)), 0, 1)
    return astype(plus(matmul(views.reshape(rows, shape=(*outer, depth)), columns), bias), a.dtype)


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
        return _unpacked(indexing.take(table, indices, gather_axis), bits, count)

    numbers, factors = picked(data), indexing.take(scales, indices, gather_axis)
    size = block_size or current_builder().pin(numbers.shape[axis])
    if zeros is not None:
        numbers -= spread(picked(zeros, factors.shape[-1]), numbers, axis, size)
    elif isinstance(data, Value):
        numbers -= 2 ** (bits - 1)
    return astype(numbers * widened(spread(factors, numbers, axis, size)), scales.dtype)

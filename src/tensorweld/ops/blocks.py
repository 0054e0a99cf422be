"""The product with a matrix of a few bits for each weight, and a scale for each block of them along the depth."""

from __future__ import annotations

from tensorweld.ir.dtypes import float32, int32, uint8
from tensorweld.ir.graph.contracts import FLAG, Contract, Form
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.symbolic import Size, ceil_div
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops import logic, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import positions
from tensorweld.ops.elementwise import astype
from tensorweld.ops.memory_order import dense
from tensorweld.support.errors import DTypeError, ShapeError

BITS = (2, 4, 8)


def _fields(packed: Value, bits: int, axis: int) -> Value:
    """The numbers in each byte, lowest first, as float32 along a new axis."""
    if packed.dtype != uint8:
        raise DTypeError(f"expected weights packed in uint8, got {packed.dtype}")
    bytes_ = astype(views.expand_dims(packed, [axis]), int32)
    axis %= bytes_.rank
    shape = [8 // bits if each == axis else 1 for each in range(bytes_.rank)]
    shifts = astype(positions(shape, axis, 0, bits), int32)
    return astype(logic.right_shift(bytes_, shifts) & (2**bits - 1), float32)


def unpacked(packed: Value, bits: int, count: Size | None = None) -> Value:
    """The first `count` numbers of each row."""
    rows = views.reshape(_fields(packed, bits, -1), shape=(*packed.shape[:-1], packed.shape[-1] * (8 // bits)))
    return rows if count is None else views.narrow(rows, rows.rank - 1, 0, count)


def _infer(
    rows: TensorType, codes: TensorType, scales: TensorType, *zeros: TensorType, bits: int, may_round: bool
) -> TensorType:
    if codes.dtype != uint8:
        raise DTypeError(f"expected weights packed in uint8, got {codes.dtype}")
    if codes.rank != 3 or rows.dtype != float32 or rows.shape[-1:] != (codes.shape[1] * codes.shape[2] * (8 // bits),):
        raise ShapeError(f"block_matmul cannot multiply {rows} by the codes {codes}")
    columns, blocks, _ = codes.shape
    plain, packed = TensorType(float32, (columns, blocks)), TensorType(uint8, (columns, ceil_div(blocks, 8 // bits)))
    if scales != plain or zeros not in ((), (plain,), (packed,)):
        raise ShapeError(f"expected scales of {plain}, and zero points like them or of {packed}")
    return TensorType(float32, (*rows.shape[:-1], columns))


def _decompose(
    rows: Value, codes: Value, scales: Value, zeros: Value | None = None, *, bits: int, may_round: bool
) -> Value:
    # Each block is taken as its bytes' low fields and then their high ones, which vectors unpack without shuffles.
    # The far smaller left operand is put in the same order.
    (columns, blocks, block_bytes), (*outer, depth) = codes.shape, rows.shape
    weights = _fields(codes, bits, 2)
    if zeros is None:
        weights -= 2 ** (bits - 1)
    else:
        weights -= views.expand_dims(unpacked(zeros, bits, blocks) if zeros.dtype == uint8 else zeros, [2, 3])
    weights *= views.expand_dims(scales, [2, 3])
    ordered = dense(views.move_axis(views.reshape(rows, shape=(*outer, blocks, block_bytes, 8 // bits)), -1, -2))
    matrix = views.move_axis(views.reshape(weights, shape=(columns, depth)), 0, 1)
    return matmul(views.reshape(ordered, shape=rows.shape), matrix)


# `rows @ weights.T`, where a weight is `(code - zero) * scale`. The codes are (columns, blocks, bytes), lowest bits
# first. Zero points are floats, or packed like the codes, or else the middle code. With `may_round`, a back end may
# round each block of a row to 8 bits.
block_matmul = Op(
    name="block_matmul",
    kind=Kind.COMPOSITE,
    contract=Contract(
        3,
        {"bits": Form("2, 4 or 8", lambda item: type(item) is int and item in BITS), "may_round": FLAG},
        is_variadic=True,
    ),
    infer=_infer,
    decompose=_decompose,
)

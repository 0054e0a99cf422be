"""Hands a `block_matmul` with constant weights to its procedure, with those cut into panels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorweld.backends.cpu.products.weights import Panels
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import F32
from tensorweld.ir.dtypes import DType, float32, uint32
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.creation import constant
from tensorweld.ops.elementwise import cast
from tensorweld.ops.procedures import call_procedure
from tensorweld.ops.views import reshape

_BLOCK_SIZES = (16, 32, 64, 128, 256)


def _contents(value: Value) -> Constant | None:
    """Narrow scales stay narrow."""
    while value.node and (value.op is reshape or (value.op is cast and value.node.operands[0].dtype.itemsize == 2)):
        value = value.node.operands[0]
    return value.node.attributes["data"] if value.node and value.op is constant else None


def _in_panels(rows: Constant, columns: int, dtype: DType, lanes: int) -> Value:
    """A vector then holds the same step of `lanes` columns."""
    steps = math.prod(rows.shape) * rows.dtype.itemsize // (columns * dtype.itemsize)
    shape = 1, -(-columns // lanes), steps, lanes, 1
    return constant(data=rows.derived(Panels(dtype, shape, 0, (1, steps, columns), (0, 1, steps), 1)))


def with_packed_blocks(
    target: Target, rows: Value, matrices: Sequence[Sequence[Value]], *, bits: int, may_round: bool
) -> Sequence[Value] | None:
    """The matrices have blocks of one size."""
    contents = [[found for each in weights if (found := _contents(each)) is not None] for weights in matrices]
    widths = [columns for weights in matrices if isinstance(columns := weights[0].shape[0], int) and columns]
    (dtypes, *others), (_, blocks, block_bytes) = (
        {tuple(it.dtype for it in each[1:]) for each in contents},
        matrices[0][0].shape,
    )
    is_constant = list(map(len, contents)) == list(map(len, matrices)) and len(widths) == len(matrices)
    if not is_constant or others or blocks == 0 or (block_size := block_bytes * 8 // bits) not in _BLOCK_SIZES:
        return None
    panels = [
        _in_panels(each, columns, dtype, target.lanes(F32))
        for weights, columns in zip(contents, widths)
        for each, dtype in zip(weights, (uint32, *dtypes))
    ]
    results = [TensorType(float32, (*rows.shape[:-1], columns)) for columns in widths]
    options = [len(widths), bits, int(block_size), "bytes" if may_round else "floats", *(each.name for each in dtypes)]
    sizes = product(rows.shape[:-1]), blocks, *widths
    return call_procedure("tensorweld.block_matmul", [rows, *panels], results, sizes, options)

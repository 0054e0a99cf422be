"""Hands a `block_matmul` with constant weights to its procedure, with those cut into panels."""

from __future__ import annotations

import math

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


def with_packed_blocks(target: Target, rows: Value, *weights: Value, bits: int, may_round: bool) -> Value | None:
    contents = [each for each in map(_contents, weights) if each is not None]
    columns, blocks, block_bytes = weights[0].shape
    if len(contents) < len(weights) or not isinstance(columns, int) or 0 in (columns, blocks):
        return None
    if (block_size := block_bytes * 8 // bits) not in _BLOCK_SIZES:
        return None
    dtypes = [each.dtype for each in contents[1:]]
    panels = [_in_panels(each, columns, dtype, target.lanes(F32)) for each, dtype in zip(contents, (uint32, *dtypes))]
    result, sizes = TensorType(float32, (*rows.shape[:-1], columns)), (product(rows.shape[:-1]), columns, blocks)
    options = [bits, int(block_size), "bytes" if may_round else "floats", *(each.name for each in dtypes)]
    return call_procedure("tensorweld.block_matmul", [rows, *panels], [result], sizes, options)[0]

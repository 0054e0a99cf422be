"""Symbolic contents of small integer tensors, so `Shape -> Gather -> Concat -> Reshape` needs no data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorweld.ir.builder import Builder
from tensorweld.ir.dtypes import Array, Category, bool_, int32, int64, is_a
from tensorweld.ir.errors import DTypeError, ShapeError
from tensorweld.ir.graph import Value
from tensorweld.ir.symbolic import Size, Sym, product
from tensorweld.ops.creation import constant, from_array, from_size, literal
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import element_at
from tensorweld.ops.views import concat, flatten, reshape

_MOST_ELEMENTS = 64


def from_sizes(builder: Builder, sizes: Sequence[Size]) -> Value:
    """An i64 vector whose contents are known."""
    if not sizes:
        return from_array(builder, np.empty(0, int64))
    return concat(*(reshape(from_size(builder, size), shape=(1,)) for size in sizes), axis=0)


def shape_of(x: Value) -> Value:
    return from_sizes(x.builder, x.shape)


def contents(x: Value) -> Array | None:
    """An object array of the sizes that `x` holds, if they follow from shapes and constants alone."""
    known: dict[Value, Array | None] = {}

    def visit(value: Value) -> Array | None:
        if value not in known:
            known[value] = compute(value)
        return known[value]

    def compute(value: Value) -> Array | None:
        node, count = value.node, product(value.shape)
        if (
            node is None
            or not is_a(value.dtype, Category.BITS)
            or not all(type(n) is int for n in value.shape)
        ):
            return None
        if not isinstance(count, int) or count > _MOST_ELEMENTS:
            return None
        attributes = {name: value.builder.resolve(item) for name, item in node.attributes.items()}
        if node.op in (literal, constant) and node.op.reference:
            return np.asarray(node.op.reference(**attributes)).astype(object)
        operands = [visit(operand) for operand in node.operands]
        if node.op.on_sizes is None or any(operand is None for operand in operands):
            return None
        if value.dtype not in (int64, int32, bool_):  # Sizes do not wrap around as other integers do.
            return None
        result = node.op.on_sizes(*operands, **attributes)
        return None if result is None else np.asarray(result, object)

    return visit(x)


def as_sizes(x: Value, name: str = "size") -> list[Size]:
    """The elements of an integer tensor as sizes. Those that depend on data become new symbols."""
    if not is_a(x.dtype, Category.INTEGER):
        raise DTypeError(f"expected integer sizes, got {x.type}")
    if (known := contents(x)) is not None:
        return [size if isinstance(size, Sym) else int(size) for size in known.flat]
    flat = astype(flatten(x), int64)
    if not isinstance(count := flat.shape[0], int):
        raise ShapeError(f"expected a fixed number of sizes, got {x.type}")
    return [x.builder.define_size(element_at(flat, 0, each), name, lower=None) for each in range(count)]

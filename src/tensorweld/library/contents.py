"""Symbolic contents of small integer tensors, so `Shape -> Gather -> Concat -> Reshape` needs no data."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorweld.ir.dtypes import Array, Category, bool_, int32, int64, is_a, limits
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.limits import SIZES_FROM_DATA
from tensorweld.ir.shapes.symbolic import Size, Sym, terms
from tensorweld.ops.creation import constant, from_array, from_size, literal
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import element_at
from tensorweld.ops.views import concat, flatten, reshape
from tensorweld.support.errors import DTypeError, ShapeError

_MOST_ELEMENTS = 64


def from_sizes(sizes: Sequence[Size]) -> Value:
    """An i64 vector whose contents are known."""
    if not sizes:
        return from_array(np.empty(0, int64))
    return concat(*(reshape(from_size(size), shape=(1,)) for size in sizes), axis=0)


def shape_of(x: Value) -> Value:
    return from_sizes(x.shape)


def contents(x: Value) -> Array | None:
    """An object array of the sizes that `x` holds, if they follow from shapes and constants alone."""
    known: dict[Value, Array] = {}
    pending = [x]  # Not recursion, since a chain may be thousands of nodes long.
    while pending:
        value = pending[-1]
        if value.node is None or not _may_have_contents(value, value.node):
            return None
        if missing := [operand for operand in value.node.operands if operand not in known]:
            pending.append(missing[0])
            continue
        computed = _compute(value, value.node, [known[operand] for operand in value.node.operands])
        if computed is None:
            return None
        known[pending.pop()] = computed
    return known[x]


def _may_have_contents(value: Value, node: Node) -> bool:
    fixed = [size for size in value.shape if isinstance(size, int)]
    if len(fixed) < value.rank or math.prod(fixed) > _MOST_ELEMENTS:
        return False
    if node.op in (literal, constant):
        return is_a(value.dtype, Category.BITS)
    # Sizes do not wrap around as narrower integers do.
    return node.op.on_sizes is not None and value.dtype in (int64, int32, bool_)


def _compute(value: Value, node: Node, operands: Sequence[Array]) -> Array | None:
    rule = node.op.reference if node.op in (literal, constant) else node.op.on_sizes
    assert rule is not None
    result = rule(*operands, **{name: current_builder().resolve(item) for name, item in node.attributes.items()})
    if result is None:
        return None
    array = np.asarray(result).astype(object)
    if value.dtype == bool_:
        return array.astype(bool_).astype(object)  # True + True is True.
    low, high = limits(value.dtype)
    numbers = [size if isinstance(size, Sym) else int(size) for size in array.flat]
    if any(not low <= factor <= high for size in numbers for _, factor in terms(size)):
        return None  # The program wraps around here, so it has to do the arithmetic itself.
    return np.array(numbers, object).reshape(array.shape)


def as_sizes(x: Value, name: str = "size") -> list[Size]:
    """The elements of an integer tensor as sizes. Those that depend on data become new symbols."""
    if not is_a(x.dtype, Category.INTEGER):
        raise DTypeError(f"expected integer sizes, got {x.type}")
    if (known := contents(x)) is not None:
        return list(known.flat)
    flat = astype(flatten(x), int64)
    if not isinstance(count := flat.shape[0], int):
        raise ShapeError(f"expected a fixed number of sizes, got {x.type}")
    SIZES_FROM_DATA.enforce(count)
    return [current_builder().define_size(element_at(flat, 0, each), name, lower=None) for each in range(count)]

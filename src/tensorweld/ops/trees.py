"""The total of many decision trees' leaves.

A step down a tree has no branch: it compares integers, and adds the outcome to a position. Eight trees are walked side
by side, so the processor overlaps their loads. A leaf leads to itself, and so can wait for the deeper ones.
"""

from __future__ import annotations

import operator
from enum import IntEnum
from functools import partial, reduce
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category, float64, int64, is_a
from tensorweld.ir.graph.contracts import POSITIVE, Contract, one_of
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Combiner, Order, identity_of
from tensorweld.ir.kernel.scalar import Expr, Local, SizeValue, as_index
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes.symbolic import Size, ceil_div, minimum
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.creation import constant
from tensorweld.support.errors import FileFormatError, ShapeError

TREES_AT_ONCE = 8
_STEPS_BETWEEN_LOOKS = 2
_BLOCK_ROWS = 128  # They pass through the same trees one after another, while those are in the cache.


class Field(IntEnum):
    """The columns of the table of nodes. A row whose key exceeds the threshold goes to the node after `CHILD`."""

    THRESHOLD = 0
    FEATURE = 1
    CHILD = 2
    LEAF = 3  # A row of the leaves, or -1.


class Group(IntEnum):
    """The columns of the table of groups, after the roots of their trees."""

    FIRST_TARGET = TREES_AT_ONCE  # Where its leaves' columns go in the result.
    BLIND_STEPS = TREES_AT_ONCE + 1  # Those before it first asks whether all have arrived.
    DEPTH = TREES_AT_ONCE + 2
    WIDTH = TREES_AT_ONCE + 3


def _infer(
    keys: TensorType, nodes: TensorType, groups: TensorType, leaves: TensorType, *, targets: int, **_: Any
) -> Any:
    has_tables = nodes.shape[1:] == (len(Field),) and groups.shape[2:] == (Group.WIDTH,) and leaves.rank == 2
    is_whole = keys.dtype == nodes.dtype and is_a(keys.dtype, Category.SIGNED) and groups.dtype == int64
    if keys.rank != 2 or not has_tables or not is_whole or not is_a(leaves.dtype, Category.FLOAT):
        raise ShapeError(f"tree_totals cannot walk {keys} through {nodes}, {groups} and {leaves}")
    return TensorType(float64, (groups.shape[0], keys.shape[0], targets))


def _require_sound_tables(keys: Value, *tables: Value, targets: int, combiner: Combiner) -> None:
    """The kernel trusts them, and they may come from a file."""
    data = [each.node.attributes["data"].array for each in tables if each.node and each.op is constant]
    if len(data) == len(tables) and isinstance(features := keys.shape[1], int):
        nodes, groups, leaves = data
        has_next = nodes[:, Field.THRESHOLD] < np.iinfo(nodes.dtype).max
        bounds = (
            (nodes[:, Field.FEATURE], features),
            (nodes[:, Field.CHILD], len(nodes) - has_next),
            (nodes[:, Field.LEAF].clip(0), len(leaves)),
            (groups[..., :TREES_AT_ONCE], len(nodes)),
            (groups[..., Group.FIRST_TARGET], targets - leaves.shape[1] + 1),
            (groups[..., [Group.BLIND_STEPS, Group.DEPTH]], len(nodes) + 1),
        )
        if all(((positions >= 0) & (positions < extent)).all() for positions, extent in bounds):
            return
    raise FileFormatError("expected constant tables of trees, whose positions are in range")


def _reference(keys: Array, nodes: Array, groups: Array, leaves: Array, *, targets: int, combiner: Combiner) -> Array:
    totals = np.full((len(groups), len(keys), targets), identity_of(combiner, float64), float64)
    for part, number in np.ndindex(groups.shape[:2]):
        group = groups[part, number]
        places = np.tile(group[:TREES_AT_ONCE], (len(keys), 1))
        for _ in range(group[Group.DEPTH]):
            thresholds, features, children, _ = np.moveaxis(nodes[places], -1, 0)
            places = children + (np.take_along_axis(keys, features, 1) > thresholds)
        own = totals[part, :, group[Group.FIRST_TARGET] :][:, : leaves.shape[1]]
        for found in nodes[places.T, Field.LEAF].clip(0):
            getattr(np, combiner)(own, leaves[found], out=own)
    return totals


def _lower(writer: KernelWriter, node: Node) -> None:
    (keys, nodes, groups, leaves), (parts, count, targets) = node.operands, node.result.shape
    combiner, dtype = node.attributes["combiner"], node.result.dtype

    def field(place: Local, which: Field) -> Expr:
        return writer.read(nodes, (as_index(place), int(which)))

    def position(place: Local, which: Field) -> Size:
        return as_index(scalar.cast(field(place, which), int64))

    def step(row: Size, place: Local) -> Expr:
        is_above = writer.read(keys, (row, position(place, Field.FEATURE))) > field(place, Field.THRESHOLD)
        return scalar.cast(field(place, Field.CHILD), int64) + scalar.cast(is_above, int64)

    def walk(part: Size, row: Size, group: list[Local]) -> None:
        places, steps = list(map(writer.variable, group[:TREES_AT_ONCE])), writer.variable(SizeValue(0))
        with writer.repeat(steps < group[Group.BLIND_STEPS]):
            for place in places:
                writer.assign(place, step(row, place))
            writer.assign(steps, steps + 1)
        with writer.repeat(steps < group[Group.DEPTH]):
            is_going = reduce(operator.or_, (field(place, Field.LEAF) for place in places)) < 0
            writer.assign(steps, scalar.select(is_going, steps + _STEPS_BETWEEN_LOOKS, group[Group.DEPTH]))
            with writer.when(is_going):
                for place in places * _STEPS_BETWEEN_LOOKS:
                    writer.assign(place, step(row, place))
        reached = (scalar.apply("maximum", scalar.cast(field(place, Field.LEAF), int64), 0) for place in places)
        found = [as_index(writer.variable(each)) for each in reached]
        with writer.loop(Order.PARALLEL, leaves.shape[1]) as (column,):
            total = writer.place(node.result, (part, row, as_index(group[Group.FIRST_TARGET]) + column))
            terms = [total, *(scalar.cast(writer.read(leaves, (leaf, column)), dtype) for leaf in found)]
            writer.assign(total, reduce(partial(scalar.apply, combiner), terms))

    with writer.loop(Order.PARALLEL, parts, ceil_div(count, _BLOCK_ROWS)) as (part, block):
        start, stop = SizeValue(block * _BLOCK_ROWS), SizeValue(minimum((block + 1) * _BLOCK_ROWS, count))
        with writer.counting(start, stop) as row, writer.loop(Order.PARALLEL, targets) as (column,):
            writer.assign(
                writer.place(node.result, (part, row, column)), scalar.literal(identity_of(combiner, dtype), dtype)
            )
        with writer.loop(Order.SERIAL, groups.shape[1]) as (number,):
            group = [writer.variable(writer.read(groups, (part, number, at))) for at in range(Group.WIDTH)]
            with writer.counting(start, stop) as row:
                walk(part, row, group)


# For each part of the groups and each row of integer keys, the leaves that the row reaches, combined in order.
# In float64, classes with equally many votes get equal totals however the trees are split, and so stay tied.
tree_totals = Op(
    name="tree_totals",
    kind=Kind.OPAQUE,
    contract=Contract(4, {"targets": POSITIVE, "combiner": one_of("add", "minimum", "maximum")}),
    infer=_infer,
    reference=_reference,
    lower=_lower,
    decompose=_require_sound_tables,
)

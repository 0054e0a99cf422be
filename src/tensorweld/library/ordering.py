"""Ranking elements, and keeping the best or the distinct ones. Every order is stable, and NaN is the largest value."""

from __future__ import annotations

from typing import NamedTuple

from tensorweld.ir.dtypes import Category, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.guards import require_between
from tensorweld.ops import logic, views
from tensorweld.ops.arithmetic import imag, real
from tensorweld.ops.creation import from_size, full, full_like, positions
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import along_axis, check_index, gather, nonzero, scatter
from tensorweld.ops.reductions import argmax
from tensorweld.ops.sequences import cumulative, shifted
from tensorweld.ops.sorting import argsort
from tensorweld.support.errors import ShapeError


def in_order(x: Value, order: Value, axis: int = -1) -> Value:
    """`take_along_axis`, with positions that are known to be in range."""
    return gather(x, *along_axis(x, order, views.normalize_axis(axis, x.rank)))


def ascending_order(x: Value) -> Value:
    """Along the last axis."""
    if not is_a(x.dtype, Category.COMPLEX):
        return argsort(x)
    # The least significant key goes first. Numbers with a NaN imaginary part come after those without.
    order = argsort(imag(x))
    for key in (real(x), astype(logic.isnan(real(x)), int64) * 2 + astype(logic.isnan(imag(x)), int64)):
        order = in_order(order, argsort(in_order(key, order)))
    return order


def descending_order(x: Value) -> Value:
    """Along the last axis. Flipping before and after keeps equal elements in their order."""
    last = x.rank - 1
    return from_size(x.shape[last] - 1) - views.flip(ascending_order(views.flip(x, last)), last)


def order_along(x: Value, axis: int, *, descending: bool = False) -> Value:
    rows = views.move_axis(x, axis, -1)
    return views.move_axis(descending_order(rows) if descending else ascending_order(rows), -1, axis)


def sort(x: Value, axis: int, *, descending: bool = False) -> tuple[Value, Value]:
    """The elements in order along an axis, and their positions."""
    order = order_along(x, axis, descending=descending)
    return in_order(x, order, axis), order


def at_rank(x: Value, rank: Size, axis: int) -> tuple[Value, Value]:
    """The element that so many others precede, and its position. The rank is in range, and the axis stays."""
    position = views.narrow(order_along(x, axis), axis, rank, 1)
    return in_order(x, position, axis), position


def top_k(x: Value, count: Size, axis: int = -1, *, largest: bool = True) -> tuple[Value, Value]:
    """The best elements along an axis, best first, and their positions."""
    axis = views.normalize_axis(axis, x.rank)
    message = ("top_k needs k from 0 to the axis's size, ", x.shape[axis], ", got ", count)
    require_between(count, 0, x.shape[axis], ShapeError, *message)
    if count == 1 and largest and is_a(x.dtype, Category.ORDERED):
        order = argmax(x, axis=axis)
    else:
        order = views.narrow(order_along(x, axis, descending=largest), axis, 0, count)
    return in_order(x, order, axis), order


# Equal elements


class Groups(NamedTuple):
    """Where each group first occurs in a vector, each element's group, and each group's size."""

    firsts: Value
    inverse: Value
    counts: Value


def starts_of_runs(x: Value, *, equal_nan: bool) -> Value:
    """Whether each element differs from the one before it along the last axis."""
    last = x.rank - 1
    previous = shifted(x, last, 0)
    differs = logic.not_equal(x, previous)
    if equal_nan:
        differs &= ~(logic.isnan(x) & logic.isnan(previous))
    return differs | logic.equal(positions(x.shape, last), 0)


def _run_numbers(is_start: Value) -> Value:
    return cumulative(astype(is_start, int64), axis=is_start.rank - 1, combiner="add") - 1


def runs(is_start: Value) -> Groups:
    """The groups of neighbours that begin at the true elements of a vector."""
    (starts,) = nonzero(is_start)
    bounds = views.concat(starts, full((1,), from_size(is_start.shape[0]), int64), axis=0)
    return Groups(starts, _run_numbers(is_start), views.narrow(bounds, 0, 1, starts.shape[0]) - starts)


def _unsorted(x: Value, order: Value) -> Value:
    """The inverse of `in_order`."""
    return scatter(full_like(x, 0), x, *along_axis(x, order, x.rank - 1), mode="set")


def distinct_values(vector: Value, *, equal_nan: bool) -> Groups:
    """The groups of equal elements, in ascending order."""
    order = ascending_order(vector)
    starts, numbers, counts = runs(starts_of_runs(in_order(vector, order), equal_nan=equal_nan))
    return Groups(gather(order, starts), _unsorted(numbers, order), counts)


def _by_appearance(groups: Groups) -> Groups:
    order = argsort(groups.firsts)
    inverse = check_index(groups.inverse, extent=order.shape[0], wraps=False)
    return Groups(gather(groups.firsts, order), gather(argsort(order), inverse), gather(groups.counts, order))


def _dense_ranks(x: Value) -> Value:
    """For each element, how many distinct values in its row are smaller."""
    order = argsort(x)
    return _unsorted(_run_numbers(starts_of_runs(in_order(x, order), equal_nan=True)), order)


def _lexical_keys(slices: Value) -> Value:
    """One number for each slice along the first axis, ordered as the slices are. Each round halves their width."""
    builder, count = current_builder(), slices.shape[0]
    width = builder.pin(symbolic.product(slices.shape[1:]))
    if width == 0:
        return full([count], 0, int64)
    columns = views.move_axis(views.reshape(slices, shape=(count, width)), 0, 1)
    while width > 1:
        ranks = views.concat(_dense_ranks(columns), full((1, count), 0, int64), axis=0)
        width = (width + 1) // 2
        major, minor = (views.narrow(ranks, 0, start, width, 2) for start in (0, 1))
        columns = major * from_size(count) + minor
    return views.flatten(columns)


def distinct_slices(x: Value, axis: int, *, equal_nan: bool, is_sorted: bool) -> Groups:
    """The groups of equal slices along an axis, in ascending order or else as they first appear."""
    groups = distinct_values(_lexical_keys(views.move_axis(x, axis, 0)), equal_nan=equal_nan)
    return groups if is_sorted else _by_appearance(groups)

"""Lists whose length, or the position that is read or written, only the run knows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow.branching import along_all_ways, fork, settled_within
from tensorweld.frontends.numpy.flow.forms import Array, Form, Number, options_of
from tensorweld.frontends.numpy.flow.items import Rows, rows_in
from tensorweld.frontends.numpy.flow.joining import Join
from tensorweld.frontends.numpy.flow.python_trace import Ended, python_trace
from tensorweld.frontends.numpy.lifting import as_size, as_value
from tensorweld.frontends.numpy.promotion import convert
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import DType, float64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least, equal, less
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops import logic
from tensorweld.ops.control import scan_along, with_row
from tensorweld.ops.creation import full
from tensorweld.ops.views import broadcast_to, concat, expand_dims, from_either_end, narrow, reshape, slice_range
from tensorweld.support.errors import IndexingError


def rows_of(items: Any, *others: Any) -> Rows:
    """The elements as rows, in a form that also covers the others."""
    join, rows = Join(None), rows_in(items)
    forms = [*([rows.form] if rows else map(join.form_of, items)), *map(join.form_of, others)]
    with python_trace().checker.own_checks():
        return join.as_rows(items, join.element_form(forms))


def repeated(item: Any, count: Size) -> list[Any]:
    """`[item] * count`."""
    rows, count = rows_of([item]), symbolic.maximum(count, 0)
    columns = tuple(broadcast_to(each, (count, *each.shape[1:])) for each in rows.columns)
    return [Rows(rows.form, columns, count)]


def _position(rows: Rows, index: Any) -> Size:
    trace, position = python_trace(), as_size(index)
    with trace.at_user_line() as builder:
        for fits in (less(position, rows.count), at_least(position, -rows.count)):
            builder.require(fits, IndexingError, "index ", position, " is out of range for a list of ", rows.count)
    return trace.tightened(from_either_end(position, rows.count))


def element(rows: Rows, position: Size) -> Any:
    if not options_of(rows.form):
        raise Ended  # The list is empty, so no run gets here.
    row = (reshape(narrow(each, 0, position, 1), shape=each.shape[1:]) for each in rows.columns)
    return Join(None).element(rows.form, row)


def read(items: Any, index: Any) -> Any:
    rows = rows_of(items)
    if type(index) is not slice:
        return element(rows, _position(rows, index))
    start, stop = (None if each is None else as_size(each) for each in (index.start, index.stop))
    step = 1 if index.step is None else int(index.step)
    first, count = slice_range(rows.count, start, stop, step)
    columns = tuple(narrow(each, 0, first, count, step) for each in rows.columns)
    return python_trace().born([Rows(rows.form, columns, count)])


def _store(items: list[Any], rows: Rows) -> None:
    python_trace().contents(items).set([rows])


def _with_row(rows: Rows, position: Size, item: Any) -> tuple[Value, ...]:
    return tuple(with_row(each, position, value) for each, value in zip(rows.columns, Join(None).row(rows.form, item)))


def write(items: list[Any], index: Any, item: Any) -> None:
    rows = rows_of(items, item)
    _store(items, replace(rows, columns=_with_row(rows, _position(rows, index), item)))


def append(items: list[Any], item: Any) -> None:
    rows = rows_of(items, item)
    if rows.room:
        columns = _with_row(rows, rows.count, item)
    else:
        pairs = zip(rows.columns, Join(None).row(rows.form, item))
        columns = tuple(concat(narrow(each, 0, 0, rows.count), expand_dims(new, [0]), axis=0) for each, new in pairs)
    _store(items, Rows(rows.form, columns, rows.count + 1, max(rows.room - 1, 0)))


def pop(items: list[Any], index: Any = -1) -> Any:
    rows = rows_of(items)
    position = _position(rows, index)
    found, rest = element(rows, position), replace(rows, count=rows.count - 1)
    if not (type(index) is int and index == -1):
        after = rows.count - position - 1
        pieces = ((narrow(each, 0, 0, position), narrow(each, 0, position + 1, after)) for each in rows.columns)
        rest = replace(rest, columns=tuple(concat(*each, axis=0) for each in pieces), room=0)
    _store(items, rest)
    return found


def popleft(items: Any) -> Any:
    return pop(items, 0)


def insert(items: Any, index: Any, item: Any) -> None:
    before, after = (read(items, each) for each in (slice(index), slice(index, None)))
    _store(items, joined(joined(before, [item]), after)[0])


def appendleft(items: Any, item: Any) -> None:
    insert(items, 0, item)


def reverse(items: Any) -> None:
    _store(items, read(items, slice(None, None, -1))[0])


def joined(first: Any, second: Any) -> list[Any]:
    """`first + second`."""
    join = Join(None)
    form = join.element_form(rows_of(each).form for each in (first, second))
    parts = [join.as_rows(each, form) for each in (first, second)]
    used = ([narrow(each, 0, 0, rows.count) for each in rows.columns] for rows in parts)
    return [Rows(form, tuple(concat(*pair, axis=0) for pair in zip(*used)), parts[0].count + parts[1].count)]


def unpacked(rows: Rows) -> list[Any]:
    """An ordinary list, with a guard on its length."""
    return [element(rows, position) for position in range(python_trace().pin(rows.count))]


def as_array(rows: Rows, dtype: DType | None = None, *, may_be_empty: bool = True) -> Any:
    """`np.array` of the list. Its dtype follows from the elements that there are, so it may depend on the run."""
    trace = python_trace()

    def made(value: Value) -> Tracer:
        return Tracer(trace, value, is_row_major=True)

    def stacked(wanted: DType) -> Tracer:
        if isinstance(rows.form, Number | Array):
            return made(convert(narrow(rows.columns[0], 0, 0, rows.count), wanted))
        return made(_mapped(rows, lambda item: OVERRIDES[np.asarray](item, wanted).value))

    def from_option(dtypes: list[DType], position: int, present: tuple[DType, ...] = ()) -> Any:
        least, most = (np.result_type(*each) for each in (present or dtypes[-1:], (*present, *dtypes[position:])))
        if position >= len(dtypes) - (not present) or len(set(dtypes)) == 1 or (present and least == most):
            return stacked(most)
        occurs = np.any(made(logic.equal(narrow(rows.columns[0], 0, 0, rows.count), position))).value  # type: ignore[attr-defined]
        rest = partial(from_option, dtypes, position + 1)
        return fork(occurs, partial(rest, (*present, dtypes[position])), partial(rest, present))

    def empty() -> Tracer:
        return made(full((0,), 0, dtype or float64))

    if not options_of(rows.form):
        return empty()
    dtypes = [dtype or _dtype_of(each) for each in options_of(rows.form)]
    if not may_be_empty or (
        set(dtypes) == {dtype or float64} and all(isinstance(it, Number) for it in options_of(rows.form))
    ):
        return from_option(dtypes, 0)
    return fork(trace.flag_of(equal(rows.count, 0)), empty, partial(from_option, dtypes, 0))


def _dtype_of(form: Form) -> DType:
    if isinstance(form, Number | Array):
        return form.dtype
    inner = getattr(form, "forms", None)
    return np.result_type(*map(_dtype_of, inner)) if inner else as_value(form.item).dtype  # type: ignore[union-attr]


def _mapped(rows: Rows, change: Any) -> Value:
    trace = python_trace()

    def step(*row: Value) -> list[Value]:
        item = Join(None).element(rows.form, row)
        return [along_all_ways(lambda: Tracer(trace, change(settled_within(item)))).value]

    used = [narrow(each, 0, 0, rows.count) for each in rows.columns]
    return scan_along(trace.builder, [], used, step, rows.count)[0]

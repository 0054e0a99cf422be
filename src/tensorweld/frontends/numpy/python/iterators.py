"""What `iter`, `next`, `zip`, `enumerate`, `reversed` and some of `itertools` are in a trace."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorweld.frontends.numpy.flow.branching import fork
from tensorweld.frontends.numpy.flow.items import MISSING, Choice, Interpreted, is_kind
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.lifting import as_size, is_python_int
from tensorweld.frontends.numpy.python import calling, natives, objects, operations, prelude
from tensorweld.frontends.numpy.python.iteration import (
    Counted,
    Generator,
    as_iterator,
    counted,
    is_counted,
    listed,
    pulled,
)
from tensorweld.frontends.numpy.tracer import traced_int
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import equal, less
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.support.errors import ShapeError


def _counting(count: Size | None, at: Callable[[Size], Any], kind: type) -> Any:
    return as_iterator(Counted(count, at, kind))


def iterate(items: Any) -> Any:
    if type(items) in (Counted, Generator) or hasattr(type(items), "__next__"):
        return items
    if (method := objects.users_method(items, "__iter__")) is not None:
        return calling.call(method, ())
    return pulled(items) if (found := counted(items)) is None else as_iterator(found)


def advance(iterator: Any, *default: Any) -> Any:
    """`next`."""
    trace = python_trace()
    if type(iterator) is Counted and iterator.region is trace.region and not iterator.is_used:
        count, at = iterator.count, iterator.at
        first = calling.call_prelude(
            prelude.first, Counted(1 if count is None else symbolic.minimum(count, 1), at), *default
        )
        iterator.count, iterator.at = None if count is None else count - 1, lambda position: at(position + 1)
        return first
    if type(iterator) in (Counted, Generator):
        return calling.call_prelude(prelude.first, iterator, *default)
    if objects.users_method(iterator, "__next__"):
        return calling.call_prelude(prelude.first, calling.call_prelude(prelude.drain, iterator), *default)
    natives.require_local(natives.for_library(iterator))
    if (item := natives.natively(lambda: natives.adopted(next(iterator, MISSING)))) is MISSING and not default:
        natives.throw(StopIteration())
    return default[0] if item is MISSING else item


def enumerated(iterable: Any, start: Any = 0) -> Any:
    if (found := counted(iterable)) is None:
        return calling.call_prelude(prelude.enumerated, iterable, start)
    first = as_size(start)
    return _counting(found.count, lambda at: (traced_int(python_trace(), first + at), found.at(at)), enumerate)


def _indexable(iterable: Any) -> Counted:
    if (found := counted(iterable)) is not None:
        return found
    items = iterable if type(iterable) in (list, tuple) else calling.call_prelude(prelude.to_list, iterable)
    return Counted(
        as_size(operations.length(items)), lambda at: operations.get_item(items, traced_int(python_trace(), at))
    )


def _is_lazy(iterable: Any) -> bool:
    """Whether to list it in advance could change what it gives, or never end."""
    is_users = objects.users_method(iterable, "__iter__") is not None
    return is_users or type(iterable) is Generator or hasattr(type(iterable), "__next__")


def zipped(*iterables: Any, strict: bool = False) -> Any:
    lazy = [at for at, each in enumerate(iterables) if _is_lazy(each)]
    if len(lazy) == 1 and type(iterables[lazy[0]]) is Generator and not strict:
        return _beside(iterables[: lazy[0]], iterables[lazy[0]], iterables[lazy[0] + 1 :])
    if lazy or not any(is_counted(each) or type(each) is Choice for each in iterables):
        return python_trace().born(zip(*map(pulled, iterables), strict=strict))
    found = _together(iterables, strict=strict)
    return _counting(found.count, found.at, zip)


def _together(iterables: tuple[Any, ...], *, strict: bool = False) -> Counted:
    found = list(map(_indexable, iterables))
    counts = [symbolic.maximum(each.count, 0) for each in found if each.count is not None]
    for other in counts[1:] if strict else ():
        message = ("zip() got ", counts[0], " and ", other, " values")
        natives.natively(partial(python_trace().builder.require, equal(counts[0], other), ShapeError, *message))
    return Counted(symbolic.minimum(*counts) if counts else None, lambda at: tuple(each.at(at) for each in found))


def _beside(before: tuple[Any, ...], generator: Generator, after: tuple[Any, ...]) -> Any:
    """The generator leads, and the others are read by position."""

    def row(others: Counted, position: Any) -> Any:
        has_more = others.count is None or python_trace().flag_of(less(as_size(position), others.count))
        return fork(has_more, lambda: others.at(as_size(position)), lambda: None, (python_trace().site, "zip"))

    rows = (Interpreted(partial(row, _together(each))) for each in (before, after))
    return calling.call_prelude(prelude.zipped_around, generator, *rows)


def backwards(iterable: Any) -> Any:
    if (method := objects.users_method(iterable, "__reversed__")) is not None:
        return calling.call(method, ())
    if not is_counted(iterable):
        items = iterable if is_kind(iterable, list) else tuple(listed(iterable))
        return python_trace().born(operations.get_item(items, at) for at in reversed(range(len(items))))
    found = _indexable(iterable)
    return _counting(found.count, lambda at: found.at(found.count - 1 - at), reversed)  # type: ignore[operator]


def product(*iterables: Any, repeat: int = 1) -> Any:
    if not any(map(is_counted, iterables)):
        return python_trace().born(itertools.product(*map(listed, iterables), repeat=repeat))
    found = list(map(_indexable, iterables)) * int(repeat)
    counts = [symbolic.maximum(each.count, 0) for each in found]  # type: ignore[arg-type]

    def at(position: Size) -> tuple[Any, ...]:
        steps = (symbolic.product(counts[axis + 1 :]) for axis in range(len(counts)))
        return tuple(each.at(position // step % count) for each, step, count in zip(found, steps, counts))

    return _counting(symbolic.product(counts), at, itertools.product)


def count_from(start: Any = 0, step: Any = 1) -> Any:
    if not (is_python_int(start) and is_python_int(step)):
        return calling.call_prelude(prelude.count_from, start, step)
    first, stride = as_size(start), as_size(step)
    return _counting(None, lambda at: traced_int(python_trace(), first + stride * at), itertools.count)


def repeated(item: Any, times: Any = None) -> Any:
    return _counting(None if times is None else as_size(times), lambda _: item, itertools.repeat)


def cycled(iterable: Any) -> Any:
    found = _indexable(tuple(listed(iterable)))
    return _counting(None if found.count else 0, lambda at: found.at(at % found.count), itertools.cycle)  # type: ignore[operator]

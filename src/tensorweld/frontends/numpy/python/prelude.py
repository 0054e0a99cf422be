"""Built-in functions that loop or decide, in plain Python. They are interpreted like the user's code."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np


class _NotGiven:
    pass


def to_list(items: Any = ()) -> list[Any]:
    return [item for item in items]  # noqa: C416


def to_numbers(vector: Any) -> list[Any]:
    return [element.item() for element in vector]


def extend(target: list[Any], items: Any) -> None:
    for item in items:
        target.append(item)


def total(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_of(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_of(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def contains(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item is wanted or item == wanted:
            return True
    return False


def extreme(is_max: bool, items: Any, key: Any = None, default: Any = _NotGiven) -> Any:
    best: Any = _NotGiven
    for item in items:
        rank = item if key is None else key(item)
        if best is _NotGiven or (rank > best[0] if is_max else rank < best[0]):
            best = rank, item
    if best is not _NotGiven:
        return best[1]
    if default is _NotGiven:
        raise ValueError(f"{'max' if is_max else 'min'}() arg is an empty sequence")
    return default


def first(items: Any, default: Any = _NotGiven) -> Any:
    for item in items:
        return item
    if default is _NotGiven:
        raise StopIteration
    return default


def fold(function: Any, items: Any, result: Any = _NotGiven) -> Any:
    for item in items:
        result = item if result is _NotGiven else function(result, item)
    if result is _NotGiven:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def drain(iterator: Any) -> Iterator[Any]:
    while True:
        try:
            item = iterator.__next__()
        except StopIteration:
            return
        yield item


def enumerated(items: Any, number: Any) -> Iterator[Any]:
    for item in items:
        yield number, item
        number += 1


def going_through(items: Any) -> Iterator[Any]:
    yield from items


def by_position(items: Any) -> Iterator[Any]:
    """How Python goes through an object that has only `__getitem__`."""
    for position in itertools.count():
        try:
            item = items[position]
        except IndexError:
            return
        yield item


def by_length(items: Any) -> Iterator[Any]:
    for position in range(len(items)):
        yield items[position]


def count_from(number: Any, step: Any) -> Iterator[Any]:
    while True:
        yield number
        number += step


def zipped_around(items: Any, before: Any, after: Any) -> Iterator[Any]:
    """The two functions give the other iterables' items at a position, or None past their end."""
    position = 0
    if (left := before(position)) is not None:
        for item in items:
            if (right := after(position)) is None:
                return
            yield (*left, item, *right)
            position += 1
            if (left := before(position)) is None:
                return


def with_progress(items: Any, bar: Any) -> Iterator[Any]:
    for item in items:
        yield item
        bar.update()
    bar.close()


def mapped(function: Any, *iterables: Any) -> Iterator[Any]:
    for items in zip(*iterables):
        yield function(*items)


def filtered(function: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if item if function is None else function(item):
            yield item


def position_of(items: Any, wanted: Any) -> int:
    for position, item in enumerate(items):
        if item is wanted or item == wanted:
            return position
    raise ValueError(f"{wanted!r} is not in list")


def bisect(is_right: bool, a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    hi = len(a) if hi is None else hi
    while lo < hi:
        middle = (lo + hi) // 2
        probe = a[middle] if key is None else key(a[middle])
        if (not x < probe) if is_right else probe < x:
            lo = middle + 1
        else:
            hi = middle
    return lo


def _rise(heap: list[Any], position: Any, item: Any) -> None:
    while position > 0 and item < heap[(position - 1) // 2]:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = item


def heap_push(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, item)


def heap_pop(heap: list[Any]) -> Any:
    """The gap at the root sinks to a leaf, and the last item rises from there. That leaves the list as `heapq` does."""
    last = heap.pop()
    if not heap:
        return last
    smallest, gap = heap[0], 0
    while 2 * gap + 1 < len(heap):
        child = 2 * gap + 1
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[gap], gap = heap[child], child
    _rise(heap, gap, last)
    return smallest


def with_indices(array: Any) -> Iterator[Any]:
    for index in np.ndindex(array.shape):
        yield index, array[index]


def from_iterator(items: Any, dtype: Any, count: Any = -1) -> Any:
    array = np.array(list(items), dtype)
    if count > len(array):
        raise ValueError("iterator too short")
    return array if count < 0 else array[:count].copy()


def from_function(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*np.indices(shape, dtype), **kwargs)


def in_order(items: Any, order_of: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    """`sorted`. Ties keep their order, also in reverse."""
    items = list(items)
    if reverse:
        items.reverse()
    ordered = [items[position] for position in order_of(items if key is None else [key(item) for item in items])]
    if reverse:
        ordered.reverse()
    return ordered


def picked(items: Any, positions: Any) -> list[Any]:
    return [items[position] for position in positions]


def attribute_at(item: Any, path: Any) -> Any:
    for name in path:
        item = getattr(item, name)
    return item


def attributes_at(paths: Any, item: Any) -> Any:
    return attribute_at(item, paths[0]) if len(paths) == 1 else tuple(attribute_at(item, path) for path in paths)


def entries_at(keys: tuple[Any, ...], item: Any) -> Any:
    return item[keys[0]] if len(keys) == 1 else tuple(item[key] for key in keys)


def method_result(name: str, args: Any, kwargs: Any, item: Any) -> Any:
    return getattr(item, name)(*args, **kwargs)


def property_or_hook(getter: Any, hook: Any, name: str) -> Any:
    try:
        return getter()
    except AttributeError:
        return hook(name)


def has_attribute(item: Any, name: str) -> bool:
    try:
        getattr(item, name)
    except AttributeError:
        return False
    return True


def attribute_or(item: Any, name: str, default: Any) -> Any:
    try:
        return getattr(item, name)
    except AttributeError:
        return default

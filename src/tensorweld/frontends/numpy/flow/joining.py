"""Finds the form that covers what several paths hold, turns each path's things into values, and those back into things.

At first an array that differs between the paths becomes a copy, which is linked to the arrays that it may be. If a
write then needs to know, the trace starts again and joins *exactly*: each array keeps its storage, and a tag says
which one a name means.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tensorweld.frontends.numpy.flow.forms import (
    NO_FORM,
    Array,
    Form,
    Listed,
    Number,
    Options,
    Parts,
    Same,
    can_be_listed,
    holder_among,
    options_of,
)
from tensorweld.frontends.numpy.flow.items import (
    NOTHING,
    Choice,
    Closure,
    Refused,
    Rows,
    Special,
    class_of,
    is_kind,
    rows_in,
)
from tensorweld.frontends.numpy.flow.parts import is_mutable, take_apart, within
from tensorweld.frontends.numpy.flow.places import Members
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.lifting import as_size, as_value
from tensorweld.frontends.numpy.stand_in import holds_stand_in
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.frontends.numpy.tracer import TracedInt, Tracer, traced_int
from tensorweld.ir.dtypes import SHORT_NAMES, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size, Sym, free
from tensorweld.library.splitting import stack
from tensorweld.ops.control import branch, is_same_size, scan_along
from tensorweld.ops.creation import from_size, number
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.logic import equal
from tensorweld.ops.views import broadcast_to, conform, narrow, reshape
from tensorweld.support.errors import TracingError

KEEP_ARGUMENTS = ("keep arguments",)  # The lesson that a list must hold the caller's very arrays.


class Leaf(NamedTuple):
    """`sources` are the storages whose contents the value may be."""

    value: Value
    sources: tuple[Storage, ...] = ()


def _zeros(shape: Sequence[Size | None], dtype: Any) -> Leaf:
    sizes = [0 if size is None else symbolic.maximum(size, 0) for size in shape]
    return Leaf(broadcast_to(number(0, dtype), sizes))


class Join:
    """One meeting of paths. Make it outside their regions."""

    def __init__(self, site: Hashable) -> None:
        self.trace = trace = python_trace()
        self.lesson = ("exact", site)
        self._object_lesson = ("objects", site)
        self._is_listing = False
        self.is_exact = self.lesson in trace.lessons or not trace.exact_regions.isdisjoint(trace.builder.open_regions)
        self._regions = set(trace.builder.open_regions)
        self._symbols = trace.builder.symbol_names()
        self._tokens: dict[int, Hashable] = {}
        self._shared: dict[Hashable, Any] = {}

    def is_outer(self, storage: Storage) -> bool:
        return storage.region in self._regions

    def outer_size(self, size: Size) -> Size | None:
        builder = self.trace.builder
        is_outer = all(each.name in self._symbols or builder.is_known_on_entry(each) for each in free(size))
        return builder.resolve(size) if is_outer else None

    # From things to forms

    def take_up(self, items: dict[Any, Any]) -> None:
        """Starts on one path. What the path made and holds twice gets a token, named after its first holder."""
        found = [
            (id(each.storage if type(each) is Tracer else each), (id(place), position))
            for place, item in items.items()
            for position, each in enumerate(filter(self._has_identity, self._made_within(item)))
        ]
        counts = Counter(identity for identity, _ in found)
        self._tokens = {identity: token for identity, token in reversed(found) if counts[identity] > 1}

    def _made_within(self, item: Any) -> Iterator[Any]:
        for part in within(item, lambda each: not self._is_old(each)):
            is_view = self.is_exact and type(part) is Tracer and part.recipe and not self._is_old(part)
            yield from self._made_within(part.recipe) if is_view else (part,)

    def _has_identity(self, item: Any) -> bool:
        is_array = self.is_exact and type(item) is Tracer and not item.is_scalar
        return (is_array or is_mutable(item)) and not self._is_old(item)

    def _is_old(self, item: Any) -> bool:
        if type(item) is Closure:
            return item.source is not None or all(each.region in self._regions for each in item.cells.values())
        if hasattr(type(item), "region"):
            return item.region in self._regions
        has_parts = is_mutable(item) or take_apart(item) is None
        return has_parts and type(item) not in (Members, Choice) and self.trace.birthplace(item) in self._regions

    def form_of(self, item: Any) -> Form:
        if item is NOTHING:
            return NO_FORM
        if type(item) is Choice:
            return reduce(self.covering, map(self.form_of, item.options))
        if type(item) is TracedInt and not isinstance(item.size, Sym):
            return Same(item.size)
        if self._is_old(item):
            return Same(item)
        if type(item) is Tracer and self.is_exact and item.lens:
            return self.form_of(item.recipe) if item.recipe else Same(self._refused(item))
        return self._opened(item) or Same(self._refused(item))

    @staticmethod
    def _refused(item: Any) -> Refused:
        return Refused(f"this {class_of(item).__name__} was made in a branch or loop, and cannot be used after it")

    def _opened(self, item: Any, *, is_linked: bool = False) -> Form | None:
        """A form that also covers other things of the item's kind."""
        if type(item) is Tracer and not item.is_scalar:
            value = item.typed()
            shape = tuple(map(self.outer_size, value.shape))
            return Array(value.dtype, shape, item.is_row_major, item.is_writable, self._tokens.get(id(item.storage)))
        if type(item) is Tracer:
            return Number(item.dtype, item.is_weak)
        if type(item) is TracedInt or (type(item) is int and item.bit_length() < 64):
            return Number(int64, True, bool(self.trace.truth_of(at_least(as_size(item), 0))))
        if type(item) in (bool, float, complex) or (is_kind(item, np.generic) and item.dtype in SHORT_NAMES):
            return Number(np.asarray(item).dtype, not is_kind(item, np.generic))
        self.trace.world.fill(item)
        if rows := rows_in(item):
            return Listed(type(item), self._within_reach(rows.form), rows.room, self._tokens.get(id(item)), is_linked)
        if (found := take_apart(item)) is None:
            return None
        return Parts(found[0], tuple(map(self.form_of, found[1])), self._tokens.get(id(item)), is_linked)

    def _within_reach(self, element: Form) -> Form:
        """The form of a list's elements, which may mention things from inside the region."""
        match element:
            case Same(item):
                return self.form_of(item)
            case Array() if None in map(self.outer_size, element.shape):  # type: ignore[arg-type]
                raise _unlistable()
            case Parts() | Options():
                forms = tuple(map(self._within_reach, element.forms))
                return self.element_form(forms) if type(element) is Options else replace(element, forms=forms)
        return element

    def covering(self, first: Form, second: Form) -> Form:
        options = list(options_of(first))
        for new in options_of(second):
            for position, old in enumerate(options):
                if (met := self._meet(old, new)) is not None:
                    options[position] = met
                    break
            else:
                options.append(new)
        options.sort(key=lambda each: each != Same(None))  # So that a tag mostly stays as it is.
        return options[0] if len(options) == 1 else Options(tuple(options))

    def _widened(self, form: Form, other: Form) -> Form | None:
        if not isinstance(form, Same):
            return form
        is_array = type(form.item) is Tracer and not form.item.is_scalar
        if is_mutable(form.item):
            may_copy = (
                not self.is_exact
                and self._object_lesson not in self.trace.lessons
                and isinstance(other, Parts | Listed)
            )
            return self._opened(form.item, is_linked=True) if may_copy else None
        is_kept = self._is_listing and KEEP_ARGUMENTS in self.trace.lessons and self.trace.world.is_given(form.item)
        return None if is_array and (self.is_exact or is_kept) else self._opened(form.item)

    def _meet(self, old: Form, new: Form) -> Form | None:
        """One form for both, if they need no tag."""
        if old == new:
            return old
        a: Any = self._widened(old, new)
        b: Any = self._widened(new, old)
        a, b = (_unshared(each) if self._is_listing else each for each in (a, b))
        if a is None or b is None or getattr(a, "token", None) != getattr(b, "token", None):
            return None
        if type(a) is type(b) is Number and (a.dtype, a.is_weak) == (b.dtype, b.is_weak):
            return replace(a, is_natural=a.is_natural and b.is_natural)
        if type(a) is type(b) is Array and (a.dtype, len(a.shape)) == (b.dtype, len(b.shape)):
            sizes = [
                x if x is not None and y is not None and is_same_size(x, y) else None for x, y in zip(a.shape, b.shape)
            ]
            shape = self.trace.builder.resolve(tuple(sizes))
            return Array(a.dtype, shape, a.is_row_major and b.is_row_major, a.is_writable and b.is_writable, a.token)
        if type(a) is type(b) is Parts and a.outline == b.outline and len(a.forms) == len(b.forms):
            return Parts(a.outline, tuple(map(self.covering, a.forms, b.forms)), a.token, a.is_linked or b.is_linked)
        return self._meet_lists(a, b)

    def _meet_lists(self, a: Any, b: Any) -> Form | None:
        cls = _list_class(a)
        if cls is None or cls is not _list_class(b):
            return None
        element = self.element_form(form for each in (a, b) for form in _element_forms(each))
        if not can_be_listed(element):
            return None
        is_as_it_was = all(type(each) is Listed and each.element == element for each in (a, b))
        return Listed(cls, element, min(a.room, b.room) if is_as_it_was else 0, a.token, a.is_linked or b.is_linked)

    @contextmanager
    def _copying(self) -> Iterator[None]:
        """The arrays in a list are always copies."""
        outer, self.is_exact, self._is_listing = (self.is_exact, self._is_listing), False, True
        yield
        self.is_exact, self._is_listing = outer

    def element_form(self, forms: Iterable[Form]) -> Form:
        """What covers the elements of a list."""
        with self._copying():
            return reduce(self.covering, map(_unshared, forms), NO_FORM)

    # From things to values

    def leaves(self, form: Form, item: Any) -> list[Leaf]:
        """With `NOTHING`, or for an option that is not taken, they are zeros."""
        if type(item) is Choice or isinstance(form, Options):
            return self._tagged_leaves(form, item)
        if isinstance(form, Same):
            return []
        if isinstance(form, Number):
            return [Leaf(number(0, form.dtype) if item is NOTHING else astype(as_value(item), form.dtype))]
        if isinstance(form, Array):
            if item is NOTHING:
                return [_zeros(form.shape, form.dtype)]
            value = item.value
            shape = [own if size is None else size for size, own in zip(form.shape, value.shape)]
            return [Leaf(conform(value, shape, "a size changed"), (item.storage,))]
        if item is not NOTHING and form.is_linked and self._is_old(item):
            self.trace.linked_objects[id(item)] = item, self._object_lesson
        if isinstance(form, Listed):
            rows = self.as_rows([] if item is NOTHING else item, form.element)
            return [Leaf(from_size(rows.count)), *map(Leaf, rows.columns)]
        found = None if item is NOTHING else take_apart(item.recipe if type(item) is Tracer else item)
        parts = found[1] if found else [NOTHING] * len(form.forms)
        return [leaf for inner, part in zip(form.forms, parts) for leaf in self.leaves(inner, part)]

    def _tagged_leaves(self, form: Form, item: Any) -> list[Leaf]:
        forms, options = options_of(form), item.options if type(item) is Choice else (item,)
        targets = {at: self._position(forms, each) for at, each in enumerate(options) if each is not NOTHING}
        tag = number(next(iter(targets.values()), 0), int64)
        for at, target in list(targets.items())[1:]:
            tag = select(equal(item.tag, at), number(target, int64), tag)
        if len(targets) > 1 and all(at == target for at, target in targets.items()):
            tag = item.tag
        leaves = [Leaf(tag)] if len(forms) > 1 else []
        holder, held = holder_among(forms), item.number if type(item) is Choice else None
        for position, inner in enumerate(forms):
            if position == holder and held is not None and held.dtype == inner.dtype:  # type: ignore[union-attr]
                leaves += self.leaves(inner, held)
            else:
                leaves += self._picked(
                    inner, item, [at for at, target in targets.items() if position in (target, holder)]
                )
        return leaves

    def _position(self, forms: Sequence[Form], item: Any) -> int:
        if len(forms) == 1:
            return 0
        own = self.form_of(item)
        return next(at for at, each in enumerate(forms) if self._meet(each, own) is not None)

    def _picked(self, form: Form, item: Any, positions: Sequence[int]) -> list[Leaf]:
        """The leaves of whichever of these options the item's tag names."""
        if len(positions) <= 1:
            options = item.options if type(item) is Choice else (item,)
            return self.leaves(form, options[positions[0]] if positions else NOTHING)
        sides: list[list[Leaf]] = []

        def side(chosen: Sequence[int]) -> list[Value]:
            sides.append(self._picked(form, item, chosen))
            return [leaf.value for leaf in sides[-1]]

        if isinstance(form, Same):
            return []
        values = branch(equal(item.tag, positions[0]), partial(side, positions[:1]), partial(side, positions[1:]))
        return [Leaf(value, a.sources + b.sources) for value, a, b in zip(values, *sides)]

    def row(self, element: Form, item: Any) -> list[Value]:
        """The values of one element of a list."""
        with self._copying():
            leaves = self.leaves(element, item)
        for storage in (each for leaf in leaves for each in leaf.sources):
            for other, lesson in storage.links.items() if KEEP_ARGUMENTS in self.trace.lessons else ():
                self.trace.reconsider(lesson if other.is_callers else None)
            for each in [storage, *storage.links]:
                each.link(self.trace.listed, None)
        return [leaf.value for leaf in leaves]

    def as_rows(self, items: Any, element: Form) -> Rows:
        """A list's elements in this form, which covers them."""
        if not can_be_listed(element):
            raise _unlistable()
        if (
            isinstance(element, Number)
            and items
            and not holds_stand_in(items)
            and not any(is_kind(it, Special) for it in items)
        ):
            return Rows(element, (self.trace.constant(np.array(items, element.dtype)),), len(items))
        if (rows := rows_in(items)) is None:
            columns = [stack(each, 0) for each in zip(*(self.row(element, item) for item in items))]
            empty = (_zeros((0, *each.value.shape), each.value.dtype).value for each in self.leaves(element, NOTHING))
            return Rows(element, tuple(columns if items else empty), len(items))
        if rows.form == element:
            return rows
        if not options_of(rows.form):
            return self.as_rows([], element)
        used = [narrow(each, 0, 0, rows.count) for each in rows.columns]

        def converted(*row: Value) -> list[Value]:
            inner = Join(None)
            return inner.row(element, inner.element(rows.form, row))

        return Rows(element, scan_along(self.trace.builder, [], used, converted, rows.count), rows.count)

    # From values to things

    def things(self, forms: Iterable[Form], values: Iterable[Value]) -> tuple[list[Any], list[Storage | None]]:
        """A thing for each form, and for each value the storage that holds it, if it is an array's."""
        self._shared = {}
        storages: list[Storage | None] = []
        remaining = iter(values)

        def take(holder: Callable[[Value], Storage] | None = None) -> Any:
            value = next(remaining)
            storages.append(holder(value) if holder else None)
            return storages[-1] or value

        return [self._thing(form, take) for form in forms], storages

    def element(self, form: Form, row: Iterable[Value]) -> Any:
        """One element of a list."""
        (item,), storages = self.things([form], row)
        for storage in filter(None, storages):
            storage.refusal = "an array in a list whose length depends on the run cannot be written; write to a .copy()"
        return item

    def _thing(self, form: Form, take: Callable[..., Any]) -> Any:
        trace = self.trace
        if isinstance(form, Same):
            return form.item
        if isinstance(form, Options):
            if not form.forms:
                return NOTHING
            tag, options = take(), tuple(self._thing(each, take) for each in form.forms)
            return Choice(tag, options, None if (holder := holder_among(form.forms)) is None else options[holder])
        if isinstance(form, Number):
            if form.is_weak and form.dtype == int64:
                return traced_int(trace, self._size(take(), 0 if form.is_natural else None))
            return Tracer(trace, take(), is_scalar=True, is_weak=form.is_weak)
        if isinstance(form, Array):
            order = tuple(range(len(form.shape))) if form.is_row_major else None
            storage = take(partial(Storage, trace, order=order))
            made = Tracer(trace, storage, is_row_major=form.is_row_major, is_writable=form.is_writable)
        elif isinstance(form, Listed):
            count, columns = self._size(take(), 0), tuple(take() for _ in range(width(form.element)))
            made = trace.born(form.cls([Rows(form.element, columns, count, form.room)]))
        else:
            made = trace.born(form.outline([self._thing(each, take) for each in form.forms]))
        if not isinstance(form, Array) and form.is_linked:
            trace.linked_objects[id(made)] = made, self._object_lesson
        return made if form.token is None else self._shared.setdefault(form.token, made)

    def _size(self, value: Value, lower: int | None) -> Size:
        # A size that is read straight from a parameter would be kept even if nothing uses it.
        return self.trace.builder.define_size(reshape(value, shape=()), "number", lower=lower)


def _unshared(form: Any) -> Any:
    """Of a copy."""
    if isinstance(form, Parts | Options):
        return replace(form, forms=tuple(map(_unshared, form.forms)))
    return replace(form, token=None) if isinstance(form, Array) else form


def _list_class(form: Form) -> type | None:
    if isinstance(form, Parts):
        cls = form.outline.details[0] if form.outline.details else None
        return cls if cls in (list, Members) else None
    return form.cls if isinstance(form, Listed) else None


def _element_forms(form: Parts | Listed) -> Sequence[Form]:
    return form.forms if isinstance(form, Parts) else [form.element]


def width(form: Form) -> int:
    """How many values carry it."""
    if isinstance(form, Parts | Options):
        return sum(map(width, form.forms)) + (isinstance(form, Options) and bool(form.forms))
    return 1 + width(form.element) if isinstance(form, Listed) else int(not isinstance(form, Same))


def _unlistable() -> TracingError:
    return python_trace().refusal(
        "the length of this list depends on the run, so its elements must be numbers, arrays of one shape, or "
        "tuples of those"
    )


def link_copies(storages: Sequence[Storage | None], leaves: Sequence[Leaf], join: Join, lesson: Hashable) -> None:
    """Links what was made from one path's leaves to the older arrays that it may be, and to each other."""
    copies = [(storage, leaf.sources) for storage, leaf in zip(storages, leaves) if storage and leaf.sources]

    def reach(sources: Sequence[Storage], own: Hashable) -> dict[Storage, Hashable]:
        """If this join is exact already, a doubt that remains is an earlier one's."""
        is_news = own not in join.trace.lessons and not (join.is_exact and own == join.lesson)
        found = {each: own if is_news and its else its for source in sources for each, its in source.links.items()}
        return found | dict.fromkeys(sources, own)

    for storage, sources in copies:
        for each, reason in reach(sources, lesson).items():
            if join.is_outer(each):
                storage.link(each, reason)
        near = reach(sources, join.lesson)
        for other, others_sources in copies:
            for each in (each for each in others_sources if each in near):
                if not (join.is_exact and each in sources):  # Those have one token, or are never both in use.
                    storage.link(other, near[each])

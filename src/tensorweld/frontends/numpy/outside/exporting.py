"""From what a trace holds to values of the graph, and to a function that makes the real thing from their arrays.

Those functions outlive the trace, and keep nothing of it alive.
"""

from __future__ import annotations

import copy
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinMethodType, CellType, FunctionType
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow import forms
from tensorweld.frontends.numpy.flow.items import (
    MISSING,
    Choice,
    Closure,
    Deferred,
    Handle,
    HandleMethod,
    Refused,
    Rows,
    Special,
    TracedRange,
    class_of,
    is_kind,
    rows_in,
)
from tensorweld.frontends.numpy.flow.joining import KEEP_ARGUMENTS
from tensorweld.frontends.numpy.flow.parts import is_mutable, take_apart, within
from tensorweld.frontends.numpy.flow.places import Place
from tensorweld.frontends.numpy.functions.arrays.shaping import flat
from tensorweld.frontends.numpy.lifting import as_size
from tensorweld.frontends.numpy.outside.libraries import assigns_outside
from tensorweld.frontends.numpy.outside.shadows import Shadows
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.frontends.numpy.tracer import Recipe, TracedInt, Tracer
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Sym
from tensorweld.ops.creation import from_size
from tensorweld.ops.views import narrow
from tensorweld.runtime.arguments import as_array
from tensorweld.runtime.function import OBJECTS
from tensorweld.support.errors import TracingError

Getter = Callable[[Sequence[Any]], Any]


def _constant(item: Any) -> Getter:
    return lambda _: item


def _scalar(position: int, reused: set[int]) -> Getter:
    """One that overwrites a donated array is that array, which can then be donated again."""

    def get(outputs: Sequence[Any]) -> Any:
        return (
            outputs[position][()]
            if type(outputs[position]) is np.ndarray and position not in reused
            else outputs[position]
        )

    return get


def _cell(item: Any) -> CellType:
    return CellType() if item is MISSING else CellType(item)


def _function(code: Any, module: dict[str, Any], defaults: Any, named: Any, cells: Any) -> Any:
    function = FunctionType(code, module, code.co_name, defaults, cells)
    function.__kwdefaults__ = named
    return function


class Exporter:
    """With `keeps_identity`, an array of the caller's is that array. Without, it is a copy of what it holds now.

    With `shows_containers`, so are the caller's lists and dicts. Unless it `is_final`, the run goes on afterwards.
    """

    def __init__(
        self, world: Shadows, *, keeps_identity: bool, shows_containers: bool = False, is_final: bool = True
    ) -> None:
        self._world, self._keeps_identity, self._shows_containers = world, keeps_identity, shows_containers
        self._is_final = is_final
        self._cells: dict[Place, Deferred] = {}
        self._open: set[int] = set()
        self.values: list[Value] = []
        self.positions: dict[Storage, int] = {}  # Of whole arrays.
        self.new_arrays: dict[int, Tracer] = {}
        self.kept: set[Storage] = set()  # The caller's arrays that are handed back, whole or in part.
        self.reused: set[int] = set()  # The results that take the memory of donated arrays.
        self._getters: dict[int, tuple[Any, Getter]] = {}
        self._counts: Counter[int] = Counter()
        self._whole: set[Storage] = set()

    def position(self, value: Value) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def getter(self, item: Any) -> Getter:
        found = list(within(item, lambda each: not self._is_real(each)))
        self._counts = Counter(id(each) for each in found if is_mutable(each) and not self._is_real(each))
        arrays = {id(each): each for each in found if type(each) is Tracer}.values()
        uses = Counter(each.storage for each in arrays)
        self._whole = {each.storage for each in arrays if not each.lens or uses[each.storage] > 1}
        if self._keeps_identity:
            self._require_known_objects(found)
        get = self._add(item)
        is_shared = any(count > 1 for count in self._counts.values())
        return (lambda outputs: get([*outputs, {}])) if is_shared else get

    def _require_known_objects(self, found: Sequence[Any]) -> None:
        """A copy that stands for the caller's object, or for another result, would not be that object."""
        trace = self._world.trace
        leaving = {id(each) for each in found if is_mutable(each)}
        for key in leaving & trace.linked_objects.keys():
            _, lesson = trace.linked_objects[key]
            twins = (each for other, (each, its) in trace.linked_objects.items() if its == lesson and other != key)
            if lesson[0] == "objects" and any(id(each) in leaving or self._world.is_shadow(each) for each in twins):  # type: ignore[index]
                trace.reconsider(lesson)

    def _is_real(self, item: Any) -> bool:
        return self._world.is_shadow(item) and not (self._shows_containers and is_kind(item, list | dict))

    def _add(self, item: Any) -> Getter:
        if id(item) not in self._getters:
            if id(item) in self._open:
                raise TracingError("objects that refer to each other cannot be made in a compiled function")
            self._open.add(id(item))
            get = self._new_getter(item)
            self._open.remove(id(item))
            if self._counts[key := id(item)] > 1:
                get = _remembering(get, key)
            self._getters[key] = item, get
        return self._getters[id(item)][1]

    def _object(self, slot: int) -> Getter:
        return lambda _: OBJECTS.get()[slot]

    def _new_getter(self, item: Any) -> Getter:
        world, kind = self._world, type(item)
        if kind is Tracer:
            return self._array(item)
        if kind is TracedInt:
            size = world.trace.fitting(as_size(item))
            return self._number(from_size(size)) if isinstance(size, Sym) else _constant(size)
        if kind is Choice:
            tag, options = self.position(item.tag), list(map(self._option, item.options))
            return lambda outputs: options[int(outputs[tag])](outputs)
        if kind is Recipe:
            return self._view(item)
        if kind is Handle:
            return self._object(item.slot)
        if (source := world.source_of(item)) is not None and (kind is Closure or self._is_real(item)):
            return self._object(world.slot(source))
        if (call := self._as_call(item)) is not None:
            function, args, kwargs = map(self._add, (call.function, call.args, call.kwargs))
            return lambda outputs: function(outputs)(*args(outputs), **kwargs(outputs))
        world.fill(item)
        world.trace.require_known_order(item)
        if kind is set and any(map(world.source_of, within(tuple(item)))):
            return self._add(Deferred(set, (tuple(item),)))
        if rows := rows_in(item):
            return self._rows(rows)
        if (found := take_apart(item)) is not None and (world.is_shadow(item) or not _is_foreign(world, item)):
            return self._parts(*found)
        if kind is Refused or issubclass(kind, Special) or hasattr(kind, "__next__"):
            raise TracingError(
                item.reason
                if kind is Refused
                else f"a {class_of(item).__name__} cannot leave a compiled function; make it a list"
            )
        return (lambda _: copy.copy(item)) if kind in (np.ndarray, bytearray) else _constant(item)

    def _option(self, item: Any) -> Getter:
        return item.refuse if type(item) is Refused else self._add(item)

    def _as_call(self, item: Any) -> Deferred | None:
        if type(item) is HandleMethod:
            return Deferred(getattr, (item.handle, item.name))
        if type(item) is BuiltinMethodType and is_mutable(item.__self__):
            return Deferred(getattr, (item.__self__, item.__name__))
        if type(item) is TracedRange:
            return Deferred(range, (item.start, item.stop, item.step))
        if type(item) is Closure:
            if not self._is_final and assigns_outside(item.code):
                raise TracingError(f"{item.code.co_name} assigns to a variable of the function; return the new value")
            free = tuple(self._cell(item.cells[name]) for name in item.code.co_freevars)
            return Deferred(
                lambda *rest, code=item.code, module=item.module: _function(code, module, *rest),
                (*item.defaults(), free),
            )
        return item if type(item) is Deferred else None

    def _cell(self, place: Place) -> Any:
        """Functions that share a variable still do."""
        if shadow := self._world.shadows.get(id(place.owner)):
            return Handle(self._world.slot(shadow.source))
        cell = self._cells.setdefault(place, Deferred(_cell, (place.get(),)))
        self._counts[id(cell)] = 2
        return cell

    def _parts(self, outline: Any, parts: Sequence[Any]) -> Getter:
        order = list(range(len(parts)))
        if any(map(self._world.source_of, within(outline.keys))):
            real_keys, values = self._add(outline.keys), self._add(tuple(parts))
            bare = outline.with_keys(())
            return lambda outputs: bare.with_keys(real_keys(outputs))(values(outputs))
        if (keys := outline.keys) and len(set(map(type, keys))) == 1 and type(keys[0]) in (str, int):
            order.sort(key=keys.__getitem__)  # Donated arrays pair with results by key.
        getters = [get for _, get in sorted((at, self._add(parts[at])) for at in order)]
        if outline.details == (tuple,):
            return lambda outputs: tuple([get(outputs) for get in getters])
        return lambda outputs: outline([get(outputs) for get in getters])

    def _number(self, value: Value) -> Getter:
        position = self.position(value)
        return lambda outputs: outputs[position].item()

    def _array(self, array: Tracer) -> Getter:
        storage, inputs = array.storage, self._world.inputs
        if array.is_weak:
            return self._number(array.value)
        if array.is_scalar:
            self.new_arrays[position := self.position(array.value)] = array
            return _scalar(position, self.reused)
        if self._keeps_identity:
            storage.require_clear()
            self._require_known_identity(storage)
            if storage in inputs.arrays:
                self.kept.add(storage)
            if id(array) in inputs.givens and (storage not in self.positions or inputs.arrays[storage].members):
                return self._object(self._world.slot(inputs.givens[id(array)][1]))
            if array.recipe and array.recipe.traced is not flat and self._has_real_base(storage):
                return self._add(array.recipe)
        if not array.lens and storage in self.positions:
            return operator.itemgetter(self.positions[storage])
        self.new_arrays[position := self.position(array.value)] = array
        if not array.lens:
            self.positions[storage] = position
        return operator.itemgetter(position)

    def _view(self, recipe: Recipe) -> Getter:
        """NumPy makes it from the real array, by the calls that the function made. There may be hundreds."""
        steps = []
        while True:
            args = (*recipe.args, *recipe.kwargs.values())
            at = next(at for at, each in enumerate(args) if _is_array(each))
            others = self._add(tuple(None if position == at else each for position, each in enumerate(args)))
            steps.append((recipe.plain, recipe.index, tuple(recipe.kwargs), at, others))
            if type(inner := getattr(args[at], "recipe", args[at])) is not Recipe or inner.traced is flat:
                break
            recipe = inner
        base = self._add(args[at])

        def view(outputs: Sequence[Any]) -> Any:
            made = as_array(base(outputs))
            for function, index, names, at, others in reversed(steps):
                given = list(others(outputs))
                given[at], count = made, len(given) - len(names)
                made = function(*given[:count], **dict(zip(names, given[count:])))
                made = made if index is None else made[index]
            return made

        return view

    def _has_real_base(self, storage: Storage) -> bool:
        inputs = self._world.inputs
        return (
            inputs.is_on_host(storage)
            if storage in inputs.arrays
            else storage in self._whole and not storage.is_callers
        )

    def _require_known_identity(self, storage: Storage) -> None:
        """A copy that stands for the caller's array, or for another result, would not be that array."""
        inputs = self._world.inputs
        for other, lesson in storage.links.items() if storage not in inputs.arrays and not storage.is_copy else ():
            if other in self._whole or (other in inputs.arrays and not inputs.arrays[other].label.is_donated):
                self._world.trace.reconsider(lesson if not other.is_copy else None)

    def _rows(self, rows: Rows) -> Getter:
        if self._keeps_identity and _has_arrays(rows.form):
            self._require_no_listed_views()
        count = self.position(from_size(rows.count))
        columns = iter([self.position(narrow(each, 0, 0, rows.count)) for each in rows.columns])
        elements = self._elements(rows.form, columns)
        return lambda outputs: elements(outputs, int(outputs[count]))

    def _require_no_listed_views(self) -> None:
        """The arrays in such a list are copies, unless a lesson has said which of the caller's to keep apart."""
        trace = self._world.trace
        shared = [each for each in trace.listed.links if each in self._world.inputs.arrays]
        if shared:
            trace.reconsider(KEEP_ARGUMENTS)
            raise trace.refusal(
                "a list whose length depends on the run cannot return a view of the caller's array; put a .copy() in it"
            )

    def _elements(self, form: forms.Form, columns: Iterator[int]) -> Callable[[Sequence[Any], int], list[Any]]:
        if isinstance(form, forms.Same):
            get = self._option(form.item)
            return lambda outputs, count: [get(outputs) for _ in range(count)]
        if isinstance(form, forms.Number | forms.Array):
            at, is_weak = next(columns), isinstance(form, forms.Number) and form.is_weak
            return lambda outputs, _: as_array(outputs[at]).tolist() if is_weak else list(as_array(outputs[at]))
        assert not isinstance(form, forms.Listed)
        tags = next(columns) if isinstance(form, forms.Options) and form.forms else None
        inner, outline = [self._elements(each, columns) for each in form.forms], getattr(form, "outline", None)

        def elements(outputs: Sequence[Any], count: int) -> list[Any]:
            lists = [each(outputs, count) for each in inner]
            if tags is not None:
                return [lists[tag][at] for at, tag in enumerate(as_array(outputs[tags]))]
            return [_finished(outline([each[at] for each in lists])) for at in range(count)] if outline else []

        return elements


def _is_array(item: Any) -> bool:
    return type(item) in (Choice, Recipe) or (type(item) is Tracer and not item.is_scalar)


def _has_arrays(form: forms.Form) -> bool:
    return isinstance(form, forms.Array) or any(map(_has_arrays, getattr(form, "forms", ())))


def _finished(item: Any) -> Any:
    return item.function(*item.args, **item.kwargs) if type(item) is Deferred else item


def _is_foreign(world: Shadows, item: Any) -> bool:
    """An object that a library keeps, such as a function with attributes, is not copied."""
    return callable(item) and is_mutable(item) and not world.trace.is_born(item)


def _remembering(get: Getter, key: int) -> Getter:
    """The last of the outputs is a dict, for the objects that occur twice."""

    def once(outputs: Sequence[Any]) -> Any:
        if key not in outputs[-1]:
            outputs[-1][key] = get(outputs)
        return outputs[-1][key]

    return once

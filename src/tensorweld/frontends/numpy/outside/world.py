"""Hands the trace's writes to the caller's world: at the end of a call, or at the moment when it fails."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType
from typing import Any, NoReturn

import numpy as np

from tensorweld.backends.arrays.copying import overwrite
from tensorweld.backends.arrays.device_array import DeviceArray
from tensorweld.frontends.numpy.flow.items import MISSING, NOTHING, UNTOUCHED, Deferred, Handle, class_of
from tensorweld.frontends.numpy.flow.places import Contents, Entry, Item
from tensorweld.frontends.numpy.flow.python_trace import PythonTrace
from tensorweld.frontends.numpy.outside import float_errors
from tensorweld.frontends.numpy.outside.exporting import Exporter, Getter
from tensorweld.frontends.numpy.outside.inputs import Inputs
from tensorweld.frontends.numpy.outside.reading import Reading, Source
from tensorweld.frontends.numpy.outside.shadows import Additions, Shadows
from tensorweld.frontends.numpy.outside.watch import Watch
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.checks import check
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ops.effects import before_failing
from tensorweld.runtime.arguments import as_array
from tensorweld.runtime.function import OBJECTS
from tensorweld.runtime.locations import user_location
from tensorweld.support import errors

Host = Callable[[list[Array]], Sequence[Array | None]]

_NEVER = Condition(-1, ">=")
_NEAREST_ERRORS = (errors.IndexingError, errors.DivisionByZeroError, errors.IntegerOverflowError, errors.DTypeError)


def _store(kind: type[Entry], real: Any, key: Any, item: Any) -> None:
    if item is UNTOUCHED or item is NOTHING:
        return
    if type(real) is CellType:
        key = "cell_contents"
    if kind is Item or not isinstance(real, type | CellType):
        kind.remove(real, key) if item is MISSING else kind.store(real, key, item)
    elif item is not MISSING:
        setattr(real, key, item)
    elif type(real) is CellType or key in vars(real):
        delattr(real, key)


def _on_host(item: Any) -> Any:
    """A scalar in a device's memory would pass for an array in the next call."""
    return Deferred(_as_scalar, (item,)) if type(item) is Tracer and item.is_scalar and not item.is_weak else item


def _as_scalar(item: Any) -> Any:
    return as_array(item)[()] if type(item) is DeviceArray else item


def _as_our_error(error: Any) -> dict[str, Any]:
    """A saved program has no Python, so there the nearest of our own errors takes an exception's place."""
    kind: type = class_of(error)
    if isinstance(error, errors.TensorweldError) and vars(errors).get(kind.__name__) is kind:
        return {"error": kind.__name__, "message": (error.message,)}
    nearest = next((each for each in _NEAREST_ERRORS if issubclass(kind, each.__bases__[1])), errors.ArgumentError)
    texts = [each for each in getattr(error, "args", ()) if type(each) is str and each != kind.__name__]
    return {"error": nearest.__name__, "message": (": ".join([kind.__name__, *texts]),)}


def raise_error(error: BaseException) -> NoReturn:
    raise error


class Outside(Shadows):
    def __init__(self, trace: PythonTrace, reading: Reading, inputs: Inputs) -> None:
        super().__init__(trace, reading, inputs)
        self.hosts: list[Host] = []  # What the run calls in Python, by number.
        self.locked: dict[int, None] = {}  # The slots of the generators that the run draws from without Python.
        self._watch: Watch | None = None

    def number_of(self, host: Host) -> int:
        self.hosts.append(host)
        return len(self.hosts) - 1

    def real(self, source: Source) -> Handle:
        return Handle(self.slot(source))

    def written_arrays(self) -> list[Storage]:
        return [each for each in self.trace.outside_writes if each in self.inputs.arrays]

    def written_places(self) -> list[Any]:
        return [each for each in self.trace.outside_writes if not isinstance(each, Storage)]

    def changes(self) -> tuple[Deferred, ...]:
        """The calls that give the caller's objects what their shadows hold now."""
        calls = []
        for place in self.written_places():
            real, item = self.real(self.shadows[id(place.owner)].source), place.get()
            if isinstance(place, Additions):
                calls += item
            elif isinstance(place, Contents):
                calls.append(Deferred(Contents.replace, (real, list(item))))
            elif item is not UNTOUCHED:
                self.trace.require_known_order(place.owner)
                items = (MISSING, item) if place.has_moved else (item,)
                calls += (Deferred(_store, (type(place), real, place.key, _on_host(each))) for each in items)
        return tuple(calls)

    def changes_so_far(self) -> tuple[Deferred, ...]:
        """For a call in mid-run, after which they are made again."""
        for shadow in self.shadows.values():
            if shadow.additions:
                self.trace.reconsider(shadow.adding_at_once)
        return self.changes()

    def watched(self, label: str, call: Getter, exporter: Exporter) -> Getter:
        """For a callback. It finds the captured arrays as they are by now, and must leave alone what the run uses."""
        watch = self._watch = self._watch or Watch()
        captured = (each for each in self.written_arrays() if self.inputs.arrays[each].label.port is None)
        contents = {self.slot(self.inputs.arrays[each].argument): exporter.position(each.read()) for each in captured}
        return partial(watch.run, label, user_location(), contents, call)

    def complete_watch(self) -> None:
        """Only at the end is it known what the run uses."""
        if self._watch is None:
            return
        for place in self.trace.places():
            shadow = self.shadows.get(id(place.owner))
            if shadow and (place in self.trace.outside_writes or getattr(place, "original", None) is not UNTOUCHED):
                self._watch.add(self.slot(shadow.source), place, shadow.label)
        for shadow in self.shadows.values():
            if shadow.is_filled:
                self._watch.add(self.slot(shadow.source), self.trace.contents(shadow.stand_in), shadow.label)
        self._watch.arrays = [self.slot(each.argument) for each in self.inputs.arrays.values() if not each.label.port]

    def again(self, error: Any) -> Any:
        """An exception that arose while tracing is raised as a new one by each call."""
        return Deferred(copy.copy, (copy.copy(error),), kind=type(error)) if isinstance(error, BaseException) else error

    def _on_failure(self, condition: Condition, *last: Deferred) -> None:
        exporter = Exporter(self, keeps_identity=True)
        written = [each for each in self.written_arrays() if each.read() is not self.inputs.arrays[each].param]
        targets = [(self.slot(self.inputs.arrays[each].argument), exporter.position(each.read())) for each in written]
        if not (calls := (*self.changes(), *last)) and not targets:
            return
        finish = exporter.getter(calls)

        def host(arrays: list[Array]) -> Sequence[Array]:
            copies = list(map(np.array, arrays))  # One array's contents may be in another's memory.
            for slot, position in targets:
                target = OBJECTS.get()[slot]
                overwrite(target, copies[position]) if type(target) is DeviceArray else np.copyto(
                    target, copies[position]
                )
            finish(copies)
            return ()

        before_failing(condition, self.number_of(host), exporter.values)

    def unwind(self, condition: Condition) -> None:
        if self.trace.outside_writes and not self.inputs.is_saving:
            self._on_failure(condition)

    def fail(self, error: Any) -> None:
        trace, is_ours = self.trace, isinstance(error, errors.TensorweldError)
        trace.checker.check_indices_now()
        with trace.checker.own_checks(), trace.builder.at(error.location if is_ours else trace.raised_at(error)):
            trace.checker.check_count += 1
            if is_ours:
                self.unwind(_NEVER)
            elif not self.inputs.is_saving:
                self._on_failure(_NEVER, Deferred(trace.raising_line(error), (raise_error, self.again(error))))
            trace.builder.emit_node(check, [], {"condition": _NEVER, **_as_our_error(error)})

    def check_float_errors(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        float_errors.check(function, args, kwargs, result)

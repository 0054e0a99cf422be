"""A model whose key-value caches grow in place, when each result is fed back as the next call's past.

Each cache lies at the start of a longer array, its *room*, and the caller gets a view of that start. A call that is
given the latest views writes only behind them, so no array that the caller holds ever changes. Any other call first
copies its past into new rooms. The views are read-only, since they overlap.
"""

from __future__ import annotations

import contextlib
import weakref
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorweld.backends.arrays import device_array
from tensorweld.backends.arrays.borrowing import holder_of
from tensorweld.backends.arrays.copying import overwrite
from tensorweld.backends.arrays.device_array import DeviceArray
from tensorweld.backends.protocol import DeviceMemory
from tensorweld.compiler.options import Options
from tensorweld.ir.dtypes import Array, DType, bool_
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size, Symbol, free, substitute
from tensorweld.ir.shapes.types import with_entry
from tensorweld.runtime.arguments import require_reachable
from tensorweld.runtime.cache import records
from tensorweld.runtime.models.model import Model, prepare, typical_trace
from tensorweld.runtime.models.ports import Port, fitted
from tensorweld.runtime.models.sources import USERS_OPERATORS, Description, ModelSource, SavedGraph
from tensorweld.runtime.shape_pins import ShapesArgument
from tensorweld.support.errors import AllocationError, ShapeError, UnsupportedError
from tensorweld.support.hashing import digest_of

if TYPE_CHECKING:
    from tensorweld.compiler.reports import Explanation, Profile

# An input without elements. Its shape ends in how much of each room is filled before the call, and after it.
_SPAN = Port("$span", bool_, (0, None, None))
_LEAST_CAPACITY = 256  # Entries. It doubles from there, so copies are rare. Pages that are not reached cost nothing.


class _Cache(NamedTuple):
    past: Port
    output: int
    axis: int
    rank: int

    @property
    def room(self) -> str:
        return f"$room for {self.past.name}"

    def room_port(self) -> Port:
        shape = tuple("$capacity" if axis == self.axis else None for axis in range(self.rank))
        return Port(self.room, self.past.dtype, shape)

    def start_of(self, room: Any, length: int) -> Any:
        if type(room) is DeviceArray:
            return device_array.start_of(room, self.axis, length)
        return room[(slice(None),) * self.axis + (slice(length),)]


class _Caches(NamedTuple):
    """They all have one length, so they grow together. `symbols` say which input and axis each of its sizes is."""

    members: Sequence[_Cache]
    length: Size
    symbols: Mapping[Symbol, tuple[Port, int]]


@dataclass(slots=True)
class _Rooms:
    arrays: list[Any]
    shown: list[Any]  # The same memory, read-only.
    capacity: int
    latest: Sequence[weakref.ref[Array]] = ()
    shapes: Sequence[tuple[int, ...]] = ()


class GrowingModel(Model):
    def __init__(self, source: ModelSource, options: Options, shapes: ShapesArgument = None) -> None:
        self._plain = plain = Model(source, options, shapes)
        key = ("caches", source.digest, shapes)
        is_known = source.digest and not USERS_OPERATORS and options.uses_cache
        if not (caches := records.get(key) if is_known else None):
            caches = _find_caches(plain, source.description)
            if is_known:
                records.put(key, caches)
        self._caches: _Caches = caches
        self._cache_outputs = {each.output for each in caches.members}
        self._latest: dict[int, _Rooms] = {}  # By the identity of the first view that was given out.
        # Rooms that nothing shows any more. Fresh pages would cost a search that forks ten times its copying.
        self._spares: list[deque[Array]] = [deque(maxlen=1) for _ in caches.members]
        super().__init__(_WithRooms(source, caches.members), options, shapes)
        self.inputs, self.outputs = plain.inputs, plain.outputs

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        if (length := self._length_after(inputs)) is None:
            return self._plain.run(inputs)  # Which says what is wrong with them.
        rooms = self._claim(inputs, length) or self._new_rooms(inputs, length)
        *outputs, is_right = super().run(self._behind_past(inputs, rooms, length))
        if not is_right:  # As in a batch whose rows end at different places.
            rooms = self._new_rooms(inputs, length)
            *outputs, _ = super().run(self._with_rooms(inputs, rooms, 0, length))
        if type(rooms.arrays[0]) is DeviceArray and not self._has_device_inputs(inputs):
            outputs = [each if at in self._cache_outputs else _on_host(each) for at, each in enumerate(outputs)]
        views = [cache.start_of(shown, length) for cache, shown in zip(self._caches.members, rooms.shown)]
        for cache, view in zip(self._caches.members, views):
            outputs[cache.output] = view
        latest, identity = self._latest, id(views[0])
        rooms.latest = [weakref.ref(views[0], lambda _: latest.pop(identity, None)), *map(weakref.ref, views[1:])]
        rooms.shapes = [view.shape for view in views]
        latest[identity] = rooms
        return outputs

    def explain(self, inputs: Mapping[str, Any] | None = None) -> Explanation:
        return super().explain(inputs and self._as_if_fed_back(inputs))

    def profile(self, inputs: Mapping[str, Any]) -> Profile:
        return super().profile(self._as_if_fed_back(inputs))

    def _portable(self) -> tuple[Description, Sequence[SavedGraph]]:
        return self._plain._portable()

    def _has_device_inputs(self, inputs: Mapping[str, Any]) -> bool:
        """Besides the caches, which are on a GPU even if the caller works on the host."""
        pasts = {each.past.name for each in self._caches.members}
        return any(holder_of(item) for name, item in inputs.items() if name not in pasts)

    def _length_after(self, inputs: Mapping[str, Any]) -> int | None:
        """None if an input is missing, or has the wrong rank."""
        caches = self._caches
        try:
            sizes = {each: np.shape(inputs[port.name])[axis] for each, (port, axis) in caches.symbols.items()}
            are_whole = all(np.ndim(inputs[each.past.name]) == each.rank for each in caches.members)
        except (LookupError, TypeError, ValueError):
            return None
        length = substitute(caches.length, sizes)
        return length if are_whole and isinstance(length, int) and length >= 0 else None

    def _claim(self, inputs: Mapping[str, Any], length: int) -> _Rooms | None:
        """The rooms, if the call continues their latest views and fits. Only one call can continue those."""
        pasts = [inputs[each.past.name] for each in self._caches.members]
        if (rooms := self._latest.pop(id(pasts[0]), None)) is None or length > rooms.capacity:
            return None
        are_latest = all(past is view() for past, view in zip(pasts, rooms.latest))
        return rooms if are_latest and [past.shape for past in pasts] == rooms.shapes else None

    def _new_rooms(self, inputs: Mapping[str, Any], length: int) -> _Rooms:
        """With the past in them."""
        rooms = _Rooms([], [], max(1 << length.bit_length(), _LEAST_CAPACITY))
        memory = next(filter(None, map(holder_of, inputs.values())), None) or self._options.backend.memory()
        for cache, spares in zip(self._caches.members, self._spares):
            past = inputs[cache.past.name]
            past = past if type(past) is np.ndarray and past.dtype == cache.past.dtype else fitted(cache.past, past)
            require_reachable([past], self._options.backend)
            shape, kept = with_entry(past.shape, cache.axis, rooms.capacity), cache.start_of(past, rooms.capacity)
            room, shown = _device_room(cache, kept, shape, memory) if memory else _host_room(cache, kept, shape, spares)
            rooms.arrays.append(room)
            rooms.shown.append(shown)
        return rooms

    def _with_rooms(self, inputs: Mapping[str, Any], rooms: _Rooms, kept: int, length: int) -> dict[str, Any]:
        hidden = {cache.room: array for cache, array in zip(self._caches.members, rooms.arrays)}
        return {**inputs, **hidden, _SPAN.name: np.empty((0, kept, length), bool_)}

    def _behind_past(self, inputs: Mapping[str, Any], rooms: _Rooms, length: int) -> dict[str, Any]:
        """Of the past only the shape counts, so a contiguous blank stands for it, and it is not copied."""
        first = self._caches.members[0]
        feed = self._with_rooms(inputs, rooms, np.shape(inputs[first.past.name])[first.axis], length)
        blanks: dict[Any, Any] = {}
        memory = holder_of(rooms.arrays[0])
        for cache in self._caches.members:
            if (kind := (np.shape(feed[cache.past.name]), cache.past.dtype)) not in blanks:
                blanks[kind] = device_array.empty(memory, kind[1], kind[0]) if memory else np.zeros(*kind)
            feed[cache.past.name] = blanks[kind]
        return feed

    def _as_if_fed_back(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """For reports. The rooms are new, so that the runs that those make change nothing."""
        if (length := self._length_after(inputs)) is None:
            prepare(self._plain, inputs)
            raise ShapeError("expected the caches to have the ranks that the model declares")
        return self._behind_past(inputs, self._new_rooms(inputs, length), length)


def _on_host(item: Any) -> Any:
    return np.asarray(item) if type(item) is DeviceArray else item


def _host_room(cache: _Cache, past: Array, shape: tuple[Any, ...], spares: deque[Array]) -> tuple[Any, Any]:
    """A room that starts with the past, and the same memory read-only."""
    room = _reused(spares, shape, past.dtype)
    cache.start_of(room, past.shape[cache.axis])[...] = past
    shown = np.frombuffer(room.reshape(-1).view(np.uint8).data.toreadonly(), room.dtype)  # Every view's base.
    weakref.finalize(shown, spares.append, room)
    return room, shown.reshape(room.shape)


def _device_room(cache: _Cache, past: Any, shape: tuple[Any, ...], memory: DeviceMemory) -> tuple[Any, Any]:
    room = device_array.empty(memory, past.dtype, shape)
    source = past if type(past) is DeviceArray else device_array.uploaded(np.ascontiguousarray(past), memory)
    overwrite(cache.start_of(room, past.shape[cache.axis]), source)
    return room, device_array.read_only(room)


def _reused(spares: deque[Array], shape: tuple[Any, ...], dtype: DType) -> Array:
    with contextlib.suppress(IndexError):
        if (spare := spares.pop()).shape == shape:
            return spare
    try:
        return np.empty(shape, dtype)
    except MemoryError as error:
        raise AllocationError(f"cannot allocate a cache of shape {shape}") from error


def _find_caches(model: Model, declared: Description) -> _Caches:
    """The largest set of outputs that extend inputs of one length to one length."""
    from tensorweld.passes.growth import extensions

    traced, ports = typical_trace(model), {port.name: port for port in declared.inputs}
    found = defaultdict(list)
    if traced is not None and all(port.is_numeric for port in model.outputs):
        graph = traced.graph
        places = {
            size: (ports[param.name], axis)
            for param in reversed(graph.params)
            for axis, size in enumerate(param.shape)
            if isinstance(size, Symbol) and param.name in ports
        }
        for result, past, axis in extensions(graph):
            length = graph.results[result].shape[axis]
            if past.name in ports and free(length) <= places.keys():
                found[past.shape[axis], length].append(_Cache(ports[past.name], result, axis, past.rank))
    if not found:
        raise UnsupportedError(f"grow_caches found no output of {declared.name} that extends one of its inputs")
    (_, length), members = max(found.items(), key=lambda pair: len(pair[1]))
    return _Caches(members, length, {each: places[each] for each in free(length)})


class _WithRooms(ModelSource):
    """It also takes the rooms and the span. A last output says whether it was right not to read the past."""

    checks_donations = False  # Nobody else has the rooms.

    def __init__(self, whole: ModelSource, caches: Sequence[_Cache]) -> None:
        self._whole, self._caches, declared = whole, caches, whole.description
        rooms = [each.room_port() for each in caches]
        inputs, outputs = [*declared.inputs, *rooms, _SPAN], [*declared.outputs, Port("$is right", bool_, ())]
        self.description = replace(declared, inputs=inputs, outputs=outputs)
        self.donated = {each.output: position for position, each in enumerate(caches, len(declared.inputs))}
        self.digest = whole.digest and digest_of(repr((whole.digest, caches)).encode())
        self.fits_cache = whole.fits_cache

    @property
    def parsed_so_far(self) -> ModelSource | None:
        return self._whole.parsed_so_far

    def build(self, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Any]:
        from tensorweld.ops.creation import number
        from tensorweld.ops.views import conform

        own = {_SPAN.name, *(each.room for each in self._caches)}
        outputs = self._whole.build(builder, {name: it for name, it in inputs.items() if name not in own}, arrays)
        for cache in self._caches:
            output, room, (_, kept, length) = outputs[cache.output], inputs[cache.room], inputs[_SPAN.name].shape
            capacity = room.shape[cache.axis]
            message = (f"expected {cache.past.name} to grow to a length of ", length, ", got shape ", output.shape)
            conform(room, with_entry(output.shape, cache.axis, capacity), *message)
            for condition in (
                equal(output.shape[cache.axis], length),
                at_least(length, kept),
                at_least(capacity, length),
            ):
                builder.require(condition, ShapeError, *message)
        return [*outputs, number(True, bool_)]

    def finished(self, graph: Graph, options: Options) -> Graph:
        from tensorweld.passes.growth import Extension, into_rooms

        graph = self._whole.finished(graph, options)
        params = {param.name: param for param in graph.params}
        rooms = {Extension(each.output, params[each.past.name], each.axis): params[each.room] for each in self._caches}
        return into_rooms(graph, rooms, params[_SPAN.name].shape[1])

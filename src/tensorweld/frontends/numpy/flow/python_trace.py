"""A trace that follows Python's statements: which regions are open, what each has changed, and who would catch what."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol, cast

from tensorweld.frontends.numpy.flow.checking import CheckingBuilder
from tensorweld.frontends.numpy.flow.items import MISSING, UNTOUCHED, Choice, Closure
from tensorweld.frontends.numpy.flow.key_orders import KeyOrders, may_be_absent
from tensorweld.frontends.numpy.flow.places import Attribute, Contents, Entry, Item, Variable
from tensorweld.frontends.numpy.lifting import active_trace
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.frontends.numpy.trace import Reconsider, Trace
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.nodes import Region, Value
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops.creation import number
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import Location, TensorweldError, TracingError

_MOST_FORCED_ITERATIONS, _MOST_ITERATIONS = 10_000, 200_000


class TooMuchUnrolling(TracingError):
    pass


class Thrown(BaseException):
    """An exception of the user's program, on its way to a `try` or to the edge of a region."""

    def __init__(self, error: Any) -> None:
        self.error = error


class Ended(BaseException):
    """The run has failed by now, so nothing follows on this path."""


class World(Protocol):
    """The caller's side of the call."""

    def is_shadow(self, item: Any) -> bool:
        """Whether the item stands for an object of the caller's."""

    def fill(self, item: Any) -> None:
        """Gives such an object all of its parts."""

    def is_given(self, item: Any) -> bool:
        """Whether the item stands for one of the caller's very arrays."""

    def is_new(self, place: Entry) -> bool:
        """Whether the caller's dict lacks the key, in the call that is being traced."""

    def seen(self, function: Any) -> Any: ...

    def check_float_errors(self, function: Any, args: Any, kwargs: Any, result: Any) -> None: ...

    def unwind(self, condition: Condition) -> None:
        """If the condition fails, the caller is to find the writes that have happened up to here."""

    def fail(self, error: Any) -> None:
        """The run raises this here."""


class PythonTrace(Trace):
    can_start_again = True
    world: World
    call_back: Callable[[Closure, tuple[Any, ...], dict[str, Any]], Any]
    line: Callable[..., Any]  # Calls a function as if from the user's present line.

    def __init__(self, lessons: frozenset[Hashable], *, is_general: bool = False) -> None:
        self.checker = CheckingBuilder(self, is_general=is_general)
        super().__init__(self.checker)
        self.lessons = lessons
        self.journals: dict[Region, dict[Any, Any]] = {}  # For each open region of ours, what its places held before.
        self.loops: dict[Region, dict[Storage, tuple[Value, Value]]] = {}  # The contents outside, and the parameter.
        self.exact_regions: set[Region] = set()  # Inside a loop that joins exactly, so does everything.
        self.handlers: list[tuple[type, ...]] = []
        self.handled: list[Any] = []  # The exceptions whose handlers are running.
        self.closing = ExitStack()  # For when the trace ends.
        self.pending = Variable("an exception", None, self.region)  # One that is on its way, on some paths only.
        self.needless_sites: list[Hashable] = []  # Branches and loops that guards could have decided.
        self.open_needless = 0
        self.site: Hashable = None  # The statement or expression that is running.
        self.calls: list[tuple[Any, int]] = []  # The code of each open call, and how many regions were open around it.
        self.copies = 1  # How often the open loops that are unrolled repeat a statement.
        self.crossing_error: BaseException | None = None  # The program's own, on its way through a library.
        self._unrolled_count = 0
        self.key_orders = KeyOrders()
        self.linked_objects: dict[int, tuple[Any, Hashable]] = {}
        self.error_modes: dict[str, str] = {}  # Those of `np.errstate` that raise.
        self._float_errors: list[Callable[[], object]] | None = None  # Those that wait for a write.
        self.write_count = 0
        self.effect_count = 0  # Of the writes and calls that the caller could notice.
        self.outside_writes: dict[Any, None] = {}  # The caller's places that any path has written so far.
        self._raising_lines: dict[int, tuple[Any, Callable[..., Any], Location | None]] = {}
        self.originals: dict[int, tuple[Any, Any]] = {}  # The copies that libraries got, each with what it stands for.
        self._dict_owners: dict[int, Any] = {}  # The objects whose `__dict__` the program has.
        self._births: dict[int, tuple[Any, Region]] = {}
        self._places: dict[Hashable, Any] = {}
        with self.builder.active():
            # Arrays that were copied into a list are linked to this, which no write may cloud.
            self.listed = Storage(self, number(False, bool_), is_callers=True)

    # Objects and their places

    def born(self, item: Any) -> Any:
        """Notes that the program makes this object here."""
        self._births.setdefault(id(item), (item, self.region))
        return item

    def is_born(self, item: Any) -> bool:
        return id(item) in self._births

    def birthplace(self, item: Any) -> Region:
        return self._births.get(id(item), (item, self.builder.graph))[1]

    def _entry(self, kind: type[Entry], owner: Any, key: Any) -> Entry:
        if (name := (kind, id(owner), key)) not in self._places:
            self._places[name] = kind(owner, key, self.birthplace(owner), is_outside=self.world.is_shadow(owner))
        return cast(Entry, self._places[name])

    def places(self) -> list[Any]:
        return list(self._places.values())

    def item(self, owner: Any, key: Any) -> Entry:
        if id(owner) in self._dict_owners:
            return self.attribute(self._dict_owners[id(owner)], key)
        return self._entry(Item, owner, key)

    def dict_of(self, owner: Any) -> dict[str, Any]:
        """The object's `__dict__`, whose entries are the same places as its attributes."""
        entries: dict[str, Any] = object.__getattribute__(owner, "__dict__")
        self._dict_owners[id(entries)] = owner
        if self.is_born(owner):
            self._births[id(entries)] = entries, self.birthplace(owner)
        return entries

    def attribute(self, owner: Any, name: str) -> Entry:
        return self._entry(Attribute, owner, name)

    def assign(self, place: Entry, item: Any) -> None:
        """The program stores an entry of a dict, or deletes it, which may change the order of the keys."""
        old, is_everywhere = place.get(), place.region is self.region
        if item is MISSING:
            place.was_deleted = True
        elif type(place) is Item and may_be_absent(old) and (old is not UNTOUCHED or self.world.is_new(place)):
            self.key_orders.note_insertion(place, is_certain=is_everywhere and type(old) is not Choice)
            place.followers = ()
            if place.was_deleted and place in self.outside_writes:
                if not is_everywhere or old is not MISSING:
                    raise self.refusal(
                        "where this key ends up in the caller's dict depends on the run; do not delete it"
                    )
                place.has_moved = True
                self.outside_writes[place] = self.outside_writes.pop(place)
        place.set(item)

    def require_known_order(self, owner: Any) -> None:
        if not self.key_orders.is_known(owner):
            raise self.refusal("the order of this dict's keys depends on the run; give it all of them at the start")

    def contents(self, owner: Any) -> Contents:
        self.world.fill(owner)
        return cast(Contents, self._places.setdefault(id(owner), Contents(owner, self.birthplace(owner))))

    # Regions

    def regions_since(self, region: Region) -> Sequence[Region]:
        self.require_open(region)
        regions = self.builder.open_regions
        return regions[regions.index(region) + 1 :]

    def can_use(self, value: Value) -> bool:
        """Whether it was made in a region that is still open."""
        return any(node is value.node for node in reversed(self.builder.nodes)) or value.node is None

    def before_read(self, storage: Storage) -> None:
        """A loop carries each array that it reads, since it may yet turn out to write it."""
        for region in self.regions_since(storage.region) if self.loops and not storage.refusal else ():
            if region in self.loops and storage not in self.loops[region]:
                param = self.builder.new_value(storage.contents.type)
                self.loops[region][storage], storage.contents = (storage.contents, param), param

    def before_write(self, place: Any) -> None:
        self.write_count += 1
        if (linked := self.linked_objects.get(id(getattr(place, "owner", None)))) is not None:
            self.reconsider(linked[1])
        if place.is_callers if isinstance(place, Storage) else self.world.is_shadow(place.owner):
            self.outside_writes[place] = None
            self.effect_count += 1
        if place.region is self.region:
            return
        if not all(region in self.journals for region in self.regions_since(place.region)):
            super().before_write(place)
        if place not in (journal := self.journals[self.region]):
            journal[place] = place.get()

    @contextmanager
    def scope(self, changes: dict[Any, Any], resumed: Region | None = None) -> Iterator[Region]:
        """A region that starts with these changes. Afterwards all are undone, and `changes` has what they had made."""
        with self.builder.region(resumed) as region:
            journal = self.journals[region] = {place: place.get() for place in changes}
            for place, item in changes.items():
                place.put(item)
            try:
                yield region
            finally:
                changes |= {place: place.get() for place in journal}
                for place, item in self.journals.pop(region).items():
                    place.put(item)

    @contextmanager
    def unless_decided(self, site: Hashable, subject: Value | Size | None) -> Iterator[None]:
        """Around a branch or loop. If it cannot be compiled, but guards can settle it, the trace starts again."""
        is_needless = site is not None and subject is not None and self.can_know(subject)
        is_needless = is_needless and not self.decides(site)
        self.open_needless += is_needless
        try:
            yield
        except TensorweldError as error:
            if is_needless and not isinstance(error, TooMuchUnrolling):
                raise Reconsider(("decide", site), error) from None
            raise
        finally:
            self.open_needless -= is_needless
        if is_needless:
            self.needless_sites.append(site)

    @contextmanager
    def keeping_position(self) -> Iterator[None]:
        """Around a turn of another thread's, which is at another place in the program."""
        kept = {name: vars(self)[name] for name in ("line", "site", "copies", "open_needless", "error_modes")}
        kept |= {name: list(vars(self)[name]) for name in ("handlers", "handled", "calls")}
        location = self.builder.location
        try:
            yield
        finally:
            vars(self).update(kept)
            self.builder.location = location

    @contextmanager
    def copied(self, count: int) -> Iterator[None]:
        outer, self.copies = self.copies, self.copies * count
        try:
            yield
        finally:
            self.copies = outer

    def count_unrolled(self) -> None:
        """Only the iterations of loops that would not compile as loops count against the limit."""
        self._unrolled_count += 1
        is_forced = any(each[0] == "decide" for each in self.lessons)  # type: ignore[index]
        if self._unrolled_count > (_MOST_FORCED_ITERATIONS if is_forced else _MOST_ITERATIONS):
            raise TooMuchUnrolling("this loop cannot be compiled as a loop, and is too long to unroll", user_location())

    @contextmanager
    def without_effects(self, reason: str) -> Iterator[None]:
        """For code that the program would not run as often as Python does."""
        count = self.effect_count
        yield
        if self.effect_count != count:
            raise self.refusal(reason)

    def decides(self, site: Hashable) -> bool:
        return ("decide", site) in self.lessons

    # What `Trace` leaves open

    def seen(self, function: Any) -> Any:
        found = self.world.seen(function)
        is_object = self.world.is_shadow(found) or (self.is_born(found) and type(found) is not Closure)
        return (lambda *args, **kwargs: self.call_back(found, args, kwargs)) if is_object else found

    def after_call(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        if self.error_modes:
            self.world.check_float_errors(function, args, kwargs, result)

    # Exceptions

    def thrown(self, error: Any) -> Thrown:
        """Notes the line that first raises the error."""
        if isinstance(error, TensorweldError):
            error.location = error.location or user_location()
        self._raising_lines.setdefault(id(error), (error, self.line, user_location()))
        return Thrown(error)

    def raising_line(self, error: Any) -> Callable[..., Any]:
        return self._raising_lines.get(id(error), (error, self.line, None))[1]

    def raised_at(self, error: Any) -> Location | None:
        return self._raising_lines.get(id(error), (error, self.line, user_location()))[2]

    @contextmanager
    def with_error_modes(self, modes: dict[str, str]) -> Iterator[None]:
        outer, self.error_modes = self.error_modes, modes
        try:
            yield
        finally:
            self.error_modes = outer

    @contextmanager
    def writing_first(self) -> Iterator[None]:
        outer, self._float_errors = self._float_errors, (waiting := list[Callable[[], object]]())
        try:
            yield
        finally:
            self._float_errors = outer
        for each in waiting:
            self.after_the_write(each)

    def after_the_write(self, raise_if_failed: Callable[[], object]) -> None:
        raise_if_failed() if self._float_errors is None else self._float_errors.append(raise_if_failed)

    def catches(self, kind: type) -> bool:
        return any(issubclass(kind, each) for each in self.handlers)


def python_trace() -> PythonTrace:
    return cast(PythonTrace, active_trace())

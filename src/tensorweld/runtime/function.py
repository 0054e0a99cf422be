"""A compiled function: its programs, and what a user can ask of them. A front end does the tracing."""

from __future__ import annotations

import copy
import functools
import os
import pkgutil
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, Protocol, cast

from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.runtime.dispatch import Dispatcher, Untraced
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import ArgumentError, InternalError, TensorweldError

if TYPE_CHECKING:
    from tensorweld.compiler.reports import Explanation, Profile

# The caller's objects that the running call hands back, changes or calls.
OBJECTS: ContextVar[list[Any]] = ContextVar("objects")


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads what some programs take: arguments, globals and attributes. Equal readers have equal keys.

    `fetch(args, kwargs)` gives the programs' arguments and `OBJECTS`, or else the position of a cause for why not.
    """

    fetch: Callable[[tuple[Any, ...], dict[str, Any]], Any]
    key: Hashable
    causes: Sequence[str]
    latest: list[Any]  # The objects among the arguments of the latest call that it read.


@dataclass(frozen=True)
class TracedFunction(Traced):
    call: Any = None  # Enough of it to trace it again.
    output_names: Sequence[str] = ()

    @property
    def kind(self) -> tuple[Any, ...]:
        """What the traces in one saved program have in common."""
        types = [(value.dtype, value.rank) for value in (*self.graph.params, *self.graph.results)]
        return self.interface.names, types, self.output_names


class Tracing(Protocol):
    """What a front end does for one function."""

    function: Callable[..., Any]
    name: str
    current: Callable[[], object]  # The trace that this thread is inside, or None.

    def of(self, function: Callable[..., Any]) -> Tracing:
        """The same for another function."""

    def trace(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], earlier: Sequence[tuple[Reader, Any]]
    ) -> tuple[Reader, TracedFunction]: ...

    def inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Makes the function part of the current trace."""

    def save(self, path: str | os.PathLike[str], latest: Any, traces: Sequence[tuple[Reader, Any]]) -> None: ...


class CompiledFunction:
    """What `tw.jit` returns."""

    def __init__(self, tracing: Tracing, options: Options) -> None:
        functools.update_wrapper(self, tracing.function, updated=())
        self._tracing, self._name, self._options = tracing, tracing.name, options
        self._current_trace = tracing.current
        self._dispatcher = Dispatcher(None, options)
        self._readers: list[Reader] = []  # The one that served last comes first.

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else CompiledMethod(self, instance)

    @property
    def compile_count(self) -> int:
        """How many times the function has been traced and compiled."""
        return self._dispatcher.compile_count

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._current_trace() is not None:
            return self._tracing.inline(args, kwargs)
        try:
            for reader in self._readers:  # The usual case, where each tenth of a microsecond shows.
                if type(read := reader.fetch(args, kwargs)) is tuple and read[1] is None:
                    try:
                        return self._dispatcher.call(reader, read[0])
                    except Untraced:
                        pass
                break
            return self._with_program(self._dispatcher.call, args, kwargs)
        except TensorweldError as error:
            error.location = error.location or user_location()
            raise

    def _with_program(
        self, action: Callable[[Any, Any], Any], args: tuple[Any, ...], kwargs: dict[str, Any], is_traced: bool = False
    ) -> Any:
        """Gives `action` the reader and the arguments of a program that serves the call."""
        readers = self._readers
        for reader in readers:
            if type(read := reader.fetch(args, kwargs)) is int:
                continue
            token = read[1] and OBJECTS.set(read[1])
            try:
                result = action(reader, read[0])
            except Untraced:
                continue
            finally:
                if token:
                    OBJECTS.reset(token)
            if reader is not readers[0]:
                self._readers = sorted(self._readers, key=lambda each: each is not reader)
            return result
        if is_traced:
            raise InternalError("a call failed the guards of its own trace")
        with self._dispatcher.trace_lock:
            if not any(self._serves(each, args, kwargs) for each in self._readers):  # Another thread may have traced.
                self._trace(args, kwargs)
        return self._with_program(action, args, kwargs, True)

    def _serves(self, reader: Reader, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        with suppress(Untraced):
            return type(read := reader.fetch(args, kwargs)) is not int and bool(
                self._dispatcher.prepare(reader, read[0])
            )
        return False

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        reader, traced = self._tracing.trace(args, kwargs, self._dispatcher.traces())
        reader = next((each for each in self._readers if each.key == reader.key), reader)
        if type(read := reader.fetch(args, kwargs)) is int:
            raise ArgumentError(f"{reader.causes[read]} changed while {self._name} was being traced")
        self._dispatcher.prepare(reader, read[0], traced)
        self._readers = [reader, *(each for each in self._readers if each is not reader)]

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """The kernels for these arguments, without running them, or else those of the latest call."""
        if args or kwargs:
            self._with_program(self._dispatcher.prepare, args, kwargs)
        if self._dispatcher.latest is None:
            raise ArgumentError(f"{self._name} has not been called yet; pass example arguments to explain()")
        return self._dispatcher.latest.explain()

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Times each kernel on these arguments. Arrays and objects are left as they are, but effects happen."""

        def timed(reader: Reader, arguments: Sequence[Any]) -> Profile:
            variant, plain = self._dispatcher.prepare(reader, arguments)
            return variant.profile(plain)

        return cast("Profile", self._with_program(timed, args, kwargs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the function, for the dtypes and ranks of its latest call, as a `.twm` file for `tw.load`."""
        if self._dispatcher.latest is None:
            raise ArgumentError(f"{self._name} has not been called yet; call it before you save it")
        self._tracing.save(path, self._dispatcher.latest.traced, self._dispatcher.traces())

    def export(self, folder: str | os.PathLike[str], *, target: str | None = None) -> list[Path]:
        """Writes what `save` would as a shared library, a C header and weights. Gives their paths."""
        from tensorweld.runtime.saving.exporting import export_program, read_back

        program = read_back(self._name, self.save)
        return export_program(folder, target, *program, self._dispatcher.sizes_so_far(), is_served=False)

    # A function is copied by being shared, and pickled by its name where it has one.

    def __copy__(self) -> CompiledFunction:
        return self

    def __deepcopy__(self, memo: Any) -> CompiledFunction:
        """Unless it is bound to an object, which is copied."""
        function = copy.deepcopy(self._tracing.function, memo)
        return (
            self if function is self._tracing.function else CompiledFunction(self._tracing.of(function), self._options)
        )

    def __reduce__(self) -> Any:
        function: Any = self._tracing.function
        with suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(f"{function.__module__}:{function.__qualname__}") is self:
                if function.__module__ != "__main__":
                    return function.__qualname__
                return CompiledFunction, (self._tracing.of(self._undecorated), self._options)
        return CompiledFunction, (self._tracing, self._options)

    @functools.cached_property
    def _undecorated(self) -> Any:
        """A twin of the function, under a name that leads to it.

        Other processes may not have a script's names. cloudpickle, which joblib uses, then sends this one's code.
        """
        function: Any = self._tracing.function
        twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
        twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, f"{function.__qualname__}._undecorated"
        return twin


class CompiledMethod:
    """A compiled function that is bound to an instance."""

    __slots__ = ("__func__", "__self__")

    def __init__(self, function: CompiledFunction, instance: object) -> None:
        self.__func__ = function
        self.__self__ = instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        return self.__func__.explain(self.__self__, *args, **kwargs) if args or kwargs else self.__func__.explain()

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        return self.__func__.profile(self.__self__, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledMethod, (self.__func__, self.__self__)

    def __getattr__(self, name: str) -> Any:
        if name == "__deepcopy__":  # The instance is copied, unlike the function.
            raise AttributeError(name)
        return getattr(self.__func__, name)

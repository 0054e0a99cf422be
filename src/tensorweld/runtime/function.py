"""A compiled function: its programs, and what a user can ask of them. A front end does the tracing."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast

from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.runtime.arguments import RUN_TIME_TYPES, ByIdentity, has_hash
from tensorweld.runtime.dispatch import Dispatcher
from tensorweld.runtime.locations import user_location
from tensorweld.runtime.saving.functions import save_traces
from tensorweld.support.errors import ArgumentError, TensorweldError

if TYPE_CHECKING:
    from tensorweld.compiler.reports import Explanation, Profile


@dataclass(frozen=True)
class TracedFunction(Traced):
    call: tuple[Any, Sequence[Any]] = (None, ())  # Its structure, and the outlines of its arguments.
    output_names: Sequence[str] = ()

    @property
    def kind(self) -> tuple[Any, ...]:
        """What the traces in one saved program have in common."""
        structure, arguments = self.call
        types = [(value.dtype, value.rank) for value in (*self.graph.params, *self.graph.results)]
        return structure, list(map(type, arguments)), types, self.output_names


class Tracing(Protocol):
    """What a front end does for one function."""

    function: Callable[..., Any]
    name: str
    current: Callable[[], object]  # The trace that this thread is inside, or None.

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, Any]:
        """Splits a call into what is compiled in, and the arrays and numbers that are passed at run time."""

    def trace(
        self, structure: Any, arguments: Sequence[Any], earlier: Sequence[Traced] = (), *, is_general: bool = False
    ) -> TracedFunction: ...

    def inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Makes the function part of the current trace."""


class CompiledFunction:
    """What `tw.jit` returns."""

    def __init__(self, tracing: Tracing, options: Options) -> None:
        functools.update_wrapper(self, tracing.function, updated=())
        self._tracing, self._name = tracing, tracing.name
        self._current_trace = tracing.current
        self._dispatcher = Dispatcher(tracing.trace, options)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _CompiledMethod(self, instance)

    @property
    def compile_count(self) -> int:
        """How many times the function has been traced and compiled."""
        return self._dispatcher.compile_count

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._current_trace() is not None:
            return self._tracing.inline(args, kwargs)
        try:
            if not kwargs and RUN_TIME_TYPES.issuperset(map(type, args)):
                return self._dispatcher.call(None, args)
            return self._dispatcher.call(*self._tracing.flatten(args, kwargs))
        except TensorweldError as error:
            error.location = error.location or user_location()
            raise

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        """The kernels for these arguments, without running them, or else those of the latest call."""
        if args or kwargs:
            self._dispatcher.prepare(*self._tracing.flatten(args, kwargs))
        if self._dispatcher.latest is None:
            raise ArgumentError(f"{self._name} has not been called yet; pass example arguments to explain()")
        return self._dispatcher.latest.explain()

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Times each kernel on these arguments. Donated arrays are left as they are."""
        variant, arguments = self._dispatcher.prepare(*self._tracing.flatten(args, kwargs))
        return variant.profile(arguments)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the function, for the dtypes and ranks of its latest call, as a `.twm` file for `tw.load`."""
        if self._dispatcher.latest is None:
            raise ArgumentError(f"{self._name} has not been called yet; call it before you save it")
        latest = cast(TracedFunction, self._dispatcher.latest.traced)
        traces = [cast(TracedFunction, traced) for _, traced in self._dispatcher.traces()]
        # Nothing can be traced once it is saved, so a general graph goes along, for sizes that arrive as 1.
        with self._dispatcher.trace_lock, contextlib.suppress(TensorweldError):
            # If what the function closes over has changed, the graphs would disagree.
            if latest.digest == self._tracing.trace(*latest.call).digest:
                traces.append(self._tracing.trace(*latest.call, is_general=True))
        save_traces(path, [each for each in traces if each.kind == latest.kind], latest.output_names)


class _CompiledMethod:
    """A compiled function that is bound to an instance, which is a constant to it."""

    def __init__(self, function: CompiledFunction, instance: object) -> None:
        self.__func__ = function
        self.__self__ = instance
        self._key = instance if has_hash(instance) or isinstance(instance, tuple) else ByIdentity(instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self._key if self.__func__._current_trace() is None else self.__self__, *args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> Explanation:
        return self.__func__.explain(self._key, *args, **kwargs) if args or kwargs else self.__func__.explain()

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        return self.__func__.profile(self._key, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__func__, name)

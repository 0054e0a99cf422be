"""`tw.jit`: the boundary between a Python call and a graph's flat parameters and results."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast, overload

import numpy as np
import optree

from tensorweld.compiler import reports
from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced, graph_digest
from tensorweld.frontends.numpy.calls import (
    RUN_TIME_TYPES,
    ByIdentity,
    Call,
    Slot,
    flatten,
    has_hash,
    parameters_of,
    positional_names,
)
from tensorweld.frontends.numpy.functions.creation import asarray
from tensorweld.frontends.numpy.results import Donation, Results
from tensorweld.frontends.numpy.row_sparse import FIELDS
from tensorweld.frontends.numpy.trace import Guard, Trace, current_trace
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.runtime.dispatch import Dispatcher
from tensorweld.runtime.locations import user_location, user_stack_level
from tensorweld.runtime.saving.functions import outlined, save_traces
from tensorweld.runtime.shape_pins import ShapePins, ShapesArgument
from tensorweld.support.errors import ArgumentError, Location, TensorweldError


class RetraceWarning(UserWarning):
    """A function keeps being traced again, because Python needs a value that keeps changing."""


@dataclass(frozen=True)
class _TracedFunction(Traced):
    guards: Sequence[Guard] = ()
    call: tuple[Any, Sequence[Any]] = (None, ())  # Its structure, and the outlines of its arguments.
    output_names: Sequence[str] = ()

    @property
    def kind(self) -> tuple[Any, ...]:
        """What the traces in one saved program have in common."""
        structure, arguments = self.call
        types = [(value.dtype, value.rank) for value in (*self.graph.params, *self.graph.results)]
        return structure, list(map(type, arguments)), types, self.output_names

    def failed_guard(self, later: Trace, arguments: Sequence[Any]) -> Guard | None:
        """The first thing that Python was told which is untrue of a later call."""
        for guard in self.guards:
            if isinstance(guard.subject, Condition):
                # Symbols are named after the parameters, so each trace of a function has the same ones.
                if guard.subject.substitute(later.builder.graph.hints.sizes).truth() is False:
                    return guard
                continue
            positions = map(self.graph.params.index, guard.subject)
            if any(arguments[each].hex() != self.pinned_floats[each].hex() for each in positions):
                return guard
        return None


class CompiledFunction:
    """What `tw.jit` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        donate: Iterable[int | str],
        shapes: ShapesArgument,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._donate = (donate,) if isinstance(donate, int | str) else tuple(donate)
        self._shapes = shapes
        self._dispatcher = Dispatcher(self._trace, options)
        self._warned_at: set[Location | None] = set()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _CompiledMethod(self, instance)

    @property
    def compile_count(self) -> int:
        """How many times the function has been traced and compiled."""
        return self._dispatcher.compile_count

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current_trace() is not None:
            return self._inline((args, kwargs))
        try:
            if not kwargs and RUN_TIME_TYPES.issuperset(map(type, args)):
                return self._dispatcher.call(None, args)
            return self._dispatcher.call(*flatten(args, kwargs))
        except TensorweldError as error:
            error.location = error.location or user_location()
            raise

    def _inline(self, call: Any) -> Any:
        """Inside another trace the function is part of that one, and still sees its arrays as traced."""
        args, kwargs = optree.tree_map(
            lambda leaf: asarray(leaf) if type(leaf) is np.ndarray else leaf, call, namespace=FIELDS
        )
        return self._function(*args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> reports.Explanation:
        """The kernels for these arguments, without running them, or else those of the latest call."""
        if args or kwargs:
            self._dispatcher.prepare(*flatten(args, kwargs))
        if self._dispatcher.latest is None:
            raise ArgumentError(f"{self._name} has not been called yet; pass example arguments to explain()")
        return reports.explain(self._dispatcher.latest)

    def profile(self, *args: Any, **kwargs: Any) -> reports.Profile:
        """Times each kernel on these arguments. Donated arrays are left as they are."""
        return reports.profile(*self._dispatcher.prepare(*flatten(args, kwargs)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the function, for the dtypes and ranks of its latest call, as a `.twm` file for `tw.load`."""
        if self._dispatcher.latest is None:
            raise ArgumentError(f"{self._name} has not been called yet; call it before you save it")
        latest = cast(_TracedFunction, self._dispatcher.latest.traced)
        traces = [cast(_TracedFunction, traced) for _, traced in self._dispatcher.traces()]
        # Nothing can be traced once it is saved, so a general graph goes along, for sizes that arrive as 1.
        with self._dispatcher.trace_lock, contextlib.suppress(TensorweldError):
            then, now = (graph_digest(each.graph, locations=False) for each in (latest, self._trace(*latest.call)))
            if then == now:  # Else what the function closes over has changed, and the graphs would disagree.
                traces.append(self._trace(*latest.call, is_general=True))
        save_traces(path, [each for each in traces if each.kind == latest.kind], latest.output_names)

    def _trace(
        self, structure: Any, arguments: Sequence[Any], earlier: Sequence[Traced] = (), *, is_general: bool = False
    ) -> _TracedFunction:
        trace, call = Trace(is_general=is_general), Call(structure, arguments)
        with trace.builder.active():
            stand_ins = call.stand_ins(trace, ShapePins(self._shapes, trace.builder), self._slots(call))
        # Donations and results are both taken with dicts in sorted order, so they pair by key.
        donations = [
            Donation(leaf, leaf.storage.contents)
            for leaf in optree.tree_leaves(stand_ins, namespace=FIELDS)
            if isinstance(leaf, Tracer) and not leaf.is_scalar and not leaf.storage.refusal
        ]
        with trace.active():
            returned = self._run_on_stand_ins(*stand_ins)
            with trace.at_user_line():
                results = Results(returned, donations)
        graph = trace.builder.finish(results.values)
        self._warn_of_retraces(trace, arguments, earlier)
        pinned = {graph.params.index(param): trace.float_arguments[param] for param in trace.pinned_floats}
        return _TracedFunction(
            name=self._name,
            body=graph,
            finish=results.finisher(),
            donated=results.donated,
            pinned_floats=pinned,
            notes=tuple(trace.notes),
            guards=tuple(trace.pinned_at),
            call=(structure, list(map(outlined, arguments))),
            output_names=results.names,
        )

    def _run_on_stand_ins(self, args: Any, kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        except ValueError as error:
            # NumPy wraps what a stand-in raises while it is being stored in a plain array.
            if isinstance(error.__cause__, TensorweldError) and str(error).startswith("setting an array element"):
                raise error.__cause__.with_traceback(error.__traceback__) from None
            raise

    def _warn_of_retraces(self, trace: Trace, arguments: Sequence[Any], earlier: Sequence[Any]) -> None:
        failed = [guard for traced in earlier if (guard := traced.failed_guard(trace, arguments))]
        if len(failed) >= 2 and (location := failed[-1].location) not in self._warned_at:
            self._warned_at.add(location)
            warnings.warn(
                f"{location}: Python needs the value of a size or number here, so {self._name} is compiled "
                "again whenever it changes. These stay symbolic: x.shape[0] for len(x), tw.zeros for "
                "np.zeros, tw.arange for np.arange and range, tw.asarray(table)[:n] for table[:n], "
                "tw.where for if, and n ** 0.5 for math.sqrt(n).",
                RetraceWarning,
                stacklevel=user_stack_level(),
            )

    def _slots(self, call: Call) -> dict[int | str, Slot]:
        """The parameter for each position and keyword of a call."""
        parameters, names = parameters_of(self._function), positional_names(self._function, call.positional_count)
        known = {*names, *range(len(names)), *call.keywords, *(each.name for each in parameters)}
        if unknown := [each for each in self._donate if each not in known]:
            raise ArgumentError(f"donate lists {unknown[0]!r}, but the arguments of {self._name} are {names}")
        donated = {names[each] if isinstance(each, int) else each for each in self._donate}
        keys: dict[int | str, str] = {**dict(enumerate(names)), **{name: name for name in call.keywords}}
        return {key: Slot(name, name in donated) for key, name in keys.items()}


class _CompiledMethod:
    """A compiled function that is bound to an instance, which is a constant to it."""

    def __init__(self, function: CompiledFunction, instance: object) -> None:
        self.__func__ = function
        self.__self__ = instance
        self._key = instance if has_hash(instance) or isinstance(instance, tuple) else ByIdentity(instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self._key if current_trace() is None else self.__self__, *args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> reports.Explanation:
        return self.__func__.explain(self._key, *args, **kwargs) if args or kwargs else self.__func__.explain()

    def profile(self, *args: Any, **kwargs: Any) -> reports.Profile:
        return self.__func__.profile(self._key, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__func__, name)


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    device: str = ...,
    donate: Iterable[int | str] = ...,
    shapes: ShapesArgument = ...,
    threads: int | None = ...,
    tf32: bool = ...,
) -> CompiledFunction: ...
@overload
def jit(
    *,
    device: str = ...,
    donate: Iterable[int | str] = ...,
    shapes: ShapesArgument = ...,
    threads: int | None = ...,
    tf32: bool = ...,
) -> Callable[[Callable[..., Any]], CompiledFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    device: str = "cpu",
    donate: Iterable[int | str] = (),
    shapes: ShapesArgument = None,
    threads: int | None = None,
    tf32: bool = False,
) -> Any:
    """Compiles a NumPy function on its first call, for all sizes. Works as `@jit` and as `@jit(...)`.

    donate   the arguments, by name or position, whose arrays may be overwritten with results
    shapes   sizes that are known, or names for them: `{"x": ("batch", 768)}`
    threads  how many threads kernels use; by default `TENSORWELD_THREADS`, or the cores available
    tf32     whether a GPU may round the operands of float32 matrix products to 11 bits, for its tensor cores
    """
    options = Options(device, threads, tf32)
    if function is None:
        return lambda decorated: CompiledFunction(decorated, options, donate, shapes)
    return CompiledFunction(function, options, donate, shapes)

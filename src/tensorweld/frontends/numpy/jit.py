"""`tw.jit`: the boundary between a Python call and a graph's flat parameters and results."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import optree

from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.frontends.numpy.calls import (
    NestedArguments,
    Slot,
    flatten,
    parameters_of,
    positional_names,
)
from tensorweld.frontends.numpy.functions.creation import asarray
from tensorweld.frontends.numpy.results import Donation, Results
from tensorweld.frontends.numpy.row_sparse import FIELDS
from tensorweld.frontends.numpy.trace import Guard, Trace, current_trace
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.runtime.function import CompiledFunction, TracedFunction
from tensorweld.runtime.locations import user_stack_level
from tensorweld.runtime.saving.functions import outlined
from tensorweld.runtime.shape_pins import ShapePins, ShapesArgument
from tensorweld.support.errors import ArgumentError, Location, TensorweldError


class RetraceWarning(UserWarning):
    """A function keeps being traced again, because Python needs a value that keeps changing."""


@dataclass(frozen=True)
class _TracedFunction(TracedFunction):
    guards: Sequence[Guard] = ()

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


class _Tracing:
    """Runs one function on stand-ins, for `CompiledFunction`."""

    def __init__(self, function: Callable[..., Any], donate: Iterable[int | str], shapes: ShapesArgument) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self.current: Callable[[], object] = current_trace
        self._donate = (donate,) if isinstance(donate, int | str) else tuple(donate)
        self._shapes = shapes
        self._warned_at: set[Location | None] = set()

    flatten = staticmethod(flatten)

    def inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Inside another trace the function is part of that one, and still sees its arrays as traced."""
        call: Any = args, kwargs
        traced_args, traced_kwargs = optree.tree_map(
            lambda leaf: asarray(leaf) if type(leaf) is np.ndarray else leaf, call, namespace=FIELDS
        )
        return self.function(*traced_args, **traced_kwargs)

    def trace(
        self, structure: Any, arguments: Sequence[Any], earlier: Sequence[Traced] = (), *, is_general: bool = False
    ) -> _TracedFunction:
        trace, call = Trace(is_general=is_general), NestedArguments(structure, arguments)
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
            name=self.name,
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
            return self.function(*args, **kwargs)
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
                f"{location}: Python needs the value of a size or number here, so {self.name} is compiled "
                "again whenever it changes. These stay symbolic: x.shape[0] for len(x), tw.zeros for "
                "np.zeros, tw.arange for np.arange and range, tw.asarray(table)[:n] for table[:n], "
                "tw.where for if, and n ** 0.5 for math.sqrt(n).",
                RetraceWarning,
                stacklevel=user_stack_level(),
            )

    def _slots(self, call: NestedArguments) -> dict[int | str, Slot]:
        """The parameter for each position and keyword of a call."""
        parameters, names = parameters_of(self.function), positional_names(self.function, call.positional_count)
        known = {*names, *range(len(names)), *call.keywords, *(each.name for each in parameters)}
        if unknown := [each for each in self._donate if each not in known]:
            raise ArgumentError(f"donate lists {unknown[0]!r}, but the arguments of {self.name} are {names}")
        donated = {names[each] if isinstance(each, int) else each for each in self._donate}
        keys: dict[int | str, str] = {**dict(enumerate(names)), **{name: name for name in call.keywords}}
        return {key: Slot(name, name in donated) for key, name in keys.items()}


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
        return lambda decorated: CompiledFunction(_Tracing(decorated, donate, shapes), options)
    return CompiledFunction(_Tracing(function, donate, shapes), options)

"""Calls that the run makes in Python, in order: printing, logging, clocks, and `tw.callback`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np
import optree

from tensorweld.frontends.numpy.flow.branching import fork
from tensorweld.frontends.numpy.flow.items import Deferred, Handle
from tensorweld.frontends.numpy.flow.parts import within
from tensorweld.frontends.numpy.flow.python_trace import PythonTrace, Thrown, python_trace
from tensorweld.frontends.numpy.lifting import as_value, is_python_int
from tensorweld.frontends.numpy.nested import is_numeric
from tensorweld.frontends.numpy.outside.exporting import Exporter
from tensorweld.frontends.numpy.trace import current_trace
from tensorweld.frontends.numpy.tracer import Tracer, traced_int
from tensorweld.ir.dtypes import Array, DType, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.types import TensorType
from tensorweld.library.contents import as_sizes
from tensorweld.ops.effects import call_python
from tensorweld.ops.logic import not_equal
from tensorweld.runtime.function import OBJECTS
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import AllocationError, ArgumentError, DTypeError, TracingError

if TYPE_CHECKING:
    from tensorweld.frontends.numpy.outside.world import Host, Outside


def world() -> Outside:
    return cast("Outside", python_trace().world)


def effect(
    label: str,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    types: Sequence[TensorType] = (),
    *,
    arrays_of: Callable[[Any], Sequence[Any]] = lambda result: [result],
    keeps_arguments: bool = False,
    sees_state: bool = False,
) -> tuple[Value, ...]:
    """Calls the function in each run. `arrays_of` takes its result apart, into arrays of these types."""
    trace, outside = python_trace(), world()
    if outside.inputs.is_saving:
        raise TracingError(f"a saved program cannot hold this call of {label}, which needs Python", user_location())
    exporter = Exporter(
        outside, keeps_identity=keeps_arguments, shows_containers=not (keeps_arguments or sees_state), is_final=False
    )
    call = Deferred(trace.line, (function, *args), kwargs)
    is_shown = not keeps_arguments and any(map(outside.is_shadow, within(call)))
    with trace.at_user_line():
        flush = exporter.getter(outside.changes_so_far() if sees_state or is_shown else ())
        get = outside.watched(label, exporter.getter(call), exporter) if sees_state else exporter.getter(call)
        for array in exporter.new_arrays.values() if keeps_arguments else ():
            if not array.is_scalar:
                array.storage.link(trace.listed, None)
        dtypes = [each.dtype for each in types]

        def host(arrays: list[Array]) -> Sequence[Array]:
            flush(copies := list(map(np.array, arrays)))
            result = get(copies)
            try:
                return [np.asarray(each, dtype) for each, dtype in zip(arrays_of(result), dtypes)]
            except OverflowError:
                raise AllocationError.of_overflow() from None

        trace.write_count += 1
        trace.effect_count += 1
        trace.checker.check_count += 1
        if trace.handlers or trace.outside_writes:
            return _fallible(label, host, exporter.values, types)
        return call_python(outside.number_of(host), label, exporter.values, types)


def _fallible(label: str, host: Host, operands: Sequence[Value], types: Sequence[TensorType]) -> tuple[Value, ...]:
    """An exception of the call's becomes the program's. A further result says which of the handlers' classes it is."""
    trace, slot, count = python_trace(), world().slot(None), len(types)
    caught = dict.fromkeys([*(kind for each in trace.handlers for kind in each), BaseException])
    kinds = sorted(caught, key=lambda each: -len(each.__mro__))

    def tried(arrays: list[Array]) -> Sequence[Array | None]:
        try:
            return *host(arrays), np.array(-1)
        except BaseException as error:
            if isinstance(error, TracingError | AllocationError):
                raise
            OBJECTS.get()[slot] = error
            return *[None] * count, np.array(next(at for at, each in enumerate(kinds) if isinstance(error, each)))

    def throw(position: int) -> None:
        if position + 1 < len(kinds):
            fork(not_equal(outcome, position), partial(throw, position + 1), partial(raise_held, slot, kinds[position]))
        else:
            raise_held(slot, kinds[position])

    *results, outcome = call_python(world().number_of(tried), label, operands, [*types, TensorType(int64, ())])
    fork(not_equal(outcome, -1), partial(throw, 0), lambda: None)
    return tuple(results)


def raise_held(slot: int, kind: type) -> NoReturn:
    """The exception that the run has put in this slot."""
    raise Thrown(Deferred(lambda error: error, (Handle(slot),), kind=kind))


def number_from(value: Value) -> Any:
    """The Python number that an effect gave."""
    trace = python_trace()
    return traced_int(trace, as_sizes(value)[0]) if value.dtype.kind == "i" else Tracer(trace, value, is_weak=True)


def new_handle(
    label: str,
    kind: type,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    address_of: Callable[[Any], int] | None = None,
) -> Handle:
    """An object that each run makes, such as a generator from a seed."""
    slot = world().slot(None)

    def keep(made: Any) -> Sequence[Any]:
        OBJECTS.get()[slot] = made
        return [address_of(made)] if address_of else []

    types = [TensorType(int64, ())] * bool(address_of)
    return Handle(slot, kind, None, *effect(label, function, args, kwargs, types, arrays_of=keep))


def _checked(result: Any, tree: optree.PyTreeSpec, dtypes: Sequence[DType], name: str) -> list[Any]:
    if not dtypes:
        return []
    try:
        leaves = tree.flatten_up_to(result)
    except ValueError as error:
        raise ArgumentError(f"expected {name} to return what is nested as `like` is: {error}") from None
    for leaf, dtype in zip(leaves, dtypes):
        if not np.can_cast(found := np.asarray(leaf).dtype, dtype, "same_kind"):
            raise DTypeError(f"expected {name} to return {dtype}, as `like` is, got {found}")
    return leaves


def callback(function: Callable[..., Any], like: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, which a compiled function calls in Python, in each run, with real arrays.

    `like` has the dtypes and shapes of its result: an array or a number, several in any nesting, or None.
    The function gets copies of the arrays.
    """
    if not isinstance(trace := current_trace(), PythonTrace):
        if trace is not None:
            raise TracingError("tw.callback needs tw.jit around it", user_location())
        return function(*args, **kwargs)
    models, tree = optree.tree_flatten(like)
    if not all(map(is_numeric, models)):
        raise ArgumentError("expected `like` to hold arrays and numbers, or to be None", user_location())
    with trace.at_user_line():
        types = [(each.typed() if type(each) is Tracer else as_value(each)).type for each in models]
    name, dtypes = getattr(function, "__name__", "a function"), [each.dtype for each in types]
    values = effect(
        name, function, args, kwargs, types, arrays_of=lambda it: _checked(it, tree, dtypes, name), sees_state=True
    )

    def result(model: Any, value: Value) -> Any:
        if is_python_int(model) or (isinstance(model, float | complex | bool) and not isinstance(model, np.generic)):
            return number_from(value)
        return Tracer(trace, value, is_scalar=isinstance(model, np.generic), is_row_major=True)

    with trace.at_user_line():
        return tree.unflatten(map(result, models, values))

"""Traces one call of a function. Where a short cut fails, it starts again with that lesson, until none does."""

from __future__ import annotations

import operator
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from types import TracebackType
from typing import Any

from tensorweld.frontends.numpy.flow.branching import for_each_option
from tensorweld.frontends.numpy.flow.items import Choice, Deferred, class_of, is_kind
from tensorweld.frontends.numpy.flow.parts import within
from tensorweld.frontends.numpy.flow.python_trace import Ended, PythonTrace, Thrown, TooMuchUnrolling
from tensorweld.frontends.numpy.outlines import outline_of
from tensorweld.frontends.numpy.outside import float_errors
from tensorweld.frontends.numpy.outside.ending import Ending, named_results
from tensorweld.frontends.numpy.outside.inputs import Inputs, Label
from tensorweld.frontends.numpy.outside.native_draws import bit_generator_of
from tensorweld.frontends.numpy.outside.reading import ARGS, KWARGS, Reading, fixed
from tensorweld.frontends.numpy.outside.world import Outside, raise_error
from tensorweld.frontends.numpy.parameters import parameters_of, positional_names
from tensorweld.frontends.numpy.python import calling, impure, natives
from tensorweld.frontends.numpy.python.frames import is_line
from tensorweld.frontends.numpy.retracing import GuardedFunction
from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.trace import Reconsider
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.ir.graph.op import Effect
from tensorweld.passes.prune import prune
from tensorweld.passes.specialise import steady_numbers, tiny_sizes
from tensorweld.runtime.function import OBJECTS, Reader
from tensorweld.runtime.shape_pins import ShapePins, ShapesArgument
from tensorweld.support.errors import ArgumentError, InternalError, TensorweldError, TracingError

_MORE_FRAMES = 4000
_limit_lock = threading.Lock()


@dataclass(frozen=True)
class Request:
    """A program that `is_saving` is for a file: it has only arrays that come as arguments, and no Python."""

    function: Callable[..., Any]
    name: str
    donate: tuple[int | str, ...]
    shapes: ShapesArgument
    is_saving: bool = False
    is_general: bool = False


def trace_call(request: Request, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Reader, GuardedFunction]:
    lessons: frozenset[Hashable] = frozenset()
    first_refusal: TensorweldError | None = None
    while True:
        attempt = _Attempt(request, args, kwargs, lessons)
        try:
            return attempt.run()
        except Reconsider as again:
            lesson, first_refusal = again.lesson, first_refusal or again.refusal
            if lesson in lessons:
                raise InternalError(f"tracing {request.name} does not come to an end") from None
        except TooMuchUnrolling as error:
            raise _with_users_lines(first_refusal or error) from None
        except TracingError as error:
            # Python may have needed what an earlier branch or loop gave, which guards could have settled.
            if not attempt.trace.needless_sites:
                raise _with_users_lines(error) from None
            lesson, first_refusal = ("decide", attempt.trace.needless_sites[-1]), first_refusal or error
        except TensorweldError as error:
            raise _with_users_lines(error) from None
        except RecursionError:
            raise TracingError(f"the calls in {request.name} nest too deeply to compile; write a loop") from None
        except Thrown as thrown:
            failure = _with_users_lines(thrown.error, thrown.__traceback__)
            break
        lessons |= {lesson}
    raise failure  # Outside the handler, which would become its context.


def _with_users_lines(error: Any, traceback: TracebackType | None = None) -> Any:
    """Its traceback has the line that each of the user's functions had reached, and none of the interpreter's."""
    kept: list[TracebackType] = []
    entry, is_new_call = traceback or error.__traceback__, True
    while entry is not None:
        code = entry.tb_frame.f_code
        if is_line(code):
            kept[len(kept) - (not is_new_call) :], is_new_call = [entry], False
        elif not entry.tb_frame.f_globals.get("__name__", "").startswith("tensorweld."):
            kept.append(entry)
        is_new_call |= code is calling.run_frame.__code__
        entry = entry.tb_next
    trimmed = None
    for each in reversed(kept):
        trimmed = TracebackType(trimmed, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return error.with_traceback(trimmed)


class _Attempt:
    def __init__(
        self, request: Request, args: tuple[Any, ...], kwargs: dict[str, Any], lessons: frozenset[Hashable]
    ) -> None:
        self._request, self._reading = request, Reading(args, kwargs)
        self.trace = trace = PythonTrace(lessons, is_general=request.is_general)
        self._pins = ShapePins(request.shapes, trace.builder)
        self._world = Outside(
            trace, self._reading, Inputs(trace, self._reading, self._pins, is_saving=request.is_saving)
        )
        trace.world, trace.call_back, trace.line = self._world, calling.call_back, operator.call

    def run(self) -> tuple[Reader, GuardedFunction]:
        trace, world, request = self.trace, self._world, self._request
        with trace.active(), trace.closing, _room_for_calls():
            result = self._outcome()
            finish: Callable[[Any], Any]
            with trace.at_user_line(), trace.checker.own_checks():
                if request.is_saving:
                    named = named_results(world, result)
                    graph, finish, donated = self._graph(list(named.values())), list, {}
                else:
                    named, ending = {}, Ending(world, result)
                    graph, finish, donated = self._graph(ending.values), ending.finish, ending.donated
        params, hosts, inputs = trace.builder.graph.params, world.hosts, world.inputs.all
        captured = ", ".join(each.label.name for each in inputs if each.label.port is None)
        numbers = [at for at, each in enumerate(inputs) if each.is_captured_number]
        steady_sizes, steady_floats = steady_numbers(graph, numbers)
        traced = GuardedFunction(
            name=request.name,
            body=graph,
            finish=finish,
            donated=donated,
            checks_donations=False,
            pinned_floats={params.index(each): trace.float_arguments[each] for each in trace.pinned_floats},
            host=partial(_call_host, hosts) if hosts else None,
            around=partial(_holding_generators, tuple(world.locked)) if world.locked else nullcontext,
            steady_sizes=(*steady_sizes, *tiny_sizes(graph)),
            steady_floats=steady_floats,
            notes=(*([f"each call reads {captured}"] if captured else ()), *trace.notes),
            guards=tuple(_by_position(each, params) for each in trace.pinned_at),
            output_names=list(named),
            call=outline_of(self._reading),
        )
        return self._reading.reader([each.argument for each in inputs], world.objects or None), traced

    def _graph(self, results: list[Value]) -> Graph:
        return prune(self.trace.builder.finish(results))

    def _outcome(self) -> Any:
        """The result, or the call that raises the function's exception once the program has done what precedes it."""
        trace, world = self.trace, self._world
        try:
            args, kwargs = self._arguments()
            return calling.call(world.lift(fixed(self._request.function), Label(self._request.name)), args, kwargs)
        except Ended:
            return None
        except Thrown as thrown:
            has_work = (
                (not issubclass(class_of(thrown.error), IndexError) and trace.checker.check_indices_now())
                or trace.checker.may_have_raised
                or trace.outside_writes
                or any(Effect.ORDERED in node.effects for node in trace.builder.nodes)
            )
            if self._request.is_saving or (
                not has_work and natives.can_be_concretised(thrown.error) and not is_kind(thrown.error, Choice)
            ):
                thrown.error = impure.real_error(thrown.error)
                raise
            return for_each_option(
                thrown.error, lambda it: Deferred(trace.raising_line(it), (raise_error, world.again(it)))
            )

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        request, reading, world = self._request, self._reading, self._world
        count, keywords = len(reading.value(ARGS)), tuple(reading.value(KWARGS))
        template = "len({0}) == {2} and tuple({1}) == {3}" if keywords else "len({0}) == {2} and not {1}"
        reading.guard("the type of the call", template, ARGS, KWARGS, count, keywords)
        self.trace.error_modes = float_errors.guarded_modes(reading)
        names = positional_names(request.function, count)
        known = {*names, *range(len(names)), *keywords, *(each.name for each in parameters_of(request.function))}
        if unknown := [each for each in request.donate if each not in known]:
            raise ArgumentError(f"donate lists {unknown[0]!r}, but the arguments of {request.name} are {names}")
        donated = {names[each] if isinstance(each, int) else each for each in request.donate}

        def lifted(holder: Any, key: int | str, name: str) -> Any:
            item = world.lift(holder.then("{0}[{1}]", key), Label(name, ((type(key).__name__, key),), name in donated))
            if request.is_saving or request.shapes or name in donated:  # These name parts that may never be read.
                for part in filter(_is_container, within(item, _is_container)):
                    world.fill(part)
            return item

        args = tuple(lifted(ARGS, at, names[at]) for at in range(count))
        kwargs = {name: lifted(KWARGS, name, name) for name in keywords}
        self._pins.require_all_used()
        return args, kwargs


@contextmanager
def _room_for_calls() -> Iterator[None]:
    """Each call of the program's takes some tens of the interpreter's."""
    with _limit_lock:
        sys.setrecursionlimit(sys.getrecursionlimit() + _MORE_FRAMES)
    try:
        yield
    finally:
        with _limit_lock:
            sys.setrecursionlimit(sys.getrecursionlimit() - _MORE_FRAMES)


@contextmanager
def _holding_generators(slots: tuple[int, ...]) -> Iterator[None]:
    """In one order for all threads."""
    with ExitStack() as held:
        for lock in sorted((bit_generator_of(OBJECTS.get()[slot]).lock for slot in slots), key=id):
            held.enter_context(lock)
        yield


def _is_container(item: Any) -> bool:
    return is_kind(item, tuple | list | dict | RowSparse)


def _call_host(hosts: list[Any], number: int, arrays: list[Any]) -> Any:
    return hosts[number](arrays)


def _by_position(guard: Any, params: list[Value]) -> Any:
    return (
        replace(guard, subject=frozenset(map(params.index, guard.subject)))
        if isinstance(guard.subject, frozenset)
        else guard
    )

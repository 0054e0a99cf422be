"""Calls of library functions that do more than compute. Each run makes them, or else they are refused."""

from __future__ import annotations

import copy
import inspect
import logging
import random
import threading
import time
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numpy as np

from tensorweld.frontends.numpy.flow.items import Handle, HandleMethod, class_of, is_kind
from tensorweld.frontends.numpy.flow.parts import is_mutable, within
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.outside import draws, float_errors
from tensorweld.frontends.numpy.outside.effects import effect, new_handle, number_from, world
from tensorweld.frontends.numpy.outside.libraries import is_progress_bar, module_name, title
from tensorweld.frontends.numpy.outside.reading import fixed
from tensorweld.frontends.numpy.python import calling, iteration, natives, operations, outsiders, prelude
from tensorweld.frontends.numpy.stand_in import CALLBACK_ADVICE
from tensorweld.ir.dtypes import bool_, float64, int64
from tensorweld.ir.shapes.types import TensorType
from tensorweld.system.generators import state_address

_CLOCKS = {
    getattr(time, name + suffix): dtype
    for name in ("monotonic", "perf_counter", "process_time", "thread_time", "time")
    for suffix, dtype in (("", float64), ("_ns", int64))
}
_REPORTING_MODULES = ("logging", "pprint", "_warnings", "warnings")
_CONTEXTS = (warnings.catch_warnings, type(threading.Lock()), type(threading.RLock()))
_RECEIVING_METHODS = ("flush", "put", "put_nowait", "write", "writerow")


def _made_by(function: Any) -> type | None:
    """The class of what it makes, if the program may call that object's methods."""
    if function is logging.getLogger:
        return logging.Logger
    if function in (random.Random, warnings.catch_warnings):
        return function  # type: ignore[no-any-return]
    if not module_name(function).startswith("numpy.random"):
        return None
    return (
        np.random.Generator if function is np.random.default_rng else function if isinstance(function, type) else None
    )


def _is_seeded(function: Any, args: tuple[Any, ...]) -> bool:
    return function in (np.random.default_rng, np.random.RandomState) and [type(each) for each in args] == [int]


def _statement(label: str, function: Any, args: Any, kwargs: Any, *, is_known: bool, is_unused: bool) -> None:
    """A call that gives nothing. An unknown one may write to its arguments, so it gets none that can change."""
    if not is_known and (not is_unused or not all(map(_is_inert, within((args, tuple(kwargs.values())))))):
        raise python_trace().refusal(f"{label} cannot be compiled; {CALLBACK_ADVICE}")
    args = tuple(map(iteration.drained, args))
    if handled := python_trace().handled:
        function, args = _while_handling, (world().again(handled[-1]), python_trace().line, function, *args)
    effect(label, function, args, kwargs, keeps_arguments=label.endswith((".put", ".put_nowait")))


def _is_inert(item: Any) -> bool:
    is_changeable = is_mutable(item) or type(item) in (bytearray, np.ndarray) or callable(item)
    return not is_changeable and not natives.holds_traced(item)


def _while_handling(error: BaseException, line: Any, /, *args: Any, **kwargs: Any) -> None:
    """So that `logger.exception` finds the error."""
    try:
        raise error
    except type(error):
        line(*args, **kwargs)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_unused: bool) -> Any:
    label, module = title(function), module_name(function)
    if python_trace().is_born(generator := getattr(function, "__self__", None)) and draws.is_generator(type(generator)):
        natives.require_local(generator)
        return natives.call(function, args, kwargs)
    if hasattr(function, "cache_info") and type(wrapped := getattr(function, "__wrapped__", None)) is FunctionType:
        return call_wrapper(function, wrapped, args, kwargs)
    if isinstance(function, np.ufunc):
        return natives.call(function, args, kwargs)
    if function in _CLOCKS:
        with python_trace().at_user_line():
            return number_from(*effect(label, function, args, kwargs, [TensorType(_CLOCKS[function], ())]))
    if world().inputs.is_saving and _is_seeded(function, (*args, *kwargs.values())):
        return python_trace().born(
            function(*args, **kwargs)
        )  # Its draws are the same in each call, so the file can hold them.
    if (kind := _made_by(function)) is not None:
        is_own = kind in (np.random.Generator, np.random.RandomState) and Handle not in map(
            type, (*args, *kwargs.values())
        )
        return new_handle(label, kind, function, args, kwargs, state_address if is_own else None)
    if function is np.seterr:
        raise python_trace().refusal("np.seterr cannot be compiled; write `with np.errstate(...)`")
    is_known = function in (print, time.sleep) or (is_unused and module in _REPORTING_MODULES)
    if module.startswith("numpy.random") and label.endswith("seed"):
        is_known = True
    return _statement(label, function, args, kwargs, is_known=is_known, is_unused=is_unused)


def call_method(method: HandleMethod, args: tuple[Any, ...], kwargs: dict[str, Any], is_unused: bool) -> Any:
    kind, name = method.handle.kind, method.name
    label = f"{kind.__name__}.{name}"
    if draws.is_generator(kind):
        return _draw(method, args, kwargs)
    if name in outsiders.LOOKUPS and outsiders.is_readable(method.handle):
        return outsiders.result_of(method, args, kwargs)
    if name == "isEnabledFor":
        return number_from(*effect(label, method, args, kwargs, [TensorType(bool_, ())]))
    is_known = is_unused and (issubclass(kind, logging.Logger | logging.LoggerAdapter) or name in _RECEIVING_METHODS)
    return _statement(
        label,
        method,
        args,
        kwargs,
        is_known=is_known or kind in _CONTEXTS or is_progress_bar(kind),
        is_unused=is_unused,
    )


def _draw(method: HandleMethod, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """To draw from a sequence takes the same numbers as to draw from its positions."""
    is_pythons = issubclass(method.handle.kind, random.Random)
    is_list = bool(args) and is_kind(args[0], list)
    if not (
        args and method.name in (("choice", "choices", "sample", "shuffle") if is_pythons else ("shuffle",) * is_list)
    ):
        return natives.natively(lambda: draws.draw(method, natives.for_library(args), natives.for_library(kwargs)))
    items, size = args[0], operations.length(args[0])
    positions = natives.natively(lambda: draws.positions(method, size, args[1:], kwargs))
    if type(items) is str:
        items = tuple(items)
    if method.name == "choice":
        return operations.get_item(items, positions)
    chosen = calling.call_prelude(prelude.picked, items, positions)
    if method.name != "shuffle":
        return chosen
    return (
        operations.with_options(lambda each: python_trace().contents(items).set(list(each)), chosen)
        if is_list
        else operations.set_item(items, slice(None), chosen)
    )


def call_wrapper(function: Any, wrapped: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A library's decorator around a function of the user's."""
    trace = python_trace()
    if hasattr(function, "cache_info"):
        if not natives.can_be_concretised([each for each in (*args, *kwargs.values()) if not world().is_shadow(each)]):
            reason = f"{title(wrapped)} has an effect that its cache would skip for equal data; {CALLBACK_ADVICE}"
            with trace.without_effects(reason):
                return calling.call(world().seen(wrapped), args, kwargs)
        # The cache itself says that equal arguments get the same result, so that is read like a global.
        return outsiders.called(fixed(function), wrapped.__name__, args, kwargs)
    if module_name(function) == "functools" and hasattr(function, "dispatch") and args:

        def dispatched(first: Any) -> Any:
            chosen = outsiders.called(fixed(function.dispatch), wrapped.__name__, (class_of(first),), {})
            return calling.call(chosen, (first, *args[1:]), kwargs)

        return operations.with_options(dispatched, args[0])
    if module_name(function) == "contextlib" and inspect.isgeneratorfunction(wrapped):
        return calling.generator_context(world().seen(wrapped), args, kwargs)
    held = [each.cell_contents for each in getattr(function, "__closure__", None) or ()]
    if state := next((each for each in held if type(each) is np.errstate), None):
        with copy.copy(state):
            modes = dict.fromkeys(float_errors.raising_kinds(float_errors.state()), "raise")
        with trace.with_error_modes(modes):
            return calling.call(world().seen(wrapped), args, kwargs)
    raise trace.refusal(
        f"{title(function)} is wrapped by {module_name(function)}, which cannot be compiled; {CALLBACK_ADVICE}"
    )


def with_progress(bar: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`tqdm(items)`. Each run makes the bar, and moves it in each iteration."""
    items, *others = args
    is_sized = hasattr(class_of(items), "__len__")
    options = {"total": operations.length(items) if is_sized else None} | kwargs
    return calling.call_prelude(prelude.with_progress, items, new_handle("tqdm", bar, bar, (None, *others), options))


def unless_it_draws(function: Any, call: Callable[[], Any]) -> Any:
    """Some of SciPy's functions use NumPy's global generator without saying so. One draw must not serve all calls."""
    state: Any = np.random.get_state()
    result, after = call(), cast("Any", np.random.get_state())
    if after[2:] != state[2:] or not np.array_equal(after[1], state[1]):
        np.random.set_state(state)
        raise python_trace().refusal(f"{title(function)} draws random numbers; {CALLBACK_ADVICE}")
    return result


def real_error(error: Any) -> BaseException:
    """An exception of the program's, for Python to raise while tracing."""
    error = natives.settled_now(error)
    if type(error) is Handle and error.source is not None:
        return world().reading.value(error.source)  # type: ignore[no-any-return]
    return natives.for_library(error)  # type: ignore[no-any-return]

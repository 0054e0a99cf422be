"""Calls of library functions that do more than compute. Each run makes them, or else they are refused."""

from __future__ import annotations

import copy
import inspect
import logging
import random
import time
import warnings
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, cast

import numpy as np

from tensorweld.frontends.numpy.flow.items import Handle, HandleMethod
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.outside import draws, float_errors
from tensorweld.frontends.numpy.outside.effects import effect, new_handle, number_from, world
from tensorweld.frontends.numpy.outside.inputs import Label
from tensorweld.frontends.numpy.outside.libraries import module_name, title
from tensorweld.frontends.numpy.outside.reading import fixed
from tensorweld.frontends.numpy.python import calling, iteration, natives, operations
from tensorweld.frontends.numpy.stand_in import CALLBACK_ADVICE
from tensorweld.ir.dtypes import bool_, float64, int64
from tensorweld.ir.shapes.types import TensorType

_CLOCKS = {
    getattr(time, name + suffix): dtype
    for name in ("monotonic", "perf_counter", "process_time", "thread_time", "time")
    for suffix, dtype in (("", float64), ("_ns", int64))
}
_REPORTING_MODULES = ("logging", "pprint", "_warnings", "warnings")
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


def _statement(label: str, function: Any, args: Any, kwargs: Any, *, is_known: bool, is_unused: bool) -> None:
    """A call that gives nothing. An unknown one may be one that writes to its arguments, so it gets no traced ones."""
    if not is_known and (not is_unused or natives.holds_traced((args, kwargs))):
        raise python_trace().refusal(f"{label} cannot be compiled; {CALLBACK_ADVICE}")
    effect(label, function, tuple(map(iteration.drained, args)), kwargs)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_unused: bool) -> Any:
    label, module = title(function), module_name(function)
    if hasattr(function, "cache_info") and type(wrapped := getattr(function, "__wrapped__", None)) is FunctionType:
        return call_wrapper(function, wrapped, args, kwargs)
    if isinstance(function, np.ufunc):
        return natives.call(function, args, kwargs)
    if function in _CLOCKS:
        with python_trace().at_user_line():
            return number_from(*effect(label, function, args, kwargs, [TensorType(_CLOCKS[function], ())]))
    if (kind := _made_by(function)) is not None:
        return new_handle(label, kind, function, args, kwargs)
    is_known = function in (print, time.sleep) or (is_unused and module in _REPORTING_MODULES)
    if module.startswith("numpy.random") and label.endswith("seed"):
        is_known = True
    return _statement(label, function, args, kwargs, is_known=is_known, is_unused=is_unused)


def call_method(method: HandleMethod, args: tuple[Any, ...], kwargs: dict[str, Any], is_unused: bool) -> Any:
    kind, name = method.handle.kind, method.name
    label = f"{kind.__name__}.{name}"
    if draws.is_generator(kind):
        return natives.natively(lambda: _draw(method, natives.for_library(args), natives.for_library(kwargs)))
    if name == "isEnabledFor":
        return number_from(*effect(label, method, args, kwargs, [TensorType(bool_, ())]))
    is_known = is_unused and (issubclass(kind, logging.Logger | logging.LoggerAdapter) or name in _RECEIVING_METHODS)
    return _statement(
        label, method, args, kwargs, is_known=is_known or kind is warnings.catch_warnings, is_unused=is_unused
    )


def _draw(method: HandleMethod, args: Any, kwargs: Any) -> Any:
    if method.name == "choice" and issubclass(method.handle.kind, random.Random):
        (items,) = args  # `choice` draws just what `randrange` does.
        position = draws.draw(HandleMethod(method.handle, "randrange"), (operations.length(items),), {})
        return operations.get_item(items, position)
    return draws.draw(method, args, kwargs)


def call_wrapper(function: Any, wrapped: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A library's decorator around a function of the user's."""
    trace = python_trace()
    if hasattr(function, "cache_info"):
        if not natives.can_be_concretised((args, kwargs)):
            return calling.call(world().seen(wrapped), args, kwargs)
        # The cache itself says that equal arguments get the same result, so that is read like a global.
        result = natives.natively(
            lambda: [trace.outside(partial(function, *natives.concretised(args), **natives.concretised(kwargs)))]
        )
        return world().lift(fixed(result[0]), Label(wrapped.__name__))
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

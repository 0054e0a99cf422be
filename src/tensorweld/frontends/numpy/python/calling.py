"""Calls: the user's functions are interpreted, libraries that only compute run now, and the rest is left to the run."""

from __future__ import annotations

import ast
import dataclasses
import heapq
import inspect
import typing
from collections import deque
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, WrapperDescriptorType
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow import lists, parts
from tensorweld.frontends.numpy.flow.items import (
    MISSING,
    Closure,
    Deferred,
    HandleMethod,
    Interpreted,
    Special,
    TracedRange,
    class_of,
    is_kind,
    rows_in,
)
from tensorweld.frontends.numpy.flow.places import Variable
from tensorweld.frontends.numpy.flow.promoting import promoted
from tensorweld.frontends.numpy.flow.python_trace import Ended, Thrown, python_trace
from tensorweld.frontends.numpy.functions.arrays.callbacks import vectorized
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.outside.libraries import is_progress_bar, is_pure, is_users, module_name
from tensorweld.frontends.numpy.python import (
    containers,
    impure,
    intrinsics,
    iteration,
    natives,
    objects,
    operations,
    prelude,
    sourceless,
    statements,
)
from tensorweld.frontends.numpy.python.definitions import Definition, definition_of
from tensorweld.frontends.numpy.python.frames import Frame
from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.stand_in import OVERRIDES, has_override
from tensorweld.runtime.function import CompiledFunction

_MOST_RECURSIONS_ON_DATA = 12


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None, *, is_unused: bool = False) -> Any:
    """With `is_unused`, the call is a statement of its own."""
    return operations.with_options(lambda each: _call(each, args, kwargs or {}, is_unused), function)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_unused: bool) -> Any:
    kind, owner = type(function), getattr(function, "__self__", None) if type(function) is BuiltinMethodType else None
    if args and is_progress_bar(function):
        return impure.with_progress(function, args, kwargs)
    if kind is Closure:
        return _call_closure(function, args, kwargs)
    if kind is Interpreted:
        return function.function(*args, **kwargs)
    if kind is MethodType:
        return call(function.__func__, (function.__self__, *args), kwargs, is_unused=is_unused)
    if kind is partial:
        return call(function.func, (*function.args, *args), function.keywords | kwargs, is_unused=is_unused)
    if kind is FunctionType and function.__globals__ is vars(prelude):
        return call_prelude(function, *args, **kwargs)
    if kind is FunctionType and is_users(function):  # Code without source made it, or a library held it.
        seen = world().seen(function)
        return natives.call(function, args, kwargs, is_operator=True) if seen is function else call(seen, args, kwargs)
    if kind is CompiledFunction:
        return call(world().seen(function.__wrapped__), args, kwargs)
    if kind is HandleMethod:
        return impure.call_method(function, args, kwargs, is_unused)
    if (intrinsic := intrinsics.intrinsic_for(function)) is not None:
        return intrinsic(*args, **kwargs)
    if is_kind(typing.get_origin(function), type):  # As `Stack[int]`.
        return call(typing.get_origin(function), args, kwargs)
    if is_kind(owner, list | dict | set | deque):
        return containers.call_method(owner, function, args, kwargs)
    if kind in (MethodWrapperType, WrapperDescriptorType) and _initialises_an_exception(function):
        return None
    if is_kind(function, type) and issubclass(function, BaseException):
        return _exception(function, args, kwargs)
    if is_kind(function, type) and (is_users(function) or issubclass(function, tuple)):
        return instantiate(function, args, kwargs)
    if (method := objects.users_method(function, "__call__")) is not None:
        return call(method, args, kwargs)
    if class_of(function) is np.vectorize and natives.holds_traced(args) and not kwargs and _is_elementwise(function):
        return call_prelude(vectorized, function, *args)
    if is_kind(function, Special) or not callable(function):
        return natives.call(function, args, kwargs, is_operator=True)
    if not is_pure(function):
        return impure.call(function, args, kwargs, is_unused)
    is_lazy = module_name(function) == "itertools" or function is heapq.merge
    args = tuple(
        iteration.pulled(each)
        if is_lazy and type(each) in (iteration.Counted, iteration.Generator)
        else iteration.drained(each)
        for each in args
    )
    if type(owner) is str and natives.holds_traced((args, kwargs)) and function.__name__ in ("format", "join"):
        return Deferred(function, natives.frozen(args), natives.frozen(kwargs))
    return _call_library(function, args, kwargs)


def _exception(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Deferred:
    """Python makes it only if it leaves the function. So where it may be caught, making it must have no effect."""
    trace = python_trace()
    if trace.handlers and type(initialise := objects.class_entry(cls, "__init__")) is Closure:
        with trace.without_effects(f"{cls.__name__}.__init__ has an effect; do that before raising it"):
            call(initialise, (trace.born(cls.__new__(cls)), *args), kwargs)
    return Deferred(cls, args, kwargs, cls)


def _initialises_an_exception(slot: Any) -> bool:
    """As `super().__init__` does, which only `_exception` gets to."""
    return slot.__name__ == "__init__" and issubclass(slot.__objclass__, BaseException)


def _is_elementwise(vectorised: Any) -> bool:
    """Whether an `np.vectorize` just calls its function on each element."""
    options = (objects.get_attribute(vectorised, name) for name in ("signature", "excluded", "cache"))
    return all(operations.truth(each) is False for each in options)


def as_array(item: Any) -> Any:
    """A range or a list of a length that Python does not know, for NumPy. Anything else stays as it is."""
    if type(item) in (TracedRange, range):
        return natives.call(OVERRIDES[np.arange], (item.start, item.stop, item.step))
    rows = rows_in(world().filled(item)) if type(item) is list else None
    return item if rows is None else lists.as_array(rows)


def _call_library(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    wrapped = getattr(function, "__wrapped__", None)
    is_ours = module_name(function).startswith("tensorweld")
    if type(wrapped) is FunctionType and is_users(wrapped) and not is_ours:
        return impure.call_wrapper(function, wrapped, args, kwargs)
    if type(function).__hash__ is not None and has_override(function):
        args = tuple(each if type(each) is range else as_array(each) for each in args)
        if natives.holds_traced((args, kwargs)):
            function = Overridden(function)
    if module_name(function).startswith("scipy"):
        return impure.unless_it_draws(function, partial(natives.call, function, args, kwargs))
    return natives.call(function, args, kwargs)


@dataclasses.dataclass(frozen=True)
class Overridden:
    """NumPy asks only some of a function's arguments whether they override it, and never a list's elements."""

    function: Any

    def __call__(self, *args: Any, like: Any = None, **kwargs: Any) -> Any:
        is_ours = natives.holds_traced((args, kwargs)) and RowSparse not in map(type, args)
        return (OVERRIDES[self.function] if is_ours else self.function)(*args, **kwargs)


# The user's functions


def _arguments(closure: Closure, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    code = closure.code
    has_extras = code.co_kwonlyargcount or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    if not kwargs and len(args) == code.co_argcount and not has_extras:
        return dict(zip(code.co_varnames, args))
    try:
        bound = inspect.signature(closure.outline()).bind(*args, **kwargs)
    except TypeError as error:
        natives.throw(TypeError(f"{code.co_name}(): {error}"))
    bound.apply_defaults()
    positional, named = closure.defaults()
    defaults = dict(zip(reversed(code.co_varnames[: code.co_argcount]), reversed(positional))) | named
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            python_trace().born(bound.arguments[name])
    return {name: defaults[name] if item is MISSING else item for name, item in bound.arguments.items()}


def _call_closure(closure: Closure, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    definition: Definition | None = closure.definition or definition_of(closure.code, closure.module)
    arguments = _arguments(closure, args, kwargs)
    if closure.code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise python_trace().refusal(
            f"{closure.code.co_name} is `async`, which is not supported in a compiled function"
        )
    if definition is None:
        return sourceless.call(closure, args, kwargs)
    if definition.is_generator:
        return iteration.as_iterator(iteration.Generator(partial(_generate, closure, definition, arguments)))
    return run_frame(Frame(closure, definition, arguments))


def run_frame(frame: Frame) -> Any:
    trace, code = python_trace(), frame.definition.code
    depth = len(trace.builder.open_regions)
    if len({each for other, each in trace.calls if other is code}) >= _MOST_RECURSIONS_ON_DATA:
        raise trace.refusal(f"{code.co_name} calls itself to a depth that depends on the run; write it as a loop")
    trace.calls.append((code, depth))
    try:
        statements.run_block(frame, frame.definition.body)
    finally:
        trace.calls.pop()
    frame.while_running(partial(frame.result.set, None), (frame.site(frame.definition.node), "at the end"))
    return frame.result.get()


def _generate(
    closure: Closure,
    definition: Definition,
    arguments: dict[str, Any],
    consumer: Frame | None,
    consume: Callable[[Any], None],
) -> Any:
    guarded = (each for each in ast.walk(definition.node) if isinstance(each, ast.Try | ast.With))
    if any(isinstance(each, ast.Yield | ast.YieldFrom) for block in guarded for each in ast.walk(block)):
        raise python_trace().refusal(f"{closure.code.co_name} yields inside a `try` or `with`, which is not supported")
    frame = Frame(closure, definition, arguments)
    frame.on_yield = consume
    if consumer:
        frame.stop_with(consumer)
    return run_frame(frame)


@dataclasses.dataclass(frozen=True)
class GeneratorContext(Special):
    """From `contextlib.contextmanager`. `run(body)` runs the generator, with the body in place of its `yield`."""

    run: Callable[[Callable[[Any], None]], None]


def generator_context(closure: Closure, args: tuple[Any, ...], kwargs: dict[str, Any]) -> GeneratorContext:
    if (definition := closure.definition or definition_of(closure.code, closure.module)) is None:
        raise python_trace().refusal(f"the context manager {closure.code.co_name} has no source")
    arguments = _arguments(closure, args, kwargs)

    def run(body: Callable[[Any], None]) -> None:
        frame = Frame(closure, definition, arguments)
        frame.on_yield = body
        run_frame(frame)

    return GeneratorContext(run)


def call_prelude(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    defaults = function.__defaults__ or (), function.__kwdefaults__ or {}
    module = function.__globals__
    return call(Closure(function.__code__, module, module, {}, lambda: defaults, python_trace().region), args, kwargs)


def call_back(closure: Closure, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A library calls a function of the user's. No exception can be on its way across that."""
    trace = python_trace()
    outer, promotes = (trace.pending, trace.handlers, trace.promotes_results), trace.promotes_results
    trace.pending, trace.handlers, trace.promotes_results = Variable("an exception", None), [], False
    try:
        with trace.builder.at(None):
            result = call(closure, natives.adopted(args), natives.adopted(kwargs))
            return natives.for_library(_promoted_within(result) if promotes else result)
    except Thrown as thrown:
        trace.crossing_error = error = impure.real_error(thrown.error)
        raise error from None
    except Ended:
        raise trace.refusal(f"{getattr(closure, '__name__', 'the function')} raises on every path") from None
    finally:
        trace.pending, trace.handlers, trace.promotes_results = outer


def _promoted_within(item: Any) -> Any:
    is_nested = is_kind(item, tuple | list | dict) and not (type(item) is list and rows_in(item))
    return natives.rebuilt(item, _promoted_within) if is_nested else promoted(item)


# The user's classes


def instantiate(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *, is_by_type: bool = False) -> Any:
    """With `is_by_type` it is `type.__call__`, whatever the metaclass has in its place."""
    if issubclass(cls, tuple) and module_name(cls.__new__).startswith("namedtuple_"):
        return natives.natively(lambda: cls(*args, **kwargs))
    if type(hook := objects.class_entry(type(cls), "__call__")) is Closure and not is_by_type:
        return call(hook, (cls, *args), kwargs)
    if (type(cls).__call__ is not type.__call__ and not is_by_type) or not (
        parts.is_plain_class(cls) or issubclass(cls, dict | list)
    ):
        return natives.call(cls, args, kwargs)
    if type(new := objects.get_attribute(cls, "__new__")) is Closure:
        made = call(new, (cls, *args), kwargs)
    else:
        made = new_instance(cls)
    initialise = objects.class_entry(cls, "__init__")
    if dataclasses.is_dataclass(cls) and type(initialise) is Closure and initialise.code.co_filename == "<string>":
        _set_fields(made, _arguments(initialise, (made, *args), kwargs))
    elif initialise is not object.__init__ or args or kwargs:
        call(initialise, (made, *args), kwargs)
    return made


def new_instance(cls: Any, *_: Any, **__: Any) -> Any:
    """`object.__new__`."""
    if hasattr(cls, "__del__") or inspect.isabstract(cls):
        raise python_trace().refusal(f"a {cls.__name__} cannot be made in a compiled function; pass one in")
    return python_trace().born(parts.blank(cls))


def _set_fields(made: Any, arguments: dict[str, Any]) -> None:
    """What a dataclass's generated `__init__` does."""
    fields = dataclasses.fields(made)
    store = objects.store_attribute if made.__dataclass_params__.frozen else objects.set_attribute
    for field in fields:
        value = arguments.get(field.name, MISSING)
        is_made = field.default_factory is not dataclasses.MISSING
        if is_made and (value is MISSING or class_of(value).__module__ == "dataclasses"):
            value = call(world().seen(field.default_factory), ())
        elif value is MISSING and field.default is not dataclasses.MISSING:
            value = field.default
        if value is not MISSING:
            store(made, field.name, value)
    if (after := objects.users_method(made, "__post_init__")) is not None:
        extras = list(arguments.items())[1:]
        call(after, tuple(item for name, item in extras if all(name != each.name for each in fields)))

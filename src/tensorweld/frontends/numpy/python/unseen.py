"""Watches the user's code that a library calls behind the interpreter's back, as `sorted` calls `__lt__`.

It runs once, on shadows. That is right as long as it reaches nothing else but constants, which are then guarded.
"""

from __future__ import annotations

import builtins
import dis
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import Any

from tensorweld.frontends.numpy.flow.items import MISSING, class_of
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.outside.libraries import assigns_outside, is_library, is_pure, is_users
from tensorweld.frontends.numpy.outside.reading import fixed
from tensorweld.frontends.numpy.python.frames import is_line
from tensorweld.frontends.numpy.trace import current_trace

_CONSTANTS = (int, float, complex, str, bytes, type(None))


@lru_cache(maxsize=256)
def _accesses(code: CodeType) -> tuple[frozenset[str], bool]:
    """The globals that it reads, and whether it assigns to a variable that is not its own."""
    names = frozenset(each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    return names, assigns_outside(code)


def _is_code(item: Any) -> bool:
    """The user's own is watched in its turn."""
    if type(item) is ModuleType:
        return is_pure(item)
    return callable(item) and (is_pure(item) or (is_users(item) and inspect.isroutine(item)) or inspect.isclass(item))


def _is_fixed(namespace: Any, name: str) -> bool:
    item = namespace.get(name, MISSING)
    is_written = any(getattr(each, "key", None) == name for each in python_trace().outside_writes)
    world().reading.guard(name, "{0}.get({1}, MISSING) is {2}", fixed(namespace), name, item)
    item = vars(builtins).get(name) if item is MISSING else item
    return not is_written and (isinstance(item, _CONSTANTS) or _is_code(item))


def _is_self_contained(frame: FrameType) -> bool:
    code, variables = frame.f_code, frame.f_locals
    names, assigns = _accesses(code)
    classes = {base for name in code.co_varnames if name in variables for base in class_of(variables[name]).__mro__}
    entries = ((vars(each), name) for each in filter(is_users, classes) for name in code.co_names if name in vars(each))
    is_inner = "<" in code.co_name and frame.f_back is not None and code in frame.f_back.f_code.co_consts
    return (
        not assigns
        and all(_is_fixed(frame.f_globals, name) for name in sorted(names))
        and all(hasattr(each[name], "__get__") or _is_fixed(each, name) for each, name in entries)
        and (is_inner or all(_is_code(variables.get(name)) for name in code.co_freevars))
    )


def _is_collected(frame: FrameType | None) -> bool:
    """The garbage collector may run anyone's finalizer at any time."""
    while frame and frame.f_code.co_name != "__del__" and frame.f_globals.get("__name__") != "weakref":
        frame = frame.f_back
    return frame is not None


def _on_call(frame: FrameType, *_: Any) -> None:
    code, module = frame.f_code, frame.f_globals
    if type(module) is not dict or is_library(str(module.get("__name__"))) or is_line(code) or not current_trace():
        return
    is_generated = code.co_filename == "<string>"  # As a dataclass's methods are.
    if (
        code.co_flags & inspect.CO_OPTIMIZED
        and not is_generated
        and not _is_collected(frame)
        and not _is_self_contained(frame)
    ):
        raise python_trace().refusal(
            f"a library calls {code.co_qualname}, which uses variables from outside it; call it yourself"
        )


@contextmanager
def watched_code() -> Iterator[None]:
    outer = sys.gettrace()
    sys.settrace(_on_call)
    try:
        yield
    finally:
        sys.settrace(outer)

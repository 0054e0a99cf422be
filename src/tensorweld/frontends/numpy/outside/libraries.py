"""Tells the user's code, which is interpreted, from libraries, and libraries that only compute from the rest."""

from __future__ import annotations

import dis
import sys
import sysconfig
from functools import lru_cache
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

# Their results follow from their arguments, so they run once, while tracing.
_PURE = frozenset(
    """abc argparse bisect builtins cmath collections contextlib copy dataclasses decimal einops enum fractions
    functools heapq itertools json math ml_dtypes numbers numpy operator opt_einsum optree re scipy statistics string
    tensorweld textwrap types typing""".split()
)
_IMPURE_PARTS = frozenset(["random", "io", "_npyio_impl", "datasets", "memmap"])
_IMPURE_NAMES = frozenset(
    """__import__ breakpoint chdir dir dump fromfile fromregex genfromtxt globals id input load loadtxt locals open
    print printoptions rand random random_array redirect_stderr redirect_stdout rvs set_printoptions seterr seterrcall
    tofile""".split()
)


def module_name(item: Any) -> str:
    if type(item) is ModuleType:
        return item.__name__
    if type(item) is MethodType:
        return module_name(item.__func__)
    if type(item) is FunctionType:  # `functools.wraps` changes `__module__`.
        return str(item.__globals__.get("__name__"))
    name = getattr(item, "__module__", None) if callable(item) else None
    if isinstance(name, str):
        return name
    owner = getattr(item, "__objclass__", None) or getattr(item, "__self__", item)
    return str((owner if issubclass(type(owner), type) and owner is not item else type(owner)).__module__)


def _package(name: str) -> str:
    return name.partition(".")[0].lstrip("_")


@lru_cache(maxsize=1024)
def is_library(name: str) -> bool:
    """Of a module's name. A script of the user's may be called like a standard module."""
    if _package(name) not in _PURE and name.partition(".")[0] not in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(name), "__file__", None)
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    return not is_standard or path is None or path.startswith(sysconfig.get_path("stdlib"))


def is_users(item: Any) -> bool:
    return not is_library(module_name(item))


def is_pure(item: Any) -> bool:
    """Of a module, or of a function or class in one."""
    name = module_name(item)
    if _package(name) not in _PURE or not is_library(name):
        return False
    is_impure = not _IMPURE_PARTS.isdisjoint(name.split(".")) or getattr(item, "__name__", "") in _IMPURE_NAMES
    return _package(name) == "tensorweld" or not is_impure


def assigns_outside(code: CodeType) -> bool:
    """Whether it has a `global` or `nonlocal` that it assigns to."""
    return any(
        each.opname == "STORE_GLOBAL" or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
        for each in dis.get_instructions(code)
    )


def is_progress_bar(function: Any) -> bool:
    return issubclass(type(function), type) and _package(function.__module__) == "tqdm"


def title(function: Any) -> str:
    """As the user would write it."""
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    package = _package(module_name(function))
    return name if package in ("builtins", "main__") else f"{package.replace('numpy', 'np')}.{name}"

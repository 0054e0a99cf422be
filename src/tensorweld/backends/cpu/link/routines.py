"""Functions that many kernels call. Each is a library of its own, compiled on first need."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from tensorweld.backends.cpu.link.linker import Export, Imports, ObjectCode
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import VOID, Module, Reg, Type
from tensorweld.backends.llvm.compiling import compile_object, once
from tensorweld.ir.kernel.libraries import LibraryFunction
from tensorweld.system import cache_entries


@dataclass(frozen=True)
class Routine:
    """`write(fn, target, *options)` fills in the body. The name must tell the options apart."""

    name: str
    write: Callable[..., None]
    target: Target
    options: tuple[Hashable, ...]
    params: tuple[Type, ...]

    def build(self) -> Module:
        module = self.target.new_module()
        fn = module.define(self.name, VOID, self.params, exported=True)
        self.write(fn, self.target, *self.options)
        fn.ret()
        return module

    def call(self, *arguments: Reg) -> None:
        assert tuple(each.type for each in arguments) == self.params
        arguments[0].fn.module.libraries[self.name] = self
        arguments[0].fn.call(self.name, VOID, *arguments)


def compile_once(name: str, build: Callable[[], Module], target: Target) -> bytes:
    """The object code of a module that depends only on its name and target."""
    code = cache_entries.read(("module", name, target))
    if code is None:
        cache_entries.write(("module", name, target), code := compile_object(str(build()), target))
    return code


@once
def compiled(routine: Routine) -> Export:
    key = "routine", routine.name, routine.target
    if (stored := cache_entries.read(key)) is not None:
        return Export(pickle.loads(stored), routine.name)
    module = routine.build()
    code = ObjectCode(compile_object(str(module), routine.target), (routine.name,), imports_of(module.libraries))
    cache_entries.write(key, pickle.dumps(code))
    return Export(code, routine.name)


def imports_of(called: Mapping[str, Routine | LibraryFunction]) -> Imports:
    return tuple((name, compiled(each) if isinstance(each, Routine) else each) for name, each in called.items())


def call_routine(
    name: str, write: Callable[..., None], target: Target, options: tuple[Hashable, ...], *arguments: Reg
) -> None:
    Routine(f"tensorweld_{name}", write, target, options, tuple(each.type for each in arguments)).call(*arguments)

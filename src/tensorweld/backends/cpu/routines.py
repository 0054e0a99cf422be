"""Functions that many kernels call. Each is a library of its own, compiled once per process, on first need."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import VOID, Function, Module, Reg, Type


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


def call_routine(
    name: str, write: Callable[..., None], target: Target, options: tuple[Hashable, ...], *arguments: Reg
) -> None:
    fn: Function = arguments[0].fn
    routine = Routine(f"tensorweld_{name}", write, target, options, tuple(each.type for each in arguments))
    fn.module.libraries[routine.name] = routine
    fn.call(routine.name, VOID, *arguments)

"""Compiles all the code of a library for one instruction set, under names that those of the others do not have."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tensorweld.backends.cpu.codegen.entry import ENTRY
from tensorweld.backends.cpu.codegen.program import Program
from tensorweld.backends.cpu.link.kernels import as_one_module
from tensorweld.backends.cpu.link.routines import Routine
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import Module
from tensorweld.backends.llvm.compiling import compile_object, compile_objects
from tensorweld.backends.protocol import Exported
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.shapes.symbolic import free
from tensorweld.plan.steps import Launch
from tensorweld.support.errors import UnsupportedError

_GLOBAL_NAME = re.compile(r"@([\w.]+)")


@dataclass(frozen=True)
class Variant:
    source: Exported
    entry: str
    constants: list[Constant]


class Code:
    """`variants` are in the order in which a call tries them."""

    def __init__(self, name: str, target: Target, sources: Iterable[Exported]) -> None:
        self.name, self._target = name, target
        self.variants: list[Variant] = []
        self._modules: dict[str, Module] = {}
        self._entries: dict[str, tuple[str, bool]] = {}  # By text: its name, and whether it is long.
        for source in sources:
            self._add(source)

    def _add(self, source: Exported) -> None:
        program, hints = Program(source.plan, self._target), source.plan.hints
        for launch, name in program.called.items():
            if name not in self._modules:
                self._include(name, as_one_module({name: program.kernels[name]}, self._target), launch)
        # In a process the dispatcher sends other sizes to another variant. Here the entry point must turn them away.
        hints.assumptions += [each for each in hints.choices if free(each.size) <= hints.sizes.keys()]
        entry = f"entry{len(self._entries)}_{self.name}", program.has_long_entry
        name, _ = self._entries.setdefault(str(program.entry_module()), entry)
        self.variants.append(Variant(source, name, program.constants))

    def _include(self, name: str, module: Module, launch: Launch) -> None:
        self._modules[name] = module
        for callee, provider in module.libraries.items():
            if not isinstance(provider, Routine):
                location = next((node.location for node in launch.nodes if node.location), None)
                raise UnsupportedError(f"this calls {provider}, which an exported library cannot hold", location)
            if callee not in self._modules:
                self._include(callee, provider.build(), launch)

    def objects(self) -> list[bytes]:
        names = {name: f"{name}_{self.name}" for name in self._modules}

        def renamed(text: str, more: dict[str, str]) -> str:
            return _GLOBAL_NAME.sub(lambda found: "@" + (more.get(found[1]) or names.get(found[1], found[1])), text)

        shared = compile_objects((renamed(str(module), {}) for module in self._modules.values()), self._target)
        return shared + [
            compile_object(renamed(text, {ENTRY: name}), self._target, hastily=is_long)
            for text, (name, is_long) in self._entries.items()
        ]

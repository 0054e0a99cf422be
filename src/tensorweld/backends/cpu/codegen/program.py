"""From a plan to LLVM IR, and the list of what that needs at run time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from tensorweld.backends.cpu.codegen.entry import generate_entry
from tensorweld.backends.cpu.codegen.kernel import generate_kernel
from tensorweld.backends.cpu.codegen.schedule import Schedule, schedule
from tensorweld.backends.cpu.link.linker import Export
from tensorweld.backends.cpu.link.routines import Routine
from tensorweld.backends.cpu.target import Target
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.kernel.libraries import LibraryFunction
from tensorweld.plan.memory import touched_by
from tensorweld.plan.steps import Launch, Plan, Repeat

KernelKey: TypeAlias = tuple[Schedule, Target]
_MANY_STEPS = 64


@dataclass(frozen=True)
class Generated:
    """The entry point takes a table of the `constants`, and calls kernels by name.

    Those are its `own`, or are `borrowed` from earlier programs. Its own are a module apart, so that a later program
    that borrows one does not hold on to all that this one borrowed.
    """

    entry_text: str
    kernels_text: str
    constants: list[Constant]
    called: dict[str, Routine | LibraryFunction]
    own: dict[str, KernelKey]
    borrowed: dict[str, Export]
    has_long_entry: bool  # Without loops, so that each of its many instructions runs once.


def generate(plan: Plan, target: Target, loaded: Mapping[KernelKey, Export] | None = None) -> Generated:
    module, entry_module = target.new_module(), target.new_module()
    borrowed: dict[str, Export] = {}
    names: dict[Schedule, str] = {}
    table: dict[Constant, int] = {}
    calls: dict[Launch, tuple[str, list[int | None]]] = {}
    for launch in plan.launches:
        chosen, weights = schedule(launch, target, plan.hints)
        if chosen not in names:
            names[chosen] = f"kernel{len(names)}"
            if loaded and (earlier := loaded.get((chosen, target))):
                borrowed[names[chosen]] = earlier
            else:
                generate_kernel(module, names[chosen], chosen, target)
        entries = (
            weights.packed if weights and buffer is weights.buffer else storage.constant
            for buffer, storage in zip(launch.kernel.buffers, launch.storages)
        )
        calls[launch] = names[chosen], [table.setdefault(entry, len(table)) if entry else None for entry in entries]
    others = (step for step in plan.walk() if not isinstance(step, Launch))
    sources = (storage for step in others for storage in touched_by(step)[0])
    read = {storage: table.setdefault(storage.constant, len(table)) for storage in sources if storage.constant}
    generate_entry(entry_module, plan, calls, read)
    is_long = len(calls) + len(plan.params) > _MANY_STEPS and not any(isinstance(step, Repeat) for step in plan.walk())
    own = {name: (chosen, target) for chosen, name in names.items() if name not in borrowed}
    return Generated(str(entry_module), str(module), list(table), module.libraries, own, borrowed, is_long)

"""What a plan is made of on the CPU: its distinct kernels, a table of constants, and an entry point."""

from __future__ import annotations

from functools import cache, partial

from tensorweld.backends.cpu.codegen.entry import generate_entry
from tensorweld.backends.cpu.codegen.naming import kernel_name
from tensorweld.backends.cpu.codegen.schedule import Schedule, schedule
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import Module
from tensorweld.ir.graph.constant import Constant
from tensorweld.plan.memory import touched_by
from tensorweld.plan.steps import Launch, Plan, Repeat

_MANY_STEPS = 64


class Program:
    """The entry point takes a table of the `constants`, and calls the `kernels` by name."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan, self._target = plan, target
        self._table: dict[Constant, int] = {}
        self._calls: dict[Launch, tuple[str, list[int | None]]] = {}
        self.kernels: dict[str, Schedule] = {}
        name_of = cache(partial(kernel_name, target=target))
        for launch in plan.launches:
            chosen, weights = schedule(launch, target, plan)
            self.kernels[name := name_of(chosen)] = chosen
            entries = (
                weights.packed if weights and buffer is weights.buffer else storage.constant
                for buffer, storage in zip(launch.kernel.buffers, launch.storages)
            )
            self._calls[launch] = name, [self._position(entry) if entry else None for entry in entries]
        others = (step for step in plan.walk() if not isinstance(step, Launch))
        sources = (storage for step in others for storage in touched_by(step)[0])
        self._read = {storage: self._position(storage.constant) for storage in sources if storage.constant}

    def _position(self, constant: Constant) -> int:
        return self._table.setdefault(constant, len(self._table))

    @property
    def constants(self) -> list[Constant]:
        return list(self._table)

    @property
    def called(self) -> dict[Launch, str]:
        return {launch: name for launch, (name, _) in self._calls.items()}

    @property
    def has_long_entry(self) -> bool:
        """Without loops, so that each of its many instructions runs once."""
        is_long = len(self._calls) + len(self._plan.params) > _MANY_STEPS
        return is_long and not any(isinstance(step, Repeat) for step in self._plan.walk())

    def entry_module(self) -> Module:
        generate_entry(module := self._target.new_module(), self._plan, self._calls, self._read)
        return module

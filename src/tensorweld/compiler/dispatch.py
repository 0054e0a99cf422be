"""Finds the compiled code for a call, and traces or builds it when there is none.

There are three levels. A *program* is one trace: it serves the calls with its dtypes, ranks and layouts that
pass its guards, and is what `compile_count` counts. A *variant* is machine code for a program, with the
schedules that suit a class of sizes. On top sits a memo from exact shapes to a variant, which is all that
a repeated call looks at.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from tensorweld.backends.cuda.runtime.arrays import DeviceArray
from tensorweld.compiler.arguments import addressable, check_donations, require_reachable
from tensorweld.compiler.options import Options
from tensorweld.compiler.pipeline import Executable, build, native_fingerprint
from tensorweld.ir.dtypes import Array
from tensorweld.ir.errors import ArgumentError, InternalError
from tensorweld.ir.graph import Graph
from tensorweld.ir.hints import Hints, Sizes
from tensorweld.ir.signature import Signature, bind_sizes, layout_of, stride_symbols

_MOST_VARIANTS = 16
_MEMO_ENTRIES = 256

# One compile at a time: they share constants and LLVM's state, and the GIL would serialise them anyway.
_compile_lock = threading.RLock()
os.register_at_fork(
    before=_compile_lock.acquire, after_in_parent=_compile_lock.release, after_in_child=_compile_lock.release
)


@dataclass(frozen=True)
class Traced:
    """What a front end makes of one call."""

    name: str
    graph: Graph
    finish: Callable[[tuple[Array, ...]], Any] = list  # From the graph's results to the caller's.
    donated: Mapping[int, int] = field(default_factory=dict)
    pinned_floats: Mapping[int, float] = field(default_factory=dict)  # Arguments whose value Python needed.
    notes: Sequence[str] = ()


class FrontEnd(Protocol):
    def __call__(self, structure: Any, arguments: Sequence[Any], earlier: Sequence[Traced], /) -> Traced:
        """Traces a call. `earlier` are the traces for the same types, whose guards it failed."""


class Variant:
    def __init__(self, traced: Traced, hints: Hints, executable: Executable) -> None:
        self.traced = traced
        self.hints = hints
        self.executable = executable
        self._donated, self._names = set(traced.donated.values()), [param.name for param in traced.graph.params]
        self.run = self._checked_run if traced.donated or traced.pinned_floats else executable.run

    def _checked_run(self, *arguments: Any) -> tuple[Array, ...] | None:
        if not _has_pinned_floats(self.traced, arguments):
            return None
        if self._donated:
            check_donations(arguments, self._donated, self._names)
        return self.executable.run(*arguments)


def _has_pinned_floats(traced: Traced, arguments: Sequence[Any]) -> bool:
    return all(arguments[position].hex() == value.hex() for position, value in traced.pinned_floats.items())


class Program:
    def __init__(self, traced: Traced, signature: Signature, options: Options) -> None:
        self.traced = traced
        self.signature = signature
        self._options = options
        self._variants: list[Variant] = []

    def sizes_for(self, arguments: Sequence[Any]) -> Sizes | None:
        """The call's sizes and strides, or None if it fails a guard."""
        graph = self.traced.graph
        sizes = bind_sizes(graph, arguments) if _has_pinned_floats(self.traced, arguments) else None
        for position, (layout, array) in enumerate(zip(self.signature.layouts, arguments)):
            if sizes is not None and layout is None:
                strides = (stride // array.itemsize for stride in array.strides)
                sizes.update(zip(stride_symbols(position, graph.params[position].type), strides))
        return sizes

    def variant_for(self, sizes: Sizes) -> Variant:
        for variant in self._variants:
            if variant.hints.suit(sizes):
                return variant
        if len(self._variants) == _MOST_VARIANTS:
            return self._variants[-1]
        # The last one leans on no sizes, so that it can serve everything else.
        hints = Hints(sizes if len(self._variants) < _MOST_VARIANTS - 1 else None)
        graph = replace(self.traced.graph, hints=hints)
        self._variants.append(
            Variant(self.traced, hints, build(self.traced.name, graph, self.signature, self._options))
        )
        return self._variants[-1]


def _fingerprint(*arguments: Any) -> Any:
    """All that the choice of a variant depends on, but for the values of numbers."""
    return tuple(
        [
            (each.dtype, each.shape, each.strides, each.device)
            if type(each) in (np.ndarray, DeviceArray)
            else type(each)
            for each in arguments
        ]
    )


class Dispatcher:
    def __init__(self, front_end: FrontEnd, options: Options) -> None:
        self.compile_count = 0
        self.latest: Variant | None = None
        self._front_end = front_end
        self._options = options
        self._programs: dict[tuple[Any, ...], list[Program]] = {}
        self._memo: dict[tuple[Any, ...], Variant] = {}

    @cached_property
    def _fingerprint(self) -> Callable[..., Hashable]:
        with _compile_lock:
            return native_fingerprint() if self._options.device == "cpu" else _fingerprint

    def call(self, structure: Hashable, arguments: Sequence[Any]) -> Any:
        """`arguments` are arrays, floats and 64-bit ints. `structure` is all else that the trace depends on."""
        key = structure, self._fingerprint(*arguments)
        variant = self._memo.get(key)
        if variant is None or (results := variant.run(*arguments)) is None:
            variant, plain = self.prepare(structure, arguments)
            if all(before is after for before, after in zip(arguments, plain)):
                if len(self._memo) >= _MEMO_ENTRIES:
                    self._memo = {}
                self._memo[key] = variant
            if (results := variant.run(*plain)) is None:
                raise InternalError("the generated code refused a call that passes its guards")
        self.latest = variant
        return variant.traced.finish(results)

    def prepare(self, structure: Hashable, arguments: Sequence[Any]) -> tuple[Variant, list[Any]]:
        """The variant for this call, and the arguments in the form that it takes."""
        require_reachable(arguments, self._options.device)
        plain = [addressable(each) if isinstance(each, np.ndarray) else each for each in arguments]
        layouts = tuple(map(layout_of, plain))
        key = (
            structure,
            layouts,
            *((each.dtype, each.ndim) if isinstance(each, np.ndarray | DeviceArray) else type(each) for each in plain),
        )
        with _compile_lock:
            programs = self._programs.setdefault(key, [])
            for program in programs:
                if (sizes := program.sizes_for(plain)) is not None:
                    variant = program.variant_for(sizes)
                    break
            else:
                traced = self._front_end(structure, plain, [program.traced for program in programs])
                program = Program(traced, Signature(layouts, traced.donated), self._options)
                if (sizes := program.sizes_for(plain)) is None:
                    raise InternalError("a call failed the guards of its own trace")
                variant = program.variant_for(sizes)
                programs.append(program)
                self.compile_count += 1
        for position in variant.traced.donated.values():
            if plain[position] is not arguments[position]:
                name = variant.traced.graph.params[position].name
                raise ArgumentError(f"the donated array {name} has swapped bytes or strides of partial elements")
        self.latest = variant
        return variant, plain

    def prepare_unsized(self, structure: Hashable, traced: Traced) -> Variant:
        """Compiles a graph before any call, for contiguous arrays."""
        signature = Signature.contiguous(traced.graph)
        key = (structure, signature.layouts, *((param.dtype, param.rank) for param in traced.graph.params))
        with _compile_lock:
            program = Program(traced, signature, self._options)
            self.latest = program.variant_for({})
            self._programs.setdefault(key, []).append(program)
            self.compile_count += 1
        return self.latest

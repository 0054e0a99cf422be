"""Finds the compiled code for a call, and traces or builds it when there is none.

There are three levels. A *program* is one trace: it serves the calls with its dtypes, ranks and layouts that
pass its guards, and is what `compile_count` counts. A *variant* is machine code for a program, with the
schedules that suit a class of sizes. On top sits a memo from exact shapes to a variant, which is all that
a repeated call looks at.
"""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from weakref import WeakSet

import numpy as np

from tensorweld.backends.arrays.device_array import DeviceArray
from tensorweld.backends.protocol import Executable, Weights
from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.signature import Layout, Signature, layout_of
from tensorweld.ir.host import HOST
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.hints import Hints, Sizes
from tensorweld.ir.shapes.symbolic import Symbol, symbol
from tensorweld.runtime.arguments import addressable, check_donations, require_reachable
from tensorweld.runtime.cache.variants import CachedVariants, StoringWeights
from tensorweld.runtime.weights import STORE
from tensorweld.support.errors import AllocationError, ArgumentError, InternalError
from tensorweld.system.process import call_in_forked_children, hold_across_forks

if TYPE_CHECKING:
    from tensorweld.compiler.reports import Explanation, Profile

T = TypeVar("T")

_MOST_VARIANTS = 16
_MEMO_ENTRIES = 256

# One compile at a time: they share constants and LLVM's state, and the GIL would serialise them anyway.
# Neither a user's function nor a call whose code exists ever runs under it.
compile_lock = threading.RLock()
_dispatchers: WeakSet[Dispatcher] = WeakSet()


def _after_fork() -> None:
    """A trace that another thread was making is lost with that thread."""
    for each in _dispatchers:
        each.trace_lock = threading.RLock()


hold_across_forks(compile_lock)
call_in_forked_children(_after_fork)


class Untraced(Exception):
    """No program serves the call, and the dispatcher has no front end to ask for one."""


class FrontEnd(Protocol):
    def __call__(self, structure: Any, arguments: Sequence[Any], earlier: Sequence[Traced], /) -> Traced:
        """Traces a call. `earlier` are the traces for the same types, whose guards it failed."""


class Variant:
    def __init__(self, program: Program, hints: Hints, executable: Executable) -> None:
        self.traced = traced = program.traced
        self.hints = hints
        self.executable = executable
        self._build = program.build
        self._inspected: Variant | None = None
        self._donated = set(traced.donated.values()) if traced.checks_donations else set()
        self._names = traced.interface.names
        known = {at: hints.sizes.get(_float_symbol(at), 0) for at in traced.steady_floats}
        assumed = {at: _float_of(bits) for at, bits in known.items() if equal(_float_symbol(at), bits) in hints.choices}
        self._floats = {**traced.pinned_floats, **assumed}
        self.run = self._checked_run if self._donated or self._floats or traced.host else executable.run
        # Its own code then refuses each call that another variant would suit better.
        self.checks_all_choices = set(hints.choices) <= set(hints.assumptions)
        self.run_again = self.run  # For a call with the shapes of an earlier one.

    def give_way(self, numbers: Mapping[int, Any]) -> None:
        """Calls with these numbers belong to an earlier variant, which knows them and may round otherwise."""

        def run(*arguments: Any) -> tuple[Array, ...] | None:
            is_taken = all(arguments[position] == value for position, value in numbers.items())
            return None if is_taken else self.run(*arguments)

        self.run_again = run

    def _checked_run(self, *arguments: Any) -> tuple[Array, ...] | None:
        if not _has_floats(self._floats, arguments):
            return None
        if self._donated:
            check_donations(arguments, self._donated, self._names)
        return self._with_host(self.executable.run, *arguments)

    def _with_host(self, action: Callable[..., T], *arguments: Any) -> T:
        if self.traced.host is None:
            return action(*arguments)
        token = HOST.set(self.traced.host)
        try:
            with self.traced.around():
                return action(*arguments)
        finally:
            HOST.reset(token)

    def inspected(self) -> Variant:
        """Code from the cache has no plan to report on, so it is compiled again."""
        if self.executable.plan is not None or self.executable.image is None:
            return self
        with compile_lock:
            self._inspected = self._inspected or self._build(self.hints.sizes)
        return self._inspected

    def explain(self) -> Explanation:
        from tensorweld.compiler import reports

        return reports.explain(self.traced, self.inspected().executable.plan)

    def profile(self, arguments: Sequence[Any]) -> Profile:
        from tensorweld.compiler import reports

        return self._with_host(reports.profile, self.traced, self.inspected().executable, arguments)


def _has_floats(floats: Mapping[int, float], arguments: Sequence[Any]) -> bool:
    return all(arguments[position].hex() == value.hex() for position, value in floats.items())


def _float_symbol(position: int) -> Symbol:
    """A variant's conditions are on sizes, so a float's bits pass for one."""
    return symbol(f"$float{position}", None)


def _bits_of(value: float) -> int:
    return int.from_bytes(struct.pack("<d", value), "little")


def _float_of(bits: int) -> float:
    return float(*struct.unpack("<d", bits.to_bytes(8, "little")))


class Program:
    def __init__(self, traced: Traced, signature: Signature, options: Options) -> None:
        self.traced = traced
        self.signature = signature
        self._options = options
        self.variants: list[Variant] = []
        self._cached: CachedVariants | None = None

    def sizes_for(self, arguments: Sequence[Any]) -> Sizes | None:
        """The call's sizes and strides, or None if it fails a guard."""
        sizes = self.traced.interface.bind(arguments) if _has_floats(self.traced.pinned_floats, arguments) else None
        floats = {_float_symbol(at): _bits_of(arguments[at]) for at in self.traced.steady_floats}
        return None if sizes is None else sizes | self.signature.bind_strides(arguments) | floats

    def variant_for(self, sizes: Sizes) -> Variant:
        if variant := self._existing(sizes):
            return variant
        with compile_lock:
            if variant := self._existing(sizes):
                return variant
            # The last one leans on no sizes, so that it can serve everything else.
            variant = self._find_or_build(sizes if len(self.variants) < _MOST_VARIANTS - 1 else {})
            if self.variants and (first := self._steady_numbers(self.variants[0])) != self._steady_numbers(variant):
                variant.give_way(first)
            self.variants.append(variant)
            return variant

    def _steady_numbers(self, variant: Variant) -> dict[int, Any]:
        """Those of the call that it was built for, by position."""
        sizes, scalars = variant.hints.sizes, self.traced.interface.scalars
        ints = {at: sizes.get(each) for at, each in scalars.items() if each in self.traced.steady_sizes}
        return ints | {at: _float_of(sizes.get(_float_symbol(at), 0)) for at in self.traced.steady_floats}

    def _existing(self, sizes: Sizes) -> Variant | None:
        variants = list(self.variants)
        suiting = (variant for variant in variants if variant.hints.suit(sizes))
        return next(suiting, variants[-1] if len(variants) == _MOST_VARIANTS else None)

    def _find_or_build(self, sizes: Sizes) -> Variant:
        if not self._options.uses_cache:
            return self.build(sizes)
        self._cached = self._cached or CachedVariants(self.traced, self.signature, self._options)
        if found := self._cached.find(sizes):
            return Variant(self, *found)
        variant = self.build(sizes, StoringWeights())
        self._cached.add(variant.hints, variant.executable)
        return variant

    def build(self, sizes: Sizes, weights: Weights = STORE) -> Variant:
        from tensorweld.compiler import pipeline  # Which code from the cache does without.
        from tensorweld.passes.specialise import specialise

        graph = replace(self.traced.graph, hints=Hints(sizes, is_served=self.traced.is_served))
        bits = {_float_symbol(at): at for at in self.traced.steady_floats}
        # One that has changed once is an ordinary input from then on.
        steady = {
            each: sizes[each]
            for each in (*self.traced.steady_sizes, *bits)
            if each in sizes and all(variant.hints.sizes.get(each) == sizes[each] for variant in self.variants)
        }
        if steady:
            floats = {at: _float_of(steady[each]) for each, at in bits.items() if each in steady}
            for each in steady.keys() & bits.keys():
                graph.hints.choose(equal(each, steady.pop(each)))
            graph = specialise(graph, steady, floats)
        return Variant(
            self, graph.hints, pipeline.build(self.traced.name, graph, self.signature, self._options, weights)
        )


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


def _kinds(arguments: Sequence[Any]) -> tuple[Any, ...] | None:
    """The dtypes and ranks, if all are contiguous arrays on the host."""
    kinds = [(each.dtype, each.ndim) for each in arguments if type(each) is np.ndarray and each.flags.c_contiguous]
    return tuple(kinds) if len(kinds) == len(arguments) else None


class Dispatcher:
    def __init__(self, front_end: FrontEnd | None, options: Options) -> None:
        self.compile_count = 0
        self.latest: Variant | None = None
        self.trace_lock = threading.RLock()
        _dispatchers.add(self)
        self._front_end = front_end
        self._options = options
        self._programs: dict[tuple[Any, ...], list[Program]] = {}
        self._memo: dict[tuple[Any, ...], Variant] = {}
        # A decoder never repeats its shapes. The first variant for its kinds of arrays is tried on any.
        self._for_any_sizes: dict[tuple[Any, ...], Variant] = {}
        self._fingerprint: Callable[..., Hashable] = _fingerprint

    def traces(self) -> list[tuple[Any, Traced]]:
        """Each program's trace, with the structure of its calls."""
        with self.trace_lock:
            return [(key[0], program.traced) for key, programs in self._programs.items() for program in programs]

    def sizes_so_far(self) -> list[Sizes]:
        """Those that each variant was built for."""
        with self.trace_lock:
            programs = [program for each in self._programs.values() for program in each]
            return [variant.hints.sizes for program in programs for variant in program.variants]

    def repeat(self, structure: Hashable, arguments: Sequence[Any]) -> Any:
        """Like `call`, if an earlier call shows which code to run. Else None."""
        known = self._memo.get(key := (structure, self._fingerprint(*arguments)))
        variant = known or (self._for_any_sizes and self._for_any_sizes.get((structure, _kinds(arguments))))
        if not variant or (results := variant.run_again(*arguments)) is None:
            return None
        if known is None:
            self._remember(key, variant)
        self.latest = variant
        return variant.traced.finish(results)

    def call(self, structure: Hashable, arguments: Sequence[Any]) -> Any:
        """`arguments` are arrays, floats and 64-bit ints. `structure` is all else that the trace depends on."""
        variant = self._memo.get((structure, self._fingerprint(*arguments)))
        if variant is None or (results := variant.run_again(*arguments)) is None:
            variant, plain = self.prepare(structure, arguments)
            if all(before is after for before, after in zip(arguments, plain)):
                self._remember((structure, self._fingerprint(*arguments)), variant)
            if (results := variant.run(*plain)) is None:
                raise AllocationError.of_overflow()  # It passes its guards only with more than 64 bits.
        self.latest = variant
        return variant.traced.finish(results)

    def _remember(self, key: tuple[Any, ...], variant: Variant) -> None:
        if len(self._memo) >= _MEMO_ENTRIES:
            self._memo = {}
        self._memo[key] = variant

    def prepare(
        self, structure: Hashable, arguments: Sequence[Any], traced: Traced | None = None
    ) -> tuple[Variant, list[Any]]:
        """The variant for this call, and the arguments in the form that it takes. `traced` is a trace of the call."""
        require_reachable(arguments, self._options.backend)
        plain = [addressable(each) if isinstance(each, np.ndarray) else each for each in arguments]
        layouts = tuple(map(layout_of, plain))
        key = (
            structure,
            layouts,
            *((each.dtype, each.ndim) if isinstance(each, np.ndarray | DeviceArray) else type(each) for each in plain),
        )
        if (variant := self._existing(key, plain)) is None:
            if traced is None and self._front_end is None:
                raise Untraced
            with self.trace_lock:
                variant = self._existing(key, plain) or self._trace(key, plain, layouts, traced)
        for position in variant.traced.donated.values():
            if plain[position] is not arguments[position]:
                name = variant.traced.interface.names[position]
                raise ArgumentError(f"{name} is to be written, but it has swapped bytes or strides of partial elements")
        if variant is self._programs[key][0].variants[0] and variant.checks_all_choices and (kinds := _kinds(plain)):
            self._for_any_sizes[structure, kinds] = variant
        self.latest = variant
        return variant, plain

    def _existing(self, key: tuple[Any, ...], arguments: Sequence[Any]) -> Variant | None:
        for program in self._programs.get(key, ()):
            if (sizes := program.sizes_for(arguments)) is not None:
                return program.variant_for(sizes)
        return None

    def _trace(
        self, key: tuple[Any, ...], arguments: Sequence[Any], layouts: tuple[Layout, ...], traced: Traced | None
    ) -> Variant:
        if traced is None:
            assert self._front_end is not None
            traced = self._front_end(key[0], arguments, [program.traced for program in self._programs.get(key, ())])
        program = Program(traced, Signature(layouts, dict(traced.donated)), self._options)
        if (sizes := program.sizes_for(arguments)) is None:
            raise InternalError("a call failed the guards of its own trace")
        return self._add(key, program, sizes)

    def _add(self, key: tuple[Any, ...], program: Program, sizes: Sizes) -> Variant:
        variant = program.variant_for(sizes)
        # Reading the arguments' attributes in Python would be most of a small call.
        self._fingerprint = variant.executable.fingerprint or _fingerprint
        self._programs.setdefault(key, []).append(program)
        self.compile_count += 1
        return variant

    def prepare_unsized(self, structure: Hashable, traced: Traced) -> Variant:
        """Compiles a graph before any call, for contiguous arrays."""
        types = traced.interface.types
        signature = Signature.row_major(types)
        key = (structure, signature.layouts, *((type.dtype, type.rank) for type in types))
        with self.trace_lock:
            self.latest = self._add(key, Program(traced, signature, self._options), {})
            return self.latest

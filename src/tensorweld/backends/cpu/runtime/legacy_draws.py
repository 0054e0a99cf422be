"""Generates the draws that NumPy does not export. NumPy's promise that a seed keeps its numbers freezes them."""

from __future__ import annotations

from functools import partial

from tensorweld.backends.cpu.link.linker import Library
from tensorweld.backends.cpu.link.routines import compile_once
from tensorweld.backends.cpu.target import Target, describe, runnable_targets
from tensorweld.backends.llvm.builder import F64, I32, I64, PTR, Function, Module, Reg, Variable
from tensorweld.backends.llvm.compiling import once
from tensorweld.system import generators
from tensorweld.system.generators import CALLED, GENERATED, Legacy

_BINOMIAL_WORDS = 32  # Room for what `random_binomial` would remember of its last parameters.


@once
def library() -> Library:
    target = describe(runnable_targets()[0])
    code = compile_once("draws", partial(_build, target), target)
    return Library(code, GENERATED, {name: generators.address_of(name) for name in CALLED})


def _uniform(state: Reg) -> Reg:
    return state.fn.call("random_standard_uniform", F64, state)


def _gauss(fn: Function, state: Reg) -> Reg:
    """Marsaglia's polar method makes two numbers, and keeps one for the next draw."""
    has_spare, spare = (state.offset(word, I64) for word in (Legacy.HAS_SPARE, Legacy.SPARE))
    result, is_kept = Variable(fn.load(F64, spare)), fn.load(I32, has_spare).ne(0)
    fn.store((~is_kept).to(I32), has_spare)
    fn.store(fn.const(0, F64), spare)
    with fn.when(~is_kept):
        first, second, square = (Variable(fn.const(0, F64)) for _ in range(3))
        with fn.repeat(lambda: (square.get() >= 1) | square.get().eq(0)):
            first.set(x := 2 * _uniform(state) - 1)
            second.set(y := 2 * _uniform(state) - 1)
            square.set(x * x + y * y)
        factor = fn.intrinsic("sqrt", -2 * fn.call("log", F64, square.get()) / square.get())
        fn.store(factor * first.get(), spare)
        result.set(factor * second.get())
    return result.get()


def _build(target: Target) -> Module:
    """`log` and `exp` are the C library's, whose last bits NumPy's numbers have."""
    module = target.new_module()
    fn = module.define("legacy_normal", F64, [PTR, F64, F64], exported=True)
    state, mean, deviation = fn.params
    fn.ret(mean + deviation * _gauss(fn, state))

    fn = module.define("legacy_lognormal", F64, [PTR, F64, F64], exported=True)
    fn.ret(fn.call("exp", F64, fn.call("legacy_normal", F64, *fn.params)))

    fn = module.define("legacy_exponential", F64, [PTR, F64], exported=True)
    state, scale = fn.params
    fn.ret(scale * -fn.call("log", F64, 1 - _uniform(state)))

    fn = module.define("binomial", I64, [PTR, I64, F64], exported=True)
    (state, count, chance), memory = fn.params, fn.stack(I64, _BINOMIAL_WORDS)
    fn.fill(memory, 0, fn.const(8 * _BINOMIAL_WORDS, I64))
    fn.ret(fn.call("random_binomial", I64, state, chance, count, memory))
    return module


def address_of(name: str) -> int:
    return int(library()[name])

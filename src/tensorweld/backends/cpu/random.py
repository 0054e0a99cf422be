"""Philox on vectors. One block gives four words, so neighbouring elements share the work."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.backends.llvm.builder import I32, I64, PTR, U32, VOID, Module, Reg, interleaved
from tensorweld.backends.llvm.scalar_functions import random_words


def scattered_words(key: Sequence[Reg], stream: Reg, positions: Reg) -> Reg:
    """The words at any positions, at the price of a block each."""
    fn = positions.fn
    words = random_words(key, stream, positions >> 2)
    is_odd, is_late = (positions & 1).ne(0), (positions & 2).ne(0)
    return fn.select(is_late, fn.select(is_odd, words[3], words[2]), fn.select(is_odd, words[1], words[0]))


def consecutive_words(key: Sequence[Reg], stream: Reg, first: Reg, count: int) -> Reg:
    """The `count` words from position `first` on."""
    fn = first.fn
    words, generate = fn.stack(U32, 2 * count), _generator(fn.module, count)
    with fn.loop(0, (first & 3) + count, count) as start:  # Twice, if `first` is in the middle of a block.
        fn.call(generate, VOID, *key, stream, (first + start) >> 2, words.offset(start, U32))
    return fn.load(U32.vector(count), words.offset(first & 3, U32))


def _generator(module: Module, count: int) -> str:
    name = f"philox{count}"
    if name not in module.functions:
        fn = module.define(name, VOID, [U32, U32, I32, I64, PTR])
        *key, stream, block, output = fn.params
        fn.store(interleaved(random_words(key, stream, fn.vector(range(count // 4), I64) + block)), output)
        fn.ret()
    return name

"""Philox on vectors. One block gives four words, so neighbouring elements share the work."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.backends.llvm.builder import I32, I64, PTR, U32, VOID, Module, Reg, interleaved
from tensorweld.backends.llvm.scalar_functions import random_words

_BATCH_WORDS = 64


def consecutive_words(key: Sequence[Reg], stream: Reg, first: Reg, count: int) -> Reg:
    """The `count` words from position `first` on.

    Words are made in batches large enough to hide the multiplier's latency, and the next step of the loop
    usually finds its own among those that are left.
    """
    fn = first.fn
    words = fn.stack(U32, count + 3 + _BATCH_WORDS)
    start, end, made_with = (fn.function_variable(0, I64) for _ in range(3))
    whole_key = (key[0].to(I64) << 32) | key[1].to(I64)
    with fn.when((first < start.get()) | (first + count > end.get()) | whole_key.ne(made_with.get())):
        start.set(first & -4)
        made_with.set(whole_key)
        with fn.loop(start.get(), first + count, _BATCH_WORDS) as position:
            fn.call(_generator(fn.module), VOID, *key, stream, position >> 2, words.offset(position - start.get(), U32))
            end.set(position + _BATCH_WORDS)
    return fn.load(U32.vector(count), words.offset(first - start.get(), U32))


def _generator(module: Module) -> str:
    if "philox" not in module.functions:
        fn = module.define("philox", VOID, [U32, U32, I32, I64, PTR])
        *key, stream, block, output = fn.params
        fn.store(interleaved(random_words(key, stream, fn.vector(range(_BATCH_WORDS // 4), I64) + block)), output)
        fn.ret()
    return "philox"

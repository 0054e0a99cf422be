"""The clock, and the polls by which a host can stop a long run, as LLVM IR.

A run polls between kernels. While polls come quickly it skips more and more of them, since even reading the clock
would slow a loop over scalars. The host is asked ten times a second, since its answer may be slow to come.
"""

from __future__ import annotations

from tensorweld.backends.cpu.runtime.abi import Context, Status, report
from tensorweld.backends.llvm.builder import I64, PTR, VOID, Module
from tensorweld.backends.llvm.c_calls import call_c, has_c
from tensorweld.system.c_library import CFunction, Time

CLOCK, POLL = "tensorweld_clock", "tensorweld_poll"

_ASKING_NANOSECONDS = 100_000_000
_QUICK_NANOSECONDS = 1_000_000
_FIRST_STRIDE, _LONGEST_STRIDE = 2, 64


def define_clock(module: Module) -> None:
    fn = module.define(CLOCK, I64, [], exported=True)
    now = fn.stack(I64, len(Time))
    call_c(fn, CFunction.READ_CLOCK, now)
    if has_c(fn, CFunction.READ_TICKS_PER_SECOND):
        call_c(fn, CFunction.READ_TICKS_PER_SECOND, now.offset(1, I64))
        ticks, rate = fn.word(now, 0), fn.word(now, 1)
        fn.set_word(now, Time.SECONDS, ticks // rate)
        fn.set_word(now, Time.NANOSECONDS, ticks % rate * 1_000_000_000 // rate)
    fn.ret(fn.word(now, Time.SECONDS) * 1_000_000_000 + fn.word(now, Time.NANOSECONDS))


def define_poll(module: Module) -> None:
    fn = module.define(POLL, VOID, [PTR], exported=True)
    (context,), now = fn.params, fn.call(CLOCK, I64)
    is_quick = now - fn.word(context, Context.POLLED_AT) < _QUICK_NANOSECONDS
    stride = fn.select(is_quick, fn.min(fn.word(context, Context.POLL_STRIDE) * 2, _LONGEST_STRIDE), _FIRST_STRIDE)
    for word, value in ((Context.POLL_STRIDE, stride), (Context.COUNTDOWN, stride - 1), (Context.POLLED_AT, now)):
        fn.set_word(context, word, value)
    with fn.when((flag := fn.word(context, Context.CANCEL_FLAG, PTR)).ne(0)), fn.when(fn.atomic_load(flag).ne(0)):
        report(context, Status.CANCELLED)
    with fn.when(fn.word(context, Context.ASKED_AT).eq(0)):
        fn.set_word(context, Context.ASKED_AT, now)
    with fn.when(now - fn.word(context, Context.ASKED_AT) < _ASKING_NANOSECONDS):
        fn.ret()
    fn.set_word(context, Context.ASKED_AT, now)
    should_stop = fn.word(context, Context.SHOULD_STOP, PTR)
    with (
        fn.when(should_stop.ne(0) & fn.word(context, Context.STATUS).eq(Status.OK)),
        fn.when(fn.call(should_stop, I64, fn.word(context, Context.HOST, PTR)).ne(0)),
    ):
        report(context, Status.INTERRUPTED)
    fn.ret()

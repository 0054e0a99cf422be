"""Lets Python's signal handlers run during a long call, as LLVM IR. That is how Ctrl-C ends an endless loop.

A run polls between kernels. While polls come quickly it skips more and more of them, since even reading the clock
would slow a loop over scalars. Only the main thread has handlers, and it takes the GIL for them ten times a second.
"""

from __future__ import annotations

import time

from tensorweld.backends.cpu.runtime.abi import Context, Status, report
from tensorweld.backends.llvm.builder import I32, I64, PTR, VOID, Module

CLOCK, POLL, SET_MAIN_THREAD = (f"tensorweld_{name}" for name in ("clock", "poll", "set_main_thread"))

_HANDLER_NANOSECONDS = 100_000_000
_QUICK_NANOSECONDS = 1_000_000
_FIRST_STRIDE, _LONGEST_STRIDE = 2, 64


def define_signals(module: Module) -> None:
    fn = module.define(CLOCK, I64, [], exported=True)
    now = fn.stack(I64, 2)
    fn.call("clock_gettime", I32, fn.const(time.CLOCK_MONOTONIC, I32), now)
    fn.ret(fn.word(now, 0) * 1_000_000_000 + fn.word(now, 1))

    module.zeroed("main_thread", 8)
    fn = module.define(SET_MAIN_THREAD, VOID, [I64], exported=True)
    fn.set_word(fn.address("main_thread"), 0, fn.params[0])
    fn.ret()
    _define_poll(module)


def _define_poll(module: Module) -> None:
    fn = module.define(POLL, VOID, [PTR], exported=True)
    (context,), now = fn.params, fn.call(CLOCK, I64)
    is_quick = now - fn.word(context, Context.POLLED_AT) < _QUICK_NANOSECONDS
    stride = fn.select(is_quick, fn.min(fn.word(context, Context.POLL_STRIDE) * 2, _LONGEST_STRIDE), _FIRST_STRIDE)
    for word, value in ((Context.POLL_STRIDE, stride), (Context.COUNTDOWN, stride - 1), (Context.POLLED_AT, now)):
        fn.set_word(context, word, value)
    with fn.when(fn.word(context, Context.HANDLED_AT).eq(0)):
        fn.set_word(context, Context.HANDLED_AT, now)
    with fn.when(now - fn.word(context, Context.HANDLED_AT) < _HANDLER_NANOSECONDS):
        fn.ret()
    fn.set_word(context, Context.HANDLED_AT, now)
    is_main = fn.call("PyThread_get_thread_ident", I64).eq(fn.word(fn.address("main_thread"), 0))
    with fn.when(is_main & fn.word(context, Context.STATUS).eq(Status.OK)):
        fn.call("PyEval_RestoreThread", VOID, fn.word(context, Context.THREAD_STATE, PTR))
        with fn.when(fn.call("PyErr_CheckSignals", I32).ne(0)):
            report(context, Status.INTERRUPTED)
        fn.call("PyEval_SaveThread", PTR)
    fn.ret()

"""Lets Python's signal handlers run during a long call, as LLVM IR. That is how Ctrl-C ends an endless loop."""

from __future__ import annotations

from tensorweld.backends.cpu.runtime.callbacks import Host
from tensorweld.backends.llvm.builder import I32, I64, PTR, U32, VOID, Module

RUN_HANDLERS, SET_MAIN_THREAD = "tensorweld_run_handlers", "tensorweld_set_main_thread"


def define_signals(module: Module) -> None:
    main_thread = module.zeroed("main_thread", 8)
    fn = module.define(SET_MAIN_THREAD, VOID, [I64], exported=True)
    fn.set_word(fn.address(main_thread), 0, fn.params[0])
    fn.ret()

    # A context's `SHOULD_STOP`. If a handler raises, Python holds its exception until the call returns.
    fn = module.define(RUN_HANDLERS, I64, [PTR], exported=True)
    thread_state = fn.word(fn.params[0], Host.THREAD_STATE, PTR)
    thread = fn.call("PyThread_get_thread_ident", U32 if module.system == "windows" else I64).to(I64)  # A C `long`.
    with fn.when(thread.ne(fn.word(fn.address(main_thread), 0))):
        fn.ret(0)  # Only the main thread has handlers, so no other takes the GIL.
    fn.call("PyEval_RestoreThread", VOID, thread_state)
    has_raised = fn.call("PyErr_CheckSignals", I32).ne(0)
    fn.call("PyEval_SaveThread", PTR)
    fn.ret(has_raised.to(I64))

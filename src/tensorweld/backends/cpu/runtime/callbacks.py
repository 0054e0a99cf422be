"""A context's `CALL_HOST` when Python is the host, as LLVM IR.

A ctypes callback would print and drop an exception that comes before its `try`, as that of a pending Ctrl-C does.
"""

from __future__ import annotations

from enum import IntEnum, auto

from tensorweld.backends.llvm.builder import I32, I64, PTR, VOID, Module, Reg, Variable

CALL_PYTHON = "tensorweld_call_python"


class Host(IntEnum):
    """What a context's `HOST` points at."""

    THREAD_STATE = 0
    CALLEE = auto()  # It takes the bytes of a call's record.
    ERROR_TYPE = auto()  # Null, or what the callee raised. That is set aside until the run has freed its memory.
    ERROR = auto()
    TRACEBACK = auto()


_ERROR_WORDS = Host.ERROR_TYPE, Host.ERROR, Host.TRACEBACK


def define_callbacks(module: Module) -> None:
    fn = module.define(CALL_PYTHON, I64, [PTR, PTR, I64], exported=True)
    host, record, word_count = fn.params
    fn.call("PyEval_RestoreThread", VOID, fn.word(host, Host.THREAD_STATE, PTR))
    returned = Variable(fn.const(0, PTR))
    with fn.when((arguments := fn.call("PyTuple_New", PTR, fn.const(1, I64))).ne(0)):
        with fn.when((data := fn.call("PyBytes_FromStringAndSize", PTR, record, word_count * 8)).ne(0)):
            fn.call("PyTuple_SetItem", I32, arguments, fn.const(0, I64), data)
            returned.set(fn.call("PyObject_CallObject", PTR, fn.word(host, Host.CALLEE, PTR), arguments))
        fn.call("Py_DecRef", VOID, arguments)
    fn.either(
        has_raised := returned.get().eq(0),
        lambda: fn.call("PyErr_Fetch", VOID, *(host.offset(word, I64) for word in _ERROR_WORDS)),
        lambda: fn.call("Py_DecRef", VOID, returned.get()),
    )
    fn.call("PyEval_SaveThread", PTR)
    fn.ret(has_raised.to(I64))


def raise_any_error(host: Reg) -> None:
    fn = host.fn
    with fn.when(fn.word(host, Host.ERROR_TYPE).ne(0)):
        fn.call("PyErr_Restore", VOID, *(fn.word(host, word, PTR) for word in _ERROR_WORDS))

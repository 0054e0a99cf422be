"""Python as a host: the builtin function behind every compiled program, as LLVM IR.

It reads NumPy's array structs directly, releases the GIL around the entry point, and wraps the results as
arrays; ctypes would take longer than a small program does. `self` is the address of a `CallRecord` record. It
returns a tuple of arrays, None if a guard failed, or else the bytes of the context for Python to explain.

A second function gives the dtypes, shapes and strides of its arguments as bytes, by which a call finds its code.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any

import numpy as np

from tensorweld.backends.cpu.runtime import callbacks, signals
from tensorweld.backends.cpu.runtime.abi import CONTEXT_WORDS, Argument, Context, Status
from tensorweld.backends.cpu.runtime.callbacks import Host
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import F64, I32, I64, PTR, VOID, Function, Module, Reg, Variable

CALL, FINGERPRINT = "tensorweld_call", "tensorweld_fingerprint"
EXPORTS = CALL, FINGERPRINT, callbacks.CALL_PYTHON, signals.RUN_HANDLERS, signals.SET_MAIN_THREAD


class CallRecord(IntEnum):
    """Follows the words that the caller provides of a context. A `Result` record for each result comes last."""

    ENTRY = int(Context.STATUS)
    CONSTANTS = auto()
    CALLEE = auto()  # The object that serves the program's calls to its host.
    RESULT_COUNT = auto()
    RESULT_WORDS = auto()
    RESULTS = auto()


class Result(IntEnum):
    DTYPE = 0
    RANK = auto()
    DONATED = auto()  # The argument that is this result, or -1.


# NumPy 2's ABI: the words of an array after its object header, slots of its C API table, and array flags.
_HEADER_WORDS = object.__basicsize__ // 8
_ARRAY_FIELDS = {Argument.DATA: 0, Argument.SHAPE: 2, Argument.STRIDES: 3}
_RANK_WORD, _DTYPE_WORD = 1, 5
_DTYPE_WORDS = 2  # Those that start a dtype: its scalar type, and then its kind, byte order and number.
_NUMPY_API = {"PyArray_Type": 2, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_CONTIGUOUS_ALIGNED_WRITEABLE = 0x0501
_METH_FASTCALL = 0x80


def _python(name: str, result: Any, *params: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


def imports() -> dict[str, int]:
    """The addresses that the linker cannot find by name."""
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    address = _python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, None)
    table = ctypes.cast(address, ctypes.POINTER(ctypes.c_size_t))
    objects = {"python_float": id(float), "python_int": id(int), "python_none": id(None)}
    return objects | {name: table[slot] for name, slot in _NUMPY_API.items()}


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def function_maker(address: int) -> Callable[[int], Callable[..., Any]]:
    """Makes builtin functions of the bridge at this address, each for one `CallRecord` record. It must outlive them."""
    definition = _MethodDefinition(b"run", address, _METH_FASTCALL, None)
    new = _python("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return lambda record: new(ctypes.addressof(definition), record, None)


def _object(fn: Function, name: str) -> Reg:
    fn.module.declare(name, "void", [])
    return fn.address(name)


def _new_reference(item: Reg) -> Reg:
    item.fn.call("Py_IncRef", VOID, item)
    return item


def build_bridge(target: Target) -> Module:
    module = target.new_module()
    for define in (_define_destructor, _define_wrap, _define_fingerprint, _define_call, signals.define_signals):
        define(module)
    callbacks.define_callbacks(module)
    return module


def _define_call(module: Module) -> None:
    fn = module.define(CALL, PTR, [PTR, PTR, I64], exported=True)
    own_address, objects, count = fn.params
    call = fn.call("PyLong_AsVoidPtr", PTR, own_address)
    context, arguments = fn.stack(I64, CONTEXT_WORDS), fn.stack(I64, count * len(Argument))
    results = fn.stack(I64, fn.word(call, CallRecord.RESULT_WORDS))
    for word in Context:
        fn.set_word(context, word, fn.word(call, word) if word < Context.STATUS else 0)
    with fn.loop(0, count) as position:
        _describe(fn.word(objects, position, PTR), arguments.offset(position * len(Argument), I64))

    thread_state = fn.call("PyEval_SaveThread", PTR)
    fn.set_word(context, Context.HOST, host := fn.stack(I64, len(Host)))
    fn.set_word(host, Host.THREAD_STATE, thread_state)
    fn.set_word(host, Host.CALLEE, fn.word(call, CallRecord.CALLEE))
    fn.set_word(host, Host.ERROR_TYPE, 0)
    status = fn.call(
        fn.word(call, CallRecord.ENTRY, PTR), I64, context, arguments, fn.word(call, CallRecord.CONSTANTS, PTR), results
    )
    fn.call("PyEval_RestoreThread", VOID, thread_state)
    with fn.when(status.eq(Status.GUARD_FAILED)):
        fn.ret(_new_reference(_object(fn, "python_none")))
    with fn.when(status.eq(Status.INTERRUPTED)):
        callbacks.raise_any_error(host)
        fn.ret(0)
    with fn.when(status.ne(Status.OK)):
        fn.ret(fn.call("PyBytes_FromStringAndSize", PTR, context, fn.const(8 * CONTEXT_WORDS, I64)))

    result_count, release = fn.word(call, CallRecord.RESULT_COUNT), fn.word(context, Context.RELEASE, PTR)
    returned, cursor = Variable(fn.call("PyTuple_New", PTR, result_count)), Variable(results)
    with fn.loop(0, result_count) as position:
        record, words = call.offset(position * len(Result) + CallRecord.RESULTS, I64), cursor.get()
        donated = fn.word(record, Result.DONATED)
        cursor.set(words.offset(fn.word(record, Result.RANK) + 1, I64))
        array = fn.choose(
            donated >= 0,
            PTR,
            lambda: _new_reference(fn.word(objects, donated, PTR)),
            lambda: fn.call("wrap", PTR, record, words, release),
        )

        def give_up() -> None:
            for item in (array, returned.get()):
                fn.call("Py_DecRef", VOID, item)
            returned.set(0)

        keep = lambda: fn.call("PyTuple_SetItem", I32, returned.get(), position, array)  # noqa: E731
        fn.either(array.eq(0) | returned.get().eq(0), give_up, keep)
    fn.ret(returned.get())


def _describe(item: Reg, record: Reg) -> None:
    """Fills an `Argument` record from a float, an int or an array."""
    fn = item.fn
    kind, scalar = fn.word(item, _HEADER_WORDS - 1, PTR), record.offset(Argument.SCALAR, I64)
    is_float, is_int = kind.eq(_object(fn, "python_float")), kind.eq(_object(fn, "python_int"))
    fn.set_word(record, Argument.DATA, scalar)
    with fn.when(is_float):
        fn.store(fn.call("PyFloat_AsDouble", F64, item), scalar)
    with fn.when(is_int):
        fn.store(fn.call("PyLong_AsLongLong", I64, item), scalar)
    with fn.when(~(is_float | is_int)):
        for field, word in _ARRAY_FIELDS.items():
            fn.set_word(record, field, fn.word(item, _HEADER_WORDS + word))


def _define_fingerprint(module: Module) -> None:
    fn = module.define(FINGERPRINT, PTR, [PTR, PTR, I64], exported=True)
    _, objects, count = fn.params

    def for_each_word(take: Callable[[Reg], None]) -> None:
        with fn.loop(0, count) as position:
            item = fn.word(objects, position, PTR)
            take(kind := fn.word(item, _HEADER_WORDS - 1, PTR))
            with fn.when(kind.eq(_object(fn, "PyArray_Type"))):
                dtype, rank = (
                    fn.word(item, _HEADER_WORDS + _DTYPE_WORD, PTR),
                    fn.word(item, _HEADER_WORDS + _RANK_WORD, I32).to(I64),
                )
                for word in (*(fn.word(dtype, _HEADER_WORDS + at) for at in range(_DTYPE_WORDS)), rank):
                    take(word)
                with fn.loop(0, rank) as axis:
                    for field in (Argument.SHAPE, Argument.STRIDES):
                        take(fn.word(fn.word(item, _HEADER_WORDS + _ARRAY_FIELDS[field], PTR), axis))

    length = Variable(fn.const(0, I64))
    for_each_word(lambda _: length.set(length.get() + 8))
    result = fn.call("PyBytes_FromStringAndSize", PTR, fn.const(0, PTR), length.get())
    with fn.when(result.ne(0)):
        cursor = Variable(fn.call("PyBytes_AsString", PTR, result))

        def append(word: Reg) -> None:
            fn.store(word, cursor.get())
            cursor.set(cursor.get().offset(1, I64))

        for_each_word(append)
    fn.ret(result)


def _define_wrap(module: Module) -> None:
    """An array that owns a result's block, through a capsule. On failure: null, and the block is released."""
    fn = module.define("wrap", PTR, [PTR, PTR, PTR])
    record, words, release = fn.params
    data, null = fn.word(words, 0, PTR), fn.const(0, PTR)
    capsule = fn.call("PyCapsule_New", PTR, data, null, fn.address("destroy"))
    with fn.when(capsule.eq(0)):
        fn.call(release, VOID, data)
        fn.ret(0)
    fn.call("PyCapsule_SetContext", I32, capsule, release)
    dtype, rank = _new_reference(fn.word(record, Result.DTYPE, PTR)), fn.word(record, Result.RANK).to(I32)
    flags = fn.const(_CONTIGUOUS_ALIGNED_WRITEABLE, I32)
    array = fn.call(
        "PyArray_NewFromDescr",
        PTR,
        _object(fn, "PyArray_Type"),
        dtype,
        rank,
        words.offset(1, I64),
        null,
        data,
        flags,
        null,
    )
    fn.either(
        array.eq(0),
        lambda: fn.call("Py_DecRef", VOID, capsule),
        lambda: fn.call("PyArray_SetBaseObject", I32, array, capsule),
    )
    fn.ret(array)


def _define_destructor(module: Module) -> None:
    fn = module.define("destroy", VOID, [PTR])
    (capsule,) = fn.params
    data = fn.call("PyCapsule_GetPointer", PTR, capsule, fn.const(0, PTR))
    fn.call(fn.call("PyCapsule_GetContext", PTR, capsule), VOID, data)
    fn.ret()

"""Compiled programs and the runtime's core do without Python. Here the host is plain calls through C's convention."""

import ctypes
from ctypes import CFUNCTYPE, c_int64, c_void_p

import numpy as np
import pytest
from backends.llvm.elementwise import undefined_symbols

import tensorweld as tw
from tensorweld.backends.cpu import target
from tensorweld.backends.cpu.link.linker import Library
from tensorweld.backends.cpu.runtime import allocator, core
from tensorweld.backends.cpu.runtime.abi import CONTEXT_WORDS, Argument, Context, Status
from tensorweld.backends.llvm.compiling import compile_object
from tensorweld.system.c_library import SPELLINGS

LLVM_CALLS = {"memset", "memcpy", "memmove", "__chkstk"}


@pytest.mark.parametrize("name", ["avx512", "avx2", "baseline", "neon"])
def test_the_core_needs_only_the_c_library(name):
    description = target.describe(name)
    needed = set(undefined_symbols(core.build_core(description), description))
    assert "malloc" in needed
    assert needed <= LLVM_CALLS | {each.symbol for each in SPELLINGS[description.system].values()}


@pytest.fixture(scope="module")
def library():
    """A core of its own. It has no workers, so the caller takes their tasks."""
    host = target.host_target()
    loaded = Library(compile_object(str(core.build_core(host)), host), core.EXPORTS)
    for name in core.RESETS:
        CFUNCTYPE(None)(loaded[name])()
    return loaded


def run(library, function, arrays, hooks=()):
    """The status, the context, and a copy of the one result, which is a float32 vector."""
    image = function._dispatcher.latest.executable.image
    context = np.zeros(CONTEXT_WORDS, np.int64)
    addresses = {word: library[name] for word, name in core.CONTEXT_FUNCTIONS.items()}
    for word, value in {Context.THREADS: 2, **addresses, **dict(hooks)}.items():
        context[word] = value
    layouts = [np.array([array.shape, array.strides], np.int64) for array in arrays]
    arguments = np.zeros((len(arrays), len(Argument)), np.int64)
    for record, array, (shape, strides) in zip(arguments, arrays, layouts):
        record[: Argument.SCALAR] = array.ctypes.data, shape.ctypes.data, strides.ctypes.data
    constants, results = np.array([each.ctypes.data for each in image.weights], np.int64), np.zeros(2, np.int64)
    entry = CFUNCTYPE(c_int64, *[c_void_p] * 4)(image.code.entry.address)
    if status := entry(*(each.ctypes.data for each in (context, arguments, constants, results))):
        return Status(status), context, None
    address, length = results.tolist()
    result = np.frombuffer(ctypes.string_at(address, 4 * length), np.float32)
    CFUNCTYPE(None, c_void_p)(library[allocator.RELEASE])(address)
    return Status.OK, context, result


def test_a_program_runs_and_reports_errors_through_the_core_alone(library):
    weights = tw.constant(np.arange(80 * 70, dtype=np.float32).reshape(80, 70) % 5)

    def plain(x, ids):
        return (x @ weights).max(1)[ids]

    x, ids = np.arange(900 * 80, dtype=np.float32).reshape(900, 80) % 7, np.array([3, 899, 0])
    (function := tw.jit(plain))(x, ids)
    status, _, result = run(library, function, [x, ids])
    assert (status, result.tolist()) == (Status.OK, plain(x, ids).tolist())
    status, context, _ = run(library, function, [x, ids + 50])
    assert (status, context[Context.ERROR_VALUES]) == (Status.CHECK_FAILED, 949)


def test_a_host_stops_an_endless_run_and_gets_its_word_back(library):
    function = tw.jit(lambda x: tw.while_loop(lambda x: x.sum() > 0, lambda x: x * 1.5 % 7 + 1, x))
    function(np.zeros(9, np.float32))
    seen = []
    should_stop = CFUNCTYPE(c_int64, c_void_p)(lambda host: seen.append(host) or len(seen) == 2)
    hooks = {Context.SHOULD_STOP: ctypes.cast(should_stop, c_void_p).value, Context.HOST: 1234}
    status, _, _ = run(library, function, [np.ones(9, np.float32)], hooks)
    assert (status, seen) == (Status.INTERRUPTED, [1234, 1234])

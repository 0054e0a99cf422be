"""Programs share kernels, in a process and through the disk cache. The tests count what LLVM is given."""

import gc
import os
import subprocess
import sys
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest

import tensorweld as tw
from tensorweld.backends.cpu import target
from tensorweld.backends.cpu.codegen.naming import kernel_name
from tensorweld.backends.cpu.codegen.schedule import Schedule
from tensorweld.backends.cpu.link import kernels, linker
from tensorweld.backends.llvm import compiling
from tensorweld.ir.dtypes import float32, float64
from tensorweld.ir.kernel.loops import Kernel, Loop, Order, Store
from tensorweld.ir.kernel.scalar import Buffer, literal
from tensorweld.ir.shapes.symbolic import Symbol, loop_variable

X, Y = np.arange(40, dtype=np.float32).reshape(5, 8), np.arange(7)


@pytest.fixture
def compiles(monkeypatch):
    """Each is a "kernel" or an "entry". No other test's kernels are there to be shared."""
    gc.collect()
    seen, optimised = [], compiling._optimised

    def counting(text, *rest):
        seen.extend(["entry"] if "@tensorweld_entry" in text else ["kernel"] if "@kernel_" in text else [])
        return optimised(text, *rest)

    monkeypatch.setattr(compiling, "_optimised", counting)
    monkeypatch.setattr(kernels, "_in_use", weakref.WeakValueDictionary())
    return seen


def two_kernels(number):
    factor = tw.constant(np.array(number))
    function = tw.jit(lambda x, y: (x.sum(1) + 0.375, y * factor))
    for actual, expected in zip(function(X, Y), (X.sum(1) + 0.375, Y * factor)):
        np.testing.assert_array_equal(actual, expected)
    return function


def test_a_program_compiles_only_the_kernel_that_no_other_has(compiles):
    first = two_kernels(3)
    assert compiles == ["kernel", "kernel", "entry"]
    second = two_kernels(5)
    assert compiles[3:] == ["kernel", "entry"]
    del first
    gc.collect()
    np.testing.assert_array_equal(second(X, Y)[0], X.sum(1) + 0.375)


def test_a_shared_kernel_names_the_line_of_the_program_that_called_it(compiles):
    first = tw.jit(lambda x, ids: x[ids])
    second = tw.jit(lambda table, rows: table[rows])
    line = sys._getframe().f_lineno - 2
    for offset, function in enumerate((first, second)):
        with pytest.raises(tw.TensorweldError, match=f"test_sharing.py:{line + offset}"):
            function(X, Y)
    assert compiles.count("kernel") == 1


def test_dropped_programs_give_their_code_back(compiles):
    functions = [two_kernels(1003), two_kernels(1005)]
    libraries = weakref.WeakSet(linker._loaded[code].library for code in kernels._in_use.values())
    assert len(libraries) == 2  # Each program's new kernels are linked together.
    functions.clear()
    gc.collect()
    assert not libraries and not kernels._in_use


def test_kernels_compile_without_a_second_thread(compiles, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    two_kernels(3)


SCRIPT = """
import sys, numpy as np, tensorweld as tw
from tensorweld.backends.llvm import compiling
texts, optimised = [], compiling._optimised
compiling._optimised = lambda text, *rest: (texts.append(text), optimised(text, *rest))[1]
factor = tw.constant(np.array(int(sys.argv[1])))
x, y = np.arange(40, dtype=np.float32).reshape(5, 8), np.arange(7)
def plain(x, y):
    return (x @ x.T).max(1), np.sort(-x)[y % 5], y * factor
assert all((a == b).all() for a, b in zip(tw.jit(plain)(x, y), plain(x, y)))
print(len(texts))
"""


def test_a_new_process_compiles_only_the_kernel_that_changed_and_its_entry_point(tmp_path):
    def compile_count(factor):
        settings = {"TENSORWELD_CACHE": str(tmp_path), "TENSORWELD_CACHE_MB": "10000", "PYTHONHASHSEED": str(factor)}
        return int(subprocess.check_output([sys.executable, "-c", SCRIPT, str(factor)], env=os.environ | settings))

    assert compile_count(3) > 5
    assert [compile_count(5), compile_count(5)] == [2, 0]


def filling(value=0.0, dtype=float32, lower=0, order=Order.PARALLEL):
    buffer, length = Buffer("b0", dtype), Symbol("n0", lower, None)
    axis = loop_variable("i0", length)
    body = Loop(order, (axis,), (Store(buffer, axis, literal(value, dtype)),))
    return Schedule(Kernel((buffer,), (length,), (), (body,)))


def test_a_name_tells_apart_all_that_the_code_depends_on():
    avx2 = target.describe("avx2")
    others = [filling(-0.0), filling(dtype=float64), filling(lower=1), filling(order=Order.SERIAL)]
    names = [kernel_name(each, avx2) for each in (filling(), *others, replace(filling(), forks_inside=True))]
    names += [kernel_name(filling(), each) for each in (target.describe("baseline"), replace(avx2, l2_bytes=1))]
    assert len(set(names)) == len(names)
    assert kernel_name(filling(), avx2) == names[0]

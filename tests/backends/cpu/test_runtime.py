"""The allocator and the bridge, as a caller meets them."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorweld as tw
from tensorweld.backends.llvm import compiling


def test_results_belong_to_the_caller():
    double = tw.jit(lambda x: x * 2)
    results = [double(np.full(100_000, number)) for number in range(40)]
    assert [result[-1] for result in results] == list(range(0, 80, 2))
    assert all(result.flags.writeable and result.flags.c_contiguous for result in results)


@pytest.mark.posix
def test_calls_leak_neither_references_nor_memory():
    def resident_kilobytes():
        return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])

    function, x, y = tw.jit(lambda x, y: (x + 1, np.cumsum(y)), donate="x"), np.zeros(9), np.ones(5000)
    function(x, y)
    gc.collect()
    counts, before = (sys.getrefcount(x), sys.getrefcount(x.dtype)), resident_kilobytes()
    for _ in range(20_000):
        function(x, y)
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) == counts
    assert resident_kilobytes() - before < 2000


def test_impossible_sizes_raise_and_leave_the_function_usable():
    function = tw.jit(lambda n: tw.ones((n, n), dtype=tw.float32))
    function(2)
    with pytest.raises(tw.AllocationError, match="does not fit in 64 bits"):
        function(2**40)
    with pytest.raises(tw.AllocationError, match="cannot allocate 1,152,921,504,606,846,976 bytes"):
        function(2**29)
    assert function(3).shape == (3, 3)


def test_calls_that_differ_only_in_dtype_byte_order_or_strides_get_their_own_code():
    function, x = tw.jit(lambda x, y: x + y), np.arange(4).reshape(2, 2)
    dtypes = ["f4", "i4", ">i4", "u4", "f2", "i2", tw.bfloat16]
    arrays = [*(x.astype(dtype) for dtype in dtypes), x, x.T, x[::-1], x.reshape(4), x.reshape(1, 2, 2)]
    for array in arrays * 2:
        np.testing.assert_array_equal(function(array, array), array + array, strict=True)
    for number in (1, 1.5, np.array(1), np.array(1.5)) * 2:
        np.testing.assert_array_equal(function(x, number), x + number, strict=True)


_COMPILES_BETWEEN_LARGE_ARRAYS = """
import mmap, sys, numpy as np, tensorweld as tw
unused = {} if sys.platform == 'win32' else {'flags': mmap.MAP_PRIVATE, 'prot': 0}
x, kept = np.linspace(0, 1, 9, dtype=np.float32), []
for count in tw.constant([np.array(each, np.float32) for each in range(2, 42)]):  # Each has a kernel of its own.
    kept += [mmap.mmap(-1, 3 << 30, **unused), tw.jit(lambda x: np.tanh(x / count))]
    np.testing.assert_allclose(kept[-1](x), np.tanh(x / count), rtol=1e-5)
"""


def test_code_reaches_its_constants_whatever_is_mapped_between_compiles():
    subprocess.run([sys.executable, "-c", _COMPILES_BETWEEN_LARGE_ARRAYS], check=True)


def test_code_grows_in_step_with_the_parts_of_a_concatenation(monkeypatch):
    lengths, longest, optimised = [], [], compiling._optimised

    def counting(text, target):
        lengths.append(text.count("\n"))
        return optimised(text, target)

    monkeypatch.setattr(compiling, "_optimised", counting)
    for count in (30, 120):
        parts = [np.arange(at % 5, dtype=np.float32) for at in range(count)]
        np.testing.assert_array_equal(tw.jit(lambda parts: np.concatenate(parts))(parts), np.concatenate(parts))
        longest.append(max(lengths))
    assert longest[1] < 4.4 * longest[0]

"""The pool, the allocator and the bridge, as a process meets them."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorweld as tw
from tensorweld.backends.cpu.runtime.cores import default_thread_count


def run_script(source):
    """In a process of its own, with a function `f` that has used the pool."""
    prelude = "import os, time, numpy as np, tensorweld as tw\nx = np.ones((999, 999), np.float32)\n"
    prelude += "f = tw.jit(lambda x: (x + x).sum(1), threads=4)\nf(x)\n"
    done = subprocess.run([sys.executable, "-c", prelude + source], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_threads_share_one_program_from_its_first_call():
    function = tw.jit(lambda x: np.cumsum(x @ x.T, axis=0), threads=4)

    def work(number):
        for size in range(number + 20, 200, 7):
            x = np.full((size, 64), number, np.float32)
            np.testing.assert_array_equal(function(x), function.__wrapped__(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert function.compile_count == 1


def test_idle_workers_go_to_sleep_and_wake_again():
    states = "[open(f'/proc/self/task/{t}/stat').read().split()[2] for t in os.listdir('/proc/self/task')]"
    script = f"while {states}.count('R') > 1: time.sleep(0.05)\nprint(f(x)[0])"
    assert run_script(script) == "1998.0"


def test_a_forked_child_has_a_pool_of_its_own():
    script = (
        "if os.fork() == 0:\n    print(f(x)[0], len(os.listdir('/proc/self/task')), flush=True); os._exit(0)\nos.wait()"
    )
    assert run_script(script) == "1998.0 4"


def test_results_outlive_their_program_and_the_interpreter_exits_cleanly():
    assert run_script("import gc\nkept = f(x)\ndel f\ngc.collect()\nprint(kept[-1])") == "1998.0"


def test_results_belong_to_the_caller():
    double = tw.jit(lambda x: x * 2)
    results = [double(np.full(100_000, number)) for number in range(40)]
    assert [result[-1] for result in results] == list(range(0, 80, 2))
    assert all(result.flags.writeable and result.flags.c_contiguous for result in results)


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


def test_the_thread_count_comes_from_the_environment_or_the_cores(monkeypatch):
    monkeypatch.delenv("TENSORWELD_THREADS", raising=False)
    assert 1 <= default_thread_count() <= len(os.sched_getaffinity(0))
    monkeypatch.setenv("TENSORWELD_THREADS", "5")
    assert default_thread_count() == 5
    monkeypatch.setenv("TENSORWELD_THREADS", "many")
    with pytest.raises(tw.ArgumentError, match="got 'many'"):
        default_thread_count()


def test_calls_that_differ_only_in_dtype_byte_order_or_strides_get_their_own_code():
    function, x = tw.jit(lambda x, y: x + y), np.arange(4).reshape(2, 2)
    dtypes = ["f4", "i4", ">i4", "u4", "f2", "i2", tw.bfloat16]
    arrays = [*(x.astype(dtype) for dtype in dtypes), x, x.T, x[::-1], x.reshape(4), x.reshape(1, 2, 2)]
    for array in arrays * 2:
        np.testing.assert_array_equal(function(array, array), array + array, strict=True)
    for number in (1, 1.5, np.array(1), np.array(1.5)) * 2:
        np.testing.assert_array_equal(function(x, number), x + number, strict=True)

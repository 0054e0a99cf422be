"""Python's loops as kernels of a GPU. Plain Python gives the results and the errors."""

import ctypes
import os
import signal
import threading

import numpy as np
import pytest
from frontends.numpy.python.random_programs import function_from
from frontends.numpy.python.sameness import outcome
from plan.random_nests import random_cases, random_source
from plan.test_random_nests import COUNT, assert_same_bits, with_margins

import tensorweld as tw
from tensorweld.backends.cuda.operations import GridLaunch
from tensorweld.backends.cuda.runtime.device import Device
from tensorweld.backends.protocol import CANCEL_FLAG

generator = np.random.default_rng(0)
on_both = pytest.mark.parametrize("gpu", ["device", "stand-in"], indirect=True)


@pytest.fixture
def threads(monkeypatch):
    """How many each kernel is launched with."""
    counts, command = [], Device.command

    def counting(self, operation, *arguments, **options):
        queue = command(self, operation, *arguments, **options)
        count = operation.blocks * operation.schedule.block if isinstance(operation, GridLaunch) else 0
        return lambda stream: (counts.append(count), queue(stream))

    monkeypatch.setattr(Device, "command", counting)
    return counts


def assert_like_python(function, cases, gpu):
    compiled = tw.jit(function, device=gpu)
    for case in cases:
        (wanted, expected_error, after), (got, error, arguments) = outcome(function, case), outcome(compiled, case)
        if error is not None and not isinstance(error, type(expected_error)):
            raise error
        assert (error is None) == (expected_error is None)
        if isinstance(error, KeyError):
            assert error.args == expected_error.args
        assert_same_bits(got, wanted, "the result")
        assert_same_bits(with_margins(arguments), with_margins(after), "the arguments")
    return compiled


def ways_of(compiled):
    return [each.partition(" (")[2].rstrip(")").partition(",")[0] for each in compiled.explain().loops]


def escape_times(xs, ys, limit):
    out = np.zeros((len(ys), len(xs)), np.int32)
    inside = 0
    for i in range(len(ys)):
        for j in range(len(xs)):
            z, c, k = 0j, complex(xs[j], ys[i]), 0
            while k < limit and z.real * z.real + z.imag * z.imag < 4:
                z, k = z * z + c, k + 1
            out[i, j] = k
            if k == limit:
                inside += 1
    return out, inside


@on_both
def test_independent_iterations_get_a_thread_each(gpu, threads):
    xs, ys = np.linspace(-2, 1, 50), np.linspace(-1, 1, 30)
    compiled = assert_like_python(escape_times, [(xs[:0], ys, 9), (xs, ys[:0], 9), (xs, ys, 20)], gpu)
    assert ways_of(compiled) == ["parallel", "parallel", "not parallel"]
    assert len(threads) < 20
    assert max(threads) >= 50 * 30


def smoothed(x, rate):
    out, level = np.empty_like(x), 0.0
    for i in range(len(x)):
        level += rate * (x[i] - level) if x[i] > 0 else -level / 8
        out[i] = level
    return out, level


@on_both
def test_a_sequential_loop_is_one_launch(gpu, threads):
    compiled = assert_like_python(smoothed, [(generator.standard_normal(3000), 0.3)], gpu)
    assert ways_of(compiled) == ["not parallel"]
    assert len(threads) < 10


def products_of_sums(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        row = np.cumsum(x[i, : i + 1])
        row[0] = 1
        out[i] = row[i // 2] * row[i]
    return out


@pytest.mark.parametrize("size", [9, 200])
def test_each_thread_has_temporary_arrays_of_its_own(size, gpu):
    x = generator.integers(0, 9, (size, size)).astype(float)
    assert ways_of(assert_like_python(products_of_sums, [(x,)], gpu)) == ["parallel"]


def diffused(x, steps):
    for step in range(steps):
        new = x.copy()
        for i in range(1, len(x) - 1):
            new[i] = (x[i - 1] + x[i + 1]) / 2 if x[i] > 0 else step
        x = new
    return x


def test_a_sequential_loop_of_large_steps_launches_each(gpu):
    large, small = (assert_like_python(diffused, [(generator.standard_normal(n), 3)], gpu) for n in (20_000, 40))
    assert ways_of(large) == ["one iteration after another", "parallel"]
    assert ways_of(small) == ["not parallel", "not parallel"]


def picked(table, ids):
    out = np.zeros(ids.shape)
    for i in range(len(ids)):
        for j in range(ids.shape[1]):
            if ids[i, j] % 2:
                out[i, j] = table[ids[i, j]]
    return out


@on_both
def test_the_earliest_iterations_error_wins(gpu):
    compiled, ids = tw.jit(picked, device=gpu), np.ones((30, 40), int)
    ids[7, 33:] = -(2**40) - 1 - 2 * np.arange(7)
    ids[8:] = 2**62 + 1
    with pytest.raises(tw.IndexingError, match=rf"test_loops.py:\d+: index {-(2**40) - 1} is out of range"):
        compiled(np.ones(5), ids)
    assert ways_of(compiled) == ["parallel", "parallel"]
    assert compiled(np.ones(5), ids[:7]).all()


def counted(bins, values):
    for each in values:
        bins[each] += 1


@on_both
def test_writes_before_an_error_stay(gpu):
    values = generator.integers(0, 6, 200)
    values[150] = 6
    assert ways_of(assert_like_python(counted, [(np.zeros(6), values)], gpu)) == ["not parallel"]
    with pytest.raises(IndexError):
        tw.jit(counted, device=gpu)(bins := tw.to_device(np.zeros(6), gpu), values)
    np.testing.assert_array_equal(np.asarray(bins), np.bincount(values[:150]))


def test_an_int_that_outgrows_64_bits_is_refused(gpu):
    def power(n):
        value = 1
        for _ in range(n):
            value *= 3
        return value

    compiled = tw.jit(power, device=gpu)
    assert compiled(39) == 3**39
    with pytest.raises(tw.AllocationError, match="64 bits"):
        compiled(90)


def checked(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        assert x[i] < 25
        if x[i] < 0:
            raise KeyError(i, x[i])
        out[i] = 2 * x[i]
    return out


@on_both
def test_a_loop_that_may_raise_is_still_one_launch(gpu, threads):
    x = np.arange(1000) % 20
    assert_like_python(checked, [(x,), (np.where(x == 7, -3, x),), (x + 9,)], gpu)
    assert len(threads) < 20


def rarely_large(x, k):
    out, count = np.zeros(len(x)), 0
    for i in range(len(x)):
        if x[i] > 0:
            room = np.zeros(k)
            room[i % 3] = x[i]
            out[i] = room[1]
        if k < 100:
            for j in range(k * k):
                count += j % 2
    return out, count


def test_code_that_never_runs_takes_no_threads_and_no_error(gpu):
    x = np.arange(200.0)
    compiled = assert_like_python(rarely_large, [(x, 5), (-x, 2**40)], gpu)
    with pytest.raises(tw.AllocationError):
        compiled(x, 2**40)


def test_an_error_ends_a_loop_that_would_never_end(gpu):
    def copied(x, n):
        count = 0
        for i in range(n):
            if x[i] > 0:
                count += 1
        return count

    with pytest.raises(tw.IndexingError, match="index 300 is out of range"):
        tw.jit(copied, device=gpu)(np.ones(300), 2**62)


def collatz(x):
    value = x[0]
    while value != 1:
        value = value // 2 if value % 2 == 0 else 3 * value + 1
    return value


@pytest.mark.parametrize("how", ["Ctrl-C", "a flag"])
def test_an_endless_loop_can_be_stopped(how, gpu, request):
    if request.config.getoption("stand_in"):
        pytest.skip("its kernels run in the thread that waits")
    compiled, flag = tw.jit(collatz, device=gpu), ctypes.c_int64()
    assert compiled(np.array([27])) == 1
    stop = (lambda: os.kill(os.getpid(), signal.SIGINT)) if how == "Ctrl-C" else lambda: setattr(flag, "value", 1)
    token = CANCEL_FLAG.set(ctypes.addressof(flag))
    threading.Timer(0.2, stop).start()
    with pytest.raises(KeyboardInterrupt if how == "Ctrl-C" else tw.TensorweldError):
        compiled(np.array([0]))
    CANCEL_FLAG.reset(token)
    assert compiled(np.array([837799])) == 1


@pytest.mark.parametrize("calls", [["cuEventQuery"], ["cuEventQuery", "cuStreamSynchronize"]], ids=["once", "twice"])
def test_an_interrupted_wait_for_the_driver_stops_the_kernel_and_no_later_one(calls, driver):
    def interrupt():
        raise KeyboardInterrupt

    compiled, driver.before = tw.jit(collatz, device="cuda"), dict.fromkeys(calls, interrupt)
    with pytest.raises(KeyboardInterrupt):
        compiled(np.array([0]))
    driver.before.clear()
    assert_like_python(smoothed, [(generator.standard_normal(3000), 0.3)], "cuda")


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_a_random_nest(seed, gpu):
    print(source := random_source(seed))
    assert_like_python(function_from(source), random_cases(seed), gpu)

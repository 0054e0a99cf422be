"""Programs that return to Python in the middle of a run."""

import _thread
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from backends.cpu import fenced
from ops.running import build_graph

import tensorweld as tw
from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.ir.dtypes import bfloat16, bool_, float64, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.host import HOST
from tensorweld.ir.shapes.conditions import equal, less
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ir.text.parser import parse_graph
from tensorweld.ir.text.printer import print_graph
from tensorweld.ops.control import branch, repeat, scan_along, with_row
from tensorweld.ops.creation import from_array, from_size, full_like, number
from tensorweld.ops.effects import before_failing, call_python
from tensorweld.ops.indexing import take
from tensorweld.ops.markers import watch
from tensorweld.ops.views import flip, narrow, reshape, transpose
from tensorweld.passes.autodiff import pullback
from tensorweld.plan.steps import Nest, Unwind
from tensorweld.runtime.dispatch import Dispatcher
from tensorweld.support.errors import Location

everywhere = pytest.mark.parametrize("device", ["reference", "cpu", "cuda-sim"])


def compiled(function, device="cpu", donated=None):
    def trace(_, arrays, __):
        return Traced("test", build_graph(function, arrays), donated=donated or {})

    return Dispatcher(trace, Options(device))


@contextmanager
def hosted(answer=lambda number, arrays: ()):
    """Gives the calls so far, each as its number and copies of its operands."""
    calls = []

    def host(number, arrays):
        calls.append((number, *map(np.array, arrays)))
        return answer(number, arrays)

    token = HOST.set(host)
    try:
        yield calls
    finally:
        HOST.reset(token)


def listed(calls):
    return [(number, *(each.tolist() for each in arrays)) for number, *arrays in calls]


def counted(initials, step, limit):
    return repeat([number(True, bool_), *initials], lambda at, go, *carried: [go, *step(at, *carried)], limit)[1:]


def squared_by_python(x):
    return [call_python(0, "square", [x + 1], [x.type])[0] * 2]


@everywhere
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, bfloat16, np.float64, np.complex64])
def test_operands_and_results_of_any_layout_arrive(dtype, device):
    table = np.arange(6).astype(dtype)

    def program(x, y, scalar):
        operands = [x, y, transpose(x, order=(1, 0)), scalar, from_array(table), narrow(x, 0, 0, 0)]
        return call_python(7, "echo", operands, [each.type for each in reversed(operands)])

    dispatcher = compiled(program, device)
    for rows in (3, 5):
        x = (np.arange(rows * 4) % 3).astype(dtype).reshape(4, rows).T
        y, scalar = np.arange(40).astype(dtype)[::-rows], np.ones((), dtype)
        expected = [x, y, x.T, scalar, table, x[:0]]
        with hosted(lambda _, arrays: arrays[::-1]) as calls:
            results = dispatcher.call(None, [x, y, scalar])
        ((called, *operands),) = calls
        assert called == 7
        for actual, wanted in zip([*operands, *results[::-1]], expected * 2, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


@everywhere
def test_calls_keep_their_order_in_regions_and_stop_at_an_error(device):
    def program(x, ids):
        call_python(0, "start", [], [])
        (unit,) = call_python(1, "unit", [], [TensorType(float64, ())])

        def step(at, total):
            branch(from_size(at % 2) > 0, lambda: call_python(2, "odd", [total], []), lambda: [])
            return [total + unit]

        (total,) = counted([number(0, float64)], step, 4)
        scan_along(current_builder(), [], [x], lambda row: call_python(3, "row", [row], []), x.shape[0])
        picked = take(x, ids, 0)
        call_python(0, "end", [], [])
        return [picked + total]

    dispatcher, x = compiled(program, device), np.array([5.0, 6.0])
    expected = [(0,), (1,), (2, 0.5), (2, 1.5), (3, 5.0), (3, 6.0)]
    with hosted(lambda number, _: [np.float64(0.5)] * (number == 1)) as calls:
        assert dispatcher.call(None, [x, np.array([1])])[0] == [8]
        with pytest.raises(tw.IndexingError):
            dispatcher.call(None, [x, np.array([2])])
    assert listed(calls) == [*expected, (0,), *expected]


@everywhere
def test_a_result_of_another_shape_is_refused(device):
    with hosted(lambda *_: [np.ones(1)]), pytest.raises(tw.ShapeError, match=r"\(3,\) from square, got \(1,\)"):
        compiled(squared_by_python, device).call(None, [np.ones(3)])


@everywhere
@pytest.mark.parametrize("kind", [KeyboardInterrupt, StopIteration, MemoryError, tw.ShapeError])
def test_the_hosts_error_reaches_the_caller_and_the_memory_is_freed(kind, device, monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    error, before = kind("mine"), fenced.live_block_count()

    def fail(*_):
        assert np.geterr()["over"] == "warn"
        raise error

    dispatcher = compiled(lambda x: counted([x], lambda _, x: squared_by_python(x), 3), device)
    with hosted(fail) as calls, pytest.raises(kind) as caught:
        dispatcher.call(None, [np.ones(3)])
    assert (caught.value is error, str(error), len(calls)) == (True, "mine", 1)
    assert fenced.live_block_count() <= before


def test_a_pending_interrupt_is_not_lost_in_a_call():
    dispatcher = compiled(lambda x: counted([x], lambda _, x: [*call_python(0, "tick", [], []), x + 1], x.shape[0]))
    with hosted():
        dispatcher.call(None, [np.ones(2)])
        threading.Timer(0.05, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt):
            dispatcher.call(None, [np.ones(300_000)])


@everywhere
def test_the_host_may_run_the_same_program_on_any_thread(device):
    dispatcher = compiled(squared_by_python, device)

    def run(x):
        def answer(_, arrays):
            if arrays[0][0] >= 4:
                return arrays
            if arrays[0][0] % 2:
                return run(arrays[0].copy())
            with ThreadPoolExecutor(1) as other:
                return other.submit(run, arrays[0].copy()).result()

        with hosted(answer):
            return dispatcher.call(None, [x])

    with ThreadPoolExecutor(2) as pool:
        assert [each[0].tolist() for each in pool.map(run, [np.zeros(2), np.ones(2)])] == [[64, 64], [32, 32]]


def test_calls_work_from_the_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path))
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "100")
    for is_cold in (True, False):
        dispatcher = compiled(squared_by_python)
        with hosted(lambda _, arrays: [arrays[0] ** 2]):
            assert dispatcher.call(None, [np.arange(2.0)])[0].tolist() == [2, 8]
        assert (dispatcher.latest.executable.plan is not None) == is_cold


def filling(handed_over):
    """Sets the rows of an array one by one, twice each, and fails between the two at a row that comes from data."""

    def program(x, stop):
        last = current_builder().define_size(stop + 0, "last")

        def step(at, x):
            row = full_like(reshape(narrow(x, 0, 0, 1), shape=x.shape[1:]), 1)
            x = with_row(x, at, row)
            if handed_over:
                before_failing(less(at, last), 4, handed_over(x, at))
            current_builder().require(less(at, last), tw.IndexingError, "too far")
            return [with_row(x, at, row + 1)]

        return counted([x], step, x.shape[0])

    return program


def state(x, at):
    return [x, flip(x, 0), from_size(at)]


@everywhere
def test_the_state_at_an_error_reaches_python(device):
    dispatcher = compiled(filling(state), device)
    with hosted() as calls:
        assert dispatcher.call(None, [np.zeros((3, 2)), np.array(3)])[0].tolist() == [[2, 2]] * 3
        assert not calls
        with pytest.raises(tw.IndexingError, match="too far"):
            dispatcher.call(None, [np.zeros((3, 2)), np.array(1)])
    assert listed(calls) == [(4, [[2, 2], [1, 1], [0, 0]], [[0, 0], [1, 1], [2, 2]], 1)]


def test_unwinding_adds_nothing_to_a_loop_but_its_test():
    bodies = []
    for handed_over in (None, state):
        dispatcher = compiled(filling(handed_over), donated={0: 0})
        dispatcher.call(None, [np.zeros((3, 2)), np.array(3)])
        (loop,) = (step.loop for step in dispatcher.latest.executable.plan.steps if isinstance(step, Nest))
        steps = [step for step in loop.bodies[0].steps if not isinstance(step, Unwind)]
        bodies.append(Counter(getattr(step, "kernel", type(step)) for step in steps))
    assert bodies[0] == bodies[1]
    assert bodies[0].total() == 3


@everywhere
def test_a_branch_that_always_fails_unwinds(device):
    def program(x, flag):
        def fail():
            before_failing(equal(0, 1), 1, [x * 2])
            return [x]

        before_failing(less(-1, x.shape[0]), 0, [x])
        return branch(flag, fail, lambda: [x + 1])

    dispatcher = compiled(program, device)
    with hosted() as calls:
        for flag in (False, True):
            dispatcher.call(None, [np.ones(1), np.array(flag)])
    assert listed(calls) == [(1, [2])]
    assert print_graph(dispatcher.latest.traced.graph).count("unwind") == 1


def test_the_text_form_has_both_ops():
    def program(x):
        before_failing(less(x.shape[0], 5), 1, [x])
        return call_python(0, "f", [x], [x.type, TensorType(int64, ())])

    text = print_graph(build_graph(program, [np.ones(2)]))
    assert print_graph(parse_graph(text)) == text


def gradient_of(function):
    def program(x):
        y = function(watched := watch(x))
        return pullback([y], [full_like(y, 1)], [watched])

    return program


def in_a_branch(function):
    return lambda x: branch(from_size(x.shape[0]) > 0, lambda: [function(x)], lambda: [x])[0]


def in_a_scan(function):
    return lambda x: scan_along(current_builder(), [], [x], lambda row: [function(row)], x.shape[0])[0]


@pytest.mark.parametrize("wrap", [lambda f: f, in_a_branch, in_a_scan, lambda f: in_a_branch(in_a_scan(f))])
def test_a_backward_pass_does_not_call_again(wrap, device):
    def function(x):
        before_failing(equal(0, 1), 1, [x])
        call_python(0, "log", [x], [x.type])
        return x * x

    with hosted(lambda number, arrays: [] if number else arrays) as calls:
        assert compiled(gradient_of(wrap(function)), device).call(None, [np.array([3.0])])[0] == [6]
    assert [number for number, _ in calls] == [1, 0]
    with pytest.raises(tw.UnsupportedError, match=r"a gradient cannot flow .* square"):
        build_graph(gradient_of(wrap(lambda x: squared_by_python(x)[0])), [np.ones(2)])


def test_an_explanation_shows_the_structure(device):
    def program(x, stop):
        builder = current_builder()

        def report(x):
            with builder.at(Location("f.py:4")):
                call_python(0, "print", [x], [])
            return [x + 1]

        def step(at, x):
            with builder.at(Location("f.py:3")):
                return branch(from_size(at) > 0, lambda: report(x), lambda: [x])

        with builder.at(Location("f.py:2")):
            (x,) = counted([x], step, x.shape[0])
        return filling(state)(x, stop)

    text = compiled(program, device).prepare(None, [np.zeros((3, 2)), np.array(3)])[0].explain()
    heads = [each.partition(" (")[0] for each in text.loops]
    assert heads == ["loop at f.py:2, at most x0.0 times", "loop, at most x0.0 times"]
    assert (text.branches, text.effects) == (("branch at f.py:3",), ("return to Python for print at f.py:4",))
    if device != "reference":
        assert re.search(r"\n( +)branch at f.py:3:?\n\1    return to Python for print at f.py:4\n", text)
        assert text.count("on an error in 1 place") == 1
